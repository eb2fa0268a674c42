"""Loading and calling ONNX models, and what is refused."""

import os
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from drawing import computed_nodes
from onnx_texts import assert_close, drawn, load, onnx, parsed, results

import ggml_rs as gg

WEIGHT = drawn(3, 100)
LINEAR = parsed(
    "(float[batch, 3] x) => (float[batch, 100] y, int64[2] shape) { y = MatMul(x, w) shape = Shape(y) }", w=WEIGHT
)


def test_a_model_describes_itself_and_runs(tmp_path):
    onnx.save(LINEAR, tmp_path / "model.onnx")
    model = gg.onnx.load(tmp_path / "model.onnx")
    assert model.inputs == (("x", np.float32, ("batch", 3)),)
    assert model.outputs == (("y", np.float32, ("batch", 100)), ("shape", np.int64, (2,)))
    assert list(model({"x": [[1, 2, 3]]})) == ["y", "shape"]
    # More shapes than are remembered, each often enough for a graph.
    for seed, batch in enumerate([*range(12), *range(12)] * 2 + [*sorted([*range(6)] * 3)] * 2):
        x = drawn(batch, 3, seed=seed)
        assert_close(results(model, {"x": gg.tensor(x)}), [x @ WEIGHT, np.array([batch, 100])])


def test_threads_share_a_model():
    model, inputs = load(LINEAR), [drawn(2, 3, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda x: results(model, {"x": x})[0], inputs)), [x @ WEIGHT for x in inputs])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r"the input 'x' is missing; the model takes 'x' f32 \[batch, 3\]"),
        ({"z": drawn(1, 3)}, r"no input 'z'; it takes 'x' f32 \[batch, 3\]"),
        ({"x": np.ones((1, 3), np.int64)}, r"takes 'x' f32 \[batch, 3\], not i64 \[1, 3\]"),
        ({"x": drawn(1, 4)}, r"takes 'x' f32 \[batch, 3\], not f32 \[1, 4\]"),
        ({"x": drawn(3)}, r"not f32 \[3\]"),
        (drawn(1, 3), "a mapping from names to values, here from 'x'"),
    ],
)
def test_wrong_inputs_get_the_models_own(inputs, message):
    with pytest.raises(gg.Error, match=message):
        load(LINEAR)(inputs)


def test_lists_take_the_type_of_their_input_unless_that_cuts_them():
    model = load(parsed("(int32[2] x) => (int32[2] y) { y = Neg(x) }"))
    assert_close(results(model, {"x": [1, 2]}), [np.int32([-1, -2])])
    with pytest.raises(gg.Error, match=r"takes 'x' i32 \[2\], not f32 \[2\]"):
        model({"x": [1.5, 2]})


def test_a_failing_node_is_named():
    model = parsed("(float[n] x) => (float[?] y) <int64[1] shape = {7}> { [flatten] y = Reshape(x, shape) }")
    with pytest.raises(gg.Error, match=r"node 'flatten' \(Reshape\): f32 \[3\] cannot be reshaped to \[7\]"):
        load(model)({"x": drawn(3)})


def test_all_that_is_lacking_is_listed_at_once():
    model = parsed("""(float[2] x, string[1] words, bool c) => (float[2] y) {
        a = Frobnicate(x)
        b = Relu<slope = 2.0, tilt = 1>(a)
        d = Pad<mode = "mirror">(b, b)
        e = Cast<to = 14>(d)
        y = If(c) <then_branch = one () => (float[2] p) { p = local.Twirl(e) }, else_branch = other () => (float[2] q) { q = Abs(e) }>
    }""")
    with pytest.raises(gg.Error) as caught:
        load(model)
    lacking = [
        "the operator Frobnicate",
        "Relu with the attribute slope",
        "Relu with the attribute tilt",
        "local.Twirl",
    ]
    lacking += ['Pad with mode = "mirror"', "Cast with the type complex64", "the type string for 'words'"]
    assert [each for each in lacking if each not in str(caught.value)] == []


def nested(depth):
    model = parsed("(bool c) => (bool y) { y = Not(c) }")
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    graph.name = "innermost"
    return model


def calling(*bodies):
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    functions = "".join(f"{header} F{index} (a) => (b) {{ {body} }}" for index, body in enumerate(bodies))
    return parsed("(float x) => (float y) { y = local.F0(x) }", functions=functions)


