"""The functions that `scipy.special` writes in Python. Its ufuncs reach tidu through NumPy's dispatch."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.special

from tidu import special
from tidu._scipy.serving import follow, serves
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.reach import reaches_traced
from tidu._tracing.follow.substitutes import SUBSTITUTES, Substitute

for _name in ("logsumexp", "softmax", "log_softmax", "polygamma"):
    serves(getattr(scipy.special, _name))(getattr(special, _name))


@serves(scipy.special.factorial)
def factorial(n: Any, exact: Any, extend: Any) -> Any:
    is_plain_call = not exact and (extend == "complex" or (extend == "zero" and asarray(n).dtype.kind != "c"))
    return special.factorial(n, exact, extend) if is_plain_call else NotImplemented


@serves(scipy.special.comb)
def comb(N: Any, k: Any, exact: Any, repetition: Any) -> Any:
    """SciPy stores a constant wherever `k` is 0, which has no slope."""
    if exact or not repetition:
        return NotImplemented
    N, k = asarray(N), asarray(k)
    return np.where((k == 0) & (N == 0), 1, special.binom(N + k - 1, k))[()]


@serves(scipy.special.diric)
def diric(x: Any, n: Any) -> Any:
    """SciPy stores a constant near each peak, which has no curvature."""
    turns, n = asarray(x) / (2 * np.pi), asarray(n)
    whole = np.rint(turns)
    rest = turns - whole
    value = (1 - 2 * (whole * (n - 1) % 2)) * np.sinc(np.rint(n) * rest) / np.sinc(rest)
    return np.where((n > 0) & (n == np.floor(n)), value, np.nan)


# Under `SCIPY_ARRAY_API=1` most public names are wrappers, which only choose among array libraries.
for _function in map(vars(scipy.special).get, scipy.special.__all__):
    if getattr(_function, "__module__", None) == "scipy.special" and hasattr(_function, "__wrapped__"):
        _unwrapped = functools.partial(follow, _function.__wrapped__)
        SUBSTITUTES.setdefault(id(_function), Substitute(_function, _unwrapped, reaches_traced))
