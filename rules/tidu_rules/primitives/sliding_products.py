"""The product of each window of a signal with some taps. Its transposes are of that kind too: no window is stored."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.shapes import windows
from tidu_rules.primitives.slices import Span, embed, span_along
from tidu_rules.sizes import Dim, provably_nonnegative
from tidu_rules.values import Linear


def _sliding_product(signal: Any, taps: Any) -> Any:
    if signal.ndim == 1:
        return np.convolve(signal, taps[::-1], "valid")
    return np.einsum("...ij,...j->...i", sliding_window_view(signal, taps.shape[-1], -1), taps)


# Along the last axis of both operands, whose other axes agree. There is at least one tap and one window.
sliding_product = BuiltIn(
    "sliding_product",
    _sliding_product,
    lambda signal, taps: signal.with_shape((*signal.shape[:-1], signal.shape[-1] - taps.shape[-1] + 1)),
    [sample((5,), (2,)), sample((2, 5), (2, 4))],
)
sliding_product.linear_in((0,), (1,))
sliding_product.def_leading_batch(sliding_product)


@sliding_product.def_lowering
def _(signal: Any, taps: Any) -> Any:
    return np.sum(windows(signal, axis=signal.ndim - 1, size=taps.shape[-1]) * taps[..., None, :], -1, taps.dtype)


def padded(signal: Any, before: Dim, after: Dim) -> Any:
    """`signal` with zeros at the ends of its last axis."""
    shape = (*signal.shape[:-1], before + signal.shape[-1] + after)
    return embed(signal, index=span_along(shape, signal.ndim - 1, Span(before, signal.shape[-1])), shape=shape)


@sliding_product.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any) -> list[Any]:
    (ct,), (signal, taps) = cotangents, inputs
    if isinstance(taps, Linear):
        return [None, sliding_product(np.conj(signal.primal), ct)]
    long, short = ct, np.conj(taps.primal)
    if provably_nonnegative(short.shape[-1] - long.shape[-1]):  # a full convolution commutes, so pad by less
        long, short = short, long
    return [sliding_product(padded(long, short.shape[-1] - 1, short.shape[-1] - 1), short[..., ::-1]), None]
