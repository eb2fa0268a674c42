"""Mistakes, memory, threads, signals, compiled functions and the C interface."""

import copy
import ctypes
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from drawing import computed_nodes

import ggml_rs as gg
from ggml_rs import capi, nn, optim

X, IDS = gg.ones((2, 3)), gg.arange(4)
MISTAKES = {
    "do not broadcast": lambda: gg.ones((1024, 8)) + gg.ones((512, 8)),
    "9 dimensions": lambda: gg.tensor(np.ones((1,) * 9)),
    "has 9 dimensions": lambda: X[(None,) * 7],
    "takes booleans or integers": lambda: X & X,
    "do not fit in int64": lambda: gg.tensor([2**63]),
    "do not fit in int8": lambda: IDS.astype(np.int8) + 200,
    "not a tensor of float32": lambda: X[gg.tensor([0.0, 1.0])],
    "does not fit the axes": lambda: X[[True, False, True]],
    "a term for each operand": lambda: gg.einsum("ij,jk", X),
    "no mode 'mirror'": lambda: gg.pad(X, 1, "mirror"),
    "does not have 4 elements": lambda: gg.top_k(X, 4),
    "index 2 is outside the experts": lambda: nn.experts(X, gg.ones((2, 1, 3)), [[0], [2]]),
    "goes with the `position`": lambda: nn.attention(X, X, X, heads=1, cache=nn.Cache()),
    "NumPy cannot write": lambda: np.copyto(X, 0),
    "cannot write into a tensor": lambda: np.add.at(X, 0, 1),
    "write into a tensor": lambda: np.multiply(X, 2, out=X),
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
    for count in 2_000, 40_000, 40_000, 40_000:
        for _ in range(count):
            total = total + 1
            total.numpy()
        sizes.append(resident_bytes())
    assert total.tolist() == [122_000] * 4
    # That is 10 bytes a round, less than any one allocation. A leak shows in every stretch, and the system's paging does not.
    assert min(np.diff(sizes)) < 400_000


def test_memory_goes_with_the_last_reference():
    before, large = resident_bytes(), gg.ones(50_000_000) + 0
    gg.eval(large)
    part = large[:3] * 2
    del large
    assert resident_bytes() - before > 190e6
    assert part.tolist() == [2, 2, 2]
    assert resident_bytes() - before < 20e6


PEAK = """
import resource, numpy as np, ggml_rs as gg
from ggml_rs import nn
x, before = gg.parameter(gg.normal((1, 8192, 16), seed=1)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
{}
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10)
"""
LARGE_IF_WRITTEN_OUT = {
    "masks": "nn.attention(x, x, x, heads=1, mask=np.ones((1, 8192), int), causal=True, bias=x[..., 0]).numpy()",
    "scores": "gg.gradients(nn.attention(x, x, x, heads=1, causal=True).sum(), x)",
    "a matrix for each of a batch": "(gg.ones((512, 512)) @ gg.ones((512, 512, 1))).numpy()",
    "a broadcast operand": "(x[0, :, :1] - x[0, :, 0]).__abs__().sum(1).numpy()",
    "the gradients of rows": "gg.gradients(sum((row * row).sum() for row in x[0, :3000]), x)",
    "checkpoints": "y = x\nfor _ in range(16):\n y = gg.checkpoint(lambda y: gg.tanh(gg.exp(gg.tile(y, 8))).reshape(1, -1, 8, 16).mean(2))(y)\ngg.gradients(y.sum(), x)",
}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's peak of memory")
@pytest.mark.parametrize("name", LARGE_IF_WRITTEN_OUT)
def test_memory_follows_the_job(name):
    program = [sys.executable, "-B", "-c", PEAK.format(LARGE_IF_WRITTEN_OUT[name])]
    assert int(subprocess.run(program, check=True, capture_output=True).stdout) < 64


def decode_greedily(count):
    table, state, tokens = gg.normal((64, 32), seed=1), gg.zeros(32), []
    for _ in range(count):
        tokens.append((table @ state).argmax())
        state = gg.tanh(state + nn.embedding(tokens[-1][None], table)[0])
    gg.eval(tokens)


def report_each_step(count):
    state = gg.ones(4)
    for _ in range(count):
        state = gg.tanh(state @ np.eye(4))
        state.sum().item()


@pytest.mark.parametrize("loop", [decode_greedily, report_each_step])
def test_a_loop_computes_nothing_twice(loop):
    assert computed_nodes(lambda: loop(400)) <= 4.1 * computed_nodes(lambda: loop(100))


def test_reading_rows_computes_their_tensor_once_and_a_formula_is_one_node():
    result = gg.tanh(gg.ones((100, 8)) @ gg.ones((8, 8)))
    assert computed_nodes(lambda: [row.numpy() for row in result]) < 110
    formula = gg.where(result == result[0], gg.maximum(result, 0) ** 1.5, 1)
    assert computed_nodes(formula.numpy) == 1


def test_looking_at_a_tensor_changes_no_later_result():
    x, weight = gg.normal((8, 256), seed=1), gg.normal((64, 256), seed=2)

    def model(look):
        hidden = look(nn.gelu(look(look(x @ look(weight.astype("q8_0").T)) + x[0, :64])))
        return (look(nn.rms_norm(hidden) * hidden) @ look(weight.T[:64]) ** look(gg.ones(()) + 1)).numpy().tobytes()

    assert model(lambda each: each) == model(lambda each: (repr(each), each)[1])


def test_no_write_is_lost():
    totals, x = np.zeros((3, 2), "f4"), gg.zeros((2, 2))
    for row in totals:
        row += gg.ones(2)
    assert totals.sum() == 6
    # Where Python cannot tell a temporary from a variable, this is only documented.
    if gg._tensor._TEMPORARY is not None:
        with pytest.raises(gg.Error, match="would be lost"):
            x[0][1] = 1


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f4", "bf16", "f8_e5m2"])
def test_dlpack_goes_both_ways(dtype):
    class Foreign:
        def __init__(self, inner):
            self.__dlpack__ = inner.__dlpack__

    x = gg.arange(6).reshape(2, 3).astype({"i8": int}.get(dtype, dtype))
    copied = gg.from_dlpack(Foreign(x))
    assert (copied.dtype, copied.tolist()) == (x.dtype, x.tolist())
    if not isinstance(x.dtype, str):
        assert gg.from_dlpack(Foreign(np.from_dlpack(x)[::-1].T)).tolist() == x[::-1].T.tolist()


def test_tensors_go_to_the_c_interface_and_back():
    ctx, x = capi.ggml_rs_init_growing(False), gg.arange(6.0).reshape(2, 3)
    product, graph = capi.ggml_mul_mat(ctx, x.to_ggml(ctx), (x + 1).to_ggml(ctx)), capi.ggml_new_graph(ctx)
    capi.ggml_build_forward_expand(graph, product)
    capi.ggml_graph_compute_with_ctx(ctx, graph, 1)
    result = gg.from_ggml(capi.ggml_transpose(ctx, product))
    capi.ggml_free(ctx)
    assert result.tolist() == (x @ (x + 1).T).tolist()


def test_a_call_inside_a_failed_call_leaves_its_error_alone():
    ctx, seen = capi.ggml_rs_init_growing(False), []

    def fail_and_look(*_):
        gg._library.unchecked("ggml_new_tensor_1d")(ctx, capi.GGML_TYPE_F32, -1)
        seen.append(X.sum().item())

    callback, graph = capi.ggml_custom1_op_t(fail_and_look), capi.ggml_new_graph(ctx)
    capi.ggml_build_forward_expand(graph, capi.ggml_map_custom1(ctx, capi.ggml_new_f32(ctx, 1.0), callback, 1, None))
    with pytest.raises(gg.Error, match="negative length"):
        capi.ggml_graph_compute_with_ctx(ctx, graph, 1)
    capi.ggml_free(ctx)
    assert seen == [6]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_a_signal_handler_can_save_the_optimizer_during_a_step(tmp_path):
    def save_and_stop(*_):
        optimizer.save(tmp_path / "state")
        raise KeyboardInterrupt

    optimizer, previous = optim.AdamW([w := gg.parameter(1.0)]), signal.signal(signal.SIGTERM, save_and_stop)
    loss, timer = (endless() * w).sum(), threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGTERM])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        optimizer.step(loss)
    signal.signal(signal.SIGTERM, previous)
    assert gg.load(tmp_path / "state")["0"].item() == 1


