"""Transcendental and special functions, from StableHLO's, CHLO's, or compositions that keep their digits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import _ufuncs as special

from tidu._backends.stablehlo.arithmetic import ARITHMETIC, Table, absolute, is_nan, plain
from tidu._backends.stablehlo.writer import NoCounterpart, Tensor, any_of, entrywise, select
from tidu_rules.built_in import Elementwise
from tidu_rules.primitives import arithmetic, conversion, digits, logic, transcendental
from tidu_rules.primitives.special import PRIMITIVES as SCIPY

_exp, _log, _log1p, _sqrt = plain("exponential"), plain("log"), plain("log_plus_one"), plain("sqrt")
_erfc, _log_gamma, _floor = plain("chlo.erfc"), plain("chlo.lgamma"), plain("floor")

_ROOT_HALF = math.sqrt(0.5)
_FRACTION_FROM, _FRACTION_DEPTH = 3.0, 40  # of the continued fraction for erfcx


def _logarithm(base: int) -> dict[str, Callable[..., Tensor]]:
    def exact_at_powers(x: Tensor) -> Tensor:
        result = _log(x) / math.log(base)
        whole = entrywise("round_nearest_even", result)
        return select(entrywise("power", base, whole).equals(x), whole, result)

    return {"f": exact_at_powers, "c": lambda z: _log(z) / math.log(base)}


def _with_cut(name: str, is_upright: bool = False) -> dict[str, Callable[..., Tensor]]:
    """XLA takes a zero as positive on a branch cut, so the other side is its mirror image. Most cuts are level."""

    def mirror(z: Tensor) -> Tensor:
        conjugate = apply_entrywise(conversion.conjugate, z)
        return -conjugate if is_upright else conjugate

    def on_either_side(z: Tensor) -> Tensor:
        across = apply_entrywise(conversion.real if is_upright else conversion.imag, z)
        is_behind = apply_entrywise(logic.signbit, across)
        result = entrywise(name, select(is_behind, mirror(z), z))
        return select(is_behind, mirror(result), result)

    return {"f": plain(name), "c": on_either_side}


def _bell(x: Tensor) -> Tensor:
    small = _exp(-absolute(x))
    return small / ((1 + small) * (1 + small))


def _complex_tanh_slope(z: Tensor) -> Tensor:
    secant = 1 / entrywise("chlo.cosh", z)
    return secant * secant


def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return select(a.equals(b), a + math.log(2), entrywise("maximum", a, b) + _log1p(_exp(-absolute(a - b))))


def _erfcx(x: Tensor) -> Tensor:
    denominator = x
    for n in range(_FRACTION_DEPTH, 0, -1):
        denominator = x + (n / 2) / denominator
    return select(x > _FRACTION_FROM, (1 / math.sqrt(math.pi)) / denominator, _exp(x * x) * _erfc(x))


def _erfcinv(y: Tensor) -> Tensor:
    """`erfinv(1 - y)` loses a small `y`, so the tails take Newton's steps on the logarithm of erfc."""
    tail = entrywise("minimum", y, 2 - y)
    x = _sqrt(-_log(tail))
    for _ in range(5):
        complement = _erfc(x)
        x = x + _log(complement / tail) * (complement * _exp(x * x)) * (math.sqrt(math.pi) / 2)
    return select((tail > 0) & (tail < 0.25), select(y < 1, x, -x), entrywise("chlo.erf_inv", 1 - y))


def _log_ndtr(x: Tensor) -> Tensor:
    t = x * _ROOT_HALF
    return select(x < -1, _log(_erfcx(-t) / 2) - t * t, _log1p(_erfc(t) / -2))


def _is_pole(x: Tensor) -> Tensor:
    return (x < 0) & x.equals(_floor(x))


def _gamma_sign(x: Tensor) -> Tensor:
    is_negative = (x < 0) & entrywise("remainder", _floor(x), 2).differs(0) | (x.equals(0) & (1 / x < 0))
    return select(_is_pole(x) | is_nan(x), np.nan, select(is_negative, -1, x.full(1)))


