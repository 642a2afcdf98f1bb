"""`quad` and its relatives. The derivative is the integral of the integrand's, with a term for each limit."""

from __future__ import annotations

import functools
import inspect
import itertools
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
from tidu._scipy.integrate.jumps import NUDGE, direction, has_moving_jump, may_jump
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

_SLOPE_RTOL, _SLOPE_INTERVALS = 1e-9, 200
_NODES_OF_AN_INTERVAL = 30  # at most
_LEAST_JUMP = 1e-7  # of the integrand's typical size


@dataclass(frozen=True, eq=False)
class _Rule:
    """How SciPy is to integrate a real vector. A derivative has its own tolerance, and `failure` if it is not met."""

    routine: Any
    options: dict[str, Any]
    failure: Failure
    linear: tuple[int, ...] | None = None  # for a derivative, the operands that are tangents

    def __call__(self, function: Callable[[float], Any], a: Any, b: Any, points: Any, size: int) -> tuple[Any, Any]:
        options = self.options | ({"points": list(points)} if len(points) else {})
        if self.routine is integrate.quad:
            function = functools.cache(function)  # the entries are integrated one by one, mostly at the same points
            each = [self._entry(lambda s, i=i: function(s)[i], a, b, options) for i in range(size)]  # type: ignore[misc]
            return np.array([value for value, _ in each]), max(error for _, error in each)
        if self.linear is None:
            return self.routine(function, a, b, **options)
        options |= {"epsabs": 1e-200, "epsrel": _SLOPE_RTOL, "full_output": True}
        value, error, info = self.routine(function, a, b, **options)
        if info.status not in (0, 2):  # at 2 it is as accurate as rounding allows
            raise self.failure.exception()
        return value, error

    def _entry(self, function: Callable[[float], float], a: Any, b: Any, options: dict[str, Any]) -> tuple[Any, Any]:
        if self.linear is None:
            return self.routine(function, a, b, **options)
        # No absolute tolerance suits a tangent of any scale, and no relative one an integral that cancels to zero.
        nodes = _nodes(function, a, b, options)
        mass = np.trapezoid([abs(function(s)) for s in nodes], nodes)
        tolerances = {"epsabs": _SLOPE_RTOL * mass / 10 + np.finfo(float).tiny, "epsrel": _SLOPE_RTOL}
        limit = max(_SLOPE_INTERVALS, options["limit"])
        value, error, _, *complaint = self.routine(
            function, a, b, **options | tolerances | {"limit": limit}, full_output=1
        )
        if complaint and np.isfinite(value):
            raise self.failure.exception()
        return value, error


def _nodes(function: Callable[[float], float], a: Any, b: Any, options: dict[str, Any]) -> np.ndarray:
    """The points at which `quad` looks, which crowd around whatever is not smooth."""
    seen: set[float] = set()

    def noted(s: float) -> float:
        seen.add(s)
        return function(s)

    integrate.quad(noted, a, b, **{"full_output": 1, **options})  # which keeps it from warning
    return np.array(sorted(seen))


def _integrated(a: Any, b: Any, points: Any, *captured: Any, integrand: ArrayGraph, rule: _Rule) -> tuple[Any, Any]:
    (type,) = integrand.output_types
    value, error = rule(on_plain_arrays(integrand, captured), a[()], b[()], points, type.size)
    return np.broadcast_to(np.asarray(value, float), type.shape), np.float64(error)


# From `(a, b, points, *captured)` to the integral of `integrand(*captured, s)`, and an estimate of its error.
_integral = Sealed("integral", _integrated, lambda *_, integrand, rule: (integrand.output_types[0], SCALAR))
_integral.def_linearity(lambda active, *, integrand, rule: rule.linear)


