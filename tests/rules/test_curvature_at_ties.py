"""Second derivatives of functions of tied eigenvalues and singular values, in each order of the two modes."""

import itertools

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose

import tidu

_draw = np.random.default_rng(5)
REAL, IMAGINARY = _draw.normal(size=(2, 3, 3))
ROTATION = la.qr(REAL).Q
SWAP = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 0]])
EIGENVALUES = {"eigvalsh": la.eigvalsh, "eigh": lambda a: la.eigh(a)[0], "eigvals": la.eigvals}
SINGULAR_VALUES = {"svdvals": la.svdvals, "svd": lambda a: la.svd(a, False)[1]}
EVERY_SPECTRUM = pytest.mark.parametrize("name", EIGENVALUES | SINGULAR_VALUES)


def forwards(f):
    return lambda s: tidu.jvp(f, (s,), (1.0,))[1]


def curvatures(f):
    with np.errstate(invalid="ignore"):
        return np.array([outer(inner(f))(0.0) for outer, inner in itertools.product([tidu.grad, forwards], repeat=2)])


def assert_right_or_nan(found, expected):
    assert_allclose(np.where(np.isnan(found), expected, found), expected, atol=1e-9)


def rotated(*values):
    return ROTATION @ np.diag(values) @ ROTATION.T


@EVERY_SPECTRUM
@pytest.mark.parametrize("rest", [0.0, 1.0], ids=["sloping", "flat"])
@pytest.mark.parametrize(("a", "direction"), [(np.eye(3), SWAP), (rotated(1, 1, 3), REAL + REAL.T)])
def test_a_tie_that_opens_has_the_right_curvature_or_nan(name, rest, a, direction):
    def energy(s):
        return np.sum(np.real((EIGENVALUES | SINGULAR_VALUES)[name](a + s * direction) - rest) ** 2)

    assert_right_or_nan(curvatures(energy), 2 * np.sum(direction**2))
    assert_right_or_nan(tidu.jit(tidu.grad(tidu.grad(energy)))(0.0), 2 * np.sum(direction**2))


@pytest.mark.parametrize("values", SINGULAR_VALUES.values(), ids=SINGULAR_VALUES)
@pytest.mark.parametrize(
    ("a", "direction"),
    [
        (np.diag([2.0, 1, 0]), REAL),
        (np.diag([2.0, 1, 0]) + 0j, REAL + 1j * IMAGINARY),
        (np.diag([0.0, 0, 1]), np.triu(SWAP) - np.tril(SWAP)),
        (np.zeros((3, 3)), REAL),
        (rotated(2, 0, 0), REAL),
        (rotated(2, 0, 0)[:, :2], REAL[:, :2]),
        (rotated(2, 0, 0)[:2], REAL[:2]),
    ],
)
def test_a_rank_that_grows_has_the_right_curvature_or_nan(values, a, direction):
    found = curvatures(lambda s: np.sum(values(a + s * direction) ** 2))
    assert_right_or_nan(found, 2 * np.sum(np.abs(direction) ** 2))


@EVERY_SPECTRUM
def test_a_tie_that_stays_closed_has_its_curvature(name):
    values = (EIGENVALUES | SINGULAR_VALUES)[name]
    assert_allclose(curvatures(lambda s: np.sum(np.real(values(np.exp(s) * np.diag([1.0, 1, 3]))) ** 2)), 44)


@pytest.mark.parametrize(
    "largest", [lambda a: la.eigvalsh(a)[-1], lambda a: la.eigh(a)[0][-1], lambda a: la.norm(a, 2)]
)
def test_a_tie_among_unused_values_does_no_harm_in_reverse_mode(largest):
    direction = REAL + REAL.T
    found = tidu.grad(tidu.grad(lambda s: largest(np.diag([1.0, 1, 3]) + s * direction)))(0.0)
    assert_allclose(found, np.sum(direction[2, :2] ** 2))


def test_a_linear_function_of_tied_values_has_its_curvature_in_reverse_mode():
    found = tidu.grad(tidu.grad(lambda s: la.norm(np.eye(3) + s * REAL, "nuc")))(0.0)
    assert_allclose(found, np.sum((REAL - REAL.T) ** 2) / 4)
