"""The values that primitives are applied to.

A `Value` is a `PrimitiveValue`, which some builder stands behind, or a plain NumPy array or scalar that tidu owns and
never writes to. Users and rules hold neither directly: they hold a `Handle`, which adds NumPy's surface.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from computegraph import ValueKey
from tidu_rules.errors import TraceError
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import Shape
from tidu_rules.types import ArrayType

if TYPE_CHECKING:
    from tidu_rules.builder import PrimitiveBuilder


class PrimitiveValue:
    """A value that belongs to a builder. Each kind of builder has a subclass that says what stands behind it."""

    __slots__ = ("builder", "type")
    builder: PrimitiveBuilder
    type: ArrayType

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return self.type.ndim

    def primal(self) -> Value | None:
        """What this value is to the enclosing transform, if it differs only by carrying a derivative."""
        return None


Plain: TypeAlias = np.ndarray | np.generic
Value: TypeAlias = PrimitiveValue | Plain


class Handle:
    """A value in array clothing. `tidu` supplies the subclass that has NumPy's surface."""

    def _read(self) -> Value:
        """The value that the handle holds now."""
        raise NotImplementedError

    @classmethod
    def _holding(cls, value: Value) -> Any:
        raise NotImplementedError


def type_of(value: Value) -> ArrayType:
    return value.type if isinstance(value, PrimitiveValue) else ArrayType(value.shape, value.dtype)


def known_value(value: Value | None) -> Plain | None:
    """The plain array behind `value`, derivatives aside, or `None` if it is staged or batched."""
    while isinstance(value, PrimitiveValue):
        value = value.primal()
    return value


# Below this size a copy is cheaper than looking for an earlier one.
_SHARED_FROM_BYTES = 2048
_PLAIN_DTYPES = frozenset(np.dtype(code) for code in "?bhilqBHILQefdgFDG")
# What a subclass may define and still compute as an ndarray does.
_BOOKKEEPING = {
    *("__new__", "__init__", "__array_finalize__", "__array_wrap__", "__class_getitem__", "__repr__", "__str__"),
    *("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__copy__", "__deepcopy__"),
}


def memory_of(array: np.ndarray) -> np.ndarray:
    """The array that owns the memory of `array`, as far as NumPy knows."""
    while (base := array.base) is not None:
        if not isinstance(base, np.ndarray):
            base = getattr(base, "base", None)  # `as_strided` puts an object of its own between a view and its base
            if not isinstance(base, np.ndarray):
                break
        array = base
    return array


def current(data: Any) -> Any:
    """`data`, unless it is a plain array that traced values were written to. Then it is the traced one in its place."""
    if type(data) is np.ndarray and (scope := SCOPE.get()) is not None and scope.shadows:
        shadow = scope.shadows.get(id(memory_of(data)))
        return data if shadow is None else shadow.view(data)
    return data


def is_special_subclass(kind: type) -> bool:
    """Whether a subclass of `ndarray` has changed what an operation or a method does, as a masked array has."""
    if not issubclass(kind, np.ndarray):
        return False
    own = [base for base in kind.__mro__ if base not in (np.memmap, np.recarray, np.ndarray, object)]
    return any(callable(getattr(np.ndarray, name, None)) for base in own for name in vars(base).keys() - _BOOKKEEPING)


def capture(data: Any) -> Value:
    """A copy of plain data for tidu to keep, so that later writes to the original change nothing."""
    scope = SCOPE.get()
    if scope is not None and scope.shadows and isinstance(shadow := current(data), Handle):
        return shadow._read()
    if type(data) is not np.ndarray:
        if isinstance(data, Handle):
            return data._read()
        if is_special_subclass(type(data)):
            raise TraceError(f"tidu would ignore what makes a {type(data).__name__} special. Pass a plain array.")
        data = np.asarray(data)
    dtype = data.dtype if data.dtype in _PLAIN_DTYPES else ArrayType((), data.dtype).dtype
    if data.ndim == 0:
        return data[()]
    if scope is None or data.nbytes < _SHARED_FROM_BYTES:
        return data.copy() if dtype is data.dtype else data.astype(dtype, order="C")
    if 0 in data.strides:
        distinct = data[tuple(slice(None if stride else 1) for stride in data.strides)]
        return np.broadcast_to(distinct.astype(dtype, order="C"), data.shape)
    # An address is slow to get, and only needed to tell the parts of one array apart.
    base = data if data.base is None else data.base
    is_whole = type(base) is np.ndarray and base.size == data.size
    place = (id(base) if is_whole else data.ctypes.data, data.shape, data.strides, data.dtype)
    copy = scope.captures[place]() if place in scope.captures else None
    if copy is None or not _same_bits(copy, data):
        copy = data.copy() if dtype is data.dtype else data.astype(dtype, order="C")
        scope.captures[place] = weakref.ref(copy)
    return copy


def _same_bits(copy: np.ndarray, data: np.ndarray) -> bool:
    if copy.dtype != data.dtype or copy.itemsize > 8:
        return copy.tobytes() == data.astype(copy.dtype).tobytes()
    bits = f"u{copy.itemsize}"
    return bool((copy.view(bits) == data.view(bits)).all())


@dataclass(frozen=True)
class Residual:
    """An operand of a transpose rule that does not depend on the tangents, and so may be used as data."""

    key: ValueKey
    type: Any
    primal: Any

    def as_residual_value(self) -> Any:
        return self.primal


@dataclass(frozen=True)
class Linear:
    """An operand of a transpose rule that the rule gives a cotangent for. It has a type, but no value.

    `primal` has the operand's shape and dtype, for `np.zeros_like` and the like. Computing with it is refused.
    """

    key: ValueKey
    type: Any
    primal: Any

    def as_residual_value(self) -> None:
        return None


PrimitiveTransposeInput: TypeAlias = Residual | Linear
