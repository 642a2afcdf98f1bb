"""The backends, by name."""

from __future__ import annotations

import enum

from tidu._backends import manifests
from tidu._backends.coverage import Coverage, Dispatch, Formula, Manifest
from tidu_rules.errors import TraceError


class Backend(enum.Enum):
    """Who runs a plan. `REFERENCE` is NumPy, one operation at a time: it serves everything, and is the oracle.

    >>> Backend.BLAS.coverage(Formula.GEMM).serves, Backend.BLAS.coverage(Formula.MAP).serves
    (True, False)
    """

    REFERENCE = "reference"
    CPU = "cpu"
    BLAS = "blas"
    CUDA = "cuda"
    STABLEHLO = "stablehlo"

    @property
    def manifest(self) -> Manifest:
        return getattr(manifests, self.name)

    @property
    def dispatch(self) -> Dispatch:
        return self.manifest.dispatch

    def coverage(self, formula: Formula) -> Coverage:
        """Whether this backend may serve `formula`, how closely, and at which precisions."""
        if not isinstance(formula, Formula):
            raise TraceError(f"coverage takes a tidu.Formula, such as tidu.Formula.GEMM, not {formula!r}.")
        return self.manifest.coverage(formula)
