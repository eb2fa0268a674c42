"""A compiled function gives what the plain one does, or refuses."""

import collections
import copy
import dataclasses
import threading
import types

import numpy as np
import pytest
from drawing import computed_nodes, seeds

import ggml_rs as gg
from ggml_rs import nn, optim

X, SCALE = gg.ones((2, 3)), 1.0


class World:
    """All that a random program can read and change."""

    def __init__(self):
        self.parameter, self.held, self.number = gg.parameter(gg.normal((3, 3), seed=1)), gg.normal(3, seed=2), 1.5
        self.snapshot, self.array = self.parameter.copy(), np.ones(3, np.float32)
        self.weights, self.box = gg.Weights({"weight": gg.normal((3, 3), seed=3)}), types.SimpleNamespace(k=gg.ones(3))
        self.stack, self.named = [gg.normal((3, 3), seed=4), gg.normal((3, 3), seed=5)], {"a": X[0], "b": X[0] * 2}


def store(holder, key, value):
    holder[key] = value
    return value


STEPS = [
    lambda w, x, stack, named, box: gg.tanh(x @ w.parameter),
    lambda w, x, stack, named, box: x * w.snapshot + (w.parameter * 2).sum().detach(),
    lambda w, x, stack, named, box: x * w.number + w.held - w.array + box.k,
    lambda w, x, stack, named, box: nn.linear(x, w.weights),
    lambda w, x, stack, named, box: nn.attention(x, x, x, heads=1, bias=x > x.T, mask=gg.arange(3) < 2),
    lambda w, x, stack, named, box: x[x.argmax(0)] + (x.astype(int) % 2),
    lambda w, x, stack, named, box: (stack.reverse(), x - stack[0])[1],
    lambda w, x, stack, named, box: (stack.insert(0, x), stack.pop())[1],
    lambda w, x, stack, named, box: x + store(named, "a", named.pop("a") + x[0]) - next(iter(named.values())),
    lambda w, x, stack, named, box: x + store(stack[0], 1, x[0]),
    lambda w, x, stack, named, box: (y := x.copy(), store(y, y < 0, 0.5))[0],
    lambda w, x, stack, named, box: x * store(vars(w), "number", w.number + 1),
]
CHANGES = [
    lambda w: None,
    lambda w: None,
    lambda w: optim.SGD([w.parameter], lr=0.1).step(w.parameter.sum()),
    lambda w: store(w.held, 0, w.held[1] + 1),
    lambda w: store(w.array, 0, w.array[0] + 1),
    lambda w: store(vars(w), "number", w.number * 2),
    lambda w: store(vars(w.box), "k", w.box.k + 1),
    lambda w: store(w.weights, "bias", w.held),
    lambda w: store(w.weights["weight"], 0, w.held),
]


@seeds
def test_random_programs_give_the_bits_of_the_plain_function(rng):
    steps, changes = list(rng.choice(STEPS, 4)), rng.choice(CHANGES, 6)

    def history(wrapped):
        def program(x, stack, named, box):
            for step in steps:
                x = step(world, x, stack, named, box)
            return x, named

        world, seen, function = World(), [], wrapped(program)
        for seed, change in enumerate(changes):
            result, named = function(gg.normal((3, 3), seed=seed), world.stack, world.named, world.box)
            assert named is world.named
            seen.append([each.tolist() for each in (result, *world.stack, *named.values())] + [*named, world.number])
            change(world)
        return seen

    assert history(gg.compile) == history(lambda function: function)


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


@pytest.mark.parametrize("table", [np.zeros(100_000), [0.0] * 100_000, dict.fromkeys(range(100_000), 0.0)], ids=type)
def test_a_change_in_a_large_table_is_noticed(table):
    shifted = gg.compile(lambda x: x + float(table[77_777]))
    assert shifted(gg.ones(())).item() == 1
    table[77_777] = 2.0
    assert shifted(gg.ones(())).item() == 3


def test_a_compiled_function_takes_the_tensors_of_a_dataclass_as_inputs():
    Batch = dataclasses.make_dataclass("Batch", ["x", "factor"], frozen=True)
    compiled = gg.compile(lambda batch: Batch(batch.x * batch.factor, 0))
    results = [compiled(Batch(gg.full(1, x), factor)).x.item() for x, factor in [(1.0, 2), (5.0, 2), (5.0, 3)]]
    assert results == [2, 10, 15]


def test_what_follows_from_constants_is_computed_once_and_a_step_builds_no_new_graph():
    traces, table, w = [], gg.normal((3, 3), seed=1), gg.parameter(1.0)
    compiled = gg.compile(lambda x: (traces.append(1), x @ (table @ table @ table).T * w)[1])
    compiled(X)
    w.assign(2)
    assert computed_nodes(lambda: compiled(X)) == 2 and len(traces) == 1


def test_globals_are_followed_and_attributes_that_nothing_reads_are_not(monkeypatch):
    class Model:
        def __call__(self, x):
            traces.append(1)
            return x * SCALE

    traces, model = [], Model()
    compiled = gg.compile(model)
    for count in range(3):
        model.unread = count
        compiled(X)
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert (compiled(X).sum().item(), len(traces)) == (12, 2)


def test_a_compiled_function_inside_another_becomes_part_of_it():
    inner = gg.compile(gg.square)
    assert gg.compile(lambda x: inner(x + 1).sum())(X).item() == 24


def write_to_an_attribute(world, x):
    world.held = world.held + x