def _integral_of(
    function: Callable[[Any], Sequence[Any]], limits: Sequence[Any], rule: _Rule, tangents: Sequence[Any] | None = None
) -> tuple[list[Any], Any]:
    """`function` gives values, or `None` for zero, and may close over any. A derivative's is linear in `tangents`."""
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
    (a, b, _, *captured), (da, db, _, *moves) = primals, tangents
    function, terms = Recorded(integrand, as_values(captured)), []
    for limit, other, move, sign in ((a, b, da, -1), (b, a, db, 1)):
        if move is not None:
            if rule.options.get("weight"):
                raise unsupported(rule.routine, "the derivative in a limit, with `weight`,")
            height = function(_just_inside(limit, other))
            terms.append(np.where(np.isfinite(limit), height * (sign * move), 0))
    if present(moves):

        def slope(s: Any) -> list[Any]:
            return jvp_graph(integrand, *function.captured, s, *as_values(moves), None)[1:]

        (inside,), _ = _integral_of(slope, primals[:3], rule, moves)
        if may_jump(integrand):
            jumps = _jumps(*stop_gradient(primals), integrand=integrand, moving=tuple(presence(moves)))
            inside = unless(
                jumps, np.zeros_like(outputs[0]) if inside is None else inside, present(moves), rule.failure
            )
        terms += present([inside])
    return [sum(terms[1:], terms[0]) if terms else None, None]


def _just_inside(limit: Any, other: Any) -> Any:
    """An integral is often split where its integrand jumps, and there only the value on its own side counts."""
    finite, span = np.where(np.isfinite(limit), limit, np.clip(other, -1e100, 1e100)), np.clip(other - limit, -1, 1)
    return finite + stop_gradient(2 * np.finfo(float).eps * np.sign(span) * np.maximum(np.abs(finite), np.abs(span)))


@_integral.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, integrand: ArrayGraph, rule: _Rule) -> list[Any]:
    limits, linear = [x.primal for x in inputs[:3]], [isinstance(x, Linear) for x in inputs[3:]]
    fixed = as_values(x.primal for x in inputs[3:] if not isinstance(x, Linear))
    types = [x.type for x in inputs if isinstance(x, Linear)]

    def pulled_back(s: Any) -> list[Any]:
        def function(*moves: Any) -> list[Any]:
            return replay(integrand, [*merged(moves, fixed, linear), s])

        tape = linearize_values("quad", function, or_zeros([None] * len(types), types))[1]
        return tape.pull_back(as_values(cotangents[:1]))

    return [None, None, None, *spread(_integral_of(pulled_back, limits, rule, cotangents)[0], linear)]


def _find_jumps(a: Any, b: Any, points: Any, *captured: Any, integrand: ArrayGraph, moving: Sequence[bool]) -> Any:
    def nudged(nudge: float) -> Callable[[float], Any]:
        moved = [x + nudge * direction(x, i) if moves else x for i, (x, moves) in enumerate(zip(captured, moving))]
        return functools.cache(on_plain_arrays(integrand, list(map(np.asarray, moved))))

    def lopsided(s: float) -> float:
        """Of a jump in the middle, an even and an odd part would cancel in the estimate of the error."""
        return functions[0](s) @ weights * (2 + ((s - a) / (b - a) if np.isfinite(b - a) else np.tanh(s)))

    functions = {nudge: nudged(nudge) for nudge in (0, NUDGE, -NUDGE)}
    weights = direction(np.ones(integrand.output_types[0].shape), 0)
    if len(nodes := _nodes(lopsided, a[()], b[()], {"epsabs": 0})) <= _NODES_OF_AN_INTERVAL:
        return np.False_
    unit = _LEAST_JUMP * np.mean([np.abs(functions[0](s)) for s in nodes], axis=0) + np.finfo(float).tiny

    def along(left: float, right: float, fraction: float, nudge: float) -> Any:
        return functions[nudge](left + fraction * (right - left)) / unit

    with np.errstate(all="ignore"):
        pairs = itertools.pairwise(np.unique(nodes.astype(np.float32))[1:-1].tolist())  # wide enough to be halved
        return np.any([has_moving_jump(functools.partial(along, *pair), _in_python) for pair in pairs])


def _in_python(goes_on: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    while goes_on(state):
        state = step(state)
    return state


_jumps = Sealed("moving_jumps", _find_jumps, lambda *_, **params: FLAG)


def _quadrature(
    routine: Any, function: Recorded, a: Any, b: Any, points: Any, options: dict[str, Any]
) -> tuple[Any, Any]:
    if holds_traced(list(options.values())):
        raise unsupported(routine, "traced tolerances, or a traced `wvar`,")
    message = (
        f"this {public_name(routine)} has no derivative that tidu can give: the integrand's does not converge, or it "
        "has a jump that moves with what is being differentiated. Split the integral there."
    )
    limits = [asarray(x).astype(float) for x in (a, b, [] if points is None else points)]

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
