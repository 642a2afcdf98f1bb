"""`quad` and its relatives. The derivative is the integral of the integrand's, with a term for each limit."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import integrate

from tidu._scipy.callbacks import (
    FLAG,
    PYTHON_FLOAT,
    SCALAR,
    Recorded,
    as_python_float,
    on_plain_arrays,
    recorded,
    traced,
)
from tidu._scipy.integrate.quadrature_slopes import MOST_POINTS, integral_of_slope, survey, within
from tidu._scipy.serving import public_name, serves, unsupported
from tidu._tracing.array.operands import as_value, as_values, holds_traced, or_zeros
from tidu._tracing.array.traced_array import as_arrays, asarray
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.scalars import require
from tidu._tracing.record.replay import replay
from tidu._transforms.control.root import as_vector, from_vector
from tidu._transforms.reverse import stop_gradient
from tidu.ad._forward import jvp_graph
from tidu.ad._tape import linearize_values
from tidu_rules.errors import Error
from tidu_rules.higher_order import Sealed
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import merged, presence, present, spread
from tidu_rules.primitives.checks import Failure, unless
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear, type_of

# A limit that moves counts as singular if the integrand changes by more than this share within 2,000 roundings of it.
_STEADY_HEIGHT = 1e-4
_RANGE_OPERANDS = 4  # `a`, `b`, `support` and `points`, which come before what the integrand captured


@dataclass(frozen=True, eq=False)
class _Rule:
    """How SciPy is to integrate a real vector. A derivative has its own tolerance, and `failure` if it is not met."""

    routine: Any
    options: dict[str, Any]
    failure: Failure
    linear: tuple[int, ...] | None = None  # for a derivative, the operands that are tangents


def _integrated(
    a: Any, b: Any, support: Any, points: Any, *captured: Any, integrand: ArrayGraph, rule: _Rule
) -> tuple[Any, Any]:
    (type,), a, b = integrand.output_types, float(a), float(b)
    function, options = within(support, on_plain_arrays(integrand, captured)), rule.options
    if rule.linear is not None:
        value, error = integral_of_slope(rule.routine, options, function, integrand, a, b, points), 0
        if value is None:
            raise rule.failure.exception()
    elif rule.routine is integrate.quad:
        options = options | {"points": list(points) or None}
        each = [rule.routine(lambda s, i=i: function(s)[i], a, b, **options) for i in range(type.size)]
        value, error = [value for value, _ in each], max(error for _, error in each)
    else:
        value, error = rule.routine(function, a, b, **options, points=list(points) or None)
    return np.broadcast_to(np.asarray(value, float), type.shape), np.float64(error)


# From `(a, b, support, points, *captured)` to the integral of `integrand(*captured, s)`, and an estimate of its error.
_integral = Sealed("integral", _integrated, lambda *_, integrand, rule: (integrand.output_types[0], SCALAR))
_integral.def_linearity(lambda active, *, integrand, rule: rule.linear)
_survey = Sealed(
    "survey", survey, lambda *_, **params: (SCALAR.with_shape((2,)), SCALAR.with_shape((MOST_POINTS,)), FLAG)
)


def _integral_of(
    function: Callable[[Any], Sequence[Any]], limits: Sequence[Any], rule: _Rule, tangents: Sequence[Any] | None = None
) -> tuple[list[Any], Any]:
    """The integral of each of the values that `function` gives, where `None` is zero, and an estimate of the error.

    `function` may close over traced values. If it is a derivative, `tangents` are those in which it is linear.
    """
    types: list[ArrayType] = []
    exists: list[bool] = []

    def as_one_vector(s: Any) -> list[Any]:
        values = function(as_value(s))
        types[:], exists[:] = map(type_of, present(values)), presence(values)
        return [asarray(as_vector(present(values))).astype(float)] if types else []

    integrand, captured = traced(as_one_vector, [SCALAR])
    if not types:
        return [None] * len(exists), None
    if tangents is not None:
        places = (place for place, x in enumerate(captured, len(limits)) if any(x is t for t in as_values(tangents)))
        rule = replace(rule, linear=tuple(places))
    value, error = _integral(*limits, *as_arrays(captured), integrand=integrand, rule=rule)
    return spread(as_arrays(from_vector(as_value(value), types)), exists), error


@_integral.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, integrand: ArrayGraph, rule: _Rule) -> list[Any]:
    (a, b, _, _, *captured), (da, db, _, _, *moves) = primals, tangents
    function, terms = Recorded(integrand, as_values(captured)), []
    for limit, other, move, sign in ((a, b, da, -1), (b, a, db, 1)):
        if move is not None:
            if rule.options.get("weight"):
                raise unsupported(rule.routine, "the derivative in a limit, with `weight`,")
            height, further = (function(_just_inside(limit, other, roundings)) for roundings in (2, 2000))
            typical = np.abs(height) + np.abs(outputs[0]) / np.clip(np.abs(b - a), np.finfo(float).tiny, 1e100)
            is_singular = np.isfinite(limit) & np.any(np.abs(height - further) > _STEADY_HEIGHT * np.max(typical))
            terms.append(
                unless(is_singular, np.where(np.isfinite(limit), height * (sign * move), 0), [move], rule.failure)
            )
    if present(moves):

        def slope(s: Any) -> list[Any]:
            return jvp_graph(integrand, *function.captured, s, *as_values(moves), None)[1:]

        *splits, has_jump = _survey(*stop_gradient(primals), integrand=integrand, moving=tuple(presence(moves)))
        (inside,), _ = _integral_of(slope, [a, b, *splits], rule, moves)
        inside = np.zeros_like(outputs[0]) if inside is None else inside
        terms.append(unless(has_jump, inside, present(moves), rule.failure))
    return [sum(terms[1:], terms[0]) if terms else None, None]


def _just_inside(limit: Any, other: Any, roundings: int) -> Any:
    """An integral is often split where its integrand jumps, and there only the value on its own side counts."""
    finite, span = np.where(np.isfinite(limit), limit, np.clip(other, -1e100, 1e100)), np.clip(other - limit, -1, 1)
    step = np.minimum(roundings * np.finfo(float).eps * np.maximum(np.abs(finite), np.abs(span)), np.abs(span))
    return finite + stop_gradient(np.sign(span) * step)


@_integral.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, integrand: ArrayGraph, rule: _Rule) -> list[Any]:
    limits, captured = [x.primal for x in inputs[:_RANGE_OPERANDS]], inputs[_RANGE_OPERANDS:]
    linear = [isinstance(x, Linear) for x in captured]
    fixed = as_values(x.primal for x in captured if not isinstance(x, Linear))
    types = [x.type for x in inputs if isinstance(x, Linear)]

    def pulled_back(s: Any) -> list[Any]:
        def function(*moves: Any) -> list[Any]:
            return replay(integrand, [*merged(moves, fixed, linear), s])

        tape = linearize_values("quad", function, or_zeros([None] * len(types), types))[1]
        return tape.pull_back(as_values(cotangents[:1]))

    return [*[None] * len(limits), *spread(_integral_of(pulled_back, limits, rule, cotangents)[0], linear)]


def _quadrature(
    routine: Any, function: Recorded, a: Any, b: Any, points: Any, options: dict[str, Any]
) -> tuple[Any, Any]:
    if holds_traced(list(options.values())):
        raise unsupported(routine, "traced tolerances, or a traced `wvar`,")
    message = (
        f"this {public_name(routine)} has no derivative that tidu can give: the integrand's does not converge, or it "
        "has a jump that moves with what is being differentiated. Split the integral there."
    )
    limits = [asarray(x).astype(float) for x in (a, b, [-np.inf, np.inf], [] if points is None else points)]

    def in_double_precision(s: Any) -> list[Any]:
        y = function(s)
        return [as_value(y.astype(np.promote_types(y.dtype, float)))]

    (value,), error = _integral_of(in_double_precision, limits, _Rule(routine, options, Failure(Error(message), None)))
    return value, asarray(error)


@serves(integrate.quad)
def _quad(routine: Any, func: Any, a: Any, b: Any, args: Any, points: Any, complex_func: bool, **options: Any) -> Any:
    function = recorded(routine, func, [SCALAR], args, kind=PYTHON_FLOAT)
    (type,) = function.graph.output_types
    if options.pop("full_output"):
        raise unsupported(routine, "the argument `full_output`")
    if type.size != 1 or (type.dtype.kind == "c" and not complex_func):
        raise unsupported(routine, f"an integrand of {type}")
    if complex_func:
        b = require(asarray(b), asarray(b) < a, Error("with complex_func, SciPy's quad loses the sign if b < a."))
    value, error = _quadrature(routine, function, a, b, points, options)
    value, error = (x.reshape(()).astype(complex if complex_func else float) for x in (value, error))
    return as_python_float(value), as_python_float(error)


@serves(integrate.quad_vec)
def _quad_vec(routine: Any, f: Any, a: Any, b: Any, args: Any, points: Any, workers: Any, **options: Any) -> Any:
    if options.pop("full_output"):
        raise unsupported(routine, "the argument `full_output`")
    return _quadrature(routine, recorded(routine, f, [SCALAR], args, kind=PYTHON_FLOAT), a, b, points, options)


@serves(integrate.nquad)
def _nquad(func: Any, ranges: Any, args: Any, opts: Any) -> Any:
    """`dblquad` and `tplquad` end here. The estimate of the error is that of the outermost integral."""

    def over(axis: int, *outer: Any) -> Any:
        given = opts[axis] if isinstance(opts, list | tuple) else opts or {}
        limits, options = (followed(each)(*outer) if callable(each) else each for each in (ranges[axis], given))
        inner = (lambda *point: over(axis - 1, *point)[0]) if axis else func
        return _quad_with_defaults(inner, *limits, args=outer, **options)

    return over(len(ranges) - 1, *args or ())


def _quad_with_defaults(*arguments: Any, **keywords: Any) -> Any:
    given = inspect.signature(integrate.quad).bind(*arguments, **keywords)
    given.apply_defaults()
    return _quad(integrate.quad, **given.arguments)
