"""Calls `_pdf`, `_cdf` and the other methods that define a distribution, and replaces those that cannot be followed.

SciPy gives such a *hook* only the entries at which it is defined. How many those are is not known in compiled code, so
here it gets every entry, and `where` discards the rest, with their derivatives.
"""

# The stubs of SciPy leave out its private names.
# mypy: disable-error-code="attr-defined"

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats
from scipy.stats._continuous_distns import _lazyselect
from scipy.stats._distn_infrastructure import rv_continuous_frozen, rv_discrete_frozen

from tidu._scipy._lib import as_array
from tidu._scipy.serving import follow, raise_if
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.reach import is_dynamic, reaches_traced, with_shadows
from tidu._tracing.follow.side_effects import STATELESS
from tidu._tracing.follow.substitutes import substitute
from tidu_rules.errors import TraceError
from tidu_rules.sizes import same

_ELEMENTWISE_NAMES = """
    norm t cauchy laplace logistic uniform expon gamma invgamma beta betaprime chi chi2 f lognorm halfnorm halfcauchy
    weibull_min weibull_max gumbel_r gumbel_l genextreme genpareto pareto lomax rayleigh maxwell truncnorm truncexpon
    skewnorm vonmises triang loguniform invgauss wald gennorm nakagami exponnorm fisk powerlaw gompertz loggamma
    bernoulli binom poisson nbinom geom betabinom hypergeom
"""
# Their hooks broadcast, and raise for no operand. So a function of the parameters alone is not computed for each point.
ELEMENTWISE = {type(getattr(stats, name)) for name in _ELEMENTWISE_NAMES.split()}

STATELESS.update(type(x) for x in vars(stats).values() if isinstance(x, stats.rv_continuous | stats.rv_discrete))
STATELESS.update([rv_continuous_frozen, rv_discrete_frozen])

_FORMULAS: dict[tuple[type, str], Callable[..., Any]] = {}


def is_traced(objects: Sequence[Any]) -> bool:
    """`reaches_traced`, also through the hooks of a user's distribution, which may close over traced values."""
    users = [x for x in objects if isinstance(x, stats.rv_continuous | stats.rv_discrete) and type(x) not in STATELESS]
    return reaches_traced([*objects, *(hook for x in users for hook in vars(type(x)).values())])


def choose(condition: Any, value: Any, otherwise: Callable[[], Any]) -> Any:
    """`where(condition, value, otherwise())`, at no cost if the condition is known to hold throughout."""
    holds = not is_dynamic(condition) and np.all(condition)
    if holds and (not np.ndim(condition) or same(np.shape(condition), np.shape(value))):
        return value
    return np.where(condition, value, otherwise())


def call(distribution: Any, hook: str, *operands: Any, **options: Any) -> Any:
    """A method, followed. It may return a plain array that traced values were written to."""
    return with_shadows(followed(getattr(distribution, hook))(*operands, **options))


def call_where(is_used: Any, distribution: Any, hook: str, *operands: Any) -> Any:
    """The hook's values, which mean something only where `is_used`."""
    if type(distribution) in ELEMENTWISE:
        return call(distribution, hook, *operands)
    is_used, *operands = np.broadcast_arrays(is_used, *operands)  # type: ignore[assignment]
    if not is_dynamic(is_used) and not np.any(is_used):
        return np.zeros(is_used.shape)
    values = as_array(call(distribution, hook, *as_vectors(is_used.ravel(), operands)))
    return np.broadcast_to(values.ravel(), is_used.size).reshape(is_used.shape).copy()


def as_vectors(is_used: Any, operands: Sequence[Any]) -> list[Any]:
    """As SciPy promises a subclass: vectors of one length, with an entry that is used in place of each that is not."""
    if not is_dynamic(is_used) and np.all(is_used):
        return [x.flatten() for x in operands]
    first = np.argmax(is_used)
    return [np.where(is_used, x.ravel(), asarray(x).ravel()[first]) for x in operands]


def define(distribution: Any, **hooks: Callable[..., Any]) -> None:
    """Gives a distribution these formulas in place of its hooks. Each takes the point and the shape parameters."""
    for name, formula in hooks.items():
        kind, hook = type(distribution), f"_{name}"
        _FORMULAS[kind, hook] = formula
        if hook in vars(kind):
            substitute(vars(kind)[hook])(partial(_without_self, formula))


def _without_self(formula: Callable[..., Any], self: Any, *operands: Any, **options: Any) -> Any:
    return formula(*operands, **options)


def default(base: type, hook: str, function: Callable[..., Any] | None = None) -> None:
    """Serves a hook that distributions inherit: by their formula if they have one, or else by `function`."""
    original = getattr(base, hook)

    @substitute(original)
    def serve(self: Any, *operands: Any) -> Any:
        if formula := _FORMULAS.get((type(self), hook)):
            return formula(*operands)
        result = function(self, *operands) if function else NotImplemented
        return follow(original, self, *operands) if result is NotImplemented else result


def refuse_at(distribution: Any, hooks: str, **is_special: Callable[[Any], Any]) -> None:
    """For hooks that branch to another formula, with the wrong slope, at special values of these parameters."""
    names = distribution.shapes.split(", ")

    def serve(original: Any, self: Any, *operands: Any, **options: Any) -> Any:
        for name, value in zip(names, operands[-len(names) :]):
            if name in is_special and is_dynamic(value):
                message = f"scipy.stats.{distribution.name} does not support this value of `{name}` when it is traced."
                raise_if(is_special[name](value), TraceError(message))
        return follow(original, self, *operands, **options)

    for hook in hooks.split():
        original = vars(type(distribution))[f"_{hook}"]
        substitute(original)(partial(serve, original))


@substitute(_lazyselect)
def _select(condlist: Any, choicelist: Any, arrays: Any, default: Any = 0) -> Any:
    """SciPy's way to give each entry one of several formulas. The last that applies wins."""
    arrays, result = np.broadcast_arrays(*map(as_array, arrays)), default
    for condition, formula in zip(condlist, choicelist):
        with np.errstate(all="ignore"):
            result = np.where(condition, with_shadows(followed(formula)(*map(np.atleast_1d, arrays))), result)
    return as_array(np.reshape(result + np.zeros_like(arrays[0], float), arrays[0].shape))
