"""Logits, entropies, losses and power transforms."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import Elementwise, composite, sample
from tidu_rules.derived_rules import sum_of_terms
from tidu_rules.facts import TRANSCENDENTAL
from tidu_rules.primitives.special.defining import (
    ANYWHERE,
    FRACTION,
    POSITIVE,
    TWO_POSITIVE,
    define,
)


def _weighted_reciprocal(weight: Any, y: Any) -> Any:
    return np.where(weight == 0, 0, weight / np.where(weight == 0, 1, y))


# `weight / y`, which is 0 at weight 0 whatever `y` is. Its slope in the weight keeps the pole.
weighted_reciprocal = Elementwise("weighted_reciprocal", TWO_POSITIVE, impl=_weighted_reciprocal)
weighted_reciprocal.def_jvp(
    sum_of_terms(
        lambda dweight, weight, y: dweight / y,
        lambda dy, weight, y: dy * -weighted_reciprocal(weighted_reciprocal(weight, y), y),
    )
)
weighted_reciprocal.def_lowering(_weighted_reciprocal)


def _boxcox_bend(logarithm: Any, power: Any, *, order: int) -> Any:
    return logarithm ** (order + 1) * special.hyp1f1(order + 1.0, order + 2.0, power * logarithm) / (order + 1)


# The derivative in the power, which is the integral of `t ** order * exp(power * t)` up to the logarithm.
boxcox_bend: Elementwise = composite(
    "boxcox_bend",
    _boxcox_bend,
    sample((2, 3), (3,), low=-1, high=1, kinds="f", order=1),
    lambda logarithm, power, *, order: logarithm**order * np.exp(power * logarithm),
    lambda logarithm, power, *, order: boxcox_bend(logarithm, power, order=order + 1),
)


def _boxcox1p_slope(x: Any, power: Any) -> Any:
    is_small = np.abs(x) < 0.5
    return np.where(is_small, np.exp((power - 1) * np.log1p(np.where(is_small, x, 0))), (1 + x) ** (power - 1))


pseudo_huber_slope = composite(
    "pseudo_huber_slope",
    lambda delta, r: r * delta / np.hypot(delta, r),
    TWO_POSITIVE,
    lambda delta, r: (r / np.hypot(delta, r)) ** 3,
    lambda delta, r: (delta / np.hypot(delta, r)) ** 3,
)

define(special.logit, FRACTION, lambda p: 1 / (p * (1 - p)))
define(special.log_expit, ANYWHERE, lambda x: special.expit(-x))
define(special.xlogy, TWO_POSITIVE, lambda x, y: np.log(y), weighted_reciprocal, cost=TRANSCENDENTAL)
define(
    special.xlog1py,
    TWO_POSITIVE,
    lambda x, y: np.log1p(y),
    lambda x, y: weighted_reciprocal(x, 1 + y),
    cost=TRANSCENDENTAL,
)
define(special.entr, POSITIVE, lambda x: -1 - np.log(x))
define(special.rel_entr, TWO_POSITIVE, lambda x, y: np.log(x) - np.log(y) + 1, lambda x, y: -weighted_reciprocal(x, y))
define(special.kl_div, TWO_POSITIVE, lambda x, y: np.log(x) - np.log(y), lambda x, y: 1 - weighted_reciprocal(x, y))
define(
    special.huber,
    TWO_POSITIVE,
    lambda delta, r: np.where(np.abs(r) <= delta, 0, np.abs(r) - delta),
    lambda delta, r: np.where(np.abs(r) <= delta, r, delta * np.sign(r)),
)
define(
    special.pseudo_huber,
    TWO_POSITIVE,
    lambda delta, r: np.square(r * r / (np.hypot(delta, r) + delta)) / np.hypot(delta, r),
    pseudo_huber_slope,
)
define(special.boxcox, TWO_POSITIVE, lambda x, p: x ** (p - 1), lambda x, p: boxcox_bend(np.log(x), p, order=1))
define(special.boxcox1p, TWO_POSITIVE, _boxcox1p_slope, lambda x, p: boxcox_bend(np.log1p(x), p, order=1))
define(
    special.powm1, TWO_POSITIVE, lambda x, y: y * x ** np.where(y == 0, 0, y - 1), lambda x, y: special.xlogy(x**y, x)
)


def _inverse_slope(y: Any, power: Any) -> Any:
    return special.inv_boxcox(y, power) / (1 + power * y)


def _inverse_slope_in_power(y: Any, power: Any) -> Any:
    x = special.inv_boxcox(y, power)
    is_near_one = np.abs(x - 1) < 0.5
    near = np.log1p(np.where(is_near_one, special.inv_boxcox1p(y, power), 0))
    return -_inverse_slope(y, power) * boxcox_bend(np.where(is_near_one, near, np.log(x)), power, order=1)


define(special.inv_boxcox, TWO_POSITIVE, _inverse_slope, _inverse_slope_in_power)
define(special.inv_boxcox1p, TWO_POSITIVE, _inverse_slope, _inverse_slope_in_power)
