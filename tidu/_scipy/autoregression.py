"""The recursion in a filter. Its derivatives are recursions of the same kind, so no step is stored."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tidu._transforms.control.loops import scan
from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.sliding_products import padded, sliding_product

# Up to this order each past result is a carry of its own, which native code keeps in a register.
_MOST_IN_REGISTERS = 12


def _autoregression(feedback: Any, terms: Any) -> Any:
    from scipy.signal import lfilter

    if not terms.size:
        return terms
    one = np.ones(1, terms.dtype)
    if not any(stride and n > 1 for stride, n in zip(feedback.strides[:-1], feedback.shape)):
        return lfilter(one, np.concatenate([one, -feedback[(0,) * (terms.ndim - 1)]]), terms)
    rows = [_autoregression(*pair) for pair in zip(feedback, terms)]
    return np.stack(rows)


# `y[i] = terms[i] + feedback[0] * y[i - 1] + feedback[1] * y[i - 2] + ...`, from rest. It runs along the last axis of
# both operands, whose other axes agree.
autoregression = BuiltIn(
    "autoregression",
    _autoregression,
    lambda feedback, terms: terms,
    [sample((1,), (4,), low=-1, high=1), sample((2, 3), (2, 5), low=-1, high=1)],
    may_fail=False,
    calls_blas=False,
)
autoregression.linear_in((1,))
autoregression.def_leading_batch(autoregression)


@autoregression.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    (feedback, _), (y,), (dfeedback, dterms) = primals, outputs, tangents
    if dfeedback is not None:
        carried = sliding_product(padded(y, feedback.shape[-1], 0), dfeedback[..., ::-1])[..., :-1]
        dterms = carried if dterms is None else carried + dterms
    return [autoregression(feedback, dterms)]


@autoregression.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any) -> list[Any]:
    return [None, autoregression(np.conj(inputs[0].primal), cotangents[0][..., ::-1])[..., ::-1]]


@autoregression.def_lowering
def _(feedback: Any, terms: Any) -> Any:
    feedback = np.moveaxis(feedback, -1, 0)

    def step(past: Any, term: Any) -> tuple[Any, Any]:
        y = term + np.sum(feedback * past, axis=0)
        return np.concatenate([y[None], past[:-1]]), y

    def short_step(past: Any, term: Any) -> tuple[Any, Any]:
        y = sum(map(operator.mul, feedback[::-1], past), term)  # the last result comes last, and so waits least
        return (*past[1:], y), y

    rest, terms = np.zeros_like(feedback), np.moveaxis(terms, -1, 0)
    _, ys = scan(short_step, tuple(rest), terms) if len(rest) <= _MOST_IN_REGISTERS else scan(step, rest, terms)
    return np.moveaxis(ys, 0, -1)


def divided(x: Any, denominator: Any) -> Any:
    """The last axis of `x` through the filter `1 / denominator`, whose first coefficient is taken to be 1."""
    if len(denominator) == 1:
        return x
    return autoregression(np.broadcast_to(-denominator[1:], (*x.shape[:-1], len(denominator) - 1)), x)
