"""Turns a scan whose trips only write to its carries into operations on whole arrays, which are quick to follow."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tidu import _trees as tree
from tidu._tracing.array.operands import as_value, zeros
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.tidy import trace
from tidu._transforms.batcher import vmap_values, with_batch
from tidu._transforms.control.scan import parts, scan
from tidu._transforms.control.switch import switch
from tidu_rules.builder import apply
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.primitives.arithmetic import add
from tidu_rules.primitives.gathers import gather, scatter
from tidu_rules.primitives.shapes import broadcast
from tidu_rules.primitives.sources import constant
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, type_of

_MOST_ENTRIES = 1 << 24  # of one value, for all the trips


class _Write(NamedTuple):
    """Without `indices`, the `terms` are added to the whole array. In a loop, all lead with an axis for its trips."""

    replaces: bool
    terms: Value
    indices: tuple[Value, ...]


class _Written(NamedTuple):
    """Stands for the carry at `position`, after the `writes`."""

    position: int
    writes: tuple[_Write, ...] = ()


class _Dependent(Exception):
    """A trip reads what an earlier one may have written."""


def without_loop(operation: Operation, types: Sequence[ArrayType]) -> ArrayGraph | None:
    """A graph with at least the dependences of the scan. It has more only for an entry that is assigned twice."""

    def run(*operands: Value) -> list[Value]:
        fixed, start, xs = parts(operands, operation.params["constants"], operation.params["carries"])
        results = _all_trips(operation, [*fixed, *map(_Written, range(len(start))), *xs])
        return [*[_after(x, end.writes) for x, end in zip(start, results)], *results[len(start) :]]

    if not all(type.inexact for type in parts(types, operation.params["constants"], operation.params["carries"])[1]):
        return None  # integers may be indices, which have to come out right
    with contextlib.suppress(_Dependent):
        graph = trace("sparse_jacobian", run, types).graph
        is_small = all(not type.symbolic and type.size <= _MOST_ENTRIES for type in graph.types)
        return graph if is_small and not any(node.operation.graphs for node in graph.nodes) else None
    return None


def _after(array: Value, writes: Sequence[_Write]) -> Value:
    """Clears what is assigned, and then adds all, so that the order of the writes does not matter."""
    for write in writes:
        if write.replaces:
            nothing = zeros(type_of(write.terms))
            (array,) = apply(
                scatter.bind(combine="set", unique=False), [array, nothing, *_within(array, *write.indices)]
            )
    for _, terms, indices in writes:
        if indices:
            (array,) = apply(scatter.bind(combine="add", unique=False), [array, terms, *_within(array, *indices)])
        else:
            total = np.sum(TracedArray(terms), tuple(range(terms.ndim - array.ndim)), array.dtype)
            array = as_value(TracedArray(array) + total)
    return array


def _all_trips(operation: Operation, operands: Sequence[Any]) -> list[Any]:
    body, length = operation.params["body"], operation.params["length"]
    fixed, start, xs = parts(operands, operation.params["constants"], operation.params["carries"])
    if not all(type(x) is _Written for x in start) or not all(map(_is_value, [*fixed, *xs])):
        raise _Dependent
    found: list[Any] = []  # the leaves and the structure of a trip's results, in which all but the integers are values

    def trip(*row: Value) -> list[Value]:
        results = _one_trip(body, [*fixed, *[_Written(x.position) for x in start], *row])
        positions = [x.position if type(x) is _Written else None for x in results[: len(start)]]
        if positions != [x.position for x in start] or not all(map(_is_value, results[len(start) :])):
            raise _Dependent
        found[:] = tree.flatten(results)
        return [leaf for leaf in found[0] if not isinstance(leaf, int)]

    values, batched = vmap_values(trip, xs, [True] * len(xs), length)
    (leaves, structure), stacks = found, iter(with_batch(values, batched, [True] * len(values), length))
    results = tree.unflatten(structure, [leaf if isinstance(leaf, int) else next(stacks) for leaf in leaves])
    return [*[x._replace(writes=x.writes + end.writes) for x, end in zip(start, results)], *results[len(start) :]]


def _one_trip(body: ArrayGraph, operands: Sequence[Any]) -> list[Any]:
    """A value that reads a carry is `None`. That is harmless until something needs it."""
    values = dict(zip(body.inputs, operands))
    for node in body.nodes:
        given = [values[id] for id in node.inputs]
        written = [x for x in given if type(x) is _Written]
        results: list[Any] = [None] * len(node.outputs)
        if node.operation.primitive is switch:
            results = _all_branches(node.operation.params["branches"], *given) if _is_value(given[0]) else results
        elif all(map(_is_value, given)):
            given = [given[0], *_within(*given)] if node.operation.primitive is gather else given
            results = [*apply(node.operation, given)] if node.outputs else []
        elif node.operation.primitive is scan:
            results = _all_trips(node.operation, given)
        elif len(written) == 1 and (write := _write_of(body, node, values)):
            is_known = all(map(_is_value, (write.terms, *write.indices)))
            results = [written[0]._replace(writes=(*written[0].writes, write)) if is_known else None]
        values.update(zip(node.outputs, results))
    return [values[id] for id in body.outputs]


def _all_branches(branches: Sequence[ArrayGraph], index: Value, *operands: Any) -> list[Any]:
    """Each branch runs, and gives zeros unless it is taken. `vmap` would make the indices in it depend on that."""
    taken = np.clip(TracedArray(index), 0, len(branches) - 1)

    def if_taken(number: int, value: Value) -> Value:
        return as_value(np.where(taken == number, TracedArray(value), value.dtype.type(0)))

    def merged(*sides: Any) -> Any:
        if all(map(_is_value, sides)):
            return as_value(reduce(operator.add, [TracedArray(if_taken(*side)) for side in enumerate(sides)]))
        if not all(type(x) is _Written and x.position == sides[0].position for x in sides):
            return None
        before = operands[sides[0].position]
        writes = [_Write(False, if_taken(i, w.terms), w.indices) for i, x in enumerate(sides) for w in x.writes]
        return before._replace(writes=(*before.writes, *writes))

    given = [_Written(position) if type(x) is _Written else x for position, x in enumerate(operands)]
    return list(map(merged, *[_one_trip(branch, given) for branch in branches]))


def _within(array: Value, *indices: Value) -> list[Value]:
    """In a branch that is not taken, an index may be out of range."""
    sizes: Any = array.shape
    return [as_value(np.clip(TracedArray(index), -n, n - 1)) for index, n in zip(indices, sizes)]


def _is_value(x: Any) -> bool:
    return x is not None and type(x) is not _Written


def _write_of(body: ArrayGraph, node: ArrayNode, values: dict[int, Any]) -> _Write | None:
    """What `node` does to its one operand that is a carry, if it writes to it."""
    if node.operation.primitive is scatter and type(values[node.inputs[0]]) is _Written:
        increment = _increment(body, node)
        _, terms, *indices = (values[id] for id in node.inputs)
        if increment is not None:
            return _Write(False, values[increment], tuple(indices))
        return _Write(node.operation.params["combine"] == "set", terms, tuple(indices))
    if node.operation.primitive is not add or any(body.types[id] is not node.type for id in node.inputs):
        return None
    (term,) = (id for id in node.inputs if type(values[id]) is not _Written)
    source = body.producers.get(term)
    if source and source.operation.primitive is scatter and _is_zeros(body, source.inputs[0]):
        _, terms, *indices = (values[id] for id in source.inputs)  # the cotangent of a few entries
        return _Write(False, terms, tuple(indices))
    return _Write(False, values[term], ())


def _increment(body: ArrayGraph, node: ArrayNode) -> int | None:
    """The `y`, if this scatter is the end of `x[i] += y`."""
    array, terms, *indices = node.inputs
    total = body.producers.get(terms)
    if total is None or total.operation.primitive is not add:
        return None
    old, increment = body.producers.get(total.inputs[0]), total.inputs[1]
    is_same_place = old and old.operation.primitive is gather and [*old.inputs] == [array, *indices]
    return increment if is_same_place and body.types[increment] is total.type else None


def _is_zeros(body: ArrayGraph, id: int) -> bool:
    node = body.producers.get(id)
    node = body.producers.get(node.inputs[0]) if node and node.operation.primitive is broadcast else node
    return bool(node and node.operation.primitive is constant and not node.operation.params["literal"].value.any())
