"""Least squares. The derivatives come from the whole Hessian of the cost, not from Gauss and Newton's part of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from tidu._scipy.callbacks import SCALAR, call, called_back, recorded
from tidu._scipy.optimize.solving import Found, run, type_of_guess, with_functions
from tidu._scipy.optimize.stationarity import Limits, minimum
from tidu._scipy.results import Result, guarded
from tidu._scipy.serving import serves, unsupported
from tidu._tracing.array.traced_array import asarray
from tidu._transforms.jacobians import jacfwd
from tidu._transforms.reverse import grad, stop_gradient
from tidu_rules.types import ArrayType

_LOSSES: dict[str, Callable[[Any], Any]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * z / (np.sqrt(1 + z) + 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _cost(residuals: Callable[[Any], Any], loss: str = "linear", f_scale: Any = 1.0, **_: Any) -> Callable[[Any], Any]:
    return lambda x: np.sum(_LOSSES[loss](np.square(residuals(x) / f_scale))) * f_scale**2 / 2


def _limits(arguments: dict[str, Any]) -> Limits | None:
    """Also leaves the bounds among `arguments` as a pair."""
    given = arguments["bounds"]
    arguments["bounds"] = pair = (given.lb, given.ub) if isinstance(given, optimize.Bounds) else tuple(given)
    is_unbounded = all(type(side) is float and np.isinf(side) for side in pair)
    return None if is_unbounded else Limits(*[asarray(side).astype(float) for side in pair])


@serves(optimize.least_squares)
def _least_squares(routine: Any, args: Any, kwargs: Any, **arguments: Any) -> Any:
    for name in ("fun", "jac"):
        if callable(arguments[name]):
            arguments[name] = partial(arguments[name], **kwargs or {})
    type, arguments["args"] = type_of_guess(arguments["x0"], flat=True), tuple(args)
    function, bounds = with_functions(routine, arguments, type, "fun", "jac"), _limits(arguments)
    found = run(routine, arguments, type)

    def residuals(x: Any) -> Any:
        return np.atleast_1d(function(x))

    cost = _cost(residuals, **arguments)
    x = minimum(found, cost, bounds)
    derived = {"fun": lambda: residuals(x), "cost": lambda: cost(x), "grad": lambda: grad(cost)(x)}
    if arguments["loss"] == "linear":
        derived["jac"] = lambda: jacfwd(residuals)(x)
    return Result(routine, {"x": x, **found.report}, **derived)


@serves(optimize.leastsq)
def _leastsq(routine: Any, **arguments: Any) -> Any:
    if arguments["full_output"]:
        raise unsupported(routine, "the argument `full_output`")
    type = type_of_guess(arguments["x0"], flat=True)
    residuals = with_functions(routine, arguments, type, "func", "Dfun")
    found = run(routine, arguments, type, lambda pair: {"x": pair[0], "status": pair[1], "success": pair[1] <= 4})
    return minimum(found, _cost(residuals), None), found.report["status"]


@serves(optimize.curve_fit)
def _curve_fit(routine: Any, f: Any, xdata: Any, jac: Any, **arguments: Any) -> Any:
    """The covariance has SciPy's value, which rests on finite differences, and the derivatives of the exact one."""
    if arguments["full_output"] or arguments["nan_policy"] == "omit":
        raise unsupported(routine, "`full_output` or nan_policy='omit'")
    p0, sigma, options, bounds = arguments["p0"], arguments["sigma"], arguments["kwargs"], _limits(arguments)
    count = len(_positional(f)) - 1 if p0 is None else asarray(p0).size
    if isinstance(xdata, list | tuple | np.ndarray):
        xdata = asarray(xdata).astype(float)
    ydata = arguments["ydata"] = asarray(arguments["ydata"]).astype(float)
    model = arguments["f"] = recorded(routine, partial(f, xdata), [SCALAR] * count)
    arguments["jac"] = recorded(routine, partial(jac, xdata), [SCALAR] * count) if callable(jac) else jac

    def fit(given: dict[str, Any]) -> Any:
        functions = {name: _taking_data(given[name], count) for name in ("f", "jac") if callable(given[name])}
        return call(routine, given | functions | {"xdata": None})

    def residuals(p: Any) -> Any:
        misfit = model(*p) - ydata
        if sigma is None or asarray(sigma).ndim < 2:
            return misfit if sigma is None else misfit / asarray(sigma)
        return np.linalg.solve(np.linalg.cholesky(asarray(sigma)), misfit)

    best, covariance = called_back(
        routine, arguments, fit, [ArrayType((count,), float), ArrayType((count, count), float)]
    )
    cost = _cost(residuals, **options)
    p = minimum(Found(routine, best, {"success": True}), cost, bounds)
    jacobian = jacfwd(residuals)(p)
    scales = stop_gradient(np.linalg.norm(jacobian, axis=0)) + np.finfo(float).tiny
    inverse = np.linalg.pinv(jacobian / scales) / scales[:, None]
    exact = inverse @ inverse.T
    exact = exact if arguments["absolute_sigma"] else exact * 2 * cost(p) / (ydata.size - count)
    is_robust, covariance = options.get("loss", "linear") != "linear", covariance + (exact - stop_gradient(exact))
    return p, guarded(covariance, is_robust, [], "the covariance of curve_fit with a robust loss")


@serves(optimize.nnls)
def _nnls(routine: Any, A: Any, b: Any, maxiter: Any) -> Any:
    A, b = asarray(A), asarray(b).reshape(-1)
    found = run(
        routine, {"A": A, "b": b, "maxiter": maxiter}, ArrayType(A.shape[1:], float), lambda pair: {"x": pair[0]}
    )
    x = minimum(found, _cost(lambda x: A @ x - b), Limits(lower=0.0))
    return x, np.linalg.norm(A @ x - b)


def _positional(function: Any) -> list[inspect.Parameter]:
    return [each for each in inspect.signature(function).parameters.values() if each.kind < each.VAR_POSITIONAL]


def _taking_data(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """A recorded model holds its data. SciPy passes them anyway, and counts the parameters in the signature."""
    model: Any = lambda data, *parameters: function(*parameters)  # noqa: E731
    names = [f"p{position}" for position in range(count + 1)]
    model.__signature__ = inspect.Signature([inspect.Parameter(x, inspect.Parameter.POSITIONAL_ONLY) for x in names])
    return model