def with_weight(**fields):
    model = parsed("(float x) => (float[?] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=1, **fields)
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (parsed("(float x) => (float y) { a = Add(x, y) y = Abs(a) }"), "cycle"),
        (parsed("(float x) => (float y) { y = Add(x, z) }"), "nothing defines 'z'"),
        (parsed("(float x) => (float y) { y = Abs(x) y = Neg(x) }"), "two outputs are named 'y'"),
        (parsed("(float x) => (float y) { y = Add(x) }"), "needs 2 inputs"),
        (parsed("(float x) => (float y) { y = Abs(x, x) }"), "Abs with input 1"),
        (parsed("(float x) => (float y) { y = Elu<alpha = 1>(x) }"), "alpha must be of the kind Float"),
        (parsed("(float x) => (float y) { y = Abs(x) }", opset=99), "opset 99"),
        (parsed("(double x) => (double y) { y = Abs(x) }"), "the type double for 'x'"),
        (nested(28), "nested more than 24 deep"),
        (calling("b = local.F0(a)"), "nested more than 24 deep"),
        (calling(*(f"c = local.F{n + 1}(a) b = local.F{n + 1}(c)" for n in range(22)), "b = Abs(a)"), "inlined"),
        (with_weight(dims=[4], raw_data=bytes(15)), "tensor 'w': it has 15 bytes"),
        (with_weight(dims=[-4]), "negative length"),
        (with_weight(dims=[1 << 20, 1 << 20]), "more than 4294967296 elements"),
    ],
)
def test_unsound_models_are_refused(model, message):
    with pytest.raises(gg.Error, match=message):
        load(model)


def test_damaged_files_are_refused(tmp_path):
    for data in b"", b"GGUF" * 9, LINEAR.SerializeToString()[:-40]:
        with pytest.raises(gg.Error, match="no ONNX model"):
            gg.onnx.load(data)
    with pytest.raises(gg.Error, match="more than 4194304"):
        gg.onnx.load(b"\x42\x00" * 5_000_000)
    with pytest.raises(gg.Error, match=r"absent\.onnx"):
        gg.onnx.load(tmp_path / "absent.onnx")


def test_a_loop_without_end_is_stopped():
    model = load(parsed("""(int64 x) => (int64 y) <int64 one = {1}> {
        z = Loop("", "", one) <body = step (int64 i, bool c, int64 a) => (bool c, int64 a) {}>
        y = Add(x, z)
    }"""))  # fmt: skip
    with pytest.raises(gg.Error, match="limit of 1048576 iterations"):
        model({"x": 1})


def test_external_data_comes_only_from_the_models_folder(tmp_path):
    folder, values = tmp_path / "model", drawn(100)
    (folder / "sub").mkdir(parents=True)
    for path in folder / "sub/weights", tmp_path / "outside":
        path.write_bytes(bytes(8) + values.tobytes())

    def saved(location, offset=8):
        entries = [{"key": "location", "value": location}, {"key": "offset", "value": str(offset)}]
        onnx_file = folder / "model.onnx"
        onnx_file.write_bytes(with_weight(dims=[100], data_location=1, external_data=entries).SerializeToString())
        return onnx_file

    assert_close(results(gg.onnx.load(saved("sub/weights")), {"x": 1.0}), [values + 1])
    with pytest.raises(gg.Error, match="loaded by its path"):
        gg.onnx.load(saved("sub/weights").read_bytes())
    with pytest.raises(gg.Error, match="cut short"):
        gg.onnx.load(saved("sub/weights", offset=12))
    refused = ["../outside", str(tmp_path / "outside"), "sub"]
    if os.name == "posix":
        (folder / "link").symlink_to(tmp_path / "outside")
        refused.append("link")
        # A download cache links both files to one folder.
        (tmp_path / "snapshot").mkdir()
        (folder / "blob").write_bytes((tmp_path / "outside").read_bytes())
        (tmp_path / "snapshot/data").symlink_to(folder / "blob")
        (tmp_path / "snapshot/model.onnx").symlink_to(saved("data"))
        assert_close(results(gg.onnx.load(tmp_path / "snapshot/model.onnx"), {"x": 1.0}), [values + 1])
    for location in refused:
        with pytest.raises(gg.Error, match="must be a file in the model's folder"):
            gg.onnx.load(saved(location))


def test_the_profile_shows_the_names_of_nodes(tmp_path):
    onnx.save(
        parsed("(float[2, 3] x) => (float[2, 100] y) { [projection] y = MatMul(x, w) }", w=WEIGHT), tmp_path / "m.onnx"
    )
    program = "import sys, ggml_rs; ggml_rs.onnx.load(sys.argv[1])({'x': [[1, 2, 3]] * 2})"
    environment = {**os.environ, "GGML_RS_PROFILE": str(tmp_path / "trace.json")}
    subprocess.run(
        [sys.executable, "-c", program, tmp_path / "m.onnx"], env=environment, check=True, capture_output=True
    )
    assert "projection" in (tmp_path / "trace.json").read_text()


