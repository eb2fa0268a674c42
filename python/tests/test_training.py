from pathlib import Path

import numpy as np
import pytest
from drawing import agree

import ggml_rs as gg
from ggml_rs import nn, optim

MASK = [[1, 1, 1], [1, 1, 0]]
FUNCTIONS = {
    "arithmetic": lambda x: (x[0] * x - x[:, :1] / (2 + x * x)) ** 3,
    "choices": lambda x: gg.where(x > 0, gg.maximum(x, x[0, 0] + 0.3), gg.minimum(x * 2, -0.3)),
    "reductions": lambda x: x.max(1) + x.min((0, 1)) + x.std(1) + x.mean() + x.cumsum(0).sum(1),
    "matmul": lambda x: (x @ x[0].T) @ x[1] + x @ x.swapaxes(1, 2) @ x,
    "transposes": lambda x: (
        gg.tanh(x.T) * 2 + x.T * x.T + nn.layer_norm(x.T) + nn.softmax(x.T) + gg.exp(x[..., ::2]).sum()
    ),
    "indexing": lambda x: gg.concatenate([x[[1, 0, 1], ::-1, [0, 3, 0]], x[0, :, 1:]]),
    "softmax": lambda x: nn.softmax(x, 1) + nn.log_softmax(x, 0),
    "linear": lambda x: nn.linear(nn.embedding([2, 0, 2], x[0]), {"weight": x[1], "bias": x[0, :, 0]}),
    "norms": lambda x: (
        nn.layer_norm(x, {"weight": x[0, 0], "bias": x[1, 1]}) + nn.rms_norm(x) + nn.group_norm(x, groups=1)
    ),
    "attention": lambda x: nn.attention(nn.rope(x, heads=2), x[..., :2], x[..., 2:], heads=2, mask=MASK, causal=True),
    "attention with a bias": lambda x: nn.attention(x, x, x, heads=2, mask=MASK, bias=x[0, :, :3]),
    "convolution": lambda x: nn.avg_pool2d(nn.conv2d(x[None], x.reshape(3, 2, 2, 2), padding=1), 2),
    "cross entropy": lambda x: nn.cross_entropy(nn.dropout(x, 0.3, seed=1), [[0, 3, -100], [2, 2, 1]]),
    "soft labels": lambda x: nn.cross_entropy(x[0], nn.softmax(x[1]), reduction="none"),
    "angles": lambda x: (
        sum(f(x * 0.8) for f in (gg.sin, gg.cos, gg.tan, gg.arcsin, gg.arctan, gg.arctanh))
        + 2 * gg.arccos(x / 2)
        + gg.arctan2(x, x[0] + 2)
    ),
    "exponentials": lambda x: (
        sum(f(x + 2.5) for f in (gg.log, gg.log1p, gg.sqrt, gg.arcsinh, gg.arccosh))
        + gg.sinh(x) * gg.cosh(x)
        + gg.expm1(x)
        + gg.erf(x)
    ),
    "activations": lambda x: (
        sum(f(3 * x) for f in (nn.relu, nn.silu, nn.sigmoid, nn.softplus, nn.gelu, nn.gelu_tanh, abs))
        + x.clip(-0.5, 0.5)
    ),
    "powers": lambda x: (x + 2) ** x[0] + 3**x + (x + 2) ** 1.5 + (x + 7) % (x[0, 0, 0] / 8 + 4.5) + gg.floor(x + 0.01),
    "axes": lambda x: gg.logsumexp(3 * x, 1) + x.prod(1) + gg.top_k(x, 2, 1)[0].sum(1) + gg.sort(x, 1)[:, 0],
    "moves": lambda x: (
        gg.tril(gg.pad(x, 1, "reflect") + gg.pad(gg.roll(x, 1, 2), 1)).repeat(2, 0) + gg.tile(x[:1, :1, :2], 3)
    ),
    "writes": lambda x: gg.updated(
        gg.updated(x, ([0, 0, 1], 1), x[1] * 2, update="replace"), (0, slice(1, 3)), x[1, 0] ** 2, update="replace"
    ),
    "scatters": lambda x: (
        sum(gg.scatter(x[0], [[1, 1, 0, 3]], x[1], update=update) for update in ("add", "maximum", "minimum"))
        + gg.take_along_axis(x[0], [[2, 2, 0, 1]], 0)
    ),
    "einsum": lambda x: gg.einsum("bqd,bkd,kk->bq", x, x, x[0, :, :3]) + (x[0, :, :3] @ x)[..., 0],
    "many axes": lambda x: gg.tanh(
        x.reshape(2, 1, 3, 1, 2, 2).transpose(4, 1, 0, 5, 3, 2) * x.reshape(2, 2, 1, 2, 3, 1)
    ).sum((1, 3)),
    "fourier": lambda x: gg.fft.irfft(gg.fft.stft(x.reshape(2, 12), x[0, 0], 3) ** 2),
    "interpolation": lambda x: nn.interpolate(x[None], (5, 3), mode="bicubic") + nn.interpolate(x[None], (5, 3)),
    "pooling": lambda x: (
        nn.max_pool2d(x, 2, stride=1) + nn.max_pool1d(x[:, 1:], 2, stride=1) + nn.avg_pool3d(x[None], 2, stride=1)
    ),
    "transposed convolution": lambda x: nn.conv_transpose1d(x, x[0].reshape(3, 2, 2), stride=3, padding=1),
    "experts": lambda x: nn.experts(x[0], x, [[1, 0], [1, 1], [0, 1]]),
    "batch norm": lambda x: nn.batch_norm(
        x, {"weight": x[0, :, 0], "running_mean": gg.zeros(3), "running_var": gg.ones(3)}, training=True
    ),
    "partial rope": lambda x: nn.rope(x, heads=1, width=2, positions=[5, 0, 2], scaling=1.5),
    "checkpoints": lambda x: gg.checkpoint(lambda y: gg.checkpoint(gg.tanh)(y * x) * nn.dropout(y, 0.2, seed=1))(
        gg.exp(x)
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_match_finite_differences(name):
    def loss(x):
        result = FUNCTIONS[name](x)
        return (result * gg.normal(result.shape, seed=5)).sum()

    # No two values lie within a step of each other, or of a kink.
    a, step = np.random.default_rng(0).permutation(np.linspace(-1, 1, 24)).reshape(2, 3, 4), 2e-3
    nudges = step * np.eye(a.size).reshape(-1, *a.shape)
    expected = [
        (float(loss(gg.tensor(a + nudge))) - float(loss(gg.tensor(a - nudge)))) / (2 * step) for nudge in nudges
    ]
    x = gg.parameter(a)
    np.testing.assert_allclose(gg.gradients(loss(x), x).numpy().ravel(), expected, atol=2e-3 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("queries", "keys", "causal"), [(130, 130, True), (70, 101, True), (50, 20, True), (97, 33, False)]
)
def test_the_tiled_gradient_of_attention_is_that_of_its_formula(queries, keys, causal):
    shapes = (2, 4, queries, 24), (2, 2, keys, 24), (2, 2, keys, 40), (4, 1, keys)
    q, k, v, bias = sources = [gg.parameter(gg.normal(shape, seed=seed)) for seed, shape in enumerate(shapes)]
    mask, slope = np.arange(keys) < np.array([[keys], [keys - 5]]), gg.normal((2, 4, queries, 40), seed=9)
    visible = mask[:, None, None] & np.tri(queries, keys, keys - queries if causal else keys, bool)
    plain = nn.softmax(gg.where(visible, q @ k.repeat(2, 1).mT / 24**0.5 + bias, -np.inf)) @ v.repeat(2, 1)
    fused = nn.attention(q, k, v, mask=mask, bias=bias, causal=causal)
    for actual, expected in zip(*(gg.gradients((each * slope).sum(), sources) for each in (fused, plain)), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-4)


@pytest.mark.parametrize("power", [2, 3, 1.5, 2.5])
def test_a_power_has_no_slope_at_zero(power):
    x = gg.parameter(a := np.array([0.0, 0.25, 4.0]))
    agree(gg.gradients((x**power).sum(), x), power * a ** (power - 1))


def test_an_infinite_slope_that_nothing_uses_gives_no_nan():
    x = gg.parameter(a := np.array([[1.0, 2.0, 6.0], [3.0, 3.0, 3.0]]))
    expected = [(a[0] - 3) / (3 * a[0].std()), [0] * 3]
    for loss in x.std(1)[0], x.std(1).sum(), gg.sqrt(((x - 3) ** 2).mean(1)).sum():
        agree(gg.gradients(loss, x), expected)
    agree(gg.gradients(gg.where(x > 3, gg.log(x - 3), 0).sum(), x), [[0, 0, 1 / 3], [0] * 3])


def test_an_empty_selection_has_a_gradient_of_zeros():
    w = gg.parameter(np.ones((3, 2)))
    for empty in (
        gg.zeros((2, 0)) @ w[:0],
        w[np.zeros(3, bool)] ** 2,
        gg.zeros((0, 3)) @ w,
        nn.cross_entropy(w[:0], gg.zeros(0, int)),
    ):
        assert gg.gradients(empty.sum(), w).tolist() == [[0, 0]] * 3


def test_what_would_silently_not_train_is_refused():
    table, bias = gg.parameter([[1.0]]), gg.parameter([0.0])
    head, optimizer, weights = table.T[:, ::-1] * 1, optim.SGD([table, bias], lr=0.25), gg.Weights({"table": table})
    optimizer.step((head + bias).sum())
    with pytest.raises(gg.Error, match="built anew after each step"):
        optimizer.step((head + bias).sum())
    with pytest.raises(gg.Error, match="assign"):
        weights["table"] *= 0.5
    with pytest.raises(gg.Error, match='"half" is computed from a parameter'):
        optim.SGD({"half": table * 0.5, "bias": bias})
    for function in np.exp, np.mean, np.linalg.norm, lambda x: np.concatenate([x, x]), np.zeros((1, 1)).__iadd__:
        with pytest.raises(gg.Error, match="no gradient flows through NumPy's"):
            function(table)
    assert np.allclose(table, 0.75) and gg.gradients((np.ones(2) * table).sum(), table).item() == 2


def test_a_parameter_that_is_assigned_to_goes_on_being_trained():
    x = gg.parameter([1.0, 2.0])
    optimizer = optim.SGD([x], lr=1)
    x.assign(x * 3)
    x[0] = 10
    optimizer.step(x.sum())
    assert x.tolist() == [9, 5]


def test_groups_have_their_own_settings():
    a, b = gg.parameter(1.0), gg.parameter(1.0)
    optimizer = optim.AdamW([{"params": [a], "lr": 0.0}, {"params": {"b": b}}], lr=0.1, weight_decay=0.5)
    optimizer.step(a + b)
    assert [a.item(), b.item()] == pytest.approx([1, 0.85])
    optimizer.param_groups[0].update(lr=0.1, weight_decay=0)
    optimizer.lr = 0
    optimizer.apply([1.0, 1.0])
    assert [a.item(), b.item()] == pytest.approx([0.9, 0.85])
    with pytest.raises(gg.Error, match="learning_rate"):
        optim.SGD([{"params": [a], "learning_rate": 1}])
    with pytest.raises(gg.Error, match="another group"):
        optim.SGD([{"params": [a]}, {"params": [a, b]}])


@pytest.mark.parametrize("nesterov", [False, True])
def test_momentum_follows_its_definition(nesterov):
    x, velocity = gg.parameter(a := np.array([3.0, -4.0])), 0
    optimizer = optim.SGD([x], lr=0.1, momentum=0.9, nesterov=nesterov, weight_decay=0.1)
    for _ in range(5):
        optimizer.step((x**2).sum())
        velocity = 0.9 * velocity + 2.1 * a
        a = a - 0.1 * (2.1 * a + 0.9 * velocity if nesterov else velocity)
        agree(x, a)


def two_heads(kind, state=None, steps=range(6)):
    """The second is used at every third step."""
    heads = {"first": gg.parameter([1.0]), "second": gg.parameter([1.0])}
    optimizer = (
        optim.AdamW(heads, lr=0.1, weight_decay=0.1) if kind == "adamw" else optim.SGD(heads, lr=0.1, momentum=0.5)
    )
    if state:
        optimizer.load(state)
    for step in steps:
        optimizer.step((heads["second" if step % 3 == 1 else "first"] ** 2).sum())
    return heads["second"].item(), optimizer


@pytest.mark.parametrize("kind", ["adamw", "sgd"])
def test_an_unused_parameter_stays_and_counts_only_its_own_steps_also_after_resuming(kind, tmp_path):
    expected = two_heads(kind, steps=[1, 4])[0]
    two_heads(kind, steps=range(3))[1].save(tmp_path / "state")
    assert two_heads(kind)[0] == two_heads(kind, tmp_path / "state", range(3, 6))[0] == expected
    stored = Path(__file__).with_name("data") / f"two_heads_{kind}.safetensors"
    assert two_heads(kind, stored, range(3, 6))[0] == pytest.approx(expected)


def test_looking_at_values_does_not_cut_the_gradient_but_detach_does():
    x, unused = gg.parameter([1.0, 2.0]), gg.parameter([7.0])
    squares = x * x
    loss = (squares + squares.detach() * x).sum()
    assert (squares.tolist(), float(loss)) == ([1, 4], 14)
    assert {name: each.tolist() for name, each in gg.gradients(loss, {"x": x, "u": unused}).items()} == {
        "x": [3, 8],
        "u": [0],
    }


def test_a_step_changes_parameters_and_compiled_functions_but_not_earlier_results():
    x = gg.parameter([1.0, 2.0])
    earlier, scaled, loss = x * 1, gg.compile(lambda factor: (x + 0) * factor), x.sum()
    assert scaled(gg.tensor(2.0)).tolist() == [2, 4]
    optimizer = optim.SGD([x], lr=1)
    assert optimizer.step(loss) == 3
    assert (x.tolist(), earlier.tolist(), scaled(gg.tensor(2.0)).tolist()) == ([0, 1], [1, 2], [0, 2])
    with pytest.raises(gg.Error, match="built anew after each step"):
        optimizer.step(loss)
    optimizer.apply([np.array([1.0, -1.0])])
    assert (x.tolist(), optimizer.steps) == ([-1, 2], 2)


def test_adamw_with_clipping_follows_its_definition():
    a, m, v = np.array([3.0, -4.0, 0.5]), 0, 0
    parts = {"first": gg.parameter(a[:2]), "second": gg.parameter(a[2])}
    optimizer = optim.AdamW(parts, lr=0.5, betas=(0.8, 0.9), eps=0.1, weight_decay=0.1, max_grad_norm=6)
    for step in range(1, 9):
        optimizer.step((parts["first"] ** 2).sum() + parts["second"] ** 2)
        gradient = 2 * a * min(1, 6 / np.linalg.norm(2 * a))
        m, v = 0.8 * m + 0.2 * gradient, 0.9 * v + 0.1 * gradient**2
        a = a * 0.95 - 0.5 * m / (1 - 0.8**step) / (np.sqrt(v / (1 - 0.9**step)) + 0.1)
        agree(gg.concatenate([parts["first"], parts["second"][None]]), a)


def start():
    model = {"weight": gg.parameter(gg.normal((3, 4), seed=1)), "bias": gg.parameter(gg.zeros(3))}
    return model, optim.AdamW(model, lr=0.05, max_grad_norm=0.5)


def train(model, optimizer, until):
    points, labels = gg.normal((10, 4), seed=2), gg.tensor([0, 1, 2, -100, 1, 0, 2, 2, 1, 0])
    while (step := optimizer.steps) < until:
        batch = slice(step % 3 * 4, step % 3 * 4 + 4)
        optimizer.step(nn.cross_entropy(nn.linear(nn.dropout(points[batch], 0.1, seed=step), model), labels[batch]))
    return [each.numpy().tobytes() for each in model.values()]


def test_training_resumes_to_the_same_bits(tmp_path):
    model, optimizer = start()
    halfway = train(model, optimizer, 5)
    optimizer.save(tmp_path / "state.safetensors")
    model, optimizer = start()
    optimizer.load(tmp_path / "state.safetensors")
    assert train(model, optimizer, 12) == train(*start(), 12) != halfway


def test_a_checkpoint_of_an_earlier_release_still_resumes():
    model, optimizer = start()
    optimizer.load(Path(__file__).with_name("data") / "five_steps.safetensors")
    assert optimizer.steps == 5
    resumed, whole = (np.frombuffer(b"".join(train(*run, 12)), np.float32) for run in ((model, optimizer), start()))
    np.testing.assert_allclose(resumed, whole, atol=1e-5)


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    optim.AdamW({"bias": gg.parameter(gg.ones(3)), "weight": gg.parameter(gg.ones((4, 3)))}).save(tmp_path / "other")
    model, optimizer = start()
    with pytest.raises(gg.Error, match=r'"weight" as f32 \[4, 3\], not as f32 \[3, 4\]'):
        optimizer.load(tmp_path / "other")
    assert train(model, optimizer, 2) == train(*start(), 2)


def test_parameters_in_lists_are_trained_and_copies_keep_their_values():
    layers = [{"scale": gg.parameter(1.0)}, [gg.parameter(2.0)]]
    first, second = layers[0]["scale"], layers[1][0]
    copies = [gg.tensor(first), first.astype(float), +first, first.reshape(())]
    optim.SGD({"layers": layers}, lr=0.5).step(gg.tensor([[first], [second * 3]]).sum())
    assert (first.item(), second.item(), [each.item() for each in copies]) == (0.5, 0.5, [1] * 4)


def test_a_gradient_through_a_compiled_function_is_refused_and_not_left_out():
    x = gg.parameter([1.0, 2.0])
    for squares in gg.compile(lambda: x * x)(), gg.compile(gg.square)(x):
        with pytest.raises(gg.Error, match="no gradient flows"):
            gg.gradients((squares + x).sum(), x)
        assert gg.gradients((squares.detach() * x).sum(), x).tolist() == [1, 4]


def test_listed_gradients_follow_the_order_of_each_groups_own_container():
    weights = {"layer.w": gg.parameter([0.0]), "head": gg.parameter([0.0])}
    optim.SGD([{"params": weights}], lr=1).apply([gg.tensor([1.0]), gg.tensor([2.0])])
    assert [each.item() for each in weights.values()] == [-1, -2]


def test_one_group_may_stand_alone_and_reads_the_optimizers_settings():
    p = gg.parameter([0.0])
    optimizer = optim.SGD({"params": [p], "lr": 0.5}, lr=1, weight_decay=0.25)
    optimizer.param_groups[0]["weight_decay"] *= 0
    optimizer.step(p.sum())
    assert p.item() == -0.5


def test_a_parameter_that_would_not_be_trained_is_refused():
    weights = {"a": gg.parameter([[1.0]]), "b": gg.parameter([1.0])}
    optimizer, listed = optim.SGD(weights), optim.SGD([weights["b"]])
    with pytest.raises(gg.Error, match="assign"):
        weights["a"] @= gg.ones((1, 1))
    weights["a"] = gg.parameter([[2.0]])
    listed.param_groups[0]["params"].append(weights["a"])
    for each in optimizer, listed:
        with pytest.raises(gg.Error, match="came after the optimizer"):
            each.step((weights["a"] * weights["b"]).sum())


def with_a_batch_norm():
    norm = {"weight": gg.parameter([1.0]), "running_mean": gg.zeros(1), "running_var": gg.ones(1)}
    return norm, optim.SGD({"norm": norm})


def test_the_running_statistics_of_a_batch_norm_are_saved_with_the_optimizer(tmp_path):
    norm, optimizer = with_a_batch_norm()
    optimizer.step(nn.batch_norm([[2.0], [4.0]], norm, training=True).sum())
    optimizer.save(tmp_path / "state")
    for path in tmp_path / "state", Path(__file__).with_name("data") / "batch_norm.safetensors":
        norm, optimizer = with_a_batch_norm()
        optimizer.load(path)
        agree(gg.concatenate([norm["running_mean"], norm["running_var"]]), [0.3, 1.1])


@pytest.mark.parametrize("shape", [(7,), (2, 1, 1, 7), (4, 1, 7), (60, 7)])
def test_a_bias_of_attention_that_the_queries_share_gets_their_sum(shape):
    q, k, bias = (
        gg.normal((2, 4, 60, 8), seed=1),
        gg.normal((2, 2, 7, 8), seed=2),
        gg.parameter(gg.normal(shape, seed=3)),
    )
    whole = k.repeat(2, axis=1)
    fused, plain = nn.attention(q, k, k, bias=bias), nn.softmax(q @ whole.mT / 8**0.5 + bias) @ whole
    np.testing.assert_allclose(*(gg.gradients((y * q).sum(), bias).numpy() for y in (fused, plain)), atol=2e-4)


@pytest.mark.parametrize(
    "shapes", [[(2, 5, 3, 4), (2, 1, 4, 6)], [(2, 1, 3, 4), (2, 5, 4, 6)], [(5, 2, 1, 3, 4), (2, 7, 4, 1)]]
)
def test_products_that_broadcast_have_the_gradients_of_their_terms(shapes):
    a, b = (gg.parameter(gg.normal(shape, seed=len(shape) + shape[-1])) for shape in shapes)
    found, wanted = (gg.gradients((y**2).sum(), [a, b]) for y in (a @ b, (a[..., None] * b[..., None, :, :]).sum(-2)))
    for ours, theirs in zip(found, wanted):  # noqa: B905
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-3)
