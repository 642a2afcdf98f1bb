"""Standardising by an array's own mean and variance, as batch norm and layer norm do."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.reductions import kept_shape
from tidu_rules.sizes import element_count
from tidu_rules.types import ArrayType


def _mean(x: Any, axes: tuple[int, ...]) -> Any:
    return np.sum(x, axis=axes, keepdims=True) / element_count(x.shape[axis] for axis in axes)


def _normalize(x: Any, *affine: Any, axes: tuple[int, ...], eps: float) -> tuple[Any, Any, Any]:
    mean = _mean(x, axes)
    centered = x - mean
    variance = _mean(centered * centered, axes)
    y = centered * ((affine[0] if affine else 1) / np.sqrt(variance + eps))
    return y + affine[1] if affine else y, mean, variance


def _normalized_types(x: ArrayType, *affine: ArrayType, axes: tuple[int, ...], eps: float) -> tuple[ArrayType, ...]:
    statistic = x.with_shape(kept_shape(x.shape, axes))
    return x, statistic, statistic


# `(x)` or `(x, scale, shift)` to `(y, mean, variance)`. All but `x` and `y` have ones at `axes`.
normalize = BuiltIn(
    "normalize",
    _normalize,
    _normalized_types,
    [sample((2, 4), axes=(1,), eps=0.1, kinds="f"), sample((4, 2), (1, 2), (1, 2), axes=(0,), eps=0.1, kinds="f")],
)
normalize.def_lowering(_normalize)
normalize.def_leading_batch(lambda *operands, axes, eps: normalize(*operands, axes=tuple(a + 1 for a in axes), eps=eps))


@normalize.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, axes: tuple[int, ...], eps: float) -> list[Any]:
    """`dy = dx * gain + centered * slope + offset`, with one factor to each statistic. Its transpose has two sums."""
    (x, *affine), (_, mean, variance) = primals, outputs
    dx, dscale, dshift = (*tangents, None, None)[:3]
    centered, deviation = x - mean, np.sqrt(variance + eps)
    gain = (affine[0] if affine else 1) / deviation
    dmean = dvariance = None
    slopes, offsets = [] if dscale is None else [dscale / deviation], [] if dshift is None else [dshift]
    if dx is not None:
        dmean, dvariance = _mean(dx, axes), 2 * _mean(centered * dx, axes)
        slopes.append(dvariance * (-0.5 * gain / (variance + eps)))
        offsets.append(dmean * -gain)
    terms = [] if dx is None else [dx * gain]
    terms += [centered * _total(slopes)] if slopes else []
    terms += [_total(offsets)] if offsets else []
    return [np.broadcast_to(_total(terms), x.shape), dmean, dvariance]


def _total(terms: list[Any]) -> Any:
    return sum(terms[1:], terms[0])
