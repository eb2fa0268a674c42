import copy
import json
import pickle
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from drawing import agree, same
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import ggml_rs as gg
from ggml_rs import nn, optim

LONG = "encoder.stages.0.layers.0.shortcut.normalization." * 3 + "größe"
SHAPES = {"scalar": (), "row": (1, 3), "kernel": (1, 1, 2, 1), "plain": (2, 3)}


def test_safetensors_of_any_name_and_type_load_and_are_written_back(tmp_path):
    arrays = {dtype: np.array([[0, 1, 127]], dtype) for dtype in "f2 f4 f8 i1 i2 i4 i8 ?".split()}
    arrays |= {dtype: np.arange(200_000).astype(dtype) ^ np.iinfo(dtype).max for dtype in ("u1", "u2", "u4")}
    arrays |= {LONG: np.array(2.5, "f4"), "empty": np.zeros((0, 3), "f4")}
    arrays |= {"u8": np.array([2**64 - 1], "u8"), "video": np.ones((2, 1, 3, 1, 2), "f2")}
    save_file(arrays, tmp_path / "model.safetensors", metadata={"format": "pt"})
    weights = gg.load(tmp_path)
    gg.save(tmp_path / "copy.safetensors", weights)
    copies = load_file(tmp_path / "copy.safetensors")
    assert set(weights) == set(copies) == set(arrays)
    for name, array in arrays.items():
        same(weights[name], array)
        np.testing.assert_array_equal(copies[name], array, strict=True)
    with safe_open(tmp_path / "copy.safetensors", "np") as file:
        assert file.metadata() == dict(weights.metadata) == {"format": "pt"}


def test_parts_that_are_popped_replaced_or_swapped_keep_their_tensors():
    weights = gg.Weights({"a": {"weight": [1.0], "bias": [2.0]}, "b": {"weight": [3.0]}, "c": {"inner": {"x": [4.0]}}})
    weights["a"], weights["b"] = weights["b"], weights["a"]
    weights["head"] = weights.pop("b")
    weights["c"] = weights["c.inner"]
    weights["a.weight"][0] = 5
    assert {name: each.item() for name, each in weights.items()} == {
        "a.weight": 5,
        "c.x": 4,
        "head.bias": 2,
        "head.weight": 1,
    }
    weights["head"] = {"weight": [6.0]}
    assert list(weights["head"]) == ["weight"]


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
@pytest.mark.parametrize("holder", [dict, gg.Weights])
def test_copies_keep_tied_parameters_and_metadata(holder, copied):
    shared = gg.parameter([10.0])
    original = holder({"embedding": shared, "output": shared})
    if holder is gg.Weights:
        original.metadata["count"] = np.int16(3)
        assert (
            copied(original).metadata._typed_items()
            == copy.copy(original).metadata._typed_items()
            == [(b"count", b"3", 3)]
        )
    model = copied(original)
    optim.SGD(model, lr=1).step((model["embedding"] + 2 * model["output"]).sum())
    assert [model["embedding"].item(), model["output"].item(), shared.item()] == [7, 7, 10]


def write_gguf(path, arrays, **options):
    writer = gguf.GGUFWriter(path, "tiny", **options)
    writer.add_uint16("width", 7)
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()


def test_the_metadata_of_a_gguf_is_read_and_set(tmp_path):
    write_gguf(path := tmp_path / "model.gguf", {"weight": np.ones((1, 32), "f4")})
    weights = gg.load(path, quantize="q8_0")
    assert dict(weights.metadata) == {"general.architecture": "tiny", "width": 7}
    added = {
        "width": 9,
        "count": 5,
        "below": -1,
        "eps": 0.5,
        "on": True,
        "words": ["a", "größe"],
        "ids": [1, 2],
        "big": np.uint64(1),
    }
    weights.metadata.update(added)
    del weights.metadata["general.architecture"]
    gg.save(path, weights, metadata={"name": "x"})
    fields = {key: field for key, field in gguf.GGUFReader(path).fields.items() if not key.startswith("GGUF.")}
    assert {key: field.contents() for key, field in fields.items()} == {
        **added,
        "name": "x",
        "general.quantization_version": 2,
    }
    assert [
        fields[key].types[-1].name for key in added
    ] == "UINT16 UINT32 INT32 FLOAT32 BOOL STRING INT32 UINT64".split()
    for value in None, [1, "a"], {"a": 1}, float("nan"):
        with pytest.raises(gg.Error, match="wrong"):
            weights.metadata["wrong"] = value


def test_any_shard_of_a_split_gguf_gives_the_whole(tmp_path):
    write_gguf(tmp_path / "my-model.gguf", {"a": np.ones(2, "f4"), "b": np.zeros(3, "f4")}, split_max_tensors=1)
    first, second = sorted(tmp_path.iterdir())
    for path in first, second:
        assert (list(weights := gg.load(path)), list(weights.metadata)) == (
            ["a", "b"],
            ["general.architecture", "width"],
        )
    second.unlink()
    with pytest.raises(gg.Error, match="shard 2 of 2"):
        gg.load(first)


