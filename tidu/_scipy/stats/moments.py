"""The moments, entropy and support of every `rv_continuous` and `rv_discrete`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import stats

from tidu._scipy._lib import as_array
from tidu._scipy.serving import follow, serves
from tidu._scipy.stats.hooks import call, call_where, define, is_traced, refuse_at
from tidu._scipy.stats.methods import Member
from tidu._tracing.follow.reach import is_dynamic


def _is_standard_form_known(member: Member) -> bool:
    return not is_traced((*member.shapes, member.family))


def _standard_moments(member: Member, letters: str) -> list[Any]:
    """Those that `_stats` does not give come from the moments about 0."""
    family = member.family
    if _is_standard_form_known(member):
        return [family.stats(*member.shapes, moments=letter) for letter in letters]
    shape = np.shape(sum(member.shapes))
    shapes = [x.flatten() for x in np.broadcast_arrays(*member.shapes)]
    options = {"moments": letters} if family._stats_has_moments else {}
    given = dict(zip("mvsk", call(family, "_stats", *shapes, **options)))
    raw = functools.cache(lambda order: call(family, "_munp", order, *shapes))

    def moment(letter: str) -> Any:
        if given[letter] is not None:
            return given[letter]
        if letter == "m":
            return raw(1)
        mean = moment("m")
        if letter == "v":
            return np.where(np.isinf(mean), np.inf, raw(2) - mean**2)
        variance = moment("v")
        if letter == "s":
            return (raw(3) - 3 * mean * variance - mean**3) / variance**1.5
        return (raw(4) - 4 * mean * moment("s") * variance**1.5 - 6 * mean**2 * variance - mean**4) / variance**2 - 3

    return [(moment(letter) + np.zeros(shape).ravel()).reshape(shape) for letter in letters]


@serves(stats.rv_continuous.stats)
def _stats(self: Any, args: Any, kwds: Any) -> Any:
    shapes, loc, scale, asked = self._parse_args_stats(*args, **kwds)
    letters = "".join(letter for letter in "mvsk" if letter in asked)
    with np.errstate(all="ignore"):
        member = Member.of(self, (*shapes, loc) if isinstance(self, stats.rv_discrete) else (*shapes, loc, scale), {})
        results = []
        for letter, value in zip(letters, _standard_moments(member, letters)):
            if letter in "mv":
                value = value * member.scale + member.loc if letter == "m" else value * member.scale**2
            results.append(_finished(member, value))
    return results[0] if len(results) == 1 else tuple(results)


def _finished(member: Member, value: Any) -> Any:
    return member.finished(np.where(np.isnan(member.loc), np.nan, value))


@serves(stats.rv_continuous.moment)
def _moment(self: Any, order: Any, args: Any, kwds: Any) -> Any:
    """By the binomial theorem. SciPy's own has a branch for `loc == 0`, which has no slope in `loc`."""
    if order < 0 or order != int(order):
        return NotImplemented
    with np.errstate(all="ignore"):
        member, n = Member.of(self, args, kwds), int(order)
        terms = [
            math.comb(n, k) * member.loc ** (n - k) * member.scale**k
            * as_array(follow(stats.rv_continuous.moment, self, k, *member.shapes))
            for k in range(0 if is_dynamic(member.loc) or np.any(member.loc) else n, n + 1)
        ]  # fmt: skip
        return member.finished(sum(terms))


@serves(stats.rv_continuous.entropy)
def _entropy(self: Any, args: Any, kwds: Any) -> Any:
    with np.errstate(all="ignore"):
        member = Member.of(self, args, kwds)
        if _is_standard_form_known(member):
            standard = self.entropy(*member.shapes)
        else:
            standard = call_where(member.is_valid, self, "vecentropy", *member.shapes)
        return _finished(member, standard + np.log(member.scale))


@serves(stats.rv_continuous.support)
def _support(self: Any, args: Any, kwargs: Any) -> Any:
    with np.errstate(all="ignore"):
        member = Member.of(self, args, kwargs)
        return member.finished(member.placed(member.low)), member.finished(member.placed(member.high))


@serves(stats.rv_continuous.expect)
def _expect(self: Any, func: Any, args: Any, loc: Any, scale: Any, lb: Any, ub: Any, **options: Any) -> Any:
    """SciPy's own bounds are multiples of `scale`, which have infinite slopes if they are infinite."""
    low, high = _support(self, args, {"loc": loc, "scale": scale})
    bounds = low if lb is None else lb, high if ub is None else ub
    arguments = self, func, args, loc, scale, *bounds, options["conditional"]
    return follow(stats.rv_continuous.expect, *arguments, **options["kwds"])


def _pareto_stats(b: Any, moments: str = "mv") -> tuple[Any, ...]:
    return (
        np.where(b > 1, b / (b - 1), np.inf),
        np.where(b > 2, b / ((b - 2) * (b - 1) ** 2), np.inf),
        np.where(b > 3, 2 * (b + 1) / (b - 3) * np.sqrt(1 - 2 / b), np.nan),
        np.where(b > 4, 6 * (b**3 + b**2 - 6 * b - 2) / (b * (b - 3) * (b - 4)), np.nan),
    )


def _nbinom_stats(n: Any, p: Any) -> tuple[Any, ...]:
    failures = n * (1 - p)
    return failures / p, failures / p**2, (2 - p) / np.sqrt(failures), 6 / n + p * p / failures


define(stats.pareto, stats=_pareto_stats)
define(stats.nbinom, stats=_nbinom_stats)

refuse_at(stats.genextreme, "stats", c=lambda c: np.abs(c) < 1e-7)
refuse_at(stats.truncpareto, "munp", b=lambda b: (b == np.rint(b)) & (b > 0) & (b < 5))
refuse_at(stats.trapezoid, "munp", d=lambda d: (d == 0) | (d == 1))
