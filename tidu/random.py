"""Random numbers that are pure functions of a key.

A key is a pair of uint32. The same key gives the same draws with and without `jit`, on every backend and under
`vmap`, so use each key once, and `split` it to get more. Draws that need a logarithm, such as `exponential` and
`gamma`, may differ in their last digits.

>>> first, second = split(key(0))
>>> bool(normal(first) == normal(first)), bool(normal(first) == normal(second))
(True, False)
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from tidu._tracing.array.operands import holds_traced
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.scalars import require
from tidu._tracing.surface.moments import certainly
from tidu._tracing.surface.threefry import blocks, threefry
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives.conversion import stop_gradient
from tidu_rules.primitives.sources import iota
from tidu_rules.sizes import Shape, Size, element_count, same
from tidu_rules.types import ArrayType, broadcast_shapes

__all__ = [
    "bernoulli",
    "beta",
    "categorical",
    "choice",
    "exponential",
    "fold_in",
    "gamma",
    "key",
    "multivariate_normal",
    "normal",
    "permutation",
    "poisson",
    "randint",
    "split",
    "truncated_normal",
    "uniform",
]

_LOW_WORD = 0xFFFFFFFF

# The numerator and denominator of ndtri(p) / (2 p - 1) in t = (4 p (1 - p)) ** (-1 / 16) - 1, lowest power first. They
# are the minimax fit, by Lawson's iteration, for p from 2**-53 to a half.
# fmt: off
_QUANTILE = (
    (1.2533141373155003, 17.609588657792884, 122.55173432036334, 562.0933761373282, 1872.604779274866,
     4717.102245381891, 9128.425217195938, 13567.423985504778, 15267.45141405797, 12654.958748839057, 7382.322860140985,
     2639.977300965981, 481.23871147683536, 37.58208493833648, 1.006039582751288, 0.00559369313113709),
    (1.0, 9.861628707355994, 55.2320366244458, 217.6163860606981, 630.8168705876257, 1414.982930833217,
     2440.7326841229765, 3245.1432690856577, 3251.8876993663807, 2393.940929054978, 1209.3313378881485,
     365.18217993884565, 56.12045657992807, 3.725457106321252, 0.0846833837085421, 0.00038412936611692154),
)
# fmt: on


def key(seed: Any) -> Any:
    """The key for an integer seed of up to 64 bits.

    >>> key(7)
    array([0, 7], dtype=uint32)
    """
    return np.concatenate(_words(seed, "a seed"))


def split(key: Any, num: Any = 2) -> Any:
    """`num` independent keys, which may be a shape.

    >>> split(key(0), 3).shape
    (3, 2)
    """
    shape = _shape(num)
    return np.reshape(np.stack(blocks(_checked(key), element_count(shape)), -1), (*shape, 2))


def fold_in(key: Any, data: Any) -> Any:
    """A new key for each integer `data`, such as the number of a step. It is that entry of `split(key, n)`.

    >>> fold_in(key(0), 2).tolist() == split(key(0), 3)[2].tolist()
    True
    """
    return np.concatenate(threefry(_checked(key), *_words(data, "what is folded in")))


def uniform(key: Any, shape: Any = (), dtype: DTypeLike = np.float64, minval: Any = 0.0, maxval: Any = 1.0) -> Any:
    """Floats from `minval` up to `maxval`, differentiable in both.

    >>> uniform(key(0), (2,)).round(3)
    array([0.418, 0.216])
    """
    shape, dtype = _shape(shape), _dtype(dtype, "f", "uniform")
    low, high = (_fitted(bound, shape, "the bounds of uniform").astype(dtype) for bound in (minval, maxval))
    return _result(_fractions(key, shape, dtype) * (high - low) + low)


def normal(key: Any, shape: Any = (), dtype: DTypeLike = np.float64) -> Any:
    """Draws of mean 0 and variance 1, real or complex.

    >>> normal(key(0), (2,)).round(3)
    array([-0.206, -0.785])
    """
    shape, dtype = _shape(shape), _dtype(dtype, "fc", "normal")
    if dtype.kind == "c":
        real, imaginary = (normal(part, shape) for part in split(key))
        return _result(_array((real + 1j * imaginary) * np.sqrt(0.5)).astype(dtype))
    return _result(_normal_quantile(_open_fractions(key, shape)).astype(dtype))


def truncated_normal(key: Any, lower: Any, upper: Any, shape: Any = None, dtype: DTypeLike = np.float64) -> Any:
    """Normal draws between `lower` and `upper`, differentiable in both. They may be infinite, or far out in a tail.

    >>> truncated_normal(key(0), 50.0, np.inf, (2,)).round(3)
    array([50.011, 50.005])
    """
    from tidu._tracing.surface import inverse_transform

    dtype = _dtype(dtype, "f", "truncated_normal")
    shape, (low, high) = _parameters(shape, "the bounds of truncated_normal", lower, upper)
    low = _unless(low >= high, low, "truncated_normal needs a lower bound that is below the upper one.")
    return _result(inverse_transform.truncated_normal(_open_fractions(key, shape), low, high).astype(dtype))


def multivariate_normal(
    key: Any, mean: Any, cov: Any, shape: Any = None, dtype: DTypeLike = np.float64, method: str = "cholesky"
) -> Any:
    """Normal vectors along the last axis, after the axes of `shape`, differentiable in `mean` and `cov`.

    A singular `cov` needs the `method` "eigh" or "svd", which both take its symmetric square root.

    >>> multivariate_normal(key(0), [0.0, 10.0], [[1.0, 0.9], [0.9, 1.0]]).round(3)
    array([-0.206,  9.473])
    """
    dtype = _dtype(dtype, "f", "multivariate_normal")
    mean, cov = (_real(x, "the parameters of multivariate_normal") for x in (mean, cov))
    if mean.ndim == 0 or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ShapeError(f"a mean of shape (..., n) needs a cov of (..., n, n), not {mean.shape} and {cov.shape}.")
    if method not in ("cholesky", "eigh", "svd"):
        raise TraceError(f"the method of multivariate_normal is 'cholesky', 'eigh' or 'svd', not {method!r}.")
    shape, _ = _parameters(shape, "the leading axes of mean and cov", mean.sum(-1), cov.sum((-2, -1)))
    cov = (cov + np.swapaxes(cov, -1, -2)) / 2
    factor = np.linalg.cholesky(cov) if method == "cholesky" else _square_root(cov)
    return (mean + (factor @ normal(key, (*shape, mean.shape[-1], 1)))[..., 0]).astype(dtype)


def _square_root(cov: Any) -> Any:
    from tidu_rules.primitives.matrix_functions import matrix_function

    variances, axes = np.linalg.eigh(cov)
    noise = 1e-6 * variances[..., -1:]  # rounding to float32 moves an eigenvalue by less
    variances = _unless(variances < -noise, variances, "the cov of multivariate_normal must be positive semidefinite.")
    root = (axes * np.sqrt(np.where(variances <= 0, 0, variances))[..., None, :]) @ np.swapaxes(axes, -1, -2)
    # Eigenvectors have no derivative where variances are tied, but the root of a definite matrix has.
    is_definite = np.all(variances > noise, -1)[..., None, None]
    definite = np.where(is_definite, cov, np.eye(cov.shape[-1]))
    return np.where(is_definite, matrix_function(definite, name="sqrtm"), root)


def exponential(key: Any, shape: Any = (), dtype: DTypeLike = np.float64) -> Any:
    """Waiting times of mean 1.

    >>> exponential(key(0), (2,)).round(3)
    array([0.542, 0.244])
    """
    return _result((-np.log1p(-_open_fractions(key, _shape(shape)))).astype(_dtype(dtype, "f", "exponential")))


def gamma(key: Any, a: Any, shape: Any = None, dtype: DTypeLike = np.float64) -> Any:
    """Draws from the gamma distribution of shape `a` and scale 1, differentiable in `a`.

    >>> gamma(key(0), [1.0, 100.0]).round(3)
    array([ 0.542, 92.038])
    """
    from tidu._tracing.surface import inverse_transform

    dtype, (shape, (a,)) = _dtype(dtype, "f", "gamma"), _parameters(shape, "the a of gamma", a)
    a = _unless(a <= 0, a, "the a of gamma must be positive.")
    return _result(inverse_transform.gamma(_open_fractions(key, shape), a).astype(dtype))


def beta(key: Any, a: Any, b: Any, shape: Any = None, dtype: DTypeLike = np.float64) -> Any:
    """Draws from the beta distribution, differentiable in `a` and `b`.

    >>> beta(key(0), 3e6, 1e6, (2,)).round(2)
    array([0.75, 0.75])
    """
    from tidu._tracing.surface import inverse_transform

    dtype, (shape, (a, b)) = _dtype(dtype, "f", "beta"), _parameters(shape, "the a and b of beta", a, b)
    a = _unless((a <= 0) | (b <= 0), a, "the a and b of beta must be positive.")
    u, v = _open_fractions(key, (2, *shape))
    return _result(inverse_transform.beta(u, v, a, b).astype(dtype))


def poisson(key: Any, lam: Any, shape: Any = None, dtype: DTypeLike = np.int64) -> Any:
    """Counts of mean `lam`.

    >>> poisson(key(0), [0.0, 100.0])
    array([ 0, 92])
    """
    from tidu._tracing.surface import inverse_transform

    dtype = _dtype(np.int64 if dtype is None else dtype, "iu", "poisson")
    shape, (lam,) = _parameters(shape, "the lam of poisson", lam)
    lam = _unless(
        ~((lam >= 0) & (lam < np.inf)), stop_gradient(lam), "the lam of poisson must be finite, and not negative."
    )
    counts = inverse_transform.poisson(_open_fractions(key, shape), lam)
    counts = _unless(counts >= np.iinfo(dtype).max + 1.0, counts, f"poisson drew a count that {dtype} cannot hold.")
    return _result(counts.astype(dtype))


def bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Any:
    """Booleans that are true with probability `p`.

    >>> bernoulli(key(0), [0.0, 1.0])
    array([False,  True])
    """
    shape = _array(p).shape if shape is None else _shape(shape)
    return _result(_fractions(key, shape, np.dtype(float)) < _fitted(p, shape, "p"))


def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: DTypeLike = np.int64) -> Any:
    """Integers from `minval` up to but not including `maxval`. Staged bounds with nothing between give `minval`.

    >>> randint(key(0), (3,), 4, 5)
    array([4, 4, 4])
    """
    shape, dtype = _shape(shape), _dtype(dtype, "iu", "randint")
    last = maxval - 1 if type(maxval) is int else _array(maxval) - 1  # maxval itself may be beyond every dtype
    low, last = (_fitted(bound, shape, "the bounds of randint") for bound in (minval, last))
    if low.dtype.kind not in "iu" or last.dtype.kind not in "iu":
        raise TraceError(f"the bounds of randint must be integers, not {low.dtype} and {last.dtype}.")
    empty = (low > last) | (last > maxval)
    if certainly(empty | (low < np.iinfo(dtype).min) | (last > np.iinfo(dtype).max)):
        raise ShapeError(f"randint needs a range of {dtype} that is not empty, and was given {minval} to {maxval}.")
    low = low.astype(np.uint64)[..., None]  # with an axis to spare, since NumPy warns when a scalar wraps
    span = np.where(empty[..., None], 1, last.astype(np.uint64)[..., None] - low + 1)
    # A fraction of 128 bits times the span, which leaves a bias below 2**-64. A span of 2**64 has wrapped to 0.
    bits = _bits(key, (*shape, 2))
    coarse, fine = bits[..., :1], _high_product(bits[..., 1:], span)
    offset = _high_product(coarse, span) + (coarse * span + fine < fine)
    return _result((low + np.where(span == 0, coarse, offset)).astype(dtype)[..., 0])


def categorical(key: Any, logits: Any, axis: int = -1, shape: Any = None, replace: bool = True) -> Any:
    """Positions along `axis`, with probabilities `softmax(logits, axis)`. `shape` ends with the other axes.

    >>> categorical(key(0), [-np.inf, 0.0, -np.inf], shape=(2,))
    array([1, 1])
    """
    logits = _array(logits)
    logits = np.moveaxis(logits, _axis(axis, logits), -1)
    shape, count = logits.shape[:-1] if shape is None else _shape(shape), logits.shape[-1]
    _fitted(logits, (*shape, count), "the logits")
    split_at = 0 if replace else len(shape) + 1 - logits.ndim
    # The largest of the logits plus Gumbel noise is a draw, and the next largest are further draws.
    scores = logits - np.log(-np.log(_open_fractions(key, (*shape[split_at:], count))))
    if replace:
        return _result(np.argmax(scores, -1))
    draws = element_count(shape[:split_at])
    if not isinstance(count, Size) and draws > count:
        raise ShapeError(f"cannot draw {draws} of {count} categories without replacement.")
    return _result(np.reshape(np.moveaxis(np.argsort(-scores, -1, stable=True)[..., :draws], -1, 0), shape))


def choice(key: Any, a: Any, shape: Any = (), replace: bool = True, p: Any = None, axis: int = 0) -> Any:
    """Entries of `a` along `axis`, or of `arange(a)`, with probabilities in proportion to `p`.

    >>> choice(key(0), [10, 20, 30], (4,), p=[0.0, 1.0, 0.0])
    array([20, 20, 20, 20])
    """
    shape, is_count = _shape(shape), isinstance(a, Size) or _array(a).ndim == 0
    if is_count:
        (count,) = _shape(a if isinstance(a, Size) else [a])
    else:
        a = _array(a)
        count = a.shape[axis := _axis(axis, a)]
    draws = element_count(shape)
    if not isinstance(count, Size) and (min(draws, 1) if replace else draws) > count:
        raise ShapeError(f"cannot draw {draws} of {count} entries{'' if replace else ' without replacement'}.")
    if p is not None:
        picked = _weighted(key, _real(p, "p"), count, shape, replace)
    elif replace:
        picked = randint(key, shape, 0, count if draws else 1)
    else:
        picked = np.reshape(permutation(key, count)[:draws], shape)
    return _result(_array(picked if is_count else np.take(asarray(a) if holds_traced(picked) else a, picked, axis)))


def _weighted(key: Any, p: Any, count: Any, shape: Shape, replace: bool) -> Any:
    """Positions, with probabilities in proportion to `p`."""
    if not same(p.shape, (count,)):
        raise ShapeError(f"p needs one probability for each of {count} entries, and has the shape {p.shape}.")
    needed = 1 if replace else element_count(shape)
    is_bad = ~np.all((p >= 0) & (p < np.inf)) | (np.sum(p > 0) < needed)
    p = _unless(is_bad, stop_gradient(p), f"p must be finite and not negative, with at least {needed} above zero.")
    if not replace:
        return categorical(key, np.where(p > 0, np.log(np.where(p > 0, p, 1)), -np.inf), shape=shape, replace=False)
    totals = np.cumsum(p / np.max(p))
    return np.searchsorted(totals, totals[-1] * _open_fractions(key, shape))


def permutation(key: Any, x: Any, axis: int = 0, independent: bool = False) -> Any:
    """`x` shuffled along `axis`, or `arange(x)` shuffled. If `independent`, each line has its own order.

    >>> sorted(permutation(key(0), 4).tolist())
    [0, 1, 2, 3]
    """
    if isinstance(x, Size) or _array(x).ndim == 0:
        x = iota(size=_shape(x if isinstance(x, Size) else operator.index(x))[0])
    x = _array(x)
    axis = _axis(axis, x)
    if independent:
        return np.take_along_axis(x, np.argsort(_bits(key, x.shape), axis, stable=True), axis)
    order = np.argsort(_bits(key, (x.shape[axis],)), stable=True)
    return np.take(asarray(x) if holds_traced(order) else x, order, axis)


# From bits to numbers


def _bits(key: Any, shape: Shape) -> Any:
    high, low = blocks(_checked(key), element_count(shape))
    return np.reshape((high.astype(np.uint64) << 32) | low, shape)


def _fractions(key: Any, shape: Shape, dtype: np.dtype[Any]) -> Any:
    """Multiples of the spacing of `dtype` at 1, from 0 up to 1. No step of this rounds."""
    digits = min(np.finfo(dtype).nmant, 52)
    return ((_bits(key, shape) >> (64 - digits)).astype(np.int64).astype(float) * 2.0**-digits).astype(dtype)


def _open_fractions(key: Any, shape: Shape) -> Any:
    """Symmetric about a half, and never 0 or 1."""
    return _fractions(key, shape, np.dtype(float)) + 2.0**-53


def _normal_quantile(p: Any) -> Any:
    """`ndtri` of an open fraction, to 15 digits. Unlike a logarithm, each step rounds alike wherever it runs."""
    t = 1 / np.sqrt(np.sqrt(np.sqrt(np.sqrt(4 * p * (1 - p))))) - 1
    return (2 * p - 1) * (_polynomial(_QUANTILE[0], t) / _polynomial(_QUANTILE[1], t))


def _polynomial(terms: tuple[float, ...], t: Any) -> Any:
    """Horner's rule in place, which spares plain code an array for each step."""
    total = terms[-1] * t
    for term in terms[-2:0:-1]:
        total += term
        total *= t
    return total + terms[0]


