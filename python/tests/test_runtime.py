"""Mistakes, memory, threads, signals, compiled functions and the C interface."""

import copy
import ctypes
import dataclasses
import importlib.util
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ggml_rs as gg
from ggml_rs import capi, nn

X, IDS = gg.ones((2, 3)), gg.arange(4)
MISTAKES = {
    "do not broadcast": lambda: gg.ones((1024, 8)) + gg.ones((512, 8)),
    "5 dimensions": lambda: gg.tensor(np.ones((1,) * 5)),
    "has 5 dimensions": lambda: X[None, None, None],
    "no integer arithmetic": lambda: IDS + 1,
    "no //": lambda: X // 2,
    "number as the exponent": lambda: X**X,
    "do not fit in int32": lambda: gg.tensor([2**31]),
    "complex": lambda: gg.tensor([1j]),
    "do not form an array": lambda: gg.tensor([[1], [2, 3]]),
    "no type 'q9'": lambda: X.astype("q9"),
    "multiple of 32": lambda: X.astype("q8_0"),
    "as many columns": lambda: X @ X,
    r"reshaped to \[4, -1\]": lambda: X.reshape(4, -1),
    "no axis 2": lambda: X.sum(2),
    "named twice": lambda: X.sum((1, -1)),
    "expected integers": lambda: X.sum(1.5),
    "-1 is negative": lambda: gg.zeros((2, -1)),
    "-2 is negative": lambda: nn.rope(X, heads=-2),
    "out of range": lambda: X.reshape(2**64 + 6),
    "integers, not 1.0": lambda: nn.attention(X, X, X, heads=1.0),
    "8 bits in ggml": lambda: X.astype("i8"),
    "must be finite": lambda: gg.arange(np.nan),
    "no folder": lambda: gg.load_plugins("/no/such/folder"),
    "is the bias": lambda: nn.attention(X, X, X, heads=1, mask=[0, -np.inf]),
    "must be 1 at tokens": lambda: nn.attention(X, X, X, heads=1, mask=[0.0, 0.0]),
    "would not see this change": lambda: gg.Weights({"x": X})["x"].__setitem__(0, 0),
    "could not tell when a set changes": lambda: gg.compile(len)({1}),
    "two numbers": lambda: gg.optim.AdamW([gg.parameter(X)], betas=(0.9,)).apply([X]),
    "above 0, or None": lambda: gg.optim.SGD([gg.parameter(X)], max_grad_norm=0).apply([X]),
    "too many elements": lambda: gg.zeros((2**40, 2**40)),
    "index 2 is outside axis 0": lambda: X[2],
    "index -4 is outside axis 1": lambda: X[:, [0, -4]],
    "an index is": lambda: X[0.5],
    "index 2 is outside the rows": lambda: nn.embedding(IDS[1:], X),
    "index 3 is outside the classes": lambda: nn.cross_entropy(X, [0, 3]),
    r"must have the shape \[3\]": lambda: nn.layer_norm(X, gg.ones(1)),
    "into 2 heads": lambda: nn.attention(X, X, X, heads=2),
    "one for each key": lambda: nn.attention(X, X, X, heads=1, mask=[1, 1, 0]),
    "does not fit": lambda: nn.max_pool2d(X, 3, stride=2),
    "not a parameter": lambda: gg.gradients(X.sum(), X),
    "a loss is one float": lambda: gg.gradients(X, gg.parameter(X)),
    "input of a graph": lambda: gg.compile(lambda x: x * float(x.sum()))(X),
    "no device 'GPU'": lambda: X.to("GPU"),
    "not one number": lambda: bool(X),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_raises_before_anything_is_computed(message):
    with pytest.raises(gg.Error, match=message):
        MISTAKES[message]()
    assert (X + 1).sum().item() == 12


def test_failures_of_the_computation_raise_too():
    with pytest.raises(gg.Error, match="outside"):
        gg.compile(lambda ids: nn.embedding(ids, X))(IDS)
    with pytest.raises(gg.Error, match="outside"):
        gg.compile(lambda columns: X[[0], columns])(gg.tensor([3]))
    with pytest.raises(gg.Error, match="outside"):
        gg.compile(nn.cross_entropy)(X, gg.tensor([0, -1]))
    with pytest.raises(gg.Error, match="alloc|memory"):
        gg.eval(gg.zeros((2**25, 2**25)))


def test_an_error_about_an_intermediate_names_the_nearest_weight(tmp_path):
    name = "model." * 20 + "dense"
    gg.save(tmp_path / "model.safetensors", {f"{name}.weight": X})
    hidden = nn.gelu(nn.linear(X, gg.load(tmp_path)[name]))
    with pytest.raises(gg.Error, match=rf"^sum of f32 \[2, 2\] \(after '{name}.weight'\) and f32 \[2, 3\]"):
        hidden + X


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_long_loop_of_small_computations_does_not_grow():
    total, sizes = gg.zeros(4), []
    for count in 2_000, 100_000:
        for _ in range(count):
            total = total + 1
            total.numpy()
        sizes.append(resident_bytes())
    assert total.tolist() == [102_000] * 4
    # That is 10 bytes a round, less than any one allocation.
    assert sizes[1] - sizes[0] < 1_000_000


def test_memory_goes_with_the_last_reference():
    before, large = resident_bytes(), gg.ones(50_000_000)
    gg.eval(large)
    part = large[:3] * 2
    del large
    assert resident_bytes() - before > 190e6
    assert part.tolist() == [2, 2, 2]
    assert resident_bytes() - before < 20e6


def test_a_deep_chain_is_computed_and_freed_without_recursion():
    x, one = gg.parameter(0.0), gg.tensor(1.0)
    for _ in range(50_000):
        x = x + one
    assert x.item() == 50_000
    del x


def endless():
    """It would take minutes."""
    x = matrix = gg.tensor(np.eye(1024))
    for _ in range(20_000):
        x = x @ matrix
    return x


def test_another_thread_runs_during_a_computation_and_ctrl_c_stops_it():
    # A shell starts its background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x = endless()
    for compute in x.numpy, lambda: gg.compile(lambda y: x + y)(X[0, 0]):
        timer = threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            compute()
        timer.join()
    assert X.sum().item() == 6


def test_threads_share_tensors_and_compiled_functions_and_get_the_same_bits():
    weight = gg.normal((256, 256), seed=1)
    shared, compiled = gg.tanh(weight @ weight), gg.compile(lambda x: x @ weight)
    with ThreadPoolExecutor(4) as pool:
        results = set(pool.map(lambda i: (compiled(shared) if i % 2 else shared @ weight).numpy().tobytes(), range(32)))
    gg.set_threads(1)
    assert gg.threads() == 1 and results == {(gg.tanh(weight @ weight) @ weight).numpy().tobytes()}
    gg.set_threads(0)


def test_a_compiled_function_is_traced_once_for_each_signature():
    calls = []

    @gg.compile
    def function(x, cache, *, factor):
        calls.append(x.shape)
        return {"sum": x * factor + cache[0], "same": x}, 7

    results = [
        function(np.full(n, value), [gg.ones(n), X], factor=f)
        for n, value, f in [(2, 1.0, 2), (2, 5.0, 2), (3, 1.0, 2), (2, 1.0, 3)]
    ]
    assert [each["sum"].tolist() for each, _ in results] == [[3, 3], [11, 11], [3, 3, 3], [4, 4]]
    assert (results[1][0]["same"].tolist(), results[1][1], calls) == ([5, 5], 7, [(2,), (3,), (2,)])


def test_a_compiled_function_notices_that_its_weights_have_changed():
    weights, compiled = gg.Weights({"dense.weight": X}), gg.compile(nn.linear)
    assert compiled(X[0], weights["dense"]).tolist() == [3, 3]
    weights["dense.bias"] = [1.0, 2.0]
    assert compiled(X[0], weights["dense"]).tolist() == [4, 5]


def test_a_compiled_function_takes_the_tensors_of_a_dataclass_as_inputs():
    Batch = dataclasses.make_dataclass("Batch", ["x", "factor"], frozen=True)
    compiled = gg.compile(lambda batch: Batch(batch.x * batch.factor, 0))
    results = [compiled(Batch(gg.full(1, x), factor)).x.item() for x, factor in [(1.0, 2), (5.0, 2), (5.0, 3)]]
    assert results == [2, 10, 15]


def test_eval_finds_tensors_in_containers():
    with pytest.raises(gg.Error, match="alloc|memory"):
        gg.eval([X, {"cache": (None, gg.zeros((2**25, 2**25)))}])


def test_a_copy_has_the_same_bits_in_every_type():
    quantized = gg.normal((4, 256), seed=1).astype("q4_k")
    for original in quantized, X.astype("bf16"), X[0, 0], X[:0]:
        restored = copy.deepcopy(original)
        assert (restored.dtype, restored.tolist()) == (original.dtype, original.tolist())
    changed = +X
    changed[0] = 0
    assert (changed.any(1).tolist(), changed.all().item(), X.all().item()) == ([0, 1], 0, 1)
    assert changed.var(0, ddof=1).tolist() == [0.5] * 3


def test_tensors_behave_as_python_objects():
    assert (np.sum(X), np.concatenate([X, X]).shape, np.allclose(X, 1)) == (6, (4, 3), True)
    assert repr(gg.tensor([1, 2])) == "tensor([1, 2], dtype=int32)"
    assert (f"{X.sum():.1f}", len(X), [row.tolist() for row in X], "abcd"[IDS[2]]) == ("6.0", 2, [[1] * 3] * 2, "c")
    assert (
        pickle.loads(pickle.dumps(IDS)).tolist()
        == copy.deepcopy(gg.Weights({"ids": IDS}))["ids"].tolist()
        == [0, 1, 2, 3]
    )


def test_the_c_interface_computes_calls_back_and_raises():
    ctx = capi.ggml_init(capi.ggml_init_params(mem_size=1 << 20))
    a = capi.ggml_set_f32(capi.ggml_new_tensor_2d(ctx, capi.GGML_TYPE_F32, 3, 2), 2.0)
    seen = []
    callback = capi.ggml_custom1_op_t(lambda result, source, *_: seen.append(source.contents.ne[:]))
    product, graph = capi.ggml_mul_mat(ctx, a, a), capi.ggml_new_graph(ctx)
    capi.ggml_build_forward_expand(graph, capi.ggml_map_custom1(ctx, product, callback, 1, None))
    assert capi.ggml_graph_compute_with_ctx(ctx, graph, 1) == capi.GGML_STATUS_SUCCESS
    assert (capi.ggml_get_f32_1d(product, 0), seen) == (12, [[2, 2, 1, 1]])
    assert capi.ggml_format_name(a, b"w%d", ctypes.c_int(7)).contents.name == b"w7"
    with pytest.raises(gg.Error, match="^ggml_mul_mat: .* same length"):
        capi.ggml_mul_mat(ctx, a, product)
    capi.ggml_free(ctx)


def test_the_prototypes_are_current_and_each_is_in_the_library():
    spec = importlib.util.spec_from_file_location("generate", Path(__file__).parents[1] / "generate.py")
    spec.loader.exec_module(generate := importlib.util.module_from_spec(spec))
    assert generate.TARGET.read_text() == generate.text(), "run `make headers`"
    assert len(capi.PROTOTYPES) > 700 and all(getattr(capi, name).__name__ == name for name in capi.PROTOTYPES)
    assert ctypes.sizeof(capi.ggml_tensor) == 336
