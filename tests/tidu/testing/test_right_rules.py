"""Each of these rules is right, and hard on finite differences. None may be called wrong."""

import functools
import math

import numpy as np
import pytest
import scipy.special
from hypothesis import strategies as st
from jaxtyping import Complex64, Float, Float16, Float64

from tests.tidu.testing.rules import (
    COMPLEX,
    MATRIX,
    SINGLE,
    SQUARE,
    VECTOR,
    bilinear,
    case,
    elementwise,
    linear,
    logistic,
    scalar,
    through,
    with_backward,
    with_custom_jvp,
    with_jvp,
)
from tidu.testing import Inconclusive, arrays, check, check_grads

EITHER = Float[np.ndarray, "n"]


def wave(frequency, amplitude=1.0, offset=0.0, drift=0.0):
    return elementwise(
        lambda x: offset + drift * x + amplitude * np.sin(frequency * x),
        lambda x: drift + amplitude * frequency * np.cos(frequency * x),
    )


def sorted_tangent(x, dx):
    order = elementwise(lambda x: np.argsort(x).astype(float), None)(x)
    return dx[order.astype(int)]


def cube_root_by_iteration(x):
    """Stops early, so that its error jumps about with the number of steps."""
    root = np.ones_like(x)
    while np.any(np.abs(root**3 - x) > 1e-7 * x):
        root = (2 * root + x / root**2) / 3
    return root


def noisy_sine(x):
    return np.sin(x) + 1e-8 * (x.view(np.int64) * 2654435761 % 1000) / 1000


def rounded_reversal():
    op = linear(through(np.float16, lambda x: 0.3 * x[::-1]), lambda ct: op(ct))
    return op


def softplus(steepness):
    return elementwise(
        lambda x: np.logaddexp(0, steepness * x),
        lambda x: steepness * logistic(steepness * x),
        lowering=lambda x: np.maximum(steepness * x, 0) + np.log(1 + np.exp(-np.abs(steepness * x))),
    )


