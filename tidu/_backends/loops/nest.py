"""What a schedule is made of: loop nests, and calls of whatever is not one."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple

from tidu._backends.loops.expressions import Affine, Expr
from tidu._backends.memory import Address, Array, Buffer
from tidu_rules.built_in import Elementwise
from tidu_rules.costs import estimate
from tidu_rules.operation import ArrayNode
from tidu_rules.sizes import Dim, Shape
from tidu_rules.strides import dense_strides, is_dense
from tidu_rules.types import ArrayType


class Slot:
    """The memory of one stored value. Values that overwrite one another share a `home`."""

    __slots__ = ("_address", "home", "pinned", "type")

    def __init__(self, type: ArrayType, pinned: bool = False) -> None:
        self.type = type
        self.pinned = pinned  # whether it is an input, an output or a constant, and so is seen from outside
        self.home = self
        self._address: Address | None = None

    def place(self, address: Address) -> None:
        self.home._address = address

    @property
    def address(self) -> Address:
        """Where it was placed, or else a buffer of its own."""
        home = self.home
        home._address = home._address or Address(Buffer(home.type.nbytes))
        return home._address


class View(NamedTuple):
    """A strided array in a slot. The offset and the strides count elements."""

    slot: Slot
    type: ArrayType
    offset: Dim
    strides: Shape

    @staticmethod
    def whole(slot: Slot, type: ArrayType) -> View:
        return View(slot, type, 0, dense_strides(type.shape))

    @property
    def is_dense(self) -> bool:
        return is_dense(self.type.shape, self.strides)

    @property
    def is_whole(self) -> bool:
        return self.offset == 0 and self.type.size == self.slot.type.size and self.is_dense

    @property
    def is_permutation(self) -> bool:
        """Whether this is the whole slot, with its axes in some order."""
        order = sorted(range(self.type.ndim), key=lambda axis: -estimate(self.strides[axis]))
        shape, strides = (tuple(dims[axis] for axis in order) for dims in (self.type.shape, self.strides))
        return self.offset == 0 and self.type.size == self.slot.type.size and is_dense(shape, strides)

    @property
    def array(self) -> Array:
        buffer, start = self.slot.address
        return Array(Address(buffer, start + self.offset * self.type.dtype.itemsize), self.type, self.strides)


class Write(enum.Enum):
    ASSIGN = "each point of the nest has its own element"
    REDUCE = "the loops with stride 0 are folded by `combine`, and what the element held before is ignored"
    SCATTER = "points may collide: each is merged by `combine` with what is there, or overwrites it, in order"


class Statement(NamedTuple):
    """Writes `value` to the element `target` of `slot`, plus the value of `dynamic` if there is one."""

    kind: Write
    slot: Slot
    target: Affine
    value: Expr
    combine: Elementwise | None = None
    dynamic: Expr | None = None

    @property
    def roots(self) -> tuple[Expr, ...]:
        return (self.value,) if self.dynamic is None else (self.value, self.dynamic)


@dataclass(eq=False, slots=True)
class Nest:
    """Perfectly nested loops. At each point, loads see memory as it was before that point's statements."""

    extents: Shape
    statements: list[Statement]
    nodes: list[ArrayNode]  # those whose values it was built for
    copies: Slot | None = None  # if all it does is to copy a whole slot


@dataclass(eq=False, slots=True)
class Opaque:
    """A node that is not a loop nest: a matrix product, a loop, a call of outside code. Its outputs are dense."""

    node: ArrayNode
    inputs: list[View]
    outputs: list[View]


Item = Nest | Opaque