def _high_product(a: Any, b: Any) -> Any:
    """The upper half of the 128-bit product."""
    a_high, a_low, b_high, b_low = a >> 32, a & _LOW_WORD, b >> 32, b & _LOW_WORD
    middle = a_high * b_low + ((a_low * b_low) >> 32)
    return a_high * b_high + (middle >> 32) + ((a_low * b_high + (middle & _LOW_WORD)) >> 32)


# Arguments and results, which are plain unless something is traced


def _array(data: Any) -> Any:
    return asarray(data) if holds_traced(data) else np.asarray(data)


def _result(array: Any) -> Any:
    return array if array.ndim else array[()]


def _checked(key: Any) -> Any:
    key = _array(key)
    if key.shape != (2,) or key.dtype != np.uint32:
        raise TraceError(
            f"a key is uint32[2], and this is {key.dtype}{list(key.shape)}. Make one with tidu.random.key(seed), and "
            "use tidu.vmap for several at once."
        )
    return key


def _words(number: Any, subject: str) -> tuple[Any, Any]:
    """The upper and lower halves of an integer, each as a vector of one entry."""
    number = _array(number)
    if number.ndim or number.dtype.kind not in "iu":
        raise TraceError(f"{subject} must be one integer of up to 64 bits, not {number.dtype}{list(number.shape)}.")
    wide = number.astype(np.uint64)[None]
    return (wide >> 32).astype(np.uint32), wide.astype(np.uint32)


