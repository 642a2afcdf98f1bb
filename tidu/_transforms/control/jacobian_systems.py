"""Solves the linear system of a root's derivative, in the way that suits its Jacobian.

Each function takes `equations`, a graph from `(*parameters, unknowns)` to as many residuals, all as one real vector.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidu._tracing.array.operands import as_value, as_values, cast, or_zeros, zeros
from tidu._tracing.array.traced_array import TracedArray, as_arrays
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu._transforms.batcher import vmap_values, with_batch
from tidu._transforms.control.scan import scan_values
from tidu.ad._forward import jvp_graph
from tidu.ad._support import SupportTracer
from tidu.ad._tape import linearize_values
from tidu_rules.builder import apply
from tidu_rules.built_in import Elementwise
from tidu_rules.costs import estimate
from tidu_rules.higher_order import Sealed
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import presence
from tidu_rules.primitives.conversion import stop_gradient
from tidu_rules.primitives.shapes import reshape
from tidu_rules.primitives.sources import iota
from tidu_rules.sizes import Dim
from tidu_rules.values import Value, type_of

# From a function that multiplies a vector by the matrix, and a vector, to the solution.
LinearSolver: TypeAlias = Callable[[Callable[[Value], Value], Value], Value]

_MOST_DENSE_UNKNOWNS = 256
_ENTRIES_AT_ONCE = 1 << 17  # in one array of a batch of products: a megabyte, which stays in cache


class Jacobian(NamedTuple):
    solve: Callable[[Value], Value]  # differentiable in the vector, and in where the Jacobian was taken
    is_cheap: bool = True  # whether the further solves that test the root cost little
    is_singular: Any = False


def jacobian_at(equations: ArrayGraph, operands: Sequence[Value], solver: LinearSolver | None) -> Jacobian:
    (*parameters, point), (residuals,) = operands, as_arrays(replay(equations, operands))

    def times(vector: Value) -> list[Value]:
        return or_zeros(jvp_graph(equations, *operands, *[None] * len(parameters), vector)[1:], [type_of(vector)])

    if solver is None and is_diagonal(equations):
        (diagonal,) = as_arrays(times(as_value(np.ones_like(TracedArray(point)))))
        return Jacobian(lambda b: as_value(TracedArray(b) / np.where(np.isfinite(residuals), diagonal, np.nan)))
    if solver is None and (type(point.shape[0]) is not int or point.shape[0] <= _MOST_DENSE_UNKNOWNS):
        return _dense(_written_out(equations, parameters, point), residuals)
    product, constants = trace("custom_root", times, [type_of(point)])
    return Jacobian(lambda b: apply(implicit_solve.bind(product=product, solver=solver), [*constants, b])[0], False)


def is_diagonal(equations: ArrayGraph) -> bool:
    """Whether each unknown reaches only the residual at its own position."""
    reached, size = {equations.inputs[-1]}, equations.input_types[-1].size
    for node in equations.nodes:
        if not reached.isdisjoint(node.inputs):
            primitive = node.operation.primitive
            if not (isinstance(primitive, Elementwise) or primitive is reshape) or node.type.size != size:
                return size == 1
            reached.update(node.outputs)
    return True


def _products_at_once(graph: ArrayGraph) -> int:
    return max(1, _ENTRIES_AT_ONCE // max(1, *[estimate(type.size) for type in graph.types]))


def _identity(size: Dim) -> Any:
    positions = TracedArray(apply(iota.bind(size=size), ())[0])
    return positions[:, None] == positions


def _written_out(equations: ArrayGraph, parameters: Sequence[Value], point: Value) -> Any:
    tape = linearize_values("custom_root", lambda vector: replay(equations, [*parameters, vector]), [point])[1]

    def row(unit: Value) -> list[Value]:
        with SupportTracer("custom_root") as tracer:
            slopes = tape.pull_back([tracer.follow(cast(unit, point.dtype), unit)])
        return list(map(tracer.release, or_zeros(slopes, [type_of(point)])))

    size = point.shape[0]
    identity = as_value(_identity(size))
    if estimate(size) > 8 * _products_at_once(equations):  # each row would hold all the residual's arrays at once
        return TracedArray(scan_values(lambda _, unit: ([], row(*unit)), [], [identity], size)[1][0])
    return TracedArray(with_batch(*vmap_values(row, [identity], [True], size), [True], size)[0])


def _dense(matrix: Any, residuals: Any) -> Jacobian:
    """Equations that are not finite spoil only their own unknowns, if no other equation has those, and otherwise all.

    `rows` and `columns` mark what is spoiled, and an identity stands in for that block. Those unknowns get their NaN by
    a product, so that in reverse mode it reaches the parameters only if one of them is used.
    """
    rows = ~(np.isfinite(residuals) & np.all(np.isfinite(matrix), axis=1))
    columns = np.any(rows[:, None] & (matrix != 0), axis=0)
    is_apart = (np.sum(rows) == np.sum(columns)) & ~np.any(~rows[:, None] & columns & (matrix != 0))
    rows, columns = rows | ~is_apart, columns | ~is_apart
    stand_in = columns & (np.cumsum(rows)[:, None] == np.cumsum(columns))
    matrix = np.where(rows[:, None], stand_in, matrix)
    is_singular = np.linalg.slogdet(stop_gradient(matrix))[0] == 0
    matrix = np.where(is_singular, _identity(matrix.shape[0]), matrix)

    def solve(vector: Value) -> Value:
        b = TracedArray(vector)
        solution = np.linalg.solve(matrix, np.where(rows, 0, b))
        return as_value(np.where(columns, np.sum(np.where(rows, b, 0)) * np.nan, solution))

    return Jacobian(solve, is_singular=is_singular)


def transposed_product(product: ArrayGraph) -> ArrayGraph:
    """For a graph that multiplies its last input by a square matrix."""

    def transposed_times(*operands: Value) -> list[Value]:
        *constants, vector = operands
        tape = linearize_values("custom_root", lambda x: replay(product, [*constants, x]), [vector])[1]
        return or_zeros(tape.pull_back([vector]), [type_of(vector)])

    return trace("custom_root", transposed_times, product.input_types).graph


def _implicit_solve(*operands: Any, product: ArrayGraph, solver: LinearSolver | None) -> Any:
    *constants, b = operands
    if solver is not None:
        return solver(lambda vector: replay(product, [*constants, vector])[0], b)
    from tidu._transforms.control.large_systems import solve_by_products  # which imports SciPy

    rows, at_once = b.reshape(-1, b.shape[-1]), _products_at_once(product)
    return solve_by_products(lambda vector: replay(product, [*constants, vector]), rows, at_once).reshape(b.shape)


# From `(*constants, b)` to the `x` for which `product(*constants, x)` is `b`. Without a `solver`, `b` may be a batch.
implicit_solve = Sealed("implicit_solve", _implicit_solve, lambda *types, product, solver: types[-1])


@implicit_solve.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, product: ArrayGraph, solver: Any) -> list[Any]:
    (*constants, _), (*d_constants, db), (x,) = as_values(primals), tangents, outputs

    def change_at(vector: Value) -> list[Any]:
        return jvp_graph(product, *constants, vector, *as_values(d_constants), None)[1:]

    def moved(vector: Value) -> list[Value]:
        if vector.ndim == 1:
            return or_zeros(change_at(vector), [type_of(vector)])
        return with_batch(*vmap_values(moved, [vector], [True], vector.shape[0]), [True], vector.shape[0])

    if any(presence(d_constants)) and any(presence(change_at(zeros(product.input_types[-1])))):
        change = TracedArray(moved(as_value(x))[0])
        db = -change if db is None else db - change
    return [None if db is None else implicit_solve(*primals[:-1], db, product=product, solver=solver)]


@implicit_solve.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, product: ArrayGraph, solver: Any) -> list[Any]:
    constants = [x.primal for x in inputs[:-1]]
    solution = implicit_solve(*constants, *cotangents, product=transposed_product(product), solver=solver)
    return [*[None] * len(constants), solution]


@implicit_solve.def_batch
def _(arrays: Any, axes: Any, **params: Any) -> Any:
    """One factorisation serves a batch of right-hand sides."""
    if params["solver"] is not None or any(presence(axes[:-1])):
        return NotImplemented
    return [implicit_solve(*arrays[:-1], np.moveaxis(arrays[-1], axes[-1], 0), **params)], [0]
