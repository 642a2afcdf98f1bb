"""Calls of NumPy's functions, and of the methods of arrays, with the traced values that NumPy would not dispatch on."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tidu._tracing.array import dispatch, operands, rows
from tidu._tracing.array.advice import name_of, no_rule
from tidu._tracing.array.traced_array import TracedArray, Uncounted, asarray
from tidu._tracing.follow.reach import is_dynamic, reaches_traced, with_shadows
from tidu._tracing.follow.shadows import borrowed, shadow_of
from tidu._tracing.follow.side_effects import is_watching, must_be_traced, reading, require_pure
from tidu_rules.scope import SCOPE

FILLED = {np.zeros, np.ones, np.empty, np.full}
CONVERSIONS = {np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.require}
CALLING_BACK = {np.fromfunction, np.apply_along_axis, np.apply_over_axes, np.piecewise}
FIRST_IS_NO_ARRAY = {
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.block, np.linalg.multi_dot),
    *(np.select, np.lexsort, np.ravel_multi_index, np.histogramdd, np.indices, np.fromiter),
    *FILLED,
    *CONVERSIONS,
}
_JOINING = (np.stack, np.concatenate, np.vstack, np.hstack, np.column_stack)
# By name, for functions and methods alike: those that write to their first argument.
_WRITERS = {"copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal", "at", "fill"}
_WRITING_METHODS = {"sort", "partition", "__setitem__", "resize"}
_WRITING_METHODS |= {f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")}


def prepared(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], call: Any) -> Callable[[], Any]:
    """How to make a call into NumPy. `call` is `calls.call`, which is passed in since its module imports this one."""
    scope, owner = SCOPE.get(), getattr(function, "__self__", None)
    if scope is None or scope.run is None:
        return partial(function, *arguments, **keywords)
    is_method = isinstance(owner, np.ndarray | np.generic | TracedArray)
    if not is_method and function is np.fromiter and arguments:
        count = arguments[2] if len(arguments) > 2 else keywords.get("count", -1)
        arguments = (list(itertools.islice(arguments[0], None if count < 0 else count)), *arguments[1:])
    given = (owner, *arguments, *keywords.values()) if keywords or is_method else arguments
    calls_back = not is_method and function in CALLING_BACK and reaches_traced(given)
    if scope.journal is not None:
        reading(given)
        if getattr(function, "__name__", "").startswith(("save", "tofile", "dump")):
            require_pure(function.__name__)
    writes_outside = is_watching() and any(map(must_be_traced, _targets(function, arguments, keywords)))
    if not (calls_back or writes_outside or is_dynamic(given)):
        return _plain(function, arguments, keywords)
    if any(isinstance(x, Uncounted) for x in given):
        return partial(function, *arguments, **keywords)

    for target in _targets(function, arguments, keywords):
        shadow_of(target)
    if scope.shadows:
        owner, arguments = with_shadows(owner), with_shadows(arguments)
        keywords = {name: with_shadows(value) for name, value in keywords.items()}
    if calls_back:
        arguments = with_callbacks(arguments, lambda f: lambda *given, **named: call(f, *given, **named)())
    if is_method:
        is_traced = type(getattr(function, "__self__", None)) is TracedArray
        return partial(function if is_traced else getattr(as_traced(owner), function.__name__), *arguments, **keywords)
    if isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
        return partial(function, *ufunc_operands(function, arguments), **keywords)
    if function in _JOINING and arguments and type(arguments[0]) in (list, tuple) and rows.has_rows(arguments[0]):
        return partial(_joined, function, *arguments, **keywords)
    if dispatch.find(function):
        return partial(dispatched, function, arguments, keywords)
    if isinstance(function, type) and issubclass(function, np.generic) and len(arguments) == 1:
        return lambda: TracedArray(operands.cast(operands.as_value(arguments[0]), np.dtype(function)))
    if inspect.isfunction(python := getattr(function, "_implementation", None)):
        return call(python, *arguments, **keywords)
    raise no_rule(name_of(function))


def on_one_array(ufunc: np.ufunc) -> Callable[[TracedArray], Any]:
    """The function that NumPy's dispatch would reach for one traced operand, without the cost of dispatching."""
    found = dispatch.IMPLEMENTATIONS.get(ufunc)
    return found.function if found and ufunc.nin == 1 else ufunc


