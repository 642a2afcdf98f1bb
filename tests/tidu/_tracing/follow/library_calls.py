"""Calls of functions that libraries write in Python. Some change their arguments, warn, print or raise.

The tests make a third of the calls, and `python -m tests.tidu._tracing.follow.library_calls` makes them all.
"""

import re
import tempfile
from pathlib import Path
from unittest import mock

from tests.tidu._tracing.follow.comparing import DIALECTS, loaded, outcome
from tidu._tracing.follow import calls
from tidu._tracing.follow.conversion import Dialect

IMPORTS = """
import ast, base64, calendar, collections, colorsys, configparser, contextlib, copy, dataclasses, difflib, email.utils
import enum, fnmatch, fractions, functools, graphlib, heapq, html, io, ipaddress, json, os.path, pathlib, pprint, random
import re, reprlib, shlex, statistics, string, textwrap, urllib.parse, uuid, _pydecimal
import numpy as np
from numpy import ma
from numpy.polynomial import Chebyshev, Polynomial, chebyshev, hermite, laguerre, legendre, polynomial
from scipy import constants, integrate, interpolate, linalg, ndimage, optimize, signal, sparse, special, stats
from scipy.spatial import distance

class Undispatched:
    '''NumPy's functions without the compiled wrapper that looks for `__array_function__`.'''
    def __init__(self, module): self.module = module
    def __getattr__(self, name):
        function = getattr(self.module, name)
        return getattr(function, "__wrapped__", function)

n, la, fft = Undispatched(np), Undispatched(np.linalg), Undispatched(np.fft)
Fraction, Decimal = fractions.Fraction, _pydecimal.Decimal
"""

# Each call gets these afresh, and they are compared after it.
ARGUMENTS = """
    v, w, t = np.array([0.5, -1.25, 2.0, 0.75, 3.5]), np.array([1.0, 2.5, 0.25, 4.0, 1.5]), np.arange(5.0)
    m, k = np.array([[4.0, 1, 0.5], [1, 3, -1], [0.5, -1, 5]]), np.array([3, 1, 3, 0, 2])
    xs, d, rng = [3, 1.5, 4, 1.5, 9, 2], {"b": [1, (2, 3)], "a": {"c": None}}, random.Random(1)
    gaps, text = np.array([1, np.nan, 4]), "The quick  brown fox,\\n  jumps over-the 'lazy dog'."
"""
CHANGEABLE = "v, w, t, m, k, gaps, xs, d, rng.random()"

