"""`solve_ivp` and `odeint`: their arguments, and their results in SciPy's forms."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate

from tidu._scipy.callbacks import SCALAR, Recorded, recorded, traced
from tidu._scipy.integrate.events import MOST_OCCURRENCES, Event, Log
from tidu._scipy.integrate.methods import METHODS, Rosenbrock
from tidu._scipy.integrate.reached import Reached
from tidu._scipy.integrate.stepping import Problem
from tidu._scipy.integrate.systems import Solution, System, solved, steps_of
from tidu._scipy.results import NO_MESSAGE, Result
from tidu._scipy.serving import public_name, serves, unsupported
from tidu._tracing.array.operands import as_value, as_values
from tidu._tracing.array.traced_array import as_arrays, asarray
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.scalars import require
from tidu_rules.derived_rules import conform
from tidu_rules.errors import Error, ShapeError, located
from tidu_rules.primitives.conversion import make_complex
from tidu_rules.scope import SCOPE
from tidu_rules.types import ArrayType
from tidu_rules.values import known_value

_MESSAGES = {
    -1: integrate.OdeSolver.TOO_SMALL_STEP,
    0: "The solver successfully reached the end of the integration interval.",
    1: "A termination event occurred.",
}
_ODEINT_TOLERANCE, _ODEINT_STEPS = 1.49012e-8, 500
# `mxstep` counts LSODA's steps, not tidu's. With this many attempts for each, only a solve that is stuck runs out.
_ATTEMPTS_FOR_A_STEP = 100
_JACOBIAN_HINTS = ("jac", "jac_sparsity", "lband", "uband")  # the exact Jacobian comes from the rate's graph


@dataclass(frozen=True)
class _States:
    """The solver's states are real vectors, and hold a complex one as its two parts."""

    routine: Any
    type: ArrayType

    @classmethod
    def like(cls, routine: Any, y0: Any) -> _States:
        if y0.ndim != 1:
            raise ShapeError(f"{public_name(routine)} takes a vector as y0, and was given one of shape {y0.shape}.")
        return cls(routine, ArrayType(y0.shape, complex if y0.dtype.kind == "c" else float))

    def packed(self, y: Any) -> Any:
        y = conform(asarray(y), self.type)
        return np.concatenate([y.real, y.imag]) if self.type.dtype.kind == "c" else y

    def unpacked(self, rows: Any) -> Any:
        return make_complex(*np.split(asarray(rows), 2, axis=-1)) if self.type.dtype.kind == "c" else asarray(rows)

    def recorded(self, function: Callable[..., Any], args: Any, finish: Callable[[Any], Any]) -> Recorded:
        """`finish(function(t, y, *args))`, as a function of the solver's states."""
        own = recorded(self.routine, function, [SCALAR, self.type], tuple(args))
        packed = ArrayType((self.type.size * (1 + (self.type.dtype.kind == "c")),), float)
        return Recorded(*traced(lambda t, y: [finish(own(t, self.unpacked(y)))], [SCALAR, packed]))

    def rate(self, function: Callable[..., Any], args: Any) -> Recorded:
        return self.recorded(function, args, lambda rate: self.packed(np.ravel(rate)))

    def problem(
        self,
        t0: Any,
        y0: Any,
        t1: Any,
        rtol: Any,
        atol: Any,
        max_step: Any,
        first_step: Any,
        most_attempts: float = np.inf,
    ) -> Problem:
        t0, t1, rtol, atol, max_step, first_step = (
            asarray(x).astype(float) for x in (t0, t1, rtol, atol, max_step, first_step)
        )
        atol = require(atol, np.any(atol < 0), ValueError("`atol` must be positive."))
        max_step = require(max_step, max_step <= 0, ValueError("`max_step` must be positive."))
        rtol, atol = (self.packed(x + x * 1j if self.type.dtype.kind == "c" else x) for x in (rtol, atol))
        rtol = np.maximum(rtol, 100 * np.finfo(float).eps)
        return Problem([], t0, self.packed(y0), t1, rtol, atol, max_step, first_step, np.float64(most_attempts))


