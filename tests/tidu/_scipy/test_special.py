import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import tidu
from tests.tidu._scipy.comparing import X, agrees, each
from tests.tidu._tracing.surface.numerical_calls import derivatives, quiet

N = np.arange(4)[:, None]
SIGNED = np.arange(-4, 5)[:, None]

DISTRIBUTION_CALLS = [
    lambda x: (special.gammainc(4 * x[:3], 3 * x[3:]), special.gammaincc(x[0], 5 * x)),
    lambda x: (special.gammaincinv(x[:3], x[3:]), special.gammainccinv(2, x)),
    lambda x: (special.betainc(4 * x[:2], 3 * x[2:4], x[4:]), special.betaincc(2, x[0], x)),
    lambda x: (special.betaincinv(x[0], 2, x), special.betainccinv(2, 3, x)),
    lambda x: (special.stdtr(4 * x[:3], 3 * x[3:] - 1), special.stdtrit(4, x)),
    lambda x: (special.chdtr(3, x), special.chdtrc(3, x), special.chdtri(4 * x[0], x)),
    lambda x: (special.fdtr(4 * x[:2], 3 * x[2:4], x[4:]), special.fdtrc(3, 4, x), special.fdtri(3, 4, x)),
    lambda x: (special.gdtr(x[0], x[1], x), special.gdtrc(2, 3, x), special.gdtrix(x[0], 3, x)),
    lambda x: (special.pdtr(N, x), special.pdtrc(2.5, x), special.pdtri(2, x)),
    lambda x: (special.bdtr(N, 3, x), special.bdtrc(N - 1, 3, x), special.bdtri(N, 5, x)),
    lambda x: (special.nbdtr(N, 3, x), special.nbdtrc(N, 3, x), special.nbdtri(N, 3, x)),
    lambda x: (special.chndtr(x, 3, x[0]), special.chndtr(100 * x, 3, 100 * x[0]), special.owens_t(x, x[0])),
    lambda x: (special.ndtr(x), special.ndtri(x), special.log_ndtr(x), special.ndtri_exp(-x)),
]
ERROR_CALLS = [
    lambda x: (special.erf(x), special.erfc(x), special.erfcx(x), special.erfi(x), special.dawsn(x)),
    lambda x: (special.erfinv(x), special.erfcinv(x), special.wofz(x + 0.5j), special.erf(x + 1j)),
    lambda x: (special.voigt_profile(x[:2], x[2:4], x[4:]), special.fresnel(3 * x)),
]
GAMMA_CALLS = [
    lambda x: (special.gamma(x), special.gammaln(x), special.rgamma(x), special.gammasgn(x), special.digamma(x)),
    lambda x: (special.loggamma(x + 1j), special.psi(x - 3 + 0.1j), special.gamma(x + 1j)),
    lambda x: (special.beta(x, 2), special.betaln(x, x[0]), special.poch(x, 2.5), special.binom(x + 5, 2)),
    lambda x: (special.polygamma(N, x), special.multigammaln(x + 3, 3), special.factorial(x), special.factorial(x[0])),
    lambda x: (special.comb(x + 5, 2), special.comb(x[0] + 5, x[1], repetition=True), special.perm(x[0] + 5, 2)),
    lambda x: (special.zeta(x + 1, x[0]), special.zeta(8 * x - 6), special.zetac(x + 1)),
]
ELEMENTARY_CALLS = [
    lambda x: (special.logsumexp(x), special.logsumexp(x, b=x - 0.9, return_sign=True), special.softplus(x)),
    lambda x: (special.softmax(N * x, axis=1), special.log_softmax(x)),
    lambda x: (special.expit(x), special.logit(x), special.log_expit(x), special.xlogy(N, x), special.xlog1py(N, x)),
    lambda x: (special.entr(x), special.rel_entr(x, x[0]), special.kl_div(x, x[0])),
    lambda x: (special.huber(0.5, x), special.pseudo_huber(x[0], x), special.exprel(x), special.powm1(x, x[0])),
    lambda x: (
        special.boxcox(x, x[0]),
        special.boxcox1p(x, 0),
        special.inv_boxcox(x, x[0]),
        special.inv_boxcox1p(x, 0),
    ),
    lambda x: (
        special.cbrt(x),
        special.exp2(x),
        special.exp10(x),
        special.expm1(x),
        special.log1p(x),
        special.cosm1(x),
    ),
    lambda x: (special.sindg(x), special.cosdg(x), special.tandg(x), special.cotdg(x), special.radian(x, x, 1)),
    lambda x: (special.sinc(x), special.diric(20 * x, N + 1), special.round(3 * x)),
    lambda x: (special.lambertw(x), special.lambertw(x, -1), special.wrightomega(x), special.spence(3 * x)),
]
BESSEL_CALLS = [
    lambda x: (special.kv(4 * x[:3] - 2, 3 * x[3:]), special.kve(x[0], 60 * x)),
    lambda x: (special.iv(6 * x[:3] - 3, 3 * x[3:]), special.ive(x[0], 60 * x)),
    lambda x: (special.jv(N, x), special.yv(1.5, x), special.jve(2, x), special.yve(1, x), special.jn(2, x)),
    lambda x: (special.j0(x), special.j1(x), special.y0(x), special.y1(x), special.yn(N, x), special.kn(N, x)),
    lambda x: (special.i0(x), special.i1(x), special.k0(x), special.k1(x)),
    lambda x: (special.i0e(x), special.i1e(x), special.k0e(x), special.k1e(x)),
    lambda x: (special.hankel1(0, x), special.hankel2(1, x), special.hankel1e(1, x), special.hankel2e(1, x + 1j)),
    lambda x: (special.jvp(2, x), special.yvp(1, x), special.ivp(1, x), special.kvp(1.5, x, 2)),
    lambda x: (special.h1vp(1, x), special.h2vp(1, x), special.airy(9 * x - 6), special.airy(x + 1j)),
    lambda x: (
        special.spherical_jn(N, x - 0.5),
        special.spherical_in(N, x - 0.5, True),
        special.spherical_jn(1, x + 1j),
    ),
    lambda x: (special.spherical_yn(N, 9 * x - 4.7, derivative=True), special.spherical_kn(N, 9 * x - 4.7)),
    lambda x: (special.struve(N - 1, 3 * x), special.modstruve(N - 1, 3 * x)),
]
INTEGRAL_CALLS = [
    lambda x: (special.expi(x), special.exp1(x), special.expn(N, x), special.sici(x), special.shichi(x)),
    lambda x: (special.hyp0f1(2, x), special.hyp1f1(1, 2.5, x), special.hyp2f1(1, 2, 3, x), special.hyperu(1.5, 2, x)),
    lambda x: (special.ellipk(x), special.ellipe(x), special.ellipkm1(x), special.agm(x, 1)),
    lambda x: (special.ellipkinc(9 * x[:3], x[3:]), special.ellipeinc(9 * x[:3], x[3:])),
    lambda x: (special.ellipj(9 * x[:3], x[3:]), special.elliprf(x, 1, 2)),
]
POLYNOMIAL_CALLS = [
    lambda x: (special.eval_legendre(SIGNED, x), special.eval_chebyt(SIGNED, x), special.eval_chebyu(SIGNED, x)),
    lambda x: (
        special.eval_legendre(SIGNED / 2, x),
        special.eval_chebyu(SIGNED / 2, x),
        special.eval_chebyt(2, x + 1j),
    ),
    lambda x: (special.eval_hermite(N, x), special.eval_hermitenorm(N, x), special.eval_laguerre(SIGNED, x)),
    lambda x: (
        special.eval_genlaguerre(N, 0.5, x),
        special.eval_gegenbauer(N, 0.7, x),
        special.eval_jacobi(N, 1, 2, x),
    ),
    lambda x: (special.eval_chebyc(N, x), special.eval_chebys(N, x), special.eval_sh_jacobi(N, 2, 1.5, x)),
    lambda x: (special.eval_sh_chebyt(N, x), special.eval_sh_chebyu(N, x), special.eval_sh_legendre(N, x)),
    lambda x: (
        special.legendre(3)(x),
        special.hermite(3)(x),
        special.jacobi(3, 1, 2)(x),
        special.assoc_laguerre(x, 2, 1),
    ),
    lambda x: (special.lpmv(SIGNED[1:], 3, x), special.lpmv(SIGNED, 2.5, x), special.assoc_legendre_p(3, SIGNED, x)),
    lambda x: (
        special.sph_harm_y(3, SIGNED, 9 * x - 3, x[0]),
        special.sph_legendre_p(2, 1, x),
        special.legendre_p(2, x),
    ),
    lambda x: (special.sph_harm_y_all(2, 1, x, x[0]), special.sph_legendre_p_all(1, 2, x)),
    lambda x: (special.legendre_p_all(3, x), special.assoc_legendre_p_all(2, 2, x)),
]


