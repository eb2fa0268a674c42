"""Each rewrite against the graph without it, and the near misses that must be left alone."""

import numpy as np
import pytest
from onnx_texts import assert_close, drawn, load, parsed, results

NUMBERS = {
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "zero": 0,
    "root2": 2**0.5,
    "inverse_root2": 0.5**0.5,
    "eps": 1e-2,
}
NUMBERS |= {"cubic": 0.044715, "slope": (2 / np.pi) ** 0.5, "lowest": np.finfo(np.float32).min, "minus_half": -0.5}
LISTS = {
    "at0": [0],
    "at2": [2],
    "at3": [3],
    "at4": [4],
    "at8": [8],
    "last": [-1],
    "joined": [8, 5, -1],
    "split": [2, 4, 5, -1],
}
LISTS |= {"copies": [1, 1, 2, 1, 1], "whole": [2, 4, -1, 8]}
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()} | {
    name: np.array(each) for name, each in LISTS.items()
}
CONSTANTS |= {"channels": drawn(1, 4, 1, 1)}
CONSTANTS |= {
    "filters": drawn(4, 4, 3, 3),
    "a4": drawn(4),
    "b4": drawn(4, seed=1),
    "positive4": np.abs(drawn(4, seed=2)),
}
PADDING = np.where(np.arange(7) < np.array([5, 0]).reshape(2, 1, 1, 1), 0, NUMBERS["lowest"]).astype(np.float32)
INPUTS = {"x": drawn(2, 4, 5, 8), "k": drawn(2, 4, 7, 8), "v": drawn(2, 4, 7, 8, seed=1), "few": drawn(2, 2, 7, 8)}
INPUTS |= {
    "bias": drawn(4, 5, 7),
    "padding": PADDING,
    "visible": np.tri(5, 7, dtype=bool),
    "cos": drawn(5, 8),
    "sin": drawn(5, 8, seed=1),
}

CENTRED = "m = ReduceMean<axes = {0}>(x) c = Sub(x, m) s = Pow(c, two) w = ReduceMean<axes = {0}>(s) e = Add(w, eps) r = Sqrt(e)"
SQUARES = "s = Mul(x, x) w = ReduceMean<axes = [-1]>(s) e = Add(eps, w)"
KEYS = "t = Transpose<perm = [0, 1, 3, 2]>(k)"
SCORES = f"{KEYS} s = MatMul(x, t)"
MIX = "p = Softmax(m) y = MatMul(p, v)"
HALVES = "a = Slice(x, at0, {0}, last) b = Slice(x, {0}, at8, last) n = Neg(b)"
TURN = "c = Mul(x, cos) s = Mul(t, sin) y = Add(c, s)"
NORM = "y = BatchNormalization(c, a4, b4, a4, positive4)"

