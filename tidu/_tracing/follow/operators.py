"""What converted code applies its operators to. Usually that is the operands themselves."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from tidu._tracing.array.foreign import takes_operators
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.follow.calls import call, special_method
from tidu._tracing.follow.reach import NUMBERS, is_dynamic, with_shadows
from tidu._tracing.follow.shadows import shadow_of
from tidu._tracing.follow.side_effects import changing, must_be_traced, reading
from tidu_rules.caches import BoundedCache
from tidu_rules.scope import SCOPE
from tidu_rules.source import is_tidus
from tidu_rules.values import current, known_value

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_BITWISE = ("lshift", "rshift", "and", "or", "xor")
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
BINARY = (*_ARITHMETIC, *_BITWISE)

SIMPLE = NUMBERS | {TracedArray}
_NUMERIC = SIMPLE | {np.ndarray}
# Their `+` and `*` are tried only after the other operand's, and raise rather than decline.
_SEQUENCES = (list, tuple, str, bytes, bytearray, deque)
_IN_PYTHON: BoundedCache[type, bool] = BoundedCache(4096)


def has_python_operators(kind: type) -> bool:
    """Whether a class has special methods that can be followed."""
    if (known := _IN_PYTHON.get(kind)) is not None:
        return known
    methods = (method for base in kind.__mro__ for name, method in vars(base).items() if name.startswith("__"))
    return _IN_PYTHON.keep(kind, any(map(can_be_followed, methods)))


def can_be_followed(function: Any) -> bool:
    return type(function) is FunctionType and not is_tidus(function.__code__.co_filename)


def operands(a: Any, b: Any) -> tuple[Any, Any]:
    if type(a) in SIMPLE and type(b) in SIMPLE:
        return a, b
    if type(a) in _NUMERIC and type(b) in _NUMERIC and not ((scope := SCOPE.get()) and scope.shadows):
        return a, b
    a, b = current(a), current(b)
    if type(a) is list or type(b) is list:
        reading((a, b))
    if has_python_operators(type(a)) or has_python_operators(type(b)):
        return Followed(a), b
    if isinstance(a, np.ndarray) and type(b) in (list, tuple) and is_dynamic(b):
        return a, asarray(b)
    if isinstance(b, np.ndarray) and type(a) in (list, tuple) and is_dynamic(a):
        return asarray(a), b
    return (_Format(a), b) if type(a) is str and is_dynamic(b) else (a, b)


def updating(a: Any, b: Any) -> tuple[Any, Any]:
    """The operands of `a += b` and its like."""
    if type(a) in SIMPLE and type(b) in SIMPLE:
        return a, b
    return (Followed(a), b) if isinstance(a, np.ndarray | list | dict | set) else operands(a, b)


def operand(x: Any) -> Any:
    """The operand of a unary operator."""
    return x if type(x) in SIMPLE else Followed(x) if has_python_operators(type(x)) else current(x)


def tested(x: Any) -> Any:
    """What to take the truth of."""
    if type(x) in SIMPLE:
        return x
    if not can_be_followed(special_method(type(x), "__bool__")):
        return current(x)
    result = call_special(x, "__bool__")
    return result if isinstance(result, bool) else type("", (), {"__bool__": lambda _: result})()  # for Python's error


def searched(x: Any) -> Any:
    """What stands on the right of `in`."""
    return Followed(x) if can_be_followed(special_method(type(x), "__contains__")) else current(x)


class _Format(str):
    """`%` prints a value that is known, as an f-string does."""

    def __mod__(self, values: Any) -> str:
        def shown(x: Any) -> Any:
            return x if type(x) is not TracedArray or (known := known_value(x._read())) is None else known

        values = with_shadows(values)
        return str(self) % (tuple(map(shown, values)) if type(values) is tuple else shown(values))


class Followed:
    """Stands on the left of an operator, and does what Python would, with the methods of both sides followed."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __contains__(self, item: Any) -> Any:
        return call_special(self.value, "__contains__", item)