def _known(x: Any) -> Any:
    return known_value(as_value(x))


@serves(integrate.solve_ivp)
def _solve_ivp(
    routine: Any,
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any,
    t_eval: Any,
    dense_output: bool,
    events: Any,
    vectorized: bool,
    args: Any,
    options: dict[str, Any],
) -> Result:
    name = next((name for name in METHODS if method in (name, getattr(integrate, name))), None)
    if name is None:
        raise unsupported(routine, f"method={method!r}")
    settings = {"rtol": 1e-3, "atol": 1e-6, "max_step": np.inf, "first_step": 0.0}
    if others := options.keys() - {*settings, *_JACOBIAN_HINTS}:
        raise unsupported(routine, f"the option `{min(others)}`")
    settings |= {key: value for key, value in options.items() if key in settings and value is not None}
    states, (t0, t1), args = _States.like(routine, asarray(y0)), t_span, () if args is None else args
    y0 = require(asarray(y0), ~np.all(np.isfinite(asarray(y0))), ValueError("All components of `y0` must be finite."))
    problem = states.problem(t0, y0, t1, **settings)

    function = (lambda t, y, *rest: followed(fun)(t, y[:, None], *rest)) if vectorized else fun
    listed = [] if events is None else [events] if callable(events) else events
    system = System(METHODS[name], states.rate(function, args), [_event(states, each, args) for each in listed])
    if t_eval is None:
        solution, t, y = _at_steps(system, problem)
    else:
        solution, t, y = _at_times(system, problem, _checked_times(problem, asarray(t_eval)))

    status, attempts = asarray(solution.status), asarray(solution.attempts)
    fields = {
        "message": NO_MESSAGE if _known(status) is None else _MESSAGES[int(status)],
        "success": status >= 0,
        "status": status,
        "sol": _DenseOutput(states, system, problem, asarray(solution.end)) if dense_output else None,
        "t_events": None,
        "y_events": None,
        "nfev": 2 + system.method.evaluations * attempts,
        **dict.fromkeys(["njev", "nlu"], attempts * isinstance(system.method, Rosenbrock)),
    }
    if events is not None:
        logs, rows = solution.occurrences, map(states.unpacked, solution.y_events)
        fields["t_events"] = [_first(log.count, asarray(log.times)) for log in logs]
        fields["y_events"] = [_first(log.count, y_event) for log, y_event in zip(logs, rows)]
    y = states.unpacked(y)
    if t_eval is None and _known(status) is None:
        return Result(routine, {"t": Reached(t, 0, None), "y": Reached(y.T, 1, None), **fields})
    count = len(t) if t_eval is None else np.sum(problem.sense * (t - solution.end) <= 0)
    if _known(count) is not None or any(event.terminal for event in system.events):
        return Result(routine, {"t": _first(count, t), "y": _first(count, y).T, **fields})
    # Checked when read, so that code which looks at `success` first never meets the error.
    error = Error("solve_ivp failed before the last of t_eval, and compiled code cannot shorten its result.")
    return Result(
        routine, fields, t=lambda: require(t, count < len(t), error), y=lambda: require(y, count < len(t), error).T
    )


def _at_times(system: System, problem: Problem, times: Any) -> tuple[Solution, Any, Any]:
    solution = solved(system, problem, times)
    return solution, times.copy(), asarray(solution.y)[:-1]


def _at_steps(system: System, problem: Problem) -> tuple[Solution, Any, Any]:
    """At the end of each step if the values are known, and otherwise at the two ends of the solution."""
    captured = [
        value for function in (system.rate, *[e.function for e in system.events]) for value in function.captured
    ]
    is_known = all(known_value(value) is not None for value in (*captured, *as_values(problem[1:])))
    steps = steps_of(system, problem) if is_known and not SCOPE.get().staging else Log(np.zeros(0), 1)  # type: ignore[union-attr]
    times, count = np.concatenate([problem.t0[None], steps.times]), max(int(steps.count), 1)
    solution = solved(system, problem, times)
    y = asarray(solution.y)
    return solution, np.append(times[:count], solution.end), np.concatenate([y[:count], y[-1:]])


