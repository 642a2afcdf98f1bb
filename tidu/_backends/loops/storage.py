"""Decides which values are stored. Every other value is computed where it is used.

Being stored is not final: fusion keeps a value in registers if all its users end up in its own loop nest.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from tidu_rules.costs import estimate
from tidu_rules.facts import Structure, facts_of
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives import gathers, shapes, slices
from tidu_rules.primitives.slices import Span
from tidu_rules.selections import Selection
from tidu_rules.sizes import Shape
from tidu_rules.strides import dense_strides, is_dense, only_splits
from tidu_rules.types import ArrayType

SHORT_AXIS = 4  # an axis up to this long is unrolled
_DOMINANT = 0.7  # the share of its entries from which one piece makes the others an edge case
_DEEPEST = 48  # bounds the recursion that builds an expression
_CHEAP = 6  # a value that costs no more, and reads one array, is recomputed rather than stored
_MOST_REPEATS = 8  # of each entry of such a value
_ABOUT_ONCE = 1.1  # evaluations for each entry: slices that overlap at their edges do not count as repeating it
_NEGLIGIBLE_WORK = 4000  # repeated work that is less than a kernel of its own would cost
_MODERATE = 24  # the most that a value may cost and be repeated on those grounds
_MOST_COST = 240  # of one expression
_LANES = 8
_LONG_ROW = 64


class Operands(enum.Enum):
    """What a backend needs of a node's operands."""

    FUSED = "nothing: the node becomes part of a loop nest"
    STRIDED = "that they are in memory"
    DENSE = "that they are in memory, in C order"
    COMPUTED = "the same, but only of those that are computed from others: it makes constants and ramps for itself"


# For each result that a node writes over an operand, the position of that operand.
Overwrites: TypeAlias = Callable[[ArrayNode], Mapping[int, int]]


def taken_operands(graph: ArrayGraph, node: ArrayNode, need: Operands) -> list[int]:
    """The positions of those that must be in memory."""
    sources = [id in graph.producers and not graph.producers[id].inputs for id in node.inputs]
    return [
        position
        for position, id in enumerate(node.inputs)
        if not (need is Operands.COMPUTED and sources[position] and facts_of(graph.producers[id]).fusible)
    ]


@dataclass(frozen=True)
class Storage:
    stored: frozenset[int]
    needs: list[Operands]  # by node id
    tiny: int  # an array with no more entries is unrolled into scalars

    def is_tiny(self, shape: Shape) -> bool:
        return _is_tiny(shape, self.tiny)


def _is_tiny(shape: Shape, limit: int) -> bool:
    size = 1
    for n in shape:
        size *= n if type(n) is int else limit + 1
    return size <= limit


def plan_storage(graph: ArrayGraph, needs_of: Callable[[ArrayNode], Operands], overwrites: Overwrites) -> Storage:
    needs = [needs_of(node) for node in graph.nodes]
    # Unrolling multiplies the compiler's work, which a long program cannot afford.
    tiny = 9 if len(graph.nodes) < 1500 else 4 if len(graph.nodes) < 20_000 else 2
    stored = _required(graph, needs, tiny, overwrites)
    _store_costly(graph, stored, _evaluations(graph, stored))
    return Storage(frozenset(stored), needs, tiny)


def folded_count(node: ArrayNode, operand: ArrayType) -> int:
    return estimate(operand.with_shape(operand.shape[axis] for axis in node.operation.params["axes"]).size)


def dominant_piece(graph: ArrayGraph, node: ArrayNode) -> int | None:
    """The operand that makes up nearly all of a piecewise node, so that one guarded expression serves for it."""
    index = node.operation.params.get("index", ())
    if any(not isinstance(entry, Span) or entry.step != 1 for entry in index) or len(node.inputs) > 3:
        return None
    candidates = range(node.operation.primitive is slices.update, len(node.inputs))
    least = _DOMINANT * estimate(node.type.size)
    return next((i for i in candidates if estimate(graph.types[node.inputs[i]].size) >= least), None)


