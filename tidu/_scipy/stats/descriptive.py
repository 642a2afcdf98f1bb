"""Statistics of samples. Nearly all are followed, given an answer to whether the sample holds a NaN."""

# The stubs of SciPy leave out its private names.
# mypy: disable-error-code="attr-defined"

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

import numpy as np
from scipy import stats
from scipy.special._ufuncs import _log1mexp
from scipy.stats._axis_nan_policy import _contains_nan

from tidu import special
from tidu._scipy._lib import as_array
from tidu._scipy.serving import follow, raise_if, register, serves
from tidu._scipy.stats.continuous import log_one_minus_exp
from tidu._tracing.follow.reach import is_dynamic
from tidu._tracing.follow.substitutes import substitute
from tidu_rules.errors import TraceError

# Their arithmetic carries a NaN to the result, so `nan_policy="propagate"` needs no test.
ARITHMETIC = (
    *(stats.entropy, stats.skew, stats.kurtosis, stats.moment, stats.sem, stats.variation, stats.describe),
    *(stats.zscore, stats.zmap, stats.gzscore, stats.gmean, stats.hmean, stats.gstd),
    *(stats.circmean, stats.circvar, stats.circstd),
    *(stats.ttest_1samp, stats.ttest_ind, stats.ttest_rel, stats.linregress),
)
_PROPAGATES: ContextVar[bool] = ContextVar("tidu_nan_propagates", default=False)


def _propagating(original: Any) -> None:
    def serve(*arguments: Any, **keywords: Any) -> Any:
        token = _PROPAGATES.set(True)
        try:
            return follow(original, *arguments, **keywords)
        finally:
            _PROPAGATES.reset(token)

    register(original, serve)


for _routine in ARITHMETIC:
    _propagating(_routine)


@serves(_contains_nan, hints=["xp", "xp_omit_okay"])
def _assume_no_nan(a: Any, nan_policy: str) -> Any:
    """Says that a sample of unknown values has no NaN. Compiled code checks that, unless a NaN would propagate."""
    is_nan = np.isnan(a)
    if not is_dynamic(is_nan) or nan_policy not in ("propagate", "raise", "omit"):
        return NotImplemented
    if nan_policy == "raise":
        raise_if(is_nan, ValueError("The input contains nan values"))
    elif nan_policy == "omit" or not _PROPAGATES.get():
        message = f"under jit and vmap, this routine of scipy.stats cannot {nan_policy} the NaN in its sample."
        raise_if(is_nan, TraceError(message))
    return False


@serves(stats.rankdata)
def _rankdata(a: Any, method: Any, axis: Any, nan_policy: str) -> Any:
    a = as_array(a)
    if not is_dynamic(np.isnan(a)) or not a.size or method not in ("average", "min", "max", "dense", "ordinal"):
        return NotImplemented
    carries_nan = nan_policy == "propagate" and method == "average"  # the other ranks are integers
    if not carries_nan and _assume_no_nan(a, nan_policy) is NotImplemented:
        return NotImplemented
    x = a.ravel() if axis is None else np.moveaxis(a, axis, -1)
    order, places = np.argsort(x, stable=True), np.arange(1, x.shape[-1] + 1)
    ordered = np.take_along_axis(x, order, -1)
    is_first = (places == 1) | (ordered != np.roll(ordered, 1, -1))
    lowest = np.maximum.accumulate(np.where(is_first, places, 0), -1)
    highest = np.minimum.accumulate(np.where(np.roll(is_first, -1, -1), places, places[-1])[..., ::-1], -1)[..., ::-1]
    ranks = {
        "average": np.where(np.isnan(ordered[..., -1:]), np.nan, (lowest + highest) / 2),
        "min": lowest,
        "max": highest,
        "dense": np.cumsum(is_first, -1),
        "ordinal": np.broadcast_to(places, x.shape),
    }[method]
    ranks = np.take_along_axis(ranks.astype(stats.rankdata([0.0], method).dtype), np.argsort(order), -1)
    return ranks if axis is None else np.moveaxis(ranks, -1, axis)


# Power transforms. SciPy branches to the logarithm at the power 0, which leaves no slope in the power there.


@serves(stats.yeojohnson)
def _yeojohnson(x: Any, lmbda: Any) -> Any:
    if lmbda is None:
        return NotImplemented
    x = as_array(x)
    x = x if x.dtype.kind == "f" else x.astype(float)
    sign = np.where(x < 0, -1, 1).astype(x.dtype)
    return (sign * special.boxcox1p(sign * x, np.where(x < 0, 2 - lmbda, lmbda))).astype(x.dtype)


def _log_likelihood(transformed: Any, log_slopes: Any, axis: Any, keepdims: bool) -> Any:
    return np.sum(log_slopes - np.log(np.var(transformed, axis, keepdims=True)) / 2, axis, keepdims=keepdims)


@serves(stats.boxcox_llf)
def _boxcox_llf(lmb: Any, data: Any, axis: Any, keepdims: bool) -> Any:
    """Dividing by the geometric mean keeps the powers from overflowing."""
    logarithms = np.log(as_array(data))
    centred = np.exp(logarithms - np.mean(logarithms, axis, keepdims=True))
    return _log_likelihood(special.boxcox(centred, lmb), -logarithms, axis, keepdims)


@serves(stats.yeojohnson_llf)
def _yeojohnson_llf(lmb: Any, data: Any, axis: Any = 0, keepdims: bool = False) -> Any:
    data = as_array(data)
    sign = np.where(data < 0, -1, 1).astype(data.dtype)
    return _log_likelihood(_yeojohnson(data, lmb), (lmb - 1) * sign * np.log1p(sign * data), axis, keepdims)


substitute(_log1mexp)(log_one_minus_exp)