def _checked_times(problem: Problem, times: Any) -> Any:
    if times.ndim != 1:
        raise ShapeError("`t_eval` must be 1-dimensional.")
    is_outside = np.any((problem.sense * (times - problem.t0) < 0) | (problem.sense * (times - problem.t1) > 0))
    times = require(times, is_outside, ValueError("Values in `t_eval` are not within `t_span`."))
    is_unsorted = np.any(problem.sense * np.diff(times) <= 0) & (problem.t0 != problem.t1)
    return require(times, is_unsorted, ValueError("Values in `t_eval` are not properly sorted.")).astype(float)


def _first(count: Any, rows: Any) -> Any:
    """The first `count` of `rows`: an array if the count is known, and otherwise a `Reached`."""
    if (known := _known(count)) is None:
        return Reached(rows, 0, asarray(count))
    if known > len(rows):
        raise Error(f"an event of solve_ivp happened {known} times, and tidu keeps only {MOST_OCCURRENCES}.")
    return rows[: int(known)]


@dataclass(frozen=True, eq=False)
class _DenseOutput:
    """Each call solves again, by the same steps, and so needs no memory for those that it does not ask about."""

    states: _States
    system: System
    problem: Problem
    end: Any

    def __call__(self, t: Any) -> Any:
        times = asarray(t).astype(float)
        if times.ndim > 1:
            raise ShapeError("`t` must be a float or a 1-D array.")
        y = self.states.unpacked(_at_times(self.system, self.problem, np.atleast_1d(times))[2])
        return y.T if times.ndim else y[0]

    @property
    def t_min(self) -> Any:
        return np.minimum(self.problem.t0, self.end)

    @property
    def t_max(self) -> Any:
        return np.maximum(self.problem.t0, self.end)

    def _traced_parts(self) -> list[Any]:
        return [self.end, *as_arrays(self.system.rate.captured), *self.problem]


@serves(integrate.odeint, hints=["Dfun", "col_deriv", "ml", "mu", "mxhnil", "mxordn", "mxords"])
def _odeint(
    routine: Any,
    func: Any,
    y0: Any,
    t: Any,
    args: Any,
    rtol: Any,
    atol: Any,
    h0: Any,
    hmax: Any,
    mxstep: int,
    tfirst: bool,
) -> Any:
    y0, times = np.atleast_1d(asarray(y0)), asarray(t).astype(float)
    if y0.dtype.kind == "c":
        raise unsupported(routine, "a complex `y0`")
    is_unsorted = np.any(np.diff(times) < 0) & np.any(np.diff(times) > 0)
    times, states = (
        require(times, is_unsorted, ValueError("The values in t must be monotonic.")),
        _States.like(routine, y0),
    )
    most = _ATTEMPTS_FOR_A_STEP * (mxstep or _ODEINT_STEPS)
    rtol, atol = (_ODEINT_TOLERANCE if tolerance is None else tolerance for tolerance in (rtol, atol))
    problem = states.problem(
        times[0], y0, times[-1], rtol, atol, np.where(asarray(hmax) > 0, hmax, np.inf), abs(h0), most
    )
    rate = states.rate(func if tfirst else lambda t, y, *rest: followed(func)(y, t, *rest), args)
    solution, _, y = _at_times(System(METHODS["LSODA"], rate), problem, times)
    has_failed, message = (
        asarray(solution.status) < 0,
        "odeint failed: its steps became too short, or more than `mxstep` allows.",
    )
    if _known(has_failed) is None:  # compiled code issues no warnings
        return require(y, has_failed, Error(message))
    if has_failed:
        warnings.warn(located(message), integrate.ODEintWarning, stacklevel=2)
    return np.where((problem.sense * (times - solution.end) > 0)[:, None], np.nan, y)


def _event(states: _States, function: Any, args: Any) -> Event:
    level = states.recorded(function, args, lambda level: np.reshape(level, ()).astype(float))
    return Event(level, int(getattr(function, "terminal", 0) or 0), float(getattr(function, "direction", 0)))
