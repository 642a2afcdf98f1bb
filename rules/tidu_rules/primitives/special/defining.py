"""Makes a primitive of one of SciPy's ufuncs, from its slopes. The ufunc defines the values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import BuiltIn, Elementwise, Sample, SpecialFunction, sample
from tidu_rules.derived_rules import conform
from tidu_rules.errors import MissingRuleError
from tidu_rules.facts import TRANSCENDENTAL
from tidu_rules.primitives.transcendental import erf
from tidu_rules.types import ArrayType

# The slope in one operand: a function of all the operands, or `None` for zero. Where tidu has no formula it is a
# string, which names the operand in the error.
Partial: TypeAlias = Callable[..., Any] | str | None

PRIMITIVES: dict[np.ufunc, Elementwise] = {special.erf: erf}
WITH_SEVERAL_RESULTS: dict[np.ufunc, BuiltIn] = {}
_PARTIALS: dict[np.ufunc, tuple[Partial, ...]] = {}

# The `cost` of a function that has vector code, such as a logarithm and two long polynomials, and of a call to SciPy.
IN_LANES, BY_CALL = 3 * TRANSCENDENTAL, 8 * TRANSCENDENTAL

ANYWHERE, POSITIVE = sample((5,), kinds="f"), sample((5,), low=0.3, kinds="f")
COMPLEX = sample((5,), low=-1.5, high=1.5)
FRACTION = sample((5,), low=0.1, high=0.9, kinds="f")
TWO_POSITIVE = sample((2, 3), (3,), low=0.3, kinds="f")


def with_parameters(count: int, high: float = 3.0) -> Sample:
    """A sample whose first operands are integer constants, since they have no derivative."""
    return sample(*[np.int64(2 + i) for i in range(count)], (5,), low=0.1, high=high, kinds="f")


def fractions(count: int) -> Sample:
    return sample(*[(2,)] * count, low=0.2, high=0.8, kinds="f")


def no_slope(name: str, operand: str) -> MissingRuleError:
    return MissingRuleError(
        f"the derivative of {name.lstrip('_')} in {operand} has no closed form. Keep {operand} constant, with "
        "tidu.stop_gradient if need be, or give it a rule with tidu.custom_jvp."
    )


def _result_dtypes(ufunc: np.ufunc, *dtypes: np.dtype[Any]) -> tuple[np.dtype[Any], ...]:
    return ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))[ufunc.nin :]


def define(ufunc: np.ufunc, inputs: Sample, *partials: Partial, cost: int = BY_CALL) -> None:
    """Makes the primitive of `ufunc`, with one of the `partials` for each operand. It is checked on `inputs`."""

    def missing(operand: str) -> Callable[..., Any]:
        def refuse(*operands: Any) -> Any:
            raise no_slope(ufunc.__name__, operand)

        return refuse

    primitive = SpecialFunction(
        ufunc.__name__, inputs, impl=ufunc, dtype=lambda *given: _result_dtypes(ufunc, *given)[0], cost=cost
    )
    primitive.def_derivative(*[missing(partial) if isinstance(partial, str) else partial for partial in partials])
    PRIMITIVES[ufunc], _PARTIALS[ufunc] = primitive, partials


def define_several(ufunc: np.ufunc, inputs: Sample, *partials: Callable[..., tuple[Any, ...]]) -> None:
    """For several results, on operands of one shape. A partial takes the results too, and gives a slope of each."""

    def infer(*types: ArrayType) -> tuple[ArrayType, ...]:
        dtypes = _result_dtypes(ufunc, *[type.dtype for type in types])
        return tuple(ArrayType(types[0].shape, dtype) for dtype in dtypes)

    def jvp(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
        active = [(partial, t) for partial, t in zip(partials, tangents) if t is not None]
        terms = [[t * slope for slope in partial(*primals, *outputs)] for partial, t in active]
        return [conform(sum(parts[1:], parts[0]), y) for parts, y in zip(zip(*terms), outputs)]

    primitive = BuiltIn(ufunc.__name__, ufunc, infer, [inputs], may_fail=False, calls_blas=False)
    primitive.def_jvp(jvp)
    primitive.def_leading_batch(primitive)
    WITH_SEVERAL_RESULTS[ufunc] = primitive


def define_complement(ufunc: np.ufunc, other: np.ufunc) -> None:
    """Defines `1 - other`."""

    def negated(partial: Any) -> Partial:
        return (lambda *operands: -partial(*operands)) if callable(partial) else partial

    define(ufunc, PRIMITIVES[other].samples[0], *map(negated, _PARTIALS[other]))


def define_inverse(ufunc: np.ufunc, given: str, forward: np.ufunc, needed: str, inputs: Sample | None = None) -> None:
    """Defines the point at which a distribution function, `forward`, is `p`, by the inverse function rule.

    `given` and `needed` have a letter for each operand of the two functions. The unknown is the one that is not given:
    `gammaincinv(a, p)` inverts `gammainc(a, x)`, so its letters are "ap" and "ax", and the unknown is `x`.
    """
    slopes: dict[str, Any] = dict(zip(needed, _PARTIALS[forward]))
    (unknown,) = set(needed) - set(given)

    def partial_in(name: str) -> Partial:
        def slope(*operands: Any) -> Any:
            known = {**dict(zip(given, operands)), unknown: ufunc(*operands)}
            point = [known[letter] for letter in needed]
            if name == "p":
                return 1 / slopes[unknown](*point)
            is_end = (known["p"] == 0) | (known["p"] == 1)  # of the support, which stays where it is
            return np.where(is_end, 0, -slopes[name](*point) / np.where(is_end, 1, slopes[unknown](*point)))

        return slope if name == "p" or callable(slopes[name]) else slopes[name]

    define(ufunc, inputs or fractions(len(given)), *map(partial_in, given))
