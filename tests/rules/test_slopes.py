"""A quick part of the sweep against mpmath, and the points where the usual formulas fail."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import tidu
from tests.rules.slopes import ROWS, drawn, faults
from tidu_rules.primitives.special import PRIMITIVES

HARD = {
    np.arcsin: [[1e-20]],
    np.arctanh: [[1e-20]],
    np.arccosh: [[1e-11 - 1e-10j]],
    np.tan: [[23 - 41j]],
    np.hypot: [[1.0, 1e-12]],
    special.erfcx: [[-5e6 - 1e7j], [-3 + 12j]],
    special.wofz: [[2e7 + 0.1j], [12.1 + 0j]],
    special.dawsn: [[1e5], [-12.1], [11.9], [-1e3 + 8e2j], [9 + 9j]],
    special.betaln: [[1e15, 2.0], [3.0, 1e-12], [100.0, 0.99]],
    special.beta: [[1e15, 2.0], [0.5, -1.5]],
    special.poch: [[0.0, 3.0], [-3.0, 3.0], [-3.0, 2.0], [-1.0, 0.3], [1e-12, 0.2], [1e15, 0.5], [-3 + 1e-12, 2.0]],
    special.binom: [[0.0, 3.0], [1.0, 3.0], [2.0, -3.0], [1e15, 3.0], [2.0, 200.0], [1e-12, 3.0], [-3.5, -1.0]],
    special.pseudo_huber: [[3.0, 1e-12], [1e-12, 3.0]],
    special.boxcox: [[1e-14, 7.0]],
    special.boxcox1p: [[1e-13, 0.3]],
    special.ive: [[2.0, 7e8], [3.0, -1e8], [20.0, 101.0]],
    special.kve: [[0.3, 1e8], [2.5, -3e5 + 1e6j]],
    special.i0e: [[-1e10], [30.1], [29.9]],
    special.i1e: [[1e17]],
    special.k0e: [[1e12]],
    special.k1e: [[1e12]],
    special.ellipk: [[-1e14], [-1.1]],
    special.ellipe: [[1 - 2e-15]],
    special.ellipkm1: [[1e-30]],
    special.ellipkinc: [[np.pi / 2, 0.5], [1.0, 0.0], [-8.0, 1e-12]],
    special.gammainc: [[1e-9, 0.7], [1e-9, 1e-30], [900.0, 500.0], [2e4, 2.01e4]],
    special.gammaincc: [[1e-9, 1.1], [0.3, 200.0], [2e3, 2.5e3]],
    special.betainc: [[1e-3, 1e-3, 0.4], [1e7, 2.5, 1 - 1e-6], [0.3, 1e7, 1e-8], [600.0, 900.0, 0.25]],
    special.stdtr: [[4.0, 0.009], [4.0, 0.011], [0.01, -1e5], [50.0, -30.0], [2e5, -5.0]],
    special.kv: [[1e-3, 1e-100], [0.5, 1e-30], [300.0, 100.0], [-2.0, 600.0]],
    special.iv: [[-1.0, 2.0], [-2.3, 0.5], [1e-3, 1e-30], [60.0, 500.0]],
    special.voigt_profile: [[1e3, 1.0, 1e-3], [1.0, 1e-12, 2.0], [0.5, 1.0, 1e-12]],
}
EVERY_HARD_FUNCTION = pytest.mark.parametrize("function", HARD, ids=lambda function: function.__name__)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0].__name__)
def test_derivatives_agree_with_mpmath_at_random_points(row):
    judged, wrong = faults(row, drawn(row, 3))
    assert judged
    assert wrong == []


def test_the_sweep_has_every_smooth_special_function():
    left_out = {ufunc.__name__.lstrip("_") for ufunc in PRIMITIVES} - {row[0].__name__ for row in ROWS}
    assert left_out == {"gammasgn", "huber", "riemann_zeta", "owens_t"}  # the last two have the slopes of others


@EVERY_HARD_FUNCTION
def test_derivatives_agree_with_mpmath_where_the_usual_formula_fails(function):
    row = next(row for row in ROWS if row[0] is function)
    for point in HARD[function]:
        assert faults(row, [np.array([x]) for x in point]) == (1, [])


@pytest.mark.parametrize(
    ("function", "points"),
    [
        (lambda a: special.betaln(a, 2), [0.5, 150, 300, 1e9]),
        (lambda n: special.binom(n, 3), [0, 1, 2.5, 7, 1e6]),
        (lambda k: special.binom(5, k), [-1, 0, 2, 6]),
        (lambda z: special.poch(z, 3), [0, -3, -4, 2, 1e6]),
        (special.dawsn, [0, 11, 13, 1e6]),
        (special.i1e, [0, 1, -40, 1e9]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_slopes_are_the_same_compiled_and_in_single_precision(function, points):
    gradient, x = tidu.grad(lambda x: np.sum(function(x))), np.array(points, float)
    assert_allclose(tidu.jit(gradient)(x), gradient(x), rtol=1e-12)
    assert_allclose(gradient(x.astype(np.float32)), gradient(x), rtol=1e-5)
