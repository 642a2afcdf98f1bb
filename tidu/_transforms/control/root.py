"""Marks values as a root of a residual, which gives them their derivatives by the implicit function theorem.

The operands are `(*parameters, *root)`, which `residual` takes, and the results are the root again. All lead with
`batch_rank` axes, along which the problems are independent.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tidu._tracing.array.operands import as_value, as_values, cast, or_zeros
from tidu._tracing.array.traced_array import TracedArray, as_arrays
from tidu._tracing.record.replay import replay
from tidu._transforms.batcher import vmap_values, with_batch
from tidu.ad._forward import jvp_values
from tidu.ad._support import SupportTracer
from tidu.ad._tape import linearize_values
from tidu_rules.builder import apply
from tidu_rules.built_in import with_leading_batch
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import presence, present, spread
from tidu_rules.primitive import Primitive
from tidu_rules.primitives.conversion import make_complex
from tidu_rules.primitives.sources import iota
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, type_of


def _root_of(*operands: Any, residual: ArrayGraph, parameters: int, batch_rank: int) -> tuple[Any, ...]:
    return operands[parameters:]


# Not a built-in, which must have its own derivative everywhere: this has the solver's, and only at a root.
root = Primitive("root", _root_of, _root_of)
root.def_lowering(_root_of)


@root.def_batch
def _(values: Any, axes: Any, *, batch_rank: int, **params: Any) -> tuple[list[Any], list[int]]:
    results = root(*with_leading_batch(values, axes), batch_rank=batch_rank + 1, **params)
    return list(results), [0] * len(results)


@root.def_jvp
def _(
    builder: Any, primals: Any, outputs: Any, tangents: Any, *, residual: ArrayGraph, parameters: int, batch_rank: int
) -> list[Any]:
    """The rule reads the root from the outputs, which have derivatives of their own, so it holds to every order."""
    moving = presence(tangents[:parameters])
    if not any(moving):
        return [None] * len(outputs)

    def slopes(rank: int, *given: Value) -> list[Value]:
        if not rank:
            point, directions = given[: len(primals)], spread(given[len(primals) :], moving)
            return _root_tangents(residual, point[:parameters], point[parameters:], directions)
        size, every = given[0].shape[0], [True] * len(given)
        return with_batch(*vmap_values(partial(slopes, rank - 1), given, every, size), every, size)

    return as_arrays(slopes(batch_rank, *as_values([*primals[:parameters], *outputs, *present(tangents[:parameters])])))


def _root_tangents(
    residual: ArrayGraph, parameters: Sequence[Value], solution: Sequence[Value], tangents: Sequence[Any]
) -> list[Value]:
    """Solves (∂residual/∂root) d_root = -(∂residual/∂parameters) d_parameters, with the matrix written out."""
    types, point = list(map(type_of, solution)), _as_vector(solution)

    def equations(vector: Value, *given: Value) -> list[Value]:
        return [_as_vector(replay(residual, [*given, *_from_vector(vector, types)]))]

    (values,), (drift,) = jvp_values(partial(equations, point), parameters, tangents)
    if drift is None:
        return or_zeros([None] * len(types), types)
    tape = linearize_values("custom_root", lambda vector: equations(vector, *parameters), [point])[1]

    def row(unit: Value) -> list[Value]:
        with SupportTracer("custom_root") as tracer:
            slopes = tape.pull_back([tracer.follow(cast(unit, values.dtype), unit)])
        return list(map(tracer.release, or_zeros(slopes, [type_of(point)])))

    size = point.shape[0]
    positions = TracedArray(apply(iota.bind(size=size), ())[0])
    identity = as_value(positions[:, None] == positions)
    (matrix,) = with_batch(*vmap_values(row, [identity], [True], size), [True], size)
    return _from_vector(as_value(-_solved(*as_arrays([matrix, drift, values]))), types)


def _solved(matrix: Any, drift: Any, residual: Any) -> Any:
    """`solve(matrix, drift)`. The equations that are not finite spoil only their own unknowns, if no others have those.

    These get NaN by a product, so that it reaches the parameters only if one of them is used.
    """
    rows = ~(np.isfinite(residual) & np.all(np.isfinite(matrix), axis=1))
    columns = np.any(rows[:, None] & (matrix != 0), axis=0)
    is_apart = (np.sum(rows) == np.sum(columns)) & ~np.any(~rows[:, None] & columns & (matrix != 0))
    rows, columns = rows | ~is_apart, columns | ~is_apart
    stand_in = columns & (np.cumsum(rows)[:, None] == np.cumsum(columns))
    solution = np.linalg.solve(np.where(rows[:, None], stand_in, matrix), np.where(rows, 0, drift))
    return np.where(columns, np.sum(np.where(rows, drift, 0)) * np.nan, solution)


def real_entries(type: ArrayType) -> Any:
    return type.size * (2 if type.dtype.kind == "c" else 1)


def _as_vector(values: Sequence[Value]) -> Value:
    """A complex number counts as two real ones, so a residual need not be holomorphic."""
    parts = [part for x in as_arrays(values) for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
    return as_value(np.concatenate([np.reshape(part, (part.size,)) for part in parts]))


def _from_vector(vector: Value, types: Sequence[ArrayType]) -> list[Value]:
    array, start, results = TracedArray(vector), 0, []
    for type in types:
        entries = array[start : (start := start + real_entries(type))]
        if type.dtype.kind == "c":
            entries = make_complex(entries[: type.size], entries[type.size :])
        results.append(np.reshape(entries, type.shape).astype(type.dtype))
    return as_values(results)
