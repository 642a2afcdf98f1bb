import numpy as np
import pytest
from scipy import interpolate

import tidu
from tests.tidu._scipy.comparing import X, agrees, each
from tests.tidu._scipy.values import drawn, same_values

T = np.array([0.0, 0.15, 0.4, 0.55, 0.85, 1.0])
Y = np.array([0.3, 1.1, 2.0, 1.2, 3.1, 2.2])
Q = np.array([0.1, 0.48, 0.93])
Z = np.sin(np.outer(3 * T + 1, 2 * T + 1))
KNOTS = np.array([0, 0, 0, 0.3, 0.5, 0.75, 1, 1, 1])
SITES = np.stack([T, Y / 3], axis=1)


def moved(x):
    return T + 0.05 * x


def closed(x):
    return np.append(x[:-1], x[0])


def pairs(x):
    return x.reshape(3, 2)


CALLS = [
    lambda x: interpolate.CubicSpline(moved(x), x)(x),
    lambda x: interpolate.CubicSpline(T, np.outer(Q, x), axis=1, bc_type=("natural", (1, x[:3])))(pairs(x), 1),
    lambda x: interpolate.CubicSpline(T, closed(x), bc_type="periodic").integrate(-3 * x[0], 4 * x[1]),
    lambda x: interpolate.CubicHermiteSpline(T, x, x**2).antiderivative(2).derivative()(2 * x),
    lambda x: interpolate.PchipInterpolator(moved(x), np.cumsum(x - 0.3))(x),
    lambda x: interpolate.Akima1DInterpolator(T, x + Y, method="makima")(x),
    lambda x: interpolate.PPoly(pairs(x), [1, x[0], 0])(x),
    lambda x: interpolate.BSpline(KNOTS * (1 + x[0]), x, 2).derivative().antiderivative()(x),
    lambda x: interpolate.make_interp_spline(moved(x), x, bc_type=([(1, x[0])], "natural"))(x, 1),
    lambda x: interpolate.make_interp_spline(T, closed(x), bc_type="periodic").integrate(-x[0], 4 * x[1]),
    lambda x: interpolate.make_lsq_spline(T, x, [0, 0, x[1], 1, 1], k=1, w=x)(Q),
    lambda x: interpolate.splev(2 * x, interpolate.splrep(T, x, k=2), ext=3),
    lambda x: interpolate.splint(x[0], 2, interpolate.splrep(T, Y)),
    lambda x: interpolate.UnivariateSpline(T, x, s=0).derivative()(Q),
    lambda x: interpolate.InterpolatedUnivariateSpline(moved(x), Y, k=1).integral(0.2, x[1]),
    lambda x: interpolate.interp1d(moved(x)[::-1], x, bounds_error=False, fill_value=(0, x[0]))(2 * x),
    lambda x: interpolate.interp1d(T, x, "cubic")(x),
    lambda x: interpolate.RegularGridInterpolator((moved(x)[::-1], T), np.outer(x, x))(pairs(x)),
    lambda x: interpolate.interpn((T, T), np.outer(x, Y), (x, 2 * x), "nearest", False, x[0]),
    lambda x: interpolate.RectBivariateSpline(T, T, np.outer(x, x), ky=2).ev(x, Q[1], dx=1),
    lambda x: interpolate.NdBSpline((KNOTS, KNOTS), Z, 2)(pairs(x)),
    lambda x: interpolate.RBFInterpolator(SITES + 0.1 * x[:, None], x)(pairs(x)),
    lambda x: interpolate.griddata(SITES + 0.1 * x[:, None], x, pairs(x), fill_value=x[0]),
    lambda x: interpolate.splev(Q, interpolate.splprep([x, Y], k=2, s=0)[0]),
    lambda x: (interpolate.BarycentricInterpolator(X, x, rng=0)(x), interpolate.BPoly(pairs(x), [0, 0.5, 1])(x)),
    lambda x: (interpolate.KroghInterpolator(T[:3], x[:3])(x), interpolate.pchip_interpolate(T, Y, x)),
]
MADE_OUTSIDE = [
    interpolate.CubicSpline(T, Y),
    interpolate.make_interp_spline(T, Y),
    interpolate.UnivariateSpline(T, Y, s=0.5),
    interpolate.interp1d(T, Y, "quadratic"),
    interpolate.RegularGridInterpolator([T], Y, "cubic"),
]


@each(CALLS)
def test_a_call_agrees_with_scipy(call):
    agrees(call)


@pytest.mark.parametrize("curve", MADE_OUTSIDE, ids=lambda curve: type(curve).__name__)
def test_an_object_made_outside_takes_traced_points(curve):
    agrees(lambda x: curve(x))


