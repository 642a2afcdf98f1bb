import numpy as np
import pytest
from scipy import ndimage

import tidu
from tests.tidu._scipy.comparing import X, agrees, each
from tests.tidu._scipy.values import drawn, same_values

MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-constant", "grid-wrap"]
IMAGE = drawn(5, 6)
LABELS = np.array([1, 1, 2, 2, 0, 2])


def image(x):
    return np.sin(IMAGE * x)


CALLS = [
    lambda x: (ndimage.convolve(image(x), x.reshape(2, 3)), ndimage.correlate(IMAGE, x, mode="wrap", axes=0)),
    lambda x: (ndimage.convolve1d(IMAGE, x, 0), ndimage.correlate1d(x, [1, 2j], mode="constant", cval=x[0])),
    lambda x: (ndimage.gaussian_filter(image(x), x[:2], (0, 1), radius=2), ndimage.gaussian_filter1d(x, 1)),
    lambda x: (ndimage.uniform_filter(image(x), (2, 3)), ndimage.uniform_filter1d(x, 3), ndimage.laplace(image(x))),
    lambda x: (ndimage.sobel(image(x)), ndimage.prewitt(x), ndimage.gaussian_laplace(x, 1)),
    lambda x: ndimage.gaussian_gradient_magnitude(image(x), 0.7),
    lambda x: (ndimage.median_filter(image(x), 3), ndimage.rank_filter(x, 1, 4), ndimage.percentile_filter(x, 70, 3)),
    lambda x: (ndimage.maximum_filter(image(x), 2), ndimage.minimum_filter(image(x), footprint=np.eye(3))),
    lambda x: (ndimage.maximum_filter1d(x, 3), ndimage.minimum_filter1d(x, 2)),
    lambda x: ndimage.map_coordinates(image(x), 5 * x.reshape(2, 3), cval=x[0]),
    lambda x: ndimage.shift(np.tile(x, 6), x[0], mode="nearest"),
    lambda x: (ndimage.spline_filter(image(x)), ndimage.spline_filter1d(x, 2), ndimage.zoom(image(x), 1.5)),
    lambda x: ndimage.affine_transform(IMAGE, x.reshape(2, 3) * np.sqrt(2), order=1, mode="mirror"),
    lambda x: ndimage.rotate(image(x), 20 * x[0], reshape=False, order=2),
    lambda x: (ndimage.center_of_mass(image(x)), ndimage.sum_labels(x, LABELS, [1, 2]), ndimage.mean(x, LABELS, 2)),
]


@each(CALLS)
def test_a_call_agrees_with_scipy(call):
    agrees(call)


@pytest.mark.parametrize("mode", MODES)
def test_filters_extend_the_input_as_scipy_does(mode):
    def results(x, w):
        how = {"mode": mode, "cval": 0.4}
        return (
            [f(x, w, origin=(-1, 1), **how) for f in (ndimage.correlate, ndimage.convolve)],
            [f(x, w.ravel(), 0, origin=2, **how) for f in (ndimage.correlate1d, ndimage.convolve1d)],
            [f(x, 4, origin=-1, **how) for f in (ndimage.uniform_filter, ndimage.median_filter)],
        )

    same_values(results, IMAGE, drawn(2, 6))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("n", [1, 4, 60])
def test_splines_of_every_order_extend_the_input_as_scipys_do(mode, n):
    def results(x, at):
        return [ndimage.map_coordinates(x, [at], None, k, mode, 0.7, p) for k in range(6) for p in (True, False)]

    same_values(results, drawn(n), np.r_[n * drawn(30), np.arange(-2 * n - 15, 2 * n + 15, 0.5)])


@pytest.mark.parametrize("mode", ["constant", "reflect", "grid-constant"])
def test_positions_are_rounded_as_scipy_rounds_them(mode):
    def results(x):
        how = {"order": 0, "mode": mode, "cval": 0.3}
        return (
            [ndimage.shift(x, (0.5, -1), **how), ndimage.zoom(x, (0.2, 2.3), **how), ndimage.rotate(x, 90, **how)],
            [
                ndimage.affine_transform(x, [0.3, 0.7], 0.1, (14, 9), **how),
                ndimage.zoom(x, 2, grid_mode=True, mode="mirror"),
            ],
        )

    same_values(results, IMAGE)


def test_the_slope_at_the_last_pixel_is_that_before_it():
    slopes = tidu.grad(lambda at: ndimage.map_coordinates(X, [at], order=1).sum())(np.array([0.0, 5.0]))
    np.testing.assert_allclose(slopes, np.diff(X)[[0, -1]])


def test_a_zero_weight_hides_a_nan():
    same_values(lambda x: ndimage.convolve(x, [[0, 1, 0], [1, 1, 1], [0, 1, 0]]), np.where(IMAGE > 1, np.nan, IMAGE))


def test_output_is_an_array_to_write_to_or_a_dtype():
    def written(x):
        out, x = np.zeros(6), x.copy()
        assert ndimage.shift(x, 0.3, out) is out
        ndimage.uniform_filter(x, 3, output=x)
        return out, x

    agrees(written)
    same_values(lambda x: (ndimage.sobel(x), ndimage.zoom(x, 2, np.float64)), X.astype(np.float32), tolerance=1e-6)


def test_whole_numbers_are_scipys_to_the_last_unit():
    def results(x):
        return ndimage.gaussian_filter(x, 1.3), ndimage.sobel(x), ndimage.rotate(x, 20), ndimage.uniform_filter(x)

    pixels = np.where(drawn(12, 12) > 1.5, 0, 255).astype(np.uint8)
    for ours, theirs in zip(tidu.jit(results)(pixels), results(pixels)):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_traced_sigma_needs_a_radius_only_where_its_value_is_hidden():
    agrees(lambda x: ndimage.gaussian_filter(IMAGE, 2 * x[0]), compiles=False)
    with pytest.raises(tidu.TraceError, match=r"gaussian_filter.*radius"):
        tidu.jit(lambda sigma: ndimage.gaussian_filter(IMAGE, sigma))(1.0)
    np.testing.assert_array_equal(tidu.jit(lambda sigma: ndimage.gaussian_filter(IMAGE, sigma, radius=2))(0.0), IMAGE)


def test_a_chamfer_distance_is_refused_for_a_traced_image_and_works_on_its_mask():
    image = np.maximum(IMAGE - IMAGE.mean(), 0)
    for transform in (tidu.grad, tidu.jit):
        with pytest.raises(tidu.TraceError, match=r"distance_transform_cdt.*mask"):
            transform(lambda x: np.sum(x * ndimage.distance_transform_cdt(x)))(image)
    gradient = tidu.grad(lambda x: np.sum(x * ndimage.distance_transform_cdt(x != 0)))(image)
    np.testing.assert_array_equal(gradient, ndimage.distance_transform_cdt(image))


@pytest.mark.parametrize("mistake", [{"mode": "edge"}, {"origin": 2}, {"output": np.zeros(5)}])
def test_a_mistaken_argument_raises(mistake):
    with pytest.raises(tidu.ShapeError):
        tidu.grad(lambda x: ndimage.convolve(x, X[:3], **mistake).sum())(X)