# fmt: off
_CALLS = {
    "numpy": """n.append(v, m) ¦ n.apply_along_axis(np.sort, 0, m) ¦ n.apply_over_axes(np.sum, m, [0, 1])
        n.angle(v * 1j) ¦ n.allclose(v, w) ¦ n.argwhere(m > 1) ¦ n.array_equal(v, m) ¦ n.array_split(v, 3)
        n.split(v, 2) ¦ n.atleast_3d(v) ¦ n.array2string(m, precision=2) ¦ n.average(v, weights=w, returned=True)
        n.average(v, weights=0 * w) ¦ n.bartlett(5) ¦ n.base_repr(77, 3) ¦ n.binary_repr(-5, 8) ¦ n.blackman(4)
        n.block([[m, m], [m, -m]]) ¦ n.broadcast_arrays(v, v[:, None]) ¦ n.broadcast_to(v, (2, 4))
        n.clip(v, 0, 1, out=w) ¦ n.column_stack([v, w]) ¦ n.convolve(v, w, "same") ¦ n.corrcoef(v, w)
        n.cov(m, aweights=w[:3]) ¦ n.cov(v[:1]) ¦ n.cross(m, m[0]) ¦ n.delete(m, [0, 2], 1)
        n.delete(v, slice(1, None, 2)) ¦ n.diag(v, -1) ¦ n.diagflat(m[0]) ¦ n.digitize(v, t) ¦ n.diff(v, 2, prepend=0)
        n.dstack([v, w]) ¦ n.ediff1d(v, to_end=[9]) ¦ n.einsum_path("ij,jk,kl", m, m, m) ¦ n.expand_dims(m, (0, 3))
        n.eye(3, 4, 1) ¦ n.fill_diagonal(m, 7) ¦ n.flip(m, 1) ¦ n.full_like(k, 2.5)
        n.fromfunction(lambda i, j: i - j, (2, 3)) ¦ n.geomspace(1, 1000, 4) ¦ n.gradient(m, 0.5, edge_order=2)
        n.gradient(v, t**2) ¦ n.histogram(v, "auto") ¦ n.histogram(v, 3, weights=w, density=True)
        n.histogram2d(v, w, 2) ¦ n.hstack([m, m]) ¦ n.i0(4 * v) ¦ n.indices((2, 2), sparse=True)
        n.insert(v, [1, 3], 8) ¦ n.isclose(gaps, 1) ¦ n.interp(v, t, w, period=3)
        n.intersect1d(k, t, return_indices=True) ¦ n.isin(k, [0, 3]) ¦ n.ix_(k, k > 1) ¦ n.kaiser(4, 2.0)
        n.kron(m, v[:2]) ¦ n.linspace(v, w, 3, retstep=True) ¦ n.linspace(0, 1, -1) ¦ n.logspace(0, 1, 3)
        n.mean(v[:0]) ¦ n.median(m, 0, overwrite_input=True) ¦ n.meshgrid(v, k[:2]) ¦ n.moveaxis(m, 0, 3)
        n.outer(v, k) ¦ n.nan_to_num(gaps, copy=False) ¦ n.nanargmax(gaps) ¦ n.nanmean(gaps[1:2]) ¦ n.nanmedian(gaps)
        n.nanvar(gaps) ¦ n.nanpercentile(gaps, 30) ¦ n.pad(m, 2, "reflect") ¦ n.pad(v, (1, 2), "linear_ramp")
        n.pad(v, 1, "unheard of") ¦ n.piecewise(v, [v < 1], [np.sin, 2]) ¦ n.poly(v) ¦ n.polydiv(v, w[:2])
        n.polyfit(t, v, 2) ¦ n.polyfit(t, v, 7) ¦ n.polyint(v, 2) ¦ str(np.poly1d(v) * np.poly1d(k))
        n.put_along_axis(v, k, w, 0) ¦ n.resize(v, (2, 4)) ¦ n.quantile(m, [0.1, 0.6], 1, method="hazen")
        n.roll(m, (1, 2), (0, 1)) ¦ n.roots(v) ¦ n.rot90(m, 3) ¦ n.sinc(v) ¦ n.select([v > 1, v < 0], [v, w])
        n.setxor1d(k, t) ¦ n.stack([v, m]) ¦ n.std(m, 0, ddof=1) ¦ n.tile(v, (2, 1)) ¦ n.tensordot(m, m, ([1], [0]))
        n.trapezoid(v, w) ¦ n.tril(m) ¦ n.triu_indices(3, 1) ¦ n.trim_zeros(t) ¦ n.unique(k, True, True, True)
        n.unique(m > 1, axis=0) ¦ n.unwrap(3 * v) ¦ n.vander(v, 3) ¦ np.r_["0,2", v, 0:5] ¦ np.mgrid[0:1:3j, :2]
        np.vectorize(divmod)(k, 2) ¦ list(np.ndenumerate(m)) ¦ la.cond(m, 1) ¦ la.eigh(m) ¦ la.inv(0 * m)
        la.lstsq(m, v[:3]) ¦ la.matrix_power(m, -3) ¦ la.matrix_rank(m) ¦ la.multi_dot([m, m, m, m[0]])
        la.norm(m, "nuc") ¦ la.pinv(m[:2]) ¦ la.qr(m) ¦ la.slogdet(m) ¦ fft.fftshift(m) ¦ fft.irfft(v) ¦ fft.rfftfreq(5)
        (ma.masked_invalid(gaps) / [0, 1, 2]).mean() ¦ ma.median(ma.masked_less(m, 1), 0) ¦ np.matrix("1 2; 3 4").I
        Polynomial(v).deriv()(w) ¦ divmod(Polynomial(v) ** 2, [1, 2]) ¦ Chebyshev.fit(t, v, 2).convert(kind=Polynomial)
        chebyshev.chebint(v) ¦ hermite.hermgauss(3) ¦ laguerre.lagmul(v, w) ¦ legendre.legval2d(v, w, m)
        polynomial.polyfromroots(v) ¦ np.savetxt(io.StringIO(), m, "%d %d")""",
    "scipy": """constants.convert_temperature(v, "C", "F") ¦ integrate.simpson(v, x=t**2) ¦ integrate.romb(v)
        integrate.cumulative_trapezoid(m, initial=0) ¦ integrate.fixed_quad(np.cos, 0, 1) ¦ integrate.newton_cotes(3)
        integrate.quad(lambda x: 1 / x, 0, 1, limit=3) ¦ integrate.solve_ivp(lambda t, y: -y, (0, 0.3), v).y
        interpolate.CubicSpline(t, v)(w) ¦ interpolate.CubicSpline(v, t) ¦ interpolate.interp1d(t, v)(w)
        interpolate.PchipInterpolator(t, v)(w) ¦ interpolate.KroghInterpolator(t, v)(w) ¦ linalg.block_diag(m, v)
        linalg.cho_solve(linalg.cho_factor(m), m) ¦ linalg.cholesky(-m) ¦ linalg.circulant(v) ¦ linalg.companion(v)
        linalg.expm(m) ¦ linalg.hadamard(4) ¦ linalg.hankel(v, w) ¦ linalg.invhilbert(3) ¦ linalg.null_space(m[:2])
        linalg.pascal(4) ¦ linalg.polar(m) ¦ linalg.solve_sylvester(m, m, m) ¦ linalg.toeplitz(v)
        ndimage.gaussian_filter(m, 1.0) ¦ ndimage.center_of_mass(m) ¦ ndimage.label(m > 0.6)
        ndimage.sobel(m, output=m) ¦ optimize.rosen_hess(v) ¦ optimize.newton(np.cos, 1.0)
        optimize.newton(np.exp, 1.0, maxiter=3) ¦ optimize.golden(np.cos, brack=(2, 4), tol=0.01)
        optimize.fmin(optimize.rosen, v[:2], xtol=1, ftol=1) ¦ optimize.fixed_point(np.cos, 1.0)
        optimize.fminbound(np.sin, 3, 6, xtol=0.1, disp=3) ¦ signal.butter(3, 0.2) ¦ signal.detrend(v)
        signal.find_peaks(w, height=1) ¦ signal.get_window("hann", 5) ¦ signal.lfilter_zi(v[:2], w[:2])
        signal.savgol_coeffs(5, 2) ¦ signal.sawtooth(v) ¦ signal.tf2zpk(v, w)
        (sparse.csr_array(m) @ sparse.eye_array(3)).toarray() ¦ distance.cosine(v, w) ¦ distance.minkowski(v, w, 3)
        distance.jensenshannon(w, t) ¦ distance.mahalanobis(m[0], m[1], m) ¦ distance.squareform(m) ¦ special.comb(t, 2)
        special.factorial(k, exact=True) ¦ special.logsumexp(m, 0) ¦ special.softmax(v) ¦ special.multigammaln(w + 2, 2)
        special.roots_legendre(3) ¦ stats.norm.logpdf(v, 1, w) ¦ stats.gamma.cdf(w, -1) ¦ stats.poisson.pmf(k, 2)
        stats.rankdata(k) ¦ stats.skew(v) ¦ stats.trim_mean(v, 0.2) ¦ stats.zscore(0 * v)""",
    "standard library": """ast.literal_eval("[1, {2: -3j}]") ¦ ast.unparse(ast.parse("a = [b**-2 for b in c if d]"))
        base64.b32encode(b"tidal") ¦ base64.b85decode(b"bZKN^Yy") ¦ base64.a85encode(b"tidal")
        calendar.monthrange(2024, 13) ¦ calendar.TextCalendar().prmonth(2024, 2)
        collections.Counter(text).most_common(3) ¦ collections.UserList(xs) * 2
        collections.Counter(xs) - collections.Counter([4]) ¦ collections.ChainMap({}, d).pop("a")
        collections.UserDict(d).setdefault("z", xs) ¦ collections.UserString(text).title()[3:]
        collections.namedtuple("Pair", "x y", defaults=[1])(2)._asdict() ¦ colorsys.hls_to_rgb(0.1, 0.4, 0.7)
        colorsys.rgb_to_hsv(0.1, 0.4, 0.7) ¦ configparser.ConfigParser().read_string("[a]\\nb = 1\\nb = 2")
        contextlib.ExitStack().callback(xs.pop) ¦ copy.deepcopy([d, xs, Fraction(1, 3)]) ¦ copy.copy(d)
        dataclasses.asdict(dataclasses.make_dataclass("Record", ["x"])(d)) ¦ Decimal(2).sqrt() ¦ Decimal("1.5").exp()
        Decimal(1) / 0 ¦ format(Decimal("1234.567") * 3 - 1, ",.2f") ¦ difflib.get_close_matches("fix", text.split())
        list(difflib.ndiff(text.split(), text.title().split())) ¦ list(difflib.unified_diff("abcd", "acde"))
        email.utils.parseaddr("A B <a@example.org>") ¦ email.utils.parsedate_tz("Mon, 20 Nov 1995 19:12:08 -0500")
        list(enum.Flag("Side", "LEFT RIGHT")(3)) ¦ fnmatch.translate("*.[!c]?") ¦ Fraction("3.25") ** -2 + 1
        Fraction(3.14159).limit_denominator(100) ¦ round(Fraction(7, 2)) ¦ Fraction(1, 0) ¦ Fraction(1, 3) < 0.5
        sum(map(Fraction, xs)) ¦ Fraction(1, 2) + text ¦ functools.singledispatch(len)(xs) ¦ heapq.nsmallest(3, xs, abs)
        list(heapq.merge([1, 4], [2, 3], xs)) ¦ list(graphlib.TopologicalSorter({1: [2], 2: [3]}).static_order())
        graphlib.TopologicalSorter({1: [2], 2: [1]}).prepare() ¦ html.escape(text) ¦ html.unescape("&lt;&#x41;&amp")
        list(ipaddress.ip_network("192.0.2.0/30").subnets()) ¦ ipaddress.ip_address("2001:db8::1").exploded
        json.dumps(d, indent=1, sort_keys=True) ¦ json.dumps(v) ¦ json.loads("[1, 2") ¦ os.path.relpath("/a/b", "/a/c")
        os.path.commonpath(["a/b", "a/c"]) ¦ pathlib.PureWindowsPath("c:/a/b.txt").with_suffix(".py").parts
        pprint.pprint([d, text], width=20) ¦ rng.shuffle(xs) ¦ rng.sample(xs, 3) ¦ rng.choices(xs, xs, k=3)
        rng.gauss() ¦ rng.betavariate(0.5, 2) ¦ rng.randrange(5, 1) ¦ rng.vonmisesvariate(1, 2)
        re._parser.parse("(a|b+)[^c]{2,}") ¦ reprlib.repr([d] * 9) ¦ shlex.split(text) ¦ shlex.split(text[:-3])
        shlex.join(text.split()) ¦ statistics.correlation(xs, xs[::-1]) ¦ statistics.fmean(xs, xs)
        statistics.geometric_mean(xs) ¦ statistics.harmonic_mean(xs) ¦ statistics.linear_regression(xs, range(6))
        statistics.mean([]) ¦ statistics.median_grouped(xs) ¦ statistics.multimode(xs) ¦ statistics.quantiles(xs)
        statistics.stdev(xs) ¦ (statistics.NormalDist(1, 2) * 2).overlap(statistics.NormalDist())
        string.capwords(text) ¦ string.Formatter().format("{0[b][1]!r:>{1}}", d, 9)
        string.Template("$a and $z").substitute(d) ¦ textwrap.fill(text, 12) ¦ textwrap.dedent("  a\\n   b")
        textwrap.indent(text, "> ") ¦ textwrap.shorten(text, 20) ¦ urllib.parse.parse_qs("a=1&a=%20&b")
        urllib.parse.urlencode(d, True) ¦ urllib.parse.urljoin("/a/b/c", "../d?e")
        uuid.uuid5(uuid.NAMESPACE_OID, text).fields""",
}
# fmt: on
CALLS = {library: re.split(r" ¦ |\n +", text) for library, text in _CALLS.items()}


