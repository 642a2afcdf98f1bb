"""First and second derivatives of the elementwise built-ins, against mpmath over their whole domains.

`python -m tests.rules.slopes COUNT [NAME ...]` tries COUNT random points of each function, and lists what is inexact.
"""

import functools
import itertools
import sys
import zlib
from typing import NamedTuple

import mpmath as mp
import numpy as np
from scipy import special

import tidu

RTOL, ROUNDINGS = 1e-9, 100
SMALLEST, LARGEST = 1e-280, 1e280


def spread(low, high, signs=(1,), around=0.0):
    """A domain: a function that draws `around` plus or minus a number between these powers of ten."""
    return lambda rng: around + rng.choice(signs) * 10 ** rng.uniform(low, high)


def either(*domains):
    return lambda rng: domains[rng.integers(len(domains))](rng)


def among(*values):
    return lambda rng: float(rng.choice(values))


def positive(high=18):
    return either(spread(-18, high), spread(-1, 2), among(0.5, 1, 2, 3, 7))


def real(high=18):
    return either(spread(-18, high, (-1, 1)), spread(-1, 2, (-1, 1)), among(-7, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 7))


def plane(high):
    return lambda rng: 10 ** rng.uniform(*rng.choice([(-12, high), (-1, 1.3)])) * np.exp(2j * np.pi * rng.random())


class Fixed(NamedTuple):
    """The domain of an operand that has no derivative."""

    draw: object

    def __call__(self, rng):
        return self.draw(rng)


FRACTION = either(spread(-18, 0), spread(-15, 0, (-1,), around=1.0), spread(-1, 0))
UNIT = either(FRACTION, lambda rng: -FRACTION(rng))
ABOVE_MINUS_ONE = either(positive(), lambda rng: -FRACTION(rng))
BELOW_ONE = either(FRACTION, lambda rng: -positive()(rng))
NONZERO = either(spread(-18, 18, (-1, 1)), spread(-1, 2, (-1, 1)))
WHOLE = among(*range(-5, 6))
MODERATE = either(WHOLE, spread(-1, 1.7, (-1, 1)), lambda rng: WHOLE(rng) + spread(-3, -1, (-1, 1))(rng))
ORDER = Fixed(among(-2.5, -1, 0, 0.3, 0.5, 1, 2, 5, 20, 100))
SHAPE = either(among(0.5, 1, 2, 30), spread(-3, 2.5))
COUNT, TRIALS = Fixed(lambda rng: rng.choice([0, 1, 2, 5])), Fixed(lambda rng: rng.choice([6, 7, 40]))
DEGREE = Fixed(lambda rng: rng.choice([0, 1, 2, 3, 10, 51]))
ANY_ORDER = either(among(0.5, 1, 2, -1), spread(-4, 2, (-1, 1)))
ANGLE = either(spread(-9, 0, (-1, 1)), spread(-1, 1.5, (-1, 1)))
LIKELY = spread(-6, -0.1)
PARAMETER = Fixed(among(-2, -0.5, 0.3, 1, 2.5, 10))
DENOMINATOR = Fixed(among(-0.5, 0.3, 1, 2.5, 10))


def inverse(function, start):
    """The inverse of `function` in its last operand, polished from SciPy's answer."""

    def solve(*operands):
        *rest, y = operands
        x = mp.mpf(start(*[int(x) if mp.isint(x) else float(x) for x in operands]))
        return mp.findroot(lambda x: function(*rest, x) / y - 1, (x, x * (1 - mp.mpf(2) ** -60)), verify=False)

    return solve


def _with_inverse(function, its_inverse, exact, *domains):
    """With a smaller shape a quantile may be so near to 0 that its square is."""
    parameters = [spread(-1, 2.5) if domain is SHAPE else domain for domain in domains[:-1]]
    return (function, exact, *domains), (its_inverse, inverse(exact, its_inverse), *parameters, LIKELY)


