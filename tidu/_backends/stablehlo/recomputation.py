"""Keeps `x == max(x)` true somewhere.

XLA computes a cheap value again in each kernel that reads it, and may round `x * s + b` differently in each. So a value
that is compared with entries picked from itself goes through a barrier. Some releases drop barriers before they fuse,
so a comparison with a reduction also marks the winner of a search that reads each entry once.
"""

from __future__ import annotations

from collections.abc import Mapping

from computegraph import LocalValueId
from tidu._backends.stablehlo.arithmetic import is_nan
from tidu._backends.stablehlo.sequences import first_extremum
from tidu._backends.stablehlo.writer import Tensor
from tidu_rules.built_in import Movement, combiner
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives import arithmetic, conversion, logic, reductions, shapes

_COMPARISONS = (logic.equal, logic.not_equal, logic.less, logic.less_equal, logic.greater, logic.greater_equal)
_EXTREMA = (arithmetic.maximum, arithmetic.minimum, arithmetic.fmax, arithmetic.fmin)


def pinned_values(graph: ArrayGraph) -> set[LocalValueId]:
    """The values that must be computed only once."""
    pinned: set[LocalValueId] = set()
    for node in graph.nodes:
        if node.operation.primitive in _COMPARISONS and (right := _origins(graph, node.inputs[1])):
            pinned |= right & _origins(graph, node.inputs[0])
    return pinned


def _origins(graph: ArrayGraph, value: LocalValueId) -> set[LocalValueId]:
    """The results of inexact arithmetic from which the entries of `value` are picked."""
    origins, seen, pending = set(), set(), [value]
    while pending:
        node = graph.producers.get(id := pending.pop())
        if node and node.inputs and graph.types[id].inexact and id not in seen:
            seen.add(id)
            if _picks(node):
                pending += node.inputs
            else:
                origins.add(id)
    return origins


def _picks(node: ArrayNode) -> bool:
    primitive = node.operation.primitive
    if combine := combiner(node.operation):
        return combine in _EXTREMA
    return isinstance(primitive, Movement) or primitive in (conversion.where, *_EXTREMA)


def with_winner(graph: ArrayGraph, node: ArrayNode, values: Mapping[LocalValueId, Tensor], equal: Tensor) -> Tensor:
    """`equal`, the result of `node`. If that compares a computed value with its own extremum, the winner is marked."""
    for id, other in (node.inputs, node.inputs[::-1]):
        x, source = values[id], graph.producers.get(other)
        while source and source.operation.primitive is shapes.reshape:
            source = graph.producers.get(source.inputs[0])
        if not source or source.operation.primitive not in (reductions.reduce_max, reductions.reduce_min):
            continue
        axes, aligned = source.operation.params["axes"], (1,) * (x.ndim - values[other].ndim) + values[other].shape
        if source.inputs[0] == id and aligned == reductions.kept_shape(x.shape, axes) and _origins(graph, id):
            places = x.writer.iota([x.type.size], 0).reshape(x.shape)
            winner = first_extremum(x, places, axes, source.operation.primitive is reductions.reduce_max)
            return equal | (places.equals(winner.reshape(aligned)) & ~is_nan(x))
    return equal
