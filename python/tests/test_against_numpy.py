"""Seeded property tests: each draws shapes, views and values, and compares the result with NumPy's."""

import operator

import numpy as np
import pytest
from drawing import ROUNDS, agree, broadcastable, draw, draw_shape, seeds

import ggml_rs as gg

BINARY = [operator.add, operator.sub, operator.mul, operator.truediv]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
SPECIAL = np.array([0, -0.0, 1, -1, 1e-42, 3e38, -3e38, np.inf, -np.inf, np.nan], np.float32)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@seeds
def test_binary_functions_broadcast(rng):
    shape = draw_shape(rng)
    (a, x), (b, y), (c, z) = (draw(rng, broadcastable(rng, shape)) for _ in range(3))
    for function in BINARY + COMPARISONS:
        agree(function(x, y), function(a, b))
        agree(function(a, y), function(a, b))
        agree(function(2, x), function(2, a))
    agree(gg.maximum(x, y), np.maximum(a, b))
    agree(gg.minimum(x, y), np.minimum(a, b))
    agree(gg.where(z > 0, x, y), np.where(c > 0, a, b))
    agree((x > 0) & (y > 0) | ~(z > 0), (a > 0) & (b > 0) | ~(c > 0))


def test_infinities_and_nan_compare_and_select_as_in_numpy():
    a, b = SPECIAL[:, None], SPECIAL
    for function in COMPARISONS:
        agree(function(gg.tensor(a), b), function(a, b))
    agree(gg.maximum(a, b), np.maximum(a, b))
    agree(gg.minimum(a, b), np.minimum(a, b))
    agree(gg.where(a, b, -np.inf), np.where(a, b, -np.inf))
    pairs = np.stack(np.broadcast_arrays(a, b))
    agree(gg.tensor(pairs).max(0), pairs.max(0))
    agree(gg.tensor(pairs).min(0), pairs.min(0))
    assert gg.where([1, 0], 2**31 - 1, [5, 2**24 + 1]).tolist() == [2**31 - 1, 2**24 + 1]


@seeds
def test_functions_of_each_element(rng):
    a, x = draw(rng, draw_shape(rng))
    for name in "abs sign square sqrt exp log sin cos tanh floor".split():
        agree(getattr(gg, name)(x), getattr(np, name)(a))
    for exponent in 0, 1, 2, 3, 6, -1, -2, 0.5, -0.5, 1.7:
        agree(x**exponent, a**exponent)
    agree(-x, -a)
    agree(10000**x, 10000**a)
    agree(x.clip(-0.5, None), a.clip(-0.5, None))
    agree((3 * x).astype(int), (3 * a).astype(int))


@seeds
def test_reductions_over_any_axes(rng):
    a, x = draw(rng, draw_shape(rng), whole=rng.random() < 0.5)
    some = tuple(int(axis) - a.ndim * int(rng.integers(2)) for axis in rng.permutation(a.ndim)[: rng.integers(5)])
    for axis in None, some, *some[:1]:
        for name in "sum mean var std max min".split() + ["argmax", "argmin"] * (axis is not some):
            keepdims = bool(rng.integers(2))
            try:
                expected = getattr(a, name)(axis, keepdims=keepdims)
            except ValueError:
                with pytest.raises(gg.Error, match="no elements"):
                    getattr(x, name)(axis, keepdims=keepdims)
            else:
                agree(getattr(x, name)(axis, keepdims=keepdims), expected)
    for axis in some:
        agree(x.cumsum(axis), a.cumsum(axis))
        np.testing.assert_array_equal(np.take_along_axis(a, x.argsort(axis).numpy(), axis), np.sort(a, axis))


@seeds
def test_matmul(rng):
    batch, (m, k, n) = draw_shape(rng, most_axes=2), rng.choice([0, 1, 2, 5, 33], 3, p=[0.04, 0.24, 0.24, 0.24, 0.24])
    a, x = draw(rng, (k,) if rng.random() < 0.2 else (*broadcastable(rng, batch), m, k))
    b, y = draw(rng, (k,) if rng.random() < 0.2 else (*broadcastable(rng, batch), k, n))
    agree(x @ y, a @ b)
    agree(a @ y, a @ b)