def _gammainc(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def _gammaincc(a, x):
    """Near an integer shape mpmath's upper tail is slow."""
    with mp.extraprec(int(2 * x)):
        return 1 - _gammainc(a, x)


def _betainc(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def _fdtr(m, n, x):
    return _betainc(m / 2, n / 2, m * x / (n + m * x))


def _boxcox(x, p):
    return mp.powm1(x, p) / p


def _log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def _stdtr(df, t):
    tail = _betainc(df / 2, 0.5, df / (df + t * t)) / 2
    return tail if t < 0 else 1 - tail


def _i(v, x):
    return mp.besseli(abs(v) if mp.isint(v) else v, x)


def _scaled_i(v, x):
    return _i(v, x) * mp.exp(-abs(x))


def _off_integers(function):
    """At an integer order mpmath takes a limit, which is slow."""
    return lambda v, x: function(v + mp.mpf(2) ** -120, x)


_y, _k = _off_integers(mp.bessely), _off_integers(mp.besselk)


def _scaled_k(v, x):
    return _k(v, x) * mp.exp(x)


def _erfcx(x):
    return mp.exp(x * x) * mp.erfc(x)


def _dawsn(x):
    return mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x)


def _spherical(function):
    return lambda n, x: mp.sqrt(mp.pi / (2 * x)) * function(n + 0.5, x)


def _voigt(x, sigma, gamma):
    return mp.re(_erfcx((gamma - 1j * x) / (sigma * mp.sqrt(2)))) / (sigma * mp.sqrt(2 * mp.pi))


def _chndtr(x, df, nc):
    """A Poisson mixture. Each gamma distribution is the one above it and one more term."""
    last = 400
    cumulative, total = _gammainc(df / 2 + last, x / 2), 0
    term = mp.exp((df / 2 + last) * mp.log(x / 2) - x / 2 - mp.loggamma(df / 2 + last + 1))
    for k in range(last, 0, -1):
        term *= (df / 2 + k) / (x / 2)
        cumulative += term
        total = total * nc / (2 * k) + cumulative
    return total * mp.exp(-nc / 2)


def _lpmv(m, v, x):
    order = abs(m)
    lowered = (1 - x * x) ** (order / 2) * mp.hyp2f1(order - v, order + v + 1, order + 1, (1 - x) / 2)
    return lowered / (2**order * mp.factorial(order)) * (1 if m < 0 else (-1) ** m * mp.rf(v - m + 1, 2 * m))


def _of_order(v, function):
    return lambda x: function(v, x)


# Each row has a function, its exact form, and a domain for each operand.
ROWS = [
    *[(getattr(np, name), getattr(mp, name), real(2.8)) for name in ("exp", "expm1", "sinh", "cosh")],
    *[(getattr(np, name), getattr(mp, name), real(12)) for name in ("sin", "cos", "tan")],
    *[(getattr(np, name), getattr(mp, name), positive(100)) for name in ("log", "log10", "sqrt", "cbrt")],
    (np.sinc, mp.sincpi, real(6)),
    (np.exp2, lambda x: 2**x, real(2.8)),
    (np.log2, lambda x: mp.log(x, 2), positive(100)),
    (np.log1p, mp.log1p, ABOVE_MINUS_ONE),
    (np.tanh, mp.tanh, real(2)),
    (np.arcsin, mp.asin, UNIT),
    (np.arccos, mp.acos, UNIT),
    (np.arctanh, mp.atanh, UNIT),
    (np.arctan, mp.atan, real(90)),
    (np.arcsinh, mp.asinh, real(130)),
    (np.arccosh, mp.acosh, spread(-15, 30, around=1.0)),
    (np.reciprocal, lambda x: 1 / x, real(90)),
    (np.square, lambda x: x * x, real()),
    (np.divide, lambda x, y: x / y, real(60), real(60)),
    (np.power, lambda x, y: x**y, positive(), real(1)),
    (np.hypot, mp.hypot, real(), real()),
    (np.arctan2, mp.atan2, NONZERO, real()),
    (np.logaddexp, lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), real(2), real(2)),
    *[(getattr(np, f"arc{name}"), getattr(mp, f"a{name}"), plane(18)) for name in ("sin", "cos", "tan")],
    *[(getattr(np, f"arc{name}"), getattr(mp, f"a{name}"), plane(18)) for name in ("sinh", "cosh", "tanh")],
    *[(getattr(np, name), getattr(mp, name), plane(2)) for name in ("tan", "tanh", "log", "sqrt", "exp", "sin")],
    *[
        (getattr(special, name), getattr(mp, name), x)
        for name in ("erf", "erfc", "erfi")
        for x in (real(1.2), plane(1))
    ],
    *[(special.erfcx, _erfcx, x) for x in (real(), plane(8))],
    *[(special.dawsn, _dawsn, x) for x in (real(), plane(8))],
    (special.wofz, lambda z: _erfcx(-1j * z), plane(8)),
    (special.erfinv, mp.erfinv, UNIT),
    (special.erfcinv, lambda y: mp.erfinv(1 - y), FRACTION),
    (special.ndtr, mp.ncdf, real(1.2)),
    (special.ndtri, lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), FRACTION),
    (special.log_ndtr, _log_ndtr, real(8)),
    (special.ndtri_exp, inverse(_log_ndtr, special.ndtri_exp), lambda rng: -positive(8)(rng)),
    (special.expit, mp.sigmoid, real(2)),
    (special.logit, lambda p: mp.log(p / (1 - p)), FRACTION),
    (special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), real(2)),
    (special.gamma, mp.gamma, real(2.2)),
    (special.rgamma, mp.rgamma, real(2.2)),
    (special.gammaln, lambda x: mp.log(abs(mp.gamma(x))), either(positive(), real(4))),
    *[(special.loggamma, mp.loggamma, x) for x in (positive(), plane(8))],
    (special.psi, mp.digamma, plane(4)),
    (special.psi, mp.digamma, either(positive(), real(4))),
    (special.zeta, mp.zeta, spread(-2, 1.5, around=1.0), positive(6)),
    (special.zetac, lambda s: mp.zeta(s) - 1, real(1.5)),
    *[(special.betaln, lambda a, b: mp.log(abs(mp.beta(a, b))), x, x) for x in (positive(), MODERATE)],
    *[(special.beta, mp.beta, x, x) for x in (spread(-3, 18), MODERATE)],
    *[(special.poch, mp.rf, *pair) for pair in ((positive(), real(2)), (MODERATE, MODERATE))],
    *[(special.binom, mp.binomial, *pair) for pair in ((positive(), real(6)), (MODERATE, MODERATE))],
    *_with_inverse(special.gammainc, special.gammaincinv, _gammainc, SHAPE, positive(2)),
    *_with_inverse(special.gammaincc, special.gammainccinv, _gammaincc, SHAPE, positive(2.5)),
    (special.chdtr, lambda v, x: _gammainc(v / 2, x / 2), SHAPE, positive(2)),
    *_with_inverse(special.chdtrc, special.chdtri, lambda v, x: _gammaincc(v / 2, x / 2), SHAPE, positive(2.5)),
    *_with_inverse(special.gdtr, special.gdtrix, lambda a, b, x: _gammainc(b, a * x), positive(1), SHAPE, positive(1)),
    (special.gdtrc, lambda a, b, x: _gammaincc(b, a * x), positive(1), SHAPE, positive(1)),
    *_with_inverse(special.pdtr, special.pdtri, lambda k, m: _gammaincc(k + 1, m), COUNT, positive(2)),
    (special.pdtrc, lambda k, m: _gammainc(k + 1, m), COUNT, positive(2)),
    *_with_inverse(special.betainc, special.betaincinv, _betainc, SHAPE, SHAPE, FRACTION),
    *_with_inverse(
        special.betaincc, special.betainccinv, lambda a, b, x: _betainc(b, a, 1 - x), SHAPE, spread(0.3, 2.5), FRACTION
    ),
    *_with_inverse(special.bdtr, special.bdtri, lambda k, n, p: _betainc(n - k, k + 1, 1 - p), COUNT, TRIALS, FRACTION),
    (special.bdtrc, lambda k, n, p: _betainc(k + 1, n - k, p), COUNT, TRIALS, FRACTION),
    *_with_inverse(special.nbdtr, special.nbdtri, lambda k, n, p: _betainc(n, k + 1, p), COUNT, TRIALS, FRACTION),
    (special.nbdtrc, lambda k, n, p: _betainc(k + 1, n, 1 - p), COUNT, TRIALS, FRACTION),
    *_with_inverse(special.fdtr, special.fdtri, _fdtr, SHAPE, SHAPE, positive(6)),
    (special.fdtrc, lambda m, n, x: _fdtr(n, m, 1 / x), SHAPE, SHAPE, positive(6)),
    *_with_inverse(special.stdtr, special.stdtrit, _stdtr, SHAPE, real(6)),
    (special.xlogy, lambda x, y: x * mp.log(y), real(), positive()),
    (special.xlog1py, lambda x, y: x * mp.log1p(y), real(), ABOVE_MINUS_ONE),
    (special.entr, lambda x: -x * mp.log(x), positive()),
    (special.rel_entr, lambda x, y: x * mp.log(x / y), positive(), positive()),
    (special.kl_div, lambda x, y: x * mp.log(x / y) - x + y, positive(), positive()),
    (special.pseudo_huber, lambda d, r: d * (mp.hypot(d, r) - d), positive(), real()),
    (special.boxcox, _boxcox, positive(), real(1)),
    (special.boxcox1p, lambda x, p: _boxcox(1 + x, p), ABOVE_MINUS_ONE, real(1)),
    (special.inv_boxcox, lambda y, p: mp.exp(mp.log1p(p * y) / p), real(1), real(1)),
    (special.inv_boxcox1p, lambda y, p: mp.expm1(mp.log1p(p * y) / p), real(1), real(1)),
    (special.powm1, mp.powm1, positive(), real(1)),
    (special.jv, mp.besselj, ORDER, positive(6)),
    (special.yv, _y, ORDER, positive(6)),
    (special.iv, _i, ANY_ORDER, positive(2.8)),
    (special.kv, _k, ANY_ORDER, positive(2.8)),
    (special.hankel1, _off_integers(mp.hankel1), ORDER, plane(1.5)),
    (special.hankel2, _off_integers(mp.hankel2), ORDER, plane(1.5)),
    (special.jve, mp.besselj, ORDER, positive(6)),
    (special.yve, _y, ORDER, positive(6)),
    (special.yn, _y, COUNT, positive(6)),
    (special.kn, _k, COUNT, positive(2.8)),
    (special.hankel1e, lambda v, z: _off_integers(mp.hankel1)(v, z) * mp.exp(-1j * z), ORDER, plane(1.5)),
    (special.hankel2e, lambda v, z: _off_integers(mp.hankel2)(v, z) * mp.exp(1j * z), ORDER, plane(1.5)),
    (special.spherical_jn, _spherical(mp.besselj), COUNT, positive(6)),
    (special.spherical_yn, _spherical(mp.bessely), COUNT, positive(6)),
    (special.spherical_in, _spherical(mp.besseli), COUNT, positive(2.8)),
    (special.spherical_kn, _spherical(mp.besselk), COUNT, positive(2.8)),
    (special.struve, mp.struveh, ORDER, positive(3)),
    (special.modstruve, mp.struvel, Fixed(among(0, 0.3, 1, 2, 20)), positive(2)),
    *[(special.ive, _scaled_i, order, positive(9)) for order in (ORDER, ANY_ORDER)],
    (special.kve, _scaled_k, ORDER, plane(8)),
    (special.kve, _scaled_k, ANY_ORDER, positive(9)),
    *[(getattr(special, f"j{v}"), _of_order(v, mp.besselj), real(6)) for v in (0, 1)],
    *[(getattr(special, f"y{v}"), _of_order(v, _y), positive(6)) for v in (0, 1)],
    *[(getattr(special, f"i{v}"), _of_order(v, mp.besseli), real(2.8)) for v in (0, 1)],
    *[(getattr(special, f"k{v}"), _of_order(v, _k), positive(2.8)) for v in (0, 1)],
    *[(getattr(special, f"i{v}e"), _of_order(v, _scaled_i), NONZERO) for v in (0, 1)],
    *[(getattr(special, f"k{v}e"), _of_order(v, _scaled_k), positive()) for v in (0, 1)],
    (special.expi, mp.ei, real(2.8)),
    (special.exp1, mp.e1, positive(2.8)),
    (special.exprel, lambda x: mp.expm1(x) / x, real()),
    (special.hyp0f1, mp.hyp0f1, DENOMINATOR, real(4)),
    (special.hyp1f1, mp.hyp1f1, PARAMETER, DENOMINATOR, real(2.5)),
    (special.hyp2f1, mp.hyp2f1, PARAMETER, PARAMETER, DENOMINATOR, UNIT),
    (special.ellipk, mp.ellipk, BELOW_ONE),
    (special.ellipe, mp.ellipe, BELOW_ONE),
    (special.lambertw, mp.lambertw, plane(18)),
    (special.wrightomega, lambda x: mp.lambertw(mp.exp(x)), real(2.5)),
    (special.expn, mp.expint, COUNT, positive(2.5)),
    (special.hyperu, mp.hyperu, PARAMETER, Fixed(among(-0.5, 0.3, 2.5)), either(spread(-9, 0), spread(2.5, 6))),
    (special.spence, lambda z: mp.re(mp.polylog(2, 1 - z)), either(spread(-1.5, 18), spread(-15, -1, (-1, 1), 1.0))),
    (special.ellipkm1, lambda p: mp.ellipk(1 - p), positive()),
    (special.ellipkinc, mp.ellipf, ANGLE, BELOW_ONE),
    (special.ellipeinc, mp.ellipe, ANGLE, BELOW_ONE),
    (special.elliprf, mp.elliprf, positive(), positive(), positive()),
    (special.agm, mp.agm, positive(), positive()),
    (special.voigt_profile, _voigt, real(3), positive(3), positive(3)),
    (special.chndtr, _chndtr, positive(2), Fixed(among(0.5, 1, 2, 7)), positive(2)),
    (special.sindg, lambda x: mp.sinpi(x / 180), real(4)),
    (special.cosdg, lambda x: mp.cospi(x / 180), real(4)),
    (special.tandg, lambda x: mp.tan(mp.radians(x)), real(4)),
    (special.cotdg, lambda x: mp.cot(mp.radians(x)), real(4)),
    (special.eval_legendre, mp.legendre, DEGREE, UNIT),
    (special.eval_chebyt, mp.chebyt, DEGREE, UNIT),
    (special.eval_chebyu, mp.chebyu, DEGREE, UNIT),
    (special.eval_hermite, mp.hermite, DEGREE, real(2)),
    (special.eval_hermitenorm, lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n, DEGREE, real(2)),
    (special.eval_genlaguerre, mp.laguerre, DEGREE, DENOMINATOR, real(2)),
    (special.eval_gegenbauer, mp.gegenbauer, DEGREE, Fixed(among(0.3, 1, 2.5)), UNIT),
    (special.eval_jacobi, mp.jacobi, DEGREE, DENOMINATOR, DENOMINATOR, UNIT),
    (special.lpmv, _lpmv, Fixed(among(-2, 0, 1, 2)), Fixed(among(2, 3, 4.5, 40)), UNIT),
]


