"""Who writes each function of `scipy.special`. They go by name, since importing their primitives would import SciPy."""

from __future__ import annotations

from functools import partial

import numpy as np

from tidu._backends.cpu.elements import bessel, gamma, logarithms, normal
from tidu._backends.cpu.elements.context import Context, Emitter
from tidu._backends.cpu.elements.element import DType, llvm_type, real_only
from tidu._backends.cpu.elements.libraries import call_scipy, scipy_has
from tidu._backends.cpu.llvm.builder import F64, I64, Value

_IN_EITHER_PRECISION: dict[str, Emitter] = {"xlogy": logarithms.xlogy, "xlog1py": logarithms.xlog1py}

_IN_DOUBLE_PRECISION: dict[str, Emitter] = {
    "logit": logarithms.logit,
    "log_expit": logarithms.log_expit,
    "entr": logarithms.entr,
    "rel_entr": logarithms.rel_entr,
    "gammaln": gamma.gammaln,
    "psi": gamma.digamma,
    "_zeta": gamma.hurwitz_zeta,
    "erfc": normal.erfc,
    "erfcx": normal.erfcx,
    "ndtr": normal.ndtr,
    "log_ndtr": normal.log_ndtr,
    "erfinv": normal.erfinv,
    "erfcinv": normal.erfcinv,
    "ndtri": normal.ndtri,
    "i0": bessel.i0,
    "i0e": bessel.i0e,
    "i1": bessel.i1,
    "i1e": bessel.i1e,
}


def special_emitter(name: str, dtypes: tuple[DType, ...], result: DType) -> Emitter | None:
    """Vector code if there is any, or else a call to SciPy for each lane, if it can be called without Python."""
    if result.kind != "f" or dtypes[-1] != result or not set(dtypes) <= {result, np.dtype(np.int64)}:
        return None
    if name in _IN_EITHER_PRECISION and dtypes == (result, result):
        return _IN_EITHER_PRECISION[name]
    if not scipy_has(name, "".join(dtype.kind for dtype in dtypes)):
        return None
    return partial(_in_double_precision, _IN_DOUBLE_PRECISION.get(name) or partial(call_scipy, name), result)


def _in_double_precision(emitter: Emitter, result: DType, c: Context, *operands: Value) -> Value:
    wide = [x if x.type.scalar is I64 else c.f.convert("fpext", x, F64) for x in operands]
    return c.f.convert("fptrunc", real_only(emitter(c.in_double_precision, *wide)), llvm_type(result))
