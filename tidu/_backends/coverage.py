"""The words in which a backend says what it may compute, and how closely."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


class Formula(enum.Enum):
    """A family of computations that one kind of kernel serves."""

    GEMM = "gemm"
    MAP = "map"
    REDUCE = "reduce"
    WINDOW_PRODUCT = "window product"
    REDUCE_WINDOW = "reduce window"
    BATCH_NORM_TRAINING = "batch norm training"
    BATCH_NORM_INFERENCE = "batch norm inference"


class PatternKind(enum.Enum):
    """A structure that plans recognise, however it was written.

    >>> PatternKind.MATMUL.formula
    <Formula.GEMM: 'gemm'>
    """

    MATMUL = "matmul"
    WINDOW_PRODUCT = "window product"
    REDUCE_WINDOW = "reduce window"
    BATCH_NORM_TRAINING = "batch norm training"
    BATCH_NORM_INFERENCE = "batch norm inference"
    SOFTMAX = "softmax"
    LAYER_NORM = "layer norm"

    @property
    def formula(self) -> Formula:
        return _FORMULAS.get(self, Formula.REDUCE)


_FORMULAS = {
    PatternKind.MATMUL: Formula.GEMM,
    PatternKind.WINDOW_PRODUCT: Formula.WINDOW_PRODUCT,
    PatternKind.REDUCE_WINDOW: Formula.REDUCE_WINDOW,
    PatternKind.BATCH_NORM_TRAINING: Formula.BATCH_NORM_TRAINING,
    PatternKind.BATCH_NORM_INFERENCE: Formula.BATCH_NORM_INFERENCE,
}


class Fidelity(enum.Enum):
    """How close a kernel comes to the reference backend: to the bit, or within a stated `Envelope`."""

    BIT_IDENTICAL = "bit-identical"
    ENVELOPE = "envelope"

    def meets(self, required: Fidelity) -> bool:
        return self is Fidelity.BIT_IDENTICAL or required is Fidelity.ENVELOPE


class Numerics(enum.Enum):
    """`EXACT` admits only bit-identical kernels. `FAST` also admits reordered sums, and functions within a few ulp."""

    EXACT = "exact"
    FAST = "fast"

    @property
    def fidelity(self) -> Fidelity:
        """The least that a kernel must offer."""
        return Fidelity.BIT_IDENTICAL if self is Numerics.EXACT else Fidelity.ENVELOPE


class Dispatch(enum.Enum):
    """How work reaches a backend: it is asked at run time, chosen at compile time, or emitted for another runtime."""

    OFFERED = "offered"
    ELECTED = "elected"
    TRANSLATED = "translated"


@dataclass(frozen=True)
class Envelope:
    """A result is within `(ulps + ulps_per_term * terms) * eps * scale` of the true one.

    `terms` is the length of the longest sum, and `scale` the same formula on the terms' absolute values.

    >>> Envelope(ulps=4).tolerance(np.float32) == 4 * 2.0**-23
    True
    """

    ulps: float = 0.0
    ulps_per_term: float = 0.0

    def tolerance(self, dtype: DTypeLike, terms: int = 1) -> float:
        """The error allowed for each unit of `scale`. Integers and booleans have none."""
        actual: Any = np.dtype(dtype)
        return float(np.finfo(actual).eps) * (self.ulps + self.ulps_per_term * terms) if actual.kind in "fc" else 0.0


@dataclass(frozen=True)
class Coverage:
    """What one backend may do for one formula. A kernel can still decline, and then the next backend is asked.

    `fidelity` is the worst over the formula. `bit_identical` says which part of it, if any, does better.

    >>> import tidu
    >>> cell = tidu.Backend.BLAS.coverage(tidu.Formula.GEMM)
    >>> cell.serves, cell.admits(np.float32), cell.admits(np.int64), cell.meets(tidu.Fidelity.BIT_IDENTICAL)
    (True, True, False, False)
    """

    fidelity: Fidelity | None = None
    precisions: tuple[np.dtype[Any], ...] = ()
    envelope: Envelope = Envelope()
    bit_identical: str = ""

    @property
    def serves(self) -> bool:
        return self.fidelity is not None

    def meets(self, fidelity: Fidelity) -> bool:
        return self.fidelity is not None and self.fidelity.meets(fidelity)

    def admits(self, dtype: DTypeLike) -> bool:
        return np.dtype(dtype) in self.precisions


@dataclass(frozen=True)
class Manifest:
    """All that one backend declares. A formula that is not among its `cells` is not served.

    `routines` is the cell for work that has no formula: sorting, running totals, factorisations, Fourier transforms.
    Their errors depend on the data, so it states no envelope.
    """

    summary: str
    dispatch: Dispatch
    cells: Mapping[Formula, Coverage] = field(hash=False)
    routines: Coverage = Coverage()

    def __post_init__(self) -> None:
        object.__setattr__(self, "cells", MappingProxyType(dict(self.cells)))

    def coverage(self, formula: Formula) -> Coverage:
        return self.cells.get(formula, Coverage())
