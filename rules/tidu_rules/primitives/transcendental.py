"""Exponentials, logarithms, and the circular and hyperbolic functions."""

from __future__ import annotations

import functools
import importlib
import math
from typing import Any

import numpy as np

from tidu_rules.built_in import Elementwise, composite, sample
from tidu_rules.derived_rules import sum_of_terms
from tidu_rules.primitives.conversion import make_complex

ANYWHERE, POSITIVE = sample((5,)), sample((5,), low=0.1)
INSIDE_UNIT, PAIR = sample((5,), low=-0.7, high=0.7), sample((2, 3), (3,), kinds="f")

exp = Elementwise(np.exp, ANYWHERE)
exp.def_derivative(np.exp)

exp2 = Elementwise(np.exp2, ANYWHERE)
exp2.def_derivative(lambda x: np.exp2(x) * math.log(2))

expm1 = Elementwise(np.expm1, ANYWHERE)
expm1.def_derivative(np.exp)

log = Elementwise(np.log, POSITIVE)
log.def_jvp(sum_of_terms(lambda dx, x: dx / x))

log2 = Elementwise(np.log2, POSITIVE)
log2.def_jvp(sum_of_terms(lambda dx, x: dx / (x * math.log(2))))

log10 = Elementwise(np.log10, POSITIVE)
log10.def_jvp(sum_of_terms(lambda dx, x: dx / (x * math.log(10))))

log1p = Elementwise(np.log1p, sample((5,), low=-0.5))
log1p.def_jvp(sum_of_terms(lambda dx, x: dx / (1 + x)))

sin = Elementwise(np.sin, ANYWHERE, harmless=True)
sin.def_derivative(np.cos)

cos = Elementwise(np.cos, ANYWHERE, harmless=True)
cos.def_derivative(lambda x: -np.sin(x))

tan = Elementwise(np.tan, INSIDE_UNIT)
tan.def_derivative(lambda x: tanh_slope(1j * x) if x.dtype.kind == "c" else 1 + np.square(np.tan(x)))


def _root_of_sum(real: float, z: Any) -> Any:
    """`sqrt(real + z)`. A complex sum would turn an imaginary -0 into +0, which is the other side of the cut."""
    return np.sqrt(make_complex(real + z.real, z.imag) if z.dtype.kind == "c" else real + z)


def _cos_of_arcsin(x: Any) -> Any:
    return _root_of_sum(1, -x) * _root_of_sum(1, x) if x.dtype.kind == "c" else np.sqrt((1 - x) * (1 + x))


cos_of_arcsin: Elementwise = composite("cos_of_arcsin", _cos_of_arcsin, INSIDE_UNIT, lambda x: -x / cos_of_arcsin(x))

arcsin = Elementwise(np.arcsin, INSIDE_UNIT)
arcsin.def_jvp(sum_of_terms(lambda dx, x: dx / cos_of_arcsin(x)))

arccos = Elementwise(np.arccos, INSIDE_UNIT)
arccos.def_jvp(sum_of_terms(lambda dx, x: dx / -cos_of_arcsin(x)))

arctan = Elementwise(np.arctan, INSIDE_UNIT)
arctan.def_jvp(sum_of_terms(lambda dx, x: dx / (1 + np.square(x))))

arctan2 = Elementwise(np.arctan2, sample((2, 3), (3,), low=0.2, kinds="f"))
arctan2.def_derivative(
    lambda y, x: x / np.hypot(y, x) / np.hypot(y, x), lambda y, x: -y / np.hypot(y, x) / np.hypot(y, x)
)

sinh = Elementwise(np.sinh, ANYWHERE)
sinh.def_derivative(np.cosh)

cosh = Elementwise(np.cosh, ANYWHERE)
cosh.def_derivative(np.sinh)

tanh = Elementwise(np.tanh, INSIDE_UNIT, harmless=True)
tanh.def_derivative(lambda x: tanh_slope(x))


def _tanh_slope(x: Any) -> Any:
    small = np.exp(-2 * (np.where(x.real < 0, -x, x) if x.dtype.kind == "c" else np.abs(x)))
    return 4 * small / np.square(1 + small)


# 1 - tanh(x)**2 loses all its digits in the tails.
tanh_slope: Elementwise = Elementwise("tanh_slope", INSIDE_UNIT, impl=_tanh_slope)
tanh_slope.def_derivative(lambda x: -2 * np.tanh(x) * tanh_slope(x))


def _cosh_of_arcsinh(x: Any) -> Any:
    return cos_of_arcsin(make_complex(-x.imag, x.real)) if x.dtype.kind == "c" else np.hypot(1, x)


arcsinh = Elementwise(np.arcsinh, INSIDE_UNIT)
arcsinh.def_jvp(sum_of_terms(lambda dx, x: dx / _cosh_of_arcsinh(x)))

sinh_of_arccosh: Elementwise = composite(
    "sinh_of_arccosh",
    lambda x: _root_of_sum(-1, x) * _root_of_sum(1, x),
    sample((5,), low=1.2),
    lambda x: x / sinh_of_arccosh(x),
)

arccosh = Elementwise(np.arccosh, sample((5,), low=1.2))
arccosh.def_jvp(sum_of_terms(lambda dx, x: dx / sinh_of_arccosh(x)))

one_minus_square = composite("one_minus_square", lambda x: (1 - x) * (1 + x), INSIDE_UNIT, lambda x: -2 * x)

arctanh = Elementwise(np.arctanh, INSIDE_UNIT)
arctanh.def_jvp(sum_of_terms(lambda dx, x: dx / one_minus_square(x)))


@functools.cache
def _scipys() -> Any:
    """Its ufuncs. An `import` statement in a kernel would take a microsecond at each call."""
    return importlib.import_module("scipy.special._ufuncs")


ERF_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)

# erf and expit are defined here so that a backend can list its own code for them without importing SciPy.
erf = Elementwise("erf", sample((5,), low=-1.5, high=1.5), impl=lambda x: _scipys().erf(x))
erf.def_derivative(lambda x: ERF_SLOPE_AT_ZERO * np.exp(-np.square(x)))


def _expit_slope(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return small / np.square(1 + small)


expit = Elementwise("expit", sample((5,), kinds="f"), impl=lambda x: _scipys().expit(x), harmless=True)
expit.def_derivative(lambda x: expit_slope(x))

# s * (1 - s) loses all its digits in the right tail.
expit_slope: Elementwise = Elementwise("expit_slope", sample((5,), kinds="f"), impl=_expit_slope)
expit_slope.def_derivative(lambda x: -np.tanh(x / 2) * expit_slope(x))


def _logaddexp_term(tangent: Any, mine: Any, other: Any) -> Any:
    """A term of probability zero is discarded, whatever its own derivative."""
    impossible = mine == -np.inf
    return np.where(impossible, 0, tangent * expit(np.where(impossible, 0, mine) - other))


logaddexp = Elementwise(np.logaddexp, PAIR)
logaddexp.def_jvp(sum_of_terms(_logaddexp_term, lambda db, a, b: _logaddexp_term(db, b, a)))