def call_special(x: Any, name: str, *arguments: Any) -> Any:
    """`NotImplemented` if the class of `x` has no such method."""
    method = special_method(type(x), name)
    if method is None and getattr(type(x), name, NotImplemented) is not None:  # `None` forbids the operator
        return NotImplemented
    if method is object.__ne__:  # the opposite of `__eq__`
        is_equal = call_special(x, "__eq__", *arguments)
        return is_equal if is_equal is NotImplemented else not is_equal
    if type(method) is FunctionType:
        return call(method, x, *arguments)()
    return (method.__get__(x, type(x)) if hasattr(method, "__get__") else method)(*arguments)


def _binary(name: str, reflected: str, written: str | None = None) -> Callable[[Followed, Any], Any]:
    """Python's protocol for a binary operator. `written` is the in-place method, if `a += b` fell back on `a + b`."""

    def apply(self: Followed, b: Any) -> Any:
        a, is_comparison = self.value, name.strip("_") in _MIRRORED
        attempts = [(a, name, b), (b, reflected, a)][: 1 + (is_comparison or type(a) is not type(b))]
        overrides = is_comparison or special_method(type(b), reflected) is not special_method(type(a), reflected)
        if type(a) is not type(b) and issubclass(type(b), type(a)) and overrides:
            attempts.reverse()
        for x, method, y in attempts:
            is_late = isinstance(x, _SEQUENCES) and method.strip("_") in ("add", "mul", "rmul")
            if is_late and not can_be_followed(special_method(type(x), method)):
                continue
            if (result := call_special(x, method, y)) is not NotImplemented:
                return result
        if name in ("__eq__", "__ne__"):
            return (a is b) == (name == "__eq__")
        return getattr(operator, written or name)(_declining(a), _declining(b))  # a sequence's turn, or Python's error

    return apply


def _declining(x: Any) -> Any:
    """`x`, or if its operators are Python code, which must not run again, an object of a class of the same name."""
    is_kept = not has_python_operators(type(x)) or isinstance(x, _SEQUENCES) or hasattr(type(x), "__index__")
    return x if is_kept else type(type(x).__name__, (), {})()


def _in_place(name: str) -> Callable[[Followed, Any], Any]:
    method = f"__i{name}__"
    binary = _binary(f"__{name}__", f"__r{name}__", method)

    def apply(self: Followed, b: Any) -> Any:
        a = self.value
        if type(a) is np.ndarray and (is_dynamic((a, b)) or must_be_traced(a)):
            result = getattr(operator, method)(*operands(shadow := shadow_of(a), b))
            return a if result is shadow else result  # adding a Series in place gives a Series
        own = special_method(type(a), method)
        gives_way = isinstance(a, np.ndarray) and takes_operators(type(b))
        if own is not None and not can_be_followed(own) and not gives_way:
            if isinstance(a, list | dict | set | deque):
                changing(a)
                reading(b)
            return getattr(operator, method)(a, current(b))
        if (result := call_special(a, method, b)) is not NotImplemented:
            return result
        a, b = operands(a, b)
        return binary(a, b) if type(a) is Followed else getattr(operator, method)(a, b)

    return apply


def _unary(method: str) -> Callable[[Followed], Any]:
    def apply(self: Followed) -> Any:
        result = call_special(self.value, method)
        return getattr(operator, method)(self.value) if result is NotImplemented else result

    return apply


for _name in BINARY:
    setattr(Followed, f"__{_name}__", _binary(f"__{_name}__", f"__r{_name}__"))
    setattr(Followed, f"__i{_name}__", _in_place(_name))
for _name, _mirror in _MIRRORED.items():
    setattr(Followed, f"__{_name}__", _binary(f"__{_name}__", f"__{_mirror}__"))
for _name in ("__neg__", "__pos__", "__invert__", "__abs__"):
    setattr(Followed, _name, _unary(_name))