def _weighted(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, y: select(x.equals(0) & ~is_nan(y), 0, x * function(y))


def _logit(p: Tensor) -> Tensor:
    return select((p > 0.3) & (p < 0.65), _log1p(2 * p - 1) - _log1p(1 - 2 * p), _log(p / (1 - p)))


def _relative_entropy(x: Tensor, y: Tensor) -> Tensor:
    is_near = (x < 2 * y) & (y < 2 * x)
    inside = x * select(is_near, _log1p((x - y) / y), _log(x) - _log(y))
    is_outside = ((x < 0) | (y <= 0)) & ~is_nan(x) & ~is_nan(y)
    return select(x.equals(0) & (y >= 0), 0, select(is_outside, np.inf, inside))


def _zeta(s: Tensor, q: Tensor) -> Tensor:
    """CHLO's series loses digits at a negative `q`, so the terms up to a positive one are added here."""
    is_pole = s.equals(1) | (~(s < 1) & (q <= 0) & q.equals(_floor(q)))
    head, q = s.writer.loop(
        lambda head, q: any_of(q < 0),
        lambda head, q: [select(q < 0, head + entrywise("power", q, -s), head), select(q < 0, q + 1, q)],
        [s.full(0, is_pole.shape), select(is_pole | (s < 1), 1, q)],
    )
    is_one_term = (s.equals(np.inf) & (q <= 1)) | q.equals(np.inf)
    tail = select(is_one_term, entrywise("power", q, -s), entrywise("chlo.zeta", s, q))
    return select(is_pole, np.inf, select(s < 1, np.nan, head + tail))


def _huber(delta: Tensor, r: Tensor) -> Tensor:
    return select(delta < 0, np.inf, select(absolute(r) <= delta, r * r / 2, delta * (absolute(r) - delta / 2)))


_FUNCTIONS: Table = {
    arithmetic.sqrt: _with_cut("sqrt"),
    arithmetic.cbrt: {"f": plain("cbrt")},
    transcendental.exp: {"fc": _exp},
    transcendental.exp2: {"f": lambda x: entrywise("power", 2, x), "c": lambda z: _exp(z * math.log(2))},
    transcendental.expm1: {"fc": plain("exponential_minus_one")},
    transcendental.log: {"fc": _log},
    transcendental.log2: _logarithm(2),
    transcendental.log10: _logarithm(10),
    transcendental.log1p: {"fc": _log1p},
    transcendental.sin: {"fc": plain("sine")},
    transcendental.cos: {"fc": plain("cosine")},
    transcendental.tan: {"fc": plain("tan")},
    transcendental.arcsin: _with_cut("chlo.asin"),
    transcendental.arccos: _with_cut("chlo.acos"),
    transcendental.arctan: {"fc": plain("chlo.atan")},
    transcendental.arctan2: {"f": plain("atan2")},
    transcendental.sinh: {"fc": plain("chlo.sinh")},
    transcendental.cosh: {"fc": plain("chlo.cosh")},
    transcendental.tanh: {"fc": plain("tanh")},
    transcendental.tanh_slope: {"f": lambda x: 4 * _bell(x + x), "c": _complex_tanh_slope},
    transcendental.arcsinh: _with_cut("chlo.asinh", is_upright=True),
    transcendental.arccosh: _with_cut("chlo.acosh"),
    transcendental.arctanh: {"fc": plain("chlo.atanh")},
    transcendental.expit: {"f": lambda x: 1 / (1 + _exp(-x))},
    transcendental.expit_slope: {"f": _bell},
    transcendental.logaddexp: {"f": _logaddexp},
    transcendental.erf: {"f": plain("chlo.erf")},
    SCIPY[special.erfc]: {"f": _erfc},
    SCIPY[special.erfcx]: {"f": _erfcx},
    SCIPY[special.erfinv]: {"f": plain("chlo.erf_inv")},
    SCIPY[special.erfcinv]: {"f": _erfcinv},
    SCIPY[special.ndtr]: {"f": lambda x: _erfc(x * -_ROOT_HALF) / 2},
    SCIPY[special.ndtri]: {"f": lambda p: _erfcinv(p + p) * -math.sqrt(2)},
    SCIPY[special.log_ndtr]: {"f": _log_ndtr},
    SCIPY[special.gammaln]: {"f": lambda x: select(x.equals(-np.inf), x, _log_gamma(x))},
    SCIPY[special.gammasgn]: {"f": _gamma_sign},
    SCIPY[special.gamma]: {"f": lambda x: _gamma_sign(x) * _exp(_log_gamma(x))},
    SCIPY[special.rgamma]: {"f": lambda x: select(_is_pole(x), 0, _gamma_sign(x) * _exp(-_log_gamma(x)))},
    SCIPY[special.psi]: {"f": lambda x: select(x.equals(0), -1 / x, entrywise("chlo.digamma", x))},
    SCIPY[special._zeta]: {"f": _zeta},
    SCIPY[special.logit]: {"f": _logit},
    SCIPY[special.log_expit]: {"f": lambda x: entrywise("minimum", x, 0) - _log1p(_exp(-absolute(x)))},
    SCIPY[special.xlogy]: {"fc": _weighted(_log)},
    SCIPY[special.xlog1py]: {"fc": _weighted(_log1p)},
    SCIPY[special.entr]: {"f": lambda x: select(x < 0, -np.inf, -_weighted(_log)(x, x))},
    SCIPY[special.rel_entr]: {"f": _relative_entropy},
    SCIPY[special.huber]: {"f": _huber},
}

ENTRYWISE = ARITHMETIC | _FUNCTIONS
_ON_HALVES_AS_THEY_ARE = (conversion.where, conversion.cast, arithmetic.nextafter, digits.spacing)


def apply_entrywise(primitive: Elementwise, *operands: Tensor, **params: Any) -> Tensor:
    """As in NumPy, float16 is computed in float32."""
    if operands[0].dtype == np.float16 and primitive not in _ON_HALVES_AS_THEY_ARE:
        result = apply_entrywise(primitive, *map(widened, operands), **params)
        return result.convert(np.float16) if result.dtype == np.float32 else result
    for kinds, rule in ENTRYWISE[primitive].items():
        if operands[0].dtype.kind in kinds:
            return rule(*operands, **params)
    raise NoCounterpart


def widened(x: Tensor) -> Tensor:
    return x.convert(np.float32) if x.dtype == np.float16 else x