def _shape(shape: Any) -> Shape:
    try:
        return ArrayType(shape if np.iterable(shape) else [shape], np.uint32).shape
    except TraceError:
        raise
    except TypeError:
        raise TraceError(f"a shape is made of integers, and {shape!r} is not.") from None


def _dtype(dtype: DTypeLike, kinds: str, name: str) -> np.dtype[Any]:
    if np.dtype(dtype).kind not in kinds:
        raise TraceError(f"{name} cannot draw values of {np.dtype(dtype)}.")
    return np.dtype(dtype)


def _axis(axis: int, array: Any) -> int:
    if not -array.ndim <= axis < array.ndim:
        raise ShapeError(f"an array of shape {array.shape} has no axis {axis}.")
    return normalize_axis_index(axis, array.ndim)


def _real(data: Any, subject: str) -> Any:
    array = _array(data)
    if array.dtype.kind not in "biuf":
        raise TraceError(f"{subject} must be real, not {array.dtype}.")
    return array.astype(float)


def _parameters(shape: Any, subject: str, *parameters: Any) -> tuple[Shape, list[Any]]:
    """The shape of the draws, which by default is that of the parameters together, and the parameters as floats."""
    arrays = [_real(x, subject) for x in parameters]
    types = [ArrayType(x.shape, float) for x in arrays]
    shape = broadcast_shapes(subject, *types) if shape is None else _shape(shape)
    return shape, [_fitted(x, shape, subject) for x in arrays]


def _unless(is_bad: Any, array: Any, message: str) -> Any:
    """`array`, whose use raises if anything `is_bad`, in compiled code too."""
    return require(array, np.any(is_bad), ShapeError(message))


def _fitted(data: Any, shape: Shape, subject: str) -> Any:
    """`data` as an array that broadcasts to `shape`. Were it larger, one draw would serve for several."""
    array = _array(data)
    if broadcast_shapes(subject, ArrayType(array.shape, array.dtype), ArrayType(shape, array.dtype)) != shape:
        raise ShapeError(f"{subject}, of shape {array.shape}, must broadcast to the shape {shape}.")
    return array
