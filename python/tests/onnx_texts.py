"""Small ONNX models from their text, for the tests."""

import os

import numpy as np
import pytest

import ggml_rs as gg

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnx = pytest.importorskip("onnx")


def parsed(graph, opset=17, functions="", **weights):
    imports = f'["": {opset}, "com.microsoft": 1, "local": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> test {graph} {functions}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(each), name) for name, each in weights.items()
    )
    return model


def load(model, **options):
    return gg.onnx.load(model.SerializeToString(), **options)


def drawn(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def results(model, inputs):
    return [each.numpy() for each in model(inputs).values()]


def assert_close(got, wanted, tolerance=1e-5):
    assert [(each.shape, each.dtype) for each in got] == [(each.shape, each.dtype) for each in wanted]
    for ours, theirs in zip(got, wanted):  # noqa: B905
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(1, np.abs(theirs).max(initial=0)))
        else:
            np.testing.assert_array_equal(ours, theirs)


def agrees_with_onnxruntime(model, tolerance=1e-5, **inputs):
    """Three calls, since the first is interpreted, the second builds a graph, and the third uses it."""
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    inputs = {name: np.asarray(each) for name, each in inputs.items()}
    wanted = runtime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    ours = load(model)
    first = results(ours, inputs)
    assert_close(first, wanted, tolerance)
    for _ in range(2):
        assert_close(results(ours, inputs), first, 0)
