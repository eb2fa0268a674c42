"""What the property tests share. GGML_RS_TEST_ROUNDS multiplies their draws."""

import os

import numpy as np
import pytest

import ggml_rs as gg

ROUNDS = int(os.environ.get("GGML_RS_TEST_ROUNDS", "1"))
EXACT = "? i1 u1 i2 u2 i4 u4 i8".split()


def seeds(test):
    """Runs a test with each of many random generators."""

    @pytest.mark.parametrize("first", range(0, 60 * ROUNDS, 20))
    def seeded(first):
        for seed in range(first, first + 20):
            print("seed", seed)
            test(np.random.default_rng(seed))

    return seeded


def draw_shape(rng, most_axes=8):
    axes = rng.integers(most_axes + 1)
    if axes > 4:
        return tuple(int(n) for n in rng.choice([0, 1, 2, 3], axes, p=[0.01, 0.29, 0.45, 0.25]))
    shape = [int(n) for n in rng.choice([0, 1, 2, 3, 5], axes, p=[0.03, 0.22, 0.25, 0.25, 0.25])]
    # Now and then one axis is longer than the pieces that kernels work in.
    if axes and rng.random() < 0.15:
        shape[rng.integers(axes)] = int(rng.choice([17, 130, 1100]))
    return tuple(shape)


def broadcastable(rng, shape):
    return tuple(1 if rng.random() < 0.3 else length for length in shape[rng.integers(len(shape) + 1) // 2 :])


def draw(rng, shape, whole=False, dtype=None):
    """An array, and the same values as a tensor that is a view with shuffled axes and gaps half of the time."""
    a = np.asarray(rng.integers(-2, 3, shape) if whole else rng.standard_normal(shape), np.float32)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        extremes = rng.choice(np.array([limits.min, limits.max, limits.max - 1, limits.max // 3], dtype), shape)
        a = np.where(rng.random(shape) < 0.3, extremes, rng.integers(-7, 8, shape).astype(dtype))
    elif dtype is not None:
        a = np.asarray(a > 0 if np.dtype(dtype) == bool else a, dtype)
    if rng.random() < 0.5 or not a.ndim:
        return a, gg.tensor(a)
    order = rng.permutation(a.ndim)
    return a, gg.tensor(a.transpose(order).repeat(2, axis=-1)[::-1])[::-1][..., ::2].transpose(np.argsort(order))


def draw_any(rng, shape):
    return draw(rng, shape, dtype=rng.choice([*EXACT, "f4", "f4", "f2"]))


def same(actual, expected):
    """In type too."""
    np.testing.assert_array_equal(actual.numpy(), np.asarray(expected), strict=True)


def computed_nodes(work):
    before = gg.capi.ggml_rs_array_computed_nodes()
    work()
    return gg.capi.ggml_rs_array_computed_nodes() - before


def agree(actual, expected, exactly=False):
    assert isinstance(actual, gg.Tensor)
    assert actual.shape == np.shape(expected)
    tolerance = 0 if exactly else 2e-5
    np.testing.assert_allclose(
        actual.numpy().astype(float), np.asarray(expected, float), rtol=tolerance, atol=tolerance
    )
