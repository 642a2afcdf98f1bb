"""What each backend may serve. `admission` holds plans to these tables, and tests are generated from them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._backends.coverage import Coverage, Dispatch, Envelope, Fidelity, Formula, Manifest


def _dtypes(names: str) -> tuple[np.dtype[Any], ...]:
    return tuple(map(np.dtype, names.split()))


_REAL = _dtypes("float32 float64")
_INEXACT = _REAL + _dtypes("complex64 complex128")
_WHOLE = _dtypes("bool int8 int16 int32 int64 uint8 uint16 uint32 uint64")
_WITH_HALF = _WHOLE + _INEXACT + _dtypes("float16")
_ALL = tuple(dict.fromkeys(_WITH_HALF + _dtypes("longdouble clongdouble")))

# A sum in any order errs by less than half an ulp for each term, and a complex product by twice as much.
_SUM = Envelope(ulps=2, ulps_per_term=1)
_NORM = Envelope(ulps=8, ulps_per_term=2)


def _within(envelope: Envelope, precisions: tuple[np.dtype[Any], ...], bit_identical: str = "") -> Coverage:
    return Coverage(Fidelity.ENVELOPE, precisions, envelope, bit_identical)


def _generated(map_ulps: int, exact_maps: str = "", exact_reductions: str = "") -> dict[Formula, Coverage]:
    """The cells of a backend that compiles whole graphs."""
    return {
        Formula.MAP: _within(Envelope(ulps=map_ulps), _WHOLE + _INEXACT, exact_maps),
        Formula.REDUCE: _within(_SUM, _WHOLE + _INEXACT, exact_reductions),
        Formula.GEMM: _within(_SUM, _REAL),
        Formula.WINDOW_PRODUCT: _within(_SUM, _REAL),
        Formula.REDUCE_WINDOW: _within(_SUM, _REAL, exact_reductions),
        Formula.BATCH_NORM_TRAINING: _within(_NORM, _REAL),
        Formula.BATCH_NORM_INFERENCE: _within(Envelope(ulps=8), _REAL),
    }


REFERENCE = Manifest(
    "NumPy, one operation at a time",
    Dispatch.OFFERED,
    dict.fromkeys(Formula, Coverage(Fidelity.BIT_IDENTICAL, _ALL)),
    routines=Coverage(Fidelity.BIT_IDENTICAL, _ALL),
)

CPU = Manifest(
    "fused native code, through LLVM",
    Dispatch.ELECTED,
    _generated(
        4,
        exact_maps="real arithmetic, square roots, rounding, comparisons, selection, and all on integers",
        exact_reductions="reductions whose result does not depend on the order of their terms",
    ),
    routines=Coverage(Fidelity.ENVELOPE, _WHOLE + _INEXACT, bit_identical="sorting, searching and running totals"),
)

BLAS = Manifest(
    "SciPy's BLAS and LAPACK",
    Dispatch.OFFERED,
    {Formula.GEMM: _within(_SUM, _INEXACT)},
    routines=Coverage(Fidelity.ENVELOPE, _WHOLE + _INEXACT),  # pivots are whole numbers
)

CUDA = Manifest(
    "through CuPy; untested on hardware",
    Dispatch.ELECTED,
    _generated(16)
    | {
        Formula.MAP: _within(Envelope(ulps=16), _WHOLE + _REAL),
        Formula.REDUCE: _within(_SUM, _WHOLE + _REAL),
        Formula.GEMM: _within(_SUM, _INEXACT),
        Formula.WINDOW_PRODUCT: _within(_SUM, _INEXACT),
    },
    routines=Coverage(Fidelity.ENVELOPE, _WHOLE + _INEXACT),
)

STABLEHLO = Manifest(
    "run by XLA, through jaxlib",
    Dispatch.TRANSLATED,
    _generated(16)
    | {
        Formula.MAP: _within(Envelope(ulps=16), _WITH_HALF),
        Formula.REDUCE: _within(_SUM, _WITH_HALF),
        Formula.GEMM: _within(_SUM, _WITH_HALF),
        Formula.WINDOW_PRODUCT: _within(_SUM, _WITH_HALF),
    },
    routines=Coverage(Fidelity.ENVELOPE, _WITH_HALF),
)
