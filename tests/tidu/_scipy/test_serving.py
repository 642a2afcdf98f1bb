import numpy as np
import pytest
from scipy import ndimage

import tidu
from tests.tidu._scipy import coverage_table
from tidu._scipy import serving


@pytest.fixture(autouse=True)
def unlisted(monkeypatch):
    monkeypatch.setattr(serving, "SERVED", [])


def test_a_parameter_that_is_not_heeded_must_keep_its_default():
    def routine(x, scale=2.0, shift=0.0, overwrite_x=False):
        return scale * x + shift

    serving.serves(routine)(lambda x, scale: scale * x * x)
    assert tidu.grad(lambda x: routine(x, shift=0.0, overwrite_x=True))(3.0) == 12
    with pytest.raises(tidu.TraceError, match="routine does not support the argument `shift`"):
        tidu.grad(lambda x: routine(x, 2.0, 1.0))(3.0)


def test_a_substitute_may_leave_a_call_to_the_original():
    def routine(x, fast=True):
        return np.sin(x)

    serving.serves(routine)(lambda x, fast: 5 * x if fast else NotImplemented)
    assert tidu.grad(lambda x: routine(x) + routine(x, fast=False))(0.0) == 6


def test_a_users_substitute_is_not_replaced():
    def routine(x):
        return x

    tidu.substitute(routine)(lambda x: 3 * x)
    serving.serves(routine)(lambda x: 2 * x)
    assert tidu.grad(routine)(1.0) == 3


def test_a_refused_routine_still_takes_plain_values():
    def routine(x):
        return x

    serving.refuse(routine, because="it iterates.")
    assert tidu.grad(lambda x: routine(2.0) * x)(1.0) == 2
    with pytest.raises(tidu.TraceError, match="routine does not work on traced arrays: it iterates"):
        tidu.grad(routine)(1.0)


def test_a_refusal_from_inside_scipy_names_the_routine_that_was_called():
    with pytest.raises(tidu.TraceError, match=r"^scipy\.ndimage\.fourier_uniform cannot be followed"):
        tidu.grad(lambda x: ndimage.fourier_uniform(x, 3).sum())(np.ones(4))


def test_the_coverage_table_is_current(monkeypatch):
    monkeypatch.undo()
    written = coverage_table.PAGE.read_text(encoding="utf-8")
    if f"SciPy {coverage_table.scipy_version()} have" not in written:
        pytest.skip("the page describes another version of SciPy")
    assert written == coverage_table.page(), "run `python -m tests.tidu._scipy.coverage_table`"
