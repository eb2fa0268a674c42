"""Seeded property tests: each draws shapes, views and values, and compares the result with NumPy's."""

import math
import operator

import numpy as np
import pytest
from drawing import EXACT, ROUNDS, agree, broadcastable, draw, draw_any, draw_shape, same, seeds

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


@seeds
def test_integers_and_booleans_are_exact_and_have_numpys_types(rng):
    shape = draw_shape(rng)
    (a, x), (b, y) = (draw(rng, broadcastable(rng, shape), dtype=rng.choice(EXACT)) for _ in range(2))
    functions = [operator.mul, operator.and_, operator.or_, operator.xor, *COMPARISONS]
    if np.result_type(a, b) != bool:
        functions += [operator.add, operator.sub, operator.floordiv, operator.mod]
    for function in functions:
        same(function(x, y), function(a, b))
    for name in "maximum", "minimum":
        same(getattr(gg, name)(x, y), getattr(np, name)(a, b))
    same(gg.where(y, x, y), np.where(b, a, b))
    same(~x, ~a)
    same(x.astype(y.dtype), a.astype(b.dtype))
    agree(x / y, a / b)
    same(x < 2.0**24, a < 2.0**24)
    same(x == -(2**40), a.astype(np.int64) == -(2**40))
    if a.dtype != bool:
        for function in operator.neg, abs, lambda n: n**3, lambda n: 100 - n, lambda n: n << 2, lambda n: n >> 1:
            same(function(x), function(a))
        same(x.clip(1, 5), a.clip(1, 5))


@seeds
def test_the_other_functions_of_two_floats(rng):
    shape = draw_shape(rng)
    (a, x), (b, y) = (draw(rng, broadcastable(rng, shape)) for _ in range(2))
    for function in operator.floordiv, operator.mod:
        agree(function(x * 3, y), function(a * 3, b))
    agree(abs(x) ** y, abs(a) ** b)
    agree(gg.arctan2(x, y), np.arctan2(a, b))
    agree(x.clip(y, 0.5), a.clip(b, 0.5))


@seeds
def test_long_formulas_that_share_their_parts(rng):
    shape = draw_shape(rng)
    pool = [draw(rng, broadcastable(rng, shape), whole=True) for _ in range(12)]
    steps = [
        lambda m, a, b, c: a - b,
        lambda m, a, b, c: m.sign(a) * b,
        lambda m, a, b, c: m.where(a > b, c, m.minimum(a, 3.0)),
        lambda m, a, b, c: (a.astype(np.int8) % 5 + (b < c)).astype(np.float32),
        lambda m, a, b, c: a + b.sum() % 4,
    ]
    for _ in range(40):
        step, operands = rng.choice(steps), [pool[rng.integers(-3, len(pool) - 3)] for _ in range(3)]
        pool.append((np.asarray(step(np, *(a for a, _ in operands))), step(gg, *(x for _, x in operands))))
    expected, actual = pool[-1]
    del pool, operands
    agree(actual, expected, exactly=True)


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
    names = "abs sign square sqrt exp expm1 log log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh"
    for name in f"{names} arctanh floor ceil round trunc".split():
        agree(getattr(gg, name)(x), getattr(np, name)(a))
    for name in "isnan", "isinf", "isfinite":
        same(getattr(gg, name)(gg.log(gg.round(x))), getattr(np, name)(np.log(np.round(a))))
    np.testing.assert_allclose(gg.erf(x).numpy(), np.vectorize(math.erf, otypes=[float])(a), rtol=1e-6)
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
                expected = getattr(a.astype(np.float64), name)(axis, keepdims=keepdims)
            except ValueError:
                with pytest.raises(gg.Error, match="no elements"):
                    getattr(x, name)(axis, keepdims=keepdims)
            else:
                agree(getattr(x, name)(axis, keepdims=keepdims), expected)
    for axis in some:
        agree(x.cumsum(axis), a.cumsum(axis, dtype=np.float64))
        np.testing.assert_array_equal(np.take_along_axis(a, x.argsort(axis).numpy(), axis), np.sort(a, axis))


