"""Finds where the matrix of a product may have entries, by running its graph on `Entries` in place of arrays."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from computegraph import Graph
from tidu._tracing.array.operands import as_values
from tidu._tracing.array.traced_array import as_arrays
from tidu._tracing.record.tidy import trace
from tidu._transforms.control.checkpoint import checkpoint_call
from tidu._transforms.control.scan import parts, scan
from tidu._transforms.control.sweeps import Sweep
from tidu._transforms.control.switch import clamped, switch
from tidu._transforms.control.while_loop import while_loop
from tidu._transforms.control.with_size import only_counts_steps, with_size
from tidu._transforms.sparsity.dependence import Dependence
from tidu._transforms.sparsity.entries import Entries, Shape, dense, joined, rule_for
from tidu._transforms.sparsity.independent_trips import without_loop
from tidu_rules.derived_rules import as_list
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation, graph_with_sizes, named_sizes
from tidu_rules.primitives.checks import Failure
from tidu_rules.primitives.sources import Literal
from tidu_rules.sizes import Dim, Size
from tidu_rules.subgraphs import nodes_within, reached_in_loop
from tidu_rules.types import ArrayType

# Work is counted in edges of the dependence graph, each of which takes a fraction of a microsecond in all.
_MOST_WORK = 1 << 24  # for following one loop trip by trip
_NODE_WORK = 64  # for visiting one node
_MANY_TRIPS = 32


def pattern_of(product: ArrayGraph, most_entries: int) -> sparse.csr_array | None:
    """A pattern that holds for any values of the other inputs. `None` if it may have over `most_entries`."""
    *others, vector = map(_shape, product.input_types)
    graph = Dependence(*vector)
    operands = [*map(Entries, others), Entries(vector, vertices=graph.inputs)]
    if _has_free_size(product):
        result = dense(graph, operands, _shape(*product.output_types))
    else:
        with np.errstate(all="ignore"):
            (result,) = _run(graph, product, operands)
    return graph.pattern(result.all_vertices, most_entries)


def outline(thing: Any, depth: int = 0) -> Hashable:
    """All that `pattern_of` reads of a graph, so that graphs with equal outlines have one pattern."""
    if isinstance(thing, Graph):
        nodes = [(outline(node.operation, depth), node.inputs, node.outputs) for node in thing.nodes]
        return thing.inputs, thing.types, *nodes, thing.outputs
    if isinstance(thing, Operation):
        if thing.primitive is with_size:  # the name of its size is new in each recording
            size = {thing.params["name"]: Size.named(f"bound_{depth}")}
            return with_size, outline(graph_with_sizes(thing.params["body"], size), depth + 1)
        if _is_opaque(thing):
            return thing.primitive.elementwise
        return thing.primitive, outline(tuple(thing.params.items()), depth)
    if isinstance(thing, Literal):
        known = thing.value != 0 if thing.value.dtype.kind in "fc" else thing.value
        return hashlib.sha256(known.tobytes()).digest()
    if isinstance(thing, tuple):
        return tuple(outline(item, depth) for item in thing)
    return None if isinstance(thing, Failure) else thing


def _is_opaque(operation: Operation) -> bool:
    primitive = operation.primitive
    return not primitive._built_in or primitive._facts.holds_data or isinstance(primitive, Sweep)


def _has_free_size(product: ArrayGraph) -> bool:
    """Whether it names a size that no `with_size` binds. Each value of that would have a pattern of its own."""
    operations = [each.operation for node in product.nodes for each in (node, *nodes_within(node.operation))]
    return bool(named_sizes(product) - {each.params["name"] for each in operations if each.primitive is with_size})


def _shape(type: ArrayType) -> Shape:
    """With 1 for a symbolic size: where the number of a loop's trips is data, one row stands for all of theirs."""
    return tuple(n if isinstance(n, int) else 1 for n in type.shape) if type.symbolic else type.shape  # type: ignore[return-value]


def _run(graph: Dependence, body: ArrayGraph, operands: Sequence[Entries]) -> list[Entries]:
    values = dict(zip(body.inputs, operands, strict=True))
    for node in body.nodes:
        if node.outputs:
            values.update(zip(node.outputs, _applied(graph, body, node, [values[id] for id in node.inputs])))
    return [values[id] for id in body.outputs]


