import subprocess
import sys

import numpy as np
import pytest
import scipy.special

import tidu
from tests.tidu._tracing.surface.numerical_calls import assert_same, check_call, derivatives, quiet, staged, table
from tidu import special
from tidu_rules.primitives.special import PRIMITIVES


@pytest.mark.parametrize("ufunc", PRIMITIVES, ids=lambda ufunc: ufunc.__name__)
def test_a_ufunc_of_scipys_has_its_values_dtypes_and_derivatives(ufunc):
    (drawn,) = PRIMITIVES[ufunc].samples

    def call(p):
        x = drawn.low + (drawn.high - drawn.low) * p
        operands = [x * (1 + i / 2) if type(given) is tuple else given for i, given in enumerate(drawn.inputs)]
        in_the_plane = [ufunc(x + 0.3j * x * x, *operands[1:])] if np.complex128 in drawn.dtypes else []
        return ufunc(*operands), in_the_plane

    check_call(call)
    narrow = [np.float32([0.3, 0.6]) if type(given) is tuple else given for given in drawn.inputs]
    assert_same(staged(lambda *operands: ufunc(*operands))(*narrow), ufunc(*narrow))


@table(
    lambda m: (special.expit(m), special.softplus(m), special.log1p(m**2), special.cosm1(m), special.exp10(m)),
    lambda m: (special.digamma(m), special.polygamma(1, m), special.polygamma([0, 1, 2, 3], m), special.zeta(3, m**2)),
    lambda w: (special.multigammaln(w + 1, 3), special.factorial(w - 1)),
    lambda z: (special.jv(1.5, z), special.kv(2, z), special.exp1(z)),
    lambda k, f: (
        special.erf(k),
        special.xlogy(2, f**2),
        special.jv(k[:4], f),
        special.polygamma(1, f),
        special.factorial(k),
    ),
    lambda t: (special.logsumexp(t), special.logsumexp(t, (0, 2), keepdims=True), special.logsumexp(t, -1)),
    lambda m, p, u: (special.logsumexp(m, 1, p), special.logsumexp(m, 1, u, True, True), special.logsumexp(m, b=2.0)),
    lambda m, b: (
        special.logsumexp(m, 0, b),
        special.logsumexp(m, return_sign=True),
        special.logsumexp([0, 1, 2], b=m[:, 0] ** 2),
    ),
    lambda z, s: (
        special.logsumexp(z, 1),
        special.logsumexp(z, return_sign=True),
        special.logsumexp(s),
        special.logsumexp([s, 1]),
    ),
    lambda k, f, e: (special.logsumexp(k), special.logsumexp(f, b=2.0), special.logsumexp(e, 0), special.softmax(k)),
    lambda t, z: (special.softmax(t), special.softmax(t, (0, 1)), special.log_softmax(t, -1), special.softmax(z, 0)),
    lambda f: (special.softmax(f, 1), special.log_softmax(f)),
)
def test_a_function_is_scipys(call):
    check_call(call)


def test_on_plain_arrays_the_results_are_plain():
    assert special.erf is scipy.special.erf
    assert type(special.logsumexp([1.0, 2.0])) is np.float64


def test_numpys_surface_does_not_import_scipy():
    code = "import sys, numpy, tidu, tidu.random; tidu.grad(numpy.sinc)(1.0); sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@table(
    lambda v: special.jv(v, 1.0),
    lambda a: special.hyp1f1(a, 1.5, 1.0),
    lambda v: special.kv(v, 1j).real,
    lambda n: special.eval_legendre(n, 0.5),
    lambda n: special.polygamma(n, 1.0),
)
def test_a_derivative_without_a_closed_form_is_refused(call):
    with pytest.raises(tidu.MissingRuleError, match=r"(?s)no closed form.*test_special\.py"):
        tidu.grad(call)(2.0)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (special.log_ndtr, -1e4, [1e4 + 1e-4, -1 + 1e-8]),
        (special.log_ndtr, 50.0, [0, 0, 0]),
        (special.log_ndtr, np.inf, [0, 0]),
        (special.erfcx, 1e8, np.array([-1e-16, 2e-24, -6e-32]) / np.sqrt(np.pi)),
        (special.log_expit, 45.0, [np.exp(-45), -np.exp(-45)]),
        (special.log_expit, -800.0, [1, 0]),
        (special.exprel, 0.0, [1 / 2, 1 / 3, 1 / 4]),
        (special.exprel, 1e-12, [1 / 2, 1 / 3]),
        (special.rgamma, 0.0, [1, 2 * np.euler_gamma]),
        (special.rgamma, -2.0, [2]),
        (special.j1, 0.0, [1 / 2, 0, -3 / 8]),
        (special.i0, 0.0, [0, 1 / 2, 0, 3 / 8]),
        (lambda x: special.gammainc(2, x), 0.0, [0, 1, -2]),
        (lambda x: special.gammainc(2, x), np.inf, [0]),
        (lambda x: special.betainc(2, 2, x), 1.0, [0, -6, -12]),
        (lambda y: special.xlogy(0, y), 0.0, [0, 0]),
        (lambda y: special.rel_entr(0, y), 0.0, [0, 0]),
        (lambda y: special.xlog1py(0, y), -1.0, [0, 0]),
        (lambda p: special.boxcox(np.e, p), 0.0, [1 / 2, 1 / 3]),
        (lambda x: special.lambertw(x).real, 0.0, [1, -2, 9]),
        (special.entr, 0.0, [np.inf]),
        (lambda x: tidu.grad(special.xlogy, 1)(x, 0.0), 0.0, [np.inf]),
    ],
)
@quiet
def test_derivatives_are_right_at_zeros_poles_and_in_tails(function, x, expected):
    np.testing.assert_allclose(derivatives(function, x, len(expected)), expected, rtol=1e-11)


def test_the_derivatives_of_erfcx_agree_where_its_two_recurrences_meet():
    below, above = (derivatives(special.erfcx, x, 4) for x in (4.0, np.nextafter(4.0, 5)))
    np.testing.assert_allclose(below, above, rtol=1e-9)


@quiet
def test_a_row_of_impossible_terms_contributes_no_nan():
    logs = np.array([[-np.inf, -np.inf], [0.0, -np.inf]])
    for b in None, np.ones(2):
        found = derivatives(lambda x, b=b: special.logsumexp(special.logsumexp(logs + 3 * x, 1, b)), 0.5, 2)
        assert found == pytest.approx([3, 0])


def test_a_weight_of_zero_has_a_slope_and_hides_an_infinite_term():
    assert_same(tidu.grad(lambda b: special.logsumexp([0.0, 1.0], b=b))(np.array([1.0, 0.0])), np.array([1, np.e]))
    value, slope = tidu.value_and_grad(lambda a: special.logsumexp(a, b=[1, 0]))(np.array([2.0, np.inf]))
    assert_same((value, slope), (2.0, np.array([1.0, 0.0])))


def test_log_softmax_keeps_its_digits_when_every_entry_is_huge():
    assert_same(staged(special.log_softmax)(np.full(2, -1e30)), np.log([0.5, 0.5]))