@seeds
def test_reductions_of_integers_and_booleans(rng):
    a, x = draw(rng, tuple(max(length, 1) for length in draw_shape(rng)), dtype=rng.choice(EXACT))
    axes = tuple(int(axis) for axis in rng.permutation(a.ndim)[: rng.integers(4)])
    for name in "max", "min", "any", "all":
        same(getattr(x, name)(axes), getattr(a, name)(axes))
    for name in "sum", "prod":
        same(getattr(x, name)(axes), getattr(a, name)(axes, dtype=np.int64))
    for axis in axes:
        same(x.argmax(axis), a.argmax(axis))
        same(x.argmin(axis), a.argmin(axis))
        same(x.cumsum(axis), a.cumsum(axis, dtype=np.int64))
        same(x.argsort(axis), a.argsort(axis, kind="stable"))


@pytest.mark.parametrize("shape", [(100_000,), (70_000, 3), (3, 70_000), (5000, 40), (2, 300, 2100), (6000, 9, 2)])
def test_large_reductions_have_the_same_bits_on_any_threads(shape):
    a = np.random.default_rng(0).standard_normal(shape, np.float32)
    for axis in range(len(shape)):
        agree(gg.tensor(a).mean(axis), a.mean(axis, dtype=float))
        same(gg.tensor(a).argmax(axis), a.argmax(axis))
        same(gg.tensor(a).min(axis), a.min(axis))
        gg.set_threads(1)
        alone = (gg.tensor(a) * 2).sum(axis).numpy()
        gg.set_threads(0)
        same((gg.tensor(a) * 2).sum(axis), alone)


@seeds
def test_functions_of_an_axis(rng):
    a, x = draw(rng, (*draw_shape(rng, most_axes=3), int(rng.choice([1, 4, 200]))), whole=rng.random() < 0.5)
    axis = int(rng.integers(-a.ndim, a.ndim))
    agree(gg.logsumexp(x * 50, axis), np.logaddexp.reduce(a * 50, axis, dtype=float))
    agree(gg.tanh(x).prod(axis), np.tanh(a).prod(axis))
    same(gg.sort(x, axis), np.sort(a, axis))
    count = int(rng.integers(a.shape[axis] + 1)) // int(rng.choice([1, 20]))
    positions = np.argsort(-a, axis, kind="stable").take(np.arange(count), axis)
    values, found = gg.top_k(x, count, axis)
    same(found, positions)
    same(values, np.take_along_axis(a, positions, axis))


@seeds
def test_einsum(rng):
    lengths = dict(zip("abcde", rng.integers(1, 4, 5), strict=True))
    terms = ["".join(rng.choice(list(lengths), rng.integers(4))) for _ in range(rng.integers(1, 4))]
    batch, dtype = draw_shape(rng, most_axes=1) if rng.random() < 0.3 else None, rng.choice(["f4", "f4", "i4"])
    shapes = [(*broadcastable(rng, batch or ()), *(lengths[letter] for letter in term)) for term in terms]
    arrays, tensors = zip(*(draw(rng, shape, dtype=dtype) for shape in shapes), strict=True)
    dots, letters = "" if batch is None else "...", rng.permutation(sorted(set("".join(terms))))
    equation = ",".join(dots + term for term in terms)
    for ending in "", f"->{dots}{''.join(letters[: rng.integers(4)])}":
        agree(gg.einsum(equation + ending, *tensors), np.einsum(equation + ending, *arrays))


