from pathlib import Path

import gguf
import numpy as np
import pytest
from drawing import agree
from safetensors.numpy import load_file, save_file

import ggml_rs as gg
from ggml_rs import nn, optim

LONG = "encoder.stages.0.layers.0.shortcut.normalization." * 3 + "größe"
SHAPES = {"scalar": (), "row": (1, 3), "kernel": (1, 1, 2, 1), "plain": (2, 3)}


def test_safetensors_of_any_name_and_type_load_and_are_written_back(tmp_path):
    arrays = {dtype: np.array([[0, 1, 127]], dtype) for dtype in "f2 f4 f8 i1 i2 i4 i8 ?".split()}
    arrays |= {dtype: np.arange(200_000).astype(dtype) ^ np.iinfo(dtype).max for dtype in ("u1", "u2", "u4")}
    arrays |= {LONG: np.array(2.5, "f4"), "empty": np.zeros((0, 3), "f4")}
    save_file(arrays, tmp_path / "model.safetensors")
    weights = gg.load(tmp_path)
    assert [weights[name].dtype for name in ("?", "u1", "u2", "u4")] == [np.int8, np.int16, np.int32, np.int64]
    gg.save(tmp_path / "copy.safetensors", weights)
    copies = load_file(tmp_path / "copy.safetensors")
    assert set(weights) == set(copies) == set(arrays)
    for name, array in arrays.items():
        agree(weights[name], array, exactly=True)
        np.testing.assert_array_equal(copies[name], weights[name].numpy(), strict=True)


def test_parts_are_views_and_a_missing_name_gets_the_nearest():
    weights = gg.Weights({"bert.layer": {0: {"query.weight": [1.0], "key.weight": [2.0]}}, "head.weight": [3.0]})
    layer = weights["bert.layer"][0]
    assert (list(layer), "key" in layer, layer.get("value")) == (["key.weight", "query.weight"], True, None)
    layer["key.weight"] = [5.0]
    assert weights["bert.layer.0.key.weight"].tolist() == [5]
    with pytest.raises(gg.Error, match='"bert.layer.0.qeury"; the nearest names are "bert.layer.0.query.weight"'):
        layer["qeury"]
    with pytest.raises(gg.Error, match='nearest names are "bert.layer.0.key.weight"'):
        weights["key.weight"]
    del weights["bert"]
    assert list(weights) == ["head.weight"]


def test_what_a_format_cannot_hold_is_refused_by_name_and_the_old_file_stays(tmp_path):
    for path, name, value in (tmp_path / "a.gguf", LONG, gg.ones(32)), (tmp_path / "a.st", "q", gg.ones(32, "q8_0")):
        gg.save(path, {"old": [1.0]})
        with pytest.raises(gg.Error, match=f'"{name}"'):
            gg.save(path, {name: value})
        assert list(gg.load(path)) == ["old"]


def test_a_gguf_is_trained_and_saved_again_and_again_with_its_metadata(tmp_path):
    writer = gguf.GGUFWriter(path := tmp_path / "model.gguf", "tiny")
    writer.add_tensor("weight", np.zeros((2, 3), np.float32))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    for _ in range(3):
        weights = gg.load(path)
        weights["weight"] = gg.parameter(weights["weight"])
        optim.SGD(weights, lr=1).step(weights["weight"].sum())
        gg.save(path, weights)
    reader = gguf.GGUFReader(path)
    assert reader.fields["general.architecture"].contents() == "tiny"
    assert [(tensor.name, tensor.data.tolist()) for tensor in reader.tensors] == [("weight", [[-3] * 3] * 2)]


def test_a_gguf_keeps_outer_axes_of_length_one(tmp_path):
    gg.save(tmp_path / "shapes.gguf", {name: gg.ones(shape) for name, shape in SHAPES.items()})
    for path in tmp_path / "shapes.gguf", Path(__file__).with_name("data") / "shapes.gguf":
        assert {name: each.shape for name, each in gg.load(path).items()} == SHAPES


@pytest.mark.parametrize("dtype", ["q8_0", "q4_k", "bf16"])
def test_matrices_are_quantized_while_loading_and_serve_every_use(tmp_path, dtype):
    rng = np.random.default_rng(0)
    w, x = rng.standard_normal((32, 256), np.float32), rng.standard_normal((5, 256), np.float32)
    gg.save(tmp_path / "model.safetensors", {"weight": w, "bias": w[:, 0]})
    weights = gg.load(tmp_path, quantize=dtype)
    weight, rounded = weights["weight"], weights["weight"].numpy()
    assert (weight.dtype, weights["bias"].dtype) == (dtype, np.float32)
    assert 0 < np.abs(rounded - w).mean() < 0.08
    for actual, expected in (
        (nn.linear(x, weights), x @ rounded.T + w[:, 0]),
        (x @ weight.T, x @ rounded.T),
        (x[:, :32] @ weight, x[:, :32] @ rounded),
    ):
        np.testing.assert_allclose(actual, expected, atol=0.02 * expected.std() * 3)
    for key in slice(3, 20), [31, 0], (slice(None, None, -1), slice(5, 9)), 7:
        agree(weight[key], rounded[key], exactly=True)
    agree(weight.T.reshape(-1) + 1, rounded.T.ravel() + 1)
    gg.save(tmp_path / "model.gguf", weights)
    agree(gg.load(tmp_path / "model.gguf")["weight"], rounded, exactly=True)


@pytest.mark.parametrize("name", ["model.gguf", "model.safetensors"])
def test_a_file_that_is_cut_short_or_missing_is_named(tmp_path, name, capfd):
    with pytest.raises(gg.Error, match=name):
        gg.load(tmp_path / name)
    gg.save(tmp_path / name, {"weight": gg.ones(64)})
    whole = (tmp_path / name).read_bytes()
    for length in range(0, len(whole), 7):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(gg.Error, match=name):
            gg.load(tmp_path / name)
    assert capfd.readouterr().err == ""


def test_products_with_loaded_bf16_weights_do_not_round_the_input(tmp_path):
    gg.save(tmp_path / "model.safetensors", {"weight": gg.normal((64, 64), seed=1).astype("bf16")})
    weight, x = gg.load(tmp_path)["weight"], gg.normal((32, 64), seed=2)
    np.testing.assert_allclose(gg.nn.linear(x, weight), x.numpy() @ weight.numpy().T, atol=1e-4)