def compare(texts, folder):
    """Gives, for each dialect, the number of the libraries' functions that ran converted."""
    path, convert, converted = Path(folder, "calls.py"), Dialect.converted, {}
    bodies = [f"def call{i}():{ARGUMENTS}    return {text}, {CHANGEABLE}\n" for i, text in enumerate(texts)]
    module = loaded(path, IMPORTS + "".join(bodies))

    def counting(dialect, function):
        if (copy := convert(dialect, function)) is not None and function.__code__.co_filename != str(path):
            converted.setdefault(dialect, set()).add(function.__code__)
        return copy

    # An installed function would run as it is, since no traced value can reach it here.
    nothing_is_installed = mock.patch.object(calls, "is_installed", lambda file: False)
    with nothing_is_installed, mock.patch.object(Dialect, "converted", counting):
        for i, text in enumerate(texts):
            expected = outcome(function := getattr(module, f"call{i}"))
            assert not expected[0].startswith(("NameError", "AttributeError")), f"{text} is misspelt: {expected}"
            for dialect in DIALECTS:
                assert (found := outcome(function, dialect)) == expected, f"{text} gives {found}, not {expected}"
    return list(map(len, converted.values()))


if __name__ == "__main__":
    for library, texts in CALLS.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"{library}: {len(texts)} calls agree, through {min(compare(texts, folder))} converted functions")