def _plain(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Callable[[], Any]:
    if function is np.ndarray and len(arguments) <= 2 and keywords.keys() <= {"shape", "dtype", "order"}:
        function = np.zeros
    elif function is np.empty or function is np.empty_like:
        return partial(_zeroed, function, arguments, keywords)
    return partial(function, *arguments, **keywords)


def _zeroed(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """What is uninitialised would become a large constant, with NaNs in it, once a traced value is written to it."""
    array = function(*arguments, **keywords)
    if type(array) is np.ndarray and array.dtype.kind in "biufc":
        array.fill(0)
    return array


def _joined(function: Any, items: Any, /, *arguments: Any, **options: Any) -> Any:
    """Joins what a staged loop has appended, without taking it apart."""
    axis = options.get("axis", arguments[0] if arguments else 0)
    if axis is None or len(arguments) > 1 or options.keys() - {"axis"} or len({np.shape(x) for x in items}) > 1:
        return dispatched(function, (items, *arguments), options)
    block = asarray(items)
    if function is np.stack or (function is np.column_stack and block.ndim == 2):
        return np.moveaxis(block, 0, 1 if function is np.column_stack else axis).copy()
    shape = {np.vstack: np.atleast_2d, np.column_stack: np.atleast_2d}.get(function, np.atleast_1d)(items[0]).shape
    axis = {np.vstack: 0, np.hstack: min(len(shape) - 1, 1), np.column_stack: 1}.get(function, axis) % len(shape)
    block = np.moveaxis(block.reshape(len(items), *shape), 0, axis).copy()
    return block.reshape(*shape[:axis], len(items) * shape[axis], *shape[axis + 1 :])


def shadow_targets(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Prepares the plain arrays that the call may write traced values to."""
    if (targets := _targets(function, arguments, keywords)) and is_dynamic((*arguments, *keywords.values())):
        for target in targets:
            shadow_of(target)


def _targets(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[np.ndarray]:
    """The plain arrays that the call writes to."""
    name, out, owner = getattr(function, "__name__", ""), keywords.get("out"), getattr(function, "__self__", None)
    owner = owner if isinstance(owner, np.ndarray) else None
    found = list(out) if type(out) is tuple else [out]
    if name in _WRITERS or (owner is not None and name in _WRITING_METHODS):
        found += [owner] if owner is not None else arguments[:1] or list(keywords.values())[:1]
    if isinstance(function, np.ufunc):
        found += arguments[function.nin :]
    elif len(arguments) > 2 and type(function) is type(np.sum):
        found += arguments[dispatch.position_of_out(function) :][:1]
    return [x for x in found if type(x) is np.ndarray]


def as_traced(data: Any) -> Any:
    return borrowed(data) if is_numeric(data) else asarray(data)


def is_numeric(data: Any) -> bool:
    """Whether `data` is a plain array that a traced one can stand for."""
    return type(data) is np.ndarray and data.dtype.kind in "biufc" and data.dtype.isnative


def with_callbacks(data: Any, change: Callable[[Any], Any]) -> Any:
    if type(data) in (list, tuple):
        return type(data)(with_callbacks(item, change) for item in data)
    return change(data) if callable(data) else data


def ufunc_operands(function: Any, arguments: tuple[Any, ...]) -> list[Any]:
    """A list of traced values is an array, except where a ufunc's method takes axes or indices."""
    every = isinstance(function, np.ufunc) or function.__name__ == "outer"
    return [
        asarray(x) if type(x) in (list, tuple) and (every or position != 1) and operands.holds_traced(x) else x
        for position, x in enumerate(arguments)
    ]


def dispatched(
    function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], borrow: Callable[[Any], Any] = borrowed
) -> Any:
    """tidu's own version of `function`, whose first argument is an array."""
    first: Any = arguments[0] if arguments else None
    if function not in FIRST_IS_NO_ARRAY and (type(first) in (list, tuple) or is_numeric(first)):
        arguments = (borrow(first) if is_numeric(first) else asarray(first), *arguments[1:])
    return dispatch.call(function, TracedArray, arguments, keywords)
