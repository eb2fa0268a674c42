"""Each layer against its definition in NumPy, on drawn shapes and views."""

import math

import numpy as np
from drawing import agree, broadcastable, draw, seeds
from numpy.lib.stride_tricks import sliding_window_view

import ggml_rs as gg
from ggml_rs import nn


def lengths(rng, count, most=5):
    return tuple(int(length) for length in rng.integers(1, most + 1, count))


def log_softmax(a, axis=-1):
    a = a.astype(float) - a.max(axis, keepdims=True)
    return a - np.log(np.exp(a).sum(axis, keepdims=True))


def normalized(a, axis, eps):
    a = a.astype(float)
    return (a - a.mean(axis, keepdims=True)) / np.sqrt(a.var(axis, keepdims=True) + eps)


@seeds
def test_activations(rng):
    a, x = draw(rng, lengths(rng, rng.integers(1, 5)))
    axis = int(rng.integers(-a.ndim, a.ndim))
    agree(nn.relu(x), np.maximum(a, 0))
    agree(nn.sigmoid(x), 1 / (1 + np.exp(-a)))
    agree(nn.silu(x), a / (1 + np.exp(-a)))
    agree(nn.softplus(x), np.log1p(np.exp(a)))
    agree(nn.gelu(x), a / 2 * (1 + np.vectorize(math.erf)(a / 2**0.5)))
    agree(nn.gelu_tanh(x), a / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (a + 0.044715 * a**3))))
    agree(nn.softmax(x, axis), np.exp(log_softmax(a, axis)))
    agree(nn.log_softmax(x * 128, axis), log_softmax(a * 128, axis))


@seeds
def test_layers_on_the_last_axis(rng):
    a, x = draw(rng, lengths(rng, rng.integers(1, 5)))
    (w, weight), (b, bias) = draw(rng, (3, a.shape[-1])), draw(rng, (3,))
    agree(nn.linear(x, {"weight": weight, "bias": bias}), a @ w.T + b)
    agree(nn.layer_norm(x, {"weight": weight[0], "bias": weight[1]}, eps=0.01), normalized(a, -1, 0.01) * w[0] + w[1])
    agree(nn.rms_norm(x, weight[0], eps=0.01), a / np.sqrt((a * a).mean(-1, keepdims=True) + 0.01) * w[0])
    ids = rng.integers(3, size=a.shape[:-1])
    agree(nn.embedding(ids, weight), w[ids], exactly=True)


@seeds
def test_norms_of_channels(rng):
    groups, each, batch = lengths(rng, 3, most=3)
    a, x = draw(rng, (batch, groups * each, *lengths(rng, rng.integers(3))))
    vectors = rng.random((4, a.shape[1])) + 0.5
    weights = dict(zip(["weight", "bias", "running_mean", "running_var"], vectors, strict=True))
    w, b, mean, variance = vectors.reshape(4, -1, *[1] * (a.ndim - 2))
    agree(nn.batch_norm(x, weights, eps=0.01), (a - mean) / np.sqrt(variance + 0.01) * w + b)
    expected = normalized(a.reshape(batch, groups, -1), -1, 0.01).reshape(a.shape) * w + b
    agree(nn.group_norm(x, weights, groups=groups, eps=0.01), expected)


