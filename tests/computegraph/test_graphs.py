import gc
import weakref
from dataclasses import dataclass, field

import pytest

from computegraph import External, GraphBuilder, Linearized, Local, compile, evaluate, materialize, resolve


@dataclass(frozen=True)
class Add:
    amount: int = 0
    effectful = False

    def evaluate(self, inputs):
        return [sum(inputs) + self.amount]


@dataclass(frozen=True)
class DivMod:
    effectful = False

    def evaluate(self, inputs):
        return divmod(*inputs)


@dataclass(frozen=True)
class Log:
    lines: list = field(compare=False)
    effectful = True

    def evaluate(self, inputs):
        self.lines.extend(inputs)
        return inputs


def flattened(*graphs):
    last = graphs[-1]
    return materialize(resolve(graphs), [last.keys[id] for id in last.outputs])


def chain(length):
    builder, step = GraphBuilder(), Add(1)
    ids = [builder.add_input()]
    for _ in range(length):
        ids = builder.add_operation(step, ids)
    return builder.build(ids)


@pytest.fixture
def without_cycle_collection():
    gc.disable()
    yield
    gc.enable()


def test_a_long_chain_is_flattened_run_and_freed_without_recursion(without_cycle_collection):
    graph = chain(200_000)
    compiled = compile(flattened(graph))
    assert evaluate(compiled, [0]) == [200_000]
    assert compiled.slot_count == 2
    first = weakref.ref(graph.keys[1])
    del graph, compiled
    assert first() is None


def test_keys_die_with_their_graphs():
    graph = chain(10)
    keys = [weakref.ref(key) for key in graph.keys]
    del graph
    gc.collect()
    assert [key() for key in keys] == [None] * 11


def test_equal_applications_merge_and_dead_ones_go():
    builder = GraphBuilder()
    x = builder.add_input()
    a, b, c = (builder.add_operation(Add(amount), [x])[0] for amount in (1, 1, 2))
    builder.add_operation(DivMod(), [c, c], [None, None])
    flat = flattened(builder.build([a, b, x]))
    assert [node.operation for node in flat.nodes] == [Add(1)]
    assert evaluate(compile(flat), [5]) == [6, 6, 5]


def test_the_role_and_the_output_slot_are_part_of_a_key():
    builder = GraphBuilder()
    x, y = builder.add_input(), builder.add_input()
    primary = builder.add_operation(DivMod(), [x, y], [None, None])
    linear = builder.add_operation(DivMod(), [x, y], [None, None], Linearized((True, False)))
    graph = builder.build([*primary, *linear])
    assert len({graph.keys[id] for id in graph.outputs}) == 4
    assert evaluate(compile(flattened(graph)), [7, 2]) == [3, 1, 3, 1]


def test_effects_are_never_merged_dropped_or_reordered():
    lines, builder = [], GraphBuilder()
    x = builder.add_input()
    for operand in (builder.add_operation(Add(1), [x])[0], x, x):
        builder.add_operation(Log(lines), [operand])
    assert evaluate(compile(flattened(builder.build([]))), [5]) == []
    assert lines == [6, 5, 5]


def test_a_graph_may_refer_to_the_values_of_another():
    first, builder = chain(3), GraphBuilder()
    borrowed = builder.local_id(External(first.keys[2]))
    second = builder.build(builder.add_operation(Add(10), [borrowed], source="here"))
    assert (second.ref(borrowed), second.ref(1)) == (External(first.keys[2]), Local(1))
    flat = flattened(first, second)
    assert (len(flat.nodes), flat.nodes[-1].source, evaluate(compile(flat), [0])) == (3, "here", [12])
    with pytest.raises(ValueError, match="materialize it first"):
        compile(second)
    with pytest.raises(ValueError, match="neither an input nor computed"):
        flattened(second)


def test_any_value_may_be_made_an_input():
    graph = chain(5)
    tail = materialize(resolve([graph]), [graph.keys[5]], [graph.keys[3]])
    assert evaluate(compile(tail), [100]) == [102]


def test_unknown_operands_and_wrong_input_counts_are_refused():
    with pytest.raises(ValueError, match="not a value of this graph"):
        GraphBuilder().add_operation(Add(), [0])
    with pytest.raises(ValueError, match="takes 1 inputs"):
        evaluate(compile(chain(1)), [])
