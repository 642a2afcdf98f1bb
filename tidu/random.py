"""Random numbers that are pure functions of a key.

A key is a pair of uint32. The same key gives the same draws with and without `jit`, on every backend and under
`vmap`, so use each key once, and `split` it to get more.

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
from tidu._tracing.surface.moments import certainly
from tidu._tracing.surface.threefry import blocks, threefry
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives.sources import iota
from tidu_rules.sizes import Shape, Size, element_count
from tidu_rules.types import ArrayType, broadcast_shapes

__all__ = ["bernoulli", "categorical", "fold_in", "key", "normal", "permutation", "randint", "split", "uniform"]

_LOW_WORD = 0xFFFFFFFF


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
    from scipy.special._ufuncs import ndtri

    shape, dtype = _shape(shape), _dtype(dtype, "fc", "normal")
    if dtype.kind == "c":
        real, imaginary = (normal(part, shape) for part in split(key))
        return _result(_array((real + 1j * imaginary) * np.sqrt(0.5)).astype(dtype))
    return _result(ndtri(_open_fractions(key, shape)).astype(dtype))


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


def _fitted(data: Any, shape: Shape, subject: str) -> Any:
    """`data` as an array that broadcasts to `shape`. Were it larger, one draw would serve for several."""
    array = _array(data)
    if broadcast_shapes(subject, ArrayType(array.shape, array.dtype), ArrayType(shape, array.dtype)) != shape:
        raise ShapeError(f"{subject}, of shape {array.shape}, must broadcast to the shape {shape}.")
    return array