def _applied(graph: Dependence, body: ArrayGraph, node: ArrayNode, operands: list[Entries]) -> Sequence[Entries]:
    operation = node.operation
    if _has_many_trips(operation) and (flat := without_loop(operation, [body.types[id] for id in node.inputs])):
        return _run(graph, flat, operands)
    if follow := _CONTROL.get(operation.primitive):
        results = follow(graph, operands, **operation.params)
    else:
        results = None if _is_opaque(operation) else _by_built_in(graph, node, operands)
    if results is not None:
        return results
    shapes = list(map(_shape, node.types))
    if all(x.vertices is None for x in operands) or not any(type.inexact for type in node.types):
        return list(map(Entries, shapes))
    if not _is_opaque(operation) and (lowered := _lowered(operation, [body.types[id] for id in node.inputs])):
        return _run(graph, lowered, operands)
    if operation.primitive.elementwise and all(x.shape in (shape, ()) for x in operands for shape in shapes):
        results = [Entries.floats(shape, None, joined(graph, operands)) for shape in shapes]
    else:
        results = [dense(graph, operands, shape) for shape in shapes]
    return [x if type.inexact else Entries(x.shape) for x, type in zip(results, node.types)]


def _has_many_trips(operation: Operation) -> bool:
    """Whether it is a scan that takes longer to follow trip by trip than to rewrite."""
    if operation.primitive is not scan or operation.staged:
        return False
    inner = [node.operation.params["length"] for node in nodes_within(operation) if node.operation.primitive is scan]
    return operation.params["length"] * max([n for n in inner if isinstance(n, int)], default=1) >= _MANY_TRIPS


def _by_built_in(graph: Dependence, node: ArrayNode, operands: list[Entries]) -> list[Entries] | None:
    operation = node.operation
    if operation.staged:
        if operation.effectful or not operands:
            return None
        operation = operation.with_sizes(dict.fromkeys(named_sizes(operation), 1))
    # What fails here may stand in a branch that is never taken. If not, the function itself will raise.
    if all(x.value is not None for x in operands):
        with contextlib.suppress(Exception):
            return list(map(Entries.of, operation.evaluate([x.value for x in operands])))
    elif node.types[0].inexact and (rule := rule_for(operation)):
        with contextlib.suppress(IndexError):
            return [rule(graph, operation, operands, _shape(node.type))]
    return None


def _lowered(operation: Operation, types: Sequence[ArrayType]) -> ArrayGraph | None:
    if (lowering := operation.primitive._lowering) is None:
        return None
    function = functools.partial(lowering, **operation.params)
    graph = trace(operation.name, lambda *xs: as_values(as_list(function(*as_arrays(xs)))), types).graph
    return None if any(node.operation is operation for node in graph.nodes) else graph


def _switch(graph: Dependence, operands: list[Entries], *, branches: Sequence[ArrayGraph]) -> list[Entries]:
    index, *given = operands
    if index.value is not None:
        return _run(graph, branches[clamped(index.value, len(branches))], given)
    return [_any_of(graph, sides) for sides in zip(*[_run(graph, branch, given) for branch in branches])]


def _any_of(graph: Dependence, sides: Sequence[Entries]) -> Entries:
    if all(x.value is not None and np.array_equal(x.value, sides[0].value) for x in sides):
        return sides[0]
    has_zeros = all(x.nonzero is not None for x in sides)
    nonzero = np.any([x.nonzero for x in sides], axis=0) if has_zeros else None
    return Entries.floats(sides[0].shape, nonzero, joined(graph, sides))


