"""Marks values as a root of a residual, which gives them their derivatives by the implicit function theorem.

The operands are `(slack, *parameters, *root)`, and the results are the root again. `residual` takes all but the first.
All lead with `batch_rank` axes, along which the problems are independent.

The theorem holds only at a root. So the derivative raises if a Newton step would move any entry by more than `slack`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.array.operands import as_value, as_values, broadcast, cast, or_zeros
from tidu._tracing.array.traced_array import TracedArray, as_arrays
from tidu._tracing.record.recorder import Recording
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu._transforms.batcher import vmap_values, with_batch
from tidu._transforms.control.jacobian_systems import Jacobian, LinearSolver, is_diagonal, jacobian_at
from tidu.ad._forward import jvp_graph
from tidu_rules.builder import apply
from tidu_rules.built_in import with_leading_batch
from tidu_rules.errors import Error
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import presence, present, spread
from tidu_rules.primitive import Primitive
from tidu_rules.primitives.checks import Failure, unless
from tidu_rules.primitives.conversion import make_complex, stop_gradient
from tidu_rules.sizes import same
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, type_of


class Accuracy(NamedTuple):
    """How far each entry may be from the true root: a share of itself, a share of the largest, and a constant."""

    relative: Any = 1e-2
    of_largest: Any = 1e-4
    absolute: Any = 1e-6


def as_root(
    name: str, residual: Recording, solution: Sequence[Value], accuracy: Accuracy, solver: LinearSolver | None = None
) -> Sequence[Value]:
    """`solution`, with the derivatives of a root. It must have none of its own. `name` is of what found it."""
    if not residual.captured:
        return solution
    sizes = np.abs(TracedArray(as_vector(solution)))
    largest = np.max(np.where(np.isfinite(sizes), sizes, 0), initial=0)
    slack = accuracy.relative * sizes + accuracy.of_largest * largest + accuracy.absolute
    message = f"{name} has not converged to a solution that is isolated and smooth, so there is no derivative."
    failure = Failure(Error(message), None)
    operation = root.bind(
        residual=residual.graph, parameters=len(residual.captured), batch_rank=0, solver=solver, failure=failure
    )
    return apply(operation, [as_value(slack), *residual.captured, *solution])


def constant(value: Value) -> Value:
    """`value`, without its derivatives."""
    return apply(stop_gradient.bind(), [value])[0] if isinstance(value, PrimitiveValue) else value


def _root_of(slack: Any, *operands: Any, parameters: int, **_: Any) -> tuple[Any, ...]:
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
    builder: Any, primals: Any, outputs: Any, tangents: Any, *, parameters: int, batch_rank: int, **params: Any
) -> list[Any]:
    """The rule reads the root from the outputs, which have derivatives of their own, so it holds to every order."""
    directions = tangents[1 : 1 + parameters]
    if not any(moving := presence(directions)):
        return [None] * len(outputs)

    def slopes(rank: int, *given: Value) -> list[Value]:
        if not rank:
            slack, *point = given[: len(primals)]
            moves = spread(given[len(primals) :], moving)
            return _root_tangents(slack, point[:parameters], point[parameters:], moves, **params)
        size, every = given[0].shape[0], [True] * len(given)
        return with_batch(*vmap_values(partial(slopes, rank - 1), given, every, size), every, size)

    return as_arrays(slopes(batch_rank, *as_values([*primals[: 1 + parameters], *outputs, *present(directions)])))


def _root_tangents(
    slack: Value,
    parameters: Sequence[Value],
    solution: Sequence[Value],
    tangents: Sequence[Any],
    residual: ArrayGraph,
    solver: LinearSolver | None,
    failure: Failure,
) -> list[Value]:
    """Solves (∂residual/∂root) d_root = -(∂residual/∂parameters) d_parameters."""
    types, operands = list(map(type_of, solution)), [*parameters, as_vector(solution)]

    def on_vectors(*given: Value) -> list[Value]:
        return [cast(as_vector(replay(residual, [*given[:-1], *from_vector(given[-1], types)])), given[-1].dtype)]

    equations = trace("custom_root", on_vectors, map(type_of, operands)).graph
    residuals, drift = jvp_graph(equations, *operands, *tangents, None)
    jacobian = jacobian_at(equations, operands, solver)
    is_far = _is_far(equations, operands, residuals, jacobian, TracedArray(slack))
    slopes = 0 if drift is None else -TracedArray(jacobian.solve(drift))
    slopes = unless(is_far, slopes, as_arrays(present(tangents)), failure)
    return from_vector(broadcast(as_value(slopes), residuals.shape), types)


def _is_far(equations: ArrayGraph, operands: Sequence[Value], residuals: Value, jacobian: Jacobian, slack: Any) -> Any:
    """Whether the point is not an isolated, smooth root. The first sign is a Newton step longer than `slack`.

    At a kink or a pole the step may be short, but the next is over half as long. Beside a curve of roots it is short
    too, but the Jacobian is all but singular, and so changes wholly over the step.
    """

    def newton_step(residuals: Value) -> Any:
        return TracedArray(constant(jacobian.solve(constant(residuals))))

    def change(there: Sequence[Value], vector: Any) -> Any:
        """The relative change of the Jacobian up to `there`, times `vector`. Taken twice, it is free of the units."""
        slopes = jvp_graph(equations, *there, *[None] * len(there[:-1]), as_value(vector))[1:]
        return newton_step(*or_zeros(slopes, [type_of(residuals)])) - vector

    step = newton_step(residuals)
    is_far, is_coupled = np.abs(step) > slack, not is_diagonal(equations)
    if jacobian.is_cheap:
        is_apart = np.abs(step) > slack / 100
        moved = TracedArray(constant(operands[-1])) - np.where(is_far | np.isnan(step), 0, step)
        there = [*map(constant, operands[:-1]), as_value(moved)]
        is_far |= is_apart & (np.abs(newton_step(replay(equations, there)[0])) > np.abs(step) / 2)
        if is_coupled:
            # The cosines are an arbitrary vector, which favours no direction and is the same at each call.
            once = change(there, np.cos(np.cumsum(np.ones_like(step))))
            is_far |= np.abs(change(there, once)) > np.max(np.abs(once), initial=0) / 2
    return np.any(is_far) | jacobian.is_singular if is_coupled else is_far


def real_entries(type: ArrayType) -> Any:
    return type.size * (2 if type.dtype.kind == "c" else 1)


def as_vector(values: Sequence[Value]) -> Value:
    """A complex number counts as two real ones, so a residual need not be holomorphic."""
    parts = [part for x in as_arrays(values) for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
    vectors = [np.reshape(part, (part.size,)) for part in parts]
    return as_value(np.concatenate(vectors) if len(vectors) > 1 else vectors[0])


def from_vector(vector: Value, types: Sequence[ArrayType]) -> list[Value]:
    array, start, results = TracedArray(vector), 0, []
    for type in types:
        stop = start + real_entries(type)
        entries, start = array if same(real_entries(type), array.size) else array[start:stop], stop
        if type.dtype.kind == "c":
            entries = make_complex(entries[: type.size], entries[type.size :])
        results.append(np.reshape(entries, type.shape).astype(type.dtype))
    return as_values(results)
