"""The type of an array: its shape and dtype."""

from __future__ import annotations

import operator
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import Dim, Shape, Size, element_count, substitute, untraced

_INTERNED: weakref.WeakValueDictionary[tuple[Any, ...], ArrayType] = weakref.WeakValueDictionary()
_LOCKS: dict[int, threading.RLock] = {}  # one for each process, since a fork may leave a lock's holder behind


class ArrayType:
    """A shape and a numeric dtype. Equal types are one object, so comparing and hashing them is free.

    >>> ArrayType((2, 3), np.float32)
    float32[2, 3]
    """

    __slots__ = ("__weakref__", "dtype", "inexact", "ndim", "shape", "size", "symbolic")
    shape: Shape
    dtype: np.dtype[Any]
    ndim: int
    size: Any
    inexact: bool
    symbolic: bool

    def __new__(cls, shape: Iterable[Dim], dtype: DTypeLike) -> ArrayType:
        shape = shape if type(shape) is tuple else as_shape(shape)
        return _INTERNED.get((shape, dtype)) or cls._intern(as_shape(shape), np.dtype(dtype))

    @classmethod
    def _intern(cls, shape: Shape, dtype: np.dtype[Any]) -> ArrayType:
        if dtype.kind not in "biufc":
            raise TraceError(f"tidu works on numeric arrays, and this one has dtype {dtype}.")
        if any(type(n) is int and n < 0 for n in shape):
            raise ShapeError(f"the shape {shape} has a negative dimension.")
        dtype = np.dtype(f"{dtype.kind}{dtype.itemsize}")
        new = object.__new__(cls)
        symbolic = any(type(n) is Size for n in shape)
        fields = {"shape": shape, "dtype": dtype, "ndim": len(shape), "size": element_count(shape)}
        for name, value in (fields | {"inexact": dtype.kind in "fc", "symbolic": symbolic}).items():
            object.__setattr__(new, name, value)
        with _LOCKS.setdefault(os.getpid(), threading.RLock()):
            return _INTERNED.setdefault((shape, dtype), new)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("an ArrayType cannot be changed; make a new one")

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def nbytes(self) -> Any:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Iterable[Dim]) -> ArrayType:
        return ArrayType(shape, self.dtype)

    def with_dtype(self, dtype: DTypeLike) -> ArrayType:
        return ArrayType(self.shape, dtype)

    def with_sizes(self, sizes: Mapping[str, Dim]) -> ArrayType:
        return self.with_shape(substitute(n, sizes) for n in self.shape) if self.symbolic else self


def as_shape(shape: Any) -> Shape:
    """`shape`, which may be one dimension or a sequence of them, as a tuple of `int` and `Size`."""
    if not np.iterable(shape):
        shape = (shape,)
    return tuple(untraced(n) if isinstance(n, Size) else operator.index(n) for n in shape)


def broadcast_shape(*types: ArrayType) -> Shape | None:
    """The shape that operands of `types` broadcast to, or `None` if they do not."""
    try:
        return broadcast_shapes("", *types)
    except ShapeError:
        return None


def broadcast_shapes(name: str, *types: ArrayType) -> Shape:
    """The shape that NumPy's broadcasting gives to operands of `types` in the operation `name`."""
    result: list[Dim] = [1] * max(t.ndim for t in types)
    for t in types:
        for axis, n in enumerate(t.shape, len(result) - t.ndim):
            if result[axis] == 1:
                result[axis] = n
            elif n != 1 and n != result[axis]:
                operands = " with ".join(map(repr, types))
                raise ShapeError(f"{name} cannot broadcast {operands}: {result[axis]} is not {n}.")
    return tuple(result)


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of the real part."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype
