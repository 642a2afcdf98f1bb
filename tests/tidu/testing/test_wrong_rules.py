"""Each of these rules has one fault, which must be found under the law that it breaks."""

import functools

import numpy as np
import pytest
from hypothesis import strategies as st
from jaxtyping import Float, Float64, Int64

import tidu
from tests.tidu.testing.rules import (
    COMPLEX,
    MATRIX,
    POSITIVE,
    SINGLE,
    VECTOR,
    bilinear,
    case,
    elementwise,
    linear,
    logistic,
    scalar,
    through,
    untraceable,
    with_backward,
    with_custom_jvp,
    with_jvp,
)
from tidu.testing import CheckFailure, arrays, check


def times_conjugate(ct, other):
    return ct * np.conj(other)


def only_first_tangent(a, b, da, db):
    return da * b if da is not None else a * db


def sine_and_cosine(second_slope):
    op = tidu.Primitive("sincos", lambda x: (np.sin(x), np.cos(x)), lambda x: (x, x))
    op.def_jvp(
        lambda builder, primals, outputs, tangents: [tangents[0] * outputs[1], tangents[0] * second_slope(outputs[0])]
    )
    return op


def without_transpose():
    op = tidu.Primitive("double", lambda x: 2 * x, lambda x: x)
    op.def_jvp(lambda builder, primals, outputs, tangents: [op(tangents[0])])
    return op


def needs_both_cotangents():
    op = tidu.Primitive("fork", lambda x: (x, 2 * x), lambda x: (x, x))
    op.def_jvp(lambda builder, primals, outputs, tangents: list(op(tangents[0])))
    op.def_transpose(lambda builder, cotangents, inputs: [cotangents[0] + 2 * cotangents[1]])
    return op


def overwriting_scatter():
    take = tidu.Primitive("take", lambda x, i: x[i], lambda x, i: x.with_shape(i.shape))
    take.def_jvp(lambda builder, primals, outputs, tangents: [take(tangents[0], primals[1])])

    @take.def_transpose
    def _(builder, cotangents, inputs):
        total = np.zeros_like(cotangents[0], shape=inputs[0].type.shape)
        total[inputs[1].primal] = cotangents[0]
        return [total, None]

    return take


def on_a_tangent(function):
    """A rule that hands its tangent to outside code, which tracing cannot see into."""
    inner = linear(function, lambda ct: ct)
    return with_jvp(lambda x: x, lambda x, dx: inner(dx))


def cosine(slope=None, **rules):
    return elementwise(np.cos, *([slope] if slope else []), **rules)


def inside(op):
    return lambda x: np.sum(np.tanh(x / 5) * op(x))


REVERSED_BATCH = elementwise(np.sin, np.cos, batch=lambda op, v, axes: ([np.flip(op(v[0]), axes[0])], axes))
LOWERED_TO_COSINE = elementwise(np.sin, np.cos, lowering=np.cos)

