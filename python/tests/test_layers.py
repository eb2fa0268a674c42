"""Each layer against its definition in NumPy, on drawn shapes and views."""

import math

import numpy as np
import pytest
from drawing import agree, broadcastable, computed_nodes, draw, seeds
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
    queries *= int(rng.choice([1, 1, 1, 90]))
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
    if bias is None and rng.random() < 0.5:
        bias = rng.random(broadcastable(rng, scores.shape)) < 0.7
        visible = visible & bias
    shares = np.exp(scores.astype(float)) * visible
    mixed = shares / shares.sum(-1, keepdims=True).clip(1e-300) @ split(v, key_heads)
    heads_apart = [
        each.reshape(batch, -1, count, each.shape[-1] // count).swapaxes(1, 2)
        for each, count in ((x, heads), (y, key_heads), (z, key_heads))
    ]
    agree(nn.attention(*heads_apart, mask=mask, bias=bias, causal=causal, scale=scale), mixed)
    actual = nn.attention(x, y, z, heads=heads, mask=mask, bias=bias, causal=causal, scale=scale)
    agree(actual, mixed.swapaxes(1, 2).reshape(batch, queries, -1))


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-5), ("f16", 3e-3), ("bf16", 3e-2), ("q8_0", 3e-2)])
def test_a_cache_gives_what_the_whole_sequence_does(dtype, tolerance, compiles):
    q, k, v = (gg.normal((2, 150, width), seed=width) for width in (128, 64, 192))
    mask, cache = np.arange(160) >= np.array([[0], [3]]), nn.Cache(dtype)
    expected = nn.attention(q, k, v, heads=4, causal=True, mask=mask[:, :150]).numpy()

    def step(q, k, v, position):
        return nn.attention(q, k, v, heads=4, causal=True, mask=mask, cache=cache, position=position)

    step = gg.compile(step) if compiles else step
    # It also goes back, as after a rejected draft.
    for start, stop in (0, 60), (60, 61), (61, 62), (62, 140), (100, 101), (101, 150):
        actual = step(q[:, start:stop], k[:, start:stop], v[:, start:stop], gg.tensor(start))
        np.testing.assert_allclose(actual, expected[:, start:stop], atol=tolerance)
        assert cache.tokens == stop
    rows, positions = np.arange(2)[:, None], np.array([[149], [20]])
    actual = step(q[rows, positions], k[rows, positions], v[rows, positions], gg.tensor(positions[:, 0]))
    np.testing.assert_allclose(actual, expected[rows, positions], atol=tolerance)
    with pytest.raises(gg.Error, match="position 22 does not follow on the 21 tokens"):
        step(q[:, :1], k[:, :1], v[:, :1], gg.tensor(22))


def test_a_compiled_function_writes_its_cache_even_if_it_returns_nothing():
    x, cache = gg.ones((1, 2, 4)), nn.Cache()
    gg.compile(lambda x: nn.attention(x, x, x, heads=1, cache=cache, position=0).shape)(x)
    assert cache.tokens == 2
    with pytest.raises(gg.Error, match="no gradient flows through a cache"):
        gg.gradients(nn.attention(p := gg.parameter(x), x, x, heads=1, cache=cache, position=0).sum(), p)


@seeds
def test_rope_with_positions_scaling_and_a_partial_width(rng):
    batch, tokens, heads, pairs, rest = lengths(rng, 5)
    (a, x), positions = draw(rng, (batch, tokens, heads * (pairs * 2 + rest))), rng.integers(50, size=(batch, tokens))
    slowdown, split = rng.random(pairs) + 1, a.reshape(batch, tokens, heads, -1)

    def expected(positions):
        turned = (split[..., :pairs] + 1j * split[..., pairs : 2 * pairs]) * np.exp(
            1j * positions[..., None, None] * 100.0 ** (-np.arange(pairs) / pairs) / slowdown
        )
        return np.concatenate([turned.real, turned.imag, split[..., 2 * pairs :]], -1).reshape(a.shape)

    settings = {"heads": heads, "base": 100, "width": 2 * pairs, "scaling": slowdown}
    agree(nn.rope(x, positions=positions, **settings), expected(positions))
    agree(nn.rope(x, offset=gg.tensor(positions[:, 0]), **settings), expected(positions[:, :1] + np.arange(tokens)))
    apart = nn.rope(x.reshape(split.shape).swapaxes(1, 2), positions=positions, **{**settings, "heads": 1})
    agree(apart.swapaxes(1, 2).reshape(a.shape), expected(positions))


