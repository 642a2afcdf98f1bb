"""Roots and fixed points."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from tidu._scipy.callbacks import PYTHON_FLOAT, SCALAR, as_python_float, recorded
from tidu._scipy.optimize.solving import Found, run, type_of_guess, with_functions
from tidu._scipy.results import Result
from tidu._scipy.serving import serves, unsupported
from tidu_rules.errors import ShapeError
from tidu_rules.types import ArrayType


def _root(found: Found, function: Callable[[Any], Any], tolerance: Any) -> Any:
    def equations(x: Any) -> list[Any]:
        residuals = function(x)
        if residuals.size != x.size:
            raise ShapeError(f"a root of {x.size} unknowns has no derivative with {residuals.size} equations.")
        return [residuals.astype(x.dtype)]

    return found.solving(equations, tolerance=0 if tolerance is None else np.max(tolerance))[0]


def _read_scalar(result: Any) -> dict[str, Any]:
    counts = {"nit": result.iterations, "nfev": result.function_calls}
    return {"x": result.root, "success": result.converged, "message": result.flag, **counts}


def _scalar_result(found: Found, root: Any) -> Result:
    names = {"converged": "success", "flag": "message", "iterations": "nit", "function_calls": "nfev"}
    return Result(found.routine, {"root": root} | {name: found.report[theirs] for name, theirs in names.items()})


@serves(optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748)
def _in_bracket(routine: Any, full_output: bool, **arguments: Any) -> Any:
    function = with_functions(routine, arguments, SCALAR, "f", kind=PYTHON_FLOAT)
    found = run(routine, arguments | {"full_output": True}, SCALAR, lambda pair: _read_scalar(pair[1]))
    root = as_python_float(_root(found, function, arguments["xtol"]))
    return (root, _scalar_result(found, root)) if full_output else root


@serves(optimize.newton)
def _newton(routine: Any, full_output: bool, **arguments: Any) -> Any:
    type = type_of_guess(arguments["x0"])
    function = with_functions(routine, arguments, type, "func", "fprime", "fprime2")
    if type.size == 1:
        found = run(routine, arguments | {"full_output": True}, type, lambda pair: _read_scalar(pair[1]))
    elif full_output:
        raise unsupported(routine, "`full_output` for an array of guesses")
    else:
        found = run(routine, arguments | {"full_output": True}, type, _read_entries)
    root = _root(found, function, arguments["tol"])
    return (root, _scalar_result(found, root)) if full_output else root


def _read_entries(result: Any) -> dict[str, Any]:
    return {"x": result.root, "success": result.converged.all()}


@serves(optimize.root_scalar)
def _root_scalar(routine: Any, **arguments: Any) -> Any:
    type = SCALAR if arguments["x0"] is None else type_of_guess(arguments["x0"])
    function = with_functions(routine, arguments, type, "f", "fprime", "fprime2")
    found = run(routine, arguments, type, _read_scalar)
    return _scalar_result(found, _root(found, function, arguments["xtol"]))


@serves(optimize.fsolve)
def _fsolve(routine: Any, full_output: bool, **arguments: Any) -> Any:
    def read(returned: Any) -> dict[str, Any]:
        x, info, status, message = returned
        if status != 1 and not full_output:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return {**info, "x": x, "success": status == 1, "status": status, "message": message}

    type = type_of_guess(arguments["x0"], flat=True)
    function = with_functions(routine, arguments, type, "func", "fprime")
    found = run(routine, arguments | {"full_output": True}, type, read)
    x, report = _root(found, function, arguments["xtol"]), found.report
    info = Result(routine, {"nfev": report["nfev"]}, fvec=lambda: np.atleast_1d(function(x)))
    return (x, info, report["status"], report["message"]) if full_output else x


@serves(optimize.root)
def _root_of_system(routine: Any, **arguments: Any) -> Any:
    is_minpack = arguments["method"].lower() in ("hybr", "lm")
    type = type_of_guess(arguments["x0"], flat=is_minpack)
    function = with_functions(routine, arguments, type, "fun", "jac")
    found = run(routine, arguments, type)
    x = _root(found, function, arguments["tol"])
    return Result(routine, {"x": x, **found.report}, fun=lambda: np.ravel(function(x)))


@serves(optimize.broyden1, optimize.broyden2, optimize.anderson, optimize.newton_krylov)
def _quasi_newton(routine: Any, **arguments: Any) -> Any:
    type = type_of_guess(arguments["xin"])
    function = with_functions(routine, arguments, type, "F")
    return _root(run(routine, arguments, type, lambda x: {"x": x}), function, arguments["f_tol"] or 1e-5)


@serves(optimize.fixed_point)
def _fixed_point(routine: Any, func: Any, args: Any, **arguments: Any) -> Any:
    """The result is as large as the function's, which may broadcast the guess."""
    type = type_of_guess(arguments["x0"])
    function = recorded(routine, func, [type], tuple(args))
    if (shape := np.broadcast_shapes(type.shape, function.graph.output_types[0].shape)) != type.shape:
        type, arguments["x0"] = ArrayType(shape, type.dtype), np.broadcast_to(arguments["x0"], shape)
        function = recorded(routine, func, [type], tuple(args))
    found = run(routine, arguments | {"func": function}, type, lambda x: {"x": x})
    return _root(found, lambda x: function(x) - x, arguments["xtol"])