def _required(graph: ArrayGraph, needs: list[Operands], tiny: int, overwrites: Overwrites) -> set[int]:
    """The values that have to be in memory."""
    types, stored = graph.types, set(graph.inputs)
    # For a chain of views: the value at its start, and the chain's strides were that value stored.
    chains: dict[int, tuple[int, Any]] = {}
    overwritten: set[int] = set()

    def chain_of(id: int) -> tuple[int, Any]:
        return chains[id] if id in chains and id not in stored else (id, dense_strides(types[id].shape))

    def require(id: int, dense: bool) -> None:
        base, strides = chain_of(id)
        stored.add(base if not dense or is_dense(types[id].shape, strides) else id)

    for node, need in zip(graph.nodes, needs):
        primitive, structure = node.operation.primitive, facts_of(node).structure
        first = node.inputs[0] if node.inputs else -1
        if need is not Operands.FUSED:
            stored.update(node.outputs)
            for position in taken_operands(graph, node, need):
                require(node.inputs[position], need is not Operands.STRIDED)
            overwritten.update(chain_of(node.inputs[position])[0] for position in overwrites(node).values())
        elif structure is Structure.VIEW:
            step, shape = Selection(node.operation), types[first].shape
            if primitive is shapes.reshape and not only_splits(shape, node.type.shape):
                require(first, dense=step.strides(shape, chain_of(first)[1]) is None)
            base, strides = chain_of(first)
            chains[node.outputs[0]] = base, step.strides(shape, strides)
        elif primitive is gathers.gather:
            require(first, dense=False)
        elif structure is Structure.REDUCTION:
            folded = tuple(types[first].shape[axis] for axis in node.operation.params["axes"])
            if not (_is_tiny(folded, SHORT_AXIS) or _is_tiny(types[first].shape, tiny)):
                stored.update(node.outputs)
        elif structure is Structure.INDEXED or (
            structure is Structure.PIECEWISE
            and (_is_tiny(node.type.shape, tiny) or dominant_piece(graph, node) is None)
        ):
            stored.update(node.outputs)
            if primitive in (gathers.scatter, slices.update):
                overwritten.add(chain_of(first)[0])
    for id in graph.outputs:
        base, strides = chain_of(id)
        stored.add(base if is_dense(types[id].shape, strides) and types[id].size == types[base].size else id)
    # A small part of an array that is about to be updated is read out first, so that the update can be in place.
    for node in graph.nodes if overwritten else ():
        base = chain_of(node.inputs[0])[0] if node.operation.primitive in (slices.slice_, gathers.gather) else -1
        if base in overwritten and 2 * estimate(node.type.size) <= estimate(types[base].size):
            stored.update(node.outputs)
    return stored


def _evaluations(graph: ArrayGraph, stored: set[int]) -> list[float]:
    """How many times the entries of each value are asked for, in all."""
    types, asked = graph.types, [0.0] * len(graph.types)
    for node in reversed(graph.nodes):
        if not node.inputs or not node.outputs:
            continue
        out, structure = node.outputs[0], facts_of(node).structure
        is_broadcast = node.operation.primitive is shapes.broadcast
        shape, size = types[out].shape, estimate(types[out].size)
        passes_on = structure is Structure.VIEW and out not in stored
        for id in node.inputs:
            own = types[id]
            if passes_on and not is_broadcast:
                asked[id] += asked[out]
            elif is_broadcast or structure is Structure.ELEMENTWISE:
                count = asked[out] if passes_on else size
                if own.size == 1:  # what does not change in the inner loop is computed outside it
                    count = 1
                elif own.shape[-1] == 1 and (row := estimate(shape[-1])) > _LANES:
                    count /= row if row >= _LONG_ROW else row / _LANES  # but there it is not vectorised
                asked[id] += count
            else:
                asked[id] += estimate(own.size)
    return asked


def _store_costly(graph: ArrayGraph, stored: set[int], asked: list[float]) -> None:
    """Adds the values that would cost more to recompute than to store."""
    types = graph.types
    nothing: frozenset[int] = frozenset()
    # For each value that is not stored: its cost, the depth of its expression, and the large arrays that it reads.
    inline: dict[int, tuple[int, int, frozenset[int]]] = {}
    for node in graph.nodes:
        if not node.outputs or (out := node.outputs[0]) in stored:
            continue
        structure, size = facts_of(node).structure, estimate(types[out].size)
        cost, depth, arrays = 0, 0, nothing
        for id in set(node.inputs):
            own_cost, own_depth, own_arrays = inline.get(id) or (0, 0, frozenset([id]))
            cost, depth = cost + own_cost, max(depth, own_depth + 1)
            if 2 * estimate(types[id].size) > size:
                arrays |= own_arrays
        if structure is Structure.REDUCTION:
            cost = (cost + 1) * folded_count(node, types[node.inputs[0]])
        else:
            cost += facts_of(node).cost
        is_repeated = structure is not Structure.VIEW and cost > 0 and asked[out] > _ABOUT_ONCE * size
        is_simple = cost <= _CHEAP and len(arrays) <= 1 and structure is not Structure.PIECEWISE
        is_cheap = is_simple and asked[out] <= _MOST_REPEATS * size
        is_negligible = cost <= _MODERATE and (asked[out] - size) * cost <= _NEGLIGIBLE_WORK and len(arrays) <= 3
        if depth > _DEEPEST or cost > _MOST_COST or (is_repeated and not (is_cheap or is_negligible)):
            stored.add(out)
        else:
            inline[out] = cost, depth, arrays