def draw_key(rng, shape, advanced):
    def bound():
        return None if rng.random() < 0.4 else int(rng.integers(-7, 8))

    def item(length):
        kind = rng.integers(5 if advanced else 3) if length else 0
        if kind == 2:
            return int(rng.integers(-length, length))
        if kind == 3:
            return rng.integers(-length, length, broadcastable(rng, (2, 3)))
        if kind == 4:
            return rng.random(length) < 0.6
        return slice(bound(), bound(), [None, 1, 2, -1, -3][rng.integers(5)])

    key = [item(length) for length in shape]
    start, stop = sorted(rng.integers(len(key) + 1, size=2))
    key = [key, key[:start], [*key[:start], ..., *key[stop:]]][rng.integers(3)]
    if rng.random() < 0.4:
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


@seeds
def test_indexing(rng):
    a, x = draw(rng, draw_shape(rng))
    if rng.random() < 0.3:
        a = rng.integers(-(2**31), 2**31, a.shape)
        x = gg.tensor(a)
    for _ in range(8):
        key = draw_key(rng, a.shape, advanced=True)
        try:
            expected = a[key]
        except IndexError:
            expected = None
        if expected is None or expected.ndim > 4:
            with pytest.raises(gg.Error):
                x[key]
        else:
            agree(x[key], expected, exactly=True)
    if a.ndim:
        agree(x[x > 0], a[a > 0], exactly=True)


@seeds
def test_assignment_changes_one_tensor_alone(rng):
    a, x = draw(rng, draw_shape(rng, most_axes=3))
    key, changed, earlier = draw_key(rng, a.shape, advanced=False), a.copy(), x * 1
    changed[key], x[key] = draw(rng, broadcastable(rng, a[key].shape))
    agree(x, changed, exactly=True)
    agree(earlier, a, exactly=True)


@seeds
def test_shapes(rng):
    a, x = draw(rng, draw_shape(rng))
    order, axis = rng.permutation(a.ndim), int(rng.integers(-a.ndim, max(a.ndim, 1)))
    agree(x.transpose(order), a.transpose(order))
    agree(x.T.reshape(a.shape), a.T.reshape(a.shape))
    agree(x.flatten(), a.flatten())
    agree(x.squeeze(), a.squeeze())
    if a.ndim:
        agree(x.swapaxes(axis, 0), a.swapaxes(axis, 0))
        parts, expected = gg.split(x, [1, 3], axis), np.split(a, [1, 3], axis)
        agree(gg.concatenate(parts[::-1], axis), np.concatenate(expected[::-1], axis))
    if a.ndim < 4:
        agree(gg.stack([x, -x, a], axis), np.stack([a, -a, a], axis))
        agree(gg.broadcast_to(x, (2, *a.shape)), np.broadcast_to(a, (2, *a.shape)))


@pytest.mark.parametrize(
    ("given", "stored"),
    [("f8", "f4"), (">f4", "f4"), ("f2", "f2"), ("?", "f4"), ("i8", "i4"), ("u1", "i4"), ("u8", "i4"), ("i2", "i4")],
)
def test_types_are_narrowed(given, stored):
    a = np.arange(6).reshape(2, 3).T.astype(given)
    x = gg.tensor(a)
    assert x.dtype == x.numpy().dtype == np.dtype(stored)
    agree(x, a, exactly=True)
    agree(x * 0.5, a * 0.5)


def test_random_numbers_follow_their_seed_and_distribution():
    count = 100_000 * ROUNDS
    uniform, normal = gg.uniform(count, seed=1).numpy(), gg.normal(count, seed=1).numpy()
    assert np.array_equal(uniform, gg.uniform(count, seed=1).numpy())
    assert abs(np.corrcoef(uniform, gg.uniform(count, seed=2).numpy())[0, 1]) < 0.02
    assert uniform.min() >= 0 and uniform.max() < 1
    np.testing.assert_allclose(np.quantile(uniform, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.01)
    np.testing.assert_allclose(np.quantile(normal, [0.0228, 0.1587, 0.5, 0.8413, 0.9772]), range(-2, 3), atol=0.04)