def test_a_gguf_keeps_the_types_and_shapes_that_it_has_no_words_for(tmp_path):
    arrays = {dtype: np.array([0, 1, 255]).astype(dtype) for dtype in ("?", "u1", "u2", "u4")}
    arrays |= {"scalar": np.array(2, "i8"), "video": np.arange(12, dtype="f2").reshape(2, 1, 3, 1, 2)}
    gg.save(tmp_path / "types.gguf", arrays)
    for path in tmp_path / "types.gguf", Path(__file__).with_name("data") / "types.gguf":
        weights = gg.load(path)
        assert not weights.metadata
        for name, array in arrays.items():
            same(weights[name], array)
    assert {each.name: each.data.tolist() for each in gguf.GGUFReader(tmp_path / "types.gguf").tensors}["u1"] == [
        0,
        1,
        255,
    ]


def test_the_folders_of_peft_and_diffusers_load_and_a_pickle_says_how_to_convert_it(tmp_path):
    for name in "lora/adapter_model", "sd/unet/diffusion_pytorch_model.fp16", "sd/text_encoder/model":
        (tmp_path / name).parent.mkdir(parents=True)
        gg.save(tmp_path / f"{name}.safetensors", {"weight": [1.0]})
    (tmp_path / "sd/model_index.json").write_text("{}")
    assert (list(gg.load(tmp_path / "lora")), list(gg.load(tmp_path / "sd"))) == (
        ["weight"],
        ["text_encoder.weight", "unet.weight"],
    )
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps({"weight": list(range(100))}, 2))
    for path in tmp_path, tmp_path / "pytorch_model.bin":
        with pytest.raises(gg.Error, match="safetensors.torch.save_file"):
            gg.load(path)


def test_quantizing_converts_all_that_it_can_without_losing_values_and_reports_its_progress(tmp_path):
    shapes = {"long": (4, 512), "short": (4, 576), "experts": (2, 4, 256), "odd": (4, 33), "positions": (1, 4, 256)}
    tensors = {name: gg.normal(shape, seed=1) for name, shape in shapes.items()}
    tensors |= {"mask": np.triu(np.full((32, 32), -1e9), 1), "hidden": np.full((1, 32), -np.inf)}
    gg.save(tmp_path / "model.safetensors", tensors)
    reports = []
    weights = gg.load(tmp_path, quantize="q4_k", progress=lambda done, total: reports.append((done, total)))
    assert [str(weights[name].dtype) for name in tensors] == ["q4_k", "q5_0", "q4_k"] + ["float32"] * 4
    assert len(reports) == len(tensors) and sorted(reports) == reports and reports[-1][0] == reports[-1][1]
    with pytest.raises(ZeroDivisionError):
        gg.load(tmp_path, progress=lambda *_: 1 / 0)
    with pytest.raises(gg.Error, match="q8_0 cannot hold these values"):
        gg.tensor(tensors["mask"], "q8_0")


@pytest.mark.parametrize(("dtype", "digits", "bias"), [("F8_E4M3", 3, 7), ("F8_E5M2", 2, 15)])
def test_fp8_matrices_are_decoded_and_quantized(tmp_path, dtype, digits, bias):
    codes = np.concatenate([np.arange(96), np.arange(128, 224)]).reshape(6, 32)
    exponent, fraction = (codes & 127) >> digits, (codes & (2**digits - 1)) / 2**digits
    expected = np.where(codes > 127, -1, 1) * (fraction + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    header = json.dumps({"w": {"dtype": dtype, "shape": [6, 32], "data_offsets": [0, 192]}}).encode()
    (tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + codes.astype("u1").tobytes())
    agree(gg.load(tmp_path)["w"], expected, exactly=True)
    agree(nn.linear(np.eye(32), gg.load(tmp_path)["w"]), expected.T)
    assert gg.load(tmp_path, quantize="q4_0")["w"].dtype == "q4_0"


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
    write_gguf(tmp_path / "theirs.gguf", {"row": np.ones((1, 1, 3), "f4")})
    assert gg.load(tmp_path / "theirs.gguf")["row"].shape == (1, 1, 3)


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


def test_an_empty_part_can_be_filled_and_all_items_popped():
    weights = gg.Weights({"a.x": [1.0], "c": [3.0]})
    weights["a"]["y"] = weights["a"].pop("x")
    weights["b"] = {}
    weights["b"]["z"] = [2.0]
    assert sorted(weights.popitem()[0] for _ in range(3)) == ["a.y", "b.z", "c"]
    with pytest.raises(KeyError):
        weights.popitem()
