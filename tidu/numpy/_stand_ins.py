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
from tidu._tracing.array.shortcuts import share_shortcut
from tidu._tracing.array.traced_array import TracedArray, Uncounted
from tidu._tracing.follow import numpy_objects
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.numpy_calls import (
    CALLING_BACK,
    CONVERSIONS,
    FILLED,
    dispatched,
    on_one_array,
    ufunc_operands,
    with_callbacks,
)
from tidu._tracing.follow.reach import is_dynamic
from tidu.numpy._plain_arrays import adopted
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import Size
from tidu_rules.values import Handle

# A graph need not hold an array of equal entries, and a function of the user's may close over traced values.
_ALWAYS_TRACED = {
    *FILLED,
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like),
    *(np.fromfunction, np.apply_along_axis, np.piecewise),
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
        return _Indexed(original, numpy_objects.concatenated)
    return _Indexed(original, numpy_objects.grid) if name in ("mgrid", "ogrid") else original


@functools.cache
def _function(original: Any, module: str) -> Any:
    @functools.wraps(original)
    def function(*arguments: Any, **options: Any) -> Any:
        if SCOPE.get() is None:
            return original(*arguments, **options)
        return _call(original, arguments, options)

    # Pickle finds it by this path, and doctest does not take NumPy's examples for those of `module`.
    function.__module__, function.__qualname__ = "tidu", f"{module.removeprefix('tidu.')}.{original.__name__}"
    share_shortcut(function, original)
    return function


def _call(original: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if original is np.fromiter and arguments:
        count = arguments[2] if len(arguments) > 2 else options.get("count", -1)
        arguments = (list(itertools.islice(arguments[0], None if count < 0 else count)), *arguments[1:])
    if len(arguments) == 1 and type(arguments[0]) is TracedArray and not options and dispatch.find(original):
        return dispatch.call_on_arrays(original, TracedArray, arguments, options)
    given = (*arguments, *options.values())
    if any(isinstance(x, Uncounted) for x in given):
        return original(*arguments, **options)
    first: Any = arguments[0] if arguments else None
    if not (
        dispatch.find(original) and (type(first) is TracedArray or original in _ALWAYS_TRACED or is_dynamic(given))
    ):
        return adopted(original(*arguments, **options), given, borrow=original in CONVERSIONS)
    if original in CALLING_BACK:
        arguments = with_callbacks(arguments, followed)
    return dispatched(original, arguments, options, TracedArray._borrowing)


def ndenumerate(arr: Any) -> Any:
    """`numpy.ndenumerate`, which also gives the entries of a traced array."""
    return numpy_objects.ndenumerate(arr) if operands.holds_traced(arr) else np.ndenumerate(arr)


class vectorize(np.vectorize):
    """`numpy.vectorize`, whose function may take and return traced values. It is a loop; `tidu.vmap` is not."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        call = np.vectorize.__call__ if SCOPE.get() is None else numpy_objects.vectorized
        return call(self, *arguments, **keywords)


class _Indexed:
    """Stands in for `r_`, `mgrid` and their like."""

    def __init__(self, original: Any, on_traced: Callable[[Any, Any], Any]) -> None:
        self._original, self._on_traced = original, on_traced

    def __getitem__(self, key: Any) -> Any:
        if SCOPE.get() is None:
            return self._original[key]
        return self._on_traced(self._original, key) if is_dynamic(key) else adopted(self._original[key], ())


class _Ufunc:
    """Passes for the ufunc that it holds."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc, self.__doc__ = ufunc, ufunc.__doc__
        share_shortcut(self, ufunc)

    __class__ = np.ufunc  # type: ignore[assignment]

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if SCOPE.get() is None:
            return self._ufunc(*arguments, **options)
        if len(arguments) == 1 and type(arguments[0]) is TracedArray and not options:
            return on_one_array(self._ufunc)(*arguments)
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
    result = function(*ufunc_operands(function, arguments), **options)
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
