"""The Euclidean norm. Its slope at the origin is 0, and its curvature there is visibly infinite."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, Elementwise, sample
from tidu_rules.derived_rules import sum_of_terms
from tidu_rules.primitives.matrices import conjugated
from tidu_rules.primitives.reductions import batch_reduction, kept_shape, reduced_type
from tidu_rules.types import real_dtype


def sum_of_squares(x: Any, axes: tuple[int, ...]) -> Any:
    return np.sum(np.square(np.real(x)) + np.square(np.imag(x)) if x.dtype.kind == "c" else np.square(x), axis=axes)


def _norm(x: Any, *, axes: tuple[int, ...]) -> Any:
    return np.sqrt(sum_of_squares(x, axes))


norm = BuiltIn(
    "norm",
    _norm,
    lambda x, *, axes: reduced_type(x, axes=axes).with_dtype(real_dtype(x.dtype)),
    [sample((2, 3), axes=(1,), low=0.5)],
)
norm.def_lowering(_norm)
batch_reduction(norm)


@norm.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, axes: tuple[int, ...]) -> list[Any]:
    (x,), (length,), (dx,) = primals, outputs, tangents
    length = np.reshape(length, kept_shape(x.shape, axes))
    return [np.sum(np.real(project(dx, conjugated(x), length)), axis=axes)]


def _direction(x: Any, length: Any) -> Any:
    return x / np.where(length == 0, np.inf, length)


def _per_length(x: Any, length: Any) -> Any:
    return x / np.where((x == 0) & (length == 0), 1, length)


# Both divide by a real length. Where it is 0, `direction` is 0, while `per_length` is infinite unless `x` is 0 too:
# a vector that stays at the origin, such as a point's offset from itself, adds nothing to a second derivative.
_QUOTIENT = sample((2, 3), np.array([0.5, 1.0, 2.0]))
direction = Elementwise("direction", _QUOTIENT, impl=_direction)
direction.def_lowering(_direction)
direction.def_jvp(
    sum_of_terms(lambda dx, x, n: per_length(dx, n), lambda dn, x, n: per_length(dn * -direction(x, n), n))
)

per_length: Elementwise = Elementwise(
    "per_length", _QUOTIENT, impl=np.errstate(divide="ignore", invalid="ignore")(_per_length), scales=True
)
per_length.linear_in((0,))
per_length.def_lowering(_per_length)
per_length.def_jvp(
    sum_of_terms(lambda dx, x, n: per_length(dx, n), lambda dn, x, n: per_length(dn * -per_length(x, n), n))
)
per_length.def_transpose(lambda builder, cotangents, inputs: [per_length(cotangents[0], inputs[1].primal), None])


def _times_direction(a: Any, x: Any, length: Any) -> Any:
    return a * _direction(x, length)


def _times_per_length(v: Any, a: Any, length: Any) -> Any:
    return a * _per_length(v, length)


# The slope of a function of the norm is often 0 at the origin, where the curvature of the norm is infinite. Their
# product must stay NaN in every mode, so what moves the vector has to meet `per_length` before it meets that 0.
# `project` and `spread` are therefore primitives: each other's transposes, which differ only in their derivatives.
_PRODUCT = sample((2, 3), (2, 3), np.array([0.5, 1.0, 2.0]))
project, spread = (Elementwise(name, _PRODUCT, impl=_times_direction, scales=True) for name in ("project", "spread"))
bend: Elementwise = Elementwise(
    "bend", _PRODUCT, impl=np.errstate(divide="ignore", invalid="ignore")(_times_per_length), scales=True
)


def _define_product(primitive: Elementwise, lowering: Any, transposed: Elementwise) -> None:
    primitive.linear_in((0,))
    primitive.def_lowering(lowering)
    primitive.def_transpose(
        lambda builder, cts, inputs: [transposed(cts[0], conjugated(inputs[1].primal), inputs[2].primal), None, None]
    )


_define_product(project, _times_direction, spread)
_define_product(spread, _times_direction, project)
_define_product(bend, _times_per_length, bend)
project.def_jvp(
    sum_of_terms(
        lambda dv, v, x, n: project(dv, x, n),
        lambda dx, v, x, n: dx * per_length(v, n),
        lambda dn, v, x, n: dn * (-direction(x, n) * per_length(v, n)),
    )
)
spread.def_jvp(
    sum_of_terms(
        lambda da, a, x, n: spread(da, x, n),
        lambda dx, a, x, n: bend(dx, a, n),
        lambda dn, a, x, n: bend(dn * -direction(x, n), a, n),
    )
)
bend.def_jvp(
    sum_of_terms(
        lambda dv, v, a, n: bend(dv, a, n),
        lambda da, v, a, n: da * per_length(v, n),
        lambda dn, v, a, n: bend(dn * -per_length(v, n), a, n),
    )
)
