"""The layers on another device: upstream's CPU kernels as a plugin, which `conformance/setup oracle` builds."""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest
from test_training import FUNCTIONS

import ggml_rs as gg
from ggml_rs import capi, nn

PLUGIN = Path(os.environ.get("GGML_KIT", Path.home() / ".cache/ggml-kit"), "oracle/libggml-stock.so")
DEVICE = "STOCK0"

pytestmark = pytest.mark.skipif(not PLUGIN.exists(), reason=f"{PLUGIN} is not built")


@pytest.fixture(scope="module", autouse=True)
def plugin():
    # It is not linked to its host, and looks it up among the global symbols.
    ctypes.CDLL(os.environ["GGML_RS_LIBRARY"], ctypes.RTLD_GLOBAL)
    capi.ggml_backend_load(bytes(PLUGIN))
    assert DEVICE in gg.devices()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_those_of_the_cpu(name):
    def computed(constant):
        parameter = gg.parameter(gg.ones(constant.shape))
        result = FUNCTIONS[name](constant * parameter)
        return result.numpy(), gg.gradients((result * result).sum(), parameter).numpy()

    x = gg.normal((2, 3, 4), seed=3)
    for actual, expected in zip(computed(x.to(DEVICE)), computed(x), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_a_loaded_model_runs_there_and_a_failure_on_the_cpu_beside_it_raises(tmp_path):
    gg.save(tmp_path / "model.gguf", {"weight": gg.normal((16, 64), seed=1)})
    there, here = (gg.load(tmp_path / "model.gguf", quantize="q8_0", device=device) for device in (DEVICE, None))
    compiled = gg.compile(nn.linear)
    for seed in range(3):
        x = gg.normal((5, 64), seed=seed)
        np.testing.assert_allclose(compiled(x, there), nn.linear(x, here), atol=0.05)
    np.testing.assert_array_equal(there["weight"], here["weight"])
    with pytest.raises(gg.Error, match="outside"):
        gg.compile(lambda ids: nn.linear(nn.embedding(ids, here), there))(gg.tensor([16]))