def exact_slope(exact, point, positions):
    """A central difference in so many digits that the step leaves no error."""
    if not positions:
        return exact(*point)
    first, *rest = positions
    step = min(abs(point[first]) or 1, 1) * mp.mpf(2) ** -80
    above, below = ([x + sign * step * (i == first) for i, x in enumerate(point)] for sign in (1, -1))
    return (exact_slope(exact, above, rest) - exact_slope(exact, below, rest)) / (2 * step)


def found_slopes(function, columns, positions):
    """At every point at once: by forward mode, and for real functions by reverse mode too."""

    def forwards(f, i):
        return lambda *xs: tidu.jvp(lambda x: f(*xs[:i], x, *xs[i + 1 :]), (xs[i],), (np.ones_like(xs[i]),))[1]

    def backwards(f, i):
        return tidu.grad(lambda *xs: np.sum(f(*xs)), i)

    results = []
    for mode in [forwards] if np.iscomplexobj(function(*columns)) else [forwards, backwards]:
        derivative = function
        for position in positions:
            derivative = mode(derivative, position)
        results.append(derivative(*columns))
    return np.transpose(results)


def is_close(found, exact, point, positions, varied):
    """To `RTOL`, or as close as rounding the operands allows."""
    expected = exact_slope(exact, point, positions)
    is_pole = all(map(mp.isint, point)) and not np.isfinite(found).any() and not abs(expected) < 2**70
    if is_pole or abs(expected) > LARGEST:
        return True
    error = max(abs(x - expected) if np.isfinite(x) else mp.inf for x in found)
    if error <= RTOL * abs(expected) + SMALLEST:
        return True
    sensitivity = sum(abs(point[i] * exact_slope(exact, point, (*positions, i))) for i in varied)
    return error <= ROUNDINGS * 2.0**-52 * sensitivity + 2.0**-140 * abs(exact(*point))