@pytest.mark.parametrize(
    ("scaling", "slowdowns", "magnitude"),
    [
        ({"type": "linear"}, [8, 8, 8, 8], 1),
        (
            {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4},
            [1, 1, 1 / (1 / 8 + 7 / 24 * (8 / math.pi - 1)), 8],
            1,
        ),
        ({"rope_type": "yarn"}, [1, 1 / (2 / 3 + 1 / 24), 1 / (1 / 3 + 2 / 24), 8], 1 + 0.1 * math.log(8)),
    ],
)
def test_rope_takes_the_scaling_of_a_config(scaling, slowdowns, magnitude):
    x, scaling = gg.normal((3, 8), seed=1), {**scaling, "factor": 8, "original_max_position_embeddings": 1600}
    agree(
        nn.rope(x, heads=1, offset=99, scaling=scaling),
        nn.rope(x, heads=1, offset=99, scaling=slowdowns).numpy() * magnitude,
    )


@seeds
def test_experts(rng):
    count, used, outputs, inputs = lengths(rng, 4)
    ids, (w, weight), (b, bias) = (
        rng.integers(count, size=(2, 3, used)),
        draw(rng, (count, outputs, inputs)),
        draw(rng, (count, outputs)),
    )
    (a, x), (each, y) = draw(rng, (2, 3, inputs)), draw(rng, (2, 3, used, inputs))
    agree(nn.experts(x, weight, ids), np.einsum("btuoi,bti->btuo", w[ids], a))
    agree(nn.experts(y, {"weight": weight, "bias": bias}, ids), np.einsum("btuoi,btui->btuo", w[ids], each) + b[ids])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.1, 0.4, 0, 0.3, 0.2]),
        ({"temperature": 0.5}, np.array([1, 16, 0, 9, 4]) / 30),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"top_k": 3}, np.array([0, 4, 0, 3, 2]) / 9),
        ({"top_p": 0.6}, np.array([0, 4, 0, 3, 0]) / 7),
    ],
)
def test_sampling_follows_the_chances_and_its_seed(settings, expected):
    logits = gg.broadcast_to(gg.log([0.1, 0.4, 0, 0.3, 0.2]), (20_000, 5))
    drawn = nn.sample(logits, seed=1, **settings).numpy()
    shares = np.bincount(drawn, minlength=5) / drawn.size
    assert np.allclose(shares, expected, atol=0.012) and np.array_equal(shares == 0, np.equal(expected, 0))
    assert np.array_equal(drawn, gg.compile(lambda seed: nn.sample(logits, seed=seed, **settings))(gg.tensor(1)))


