"""Products with quantized weights in ONNX models, against NumPy in F64."""

import numpy as np
import pytest

import ggml_rs as gg

onnx = pytest.importorskip("onnx")
load = pytest.importorskip("ggml_rs.onnx").load
F32, U8, I8 = np.float32, np.uint8, np.int8


def node(kind, inputs, outputs="y", **attributes):
    domain = (
        "com.microsoft"
        if kind.endswith(("NBits", "QuantizeMatMul", "ToFloat", "Attention", "Quantized", "LayerNormalization"))
        else ""
    )
    return onnx.helper.make_node(kind, inputs.split(","), outputs.split(","), domain=domain, **attributes)


def run(nodes, inputs, constants, **options):
    """The output `y`, which is the same in the calls that build and reuse a graph, and the model."""
    helper = onnx.helper
    ports = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), None) for k, v in inputs.items()
    ]
    weights = [onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "test", ports, [helper.make_empty_tensor_value_info("y")], weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = load(helper.make_model(graph, opset_imports=opsets).SerializeToString(), **options)
    first, *others = (np.asarray(model(inputs)["y"]) for _ in range(3))
    for other in others:
        np.testing.assert_array_equal(other, first)
    return first, model


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def normal(rng, *shape):
    return rng.normal(size=shape).astype(F32)


def integers(rng, dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def in_bytes(rows, bits):
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % (8 // bits))])
    return (rows.reshape(len(rows), -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype(U8)


def n_bits(rng, outputs, depth, bits, block, zeros, **attributes):
    """A node, its constants, and the weights that those stand for."""
    blocks = -(-depth // block)
    values, scales = rng.integers(0, 1 << bits, (outputs, blocks * block)), normal(rng, outputs, blocks)
    constants = {
        "w": in_bytes(values, bits).reshape(outputs, blocks, -1),
        "s": scales.ravel(),
        "b": normal(rng, outputs),
    }
    points = np.full(scales.shape, 1 << bits - 1)
    if zeros == "integers":
        points = rng.integers(0, 1 << bits, scales.shape)
        constants["z"] = in_bytes(points, bits).ravel()
    elif zeros == "floats":
        points = constants["z"] = (points + normal(rng, *scales.shape)).astype(F32)
    weights = (values - points.repeat(block, 1).astype(float)) * scales.repeat(block, 1)
    attributes |= {"K": depth, "N": outputs, "bits": bits, "block_size": block}
    return node("MatMulNBits", f"x,w,s,{'z' if zeros else ''},,b", **attributes), constants, weights[:, :depth]


@pytest.mark.parametrize("zeros", [None, "integers", "floats"])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("outputs, depth, block", [(3, 40, 16), (70, 75, 16), (130, 608, 32), (16, 100, 128)])
def test_n_bits_rounds_inputs_only_where_it_may(outputs, depth, block, bits, zeros):
    rng = np.random.default_rng(1)
    for tokens, level, quantize in (
        (1, 0, None),
        (3, 1, None),
        (17, 0, None),
        (1, 4, None),
        (17, 4, None),
        (4, 0, "int8"),
    ):
        product, constants, weights = n_bits(rng, outputs, depth, bits, block, zeros, accuracy_level=level)
        x = normal(rng, 1, tokens, depth)
        actual, _ = run([product], {"x": x}, constants, quantize=quantize)
        assert error(actual, x @ weights.T + constants["b"]) < (0.03 if level == 4 or quantize else 2e-6)


def test_n_bits_takes_weights_that_are_inputs():
    rng = np.random.default_rng(2)
    (product, constants, weights), x = n_bits(rng, 20, 50, 4, 16, "integers"), normal(rng, 5, 50)
    assert error(run([product], {"x": x, **constants}, {})[0], x @ weights.T + constants["b"]) < 2e-6


def test_n_bits_follows_the_block_of_each_input():
    rng = np.random.default_rng(3)
    (product, constants, weights), x = n_bits(rng, 20, 32, 4, 16, None), normal(rng, 5, 32)
    product.input[4], constants["g"] = "g", rng.integers(0, 2, 32, np.int32)
    scales = constants["s"].reshape(20, 2)
    weights = weights / scales.repeat(16, 1) * scales[:, constants["g"]]
    assert error(run([product], {"x": x}, constants)[0], x @ weights.T + constants["b"]) < 2e-6


@pytest.mark.parametrize("name, message", [("w", "weights"), ("s", "scales"), ("z", "zero points"), ("b", "bias")])
def test_n_bits_refuses_operands_of_other_sizes(name, message):
    rng = np.random.default_rng(4)
    product, constants, _ = n_bits(rng, 20, 64, 4, 32, "integers")
    with pytest.raises(gg.Error, match=message):
        run([product], {"x": normal(rng, 2, 64)}, constants | {name: constants[name][1:]})


@pytest.mark.parametrize("left, right", [(U8, I8), (U8, U8), (I8, I8)])
def test_integer_products_are_exact(left, right):
    rng = np.random.default_rng(5)
    a, b = integers(rng, left, 2, 5, 1001), integers(rng, right, 1001, 20)
    zeros = {"az": left(np.iinfo(left).min), "bz": integers(rng, right, 20)}
    # Their sum is odd, and far above what F32 holds.
    a[0, 0], b[:, 0], zeros["bz"][0] = np.iinfo(left).max, np.iinfo(right).max, np.iinfo(right).min
    actual, _ = run([node("MatMulInteger", "a,b,az,bz")], {"a": a}, {"b": b, **zeros})
    assert actual.dtype == np.int32
    np.testing.assert_array_equal(actual, (a.astype(int) - zeros["az"]) @ (b.astype(int) - zeros["bz"]))


DYNAMIC = node("DynamicQuantizeLinear", "x", "q,qs,qz")
DYNAMIC_FORMS = {
    "pieces": [
        DYNAMIC,
        node("Mul", "qs,s", "scales"),
        node("MatMulInteger", "q,w,qz,z", "sums"),
        node("Cast", "sums", "floats", to=1),
        node("Mul", "floats,scales", "product"),
        node("Add", "b,product"),
    ],
    "to float": [DYNAMIC, node("MatMulIntegerToFloat", "q,w,qs,s,qz,z,b")],
    "whole": [node("DynamicQuantizeMatMul", "x,w,s,z,b")],
}


@pytest.mark.parametrize("form", DYNAMIC_FORMS)
@pytest.mark.parametrize("dtype, columns", [(I8, ()), (U8, (70,))])
def test_dynamic_int8_is_no_worse_than_its_definition(form, dtype, columns):
    rng = np.random.default_rng(6)
    constants = {"w": integers(rng, dtype, 300, 70), "z": integers(rng, dtype, *columns)}
    constants |= {"s": np.abs(normal(rng, *columns)), "b": normal(rng, 70)}
    x = np.abs(normal(rng, 2, 9, 300)) * rng.uniform(0.2, 1, (2, 9, 1)).astype(F32)
    expected = x @ ((constants["w"].astype(float) - constants["z"]) * constants["s"]) + constants["b"]
    defined, _ = run(DYNAMIC_FORMS["pieces"], {"x": x}, constants, rewrites=False)
    actual, model = run(DYNAMIC_FORMS[form], {"x": x}, constants)
    assert error(actual, expected) < error(defined, expected) < 0.01
    assert form == "whole" or model.rewrites == {"dynamic_int8": 1}


@pytest.mark.parametrize("inputs", [None, I8, U8])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("scales", ["one", "outputs", "inputs", 32, 24])
@pytest.mark.parametrize("span", [8, 128])
def test_dequantized_weights_keep_their_values(span, scales, transposed, inputs):
    rng, (depth, outputs) = np.random.default_rng(7), (80, 33)
    blocks = {"one": (depth, outputs), "outputs": (depth, 1), "inputs": (1, outputs)}.get(scales, (scales, 1))
    shape = -(-depth // blocks[0]), outputs // blocks[1]
    w, z, s = rng.integers(-span, span, (depth, outputs), I8), rng.integers(-4, 4, shape, I8), normal(rng, *shape)
    whole_z, whole_s = (each.repeat(blocks[0], 0).repeat(blocks[1], 1)[:depth] for each in (z, s))
    constants = {name: each.T if transposed else each for name, each in (("w", w), ("s", s), ("z", z))}
    attributes = {"axis": int((scales == "outputs") != transposed)}
    if isinstance(scales, int):
        attributes["block_size"] = scales
    else:
        constants |= {name: constants[name].squeeze() for name in "sz"}
    nodes = [node("DequantizeLinear", "w,s,z", "weights", **attributes)]
    rounded = x = normal(rng, 7, depth)
    if inputs:
        nodes += [node("QuantizeLinear", "x,xs,xz", "q"), node("DequantizeLinear", "q,xs,xz", "rounded")]
        constants |= {"xs": F32(0.013), "xz": inputs(100)}
        limits = np.iinfo(inputs)
        rounded = (np.clip(np.rint(x / constants["xs"]) + 100, limits.min, limits.max) - 100) * constants["xs"]
    nodes.append(node("Gemm", "rounded,weights" if inputs else "x,weights", transB=int(transposed)))
    for rewrites in True, False:
        actual, model = run(nodes, {"x": x}, constants, rewrites=rewrites)
        assert model.rewrites == ({"qdq": 1} if rewrites and inputs else {})
        assert error(actual, rounded @ ((w.astype(float) - whole_z) * whole_s)) < 2e-6


@pytest.mark.parametrize(
    "quantize, least, most",
    [(None, 0, 1e-6), ("f16", 1e-5, 1e-3), ("int8", 1e-3, 0.015), ("q8_0", 1e-3, 0.015), ("q4_0", 0.02, 0.12)],
)
def test_quantize_converts_constant_weights(quantize, least, most):
    rng = np.random.default_rng(8)
    x, w = normal(rng, 2, 7, 640), normal(rng, 640, 90)
    assert (
        least
        <= error(run([node("MatMul", "x,w")], {"x": x}, {"w": w}, quantize=quantize)[0], x @ w.astype(float))
        < most
    )


def test_quantize_refuses_what_it_cannot_hold():
    x, w = np.ones((1, 32), F32), np.ones((32, 16), F32)
    with pytest.raises(gg.Error, match="cannot be quantized to i32"):
        run([node("MatMul", "x,w")], {"x": x}, {"w": w}, quantize="int32")
    with pytest.raises(gg.Error, match="not finite"):
        run([node("MatMul", "x,w")], {"x": x}, {"w": w * np.inf}, quantize="int8")


def test_a_token_that_is_not_finite_spoils_only_itself():
    rng = np.random.default_rng(9)
    x = normal(rng, 5, 48)
    x[1, 7], x[2, 40], x[3], x[4] = np.nan, -np.inf, 0, x[0] * 1e30
    y, _ = run([node("MatMul", "x,w")], {"x": x}, {"w": normal(rng, 48, 16)}, quantize="int8")
    assert np.isnan(y[1:3]).all() and not y[3].any() and error(y[4] / 1e30, y[0]) < 0.01


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_what_follows_a_product_has_the_same_bits_alone_and_on_any_threads(quantize):
    rng = np.random.default_rng(10)
    inputs = {"x": normal(rng, 3, 111, 530), "r": normal(rng, 3, 111, 150), "column": normal(rng, 111, 1)}
    constants = {"w": normal(rng, 530, 150), "b": normal(rng, 150), "c": F32(7)}
    steps = [("Add", "b,p"), ("Div", "p0,c"), ("Tanh", "p1"), ("Mul", "p2,r"), ("Mul", "p3,b"), ("Add", "p4,r")]
    rest = [node(kind, names, f"p{at}") for at, (kind, names) in enumerate(steps)] + [node("Add", "p5,column")]
    product, _ = run([node("MatMul", "x,w")], inputs, constants, quantize=quantize)
    expected, threads = run(rest, inputs | {"p": product}, constants)[0], gg.threads()
    try:
        for count in 1, 3:
            gg.set_threads(count)
            actual, _ = run([node("MatMul", "x,w", "p"), *rest], inputs, constants, quantize=quantize)
            np.testing.assert_array_equal(actual, expected)
    finally:
        gg.set_threads(threads)


def test_quantized_attention_is_near_that_of_floats():
    rng = np.random.default_rng(11)
    inputs = {"x": normal(rng, 2, 9, 32), "mask": np.array([9, 5], np.int32)}
    constants = {"w": integers(rng, I8, 32, 96), "s": F32(0.002), "z": I8(3), "b": normal(rng, 96)}
    floats = {"w": (constants["w"].astype(F32) - 3) * constants["s"], "b": constants["b"]}
    expected, _ = run([node("Attention", "x,w,b,mask", num_heads=4)], inputs, floats)
    for rewrites in True, False:
        nodes = [DYNAMIC, node("QAttention", "q,w,b,qs,s,mask,qz,z", num_heads=4)]
        assert error(run(nodes, inputs, constants, rewrites=rewrites)[0], expected) < 0.015


def test_gradients_flow_through_packed_weights():
    rng = np.random.default_rng(12)
    product, constants, weights = n_bits(rng, 70, 40, 4, 16, "integers")
    floats, x = normal(rng, 70, 20), gg.parameter(normal(rng, 3, 40))
    product.output[0] = "p"
    _, model = run([product, node("MatMul", "p,f")], {"x": x.numpy()}, constants | {"f": floats})
    slopes = gg.optim.gradients(model({"x": x})["y"].sum(), x).numpy()
    assert error(slopes, np.ones((3, 20)) @ floats.T @ weights) < 2e-6


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zeros", [None, "integers"])
def test_rows_of_a_quantized_table_keep_their_values(bits, zeros):
    _, constants, weights = n_bits(np.random.default_rng(13), 10, 48, bits, 16, zeros)
    constants, ids = {name: each.reshape(10, -1) for name, each in constants.items()}, np.array([[3, -1], [0, 3]])
    gather = node("GatherBlockQuantized", "w,ids,s,z" if zeros else "w,ids,s", bits=bits, block_size=16)
    assert error(run([gather], {"ids": ids}, constants)[0], weights[ids]) < 1e-6


def test_quantized_embeddings_are_those_of_their_floats():
    rng, shapes = np.random.default_rng(14), {"w": (9, 8), "p": (5, 8), "t": (2, 8), "g": (8,), "b": (8,)}
    inputs = {"ids": rng.integers(0, 9, (2, 4), np.int32), "types": rng.integers(0, 2, (2, 4), np.int32)}
    constants, floats = {}, {}
    for name, shape in shapes.items():
        values, scale, zero = integers(rng, U8, *shape), F32(rng.uniform(0.01, 0.1)), integers(rng, U8)
        constants |= {name: values, f"{name}s": scale, f"{name}z": zero}
        floats[name] = (values.astype(F32) - zero) * scale
    quantized = node("QEmbedLayerNormalization", "ids,types,w,p,t,g,b,,ws,ps,ts,gs,bs,wz,pz,tz,gz,bz")
    expected, _ = run([node("EmbedLayerNormalization", "ids,types,w,p,t,g,b")], inputs, floats)
    assert error(run([quantized], inputs, constants)[0], expected) < 1e-6
