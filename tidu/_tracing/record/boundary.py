"""Where trees of users' arrays become lists of values, and back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tidu import tree
from tidu._tracing.array.storage import ARGUMENT
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.pickling import reduced
from tidu._tracing.record.python_numbers import PYTHON_TYPES
from tidu_rules.builder import escaped
from tidu_rules.errors import Error, TraceError
from tidu_rules.sizes import Size
from tidu_rules.tracebacks import drop_library_frames
from tidu_rules.values import PrimitiveValue, Value, capture

Function = TypeVar("Function", bound=Callable[..., Any])
_WEAK = (int, float, complex)


class Kind(NamedTuple):
    """What a leaf is besides its type: a Python scalar of type `weak`, or an array without axes."""

    weak: type | None = None
    zero_d: bool = False
    python_bool: bool = False


ARRAY, _ZERO_D = Kind(), Kind(zero_d=True)


def is_array(leaf: Any) -> bool:
    if isinstance(leaf, TracedArray | int | float | complex | Size):
        return True
    return hasattr(leaf, "__array__") and np.asarray(leaf).dtype.kind in "biufc"


def kind_of(leaf: Any) -> Kind:
    if type(leaf) is np.ndarray:
        return ARRAY if leaf.ndim else _ZERO_D
    if type(leaf) is TracedArray:
        return Kind(leaf._weak, leaf._zero_d and not leaf.ndim, leaf._python_bool)
    if type(leaf) is int and leaf >= 1 << 63:  # a weak integer is an int64
        return ARRAY
    if type(leaf) is bool:
        return Kind(python_bool=True)
    if type(leaf) in PYTHON_TYPES:
        return Kind(PYTHON_TYPES[type(leaf)])
    return Kind(type(leaf)) if type(leaf) in _WEAK else Kind(int) if isinstance(leaf, Size) else ARRAY


def value_of(leaf: Any, role: str) -> Value:
    """The value of a leaf of `role`, such as "the result of f". Plain data is copied."""
    if isinstance(leaf, Size):
        leaf = leaf.as_number()
    if type(leaf) is TracedArray:
        value = leaf._read()
        if isinstance(value, PrimitiveValue) and value.builder.closed:
            raise escaped(value)
        return value
    if type(leaf) is not np.ndarray and not is_array(leaf):
        raise TraceError(
            f"{role} must be arrays and numbers in tuples, lists and dicts, but holds a {type(leaf).__name__}. "
            "Close over it, mark it static, or register its class with tidu.tree.register_dataclass."
        )
    return capture(leaf.item() if type(leaf) in PYTHON_TYPES else leaf)


def flatten_values(data: Any, role: str) -> tuple[list[Value], Any]:
    """The values of the leaves of `data`, and its structure."""
    leaves, structure = tree.flatten(data)
    return [value_of(leaf, role) for leaf in leaves], structure


def as_argument(value: Value, kind: Kind = ARRAY, locked: str | None = ARGUMENT) -> TracedArray:
    """`value` as the array that a user's function is called with, which is read-only unless it is not `locked`."""
    array = TracedArray(value)
    array._locked = locked
    if kind is not ARRAY:
        array._weak, array._zero_d, array._python_bool = kind
    return array


def as_result(value: Value) -> Any:
    """`value` for the user to keep: a fresh writable array, a NumPy scalar, or a traced array inside a transform."""
    if isinstance(value, PrimitiveValue):
        return TracedArray(value)
    return np.array(value, order="C") if value.ndim else np.asarray(value)[()]


def unflatten_results(structure: Any, values: Sequence[Value]) -> Any:
    return tree.unflatten(structure, [as_result(value) for value in values])


def require_callable(function: Any, name: str) -> None:
    if not callable(function):
        raise TraceError(f"{name} takes a function, and was given a {type(function).__name__}.")


def transformed(transform: Callable[..., Any], function: Any, *options: Any) -> Callable[[Function], Function]:
    """Decorates the body of `transform(function, *options)`."""
    require_callable(function, transform.__name__)
    return lambda call: Transformed(call, function, (transform, (function, *options)))  # type: ignore[return-value]


class Transformed:
    """A transform's result. It has its function's name, docstring and signature, binds as a method, and pickles."""

    def __init__(self, call: Callable[..., Any], function: Any, recipe: tuple[Any, ...], name: str = "") -> None:
        functools.update_wrapper(self, function, updated=())
        self._call, self._recipe, self._transform_name = call, recipe, name or recipe[0].__name__

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            return self._call(*arguments, **keywords)
        except Error as error:
            drop_library_frames(error)
            raise

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _traced_parts(self) -> list[Any]:
        """Where a search for traced values goes on."""
        return [self.__wrapped__, *getattr(self, "_rules", ())]  # type: ignore[attr-defined]

    def __reduce__(self) -> Any:
        return reduced(self, *self._recipe)

    def __repr__(self) -> str:
        function = self._recipe[1][0]
        inner = function if isinstance(function, Transformed) else getattr(function, "__name__", function)
        return f"{self._transform_name}({inner})"
