"""NumPy's functions, made to see traced values that NumPy would not dispatch on, and to give arrays that hold them."""

from __future__ import annotations

import functools
import itertools
import pkgutil
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tidu._tracing.array import dispatch, operands
from tidu._tracing.array.traced_array import TracedArray, Uncounted, asarray
from tidu.numpy._index_tricks import Concatenator, Grid
from tidu.numpy._plain_arrays import adopted, is_dynamic, is_numeric
from tidu.numpy._vectorize import vectorize
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import Size
from tidu_rules.values import Handle

_FILLED = {np.zeros, np.ones, np.empty, np.full}
# A graph need not hold an array of equal entries, and a function of the user's may close over traced values.
_ALWAYS_TRACED = {
    *_FILLED,
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like),
    *(np.fromfunction, np.apply_along_axis, np.piecewise),
}
_CONVERSIONS = {np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.require}
_FIRST_IS_NO_ARRAY = {
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.block, np.linalg.multi_dot),
    *(np.select, np.lexsort, np.ravel_multi_index, np.histogramdd, np.indices, np.fromiter),
    *_FILLED,
    *_CONVERSIONS,
}
_FUNCTIONS = (FunctionType, BuiltinFunctionType, type(np.sum))


def mirror(module: ModuleType, namespace: dict[str, Any]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a module that stands in for `module`."""

    def look_up(name: str) -> Any:
        if name in ("__path__", "__wrapped__"):
            raise AttributeError(name)
        namespace[name] = _stand_in(getattr(module, name), namespace["__name__"], name)
        return namespace[name]

    return look_up, lambda: dir(module)


def _stand_in(original: Any, module: str, name: str) -> Any:
    if isinstance(original, np.ufunc):
        return _ufunc(original)
    if isinstance(original, _FUNCTIONS) and not name.startswith("_"):
        return _function(original, module)
    if isinstance(original, type) and original in np.sctypeDict.values() and np.dtype(original).kind in "biufc":
        return _scalar_type(original)
    if original is np.vectorize or original is np.ndenumerate:
        return vectorize if original is np.vectorize else ndenumerate
    if name in ("r_", "c_"):
        return Concatenator(original)
    return Grid(original) if name in ("mgrid", "ogrid") else original


@functools.cache
def _function(original: Any, module: str) -> Any:
    @functools.wraps(original)
    def function(*arguments: Any, **options: Any) -> Any:
        if SCOPE.get() is None:
            return original(*arguments, **options)
        return _call(original, arguments, options)

    # Pickle finds it by this path, and doctest does not take NumPy's examples for those of `module`.
    function.__module__, function.__qualname__ = "tidu", f"{module.removeprefix('tidu.')}.{original.__name__}"
    return function


def _call(original: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if original is np.fromiter and arguments:
        count = arguments[2] if len(arguments) > 2 else options.get("count", -1)
        arguments = (list(itertools.islice(arguments[0], None if count < 0 else count)), *arguments[1:])
    given = (*arguments, *options.values())
    if any(isinstance(x, Uncounted) for x in given):
        return original(*arguments, **options)
    first: Any = arguments[0] if arguments else None
    if not (
        dispatch.find(original) and (type(first) is TracedArray or original in _ALWAYS_TRACED or is_dynamic(given))
    ):
        return adopted(original(*arguments, **options), given, borrow=original in _CONVERSIONS)
    if original not in _FIRST_IS_NO_ARRAY and (type(first) in (list, tuple) or is_numeric(first)):
        arguments = (TracedArray._borrowing(first) if is_numeric(first) else asarray(first), *arguments[1:])
    return dispatch.call(original, TracedArray, arguments, options)


def ndenumerate(arr: Any) -> Any:
    """`numpy.ndenumerate`, which also gives the entries of a traced array."""
    if not operands.holds_traced(arr):
        return np.ndenumerate(arr)
    array = asarray(arr)
    return ((index, array[index]) for index in np.ndindex(array.shape))


class _Ufunc:
    """Passes for the ufunc that it holds."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc, self.__doc__ = ufunc, ufunc.__doc__

    __class__ = np.ufunc  # type: ignore[assignment]

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if SCOPE.get() is None:
            return self._ufunc(*arguments, **options)
        return _call_ufunc(self._ufunc, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._ufunc, name)
        if name not in ("reduce", "accumulate", "reduceat", "outer", "at"):
            return found
        return lambda *rest, **options: (
            found(*rest, **options) if SCOPE.get() is None else _call_ufunc(found, *rest, **options)
        )

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._ufunc

    def __hash__(self) -> int:
        return hash(self._ufunc)

    def __repr__(self) -> str:
        return repr(self._ufunc)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return pkgutil.resolve_name, (f"tidu.numpy:{self._ufunc.__name__}",)


@functools.cache
def _ufunc(original: np.ufunc) -> _Ufunc:
    return _Ufunc(original)


def _call_ufunc(function: Any, /, *arguments: Any, **options: Any) -> Any:
    for position, x in enumerate(arguments):
        is_operand = position != 1 or isinstance(function, np.ufunc) or function.__name__ == "outer"
        if type(x) in (list, tuple) and is_operand and operands.holds_traced(x):
            arguments = (*arguments[:position], asarray(x), *arguments[position + 1 :])
    result = function(*arguments, **options)
    return result if type(result) is TracedArray else adopted(result, (*arguments, *options.values()))


class _ScalarType(type):
    """The class of stand-ins for `np.float64` and its like, which work as dtypes and in `isinstance`."""

    def __call__(cls, *arguments: Any) -> Any:
        (original,) = cls.__bases__
        if len(arguments) != 1 or SCOPE.get() is None:
            return original(*arguments)
        (data,) = arguments
        if isinstance(data, Handle | Size) or operands.holds_traced(data):
            return TracedArray(operands.cast(operands.as_value(data), np.dtype(original)))
        return adopted(original(data), arguments)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.__bases__)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.__bases__)

    def __eq__(cls, other: object) -> bool:
        return other is cls or cls.__bases__[0] == other

    def __hash__(cls) -> int:
        return hash(cls.__bases__[0])

    def __repr__(cls) -> str:
        return repr(cls.__bases__[0])


@functools.cache
def _scalar_type(original: type) -> type:
    return _ScalarType(original.__name__, (original,), {"__module__": "tidu.numpy"})
