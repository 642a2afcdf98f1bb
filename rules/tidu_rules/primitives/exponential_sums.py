"""`logsumexp` and `softmax`, which shift by the maximum so that nothing overflows."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.reductions import batch_reduction, kept_shape, reduced_type


def _shifted_exponentials(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """`exp(x - shift)`, its sum, and the shift: the maximum, where that is finite."""
    top = np.max(x, axis=axes, keepdims=True)
    shift = np.where(np.isfinite(top), top, 0)
    terms = np.exp(x - shift)
    return terms, np.sum(terms, axis=axes, keepdims=True), shift


def _logsumexp(x: Any, *, axes: tuple[int, ...]) -> Any:
    with np.errstate(all="ignore"):
        _, total, shift = _shifted_exponentials(x, axes)
        return np.squeeze(np.log(total) + shift, axes)


def _softmax(x: Any, *, axes: tuple[int, ...], impossible: float) -> Any:
    with np.errstate(all="ignore"):
        terms, total, _ = _shifted_exponentials(x, axes)
        return terms * np.where(total == 0, impossible, 1 / total)


logsumexp = BuiltIn("logsumexp", _logsumexp, reduced_type, [sample((2, 3), axes=(1,), kinds="f")])
logsumexp.def_lowering(_logsumexp)
batch_reduction(logsumexp)


@logsumexp.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, axes: tuple[int, ...]) -> list[Any]:
    """A term of probability zero is discarded, whatever its own derivative."""
    (x,), (dx,) = primals, tangents
    return [np.sum(np.where(x == -np.inf, 0, dx) * softmax(x, axes=axes, impossible=0.0), axis=axes)]


# `impossible` is the result where every term is -inf.
softmax = BuiltIn("softmax", _softmax, lambda x, **params: x, [sample((2, 3), axes=(1,), impossible=0.0, kinds="f")])
softmax.def_lowering(_softmax)
softmax.def_leading_batch(
    lambda x, *, axes, impossible: softmax(x, axes=tuple(a + 1 for a in axes), impossible=impossible)
)


@softmax.def_jvp
def _(
    builder: Any, primals: Any, outputs: Any, tangents: Any, *, axes: tuple[int, ...], impossible: float
) -> list[Any]:
    (y,), (dx,) = outputs, tangents
    dx = np.where(y == 0, 0, dx)  # as in logsumexp, whose second derivative this is
    return [y * (dx - np.reshape(np.sum(y * dx, axis=axes), kept_shape(y.shape, axes)))]
