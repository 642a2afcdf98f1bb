"""The two special functions that NumPy has of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements
from tidu_rules.errors import TraceError
from tidu_rules.primitives.sinc import sine_ratio


@implements(np.sinc)
def sinc(x: Any) -> Any:
    return sine_ratio(np.multiply(np.pi, x), order=0)


@implements(np.i0)
def i0(x: Any) -> Any:
    from scipy.special import _ufuncs as special

    if x.dtype.kind == "c":
        raise TraceError("np.i0 is not defined for complex numbers. Use tidu.special.iv(0, z).")
    dtype = x.dtype if x.dtype.kind == "f" else np.dtype(float)
    return special.i0(x.astype(dtype)).astype(dtype)
