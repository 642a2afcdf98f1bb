"""The branch. Its operands are `(index, *operands)`, and each of its `branches` takes all of `operands`.

An index out of range picks the nearest branch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from tidu._tracing.array.operands import or_zeros
from tidu._tracing.record.recorder import Recording
from tidu._tracing.record.replay import as_python, replay
from tidu._tracing.record.tidy import trace, trace_sparse
from tidu._transforms.control.control import Control, apply_narrowed, sample_graph
from tidu_rules.built_in import sample
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import present, spread, union
from tidu_rules.subgraphs import Narrowed, reached_outputs, used_inputs, with_inputs, with_outputs
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, type_of

Branches = tuple[ArrayGraph, ...]


def clamped(index: Any, count: int) -> int:
    return min(max(int(index), 0), count - 1)


def _make_kernel(*, branches: Branches) -> Callable[..., Any]:
    function = functools.cache(lambda number: as_python(branches[number]))
    return lambda index, *operands: function(clamped(index, len(branches)))(*operands)


def _reach(flags: Sequence[bool], *, branches: Branches) -> list[bool]:
    return [flags[0] or flag for flag in union(*[reached_outputs(branch, flags[1:]) for branch in branches])]


def _narrow(wanted: Sequence[bool], *, branches: Branches) -> Narrowed:
    graphs = [with_outputs(branch, wanted) for branch in branches]
    used = union(*map(used_inputs, graphs))
    return Narrowed(switch.bind(branches=tuple(with_inputs(graph, used) for graph in graphs)), [True, *used], wanted)


_VECTOR = ArrayType((2,), float)
_SAMPLE_BRANCHES = tuple(sample_graph(f, _VECTOR, _VECTOR) for f in (lambda a, b: [a * b], lambda a, b: [a - b * b]))

switch = Control(
    "switch",
    _make_kernel,
    lambda *types, branches: branches[0].output_types,
    [sample(np.array(index), (2,), (2,), kinds="f", branches=_SAMPLE_BRANCHES) for index in (0, 5)],
    _reach,
    _narrow,
)


def apply_switch(
    index: Value, recordings: Sequence[Recording], operands: Sequence[Value], wanted: Sequence[bool] | None = None
) -> list[Any]:
    """The results of the branch at `index`, or `None` for those not `wanted`. All have the same result types."""
    if not isinstance(index, PrimitiveValue):
        graph, captured = recordings[clamped(index, len(recordings))]
        wanted = wanted or [True] * len(graph.outputs)
        return spread(replay(with_outputs(graph, wanted), [*captured, *operands]), wanted)
    branches, captured = with_common_inputs("switch", recordings)
    return apply_narrowed(switch.bind(branches=branches), [index, *captured, *operands], wanted)


def with_common_inputs(name: str, recordings: Sequence[Recording]) -> tuple[Branches, tuple[PrimitiveValue, ...]]:
    """The graphs, each made to take all that any of them captured, and those values."""
    shared = tuple(dict.fromkeys(value for recording in recordings for value in recording.captured))

    def widened(graph: ArrayGraph, captured: tuple[PrimitiveValue, ...]) -> ArrayGraph:
        def run(*values: Value) -> list[Value]:
            inputs = dict(zip(shared, values))
            return replay(graph, [*[inputs[value] for value in captured], *values[len(shared) :]])

        return trace(name, run, [*map(type_of, shared), *graph.input_types[len(captured) :]]).graph

    return tuple(graph if captured == shared else widened(graph, captured) for graph, captured in recordings), shared


def trace_branches(
    functions: Sequence[Callable[..., Sequence[Any]]], operands: Sequence[Any]
) -> tuple[list[Recording], list[bool]]:
    """Records functions of values with one signature, where `None` is zero. Also says which results exist."""
    traced = [trace_sparse("switch", function, operands) for function in functions]
    exists = union(*[has for _, has in traced])
    columns = zip(*[spread(graph.output_types, has) for (graph, _), has in traced])
    types = [present(column)[0] for column in compress(columns, exists)]

    def filled(recording: Recording, has: list[bool]) -> Recording:
        def run(*values: Value) -> list[Value]:
            return or_zeros(list(compress(spread(replay(recording.graph, values), has), exists)), types)

        return Recording(trace("switch", run, recording.graph.input_types).graph, recording.captured)

    return [recording if has == exists else filled(recording, has) for recording, has in traced], exists


def switch_values(
    index: Value, functions: Sequence[Callable[..., Sequence[Any]]], operands: Sequence[Any]
) -> list[Any]:
    """`functions[index](*operands)`, for functions of values that may close over others. `None` is zero."""
    recordings, exists = trace_branches(functions, operands)
    return spread(apply_switch(index, recordings, present(operands)), exists)
