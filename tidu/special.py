"""The functions of `scipy.special`, for traced arrays too."""

from typing import Any

from scipy.special import expit

from tidu._array.traced_array import asarray
from tidu._surface.reductions import axes_of
from tidu_rules.primitives import exponential_sums

__all__ = ["expit", "logsumexp", "softmax"]


def logsumexp(a: Any, axis: Any = None) -> Any:
    return exponential_sums.logsumexp(a, axes=axes_of(axis, asarray(a).ndim))


def softmax(x: Any, axis: Any = None) -> Any:
    return exponential_sums.softmax(x, axes=axes_of(axis, asarray(x).ndim), impossible=float("nan"))