def _scan(
    graph: Dependence,
    operands: list[Entries],
    *,
    body: ArrayGraph,
    length: Dim,
    constants: int,
    carries: int,
    reverse: bool,
) -> list[Entries]:
    """Trip by trip, so that each has its own index. A loop that is too long for that may make any number of trips."""
    (fixed, start, xs), before = parts(operands, constants, carries), graph.edge_count
    shapes = [(length if isinstance(length, int) else 1, *_shape(type)) for type in body.output_types[carries:]]
    carry, rows, order = start, [], slice(None, None, -1 if reverse else 1)
    for trip in range(length)[order] if isinstance(length, int) else ():
        row = [Entries(x.shape[1:], *[None if part is None else part[trip] for part in x[1:]]) for x in xs]
        results = _run(graph, body, [*fixed, *carry, *row])
        carry = results[:carries]
        rows.append(results[carries:])
        if len(rows) == 1:
            whole = [*operands, *carry, *[y._replace(shape=shape) for y, shape in zip(rows[0], shapes)]]
            if _is_too_long(body, length, graph.edge_count - before, whole):  # type: ignore[arg-type]
                break
    if len(rows) == length:
        return [*carry, *[_stacked([row[i] for row in rows[order]], shape) for i, shape in enumerate(shapes)]]
    row = [Entries(x.shape[1:], vertices=None if x.vertices is None else graph.merged(x.vertices, [0])[0]) for x in xs]
    results = _any_trips(graph, body, fixed, start, row)
    return [*results[:carries], *[Entries.floats(s, None, y.vertices) for y, s in zip(results[carries:], shapes)]]


def _stacked(rows: Sequence[Entries], shape: Shape) -> Entries:
    if rows and all(x.value is not None for x in rows):
        return Entries(shape, np.array([x.value for x in rows]))
    nonzero = np.array([x.all_nonzero for x in rows]) if any(x.nonzero is not None for x in rows) else None
    vertices = np.array([x.all_vertices for x in rows]) if any(x.vertices is not None for x in rows) else None
    return Entries.floats(shape, nonzero, vertices)


def _while_loop(
    graph: Dependence, operands: list[Entries], *, test: ArrayGraph, body: ArrayGraph, constants: int
) -> list[Entries]:
    fixed, carry, before, trips = operands[:constants], operands[constants:], graph.edge_count, 0
    while (goes_on := _run(graph, test, [*fixed, *carry])[0].value) is not None:
        if not goes_on:
            return carry
        carry, trips = _run(graph, body, [*fixed, *carry]), trips + 1
        if _is_too_long(body, trips, (graph.edge_count - before) // trips, [*fixed, *carry]):
            break
    return _any_trips(graph, body, fixed, carry, [])


def _is_too_long(body: ArrayGraph, trips: int, edges_a_trip: int, arrays: Sequence[Entries]) -> bool:
    """Never if each trip works on a small part of its arrays, since only the index tells those parts apart."""
    largest = max([math.prod(x.shape) for x in arrays if x.vertices is not None], default=0)
    is_whole = max(edges_a_trip, _NODE_WORK) >= largest
    return is_whole and trips * (edges_a_trip + _NODE_WORK * len(body.nodes)) > _MOST_WORK


def _any_trips(
    graph: Dependence, body: ArrayGraph, fixed: list[Entries], start: list[Entries], row: list[Entries]
) -> list[Entries]:
    """The results of one trip that stands for all: its carry depends on the first, and by a cycle on the next."""
    flags = reached_in_loop(body, [x.vertices is not None for x in (*fixed, *start, *row)], len(fixed), len(start))
    carry = [
        Entries(x.shape, vertices=graph.new(x.shape) if flag and type.inexact else None)
        for x, flag, type in zip(start, flags[len(fixed) :], body.output_types)
    ]
    results = _run(graph, body, [*fixed, *carry, *row])
    for x, first, following in zip(carry, start, results):
        if x.vertices is not None:
            graph.link(x.vertices, first.all_vertices)
            graph.link(x.vertices, following.all_vertices)
    return [*carry, *results[len(carry) :]]


def _with_size(graph: Dependence, operands: list[Entries], *, body: ArrayGraph, name: str) -> list[Entries] | None:
    size, *given = operands
    if size.value is not None:
        return _run(graph, graph_with_sizes(body, {name: max(int(size.value), 0)}), given)
    return _run(graph, body, given) if all(only_counts_steps(body, node, name) for node in body.nodes) else None


_CONTROL: dict[Any, Callable[..., list[Entries] | None]] = {
    switch: _switch,
    scan: _scan,
    while_loop: _while_loop,
    with_size: _with_size,
    checkpoint_call: lambda graph, operands, *, body, repeats: _run(graph, body, operands),
}