def test_random_numbers_differ_from_call_to_call_unless_seeded():
    model = load(parsed("(float[999] x) => (float[999] a, float[999] b) { a = RandomNormalLike<scale = 2.0>(x) b = RandomUniformLike<seed = 1.0>(x) }"))  # fmt: skip
    calls = [results(model, {"x": drawn(999)}) for _ in range(4)]
    assert [len({each.tobytes() for each in output}) for output in zip(*calls)] == [4, 1]  # noqa: B905
    assert 1.7 < calls[0][0].std() < 2.3


def test_mutated_files_give_results_or_errors():
    model = parsed(
        """(float[1, 2, 6, 6] x) => (float[?, ?] y) <int64[2] shape = {-1, 4}, int64[1] one = {1}, int64[1] far = {9}, float[4] scales = {1, 1, 2, 2}> {
            a = Conv<pads = [1, 1, 1, 1], strides = [2, 1], group = 1>(x, w)
            b = MaxPool<kernel_shape = [2, 2], dilations = [1, 1]>(a)
            c = Resize<mode = "linear">(b, "", scales)
            d = Reshape(c, shape)
            e = Slice(d, one, far)
            f, g = Split<axis = 1>(e)
            h = Gemm<transB = 1>(f, g)
            y = Softmax<axis = 1>(h)
        }""",
        w=drawn(2, 2, 1, 1),
    )
    sound, draw, outcomes = model.SerializeToString(), random.Random(0), []
    for _ in range(3000):
        data = bytearray(sound)
        for _ in range(draw.randint(1, 2)):
            data[draw.randrange(len(data))] = draw.choice([0, 1, 2, 3, 7, 127, 255, draw.randrange(256)])
        try:
            outcomes.append(bool(gg.onnx.load(data)({"x": drawn(1, 2, 6, 6)})))
        except gg.Error as error:
            assert "bug" not in str(error) and "panic" not in str(error), error
            outcomes.append(False)
    assert 100 < sum(outcomes) < 2900


def test_the_phase_of_a_constant_signal_is_defined():
    text = """(float[1, 16, 1] x) => (float[1, 3, 5, 1] y) {
        spectra = STFT(x, step, "", length)
        real, imaginary = Split<axis = 3>(spectra)
        slope = Div(imaginary, real)
        y = Atan(slope)
    }"""
    model = load(parsed(text, step=np.int64(4), length=np.int64(8)))
    assert np.abs(results(model, {"x": np.ones((1, 16, 1), np.float32)})[0]).max() < 1e-5


def test_a_seeded_operator_draws_anew_in_each_iteration_and_alike_in_each_call():
    body = "body (int64 i, bool c) => (bool d, float[1] u) { d = Identity(c) u = RandomUniform<shape = [1], seed = 1.0>() }"
    model = load(parsed(f"() => (float[] y) {{ y = Loop<body = {body}>(n, yes) }}", n=3, yes=True))
    first, *later = (model({})["y"].flatten().tolist() for _ in range(3))
    assert len(set(first)) == 3 and later == [first, first]


@pytest.mark.parametrize(
    "making", ["c = Conv<pads = [511, 511, 512, 512]>(b, b) w = Reshape(c, flat)", "w = Reshape(b, flat)"]
)
def test_loading_a_small_file_computes_little(making):
    part = f"a = ConstantOfShape(image) b = Sin(a) {making} y = MatMul(x, w) "
    nodes = "".join(re.sub(r"\b([abcwy])\b", rf"\g<1>{index}", part) for index in range(50))
    shapes = {"image": [1, 1, 1024, 1024], "flat": [1024, 1024]}
    model = parsed(f"(float[1, 1024] x) => (float[] y0) {{ {nodes} }}", **shapes)
    assert computed_nodes(lambda: load(model)) <= (0 if "Conv" in making else 20)


def test_a_kept_graph_names_the_node_of_a_bad_position():
    model = load(parsed("(int64[1] ids) => (float[] y) { y = Gather(table, ids) }", table=drawn(3, 40)))
    for _ in range(3):
        model({"ids": [0]})
    with pytest.raises(gg.Error, match=r"node 'y' \(Gather\)"):
        model({"ids": [9]})
