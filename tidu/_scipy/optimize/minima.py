"""`minimize` and `minimize_scalar`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import optimize

from tidu._scipy.callbacks import SCALAR, recorded
from tidu._scipy.optimize.solving import run, type_of_guess, with_functions
from tidu._scipy.optimize.stationarity import Constraints, Limits, minimum
from tidu._scipy.results import Result
from tidu._scipy.serving import serves, unsupported
from tidu._tracing.array.traced_array import asarray
from tidu._transforms.reverse import grad
from tidu_rules.derived_rules import conform
from tidu_rules.types import ArrayType

# SciPy warns that these cannot heed bounds, or constraints, and goes on without them.
_UNBOUNDED = {"cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"}
_CONSTRAINED = {"", "cobyla", "cobyqa", "slsqp", "trust-constr"}


@serves(optimize.minimize)
def _minimize(routine: Any, **arguments: Any) -> Any:
    type, method = type_of_guess(arguments["x0"], flat=True), str(arguments["method"] or "").lower()
    if callable(arguments["hessp"]):
        arguments["hessp"] = recorded(routine, arguments["hessp"], [type, type], arguments["args"])
    objective = with_functions(routine, arguments, type, "fun", "jac", "hess")
    bounds = None if arguments["bounds"] is None else _limits(arguments["bounds"], type)
    if bounds is not None:
        arguments["bounds"] = np.stack(bounds, axis=1)
    arguments["constraints"], constraints = _constraints(arguments["constraints"], type)
    found = run(routine, arguments, type, prepare=_with_constraint_objects)
    x = minimum(
        found, objective, None if method in _UNBOUNDED else bounds, constraints if method in _CONSTRAINED else None
    )

    def value(x: Any) -> Any:
        return np.sum(objective(x)).astype(float)

    slope = {"grad" if method == "trust-constr" else "jac": lambda: grad(value)(x)}
    return Result(routine, {"x": x, **found.report}, fun=lambda: value(x), **slope)


@serves(optimize.minimize_scalar)
def _minimize_scalar(routine: Any, **arguments: Any) -> Any:
    objective = with_functions(routine, arguments, SCALAR, "fun")
    found = run(routine, arguments, SCALAR)
    x = minimum(found, objective, None if arguments["bounds"] is None else Limits(*arguments["bounds"]))
    return Result(routine, {"x": x, **found.report}, fun=lambda: objective(x))


@serves(optimize.fmin, optimize.fmin_bfgs, optimize.fmin_cg, optimize.fminbound, optimize.brent, optimize.golden)
def _point_alone(routine: Any, **arguments: Any) -> Any:
    """The older routines. They do not say whether they converged, so the point has to show it."""
    for name in ("full_output", "retall"):
        if arguments.get(name):
            raise unsupported(routine, f"the argument `{name}`")
    type = type_of_guess(arguments["x0"], flat=True) if "x0" in arguments else SCALAR
    objective = with_functions(
        routine, arguments, type, *[name for name in ("f", "func", "fprime") if name in arguments]
    )
    bounds = Limits(arguments["x1"], arguments["x2"]) if "x1" in arguments else None
    return minimum(run(routine, arguments, type, lambda x: {"x": x}), objective, bounds)


def _limits(bounds: Any, type: ArrayType) -> Limits:
    if isinstance(bounds, optimize.Bounds):
        if np.any(bounds.keep_feasible):
            raise unsupported(optimize.minimize, "`keep_feasible`")
        sides: Iterable[Any] = bounds.lb, bounds.ub
    else:
        sides = [[end if pair[side] is None else pair[side] for pair in bounds] for side, end in enumerate(Limits())]
    return Limits(*[conform(asarray(side), type) for side in sides])


def _constraints(given: Any, type: ArrayType) -> tuple[list[Any], Constraints | None]:
    """The fields of each constraint, and all of them as one function."""
    listed = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    if not listed:
        return [], None
    for_scipy, functions, limits = zip(*[_constraint(each, type) for each in listed])

    def joined(x: Any) -> Any:
        return np.concatenate([np.ravel(function(x)) for function in functions])

    sizes = [function.graph.output_types[0].size for function in functions]
    sides = [[np.broadcast_to(asarray(end), (size,)) for end, size in zip(side, sizes)] for side in zip(*limits)]
    return list(for_scipy), Constraints(joined, Limits(*map(np.concatenate, sides)))


def _constraint(given: Any, type: ArrayType) -> tuple[Any, Any, Limits]:
    def record(function: Callable[..., Any], *types: ArrayType, args: Any = ()) -> Any:
        return recorded(optimize.minimize, function, [type, *types], tuple(args)) if callable(function) else function

    if isinstance(given, dict):
        functions = {key: record(given[key], args=given.get("args", ())) for key in ("fun", "jac") if key in given}
        limits = Limits(0.0, 0.0 if given["type"].lower() == "eq" else np.inf)
        return {"type": given["type"], **functions}, functions["fun"], limits
    limits = Limits(given.lb, given.ub)
    if isinstance(given, optimize.LinearConstraint):
        return dict(vars(given)), record(lambda x: given.A @ x), limits
    function = record(given.fun)
    multipliers = ArrayType((function.graph.output_types[0].size,), float)
    fields = vars(given) | {"fun": function, "jac": record(given.jac), "hess": record(given.hess, multipliers)}
    return fields, function, limits


def _with_constraint_objects(arguments: dict[str, Any]) -> dict[str, Any]:
    def rebuilt(fields: dict[str, Any]) -> Any:
        kind: Any = (
            dict if "type" in fields else optimize.LinearConstraint if "A" in fields else optimize.NonlinearConstraint
        )
        return kind(**fields)

    return arguments | {"constraints": list(map(rebuilt, arguments["constraints"]))}
