import math

import numpy as np
import pytest

import tidu
from tidu import ShapeError, TraceError

X = np.arange(1.0, 7.0).reshape(2, 3)


def _assign(target, index, value):
    target[index] = value


REFUSED = [
    (ShapeError, "3 is not 2", lambda x: x + x.T),
    (ShapeError, "3 is not 2", lambda x: np.dot(x, x)),
    (ShapeError, "cannot reshape", lambda x: x.reshape(4, -1)),
    (ShapeError, "cannot join", lambda x: np.concatenate([x, x.T])),
    (ShapeError, "cannot stack", lambda x: np.stack([x, x.T])),
    (ShapeError, "cannot contract", lambda x: np.tensordot(x, x, 1)),
    (ShapeError, "both 3 and 2", lambda x: np.einsum("ij,jk", x, x)),
    (ShapeError, "does not fit", lambda x: np.einsum("i", x)),
    (ShapeError, "distinct axes", lambda x: np.einsum("ij->ik", x)),
    (ShapeError, "out of bounds", lambda x: np.flip(x, 2)),
    (ShapeError, "repeated axis", lambda x: x.transpose(0, 0)),
    (ShapeError, "equal sections", lambda x: np.split(x, 2, 1)),
    (ShapeError, "negative", lambda x: np.pad(x, -1)),
    (ShapeError, "does not take", lambda x: np.pad(x, 1, "edge", constant_values=1)),
    (ShapeError, "broadcast", lambda x: np.pad(x, [(1, 1)] * 3)),
    (ShapeError, "cannot broadcast", lambda x: _assign(x.copy(), 0, x[:, 0])),
    (ShapeError, "does not fit", lambda x: np.sum(x, 0, out=x.copy())),
    (ShapeError, "copy=False", lambda x: x.copy().T.reshape(6, copy=False)),
    (ShapeError, "no identity", lambda x: np.maximum.reduce(x[:0])),
    (IndexError, "out of bounds", lambda x: x[2]),
    (IndexError, "out of bounds", lambda x: np.take(x, [6])),
    (IndexError, "must be an integer", lambda x: x[x]),
    (TraceError, "a branch", tidu.as_is(lambda x: 1 if x[0, 0] > 0 else 0)),
    (TraceError, "read-only", lambda x: _assign(x.copy().diagonal(), 0, 1)),
    (TraceError, "np.where", lambda x: x[x > 2]),
    (TraceError, "np.where", lambda x: _assign(x.copy(), x > 2, [1, 2, 3, 4])),
    (TraceError, "cannot store", lambda x: x.astype(int).__iadd__(x)),
    (TraceError, "casting='safe'", lambda x: x.astype(int, casting="safe")),
    (TraceError, "imaginary", lambda x: _assign(x.copy(), 0, 1j * x[0])),
    (TraceError, "layout", lambda x: x.ravel("K")),
    (TraceError, "does not support", lambda x: np.matmul(x, x, axes=[(0, 1), (1, 0), (0, 1)])),
    (TraceError, "modes", lambda x: np.pad(x, 1, lambda *_: None)),
    (TraceError, "elementwise", lambda x: np.piecewise(x, [x > 2], [np.cumsum])),
    (TraceError, "does not work on traced arrays", lambda x: np.min_scalar_type(x)),
    (TraceError, "does not work on traced arrays", lambda x: np.frompyfunc(abs, 1, 1)(x)),
    (TraceError, "bits", lambda x: x.view(np.int64)),
    (TraceError, "no memory", lambda x: x.tobytes()),
]


@pytest.mark.parametrize(("kind", "words", "function"), REFUSED)
def test_bad_input_is_refused_with_the_users_line(kind, words, function):
    x = X.copy()
    with pytest.raises(kind, match=words) as caught:
        tidu.jit(function)(x)
    assert "test_bad_input.py:" in str(caught.value)
    np.testing.assert_array_equal(x, X)


UNFOLLOWED = [
    lambda x: math.exp(x[0, 0]),
    lambda x: np.array([x, x]),
    lambda x: np.asarray(x),
    lambda x: _assign(np.zeros(2), 0, x[0, 0]),
    lambda x: _assign(np.zeros((2, 3)), ..., x),
    lambda x: np.exp(x, out=np.zeros((2, 3))),
    lambda x: np.add.at(np.zeros(3), [0], x[0, 0]),
    lambda x: np.copyto(np.zeros((2, 3)), x),
    lambda x: tidu.numpy.fill_diagonal(np.zeros((2, 2)), x[0, 0]),
    lambda x: np.ones(2).dot(x),
]


@pytest.mark.parametrize("function", UNFOLLOWED)
def test_what_numpy_does_not_dispatch_works_if_followed_and_else_points_to_the_stand_in(function):
    np.testing.assert_allclose(tidu.jit(lambda x: (function(x), x)[1])(X), X)
    with pytest.raises(TraceError, match=r"(?s)import tidu.numpy as np.*test_bad_input.py:"):
        tidu.jit(tidu.as_is(function))(X)


@pytest.mark.parametrize(
    "transform", [tidu.vmap, tidu.grad, lambda f: tidu.jit(tidu.grad(f)), lambda f: tidu.grad(tidu.jit(f))]
)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: _assign(x.T, 0, 1),
        lambda x: np.fill_diagonal(x, 0),
        lambda x: x.sort(),
    ],
)
def test_an_argument_is_read_only_under_all_but_jit(function, transform):
    x = np.stack([X, X]) if transform is tidu.vmap else X.copy()
    with pytest.raises(TraceError, match=r"(?s)x.copy\(\).*test_bad_input.py:"):
        transform(function)(x)
    assert (x == X).all()


@pytest.mark.parametrize("convert", [float, complex, np.float64, np.asarray, hash])
def test_no_conversion_drops_a_derivative(convert):
    with pytest.raises(TraceError, match="would drop the derivative"):
        tidu.grad(tidu.as_is(lambda x: x * np.real(convert(x))))(1.0)


def test_an_array_kept_past_its_transform_cannot_be_used():
    kept = []
    tidu.grad(lambda x: kept.append(x) or x)(1.0)
    with pytest.raises(TraceError, match="has finished"):
        np.stack([kept[0], 1.0])


@pytest.mark.parametrize(
    "function",
    [lambda i: np.choose(i, [1, 2]), lambda i: np.unravel_index(i, (1, 2)), lambda i: tidu.numpy.take(X[:, 0], i * 3)],
)
@pytest.mark.parametrize("index", [-1, 2])
def test_a_traced_index_out_of_range_raises_when_it_is_computed(function, index):
    with pytest.raises(IndexError):
        tidu.jit(function)(np.array([index]))


def test_a_cast_that_drops_the_imaginary_part_warns_as_numpy_does():
    with pytest.warns(np.exceptions.ComplexWarning):
        assert tidu.grad(lambda x: (x * (2 + 3j)).astype(float))(1.0) == 2
