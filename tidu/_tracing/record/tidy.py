"""Recording the graphs that loops, branches and derivatives hold, without repeated or dead work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from computegraph import materialize, resolve
from tidu._tracing.record.recorder import Recorder, Recording
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.partitions import presence, present, spread
from tidu_rules.primitives.conversion import where
from tidu_rules.primitives.logic import bitwise_or
from tidu_rules.subgraphs import subgraph
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, type_of


def is_all_true(mask: Value) -> bool:
    return not isinstance(mask, PrimitiveValue) and mask.dtype.kind == "b" and bool(mask.all())


class MaskFolder(Recorder):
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
    with MaskFolder(name) as recorder:
        graph, captured = recorder.finish(function(*[recorder.add_input(type) for type in types]))
    return Recording(tidied(graph), captured)


def trace_sparse(
    name: str, function: Callable[..., Sequence[Any]], operands: Sequence[Any]
) -> tuple[Recording, list[bool]]:
    """Records `function` at `operands`, values or types, leaving out each `None`. Also says which results exist."""
    exists: list[bool] = []

    def dense(*values: Value) -> list[Value]:
        results = function(*spread(values, presence(operands)))
        exists[:] = presence(results)
        return present(results)

    return trace(name, dense, [ArrayType(x.shape, x.dtype) for x in present(operands)]), exists


def tidied(graph: ArrayGraph) -> ArrayGraph:
    shared = materialize(resolve([graph]), [graph.keys[id] for id in graph.outputs])
    return subgraph(shared, shared.inputs, shared.outputs)