RIGHT = {
    "a kink": case(elementwise(np.abs, np.sign), EITHER),
    "a flat side": case(elementwise(lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0))),
    "NaN on a kink": case(elementwise(np.abs, lambda x: x / np.abs(x))),
    "jumps": case(elementwise(lambda x: x - np.floor(x), np.ones_like)),
    "fine stairs, taken as flat": case(elementwise(lambda x: np.floor(1e3 * x) / 1e3, None)),
    "fine stairs, taken as smooth": case(elementwise(lambda x: np.round(np.sin(x), 4), np.cos)),
    "stairs on a slope": case(
        elementwise(lambda x: x + through(np.float16, np.tanh)(x), lambda x: 2 - np.tanh(x) ** 2)
    ),
    "a pole": case(elementwise(np.reciprocal, lambda x: -1 / x**2), EITHER),
    "many poles": case(elementwise(lambda x: np.tan(10 * x), lambda x: 10 / np.cos(10 * x) ** 2), EITHER),
    "half a domain": case(elementwise(np.sqrt, lambda x: 0.5 / np.sqrt(x))),
    "a domain that raises": case(elementwise(lambda x: np.vectorize(math.log, "d")(x), lambda x: 1 / x)),
    "an infinite slope": case(elementwise(np.cbrt, lambda x: 1 / (3 * np.cbrt(x) ** 2))),
    "a steep step": case(elementwise(lambda x: np.tanh(1e6 * x), lambda x: 1e6 * (1 - np.tanh(1e6 * x) ** 2))),
    "steep growth": case(elementwise(lambda x: np.exp(70 * x), lambda x: 70 * np.exp(70 * x)), EITHER),
    "a steep softplus": case(softplus(100), EITHER),
    "a rule that cancels in a tail": case(
        elementwise(lambda x: np.logaddexp(0, 5 * x), lambda x: 5 - 5 / (1 + np.exp(5 * x))), EITHER
    ),
    "a function that cancels in a tail": case(
        elementwise(lambda x: 1 - np.tanh(3 * x), lambda x: -3 / np.cosh(3 * x) ** 2), EITHER
    ),
    "a large offset": case(wave(1, offset=1e10)),
    "a hidden offset": case(elementwise(lambda x: (1e11 + np.sin(x)) - 1e11, np.cos)),
    "far from the origin": case(wave(1), arrays(VECTOR, 1e8, 1e9)),
    "fast oscillation": case(wave(1e6)),
    "fast oscillation in float32": case(wave(300), SINGLE),
    "a faint ripple": case(wave(1e9, amplitude=1e-9, drift=1.0)),
    "oscillation on an offset": case(wave(1e3, offset=1e13, drift=1e6)),
    "oscillation without end": case(
        elementwise(lambda x: x * x * np.sin(1 / x), lambda x: 2 * x * np.sin(1 / x) - np.cos(1 / x))
    ),
    "float32 inside": case(elementwise(through(np.float32, np.exp), np.exp, lowering=np.exp)),
    "float16": case(wave(1), Float16[np.ndarray, "n"]),
    "float16 inside a linear map": case(rounded_reversal()),
    "noise": case(elementwise(noisy_sine, np.cos)),
    "an iteration that stops early": case(
        elementwise(cube_root_by_iteration, lambda x: x ** (-2 / 3) / 3), arrays(VECTOR, 0.1)
    ),
    "ties in a sort": case(with_jvp(np.sort, sorted_tangent), arrays(Float64[np.ndarray, "3"], 1, 2).map(np.rint)),
    "ties in a maximum": case(lambda x: np.max(x, axis=1), MATRIX),
    "a norm at the origin": case(with_jvp(np.linalg.norm, lambda x, dx: x @ dx / np.sqrt(x @ x), scalar)),
    "a kink inside a smooth function": case(lambda z: np.abs(z) ** 2, COMPLEX),
    "a derivative of pure rounding": case(lambda x: np.sum(np.exp(x) / np.sum(np.exp(x))), EITHER),
    "a branch cut": case(elementwise(np.log, np.reciprocal), COMPLEX),
    "complex64": case(bilinear(*[lambda ct, other: ct * np.conj(other)] * 2), *[Complex64[np.ndarray, "n"]] * 2),
    "outside code": case(elementwise(scipy.special.erfc, lambda x: -2 / np.pi**0.5 * np.exp(-x * x)), EITHER),
    "a matrix near to singular": case(
        inverse := with_jvp(np.linalg.inv, lambda a, da: -inverse(a) @ da @ inverse(a)), SQUARE
    ),
    "a custom_jvp": case(with_custom_jvp(np.abs, lambda x, dx: (np.abs(x), dx * np.sign(x)))),
    "a custom_vjp": case(with_backward(np.tanh, lambda x, ct: ct * (1 - np.tanh(x) ** 2)), EITHER),
    "Python's if": case(lambda x: np.sin(x) if x.sum() > 1 else x * x),
    "any float at all": case(elementwise(np.arctan, lambda x: 1 / (1 + x * x)), st.floats()),
}


@pytest.mark.filterwarnings("ignore:no example made the test")
@pytest.mark.parametrize("trouble", RIGHT)
def test_a_right_rule_is_never_called_wrong(trouble):
    subject, inputs = RIGHT[trouble]
    for seed in range(14):
        checked = functools.partial(check, subject, *inputs, order=2 if seed < 3 else 1, seed=seed)
        try:
            checked(max_examples=2)
        except Inconclusive:  # both examples were awkward, but every seed must come to a verdict
            checked(max_examples=20)


def test_a_slope_that_overflows_beside_a_finite_value_is_not_wrong():
    op = elementwise(lambda x: np.exp(np.exp(x)), lambda x: np.exp(x + np.exp(x)))
    check_grads(op, (np.array([-1.8133049, 0, 4.4305835], np.float32),))


def test_a_derivative_that_cancels_to_a_few_bits_is_not_wrong():
    check_grads(
        np.tan, (np.array([-1 - 5j, -7.2046895 - 0.5j, -2.1632676 - 6.4066367j, -7.3918705 + 7j], np.complex64),)
    )
