"""Memory as the compiling backends see it, before it has addresses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tidu_rules.sizes import Dim, Shape
from tidu_rules.strides import dense_strides, is_dense
from tidu_rules.types import ArrayType


@dataclass(eq=False, slots=True)
class Buffer:
    """A block of memory. Each thread has its own copy of a `private` one."""

    nbytes: Dim
    private: bool = False


class Address(NamedTuple):
    """`offset` bytes into `buffer`."""

    buffer: Buffer
    offset: Dim = 0


class Array(NamedTuple):
    """A strided array in a buffer. Strides count elements, and may be zero or negative."""

    address: Address
    type: ArrayType
    strides: Shape

    @staticmethod
    def dense(type: ArrayType, address: Address | None = None) -> Array:
        """A C-ordered array, in a new buffer unless given an address."""
        return Array(address or Address(Buffer(type.nbytes)), type, dense_strides(type.shape))

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def is_dense(self) -> bool:
        return is_dense(self.shape, self.strides)