@seeds
def test_attention(rng):
    batch, key_heads, shared, width, value_width, queries, cached = lengths(rng, 7, most=3)
    heads, keys = key_heads * shared, queries + cached - 1
    shapes = (queries, heads * width), (keys, key_heads * width), (keys, key_heads * value_width)
    (q, x), (k, y), (v, z) = (draw(rng, (batch, *shape)) for shape in shapes)
    mask = (rng.random((batch, keys)) < 0.7) | (np.arange(keys) == 0) if rng.random() < 0.6 else None
    bias = draw(rng, broadcastable(rng, (batch, heads, queries, keys)))[0] if rng.random() < 0.4 else None
    causal, scale = rng.random() < 0.5, [None, 1.0][rng.integers(2)]

    def split(a, count):
        return a.reshape(*a.shape[:2], count, -1).swapaxes(1, 2).repeat(heads // count, axis=1)

    scores = split(q, heads) @ split(k, key_heads).swapaxes(2, 3) * (scale or width**-0.5) + (
        0 if bias is None else bias
    )
    visible = np.tri(queries, keys, keys - queries if causal else keys, bool) & (mask is None or mask[:, None, None])
    mixed = np.exp(log_softmax(np.where(visible, scores, -np.inf))) @ split(v, key_heads)
    actual = nn.attention(x, y, z, heads=heads, mask=mask, bias=bias, causal=causal, scale=scale)
    agree(actual, mixed.swapaxes(1, 2).reshape(batch, queries, -1))


@seeds
def test_rope(rng):
    batch, tokens, heads, pairs, offset = lengths(rng, 5)
    a, x = draw(rng, (batch, tokens, heads * pairs * 2))
    turns = np.exp(1j * (offset + np.arange(tokens))[:, None, None] * 100.0 ** (-np.arange(pairs) / pairs))
    for interleaved, axis, split in (False, -2, (2, pairs)), (True, -1, (pairs, 2)):
        real, imaginary = np.moveaxis(a.reshape(batch, tokens, heads, *split), axis, 0)
        turned = (real + 1j * imaginary) * turns
        expected = np.stack([turned.real, turned.imag], axis).reshape(a.shape)
        agree(nn.rope(x, heads=heads, base=100, offset=offset, interleaved=interleaved), expected)


def windows(a, size, stride, padding, dilation=(1, 1), fill=0.0):
    padded = np.pad(a, [(0, 0), (0, 0), *((each, each) for each in padding)], constant_values=fill)
    reach = [(taps - 1) * gap + 1 for taps, gap in zip(size, dilation, strict=True)]
    return sliding_window_view(padded, reach, (2, 3))[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


@seeds
def test_convolution_and_pooling(rng):
    (batch, groups, inputs, outputs), size = lengths(rng, 4, most=2), lengths(rng, 2, most=3)
    stride, dilation = lengths(rng, 2, most=3), lengths(rng, 2, most=2)
    padding = [int(rng.integers(taps // 2 + 1)) for taps in size]
    a, x = draw(rng, (batch, groups * inputs, *rng.integers(5, 9, 2)))
    (w, weight), (b, bias) = draw(rng, (groups * outputs, inputs, *size)), draw(rng, (groups * outputs,))

    def convolved(a, w, *settings):
        parts = zip(np.split(windows(a, w.shape[2:], *settings), groups, 1), np.split(w, groups), strict=True)
        return np.concatenate([np.einsum("nchwij,ocij->nohw", *part) for part in parts], 1)

    actual = nn.conv2d(x, {"weight": weight, "bias": bias}, stride=stride, padding=padding, dilation=dilation)
    agree(actual, convolved(a, w, stride, padding, dilation) + b[:, None, None])
    actual = nn.conv1d(x[:, :, 0], weight[:, :, 0], stride=stride[1], padding=padding[1], dilation=dilation[1])
    agree(actual, convolved(a[:, :, :1], w[:, :, :1], stride, (0, padding[1]), dilation)[:, :, 0])
    agree(
        nn.max_pool2d(x, size, stride=stride, padding=padding),
        windows(a, size, stride, padding, fill=-np.inf).max((4, 5)),
    )
    agree(nn.avg_pool2d(x, size, stride=stride, padding=padding), windows(a, size, stride, padding).mean((4, 5)))


@seeds
def test_cross_entropy(rng):
    a, x = draw(rng, lengths(rng, rng.integers(1, 5)))
    classes, ignored = rng.integers(a.shape[-1], size=a.shape[:-1]), int(rng.choice([-100, 0]))
    labels = np.where(rng.random(a.shape[:-1]) < 0.3, ignored, classes)
    losses = -np.take_along_axis(log_softmax(a), classes[..., None], -1)[..., 0][labels != ignored]
    agree(nn.cross_entropy(x, labels, ignore_index=ignored), losses.mean() if losses.size else 0.0)


def test_dropout_keeps_the_mean_and_follows_its_seed():
    first, again, other = (nn.dropout(gg.ones(100_000), 0.2, seed=seed).numpy() for seed in (1, 1, 2))
    assert set(first) == {0, 1.25} and abs(first.mean() - 1) < 0.01
    assert np.array_equal(first, again) and not np.array_equal(first, other)
