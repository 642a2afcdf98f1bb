"""Recording the graphs that control primitives hold, and taking them apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from computegraph import GraphBuilder, LocalValueId, materialize, resolve
from tidu._record.recorder import Recorder, Recording
from tidu._transforms.control.control import Control, presence, present, spread
from tidu_rules.builder import apply
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.primitives.conversion import where
from tidu_rules.primitives.logic import bitwise_or
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, type_of


def is_all_true(mask: Value) -> bool:
    return not isinstance(mask, PrimitiveValue) and mask.dtype.kind == "b" and bool(mask.all())


class _MaskFolder(Recorder):
    """Leaves out the work of masks that turn out to discard nothing."""

    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        if operation.primitive is where and is_all_true(operands[0]):
            if operation.infer(operands) == (type_of(operands[1]),):
                return operands[1:2]
        elif operation.primitive is bitwise_or and any(map(is_all_true, operands)):
            (result,) = operation.infer(operands)
            if not result.symbolic:
                return [np.ones(result.shape, bool)[()]]
        return super().apply(operation, operands)


def trace(name: str, function: Callable[..., Sequence[Value]], types: Iterable[ArrayType]) -> Recording:
    """Like `record`, without repeated or dead work."""
    with _MaskFolder(name) as recorder:
        graph, captured = recorder.finish(function(*[recorder.add_input(type) for type in types]))
    return Recording(tidied(graph), captured)


def trace_sparse(
    name: str, function: Callable[..., Sequence[Any]], operands: Sequence[Any]
) -> tuple[Recording, list[bool]]:
    """Records `function` at the types of `operands`, leaving out each `None`. Also says which results exist."""
    exists: list[bool] = []

    def dense(*values: Value) -> list[Value]:
        results = function(*spread(values, presence(operands)))
        exists[:] = presence(results)
        return present(results)

    return trace(name, dense, map(type_of, present(operands))), exists


def apply_narrowed(operation: Operation, operands: Sequence[Value], wanted: Sequence[bool] | None = None) -> list[Any]:
    """Applies a control primitive without its unused operands. Results that are not `wanted` may be `None`."""
    wanted = [True] * len(operation.infer(operands)) if wanted is None else wanted
    operation, used, live = operation.primitive.narrow(wanted, **operation.params)  # type: ignore[attr-defined]
    return spread(apply(operation, list(compress(operands, used))) if any(live) or operation.effectful else (), live)


def tidied(graph: ArrayGraph) -> ArrayGraph:
    shared = materialize(resolve([graph]), [graph.keys[id] for id in graph.outputs])
    return subgraph(shared, shared.inputs, shared.outputs)


def subgraph(
    graph: ArrayGraph,
    inputs: Iterable[LocalValueId],
    outputs: Iterable[LocalValueId],
    keeps_effect: Callable[[ArrayNode], bool] = lambda node: True,
) -> ArrayGraph:
    """What computes `outputs` from `inputs`, which may be any values of `graph`. Inner graphs are pruned too."""
    inputs, outputs = list(inputs), list(outputs)
    given, needed, nodes = set(inputs), set(outputs), []
    for node in reversed(graph.nodes):
        wanted = [id in needed and id not in given for id in node.outputs]
        if any(wanted) or (node.operation.effectful and keeps_effect(node)):
            if isinstance(node.operation.primitive, Control) and not all(wanted):
                operation, operands, results = node.operation.primitive.narrow(wanted, **node.operation.params)
                reads, writes = tuple(compress(node.inputs, operands)), tuple(compress(node.outputs, results))
                node = node._replace(operation=operation, inputs=reads, outputs=writes)
            needed.update(node.inputs)
            nodes.append(node)
    builder: GraphBuilder[Any] = GraphBuilder()
    ids = {id: builder.add_input(graph.types[id]) for id in inputs}
    for node in reversed(nodes):
        types = [graph.types[id] for id in node.outputs]
        new = builder.add_operation(node.operation, [ids[id] for id in node.inputs], types, source=node.source)
        for old, id in zip(node.outputs, new):
            ids.setdefault(old, id)
    return builder.build(ids[id] for id in outputs)


def with_outputs(graph: ArrayGraph, wanted: Iterable[bool]) -> ArrayGraph:
    return subgraph(graph, graph.inputs, compress(graph.outputs, wanted))


def with_inputs(graph: ArrayGraph, kept: Sequence[bool]) -> ArrayGraph:
    return graph if all(kept) else subgraph(graph, compress(graph.inputs, kept), graph.outputs)


def used_inputs(graph: ArrayGraph) -> list[bool]:
    used = {*graph.outputs, *(id for node in graph.nodes for id in node.inputs)}
    return [id in used for id in graph.inputs]


def dependents(graph: ArrayGraph, flags: Iterable[bool]) -> set[LocalValueId]:
    """The values that depend on the marked inputs."""
    reached = set(compress(graph.inputs, flags))
    for node in graph.nodes:
        marked, primitive = [id in reached for id in node.inputs], node.operation.primitive
        if any(marked) and isinstance(primitive, Control):
            reached.update(compress(node.outputs, primitive.reach(marked, **node.operation.params)))
        elif any(marked):
            reached.update(node.outputs)
    return reached


def reached_outputs(graph: ArrayGraph, flags: Iterable[bool]) -> list[bool]:
    reached = dependents(graph, flags)
    return [id in reached for id in graph.outputs]


def reached_in_loop(body: ArrayGraph, flags: Sequence[bool], constants: int, carries: int) -> list[bool]:
    """`flags`, with each carry marked that comes to depend on a marked input after some number of steps."""
    flags = list(flags)
    while True:
        fed = [i for i, flag in enumerate(reached_outputs(body, flags)[:carries], constants) if flag and not flags[i]]
        if not fed:
            return flags
        for position in fed:
            flags[position] = True


def live_in_loop(
    body: ArrayGraph, wanted: Sequence[bool], constants: int, carries: int
) -> tuple[ArrayGraph, list[bool]]:
    """`body` with only the wanted outputs and the carries that those need, and which outputs these are."""
    live = list(wanted)
    while True:
        graph = with_outputs(body, live)
        read = [i for i, flag in enumerate(used_inputs(graph)[constants : constants + carries]) if flag and not live[i]]
        if not read:
            return graph, live
        for position in read:
            live[position] = True
