"""What the property tests share. GGML_RS_TEST_ROUNDS multiplies their draws."""

import os

import numpy as np
import pytest

import ggml_rs as gg

ROUNDS = int(os.environ.get("GGML_RS_TEST_ROUNDS", "1"))


def seeds(test):
    """Runs a test with each of many random generators."""

    @pytest.mark.parametrize("first", range(0, 60 * ROUNDS, 20))
    def seeded(first):
        for seed in range(first, first + 20):
            print("seed", seed)
            test(np.random.default_rng(seed))

    return seeded


def draw_shape(rng, most_axes=4):
    return tuple(
        int(n) for n in rng.choice([0, 1, 2, 3, 5], rng.integers(most_axes + 1), p=[0.03, 0.22, 0.25, 0.25, 0.25])
    )


def broadcastable(rng, shape):
    return tuple(1 if rng.random() < 0.3 else length for length in shape[rng.integers(len(shape) + 1) // 2 :])


def draw(rng, shape, whole=False):
    """An array, and the same values as a tensor that is a view with shuffled axes and gaps half of the time."""
    a = np.asarray(rng.integers(-2, 3, shape) if whole else rng.standard_normal(shape), np.float32)
    if rng.random() < 0.5 or not a.ndim:
        return a, gg.tensor(a)
    order = rng.permutation(a.ndim)
    return a, gg.tensor(a.transpose(order).repeat(2, axis=-1))[..., ::2].transpose(np.argsort(order))


def agree(actual, expected, exactly=False):
    assert isinstance(actual, gg.Tensor)
    assert actual.shape == np.shape(expected)
    tolerance = 0 if exactly else 2e-5
    np.testing.assert_allclose(
        actual.numpy().astype(float), np.asarray(expected, float), rtol=tolerance, atol=tolerance
    )
