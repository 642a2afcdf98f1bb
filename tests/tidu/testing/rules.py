"""Short ways to write the primitives that the checker is tried on."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex128, Float32, Float64

import tidu
from tidu.testing import arrays

VECTOR, MATRIX, SQUARE = (Float64[np.ndarray, shape] for shape in ("n", "n d", "n n"))
SINGLE, COMPLEX = Float32[np.ndarray, "n"], Complex128[np.ndarray, "n"]
POSITIVE = arrays(VECTOR, min_value=0.1)


class Case(NamedTuple):
    subject: object
    inputs: tuple


def case(subject, *inputs):
    return Case(subject, inputs or (VECTOR,))


def elementwise(impl, *partials, batch=None, lowering=None):
    op = tidu.Primitive("op", impl, lambda x, *others, **params: x)
    if partials:
        op.def_derivative(*partials)
    if batch:
        op.def_batch(lambda values, axes: batch(op, values, axes))
    if lowering:
        op.def_lowering(lowering)
    return op


def with_jvp(impl, rule, infer=lambda x, *others: x):
    """`rule(*primals, *tangents)` gives the tangent."""
    op = tidu.Primitive("op", impl, infer)
    op.def_jvp(lambda builder, primals, outputs, tangents: [rule(*primals, *tangents)])
    return op


def linear(impl, transpose, infer=lambda x: x, batch=None):
    op = tidu.Primitive("op", impl, infer)
    op.def_linear(transpose)
    if batch:
        op.def_batch(lambda values, axes: batch(op, values, axes))
    return op


def bilinear(for_a, for_x):
    """`a * x`, with the two halves of its transpose as functions of the cotangent and the other operand."""
    op = tidu.Primitive("scale", lambda a, x: a * x, lambda a, x: x)

    @op.def_jvp
    def _(builder, primals, outputs, tangents):
        (a, x), (da, dx) = primals, tangents
        terms = [op(*pair) for pair in ([da, x], [a, dx]) if all(v is not None for v in pair)]
        return [sum(terms[1:], terms[0])]

    @op.def_transpose
    def _(builder, cotangents, inputs):
        (ct,), (a, x) = cotangents, inputs
        return [for_a(ct, x.primal), None] if isinstance(a, tidu.Linear) else [None, for_x(ct, a.primal)]

    return op


def with_backward(function, backward):
    """`backward(x, cotangent)` gives the cotangent of `x`."""
    custom = tidu.custom_vjp(function)
    custom.defvjp(lambda x: (custom(x), x), lambda x, cotangent: (backward(x, cotangent),))
    return custom


def with_custom_jvp(function, rule):
    """`rule(x, dx)` gives the result and its tangent."""
    custom = tidu.custom_jvp(function)
    custom.defjvp(lambda primals, tangents: rule(*primals, *tangents))
    return custom


def untraceable(function):
    return lambda *arrays: function(*[np.frombuffer(x.tobytes(), x.dtype) for x in map(np.asarray, arrays)])


def scalar(x, *others):
    return x.with_shape(())


def logistic(x):
    return 1 / (1 + np.exp(-x))


def through(dtype, function):
    """`function` computed in a lower precision than its argument has."""
    return lambda x: function(x.astype(dtype)).astype(x.dtype)