def test_a_checkpoint_that_another_thread_saves_holds_one_step(tmp_path):
    weights, done = gg.Weights({str(i): gg.parameter(gg.zeros(4)) for i in range(300)}), threading.Event()
    optimizer, ones = optim.SGD(weights, lr=1.0), gg.Weights({name: np.ones(4) for name in weights})

    def train():
        while not done.is_set():
            optimizer.apply(ones)

    with ThreadPoolExecutor(1) as pool:
        trainer = pool.submit(train)
        try:
            for _ in range(20):
                gg.save(tmp_path / "weights", weights)
                assert np.ptp(gg.stack(gg.load(tmp_path / "weights").values())) == 0
        finally:
            done.set()
        trainer.result()


def test_a_function_that_uses_its_operand_twice_sees_one_version_of_a_parameter(monkeypatch):
    x, argsort = gg.parameter([1.0, 2.0, 3.0]), gg.Tensor.argsort

    def argsort_and_train(self, axis):
        order = argsort(self, axis)
        optim.SGD(gg.Weights({"x": x}), lr=1.0).apply(gg.Weights({"x": np.array([-8.0, 0.0, 0.0])}))
        return order

    monkeypatch.setattr(gg.Tensor, "argsort", argsort_and_train)
    assert gg.sort(x).tolist() == [1, 2, 3]
    assert x.tolist() == [9, 2, 3]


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
    assert repr(gg.tensor([1, 2])) == "tensor([1, 2], dtype=int64)"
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
