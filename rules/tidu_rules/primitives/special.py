"""SciPy's special functions, each a primitive with the name of its ufunc. Importing this imports SciPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special
from scipy.special import _ufuncs

from tidu_rules.built_in import Elementwise, Sample, SpecialFunction, composite, sample
from tidu_rules.errors import MissingRuleError
from tidu_rules.primitives.gamma_ratios import beta_slope, betaln_slope, binom_slope_in_k, binom_slope_in_n, poch_slope
from tidu_rules.primitives.tails import dawsn_derivative, erfcx_derivative, scaled_bessel_slope
from tidu_rules.primitives.transcendental import ERF_SLOPE_AT_ZERO, erf

PRIMITIVES: dict[np.ufunc, Elementwise] = {special.erf: erf}

_ANYWHERE, _POSITIVE = sample((5,), kinds="f"), sample((5,), low=0.3, kinds="f")
_COMPLEX = sample((5,), low=-1.5, high=1.5)
_FRACTION = sample((5,), low=0.1, high=0.9, kinds="f")
_TWO_POSITIVE = sample((2, 3), (3,), low=0.3, kinds="f")

_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def _with_parameters(count: int, high: float = 3.0) -> Sample:
    """A sample whose first operands are integer constants, since they have no derivative."""
    return sample(*[np.int64(2 + i) for i in range(count)], (5,), low=0.1, high=high, kinds="f")


def _define(ufunc: np.ufunc, inputs: Sample, *partials: Callable[..., Any] | str | None) -> None:
    """A partial is a function, `None` for zero, or the name of an operand in which the slope has no closed form."""

    def missing(operand: str) -> Callable[..., Any]:
        def refuse(*operands: Any) -> Any:
            raise MissingRuleError(
                f"the derivative of {ufunc.__name__} in {operand} has no closed form. Keep {operand} constant, with "
                "tidu.stop_gradient if need be, or give it a rule with tidu.custom_jvp."
            )

        return refuse

    primitive = PRIMITIVES[ufunc] = SpecialFunction(
        ufunc.__name__, inputs, impl=ufunc, dtype=lambda *dtypes: ufunc.resolve_dtypes((*dtypes, None))[-1]
    )
    primitive.def_derivative(*[missing(partial) if isinstance(partial, str) else partial for partial in partials])


# The error function and the normal distribution

_define(special.erfc, _COMPLEX, lambda x: -ERF_SLOPE_AT_ZERO * np.exp(-np.square(x)))
_define(special.erfi, _COMPLEX, lambda x: ERF_SLOPE_AT_ZERO * np.exp(np.square(x)))
_define(special.erfcx, _COMPLEX, lambda x: erfcx_derivative(x, order=1))
_define(special.wofz, sample((5,), low=-1.5, high=1.5, kinds="c"), lambda z: -1j * erfcx_derivative(-1j * z, order=1))
_define(special.dawsn, _COMPLEX, lambda x: dawsn_derivative(x, order=1))
_define(special.erfinv, _FRACTION, lambda y: np.exp(np.square(special.erfinv(y))) / ERF_SLOPE_AT_ZERO)
_define(special.erfcinv, _FRACTION, lambda y: np.exp(np.square(special.erfcinv(y))) / -ERF_SLOPE_AT_ZERO)
_define(special.ndtr, _COMPLEX, lambda x: np.exp(-0.5 * np.square(x)) / _ROOT_TWO_PI)
_define(special.ndtri, _FRACTION, lambda p: np.exp(0.5 * np.square(special.ndtri(p))) * _ROOT_TWO_PI)
_define(special.log_ndtr, _ANYWHERE, lambda x: log_ndtr_slope(x))
_define(special.ndtri_exp, sample((5,), high=-0.3, kinds="f"), lambda y: 1 / log_ndtr_slope(special.ndtri_exp(y)))


def _log_ndtr_slope(x: Any) -> Any:
    return (2 / _ROOT_TWO_PI) / special.erfcx(x * -math.sqrt(0.5))


def _log_ndtr_curvature(x: Any) -> Any:
    """`-slope * (x + slope)` cancels in the left tail, and erfcx overflows in the right one."""
    slope, left = log_ndtr_slope(x), np.real(x) < 0
    bend = erfcx_derivative(np.where(left, x, 0) * -math.sqrt(0.5), order=1) / ERF_SLOPE_AT_ZERO
    return slope * np.where(left, slope * bend, -np.where(x == np.inf, 0, x + slope))


log_ndtr_slope: Elementwise = composite("log_ndtr_slope", _log_ndtr_slope, _ANYWHERE, _log_ndtr_curvature)


# Gamma and beta functions, and the distributions that come from them


def _trigamma(x: Any) -> Any:
    if x.dtype.kind == "c":
        raise MissingRuleError("the derivative of psi is not available for complex numbers, since SciPy lacks it.")
    return special.zeta(2.0, x)


def _rgamma_slope(x: Any) -> Any:
    """By reflection on the left, where the zeros of 1 / gamma meet the poles of psi."""
    reflects = np.real(x) < 0.5
    left, right = np.where(reflects, x, 0), np.where(reflects, 1, x)
    reflected = np.cos(np.pi * left) - np.sin(np.pi * left) * special.psi(1 - left) / np.pi
    return np.where(reflects, special.gamma(1 - left) * reflected, -special.rgamma(right) * special.psi(right))


def _gamma_density(a: Any, x: Any) -> Any:
    """Logarithms keep it from overflowing, and at 0 a plain power keeps the higher derivatives."""
    power, inner = np.where(x == 0, x, 1) ** (a - 1), np.where((x == 0) | (x == np.inf), 1, x)
    return power * np.exp((a - 1) * np.log(inner) - x - special.gammaln(a))


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    power = np.where(x == 0, x, 1) ** (a - 1) * np.where(x == 1, 1 - x, 1) ** (b - 1)
    logarithm = (a - 1) * np.log(np.where(x == 0, 1, x)) + (b - 1) * np.log1p(np.where(x == 1, 0, -x))
    return power * np.exp(logarithm - special.betaln(a, b))


def _student_density(df: Any, t: Any) -> Any:
    return np.exp(-(df + 1) / 2 * np.log1p(np.square(t) / df) - special.betaln(0.5, df / 2)) / np.sqrt(df)


_define(special.gamma, _POSITIVE, lambda x: special.gamma(x) * special.psi(x))
_define(special.rgamma, _ANYWHERE, _rgamma_slope)
_define(special.gammaln, _POSITIVE, special.psi)
_define(special.loggamma, _POSITIVE, special.psi)
_define(special.gammasgn, _POSITIVE, None)
_define(special.psi, _POSITIVE, _trigamma)
_define(_ufuncs._zeta, _with_parameters(1), "x", lambda s, q: -s * special.zeta(s + 1, q))
_define(_ufuncs._riemann_zeta, sample(np.arange(2, 5), kinds="f"), "x")
_define(special.betaln, _TWO_POSITIVE, betaln_slope, lambda a, b: betaln_slope(b, a))
_define(special.beta, _TWO_POSITIVE, beta_slope, lambda a, b: beta_slope(b, a))
_define(special.poch, _TWO_POSITIVE, poch_slope, lambda z, m: special.poch(z, m) * special.psi(z + m))
_define(special.binom, _TWO_POSITIVE, binom_slope_in_n, binom_slope_in_k)
_define(special.gammainc, _with_parameters(1), "a", _gamma_density)
_define(special.gammaincc, _with_parameters(1), "a", lambda a, x: -_gamma_density(a, x))
_define(
    special.gammaincinv, _with_parameters(1, 0.9), "a", lambda a, p: 1 / _gamma_density(a, special.gammaincinv(a, p))
)
_define(special.chdtr, _with_parameters(1), "v", lambda v, x: _gamma_density(v / 2, x / 2) / 2)
_define(special.chdtrc, _with_parameters(1), "v", lambda v, x: _gamma_density(v / 2, x / 2) / -2)
_define(special.betainc, _with_parameters(2, 0.9), "a", "b", _beta_density)
_define(special.betaincc, _with_parameters(2, 0.9), "a", "b", lambda a, b, x: -_beta_density(a, b, x))
_define(
    special.betaincinv,
    _with_parameters(2, 0.9),
    "a",
    "b",
    lambda a, b, p: 1 / _beta_density(a, b, special.betaincinv(a, b, p)),
)
_define(special.stdtr, _with_parameters(1), "df", _student_density)


# Logits, entropies and losses


def _weighted_reciprocal(weight: Any, y: Any) -> Any:
    return np.where(weight == 0, 0, weight / np.where(weight == 0, 1, y))


# `weight / y`, which is 0 at weight 0 whatever `y` is. Its slope in the weight keeps the pole.
weighted_reciprocal = Elementwise("weighted_reciprocal", _TWO_POSITIVE, impl=_weighted_reciprocal)
weighted_reciprocal._def_terms(
    lambda dweight, weight, y: dweight / y,
    lambda dy, weight, y: dy * -weighted_reciprocal(weighted_reciprocal(weight, y), y),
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
    _TWO_POSITIVE,
    lambda delta, r: (r / np.hypot(delta, r)) ** 3,
    lambda delta, r: (delta / np.hypot(delta, r)) ** 3,
)

_define(special.logit, _FRACTION, lambda p: 1 / (p * (1 - p)))
_define(special.log_expit, _ANYWHERE, lambda x: special.expit(-x))
_define(special.xlogy, _TWO_POSITIVE, lambda x, y: np.log(y), weighted_reciprocal)
_define(special.xlog1py, _TWO_POSITIVE, lambda x, y: np.log1p(y), lambda x, y: weighted_reciprocal(x, 1 + y))
_define(special.entr, _POSITIVE, lambda x: -1 - np.log(x))
_define(
    special.rel_entr, _TWO_POSITIVE, lambda x, y: np.log(x) - np.log(y) + 1, lambda x, y: -weighted_reciprocal(x, y)
)
_define(special.kl_div, _TWO_POSITIVE, lambda x, y: np.log(x) - np.log(y), lambda x, y: 1 - weighted_reciprocal(x, y))
_define(
    special.huber,
    _TWO_POSITIVE,
    lambda delta, r: np.where(np.abs(r) <= delta, 0, np.abs(r) - delta),
    lambda delta, r: np.where(np.abs(r) <= delta, r, delta * np.sign(r)),
)
_define(
    special.pseudo_huber,
    _TWO_POSITIVE,
    lambda delta, r: np.square(r * r / (np.hypot(delta, r) + delta)) / np.hypot(delta, r),
    pseudo_huber_slope,
)
_define(special.boxcox, _TWO_POSITIVE, lambda x, p: x ** (p - 1), lambda x, p: boxcox_bend(np.log(x), p, order=1))
_define(special.boxcox1p, _TWO_POSITIVE, _boxcox1p_slope, lambda x, p: boxcox_bend(np.log1p(x), p, order=1))


# Bessel functions. The recurrences in the order never divide by x, so they hold at 0.


def _bessel(ufunc: np.ufunc, below: float, above: float) -> None:
    """Defines a function whose slope is the sum of these multiples of its neighbours in order."""
    _define(ufunc, _with_parameters(1), "its order", lambda v, x: below * ufunc(v - 1, x) + above * ufunc(v + 1, x))


_bessel(special.jv, 0.5, -0.5)
_bessel(special.yv, 0.5, -0.5)
_bessel(special.hankel1, 0.5, -0.5)
_bessel(special.hankel2, 0.5, -0.5)
_bessel(special.iv, 0.5, 0.5)
_bessel(special.kv, -0.5, -0.5)
_define(special.j0, _ANYWHERE, lambda x: -special.j1(x))
_define(special.j1, _ANYWHERE, lambda x: (special.j0(x) - special.jv(2.0, x)) / 2)
_define(special.y0, _POSITIVE, lambda x: -special.y1(x))
_define(special.y1, _POSITIVE, lambda x: special.y0(x) - special.y1(x) / x)
_define(special.i0, _ANYWHERE, special.i1)
_define(special.i1, _ANYWHERE, lambda x: (special.i0(x) + special.iv(2.0, x)) / 2)
_define(special.k0, _POSITIVE, lambda x: -special.k1(x))
_define(special.k1, _POSITIVE, lambda x: -special.k0(x) - special.k1(x) / x)


def _scaled(ufunc: np.ufunc, inputs: Sample, kind: str, v: float, near: Callable[[Any], Any]) -> None:
    _define(ufunc, inputs, lambda x: scaled_bessel_slope(kind, v, x, near(x)))


def _ive_slope(v: Any, x: Any) -> Any:
    if x.dtype.kind == "c":
        raise MissingRuleError("ive has no complex derivative, since its scale is exp(-abs(z.real)). Use iv.")
    near = (special.ive(v - 1, x) + special.ive(v + 1, x)) / 2 - np.sign(x) * special.ive(v, x)
    return scaled_bessel_slope("i", v, x, near)


def _kve_slope(v: Any, x: Any) -> Any:
    return scaled_bessel_slope("k", v, x, special.kve(v, x) - (special.kve(v - 1, x) + special.kve(v + 1, x)) / 2)


_scaled(special.i0e, _ANYWHERE, "i", 0.0, lambda x: special.i1e(x) - np.sign(x) * special.i0e(x))
_scaled(
    special.i1e, _ANYWHERE, "i", 1.0, lambda x: (special.i0e(x) + special.ive(2.0, x)) / 2 - np.sign(x) * special.i1e(x)
)
_scaled(special.k0e, _POSITIVE, "k", 0.0, lambda x: special.k0e(x) - special.k1e(x))
_scaled(special.k1e, _POSITIVE, "k", 1.0, lambda x: special.k1e(x) * (1 - 1 / x) - special.k0e(x))
_define(special.ive, _with_parameters(1), "its order", _ive_slope)
_define(special.kve, _with_parameters(1), "its order", _kve_slope)


# Exponential integrals, hypergeometric functions and their kin

_define(special.expi, _POSITIVE, lambda x: np.exp(x) / x)
_define(special.exp1, _POSITIVE, lambda x: -np.exp(-x) / x)
_define(special.exprel, _ANYWHERE, lambda x: special.hyp1f1(2.0, 3.0, x) / 2)
_define(special.hyp0f1, _with_parameters(1), "v", lambda v, x: special.hyp0f1(v + 1, x) / v)
_define(special.hyp1f1, _with_parameters(2), "a", "b", lambda a, b, x: a / b * special.hyp1f1(a + 1, b + 1, x))
_define(
    special.hyp2f1,
    _with_parameters(3, 0.7),
    *"abc",
    lambda a, b, c, x: a * b / c * special.hyp2f1(a + 1, b + 1, c + 1, x),
)


def _ellipk_slope(m: Any) -> Any:
    """The closed form cancels near 0, and SciPy's `hyp2f1` is infinite far to the left."""
    left = np.where(m < -1, m, -1)
    closed = (special.ellipe(left) / (1 - left) - special.ellipk(left)) / (2 * left)
    return np.where(m < -1, closed, np.pi / 8 * special.hyp2f1(1.5, 1.5, 2.0, m))


_define(special.ellipk, _FRACTION, _ellipk_slope)
_define(special.ellipe, _FRACTION, lambda m: -np.pi / 8 * special.hyp2f1(0.5, 1.5, 2.0, m))


def _lambertw_slope(z: Any, branch: Any, tolerance: Any) -> Any:
    """Not `w / (z * (1 + w))`, which is 0 / 0 at the origin."""
    w = _ufuncs._lambertw(z, branch, tolerance)
    return np.exp(-w) / (1 + w)


_define(_ufuncs._lambertw, sample((5,), np.int64(0), np.float64(1e-8), low=0.1, kinds="c"), _lambertw_slope, None, None)
