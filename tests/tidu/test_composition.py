import functools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import tidu
from tests.tidu.programs import cases


def examples(count):
    return settings(
        max_examples=count, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


def assert_agrees_with_plain_loops(result, case):
    np.testing.assert_allclose(result, case.expected(), rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(result, case.expected(by_differences=True), rtol=1e-4, atol=1e-6)


@pytest.mark.filterwarnings("error")
@examples(40)
@given(cases())
def test_stacks_of_transforms_agree_with_plain_loops_and_finite_differences(case):
    assert_agrees_with_plain_loops(case.result(functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)), case)


@examples(15)
@given(cases(transforms=2))
def test_compiled_programs_agree_with_plain_loops_and_finite_differences(case):
    jit = functools.partial(tidu.jit, backend=tidu.Backend.CPU)
    assert_agrees_with_plain_loops(jit(case.function(jit))(case.x), case)
