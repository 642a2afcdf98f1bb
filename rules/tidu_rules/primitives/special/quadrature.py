"""Integrals on fixed nodes, for derivatives that have no closed form. They take the same steps for every entry."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tidu_rules.built_in import Elementwise, Sample, in_double_precision

# The trapezoidal rule after the substitution `exp(t - exp(-t))`. It gives 15 digits of the integral from 0 to infinity
# of a smooth function that falls off like `exp(-x)` or `exp(-x * x / 2)`.
_STEP = 1 / 8
_EVEN = np.arange(-29, 35) * _STEP
HALF_LINE_NODES = np.exp(_EVEN - np.exp(-_EVEN))
HALF_LINE_WEIGHTS = HALF_LINE_NODES * (1 + np.exp(-_EVEN)) * _STEP

_ENTRIES_AT_ONCE = 256  # with a row of nodes for each, the temporary arrays stay in the cache


def total(values: Any) -> Any:
    return np.sum(values, axis=-1, keepdims=True)


def mean(values: Any, weights: Any, one_more: Any = 0, its_weight: Any = 0) -> Any:
    """The weighted mean along the nodes, and of `one_more` value that is at no node."""
    return (total(values * weights) + one_more * its_weight) / (total(weights) + its_weight)


def relative_derivative(wrt: str, of_logarithm: Callable[[str], Any]) -> Any:
    """A derivative of a function, divided by the function, from the derivatives of its logarithm.

    `wrt` has a letter for each differentiation: "aab" is twice in `a` and once in `b`. `of_logarithm` takes the same.
    """
    if not wrt:
        return 1
    terms = []
    for sides in itertools.product((True, False), repeat=len(wrt) - 1):
        inner, outer = ("".join(x for x, side in zip(wrt[1:], sides) if side is keep) for keep in (True, False))
        terms.append(of_logarithm(wrt[0] + inner) * relative_derivative(outer, of_logarithm))
    return sum(terms[1:], terms[0])


def by_quadrature(
    name: str, function: Callable[..., Any], inputs: Sample, *partials: Callable[..., Any] | None
) -> Elementwise:
    """An elementwise formula, whose operands and result have one more axis, of length 1, for the nodes to lie along."""

    @in_double_precision
    def formula(*operands: Any, **params: Any) -> Any:
        return function(*[x[..., None] for x in operands], **params)[..., 0]

    @np.errstate(all="ignore")
    def in_blocks(*operands: Any, **params: Any) -> Any:
        arrays = np.broadcast_arrays(*operands)
        result = np.empty(arrays[0].shape, arrays[0].dtype)
        for start in range(0, result.size, _ENTRIES_AT_ONCE):
            block = slice(start, start + _ENTRIES_AT_ONCE)
            result.flat[block] = formula(*[x.flat[block] for x in arrays], **params)
        return result

    primitive = Elementwise(name, inputs, impl=in_blocks)
    primitive.def_lowering(formula)
    primitive.def_derivative(*partials)
    return primitive