def write_into_a_tensor(world, x):
    world.held[0] = x[0]


def write_into_a_list(world, x):
    world.stack.append(x)


def write_into_weights(world, x):
    world.weights["weight"], world.weights["new"] = x, x


@pytest.mark.parametrize("write", [write_to_an_attribute, write_into_a_tensor, write_into_a_list, write_into_weights])
def test_keeping_a_result_outside_the_arguments_is_refused_and_undone(write):
    def contents():
        return [each.tolist() for each in (world.held, *world.stack, *world.weights.values())]

    world = World()
    before = copy.deepcopy(contents())
    with pytest.raises(gg.Error, match="cannot keep a result in '(held|stack|weights)'"):
        gg.compile(lambda x: write(world, x))(gg.ones(3))
    assert contents() == before


REFUSED = {
    "has values only as an output": lambda x, w: x * float(w.sum()),
    "values only as an output": lambda x, w: x[x > 0],
    "is the bias": lambda x, w: nn.attention(x, x, x, heads=1, mask=x[:, 0] * [0, -1e9]),
    "of another object": lambda x, w: types.SimpleNamespace(result=x + 1),
    "cannot compute gradients": lambda x, w: optim.SGD([w]).step((x * w).sum()),
    "cannot change the parameter": lambda x, w: w.assign(0),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_a_graph_cannot_do_is_refused_with_the_cause(cause):
    w = gg.parameter(1.0)
    with pytest.raises(gg.Error, match=cause):
        gg.compile(lambda x: REFUSED[cause](x, w))(X)
    assert (w + 1).item() == 2


class Scaled(dict):
    scale = 1.0

    def __call__(self, x):
        return x * self.scale


class Batch(collections.UserDict):
    pass


@dataclasses.dataclass
class Layer:
    config: object

    def __call__(self, x):
        return x * self.config.scale


@pytest.mark.parametrize("as_argument", [False, True])
@pytest.mark.parametrize("kind", ["subclass", "dataclass", "wrapper", "chain", "local", "function", "optimizer"])
def test_a_change_is_noticed_in_any_kind_of_object(kind, as_argument):
    config, inner = types.SimpleNamespace(scale=1.0), {"scale": 1.0}
    held, read = {
        "subclass": (Scaled(), lambda held, x: held(x)),
        "dataclass": (Layer(config), lambda held, x: held(x)),
        "wrapper": (Batch(inner), lambda held, x: x * held["scale"]),
        "chain": (collections.ChainMap(inner), lambda held, x: x * held["scale"]),
        "local": (threading.local(), lambda held, x: x * held.scale),
        "function": (lambda: None, lambda held, x: x * held.scale),
        "optimizer": (optim.SGD([gg.parameter(0.0)]), lambda held, x: x * held.lr),
    }[kind]
    compiled = gg.compile(read if as_argument else lambda x: read(held, x))
    for scale in 1.0, 1.0, 2.0:
        config.scale = inner["scale"] = scale
        if kind == "wrapper":
            held["scale"] = scale
        elif kind not in ("dataclass", "chain"):
            setattr(held, "lr" if kind == "optimizer" else "scale", scale)
        assert compiled(*[held] * as_argument, gg.ones(())).item() == scale


def test_a_list_that_is_appended_to_and_read_and_an_iterator_are_followed():
    history, numbers = [], iter([1, 10, 100])

    def count(x):
        history.append(0)
        return x * len(history)

    for function, expected in (count, [1, 2, 3]), (lambda x: x * next(numbers), [1, 10, 100]):
        compiled = gg.compile(function)
        assert [compiled(gg.ones(())).item() for _ in range(3)] == expected


def test_an_array_among_the_arguments_is_changed_in_place():
    @gg.compile
    def advance(position, doubles):
        position += 1
        doubles[0] = 1
        return position * 2

    position, doubles = np.array([0]), np.array([0.1, 0.1])
    assert [advance(position, doubles).item() for _ in range(3)] == [2, 4, 6]
    assert (position.tolist(), doubles.tolist()) == ([3], [1, 0.1])


def test_a_container_that_is_an_argument_and_is_also_reached_is_one_object():
    shared = {"x": gg.ones(())}
    double = gg.compile(lambda given: given.update(x=given["x"] * 2) or shared["x"] + 1)
    assert [double(shared).item() for _ in range(3)] == [3, 5, 9]


def test_what_would_be_frozen_or_lost_is_refused():
    cache, shared = nn.Cache(), gg.ones(2)
    with pytest.raises(gg.Error, match="count of a cache's tokens"):
        gg.compile(lambda x: x * cache.tokens)(X)
    with pytest.raises(gg.Error, match="also reaches as 'shared'"):
        gg.compile(lambda given: given.__setitem__(0, 2) or shared)(shared)
    with pytest.raises(gg.Error, match="not its attributes"):
        gg.compile(lambda given, x: setattr(given, "scale", x))(Scaled(), X)
    with pytest.raises(gg.Error, match="cannot be copied"):
        copy.copy(cache)


def test_a_model_can_be_saved_while_a_graph_is_being_built(tmp_path):
    weights = {"p": gg.parameter([3.0])}
    optimizer = optim.AdamW(weights)
    gg.compile(lambda x: (gg.save(tmp_path / "a", weights), optimizer.save(tmp_path / "b"), x * weights["p"])[2])(X)
    assert [gg.load(tmp_path / name)["p"].tolist() for name in "ab"] == [[3], [3]]
