"""Where trees of users' arrays become lists of values, and back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tidu import _trees as tree
from tidu._paths import each_leaf, leaf_names
from tidu._tracing.array.foreign import is_foreign, require_on_host
from tidu._tracing.array.labelled import Labelled, adopted, labelled
from tidu._tracing.array.labels import Labels, common_labels, is_container, labels_of
from tidu._tracing.array.python_numbers import PYTHON_TYPES, WEAK_TYPES
from tidu._tracing.array.storage import ARGUMENT
from tidu._tracing.array.traced_array import TracedArray, Uncounted
from tidu._tracing.record.pickling import reduced
from tidu_rules.builder import escaped
from tidu_rules.errors import Error, TraceError
from tidu_rules.sizes import Size
from tidu_rules.tracebacks import drop_library_frames
from tidu_rules.values import PrimitiveValue, Value, capture

Function = TypeVar("Function", bound=Callable[..., Any])
_WEAK = (int, float, complex)


class Kind(NamedTuple):
    """What a leaf is besides its type: a Python scalar of type `weak`, an array without axes, or one with `labels`."""

    weak: type | None = None
    zero_d: bool = False
    python_bool: bool = False
    labels: Labels | None = None


ARRAY, _ZERO_D = Kind(), Kind(zero_d=True)


def is_array(leaf: Any) -> bool:
    if isinstance(leaf, TracedArray | int | float | complex | Size | Labelled) or is_container(leaf):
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
    if type(leaf) is Labelled or is_container(leaf):
        return Kind(labels=leaf._labels if type(leaf) is Labelled else labels_of(leaf))
    return Kind(type(leaf)) if type(leaf) in _WEAK else Kind(int) if isinstance(leaf, Size) else ARRAY


def kind_of_slice(leaf: Any, axis: int) -> Kind:
    """Of the parts of `leaf` along `axis`: a row of a DataFrame is a Series."""
    labels = kind_of(leaf).labels
    return Kind(labels=labels.without([axis])) if labels else ARRAY


def value_of(leaf: Any, role: str) -> Value:
    """The value of a leaf of `role`, such as "the result of f". Plain data is copied."""
    if type(leaf) is not TracedArray and isinstance(leaf, Size):
        leaf = leaf.as_number()
    elif is_foreign(leaf):
        leaf = _entries(leaf, role)
    if type(leaf) is TracedArray:
        value = leaf._read()
        if isinstance(value, PrimitiveValue) and value.builder.closed:
            raise escaped(value)
        return value
    if type(leaf) is not np.ndarray and not is_array(leaf):
        raise TraceError(
            f"{role} must be arrays and numbers in tuples, lists and dicts, but holds a {type(leaf).__name__}. "
            "Close over it, mark it static, or register its class with tidu.tree.register_dataclass or register_node."
        )
    return capture(leaf)


def _entries(leaf: Any, role: str) -> Any:
    """Of an array of another library, if a `Kind` can hold the rest of its meaning."""
    if type(leaf) in PYTHON_TYPES:
        return leaf.item()
    if hasattr(type(leaf), "unitless") and leaf.unitless:  # a quantity of pint's, such as the sine of an angle
        return leaf.m_as("dimensionless")
    if type(found := adopted(leaf)) is Labelled:
        return found._entries
    if type(found) is TracedArray or issubclass(type(leaf), Uncounted):
        return found
    require_on_host(leaf)
    if hasattr(leaf, "tocsr"):
        raise TraceError(f"{role} cannot hold a {type(leaf).__name__}. Convert it with .tocsr() or .toarray().")
    raise TraceError(
        f"{role} holds a {type(leaf).__name__}, and tidu would ignore what makes that special. Take a plain array from "
        "it, such as the magnitude of a quantity."
    )


def flatten_values(data: Any, role: str) -> tuple[list[Value], Any]:
    """The values of the leaves of `data`, and its structure."""
    if type(data) is TracedArray:
        return [value_of(data, role)], tree.LEAF
    leaves, structure = tree.flatten(data)
    return each_leaf(lambda leaf: value_of(leaf, role), lambda: leaf_names(structure), leaves), structure


def as_argument(value: Value, kind: Kind = ARRAY, locked: str | None = ARGUMENT) -> Any:
    """`value` as the array that a user's function is called with, which is read-only unless it is not `locked`."""
    array = TracedArray(value)
    array._locked = locked
    if kind is ARRAY:
        return array
    array._weak, array._zero_d, array._python_bool = kind.weak, kind.zero_d, kind.python_bool
    return labelled(array, kind.labels)


def read_only(leaf: Any) -> Any:
    """`leaf` as an argument that cannot be written to, if it is an array of numbers."""
    is_numeric = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"
    return as_argument(value_of(leaf, "an argument"), kind_of(leaf)) if is_numeric else leaf


def as_result(value: Value, kind: Kind = ARRAY) -> Any:
    """`value` for the user to keep: a fresh writable array, a NumPy scalar, or a traced array inside a transform."""
    if isinstance(value, PrimitiveValue):
        return TracedArray(value) if kind is ARRAY else as_argument(value, kind, locked=None)
    if kind.weak:
        return WEAK_TYPES[kind.weak](value)
    if kind.labels:
        return kind.labels.container(np.array(value))
    if isinstance(value, np.generic):
        return value
    return np.array(value, order="C") if value.ndim else value[()]


def unflatten_results(structure: Any, values: Sequence[Value], kinds: Sequence[Kind] = ()) -> Any:
    return tree.unflatten(structure, list(map(as_result, values, kinds or [ARRAY] * len(values))))


def common_kind(kinds: Sequence[Kind]) -> Kind:
    """That of a value which may come from any of several branches."""
    if all(kind.weak for kind in kinds):
        return max(kinds, key=lambda kind: _WEAK.index(kind.weak))
    return Kind(labels=common_labels([kind.labels for kind in kinds]))


def kinds_in(data: Any) -> list[Kind]:
    return list(map(kind_of, tree.leaves(data)))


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
