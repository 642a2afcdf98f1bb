"""Where the examples go: to thresholds, within bounds, along manifolds, and to the ends of a dtype's range."""

import warnings

import numpy as np
import pytest
import scipy.special
from hypothesis import strategies as st
from jaxtyping import Float64

from tests.tidu.testing.awkward import SIMPLEX, SYMMETRIC, implicit
from tests.tidu.testing.mistakes import softplus
from tests.tidu.testing.rules import (
    VECTOR,
    elementwise,
    logistic,
    scalar,
    with_backward,
    with_custom_jvp,
    with_jvp,
)
from tidu.testing import CheckFailure, Inconclusive, Settings, arrays, check


def cut_off(x):
    return np.where(x > 25, 0, logistic(x))


def failure_of(subject, *inputs, **options):
    with pytest.raises(CheckFailure) as caught:
        check(subject, *inputs or [VECTOR], **{"max_examples": 10, "order": 1} | options)
    return caught.value


@pytest.mark.parametrize(
    "subject",
    [
        elementwise(softplus, cut_off),
        with_custom_jvp(softplus, lambda x, dx: (softplus(x), dx * cut_off(x))),
        with_backward(softplus, lambda x, ct: ct * cut_off(x)),
        lambda x: elementwise(softplus, cut_off)(2 * x - 15),
        elementwise(lambda x: np.clip(x, -99, 25), np.ones_like),
    ],
    ids=["a rule", "custom_jvp", "custom_vjp", "inside a function", "an impl"],
)
def test_a_threshold_beyond_the_usual_range_is_crossed(subject):
    assert abs(failure_of(subject).inputs[0]).max() > 20


def test_a_narrow_branch_is_found_wherever_it_lies():
    sine = elementwise(np.sin, lambda x: np.where((x - np.e) ** 2 < 1e-9, 1, np.cos(x)))
    (x,) = failure_of(sine).inputs
    assert x.shape == (1,) and abs(x[0] - np.e) < 1e-4


@pytest.mark.parametrize(
    "strategy",
    [arrays(VECTOR, max_value=24), arrays(VECTOR).filter(lambda x: np.all(x < 24)), st.floats(-5, 5)],
    ids=["bounds", "a filter", "another strategy"],
)
def test_a_branch_that_the_strategy_excludes_is_reported_and_not_entered(strategy):
    with pytest.warns(UserWarning, match=r'"> 25" True.*\n.*test_aiming.py.*x > 25') as caught:
        check(elementwise(softplus, cut_off), strategy, max_examples=6, order=1)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_rule_whose_branches_are_all_reached_gets_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check(elementwise(softplus, lambda x: np.where(x > 40, 1, logistic(x))), VECTOR, max_examples=6, order=1)


def test_a_slow_subject_is_spared_large_sizes_and_a_quick_one_is_not(monkeypatch):
    def largest(is_slow):
        monkeypatch.setattr("tidu.testing._examples._is_slow", lambda point: is_slow)
        sizes = []
        check(lambda x: sizes.append(len(x)) or x, VECTOR, max_examples=14, order=1)
        return max(sizes)

    assert largest(True) < 16 and largest(False) > 1024


@pytest.mark.parametrize(
    ("rules", "law"),
    [
        ((lambda x: np.exp(x) / (1 + np.exp(x)), None), "jvp"),
        ((logistic, lambda x: np.log1p(np.exp(x))), "lowering"),
    ],
)
def test_extremes_find_overflow(rules, law):
    op = elementwise(softplus, rules[0], lowering=rules[1])
    check(op, VECTOR, max_examples=5, order=1)
    assert failure_of(op, settings=Settings(extremes=True)).law == law


def test_extremes_keep_to_bounds_and_accept_a_rule_that_does_not_overflow():
    check(elementwise(softplus, logistic), VECTOR, max_examples=10, settings=Settings(extremes=True))
    naive = elementwise(softplus, lambda x: np.exp(x) / (1 + np.exp(x)))
    check(naive, arrays(VECTOR, max_value=600), max_examples=10, order=1, settings=Settings(extremes=True))


def test_a_rule_that_is_wrong_along_the_manifold_is_blamed_there():
    entropy = with_jvp(lambda p: -np.sum(p * np.log(p)), lambda p, dp: np.sum(np.log(p) * dp), scalar)
    failure = failure_of(entropy, SIMPLEX)
    assert "along the manifold" in str(failure) and np.isclose(failure.inputs[0].sum(), 1)


def test_a_function_that_refuses_to_leave_the_manifold_is_checked_along_it():
    def trace_of_square(a):
        assert np.array_equal(a, a.T)
        return np.sum(a * a)

    def checked(factor):
        op = with_jvp(trace_of_square, lambda a, da: factor * np.sum(a * da), scalar)
        check(op, arrays(Float64[np.ndarray, "3 3"]).map(lambda a: a + a.T), max_examples=4, order=1)

    checked(2)
    with pytest.raises(CheckFailure):
        checked(3)


def test_any_manifold_that_is_computed_from_arrays_is_followed():
    op = with_jvp(np.exp, lambda x, dx: np.exp(x) * (dx - np.exp(x) @ dx))
    check(op, arrays(VECTOR, -2, 2).map(scipy.special.log_softmax).filter(len), max_examples=6, order=1)


def test_a_manifold_that_cannot_be_charted_is_named_as_the_reason():
    sphere = st.integers(0, 2**32).map(lambda seed: np.random.default_rng(seed).normal(size=40))
    op = with_jvp(lambda v: v @ v, lambda v, dv: 0 * (v @ dv), scalar)
    with pytest.raises(Inconclusive, match="curved manifold"):
        check(op, sphere.map(lambda v: v / np.linalg.norm(v)), max_examples=3)


def test_a_wrong_second_derivative_at_tied_eigenvalues_is_not_a_pass():
    def rule(a, da):
        w, v = np.linalg.eigh(a)
        return np.sum(np.exp(w) * np.diag(v.T @ da @ v))

    op = with_jvp(lambda a: np.sum(np.exp(np.linalg.eigvalsh(a))), rule, scalar)
    with pytest.raises(Inconclusive, match="higher derivative"):
        check(lambda a: op(a + a.T), st.just(np.eye(2)))
    check(op, SYMMETRIC, max_examples=4, order=1)


def test_a_solver_that_stops_early_excuses_no_more_than_its_tolerance():
    def root(x):
        y = np.ones_like(x)
        while np.any(np.abs(y * y - x) > 1e-6):
            y = (y + np.abs(x) / y) / 2 if np.all(x > 0) else np.full_like(x, np.nan)
        return y

    near_a_pole = arrays(Float64[np.ndarray, "2"], 0.01, 0.02)
    check(implicit(root, lambda y: 0.5 / y), near_a_pole, max_examples=6, order=1)
    assert failure_of(implicit(root, lambda y: 0.55 / y), near_a_pole).law == "jvp"
