"""Probabilities and quantiles that have no formula. SciPy finds their values, and the density gives their slopes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate, stats

from tidu._scipy.stats.hooks import call, default, define, is_traced
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.reach import is_dynamic
from tidu._transforms.forward import jvp
from tidu._transforms.reverse import stop_gradient
from tidu_rules.built_in import Elementwise, sample
from tidu_rules.errors import MissingRuleError
from tidu_rules.partitions import replaced


def _evaluate(*operands: Any, method: Callable[..., Any]) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(method(*operands), float)


# A distribution's own method, which compiled code calls in Python. It is constant to every derivative.
distribution_method = Elementwise(
    "distribution_method",
    sample((2, 3), (3,), low=0.1, high=0.9, kinds="f", method=stats.poisson.ppf),
    impl=_evaluate,
    dtype=lambda *dtypes, method: np.float64,
)
distribution_method.def_jvp(lambda builder, primals, outputs, tangents, *, method: [None])


def constant(family: Any, name: str, *operands: Any) -> Any:
    """For a function that is constant between its jumps, as a discrete quantile is."""
    if is_traced([family]):
        return NotImplemented
    return distribution_method(*(asarray(stop_gradient(x)) for x in operands), method=getattr(family, name))


def _with_tangent(family: Any, name: str, operands: Sequence[Any], tangent: Callable[..., Any]) -> Any:
    """SciPy's value. `tangent(value, operands, tangents)` gets `None` for each operand that cannot vary."""
    from tidu._transforms.custom.jvp import custom_jvp  # slow to import, and no density needs it

    if is_traced([family]):
        return NotImplemented
    varies = [is_dynamic(x) and x.dtype.kind == "f" for x in operands]
    function = custom_jvp(lambda *operands: constant(family, name, *operands))

    @function.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        value = function(*primals)
        return value, tangent(value, primals, [d if flag else None for d, flag in zip(tangents, varies)])

    return function(*operands) if any(varies) else constant(family, name, *operands)


def inverse(family: Any, name: str, *operands: Any) -> Any:
    """`ppf` or `isf`, differentiated by the equation `cdf(x) = q` or `sf(x) = q`."""
    inverted, sign = ("cdf", 1) if name == "ppf" else ("sf", -1)

    def tangent(x: Any, operands: Sequence[Any], tangents: Sequence[Any]) -> Any:
        (_, *shapes), (dq, *dshapes) = operands, tangents
        varies, change = [d is not None for d in dshapes], 0.0 if dq is None else dq
        if any(varies):
            primals, moved = zip(*(pair for pair in zip(shapes, dshapes) if pair[1] is not None))
            change = (
                change - jvp(lambda *at: call(family, inverted, x, *replaced(varies, at, shapes)), primals, moved)[1]
            )
        return sign * change / call(family, "pdf", x, *shapes)

    return _with_tangent(family, name, operands, tangent)


def integral(family: Any, name: str, *operands: Any, slopes: Sequence[Callable[..., Any] | None]) -> Any:
    """`cdf` or `sf`. The `slopes` are those of `cdf` in each shape parameter, with `None` for a missing one."""
    lacking = [name for name, slope in zip((family.shapes or "").split(", "), slopes) if slope is None]

    def missing(*operands: Any) -> Any:
        raise MissingRuleError(
            f"scipy.stats.{family.name}.{name} has no derivative in {', '.join(lacking)}, which must not be traced."
        )

    def tangent(_: Any, operands: Sequence[Any], tangents: Sequence[Any]) -> Any:
        in_point = partial(call, family, "pdf") if isinstance(family, stats.rv_continuous) else lambda *_: 0.0
        partials = [in_point, *(slope or missing for slope in slopes)]
        terms = [d * slope(*operands) for slope, d in zip(partials, tangents) if d is not None]
        return sum(terms[1:], terms[0]) * (1 if name == "cdf" else -1)

    return _with_tangent(family, name, operands, tangent)


def found_by(find: Callable[..., Any], family: Any, names: str, **options: Any) -> None:
    """Serves these methods of a family by `constant`, `inverse` or `integral`."""
    define(family, **{name: partial(find, family, name, **options) for name in names.split()})


def _integral_of_density(family: Any, x: Any, *shapes: Any) -> Any:
    """With traced parameters, SciPy's call of `quad` is followed."""
    return NotImplemented if is_dynamic(shapes) else integral(family, "cdf", x, *shapes, slopes=[None] * len(shapes))


def _sum_of_masses(family: Any, k: Any, *shapes: Any) -> Any:
    from tidu._transforms.control.loops import while_loop  # slow to import, and no density needs it

    low = call(family, "_get_support", *shapes)[0]
    steps = np.where(call(family, "_argcheck", *shapes) & np.isfinite(k - low), np.floor(k) - low, -1)

    def add(carry: Any) -> Any:
        step, total = carry
        return step + 1, total + np.where(step <= steps, call(family, "pmf", low + step, *shapes), 0)

    last = np.max(steps, initial=-1)
    return while_loop(lambda carry: carry[0] <= last, add, (0, np.zeros_like(steps, float)))[1]


def _entropy(family: Any, *shapes: Any) -> Any:
    """Where the density underflows, the slope of SciPy's integrand is 0 times infinity."""

    def integrand(x: Any, *shapes: Any) -> Any:
        density = call(family, "_pdf", x, *shapes)
        return np.where(density > 0, -density * np.log(density), 0)

    return call(integrate, "quad", integrand, *call(family, "_get_support", *shapes), args=shapes)[0]


def logarithm(hook: str, complement: str, family: Any, *operands: Any) -> Any:
    """Near 1 the complement has the digits."""
    value = call(family, hook, *operands)
    return np.where(value < 0.5, np.log(value), np.log1p(-call(family, complement, *operands)))


default(stats.rv_continuous, "_logpdf")
default(stats.rv_continuous, "_cdf", _integral_of_density)
default(stats.rv_continuous, "_sf")
default(stats.rv_continuous, "_entropy", _entropy)
default(stats.rv_discrete, "_logpmf")
default(stats.rv_continuous, "_logcdf", partial(logarithm, "_cdf", "_sf"))
default(stats.rv_continuous, "_logsf", partial(logarithm, "_sf", "_cdf"))
default(stats.rv_discrete, "_cdf", _sum_of_masses)


def _quantile(family: Any, *operands: Any) -> Any:
    return (constant if isinstance(family, stats.rv_discrete) else inverse)(family, "ppf", *operands)


default(stats.rv_continuous, "_ppf", _quantile)  # the discrete distributions share this hook and the next
default(stats.rv_continuous, "_isf")
