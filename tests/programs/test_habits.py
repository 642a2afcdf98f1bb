"""Habits of NumPy's users that a tracer could easily get wrong in silence."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tidu
import tidu.numpy as np

X = numpy.array([0.7, -1.3, 2.1, 0.4])


def masked_updates(x):
    y = x.copy()
    y[y > 0] += 2
    y[y < 0] *= x[0]
    y[y > 0] = np.log(y[y > 0]) / x[2] + x[y > 0]
    return y @ x


def masked_rows(x):
    rows, keep = np.outer(x, x + 1), x > 0
    rows[keep] /= np.linalg.norm(rows[keep], axis=1, keepdims=True)
    rows[keep, 1:3] -= x[keep][:, None] * x[:2]
    picked = rows[keep]
    column = picked[:, 0]
    column **= 2
    return (picked @ x).sum() + picked.mean(axis=0) @ x + rows.sum()


def masked_statistics(x):
    table = np.outer(x, x)
    positive = table[table > 0]
    spread = np.sqrt(positive).std(ddof=1) + np.where(positive > 1, x[0], positive).prod() + positive.max(initial=0)
    return spread + np.clip(x[0] * positive, 0.2, None).sum() / positive.size + np.any(positive == 7)


def masked_products(x):
    a, b = x[x > 0], np.sin(x)[x > 0]
    same = a.conj()
    same += 1
    return a @ b + a.dot(a) * np.linalg.norm(b) / np.count_nonzero(a)


@pytest.mark.parametrize("f", [masked_updates, masked_rows, masked_statistics, masked_products])
def test_work_on_what_a_mask_picks_is_the_same_when_the_mask_is_not_known(f):
    points = numpy.stack([X, -X])
    assert_allclose(tidu.vmap(f)(points), [f(x) for x in points])
    assert_allclose(tidu.jit(tidu.vmap(tidu.grad(f)))(points), [tidu.grad(f)(x) for x in points])
    assert_allclose(tidu.jit(tidu.hessian(f), backend=tidu.Backend.REFERENCE)(X), tidu.hessian(f)(X), atol=1e-12)


def test_a_mask_that_is_not_known_works_for_every_size():
    compiled = tidu.jit(lambda x: (x[x > 0] * x[x > 0]).sum(), shapes=["n"])
    assert [compiled(X[:n]) for n in (0, 1, 4)] == pytest.approx([0, 0.49, 5.06])


def assign(x, index, data):
    x = x.copy()
    x[index] = data
    return x


@pytest.mark.parametrize("transform", [tidu.jit, lambda f: lambda x: tidu.vmap(f)(x[None])], ids=["jit", "vmap"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[x > 0],
        lambda x: x[x > 0][0],
        lambda x: len(x[x > 0]),
        lambda x: x[x > 0].shape,
        lambda x: x[x > 0].max(),
        lambda x: x[x > 0].cumsum().sum(),
        lambda x: np.median(x[x > 0]),
        lambda x: (x[x > 0] + x[x < 1]).sum(),
        lambda x: (x[x > 0] + x).sum(),
        lambda x: (x[:3] * x[x > 0]).sum(),
        lambda x: (x[x > 0][:, None] * x[x > 0]).sum(),
        lambda x: x[x > 0] @ x[:3],
        lambda x: np.concatenate([x, x[x > 0]]),
        lambda x: np.array([x[x > 0]]),
        lambda x: assign(x, x < 1, x[x > 0]),
        lambda x: assign(x, slice(3), x[x > 0]),
        lambda x: x.copy().__iadd__(x[x > -9]),
    ],
)
def test_what_depends_on_the_count_or_order_of_the_picked_entries_is_refused(transform, f):
    with pytest.raises(tidu.TraceError, match="mask picks"):
        transform(f)(X)


def test_a_plain_array_made_of_a_known_one_shows_later_writes_or_the_write_raises():
    def f(x, written):
        y = np.zeros(5)
        plain = numpy.asarray(y[1:])
        y[1] = written(x)
        return x @ plain

    assert tidu.grad(f)(X, lambda x: 3.0).tolist() == [3, 0, 0, 0]
    with pytest.raises(tidu.TraceError, match="still in use"):
        tidu.grad(f)(X, lambda x: x[0])


@pytest.mark.parametrize("pair", [numpy.broadcast_arrays, numpy.atleast_1d])
def test_a_plain_array_that_comes_back_beside_a_traced_one_is_still_itself(pair):
    def f(x):
        plain = numpy.ones(4)
        same, _ = pair(plain, x)
        plain[0] = 5
        return x @ same

    assert tidu.grad(f)(X).tolist() == [5, 1, 1, 1]


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("generator", [numpy.random.default_rng, numpy.random.RandomState])
def test_shuffling_is_right_and_is_refused_for_rows_where_it_is_not_followed(generator):
    def f(x):
        y = x.copy()
        generator(0).shuffle(y)
        return y

    assert_array_equal(tidu.jit(f)(X), f(X))
    assert_array_equal(tidu.jit(f)(numpy.outer(X, X)), f(numpy.outer(X, X)))
    with pytest.raises(tidu.TraceError, match="permutation"):
        tidu.jit(tidu.as_is(f))(numpy.outer(X, X))


@pytest.mark.parametrize("a", [True, 2, -0.5])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: (a > 0) - (a < 0),
        lambda a: (a != 0) + (a == a) + True,
        lambda a: -((a > 0) & (a < 9)),
        lambda a: a + a,
        lambda a: 1 - a,
        lambda a: round(a * 1.5),
    ],
)
def test_python_scalars_keep_pythons_arithmetic(f, a):
    def scaled(a):
        return numpy.ones(2, numpy.float32) * f(a)

    assert_array_equal(tidu.jit(scaled, backend=tidu.Backend.REFERENCE)(a), scaled(a), strict=True)


def test_an_integer_too_large_for_int64_keeps_its_value():
    compiled = tidu.jit(lambda a: a + 1)
    assert [compiled(a) for a in (3, 3, 2**63, 2**63, 2**63, -3)] == [4, 4, *[2**63 + 1] * 3, -2]


MODES = [tidu.jacfwd, tidu.jacrev]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
def test_the_curvature_of_a_function_of_a_norm_at_the_origin_is_right_or_not_finite(outer, inner):
    def hessian(f):
        return outer(inner(lambda x: f(np.linalg.norm(x))))(numpy.zeros(2))

    for f in (lambda r: -2 * np.cos(r), lambda r: 4 * (r / 2) ** 2):
        diagonal = hessian(f).diagonal()
        assert numpy.all((diagonal == 2) | ~numpy.isfinite(diagonal))


@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
@pytest.mark.parametrize(
    "length",
    [np.linalg.norm, np.abs, lambda x: abs(x[0] + 1j * x[1]), lambda x: np.hypot(*x), lambda x: np.std([x, -x], 0)],
)
def test_the_square_of_a_length_has_its_curvature_at_the_origin(outer, inner, length):
    for square in (np.square, lambda r: r**2, lambda r: r * r, lambda r: np.power(r, 2)):
        hessian = outer(inner(lambda x, square=square: np.sum(square(length(x)))))
        assert_array_equal(hessian(numpy.zeros(2)), 2 * numpy.eye(2))


@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
def test_the_distance_of_a_point_from_itself_adds_no_curvature(outer, inner):
    def energy(x):
        return np.cos(np.linalg.norm(x[:, None] - x, axis=-1)).sum()

    points = X.reshape(2, 2)
    assert_allclose(
        outer(inner(energy))(points), tidu.hessian(lambda x: 2 * np.cos(np.linalg.norm(x[0] - x[1])))(points)
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("mode", ["full", "same"])
def test_a_tap_that_is_not_finite_does_not_reach_the_padding(mode):
    taps = numpy.array([1, 2, numpy.inf])
    assert_allclose(tidu.jit(lambda x: np.convolve(x, taps, mode))(X), numpy.convolve(X, taps, mode))
    assert_allclose(tidu.vjp(lambda v: np.convolve(X, v, mode), taps)[0], numpy.convolve(X, taps, mode))


@pytest.mark.parametrize(
    "f", [lambda x: np.polyfit(np.arange(x.size), x, 1), lambda x: np.fft.fftfreq(x.size, x[0]), np.squeeze]
)
def test_fits_and_frequencies_take_a_symbolic_length(f):
    compiled = tidu.jit(f, shapes=["n"], backend=tidu.Backend.REFERENCE)
    for n in (3, 4):
        assert_allclose(compiled(X[:n]), f(X[:n]))


def test_the_spacing_of_frequencies_has_a_slope():
    assert_allclose(tidu.jacfwd(lambda d: np.fft.rfftfreq(5, d))(1.0), -numpy.fft.rfftfreq(5))


def test_squeeze_refuses_a_symbolic_size_that_turns_out_to_be_one():
    with pytest.raises(tidu.ShapeError, match="at least 2"):
        tidu.jit(np.squeeze, shapes=["n"])(X[:1])