def test_a_spline_is_made_and_called_in_a_compiled_loop():
    def total(y):
        x = 0.0
        for _ in range(200):
            x = 0.1 * MADE_OUTSIDE[0](x) + 0.1 * interpolate.make_interp_spline(T, y * (1 + x))(x)
        return x

    compiled = tidu.jit(total)
    assert np.isclose(compiled(Y), total(Y))
    assert len(compiled.plan(Y).graph.nodes) < 200


EVERYWHERE = np.r_[T, Q, -1.3, 2.6, np.nan]


@pytest.mark.parametrize("bc_type", ["not-a-knot", "natural", "clamped", "periodic"])
@pytest.mark.parametrize("make", [interpolate.CubicSpline, interpolate.make_interp_spline])
def test_a_spline_is_continued_as_scipys_is(make, bc_type):
    def results(t, y, at):
        spline = make(t, y, bc_type=bc_type, axis=1)
        values = [spline(at, nu, how) for nu in (0, 2) for how in (None, False, "periodic")]
        return values, spline(at[0]), [spline.integrate(1.7, -0.4, how) for how in (True, False, "periodic")]

    same_values(results, T, np.stack([closed(X), closed(Y)]), EVERYWHERE)


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5])
def test_the_knots_of_every_degree_are_scipys(k):
    def results(t, y):
        splines = [interpolate.make_interp_spline(t, y, k, bc_type=bc_type) for bc_type in (None, "periodic")]
        fitpacks = interpolate.InterpolatedUnivariateSpline(t, y, k=k)
        return [(spline.t, spline.c) for spline in splines], fitpacks.get_knots(), fitpacks.get_coeffs()

    same_values(results, np.cumsum(1 + 0.2 * drawn(14)), closed(drawn(14)))


def test_fitpacks_splines_are_continued_as_scipys_are():
    tck, surface = interpolate.splrep(T, Y), interpolate.RectBivariateSpline(T, T, Z)
    at = np.sort(EVERYWHERE[:-1])
    same_values(lambda at: [interpolate.splev(at, tck, nu, ext) for nu in (0, 1) for ext in (0, 1, 3)], at)
    same_values(lambda at: (surface(at, at, 1), surface(at[0], at[1]), surface.ev(at[3], at[4])), at)


@pytest.mark.parametrize("method", ["linear", "nearest", "cubic_legacy"])
@pytest.mark.parametrize("fill_value", [None, 2.0])
def test_a_grid_takes_points_in_every_form(method, fill_value):
    def results(values, at):
        grid = interpolate.RegularGridInterpolator((T[::-1], T), values, method, False, fill_value)
        return grid(at), grid(at[0]), grid((at[0, 0], at[0, 1])), grid((at[:, :1], at[:2, 1])), grid.values

    same_values(results, drawn(6, 6, 2), np.r_[drawn(4, 2), [[0, 1], [0.4, 0.5]]])


@pytest.mark.parametrize("kernel", ["linear", "cubic", "quintic", "multiquadric", "inverse_quadratic", "gaussian"])
def test_radial_kernels_are_scipys(kernel):
    def result(sites, d, epsilon):
        return interpolate.RBFInterpolator(sites, d, None, 0.1, kernel, epsilon)(np.r_[sites, SITES])

    same_values(result, drawn(9, 2), drawn(9, 3), 1.3)


@each(
    [
        lambda x: interpolate.CubicSpline(x, Y)(Q),
        lambda x: interpolate.make_interp_spline(x, Y)(Q),
        lambda x: interpolate.interp1d(T, Y)(2 * x),
        lambda x: interpolate.interpn([T], Y, 2 * x),
        lambda x: interpolate.splev(2 * x, interpolate.splrep(T, Y), ext=2),
    ]
)
def test_compiled_code_raises_for_points_out_of_order_or_out_of_bounds(call):
    with pytest.raises(ValueError, match=r"increasing|range|outside"):
        tidu.jit(call)(X)


@each(
    [
        lambda x: interpolate.UnivariateSpline(T, x),
        lambda x: interpolate.splrep(T, x, w=Y),
        lambda x: interpolate.RectBivariateSpline(T, T, Z * x, s=1),
        lambda x: interpolate.make_splrep(T, x),
        lambda x: interpolate.make_smoothing_spline(T, x),
        lambda x: interpolate.RBFInterpolator(SITES, x, neighbors=4),
        lambda x: interpolate.FloaterHormannInterpolator(T, Y)(x),
    ]
)
def test_what_is_not_supported_is_refused_by_name(call):
    with pytest.raises(tidu.TraceError, match=r"scipy\.interpolate\.[A-Za-z_]+ does not"):
        tidu.jvp(call, (X,), (X,))
