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