WRONG = {
    "type": {
        "impl reduces and infer does not": case(elementwise(np.sum, np.ones_like)),
        "impl widens float32": case(elementwise(lambda x: np.sin(x.astype(float)), np.cos), Float[np.ndarray, "n"]),
        "impl squeezes a size of 1": case(elementwise(np.squeeze, np.ones_like)),
        "infer ignores broadcasting": case(
            elementwise(np.multiply, lambda a, b: b, lambda a, b: a), *[Float64[np.ndarray, "#n"]] * 2
        ),
        "the tangent has another shape": case(with_jvp(np.sum, lambda x, dx: dx, scalar)),
        "the tangent is widened": case(with_jvp(np.sin, lambda x, dx: dx * np.cos(x) * np.float64(1)), SINGLE),
        "the cotangent has another shape": case(linear(np.sum, lambda ct: ct, scalar)),
    },
    "linearity": {
        "the tangent is squared": case(with_jvp(np.square, lambda x, dx: dx * dx)),
        "a constant is added to the tangent": case(with_jvp(np.sin, lambda x, dx: dx * np.cos(x) + 1)),
        "the tangent is ignored": case(with_jvp(np.sin, lambda x, dx: np.cos(x))),
        "outside code takes the tangent's size": case(on_a_tangent(np.abs)),
        "outside code shifts the tangent": case(on_a_tangent(lambda t: t + 1)),
        "outside code takes a median of the tangent": case(on_a_tangent(lambda t: np.full_like(t, np.median(t)))),
        "the cotangent is clipped": case(linear(np.negative, lambda ct: np.maximum(-ct, 0))),
        "a backward function clips": case(with_backward(np.positive, lambda x, ct: np.clip(ct, -1, 1))),
    },
    "jvp": {
        "a custom_jvp": case(inside(with_custom_jvp(np.cos, lambda x, dx: (np.cos(x), dx * np.sin(x))))),
        "a custom_jvp gives another value": case(with_custom_jvp(np.exp, lambda x, dx: (np.expm1(x), dx * np.exp(x)))),
        "a custom_vjp": case(with_backward(np.cos, lambda x, ct: ct * np.sin(x))),
        "a custom_vjp that cannot be traced": case(with_backward(np.cos, untraceable(lambda x, ct: ct * np.sin(x)))),
        "there is no rule": case(cosine()),
        "the sign is flipped": case(cosine(np.sin)),
        "a factor is missing": case(elementwise(np.square, lambda x: x)),
        "one part in 10,000": case(elementwise(np.sin, lambda x: 1.0001 * np.cos(x))),
        "one part in 10,000, in float32": case(elementwise(np.sin, lambda x: 1.0001 * np.cos(x)), SINGLE),
        "one part in 10,000, when steep": case(
            elementwise(lambda x: np.sin(1e3 * x), lambda x: 1000.1 * np.cos(1e3 * x))
        ),
        "one part in 10,000, beside a kink": case(elementwise(np.abs, lambda x: 1.0001 * np.sign(x))),
        "one part in 10,000, on an offset": case(elementwise(lambda x: 1e6 + np.sin(x), lambda x: 1.0001 * np.cos(x))),
        "a tiny function": case(elementwise(lambda x: 1e-20 * np.sin(x), lambda x: 2e-20 * np.cos(x))),
        "a huge function": case(elementwise(lambda x: 1e20 * np.sin(x), lambda x: 2e20 * np.cos(x))),
        "a function in low precision": case(elementwise(through(np.float32, np.sin), lambda x: 1.1 * np.cos(x))),
        "the negative side": case(elementwise(np.abs, np.ones_like)),
        "the flat side": case(elementwise(lambda x: np.maximum(x, 0), np.ones_like)),
        "the far tail": case(elementwise(np.arctan, lambda x: np.where(x > 8, 0, 1 / (1 + x * x)))),
        "a slope for a staircase": case(elementwise(np.floor, np.ones_like)),
        "no slope at all": case(with_jvp(np.exp, lambda x, dx: None)),
        "NaN at zero": case(elementwise(lambda x: x**4, lambda x: 4 * x**4 / x)),
        "NaN for sinc at zero": case(
            elementwise(np.sinc, lambda x: (np.cos(np.pi * x) - np.sin(np.pi * x) / (np.pi * x)) / x)
        ),
        "NaN by overflow": case(
            elementwise(lambda x: np.logaddexp(0, 100 * x), lambda x: 100 * np.exp(100 * x) / (1 + np.exp(100 * x)))
        ),
        "a product with a zero in it": case(
            with_jvp(np.prod, lambda x, dx: np.sum(dx * np.prod(x) / np.where(x == 0, 1, x)), scalar)
        ),
        "the partials are swapped": case(elementwise(np.multiply, lambda a, b: a, lambda a, b: b), VECTOR, VECTOR),
        "one tangent hides the other": case(with_jvp(np.multiply, only_first_tangent), VECTOR, VECTOR),
        "None is not expected": case(with_jvp(np.multiply, lambda a, b, da, db: da * b + a * db), VECTOR, VECTOR),
        "the second result": case(sine_and_cosine(lambda sine: sine)),
        "only the diagonal": case(with_jvp(lambda x: x * x.sum(), lambda x, dx: dx * (x + x.sum()))),
        "a needless conjugate": case(elementwise(np.square, lambda z: 2 * np.conj(z)), COMPLEX),
        "a static parameter is ignored": case(
            functools.partial(elementwise(lambda x, *, p: x**p, lambda x, *, p: 2 * x ** (p - 1)), p=3)
        ),
        "on a narrow domain": case(elementwise(np.log, lambda x: 1 / (x + 1e-3)), POSITIVE),
        "on Python floats": case(cosine(np.sin), st.floats(-3, 3)),
        "inside a function": case(inside(cosine(np.sin))),
    },
    "transpose": {
        "there is no rule": case(without_transpose()),
        "a roll is not turned round": case(linear(lambda x: np.roll(x, 1), lambda ct: np.roll(ct, 1))),
        "a running sum is not reversed": case(linear(np.cumsum, np.cumsum)),
        "the cotangent is averaged": case(
            linear(lambda x: x, lambda ct: np.sum(ct) / max(ct.size, 1) * np.ones_like(ct))
        ),
        "one part in 10,000": case(linear(lambda x: 2 * x, lambda ct: 2.0002 * ct)),
        "a conjugate is missing": case(bilinear(np.multiply, np.multiply), COMPLEX, COMPLEX),
        "one operand has the wrong sign": case(bilinear(times_conjugate, lambda ct, a: -ct * a), VECTOR, VECTOR),
        "NaN at zero": case(bilinear(times_conjugate, lambda ct, a: ct * a * a / a), VECTOR, VECTOR),
        "None is not expected": case(needs_both_cotangents()),
        "repeated indices overwrite": case(
            overwriting_scatter(), Float64[np.ndarray, "3"], arrays(Int64[np.ndarray, "k"], 0, 2)
        ),
    },
    "higher-order": {
        "a custom_vjp hides its residual": case(
            with_backward(np.sin, lambda x, ct: ct * np.cos(tidu.stop_gradient(x)))
        ),
        "the slope is hidden from derivatives": case(elementwise(np.sin, lambda x: tidu.stop_gradient(np.cos(x)))),
        "the slope's own rule is wrong": case(elementwise(np.sin, cosine(np.sin))),
        "the slope has no rule": case(elementwise(np.sin, cosine())),
        "the transpose hides its operand": case(
            bilinear(times_conjugate, lambda ct, a: ct * tidu.stop_gradient(a)), VECTOR, VECTOR
        ),
    },
    "batching": {
        "the examples are reversed": case(REVERSED_BATCH),
        "the axis is taken to be the first": case(
            elementwise(np.sin, np.cos, batch=lambda op, v, axes: ([op(v[0])], [0]))
        ),
        "a running sum crosses examples": case(
            linear(
                lambda x: np.cumsum(x, 0),
                lambda ct: np.cumsum(ct[::-1], 0)[::-1],
                batch=lambda op, v, axes: ([op(v[0])], axes),
            ),
            MATRIX,
        ),
        "a shared operand is not expected": case(
            elementwise(
                np.multiply,
                lambda a, b: b,
                lambda a, b: a,
                batch=lambda op, v, axes: ([op(*[np.moveaxis(x, axis, 0) for x, axis in zip(v, axes)])], [0]),
            ),
            VECTOR,
            VECTOR,
        ),
        "inside a function": case(inside(REVERSED_BATCH)),
        "inside a rule": case(cosine(lambda x: -REVERSED_BATCH(x))),
        "on integers": case(elementwise(np.negative, batch=lambda op, v, axes: ([v[0]], axes)), Int64[np.ndarray, "n"]),
    },
    "lowering": {
        "inside a loop": case(lambda x: tidu.scan(lambda c, _: (LOWERED_TO_COSINE(c), None), x, None, length=2)[0]),
        "inside a definition": case(tidu.definition(inside(LOWERED_TO_COSINE))),
        "another function": case(LOWERED_TO_COSINE),
        "one part in 10,000": case(elementwise(np.sin, np.cos, lowering=lambda x: 1.0001 * np.sin(x))),
        "one side": case(
            elementwise(lambda x: np.logaddexp(0, x), logistic, lowering=lambda x: np.log1p(np.exp(np.abs(x))))
        ),
        "zero": case(elementwise(np.sign, None, lowering=lambda x: x / np.abs(x))),
        "another dtype": case(elementwise(np.sin, np.cos, lowering=lambda x: np.sin(x).astype(np.float32))),
        "inside a function": case(inside(LOWERED_TO_COSINE)),
    },
}


@pytest.mark.parametrize(("law", "fault"), [(law, fault) for law in WRONG for fault in WRONG[law]])
def test_a_wrong_rule_is_caught_under_its_law(law, fault, monkeypatch):
    monkeypatch.setattr("tidu.testing._trial.shrink", lambda sampler, draw, fails: draw)  # slow, and tested elsewhere
    subject, inputs = WRONG[law][fault]
    with pytest.raises(CheckFailure) as caught:
        check(subject, *inputs, max_examples=20 if law in ("type", "jvp") else 8)
    assert caught.value.law == law