@each(
    DISTRIBUTION_CALLS + ERROR_CALLS + GAMMA_CALLS + ELEMENTARY_CALLS + BESSEL_CALLS + INTEGRAL_CALLS + POLYNOMIAL_CALLS
)
def test_a_call_agrees_with_scipy(call):
    agrees(call)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: special.sici(x)[0], 0.0, [1, 0, -1 / 3]),
        (lambda x: special.shichi(x)[0], 0.0, [1, 0, 1 / 3]),
        (lambda x: special.spherical_jn(0, x), 0.0, [0, -1 / 3]),
        (lambda x: special.spherical_in(1, x), 0.0, [1 / 3, 0, 1 / 5]),
        (lambda x: special.struve(0, x), 0.0, [2 / np.pi, 0, -4 / (3 * np.pi)]),
        (special.spence, 1.0, [-1, 1 / 2]),
        (lambda x: special.diric(x, 5), 0.0, [0, -2]),
        (lambda x: special.lpmv(0, 3, x), 1.0, [6, 15, 15]),
        (lambda x: special.lpmv(2, 3, x), -1.0, [-30, 90]),
        (lambda x: special.hyp2f1(-1, 2, 1, x), 1.0, [-2, 0]),
        (lambda t: special.sph_harm_y(1, 1, t, 0).real, 0.0, [-np.sqrt(3 / (8 * np.pi)), 0]),
        (lambda m: special.ellipkinc(np.pi / 2, m), 0.0, [np.pi / 8, 9 * np.pi / 64]),
        (lambda sigma: special.voigt_profile(0, sigma, 1), 0.0, [0, -2 / np.pi]),
        (lambda v: special.kv(v, 1), 0.0, [0]),
        (lambda v: special.iv(v, 0), 2.0, [0, 0]),
        (lambda k: special.comb(3, k, repetition=True), 0.0, [1.5]),
        (lambda a: special.gammainc(a, 0), 2.0, [0, 0]),
        (lambda a: special.gammainc(a, np.inf), 2.0, [0, 0]),
        (lambda a: special.gammaincinv(a, 0), 2.0, [0, 0]),
        (lambda a: special.betainc(a, 3, 1), 2.0, [0, 0]),
        (lambda x: special.betainc(1000, 1000, x), 0.0, [0, 0]),
        (lambda p: special.bdtr(0, 5, p), 0.0, [-5, 20]),
        (lambda df: special.stdtr(df, -np.inf), 3.0, [0, 0]),
        (lambda t: special.stdtr(np.inf, t), 0.0, np.array([1, 0, -1]) / np.sqrt(2 * np.pi)),
        (lambda t: tidu.grad(special.stdtr)(1.0, t), 0.0, [(np.log(2) - 1 / 2) / np.pi, 0]),
    ],
)
@quiet
def test_derivatives_are_right_at_removable_singularities_and_at_the_ends(function, x, expected):
    assert_allclose(derivatives(function, x, len(expected)), expected, rtol=1e-11, atol=1e-15)


