"""The densities, probabilities and quantiles of every `rv_continuous` and `rv_discrete`, from its hooks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.stats._distn_infrastructure import rv_frozen

from tidu._scipy._lib import as_array
from tidu._scipy.serving import refuse, serves
from tidu._scipy.stats.hooks import ELEMENTWISE, call, call_where, choose, is_traced
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.reach import is_dynamic
from tidu._transforms.reverse import stop_gradient

# What each method gives below the support, and above it.
BEYOND = {
    **dict.fromkeys(["pdf", "pmf"], (0.0, 0.0)),
    **dict.fromkeys(["logpdf", "logpmf"], (-np.inf, -np.inf)),
    **{"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-np.inf, 0.0), "logsf": (0.0, -np.inf)},
}


@dataclass(frozen=True)
class Member:
    """One distribution of a family. Its `low` and `high` bound the support before it is scaled and shifted."""

    family: Any
    shapes: tuple[Any, ...]
    loc: Any
    scale: Any
    is_valid: Any
    low: Any
    high: Any

    @staticmethod
    def of(family: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Member:
        given, loc, scale = family._parse_args(*arguments, **keywords)
        shapes, loc, scale = tuple(map(as_array, given)), as_array(loc), as_array(scale)
        is_valid = scale > 0
        if shapes or type(family) not in ELEMENTWISE:
            is_valid = np.logical_and(call(family, "_argcheck", *shapes), is_valid)
        return Member(family, shapes, loc, scale, is_valid, *call(family, "_get_support", *shapes))

    def standardised(self, x: Any) -> Any:
        x = as_array(x)
        if _equals(self.loc, 0) and _equals(self.scale, 1):
            return x.astype(np.result_type(x.dtype, self.loc.dtype, float))
        return ((x - self.loc) / self.scale).astype(np.promote_types(x.dtype, float))

    def placed(self, x: Any) -> Any:
        """The inverse of `standardised`. An infinite end of the support does not move, and so has no slope."""
        return choose(~np.isinf(x), x * self.scale + self.loc, lambda: stop_gradient(x + self.loc))

    def at(self, is_inside: Any, name: str, x: Any) -> Any:
        return call_where(self.is_valid & is_inside, self.family, f"_{name}", x, *self.shapes)

    def finished(self, value: Any) -> Any:
        """NaN for invalid parameters. It is a factor, so that the slopes there are NaN too."""
        value = as_array(value)
        value = value.astype(np.promote_types(value.dtype, float), copy=False)
        factor = choose(self.is_valid, 1.0, lambda: self.family.badvalue)
        if type(factor) is float:
            return value[()]
        return (value * factor if np.isnan(self.family.badvalue) else np.where(self.is_valid, value, factor))[()]


def _equals(x: Any, number: float) -> bool:
    return not is_dynamic(x) and not np.ndim(x) and bool(x == number)


def _within(member: Member, name: str, x: Any, is_inside: Any, value: Any) -> Any:
    """`value` where `x` is inside the support, and elsewhere what the method `name` gives beyond it."""
    below, above = BEYOND[name]

    def beyond() -> Any:
        constant = below if below == above else np.where(x >= member.high, above, below)
        return np.where(np.isnan(x), member.family.badvalue, constant)

    return member.finished(choose(is_inside, value, beyond))


def density(member: Member, name: str, x: Any) -> Any:
    x, family = member.standardised(x), member.family

    def scaled(value: Any) -> Any:
        return value / member.scale if name == "pdf" else value - np.log(member.scale)

    is_whole_line = _equals(member.low, -np.inf) and _equals(member.high, np.inf)
    if name == "logpdf" and is_whole_line and type(family) in ELEMENTWISE:
        return member.finished(scaled(member.at(True, name, x)))
    is_inside = call(family, "_support_mask", x, *member.shapes)
    value = member.at(is_inside, name, x)
    # An edge at which the density vanishes counts as outside, since the formula's slope there is 0 times infinity.
    is_inside = is_inside & ((value != BEYOND[name][0]) | ((member.low < x) & (x < member.high)))
    return _within(member, name, x, is_inside, scaled(value))


def probability(member: Member, name: str, x: Any) -> Any:
    x = member.standardised(x)
    is_inside = call(member.family, "_open_support_mask", x, *member.shapes)
    return _within(member, name, x, is_inside, member.at(is_inside, name, x))


def mass(member: Member, name: str, k: Any) -> Any:
    k = as_array(k) - member.loc
    is_inside = (member.low <= k) & (k <= member.high)
    if not hasattr(member.family, "xk"):  # those that are given as a table may have any values
        is_inside = is_inside & call(member.family, "_nonzero", k, *member.shapes)
        k = np.floor(k)  # which has no slope
    value = member.at(is_inside, name, k)
    if k.dtype.kind == "f":
        is_inside = is_inside & ((value != BEYOND[name][0]) | np.isfinite(k))
    return _within(member, name, k, is_inside, value)


def discrete_probability(member: Member, name: str, k: Any) -> Any:
    k = as_array(k) - member.loc
    is_inside = (member.low <= k) & (k < member.high) & np.isfinite(k)
    value = _within(member, name, k, is_inside, member.at(is_inside, name, k))
    # Above the support SciPy's `logcdf` does not look at the parameters.
    return np.where(k >= member.high, 0.0, value)[()] if name == "logcdf" else value


def quantile(member: Member, name: str, q: Any) -> Any:
    q, family = as_array(q), member.family
    if not is_traced((q, *member.shapes, family)):
        value = getattr(family, name)(q, *member.shapes)
    else:
        low = member.low - 1 if isinstance(family, stats.rv_discrete) else member.low
        first, last = (low, member.high) if name == "ppf" else (member.high, low)
        is_inside = (q > 0) & (q < 1)
        value = member.at(is_inside, name, q)
        value = choose(is_inside, value, lambda: np.where(q == 0, first, np.where(q == 1, last, family.badvalue)))
    return member.finished(member.placed(value))


def _serve(base: type, names: str, function: Callable[[Member, str, Any], Any]) -> None:
    def serve(name: str, self: Any, args: Any, kwds: Any, **point: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(Member.of(self, args, kwds), name, *point.values())

    for name in names.split():
        serves(getattr(base, name), when=is_traced)(functools.partial(serve, name))


_serve(stats.rv_continuous, "pdf logpdf", density)
_serve(stats.rv_continuous, "cdf logcdf sf logsf", probability)
_serve(stats.rv_continuous, "ppf isf", quantile)
_serve(stats.rv_discrete, "pmf logpmf", mass)
_serve(stats.rv_discrete, "cdf logcdf sf logsf", discrete_probability)
_serve(stats.rv_discrete, "ppf isf", quantile)


@serves(rv_frozen.__init__)
def _freeze(self: Any, dist: Any, args: Any, kwds: Any) -> None:
    """`_parse_args` has no source, so a compiled loop or branch that followed SciPy here could not trust it."""
    self.args, self.kwds = args, kwds
    self.dist = followed(type(dist))(**call(dist, "_updated_ctor_param"))
    with np.errstate(all="ignore"):
        self.a, self.b = call(self.dist, "_get_support", *dist._parse_args(*args, **kwds)[0])


refuse(
    stats.rv_continuous.fit,
    stats.fit,
    because="it searches for the parameters. Minimise the negative of `logpdf` with scipy.optimize.minimize.",
)