@seeds
def test_interpolation(rng):
    old, new = rng.integers(1, 12, (2, rng.integers(1, 4)))
    a, x = draw(rng, (2, 2, *old))

    def cubic(distance, a):
        return np.where(
            distance < 1,
            ((a + 2) * distance - a - 3) * distance**2 + 1,
            (distance < 2) * a * (distance - 1) * (distance - 2) ** 2,
        )

    def matrix(old, new, mode, align_corners=False, antialias=False):
        at, taps = np.arange(new)[:, None], np.arange(-2, old + 2)
        centres = at * (old - 1) / max(new - 1, 1) if align_corners else (at + 0.5) * old / new - 0.5
        distance = abs(taps - centres) / (max(old / new, 1) if antialias else 1)
        weights = {
            "nearest": taps == at * old // new,
            "nearest-exact": taps == (2 * at + 1) * old // (2 * new),
            "area": (taps >= at * old // new) & (taps < -(-(at + 1) * old // new)),
            "linear": (1 - distance).clip(0),
            "bicubic": cubic(distance, -0.5 if antialias else -0.75),
        }[mode] * ((taps >= 0) & (taps < old) | (not antialias))
        return weights / weights.sum(1, keepdims=True) @ np.eye(old)[taps.clip(0, old - 1)]

    smooth = [
        {"mode": mode, option: True} for mode in ("linear", "bicubic") for option in ("align_corners", "antialias")
    ]
    for settings in [{"mode": mode} for mode in ("nearest", "nearest-exact", "area", "linear", "bicubic")] + smooth:
        expected = a
        for axis in range(len(old)):
            expected = np.moveaxis(
                np.tensordot(matrix(old[axis], new[axis], **settings), expected, (1, 2 + axis)), 0, 2 + axis
            )
        agree(nn.interpolate(x, new, **settings), expected)
    assert nn.interpolate(x, scale_factor=1.5).shape == (2, 2, *(old * 3 // 2))


def convolution_as_a_matrix(w, lengths, groups, stride, padding, dilation):
    """From [channels, lengths...] to [outputs, places...]."""
    places = (lengths + 2 * padding - dilation * (np.array(w.shape[2:]) - 1) - 1) // stride + 1
    matrix = np.zeros((len(w), *places, groups * w.shape[1], *lengths))
    for (output, channel, *tap), weight in np.ndenumerate(w):
        for place in np.ndindex(*places):
            if ((at := place * stride + tap * dilation - padding) >= 0).all() and (at < lengths).all():
                matrix[(output, *place, output * groups // len(w) * w.shape[1] + channel, *at)] += weight
    return matrix


@seeds
def test_convolutions_of_any_axes_their_transposes_and_gradients(rng):
    axes = int(rng.integers(1, 4))
    (batch, groups, inputs, outputs), taps = lengths(rng, 4, most=2), np.array(lengths(rng, axes, most=4 - axes // 2))
    stride, dilation = np.array(lengths(rng, axes, most=3)), np.array(lengths(rng, axes, most=2))
    padding, size = rng.integers(3, size=axes), dilation * (taps - 1) + 1 + rng.integers(5 - axes, size=axes)
    (a, x), (w, weight) = draw(rng, (batch, groups * inputs, *size)), draw(rng, (groups * outputs, inputs, *taps))
    settings = {"stride": stride, "padding": padding, "dilation": dilation}
    matrix, own = convolution_as_a_matrix(w, size, groups, **settings), list(range(1, axes + 2))
    x, weight, convolve = gg.parameter(x), gg.parameter(weight), getattr(nn, f"conv{axes}d")
    agree(y := convolve(x, weight, **settings), np.tensordot(a, matrix, (own, [axis + axes for axis in own])))

    g, slope = draw(rng, y.shape)
    spread, uncovered = np.tensordot(g, matrix, axes + 1), (size + 2 * padding - dilation * (taps - 1) - 1) % stride
    agree(
        getattr(nn, f"conv_transpose{axes}d")(slope, weight, output_padding=uncovered, groups=groups, **settings),
        spread,
    )
    for_x, for_weight = gg.gradients((y * slope).sum(), [x, weight])
    agree(for_x, spread)
    # The loss is linear in the weight.
    nudge = rng.standard_normal(w.shape)
    assert float((for_weight * nudge).sum()) == pytest.approx(
        float((convolve(x, nudge, **settings) * slope).sum()), abs=1e-3
    )


@seeds
def test_pooling_over_one_and_three_axes(rng):
    (a, x), size, stride = draw(rng, (2, 5, 6, 7)), int(rng.integers(1, 5)), int(rng.integers(1, 4))
    for axes in 1, 3:
        for name, fill in ("max", -np.inf), ("avg", 0):
            padded = np.pad(a, [(0, 0)] * (4 - axes) + [(size // 2,) * 2] * axes, constant_values=fill)
            taps = sliding_window_view(padded, (size,) * axes, range(4 - axes, 4))[
                (slice(None),) * (4 - axes) + (slice(None, None, stride),) * axes
            ]
            expected = (np.max if name == "max" else np.mean)(taps, tuple(range(-axes, 0)))
            agree(getattr(nn, f"{name}_pool{axes}d")(x, size, stride=stride, padding=size // 2), expected)


def test_batch_norm_in_training_uses_the_batch_and_moves_its_statistics():
    weights = gg.Weights(
        {"norm": {"weight": [2.0, 3.0], "bias": [1.0, 0.0], "running_mean": [0.0] * 2, "running_var": [1.0] * 2}}
    )
    mean, variance = 0, 1
    for seed in range(3):
        a = gg.normal((4, 2, 5), seed=seed).numpy() + 3
        agree(
            nn.batch_norm(a, weights["norm"], training=True, momentum=0.25),
            normalized(a, (0, 2), 1e-5) * [[2], [3]] + [[1], [0]],
        )
        mean, variance = 0.75 * mean + 0.25 * a.mean((0, 2)), 0.75 * variance + 0.25 * a.var((0, 2), ddof=1)
    agree(weights["norm.running_mean"], mean)
    agree(weights["norm.running_var"], variance)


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
    each = nn.cross_entropy(x, labels, ignore_index=ignored, reduction="none")
    agree(each[labels != ignored] if labels.ndim else each.reshape(1)[: losses.size], losses)
    agree(nn.cross_entropy(x, labels, ignore_index=ignored, reduction="sum"), losses.sum())
    soft = np.eye(a.shape[-1])[classes] * 0.8 + 0.2 / a.shape[-1]
    for actual in nn.cross_entropy(x, soft), nn.cross_entropy(x, classes, label_smoothing=0.2):
        agree(actual, -(soft * log_softmax(a)).sum(-1).mean())


def test_dropout_keeps_the_mean_and_follows_its_seed():
    first, again, other = (nn.dropout(gg.ones(100_000), 0.2, seed=seed).numpy() for seed in (1, 1, 2))
    assert set(first) == {0, 1.25} and abs(first.mean() - 1) < 0.01
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("dtype", ["f32", "q8_0"])
@pytest.mark.parametrize("tokens", [1, 40])
def test_a_gated_pair_of_products_is_one_node_less_with_the_same_bits(dtype, tokens):
    x, (gate, up) = gg.normal((tokens, 64), seed=1), (gg.normal((48, 64), seed=n).astype(dtype) for n in (2, 3))
    gg.eval(x, gate, up)
    apart = nn.silu(nn.linear(x, gate).detach()).detach() * nn.linear(x, up).detach()
    fused = nn.linear(x, up) * nn.silu(nn.linear(x, gate))
    assert computed_nodes(lambda: gg.eval(fused)) == 3
    np.testing.assert_array_equal(fused.numpy(), apart.numpy())