def test_slopes_in_a_shape_are_the_same_for_many_entries_and_in_single_precision():
    a, x = np.linspace(0.1, 20, 600).reshape(2, 300), np.linspace(0.1, 9, 300)
    gradient = tidu.grad(lambda a, x: np.sum(special.gammainc(a, x)))
    assert_allclose(gradient(a, x), tidu.jit(gradient)(a, x), rtol=1e-12)
    narrow = gradient(a.astype(np.float32), x.astype(np.float32))
    assert narrow.dtype == np.float32
    assert_allclose(narrow, gradient(a, x), rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_function_that_is_served_has_scipys_dtypes(dtype):
    def call(x):
        harmonics = special.sph_harm_y(2, 1, x, x), special.legendre_p(2, x), special.sph_legendre_p_all(1, 1, x)
        return harmonics, special.spherical_jn(1, x), special.airy(x), special.eval_laguerre(2, x), special.diric(x, 3)

    x = np.arange(1, 4).astype(dtype)
    for ours, theirs in zip(*map(tidu.tree.leaves, (tidu.jit(call)(x), call(x)))):
        assert_allclose(ours, theirs, atol=1e-6, strict=True)


def test_compiled_code_calls_scipy_natively_with_integer_degrees_and_for_shapes():
    def total(x):
        return np.sum(special.eval_hermite(N, x)) + np.sum(special.betainc(x, 2, x))

    plan = tidu.jit(tidu.value_and_grad(total)).plan(X)
    assert {kernel.backend for kernel in plan.kernels} == {tidu.Backend.CPU}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: special.hyp2f1(x, 1, 2, 0.5), "hyp2f1 in a"),
        (special.kolmogorov, "kolmogorov does not work on traced arrays"),
        (lambda x: special.yv(x, 1), "yv in its order"),
        (lambda x: special.chndtr(1, x, 1), "chndtr in df"),
        (lambda x: special.polygamma(x, 1), "polygamma in n"),
        (lambda x: special.jve(1, x + 1j), "jve has no complex derivative"),
        (lambda x: special.zeta(x + 1j), "zeta in a complex x"),
        (lambda x: special.sph_harm_y(2, 1, x, x, diff_n=1), "sph_harm_y does not support the argument `diff_n`"),
        (lambda x: special.assoc_legendre_p(2, 1, x, norm=True), "assoc_legendre_p does not support"),
        (lambda x: special.legendre_p(2, x + 1j), "legendre_p needs"),
    ],
)
def test_what_is_not_available_is_refused_by_name(call, message):
    with pytest.raises(tidu.Error, match=message):
        tidu.jvp(call, (2.0,), (1.0,))


UNDER_THE_ARRAY_API = """
import math, numpy as np, tidu
from scipy import special, stats

def call(x):
    parts = special.gammainc(x, np.ones(2)), special.zeta(3, x), special.polygamma(1, x), special.sinc(x), np.i0(x)
    parts += special.expit(x), special.logsumexp(x), special.multigammaln(x, 1), math.lgamma(x[0]), stats.zscore(x)[0]
    return sum(np.sum(part) for part in (*parts, tidu.special.erf(x), tidu.special.factorial(x)))

x = np.array([0.4, 1.3])
print(tidu.grad(tidu.special.gammaln)(1.0), *tidu.grad(call)(x), *tidu.jit(tidu.grad(call))(x))
"""


def test_scipy_array_api_changes_nothing(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNDER_THE_ARRAY_API)
    without = {name: value for name, value in os.environ.items() if name != "SCIPY_ARRAY_API"}
    off, on = (
        subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, check=True).stdout
        for environment in (without, without | {"SCIPY_ARRAY_API": "1"})
    )
    assert on == off
    assert float(on.split()[0]) == pytest.approx(-np.euler_gamma)