def drawn(row, count):
    """A column of `count` points for each operand."""
    function, _, *domains = row
    rng = np.random.default_rng(zlib.crc32(function.__name__.encode()))
    return [np.array([domain(rng) for _ in range(count)]) for domain in domains]


@mp.workprec(500)
@np.errstate(all="ignore")
def faults(row, columns):
    """How many points were judged, which are those where the value itself is right, and the wrong derivatives."""
    function, exact, *domains = row
    exact = functools.cache(exact)
    varied = [i for i, domain in enumerate(domains) if not isinstance(domain, Fixed)]
    points = {}
    for at, value in enumerate(function(*columns)):
        point = [mp.mpmathify(column[at].item()) for column in columns]
        try:
            if np.isfinite(value) and abs(value - exact(*point)) <= RTOL / 100 * abs(value):
                points[at] = point
        except (ValueError, ZeroDivisionError):  # a pole
            pass
    wrong = []
    for positions in [*itertools.product(varied), *itertools.product(varied, repeat=2)]:
        found = found_slopes(function, columns, positions)
        for at, point in points.items():
            if not is_close(found[at], exact, point, positions, varied):
                expected = mp.nstr(exact_slope(exact, point, positions), 12)
                operands = ", ".join(str(column[at]) for column in columns)
                wrong.append(f"{function.__name__}({operands}) in {positions}: {found[at].tolist()} is not {expected}")
    return len(points), wrong


if __name__ == "__main__":
    for row in ROWS:
        if row[0].__name__ in sys.argv[2:] or not sys.argv[2:]:
            judged, wrong = faults(row, drawn(row, int(sys.argv[1])))
            print(f"{row[0].__name__}: {judged} points, {len(wrong)} faults", *wrong, sep="\n  ", flush=True)