@seeds
def test_fourier_transforms(rng):
    points = int(rng.choice([1, 2, 7, 16, 45, 400]))
    a, x = draw(rng, (*draw_shape(rng, most_axes=1), points, 2))

    def pairs(spectrum):
        return np.stack([spectrum.real, spectrum.imag], -1)

    agree(gg.fft.fft(x) / points, pairs(np.fft.fft(a @ [1, 1j])) / points)
    agree(gg.fft.ifft(x), pairs(np.fft.ifft(a @ [1, 1j])))
    agree(gg.fft.rfft(x[..., 0]) / points, pairs(np.fft.rfft(a[..., 0])) / points)
    agree(
        gg.fft.irfft(x[..., : points // 2 + 1, :], points), np.fft.irfft(a[..., : points // 2 + 1, :] @ [1, 1j], points)
    )
    if points > 8:
        padded = np.pad(a[..., 0], [(0, 0)] * (a.ndim - 2) + [(4, 4)], "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, 8, -1)[..., ::3, :]
        agree(gg.fft.stft(x[..., 0], np.hanning(8), 3), pairs(np.fft.rfft(frames * np.hanning(8))))


@seeds
def test_matmul(rng):
    batch, (m, k, n) = (
        [min(n, 5) for n in draw_shape(rng, most_axes=5)],
        rng.choice([0, 1, 2, 5, 33], 3, p=[0.04, 0.24, 0.24, 0.24, 0.24]),
    )
    a, x = draw(rng, (k,) if rng.random() < 0.2 else (*broadcastable(rng, batch), m, k))
    b, y = draw(rng, (k,) if rng.random() < 0.2 else (*broadcastable(rng, batch), k, n))
    agree(x @ y, a @ b)
    agree(a @ y, a @ b)
    (a, x), (b, y) = (draw(rng, each.shape, dtype=rng.choice(EXACT)) for each in (a, b))
    same(x @ y, a.astype(np.int64) @ b if a.dtype == b.dtype == bool else a @ b)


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
    a, x = draw_any(rng, draw_shape(rng))
    for _ in range(8):
        key = draw_key(rng, a.shape, advanced=True)
        try:
            expected = a[key]
        except IndexError:
            expected = None
        if expected is None or expected.ndim > 8:
            with pytest.raises(gg.Error):
                x[key]
        else:
            same(x[key], expected)
    if a.ndim:
        same(x[x > 0], a[a > 0])


@seeds
def test_assignments_change_one_tensor_alone(rng):
    a, x = draw_any(rng, draw_shape(rng, most_axes=6))
    changed, earlier, readings = a.copy(), x.copy(), []
    for _ in range(4):
        key = draw_key(rng, a.shape, advanced=True)
        try:
            part = a[key].shape
        except IndexError:
            continue
        if len(part) <= 8:
            changed[key], x[key] = draw(rng, broadcastable(rng, part), dtype=a.dtype)
        if rng.random() < 0.5:
            readings.append((changed.copy(), x.astype(x.dtype) if rng.random() < 0.5 else gg.flip(gg.flip(x))))
    if a.ndim:
        mask = rng.random(a.shape[: rng.integers(1, a.ndim + 1)]) < 0.5
        changed[mask], x[mask] = draw(rng, broadcastable(rng, a[mask].shape), dtype=a.dtype)
    gg.eval(x, [each for _, each in readings])
    for expected, actual in (changed, x), (a, earlier), *readings:
        same(actual, expected)


@seeds
def test_listed_positions(rng):
    a, x = draw(
        rng, tuple(max(length, 1) for length in (*draw_shape(rng, most_axes=5), 3)), True, rng.choice(["f4", "i4"])
    )
    axis = int(rng.integers(a.ndim))
    positions = rng.integers(-a.shape[axis], a.shape[axis], (*a.shape[:axis], 4, *a.shape[axis + 1 :]))
    same(gg.take_along_axis(x, positions, axis), np.take_along_axis(a, positions, axis))
    same(gg.take(x, positions.flat[:3], axis), np.take(a, positions.flat[:3], axis))
    (b, y), key = draw(rng, positions.shape, True, a.dtype), list(np.indices(positions.shape, sparse=True))
    key[axis] = positions
    for update in "replace", "add", "multiply", "maximum", "minimum":
        expected = a.copy()
        np.put_along_axis(expected, positions, b, axis) if update == "replace" else getattr(np, update).at(
            expected, tuple(key), b
        )
        agree(gg.scatter(x, positions, y, axis, update=update), expected)
        agree(gg.updated(x, tuple(key), y, update=update), expected)


@seeds
def test_shapes(rng):
    a, x = draw_any(rng, draw_shape(rng))
    order, axis = rng.permutation(a.ndim), int(rng.integers(-a.ndim, max(a.ndim, 1)))
    same(x.transpose(order), a.transpose(order))
    same(x.T.reshape(a.shape), a.T.reshape(a.shape))
    same(x.flatten(), a.flatten())
    same(x.squeeze(), a.squeeze())
    same(gg.flip(x), np.flip(a))
    same(gg.tile(x, (2, 1, 3)), np.tile(a, (2, 1, 3)))
    if a.ndim:
        same(x.swapaxes(axis, 0), a.swapaxes(axis, 0))
        parts, expected = gg.split(x, [1, 3], axis), np.split(a, [1, 3], axis)
        same(gg.concatenate(parts[::-1] * 7, axis), np.concatenate(expected[::-1] * 7, axis))
        same(gg.roll(x, 4, axis), np.roll(a, 4, axis))
        for repeats in 3, rng.integers(3, size=a.shape[axis]):
            same(x.repeat(repeats, axis), a.repeat(repeats, axis))
        widths = rng.integers(4 if a.ndim < 5 else 2, size=(a.ndim, 2))
        same(gg.pad(x, widths, constant_values=True), np.pad(a, widths, constant_values=1))
        for mode in ("edge", "reflect", "symmetric", "wrap") * bool(a.size):
            same(gg.pad(x, widths, mode), np.pad(a, widths, mode))
    if a.ndim > 1:
        same(gg.tril(x, axis), np.tril(a, axis))
        same(gg.triu(x, axis), np.triu(a, axis))
    if a.ndim < 8:
        same(gg.stack([x, x.T.reshape(a.shape), a], axis), np.stack([a, a.T.reshape(a.shape), a], axis))
        same(gg.broadcast_to(x, (2, *a.shape)), np.broadcast_to(a, (2, *a.shape)))


@pytest.mark.parametrize(
    ("given", "stored"), [("f8", "f4"), (">f4", "f4"), ("u8", "i8"), *zip(EXACT + ["f2"], EXACT + ["f2"], strict=True)]
)
def test_types_are_kept_but_for_the_two_widest(given, stored):
    a = np.arange(6).reshape(2, 3).T.astype(given)
    x = gg.tensor(a)
    same(x, a.astype(stored))
    agree(x * 0.5, a * 0.5)


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f8_e4m3", "f8_e5m2"])
def test_narrow_floats_stay_what_they_are_when_they_are_moved(dtype):
    x = gg.normal((3, 4), seed=1).astype(dtype)
    for move in (
        lambda m, a: m.concatenate([a, a[::-1]]),
        lambda m, a: m.where(a > 0, a, a[0])[[2, 0]].T,
        lambda m, a: m.pad(a, 1),
    ):
        assert move(gg, x).dtype == x.dtype
        agree(move(gg, x), move(np, x.numpy()), exactly=True)


def test_large_integers_and_positions_are_exact():
    ids = gg.tensor([2**40 + 1, -(2**63), 2**63 - 1])
    assert gg.concatenate([gg.where(1, ids, ids) - 1 + 1, [0]]).tolist() == [2**40 + 1, -(2**63), 2**63 - 1, 0]
    assert (gg.tensor([2.0**40 + 1], int).item(), (gg.tensor(2**24 + 1) == 2.0**24).item()) == (2**40 + 1, False)
    x = gg.zeros((5, 2**22), np.int8)
    x[4, -1] = 1
    assert (x.argmax().item(), x[[4, 3], [-1, -1]].tolist()) == (5 * 2**22 - 1, [1, 0])


def test_random_numbers_follow_their_seed_and_distribution():
    count = 100_000 * ROUNDS
    uniform, normal = gg.uniform(count, seed=1).numpy(), gg.normal(count, seed=1).numpy()
    assert np.array_equal(uniform, gg.uniform(count, seed=1).numpy())
    assert abs(np.corrcoef(uniform, gg.uniform(count, seed=2).numpy())[0, 1]) < 0.02
    assert uniform.min() >= 0 and uniform.max() < 1
    np.testing.assert_allclose(np.quantile(uniform, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.01)
    np.testing.assert_allclose(np.quantile(normal, [0.0228, 0.1587, 0.5, 0.8413, 0.9772]), range(-2, 3), atol=0.04)


def test_doubles_reach_integers_whole_and_products_of_booleans_count():
    x = gg.tensor(np.array([2.0**24 + 1, 0]), "int32")
    x[1] = 2.0**24 + 3
    assert x.tolist() == [2**24 + 1, 2**24 + 3]
    assert ((x > 0) @ (x > 0)).item() == 2
