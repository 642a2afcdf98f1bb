"""The outermost tape's short way against the general one, which a tape inside another transform takes."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special

import tidu
from tidu._tracing.array import dispatch
from tidu._tracing.array.shortcuts import SHORTCUTS
from tidu._tracing.array.traced_array import elementwise
from tidu._tracing.record.tracer import Tracer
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


MATRIX = np.cos(np.arange(9.0)).reshape(3, 3)
PLAIN = [2, 0.5, np.float32(3), np.array(2.0), MATRIX, MATRIX.T, MATRIX[0] > 0, MATRIX.astype(">f4"), [1, 2, 3]]
CALLS = [
    *[lambda x, s, c=c: (c * x, x - c, np.maximum(c, x), s * np.asarray(c)) for c in PLAIN],
    lambda x, s: (MATRIX @ x, x[0] @ MATRIX, x[0] @ x[1], x[None] @ x, np.dot(MATRIX.T, x[0]), x.dot(x)),
    lambda x, s: (x.sum(), x.mean(1), np.max(x, axis=0, keepdims=True), tidu.numpy.prod(x, 0), np.sum(x, (0, 1))),
    lambda x, s: (np.roll(x, 1, 0), np.roll(x.copy(), 1, 0), np.roll(s, 1), np.cumsum(x.copy(), axis=1)),
    lambda x, s: (tidu.special.expit(x), tidu.special.logsumexp(x, axis=0), tidu.special.softmax(x, 1)),
    lambda x, s: (scipy.special.erf(x), scipy.special.erf(x), x * x, x**2, x**3, x**-1, abs(x) ** 2, x.copy() * x.T),
    lambda x, s: (s * s, 2 * s, s**2, s * x, x / s, np.sin(s), np.sum(s)),
    lambda x, s: (x[1:], x[0], x[:, ::-2], x[1, 2], x[0][1], x.T, (x + 1)[1:], np.sqrt(x)[0, :2]),
    lambda x, s: ((x > 0) * x, x / np.ones_like(x), np.floor(x).astype(int) - x, (s > 0) * s, np.sign(x) @ x),
]


def in_general(function):
    """Inside another transform, which here does nothing, no short way is taken."""

    def call(*arguments):
        with Tracer("outer"):
            return function(*arguments)

    return call


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("calls", CALLS)
def test_both_ways_give_the_same_arrays(calls, dtype):
    def loss(pair, seen):
        results = calls(*pair)
        seen += [(y.__class__, y.shape, y.dtype, y.base is None, y.ndim > 1 and y._c_ordered) for y in results]
        return sum(np.sum(np.sin(y)) for y in results)

    # Only a tree of arrays takes the short way into the function, and only a Python number is weak.
    for pair in [(MATRIX.astype(dtype), 0.3), [MATRIX.astype(dtype), np.array([0.3], dtype)]]:
        gradient, quick_kinds, general_kinds = tidu.value_and_grad(loss), [], []
        with np.errstate(invalid="ignore"):
            quick, general = gradient(pair, quick_kinds), in_general(gradient)(pair, general_kinds)
        assert quick_kinds == general_kinds and tidu.tree.structure(quick) == tidu.tree.structure(general)
        np.testing.assert_array_equal(quick[0], general[0], strict=True)
        for a, b in zip(quick[1], general[1]):  # whose terms may be added in another order
            np.testing.assert_allclose(a, b, rtol=100 * np.finfo(dtype).eps, equal_nan=False, strict=True)


def test_a_function_that_has_a_shortcut_is_one_entry():
    def loss(w):
        return tidu.special.logsumexp(np.roll(MATRIX @ w, 1).mean(keepdims=True))

    assert len(tidu.vjp(loss, np.ones(3))[1].__self__.tape._entries) == 4


def test_a_ufunc_that_has_a_shortcut_does_nothing_but_its_primitive():
    for _, function, _ in list(SHORTCUTS.values()):
        if isinstance(function, np.ufunc) and function.signature is None and (found := dispatch.find(function)):
            assert (found.function.func, found.function.args) == (elementwise, (function,))


@pytest.mark.parametrize("size", [3, 300])
def test_a_plain_operand_counts_as_it_was_when_it_was_used(size):
    def loss(x):
        plain = np.ones(size)
        results = [plain * x, x + plain, plain @ x]
        plain += 1
        results.append(plain * x)
        plain[0] = x[0]
        return sum(np.sum(y * y) for y in [*results, np.multiply(plain, x)])

    quick, general = tidu.grad(loss)(np.ones(size)), in_general(tidu.grad(loss))(np.ones(size))
    np.testing.assert_array_equal(quick, general)
    assert quick[1] == 2 + 4 + 2 * size + 8 + 8


def test_numpy_still_warns_in_the_forward_pass():
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="overflow encountered in multiply"):
            tidu.grad(lambda x: np.sum(x * x))(np.full(2, 1e200))


def test_a_slice_is_not_added_in_place_to_a_cotangent_that_is_shared():
    def loss(x):
        a, b = 2 * x, 3 * x
        picked = a[0] + np.sum(a[1:]) + np.sum(a[:2])
        return picked + np.sum(MATRIX[0] * (a + b))  # the sum gives `a` and `b` one array

    np.testing.assert_allclose(tidu.grad(loss)(np.ones(3)), 5 * MATRIX[0] + [4, 4, 2], rtol=1e-15)


def test_slices_of_slices_keep_what_they_discard_out_of_the_gradient():
    def loss(x):
        roots = np.sqrt(x)
        return roots[1][2] + np.sum(roots[1:][::-1][0, 1:]) + roots[1, 2] + x[0][0] + np.sum(x[0])

    x = np.array([[-1.0, 0, -1], [-1, 0, 1], [0, 4, 16]])
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(tidu.grad(loss)(x), [[2, 1, 1], [0, 0, 1], [0, 0.25, 0.125]])


def test_the_cotangents_that_the_caller_gave_are_not_added_to():
    results, pull_back = tidu.vjp(lambda x: (x[:1], x[::-1], x, x[1:]), np.ones(2))
    cotangents = tidu.tree.map(np.ones_like, results)
    assert [pull_back(cotangents)[0].tolist() for _ in range(2)] == [[3, 3]] * 2
    assert all((cotangent == 1).all() for cotangent in cotangents)


@pytest.mark.parametrize("shape", [(5,), (30, 1, 5), (1, 40, 5), (30, 40, 5), (30, 1, 1)])
def test_the_cotangent_of_a_broadcast_over_many_short_rows_is_their_sum(shape):
    weights = np.random.default_rng(0).normal(size=(30, 40, 5))
    gradient = tidu.grad(lambda x: np.sum(weights * (x + weights)))
    expected = tidu.jit(gradient, backend=tidu.Backend.REFERENCE)(np.ones(shape))
    np.testing.assert_allclose(gradient(np.ones(shape)), expected, rtol=0, atol=1e-12, strict=True)


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="a tape has no lock of its own")
def test_threads_may_share_a_tape():
    def loss(x):
        with ThreadPoolExecutor(4) as pool:
            return np.sum(sum(pool.map(lambda k: sum(k * x + x * x for _ in range(200)), range(4))))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        np.testing.assert_array_equal(tidu.grad(loss)(np.ones(2)), 200 * (6 + 8))
    finally:
        sys.setswitchinterval(interval)


def test_a_discarded_nan_is_found_in_a_long_array():
    x = np.arange(-1.0, 20_000.0) + 0.5
    with np.errstate(invalid="ignore"):
        gradient = tidu.grad(lambda x: np.sum(np.sqrt(x)[1:]))(x)
    np.testing.assert_allclose(gradient, [0, *(0.5 / np.sqrt(x[1:]))])
