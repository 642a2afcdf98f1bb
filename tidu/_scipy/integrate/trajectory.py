"""The solution of an ODE as a primitive, since its derivative takes other steps than it does."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tidu._compiler.jit.jitted import jit
from tidu._scipy.callbacks import FLAG, INTEGER, SCALAR
from tidu._scipy.integrate.jumps import direction
from tidu._scipy.integrate.methods import Method
from tidu._scipy.integrate.stepping import Piece, Problem, Solver
from tidu._tracing.array.operands import as_values
from tidu._tracing.array.traced_array import as_arrays
from tidu._transforms.reverse import stop_gradient
from tidu.ad._forward import jvp_values
from tidu_rules.derived_rules import conform
from tidu_rules.errors import Error
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import present
from tidu_rules.primitive import Primitive
from tidu_rules.primitives.checks import Failure, unless
from tidu_rules.types import ArrayType

_SETTINGS = len(Problem._fields) - 1  # the operands that follow the parameters
# For a derivative. At a looser tolerance a step may pass over a steep switch, which is a narrow spike to the probe.
_LOOSEST_RTOL = 1e-6


class Trajectory(NamedTuple):
    pieces: Piece  # one for each time
    reached: Any  # the time at which the solver stopped
    attempts: Any
    has_failed: Any


def trajectory(solver: Solver, times: Any) -> Trajectory:
    """`times` lie within the span, in any order. Those that the solver does not reach get its last piece."""
    parameters, *settings = solver.problem
    times = stop_gradient(times)
    order = np.argsort(stop_gradient(solver.problem.sense) * times)
    failures = tuple(Failure(Error(f"this ODE has no derivative that tidu can give: {why}"), None) for why in _REASONS)
    series, *report = _trajectory(
        times[order], *parameters, *settings, method=solver.method, graph=solver.graph, failures=failures
    )
    return Trajectory(Piece(times, np.ones_like(times), series[np.argsort(order)]), *report)


_REASONS = (
    "the solver failed before it reached this time.",
    "its rate has a jump that moves with what is being differentiated. End the solve there, by t_span or a terminal "
    "event, and start another.",
)


def _solver(operands: Sequence[Any], method: Method, graph: ArrayGraph, directions: Any = None) -> Solver:
    return Solver(method, graph, Problem(list(operands[:-_SETTINGS]), *operands[-_SETTINGS:]), directions)


def _solved(times: Any, *operands: Any, method: Method, graph: ArrayGraph, failures: Any = None) -> tuple[Any, ...]:
    states = _solver(operands, method, graph).pieces(times)
    return states.piece.around(times), states.t[-1], states.progress.attempts[-1], states.progress.has_failed[-1]


@functools.lru_cache(maxsize=16)
def _compiled(method: Method, graph: ArrayGraph) -> Any:
    return jit(functools.partial(_solved, method=method, graph=graph))


def _infer(times: ArrayType, *types: ArrayType, method: Method, graph: ArrayGraph, **_: Any) -> tuple[ArrayType, ...]:
    return times.with_shape((*times.shape, method.degree + 1, *graph.output_types[0].shape)), SCALAR, INTEGER, FLAG


# The solution's power series at each time, which means the same whatever the steps were, and how the solver fared.
_trajectory = Primitive(
    "trajectory", lambda *operands, method, graph, failures: _compiled(method, graph)(*operands), _infer
)
_trajectory.def_lowering(_solved)


@_trajectory.def_jvp
def _(
    builder: Any, primals: Any, outputs: Any, tangents: Any, *, method: Method, graph: ArrayGraph, failures: Any
) -> Any:
    times, operands, moves = stop_gradient(primals[0]), primals[1:], tangents[1:]
    directions = [
        None if t is None else direction(stop_gradient(x), i) for i, (x, t) in enumerate(zip(operands, moves))
    ]
    along = _solver(directions, method, graph).problem

    def solved(*values: Any) -> list[Any]:
        solver = _solver(as_arrays(values), method, graph, along.parameters)
        rtol, atol = stop_gradient((solver.problem.rtol, solver.problem.atol))
        factor = np.minimum(_LOOSEST_RTOL / rtol, 1)
        solver = solver._replace(problem=solver.problem._replace(rtol=factor * rtol, atol=factor * atol))
        states = solver.pieces(times, along.y0)
        return as_values([states.piece.around(times), states.progress.has_failed, states.progress.has_jumped])

    results, derivatives = jvp_values(solved, as_values(operands), as_values(moves))
    (_, *faults), (slopes, *_) = as_arrays(results), as_arrays(derivatives)
    for fault, failure in zip(faults, failures):
        slopes = unless(fault[:, None, None], 0 if slopes is None else slopes, present(moves), failure)
    return [conform(slopes, outputs[0]), None, None, None]
