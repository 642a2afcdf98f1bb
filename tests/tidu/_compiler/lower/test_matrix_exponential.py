import functools

import mpmath
import numpy as np
import pytest
import scipy.linalg

import tidu

RNG = np.random.default_rng(0)
A = RNG.normal(size=(4, 4))
RATES = np.array([1e-8, 1e-3, 50, 1e9])
MATRICES = {
    "zero": 0 * A,
    "tiny": 1e-20 * A,
    "plain": A,
    "large": 30 * A,
    "rotation": 100 * (A - A.T),
    "decaying": -20 * A @ A.T,
    "nilpotent": 1e6 * np.triu(A, 1),
    "far from normal": np.diag([1.0, -1, 2, 0.5]) + 1e8 * np.eye(4, k=2),
    "decay chain": np.diag(RATES[:-1], -1) - np.diag(RATES),
    "huge": np.diag([-1e200, -1, 1, 2]) + np.eye(4, k=1),
    "unbalanced": A * np.outer([1e30, 1, 1e-12, 1], [1e-30, 1, 1e12, 1]),
    "stiff": np.array([[-1e9, 1, 0, 0], [1e9, -2, 0, 1], [0, 1, -1e-3, 0], [0, 0, 1e-3, -1]]),
    "complex": 3 * (A + 1j * A.T[::-1]),
}


@functools.cache
def compiled():
    return tidu.jit(lambda a, da: tidu.jvp(tidu.linalg.expm, (a,), (da,)))


def exact(a):
    with mpmath.workdps(40):
        return np.array(mpmath.expm(mpmath.matrix(a.tolist())).tolist(), a.dtype)


def error(found, wanted):
    return np.abs(found - wanted).max() / np.abs(wanted).max()


@pytest.mark.parametrize("name", MATRICES)
def test_the_value_and_the_derivative_are_accurate(name):
    a = MATRICES[name]
    da = A.T.astype(a.dtype)
    wanted, (value, tangent) = exact(np.block([[a, da], [0 * a, a]])), compiled()(a, da)
    assert max(error(value, wanted[:4, :4]), error(tangent, wanted[:4, 4:])) < 2e-13


def test_each_entry_of_a_decay_chain_is_accurate():
    a = MATRICES["decay chain"]
    np.testing.assert_allclose(compiled()(a, a)[0], exact(a), 1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_batch_is_scaled_matrix_by_matrix_and_stays_native(dtype):
    a = np.stack([A / 100, A * np.nan, 5 * A, np.where(A > 1, np.inf, A), np.triu(A)]).astype(dtype)
    f = tidu.jit(tidu.linalg.expm, shapes=["batch 4 4"])
    found = f(a)
    assert found.dtype == dtype and np.isnan(found[1::2]).all()
    assert max(map(error, found[::2], scipy.linalg.expm(a[::2].astype(float)))) < 100 * np.finfo(dtype).eps
    assert tidu.Backend.REFERENCE not in {kernel.backend for kernel in f.plan(a).kernels}


def test_a_matrix_whose_small_entries_would_be_lost_gives_nan():
    a = np.eye(4) + 1e200 * np.eye(4, k=3) - 1e-200 * np.eye(4, k=-3)
    assert np.isnan(compiled()(a, a)).all()


def test_exact_numerics_keep_scipys_bits():
    np.testing.assert_array_equal(tidu.jit(tidu.linalg.expm, numerics=tidu.Numerics.EXACT)(A), tidu.linalg.expm(A))
