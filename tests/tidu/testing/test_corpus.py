"""A quick sample of the corpus, with one case for each of the checker's means. `corpus.py` runs all of it."""

import pytest

from tests.tidu.testing.awkward import AWKWARD
from tests.tidu.testing.corpus import verdict
from tests.tidu.testing.mistakes import MISTAKES
from tidu.testing import Inconclusive, check_grads


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("a threshold on a norm", "jvp"),
        ("a series away from zero", "jvp"),
        ("a wrong asymptote below -50", "jvp"),
        ("a wrong second term of an asymptote, where the slope is small", "jvp"),
        ("an epsilon under a root", "jvp"),
        ("a transpose that drops the carry between blocks of 64", "transpose"),
        ("a batch rule that is right only once", "batching"),
        ("a lowering that rounds ties up", "lowering"),
    ],
)
def test_a_planted_mistake_is_caught(name, law):
    assert verdict(MISTAKES[name], seed=0, max_examples=20, order=1) == law


@pytest.mark.parametrize(
    "name",
    [
        "a log-determinant in float32",
        "Brent's method to 1e-6",
        "Cholesky's factor of symmetric matrices",
        "the inverse of a rotation",
        "a rule that cancels near zero",
        "a Monte Carlo mean",
    ],
)
def test_an_awkward_right_rule_passes(name):
    assert verdict(AWKWARD[name], seed=0, max_examples=6) == "passed"


def test_a_value_near_a_solvers_absolute_tolerance_decides_nothing():
    with pytest.raises(Inconclusive):
        check_grads(AWKWARD["an ODE solved to an absolute tolerance"].subject, (5e-9,))
