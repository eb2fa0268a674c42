"""What ONNX's own node cases leave out, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_texts import agrees_with_onnxruntime, drawn, onnx, parsed

TYPES = {"float32": "float", "float16": "float16", "int32": "int32", "int64": "int64", "bool": "bool", "uint8": "uint8"}


def check(nodes, outputs="float[] y", opset=17, weights=None, functions="", tolerance=1e-5, **inputs):
    declared = ", ".join(f"{TYPES[np.asarray(each).dtype.name]}[] {name}" for name, each in inputs.items())
    model = parsed(f"({declared}) => ({outputs}) {{ {nodes} }}", opset, functions, **weights or {})
    agrees_with_onnxruntime(model, tolerance, **inputs)


def floats(*names):
    return ", ".join(f"float[] {name}" for name in names)


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]>(x)'),
        (7, "a = Slice<starts = [1, -3], ends = [9, -1], axes = [1, 3]>(x) y = Clip<min = -0.5>(a)"),
        (9, "a, y = Split<axis = 1, split = [1, 2]>(x)"),
        (9, "a, i = TopK<k = 2, axis = 2>(x) y = Unsqueeze<axes = [0, 3]>(a)"),
        (10, 'y = Pad<mode = "reflect", pads = [0, 0, 1, 2, 0, 0, 2, 1]>(x)'),
        (10, "s = Constant<value = float[4] {1, 1, 0.6, 2.5}>() y = Resize(x, s)"),
        (10, "s = Constant<value = float[4] {1, 1, 2, 3}>() y = Resize(x, s)"),
        (11, "y = Softmax(x)"),
        (11, "a = ReduceSum<axes = [1]>(x) y = Squeeze<axes = [1]>(a)"),
        (17, "y = AveragePool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 1], ceil_mode = 1>(x)"),
        (17, "a = Cast<to = 10>(x) b = Cast<to = 1>(a) y = Floor(b)"),
        (17, "a = Greater(x, x) b = Not(a) c = NonZero(b) d = Shape(c) e = Cast<to = 1>(d) y = Sqrt(e)"),
    ],
)
def test_old_and_rare_forms(opset, nodes):
    check(nodes, opset=opset, x=drawn(2, 3, 4, 6))


@pytest.mark.parametrize(
    "attributes",
    [
        "strides = [3], pads = [1, 2], output_padding = [1], group = 2",
        'strides = [2], auto_pad = "SAME_LOWER"',
        "dilations = [2]",
    ],
)
def test_transposed_convolutions(attributes):
    check(f"y = ConvTranspose<{attributes}>(x, w)", weights={"w": drawn(4, 3, 5)}, x=drawn(2, 4, 7))


def test_arithmetic_on_shapes():
    nodes = """s = Shape(x) r = Slice(s, last, far, zero, last) m = Reshape(r, pairs) t = Transpose(m) f = Reshape(t, last)
        q = Div(f, minus) o = Mod(f, minus) e = Equal(o, zero) w = Where(e, q, o) g = Gather(w, last) y = Concat<axis = 0>(w, g)"""
    lists = {"last": [-1], "far": [-(2**63) + 1], "zero": [0], "pairs": [-1, 2], "minus": [-3]}
    check(nodes, "int64[] y", weights=lists, x=drawn(2, 3, 7, 6))


@pytest.mark.parametrize("count", [0, 3, 150])
def test_loops_and_branches_read_the_graphs_around_them(count):
    nodes = """y, all = Loop(count, "", x) <body = step (int64 i, bool go, float[3] a) => (bool go, float[3] b, float[3] c) {
        rest = Mod(i, two) odd = Cast<to = 9>(rest)
        b = If(odd) <then_branch = one () => (float[3] p) { p = Add(a, x) }, else_branch = other () => (float[3] q) { q = Mul(a, w) }>
        c = Neg(b)
    }>"""
    check(nodes, floats("y", "all"), weights={"two": 2, "w": np.float32([0.5, -1, 0.9])}, x=drawn(3), count=count)


def test_a_loop_ends_by_its_values_and_fills_a_sequence():
    nodes = """none = SequenceEmpty()
    z, list = Loop("", yes, x, none) <body = step (int64 i, bool go, float a, seq(float) s) => (bool on, float b, seq(float) t) {
        b = Add(a, a) on = Less(b, limit) t = SequenceInsert(s, b)
    }>
    y = ConcatFromSequence<axis = 0, new_axis = 1>(list)"""
    check(nodes, weights={"yes": True, "limit": np.float32(100)}, x=np.float32(1.5))


def test_a_scan_along_other_axes():
    nodes = """y, all = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [-1],
        body = step (float[2] sum, float[2] next) => (float[2] a, float[2] b) { a = Add(sum, next) b = Tanh(a) }>"""
    check(nodes, floats("y", "all"), first=drawn(2), x=drawn(2, 5))


def test_local_functions_take_attributes():
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    functions = f"""{header} Leak <slope: float = 0.25> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}
        {header} Twice <slope> (a) => (b) {{ c = local.Leak<slope: float = @slope>(a) b = local.Leak(c) }}"""
    check("a = local.Twice<slope = 3.0>(x) y = local.Leak<slope = 2.0>(a)", functions=functions, x=drawn(9))


@pytest.mark.parametrize(
    ("cell", "gates", "attributes"),
    [
        ("RNN", 1, 'activations = ["Relu", "Tanh"]'),
        ("GRU", 3, "linear_before_reset = 1"),
        ("GRU", 3, "linear_before_reset = 0"),
        ("LSTM", 4, "clip = 0.7"),
        ("LSTM", 4, "input_forget = 1"),
    ],
)
def test_recurrent_layers_on_sequences_of_several_lengths(cell, gates, attributes):
    weights = {"w": drawn(2, gates * 5, 4), "r": drawn(2, gates * 5, 5) / 3, "b": drawn(2, gates * 10)}
    nodes = f'y, last = {cell}<hidden_size = 5, direction = "bidirectional", {attributes}>(x, w, r, b, lengths, h)'
    check(nodes, floats("y", "last"), weights=weights, x=drawn(6, 3, 4), lengths=np.int32([6, 2, 4]), h=drawn(2, 3, 5))


def test_integer_products_are_exact_at_any_depth():
    draw = np.random.default_rng(0).integers
    x, w = draw(200, 256, (1, 80, 4, 4), np.uint8), draw(200, 256, (6, 40, 3, 3), np.uint8)
    check("y = ConvInteger<group = 2, pads = [1, 1, 1, 1]>(x, w, z)", "int32[] y", weights={"z": np.uint8(3)}, x=x, w=w)
    check("y = MatMulInteger(x, w)", "int32[] y", x=x.reshape(1, -1), w=draw(200, 256, (1280, 3), np.uint8))


def test_integers_of_four_bits():
    model = parsed(
        "(float[5] x) => (float[5] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }",
        21,
        s=np.float32(0.1),
    )
    model.graph.initializer.append(onnx.helper.make_tensor("z", onnx.TensorProto.INT4, [], [-2]))
    agrees_with_onnxruntime(model, x=drawn(5))


def test_activations_fused_into_products():
    nodes = """a = com.microsoft.FusedConv<activation = "Clip", activation_params = [-1.0, 2.0]>(x, filters, b, x) f = Flatten(a)
        y = com.microsoft.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, transB = 1>(f, w, b)"""
    check(nodes, weights={"filters": drawn(2, 2, 1, 1), "b": drawn(2), "w": drawn(2, 18)}, x=drawn(4, 2, 3, 3))


def test_fused_norms_and_activations():
    weights = {"g": drawn(8), "b": drawn(8, seed=1), "words": drawn(9, 8), "places": drawn(6, 8), "kinds": drawn(2, 8)}
    nodes = """e, count = com.microsoft.EmbedLayerNormalization<epsilon = 0.01>(ids, mask, words, places, kinds, g, b, mask)
        a = com.microsoft.BiasGelu(e, b) f = com.microsoft.FastGelu(a, g) q = com.microsoft.QuickGelu(f)
        n, "", "", sum = com.microsoft.SkipLayerNormalization<epsilon = 0.01>(q, e, g, b, g)
        y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.01>(n, sum, g)"""
    check(
        nodes,
        "float[] y, int32[] count",
        weights=weights,
        ids=np.int32([[1, 8, 3], [0, 2, 2]]),
        mask=np.int32([[1, 1, 1], [1, 0, 0]]),
    )


@pytest.mark.parametrize("mask", [[5, 3], [5, 4, 0, 1], [[1, 1, 1, 1, 1], [1, 0, 1, 0, 0]]])
@pytest.mark.parametrize("is_causal", [0, 1])
def test_fused_attention(mask, is_causal):
    nodes = f"y, present = com.microsoft.Attention<num_heads = 2, unidirectional = {is_causal}>(x, w, b, mask, past)"
    weights = {"w": drawn(8, 24) / 3, "b": drawn(24)}
    check(
        nodes, floats("y", "present"), weights=weights, x=drawn(2, 3, 8), mask=np.int32(mask), past=drawn(2, 2, 2, 2, 4)
    )


def test_multi_head_attention():
    inputs = {
        "q": drawn(2, 3, 8),
        "k": drawn(2, 5, 8),
        "v": drawn(2, 5, 12),
        "bias": drawn(1, 2, 3, 5),
        "mask": np.int32([5, 2]),
    }
    check(
        "y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, b, mask, bias)",
        weights={"b": drawn(28)},
        **inputs,
    )


@pytest.mark.parametrize(
    "attributes", ["do_rotary = 1", "do_rotary = 1, rotary_interleaved = 1", "local_window_size = 2", "softcap = 2.0"]
)
@pytest.mark.parametrize(("tokens", "past", "lengths"), [(4, 0, [4, 4]), (1, 4, [5, 5]), (1, 4, [5, 3]), (2, 3, [5])])
def test_group_query_attention(attributes, tokens, past, lengths):
    batch, tables = len(lengths), ", cos, sin" if "rotary" in attributes else ""
    nodes = f"""y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, {attributes}>(
        q, k, v, old_keys, old_values, last, total{tables})"""
    inputs = {"q": drawn(batch, tokens, 64), "k": drawn(batch, tokens, 32), "v": drawn(batch, tokens, 32, seed=1)}
    inputs |= {"old_keys": drawn(batch, 2, past, 16), "old_values": drawn(batch, 2, past, 16, seed=1)}
    inputs |= {"last": np.int32(lengths) - 1, "total": np.int32(max(lengths))}
    check(nodes, floats("y", "keys", "values"), weights={"cos": drawn(9, 8), "sin": drawn(9, 8, seed=1)}, **inputs)


@pytest.mark.parametrize("positions", [[2], [[0, 3, 1], [4, 4, 5]]])
@pytest.mark.parametrize("attributes", ["interleaved = 1", "num_heads = 1, rotary_embedding_dim = 8"])
def test_fused_rotary_positions(positions, attributes):
    nodes, tables = (
        f"y = com.microsoft.RotaryEmbedding<{attributes}>(x, at, cos, sin)",
        {"cos": drawn(9, 4), "sin": drawn(9, 4, seed=1)},
    )
    check(nodes, weights=tables, x=drawn(2, 3, 16), at=positions)


def test_integers_and_doubles_keep_their_precision_where_it_counts():
    check("y = Pow(x, two)", "int64[] y", weights={"two": np.float32(2)}, x=np.array([4097]))
    check("y = ReduceL2(x)", "int32[] y", x=np.array([60000, 80000], np.int32))
    ends = {"start": 0.0, "limit": 1.0, "step": 0.02}
    check("r = Range(start, limit, step) y = Cast<to = 1>(r)", weights=ends, x=drawn(1))


def test_scales_that_change_no_length_change_nothing():
    scales = {"scales": np.array([1, 1, 1.1, 1.1], np.float32)}
    check('y = Resize<mode = "linear">(x, , scales)', weights=scales, x=drawn(1, 1, 5, 7))


def test_the_spectrum_of_silence_is_zero():
    check("y = STFT(x, hop, , len)", weights={"hop": 2, "len": 4}, tolerance=0, x=np.zeros((1, 8, 1), np.float32))


def test_a_score_that_is_replaced_may_be_nan_and_a_row_may_be_all_replaced():
    keys, mask = drawn(1, 2, 8, 6), np.arange(6) < np.array([[4], [2]])
    nodes, lowest = "s = MatMul(q, k) t = Where(m, s, c) w = Softmax(t) y = MatMul(w, v)", np.finfo(np.float32).min
    inputs = {"q": drawn(1, 2, 2, 8), "v": drawn(1, 2, 6, 8)}
    check(nodes, weights={"c": lowest}, k=keys, m=mask & [[True], [False]], **inputs)
    keys[..., 4:] = np.nan
    check(nodes, weights={"c": lowest}, k=keys, m=mask, **inputs)
