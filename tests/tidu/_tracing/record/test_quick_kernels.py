"""The kernels for many short rows, against the reference's."""

import numpy as np
import pytest

import tidu
from tidu._tracing.array.traced_array import as_arrays
from tidu._tracing.record.quick_kernels import quick_kernels
from tidu._tracing.record.recorder import record
from tidu._tracing.record.replay import as_python
from tidu_rules.values import type_of


def assert_same_bits(function, *arrays):
    graph = record("test", lambda *values: [function(*as_arrays(values))._read()], list(map(type_of, arrays))).graph
    kernels, before = quick_kernels(graph), [x.copy() for x in arrays]
    assert kernels
    with np.errstate(all="ignore"):
        (actual,), expected = as_python(graph, kernels)(*arrays), function(*arrays)
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))
    for x, copy in zip(arrays, before):
        np.testing.assert_array_equal(x, copy)


def drawn(shape, dtype=np.float64):
    rng = np.random.default_rng(shape)
    return (rng.normal(size=shape) * 10.0 ** rng.integers(-3, 4, shape)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reduce", [np.sum, np.max, np.min])
@pytest.mark.parametrize("shape", [*[(600, n) for n in (2, 3, 7, 8, 9, 15)], (3, 9001, 5)])
def test_a_reduction_of_short_rows_has_numpys_bits(shape, reduce, dtype):
    x = drawn(shape, dtype)
    special = np.random.default_rng(1).choice([0.0, -0.0, -0.0, -0.0, 1, np.inf, -np.inf, np.nan], shape).astype(dtype)
    zeros = np.copysign(0, x).astype(dtype)
    for each in (x, special, zeros, -abs(zeros), np.asfortranarray(x), x[::-1]):
        assert_same_bits(lambda x: reduce(x, axis=-1), each)


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.multiply, np.divide])
@pytest.mark.parametrize(
    "shapes",
    [
        [(6000, 3), (3,)],
        [(6000, 3), (6000, 1)],
        [(1, 3), (6000, 1)],
        [(80, 1, 3), (1, 80, 3)],
        [(80, 80, 3), (80, 1, 1)],
        [(80, 80, 3), (80, 3)],
    ],
)
def test_a_broadcast_over_short_rows_has_numpys_bits(shapes, ufunc):
    a, b = map(drawn, shapes)
    for pair in [(a, b), (b, a), (np.asfortranarray(a), b), (np.broadcast_to(a[:1], a.shape), b)]:
        assert_same_bits(ufunc, *pair)


WEIGHTS = np.random.default_rng(0).normal(size=(90, 40, 5))


@pytest.mark.parametrize("shape", [(), (5,), (90, 1, 5), (1, 40, 5), (90, 40, 1), (90, 40, 5), (90, 1, 1), (40, 1)])
@pytest.mark.parametrize(
    "loss",
    [
        lambda x: np.sum(WEIGHTS * (x + WEIGHTS)),
        lambda x: np.sum(x + WEIGHTS),
        lambda x: np.sum(np.sin(np.sum((x * WEIGHTS) ** 2, axis=2) / 9)),
        lambda x: np.sum(np.sin(np.sum(WEIGHTS / (x + WEIGHTS**2), axis=1) / 9)),
        lambda x: np.sum((x * WEIGHTS).reshape(-1, 5) @ WEIGHTS[0, 0]) + np.sum(WEIGHTS[0].T @ (x * WEIGHTS)),
    ],
)
def test_derivatives_over_many_short_rows_agree_with_the_reference(loss, shape):
    def derivatives(x):
        return tidu.grad(loss)(x), tidu.jvp(loss, (x,), (x,))[1]

    x = np.ones(shape)
    for actual, expected in zip(derivatives(x), tidu.jit(derivatives, backend=tidu.Backend.REFERENCE)(x)):
        np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-11, strict=True)
