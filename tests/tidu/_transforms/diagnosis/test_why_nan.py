import numpy as np
import pytest

import tidu

X = np.array([4.0, -1.0, 0.0])


def line_of(function, offset):
    return f"test_why_nan.py:{function.__code__.co_firstlineno + offset}"


def test_there_is_no_report_without_a_nan_in_the_result():
    assert tidu.why_nan(lambda x: np.where(x > 0, np.log(x), 0))(X) is None
    assert tidu.why_nan(tidu.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0))))(X) is None
    assert tidu.why_nan(lambda x: (1 / x, "label"))(X) is None


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("wrap", [lambda f: f, tidu.jit, tidu.definition])
def test_the_line_that_made_the_nan_is_blamed_and_harmless_ones_are_not(wrap, dtype):
    def f(x):
        harmless = np.log(x)
        culprit = np.arcsin(x / 2)
        mixed = np.exp(harmless + culprit).astype(np.float64)
        return np.ones((2, 2)) @ mixed[::2]

    report = tidu.why_nan(wrap(f))(X.astype(dtype))
    assert (report.source, report.phase, report.operation, report.operands) == (
        line_of(f, 2),
        "forward",
        "arcsin",
        (2,),
    )
    assert "arcsin(2.)" in str(report)
    assert "culprit = np.arcsin(x / 2)" in str(report)


@pytest.mark.parametrize("wrap", [lambda f: f, tidu.jit])
def test_a_nan_of_the_backward_pass_names_the_line_that_was_differentiated(wrap):
    def f(x):
        square = x * x
        length = np.sqrt(square)
        return np.sum(length)

    report = tidu.why_nan(wrap(tidu.grad(f)))(X)
    assert (report.source, report.phase) == (line_of(f, 1), "backward")


def test_a_nan_is_followed_into_a_loop():
    def step(carry, _):
        ignored = np.sqrt(-carry)
        carry = np.log(carry)
        return carry, ignored

    report = tidu.why_nan(lambda x: tidu.scan(step, x, None, length=6)[0] * 2)(2.0)
    assert (report.source, report.phase) == (line_of(step, 2), "forward")
    assert report.operands == (pytest.approx(np.log(np.log(2))),)


def test_a_nan_is_followed_into_the_backward_pass_of_a_loop():
    def step(carry, _):
        root = np.sqrt(carry)
        return root**2, None

    report = tidu.why_nan(tidu.grad(lambda x: tidu.scan(step, x, None, length=3)[0]))(0.0)
    assert (report.source, report.phase) == (line_of(step, 1), "backward")


def test_a_nan_is_followed_into_the_backward_pass_of_a_while_loop():
    def step(state):
        return state[0] + 1, np.sqrt(state[1]) ** 2

    report = tidu.why_nan(tidu.grad(lambda x: tidu.while_loop(lambda state: state[0] < 2, step, (0, x))[1]))(0.0)
    assert (report.source, report.phase) == (line_of(step, 1), "backward")


def test_a_nan_is_followed_into_a_custom_backward_function():
    def backward(x, g):
        return (g * np.log(x),)

    f = tidu.custom_vjp(lambda x: x if x > 0 else -x)
    f.defvjp(lambda x: (f(x), x), backward)
    report = tidu.why_nan(tidu.grad(f))(-1.0)
    assert (report.source, report.phase) == (line_of(backward, 1), "backward")


def test_a_nan_in_the_data_is_reported_as_such():
    def f(x):
        return x + np.array([0, np.nan, 0])

    assert tidu.why_nan(f)(X).source == line_of(f, 1)
    report = tidu.why_nan(f)(X * np.nan)
    assert (report.source, report.operation) == (line_of(f, 0), None)


def test_the_function_may_branch_and_convert_as_it_does_in_numpy():
    def f(x):
        scale = float(x[0]) if x[0] > 0 else 1.0
        return np.sqrt(x[x < 1] * scale) * 1j

    report = tidu.why_nan(f)(X)
    assert (report.operation, report.operands) == ("sqrt", (-4,))