CASES = [
    ("gelu", "a = Div(x, root2) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)"),
    ("gelu", "a = Mul(inverse_root2, x) b = Erf(a) c = Add(one, b) d = Mul(half, c) y = Mul(x, d)"),
    ("gelu", "h = Mul(x, half) a = Pow(x, three) b = Mul(a, cubic) c = Add(x, b) d = Mul(c, slope) e = Tanh(d) f = Add(e, one) y = Mul(h, f)"),
    ("gelu", "a = Mul(x, x) b = Mul(a, cubic) c = Add(b, one) d = Mul(x, slope) e = Mul(d, c) f = Tanh(e) g = Add(f, one) h = Mul(g, x) y = Mul(h, half)"),
    (None, "a = Div(x, two) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)"),
    (None, "a = Div(x, root2) b = Erf(a) c = Add(b, one) d = Mul(cos, c) y = Mul(d, half)"),
    ("silu", "a = Sigmoid(x) y = Mul(a, x)"),
    (None, "a = Mul(x, two) b = Sigmoid(a) y = Mul(b, x)"),
    ("layer_norm", CENTRED.format([-1]) + " y = Div(c, r)"),
    ("layer_norm", CENTRED.format([2, 3]) + " i = Reciprocal(r) y = Mul(i, c)"),
    (None, CENTRED.format([2]) + " y = Div(c, r)"),
    (None, CENTRED.format([-1]) + " y = Div(x, r)"),
    (None, CENTRED.format([-1]) + " y = Div(c, e)"),
    ("rms_norm", f"{SQUARES} r = Sqrt(e) i = Div(one, r) y = Mul(x, i)"),
    ("rms_norm", f"{SQUARES} i = Pow(e, minus_half) y = Mul(x, i)"),
    (None, f"{SQUARES} r = Sqrt(e) f = Add(r, eps) y = Div(x, f)"),
    ("attention", f"{SCORES} d = Div(s, three) m = Add(d, padding) {MIX}"),
    ("attention", f"{KEYS} a = Mul(x, half) b = Mul(t, half) s = MatMul(a, b) c = Add(bias, s) m = Add(c, padding) {MIX}"),
    ("attention", f"{SCORES} m = Where(visible, s, lowest) {MIX}"),
    ("attention", f"{SCORES} p = Softmax(s) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)"),
    ("attention", f"{SCORES} p = Softmax(s) o = MatMul(p, v) w = ReduceMax<axes = [-1]>(p) y = Add(o, w)"),
    ("attention", f"""{SCORES} j = Reshape(s, joined) u = Reshape(j, split) a = Add(u, padding) m = Reshape(a, joined) p = Softmax(m)
        shape = Constant<value_ints = [8, 7, 8]>() w = Reshape(v, shape) y = MatMul(p, w)"""),
    ("attention", """a = Unsqueeze(few, at2) b = Expand(a, copies) r = Reshape(b, whole) t = Transpose<perm = [0, 1, 3, 2]>(r)
        u = Mul(t, half) s = MatMul(x, u) m = Add(s, bias) p = Softmax(m) y = MatMul(p, r)"""),
    (None, f"{SCORES} m = Where(visible, s, minus_half) {MIX}"),
    (None, f"{SCORES} a = Add(s, bias) m = Mul(a, half) {MIX}"),
    (None, f"{SCORES} p = Softmax<axis = 2>(s) y = MatMul(p, v)"),
    ("rope", HALVES.format("at4") + f" t = Concat<axis = -1>(n, a) {TURN}"),
    (None, HALVES.format("at3") + f" t = Concat<axis = -1>(n, a) {TURN}"),
    (None, HALVES.format("at4") + f" t = Concat<axis = -1>(a, n) {TURN}"),
    ("batch_norm", f"c = Conv(x, filters, b4) {NORM}"),
    ("batch_norm", f"c = Conv(x, filters) {NORM}"),
    ("batch_norm", "c = Conv(x, filters, b4) m = Mul(channels, c) y = Add(m, channels)"),
    (None, "c = Conv(x, filters, b4) y = Add(c, channels)"),
    (None, "c = Conv(x, filters, b4) m = Mul(channels, c) y = Add(m, c)"),
    (None, "c = Conv<pads = [0, 0, 0, 1], strides = [1, 2]>(x, filters) y = Mul(c, a4)"),
    (None, f"d = Conv(x, filters, b4) c = Relu(d) {NORM}"),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "nodes"), CASES)
def test_a_rewrite_changes_no_result(kind, nodes):
    declared = ", ".join(
        f"{'bool' if each.dtype == bool else 'float'}{list(each.shape)} {name}" for name, each in INPUTS.items()
    )
    model = parsed(f"({declared}) => (float[] y) {{ {nodes} }}", **CONSTANTS)
    fused, plain = load(model), load(model, rewrites=False)
    assert_close(results(fused, INPUTS), results(plain, INPUTS))
    assert (fused.rewrites, plain.rewrites) == ({kind: 1} if kind else {}, {})
