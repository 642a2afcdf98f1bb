"""The outermost tape's short way against the general one, which a tape inside another transform takes."""

import numpy as np
import pytest

import tidu
from tidu.ad import _shortcuts as shortcuts

FUNCTIONS = [
    lambda x: x[0] * x[-1] - 2 * x[1] / x[2],
    lambda x: np.sum(1 / (x + 3) - x * 0.5 + np.maximum(x, 0.1) ** 3),
    lambda x: np.sum(np.floor(x) * np.sin(x) + (x > 0) * x),
    lambda x: np.sum(x[:, None] * x - x.astype(np.float64) / x[1]),
    lambda x: np.sqrt(x)[1] + x[::-1][0],
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_both_ways_give_the_same_bits(function, dtype):
    x = np.array([-1.5, 0.3, 2.25], dtype)
    shortcuts._STEPS.clear()
    with np.errstate(invalid="ignore"):
        quick = tidu.value_and_grad(function)(x)
        general = tidu.jit(tidu.value_and_grad(function), backend=tidu.Backend.REFERENCE)(x)
    assert any(shortcuts._STEPS.values())
    for a, b in zip(quick, general):
        np.testing.assert_array_equal(a, b, strict=True)


def test_errors_are_those_of_the_general_way():
    with pytest.raises(IndexError, match="out of bounds"):
        tidu.grad(lambda x: x[3])(np.ones(3))
    with pytest.raises(tidu.ShapeError, match="3 is not 2"):
        tidu.grad(lambda x: np.sum(x * x[1:]))(np.ones(3))
