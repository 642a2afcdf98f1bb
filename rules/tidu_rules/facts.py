"""What passes and backends may assume about a primitive. A built-in declares it where it is defined."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tidu_rules.built_in import Elementwise
    from tidu_rules.operation import ArrayNode

TRANSCENDENTAL = 14  # the `cost` of a function such as exp: a range reduction and a polynomial


class Structure(enum.Enum):
    """How the entries of a result come from those of the operands."""

    ELEMENTWISE = "each from the entries at its own position, after broadcasting"
    SOURCE = "from the parameters alone"
    VIEW = "each is an entry of the one operand, at a position that is affine in its own"
    PIECEWISE = "each regular part of the result is one operand, or zeros"
    INDEXED = "entries are read from, or merged into, positions that may repeat"
    REDUCTION = "each is a fold of the operand along `axes`"
    MATRIX_PRODUCT = "each is the dot product of a row with a column"
    CONVOLUTION = "each is a sum of products over a sliding window"
    OPAQUE = "in a way that only its own kernel knows"


@dataclass(frozen=True)
class Facts:
    """The defaults promise nothing, so they hold for any primitive, a user's included."""

    structure: Structure = Structure.OPAQUE
    combine: Elementwise | None = None  # what merges the entries that meet in one entry of the result
    cost: int = TRANSCENDENTAL  # of one entry of a loop nest, in simple vector instructions
    may_fail: bool = True  # whether some values of its operands make it raise
    harmless: bool = False  # it neither fails nor makes a NaN of finite numbers, so it may run on data not meant for it
    calls_blas: bool = True  # whether its `impl` might, if it is not fusible
    holds_data: bool = False  # its parameters keep large data alive, so no cache may keep an operation

    @cached_property
    def fusible(self) -> bool:
        """Whether a loop nest can compute it."""
        return self.structure not in (Structure.MATRIX_PRODUCT, Structure.CONVOLUTION, Structure.OPAQUE)


def facts_of(node: ArrayNode) -> Facts:
    return node.operation.primitive._facts
