"""Hypothesis strategies from jaxtyping types."""

from __future__ import annotations

import functools
import math
import types
import typing
from typing import Any

import numpy as np
from hypothesis import strategies as st

from tidu_rules.errors import TraceError

_DEFAULT_BOUND = 10
# A size shrinks towards the front. Sizes that show a mix-up of axes are the most frequent.
_SIZES = st.sampled_from([1, 2, 3, 4, 0, 5, 3, 2])
_SHAPES = st.lists(st.sampled_from([1, 2, 3, 0, 2, 3]), max_size=3).map(tuple)
# What a family such as `Float` is drawn from. Other dtypes are drawn only where they are asked for by name.
_USUAL_DTYPES = ("float64", "float32", "complex128", "complex64", "int64", "int32", "uint64", "uint8", "bool")
_OTHER_DTYPES = ("float16", "int16", "int8", "uint32", "uint16")
_CODES = st.integers(0, 2**16 - 1)
_MOST_CODES = 48  # a larger array derives its other entries from these


def arrays(type: Any, min_value: float | None = None, max_value: float | None = None) -> st.SearchStrategy[Any]:
    """The strategy for a jaxtyping type, or a union of them. Values range over ±10 unless bounds are given.

    Within one example, sizes of the same name agree across all such strategies, and so do dtypes of one family.

    >>> from jaxtyping import Float64
    >>> positive = arrays(Float64[np.ndarray, "n 3"], min_value=0.1)
    """
    low, high = _bounds(min_value, max_value)
    if typing.get_origin(type) in (typing.Union, types.UnionType):
        members = [member for member in typing.get_args(type) if _is_drawable(member)]
        if members:
            chosen = st.shared(st.integers(0, len(members) - 1), key=("tidu union", len(members)))
            options = [arrays(member, low, high) for member in members]
            return chosen.flatmap(options.__getitem__)
    if not _is_drawable(type):
        raise TraceError(f'{type!r} is not a Hypothesis strategy, nor a type such as Float64[np.ndarray, "n d"].')
    if type in (float, complex, int, bool):
        return entries((), np.dtype(type), low, high).map(np.ndarray.item)
    allowed = type.dtypes if isinstance(type.dtypes, tuple) else _USUAL_DTYPES
    names = [name for name in _USUAL_DTYPES if name in allowed] or [name for name in _OTHER_DTYPES if name in allowed]
    if not names:
        raise TraceError(f"NumPy has no numeric dtype for {type.__name__}.")
    dtypes = st.shared(st.sampled_from(names), key=("tidu dtype", *names))
    return st.tuples(_shapes(type.dim_str), dtypes).flatmap(lambda pair: entries(pair[0], np.dtype(pair[1]), low, high))


def _is_drawable(type: Any) -> bool:
    return any(type is scalar for scalar in (float, complex, int, bool)) or hasattr(type, "dim_str")


def _bounds(low: float | None, high: float | None) -> tuple[float, float]:
    """A missing bound is the default one, or lies as far beyond the given bound as the default range is wide."""
    if low is None:
        low = -_DEFAULT_BOUND if high is None or high > -_DEFAULT_BOUND else high - 2 * _DEFAULT_BOUND
    if high is None:
        high = _DEFAULT_BOUND if low < _DEFAULT_BOUND else low + 2 * _DEFAULT_BOUND
    if not -math.inf < low <= high < math.inf:
        raise TraceError(f"arrays needs finite bounds in order, and was given {low} and {high}.")
    return low, high


@st.composite
def _shapes(draw: st.DrawFn, dimensions: str) -> tuple[int, ...]:
    def named(name: str) -> int:
        return draw(st.shared(_SIZES, key=("tidu size", name)))

    shape: list[int] = []
    for token in dimensions.split():
        token = token.rpartition("=")[2]
        name = token.lstrip("#*_?")
        marks = token[: len(token) - len(name)]
        if token == "..." or "*" in marks:
            is_named = token != "..." and name and "_" not in marks
            sizes = draw(st.shared(_SHAPES, key=("tidu sizes", name)) if is_named else _SHAPES)
            sizes = sizes[draw(st.integers(0, len(sizes))) :] if "#" in marks and draw(st.booleans()) else sizes
        elif "_" in marks:
            sizes = (draw(_SIZES),)
        elif name.isidentifier():
            sizes = (named(name),)
        else:
            sizes = (_evaluate(name, named),)
            if sizes[0] < 0:
                draw(st.nothing())
        shape += [1 if "#" in marks and draw(st.integers(0, 2)) == 2 else size for size in sizes]
    return tuple(shape)


def _evaluate(expression: str, named: typing.Callable[[str], int]) -> int:
    """A size such as `3` or `2*n+1`, which jaxtyping too reads as Python."""
    functions = {"min": min, "max": max, "abs": abs}
    if "{" in expression:
        raise TraceError(f"the size {expression} depends on an argument's value. Pass a strategy for this input.")
    code = compile(expression, "<size>", "eval")
    try:
        return int(eval(code, {"__builtins__": functions}, {n: named(n) for n in code.co_names if n not in functions}))
    except ZeroDivisionError:
        return -1


@st.composite
def entries(draw: st.DrawFn, shape: tuple[int, ...], dtype: np.dtype[Any], low: float, high: float) -> np.ndarray:
    """Each number comes from a code, and small codes give simple numbers, so that shrinking makes an array readable."""
    count = math.prod(shape) * (2 if dtype.kind == "c" else 1)
    codes = np.array([draw(_CODES) for _ in range(min(count, _MOST_CODES))], np.uint64)
    if count > _MOST_CODES:
        codes = np.resize(codes, count) * (np.arange(count, dtype=np.uint64) // _MOST_CODES * 2 + 1)
    if dtype.kind in "fc":
        numbers = _floats(codes, low, high, few=count > 1 and draw(st.integers(0, 7)) == 5)
        return _rounded_inwards(numbers, np.finfo(dtype).dtype, low, high).view(dtype).reshape(shape)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    least, most = max(least, math.ceil(low)), min(most, math.floor(high))
    if least > most:
        raise TraceError(f"no {dtype} lies between {low} and {high}.")
    start, span = min(max(0, least), most) - least, most - least + 1
    offsets = [int(code) if code < 64 else int(u * span) for code, u in zip(codes, _scrambled(codes, 0))]
    return np.array([least + (start + offset) % span for offset in offsets], dtype).reshape(shape)


def _scrambled(codes: np.ndarray, stream: int) -> np.ndarray:
    """A fixed, evenly spread number in [0, 1) for each code."""
    bits = (codes + np.uint64(1 + (stream << 32))) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits >> np.uint64(11)) / 2.0**53


@functools.cache
def _simple_numbers(low: float, high: float) -> np.ndarray:
    sizes = [1, 2, 3, 0.5, 5, 10, 4, 7, 1.5, 0.25]
    inside = [x for x in (0, *[sign * size for size in sizes for sign in (1, -1)]) if low <= x <= high]
    return np.array(list(dict.fromkeys([*inside, low / 2 + high / 2, low, high])), float)


def _floats(codes: np.ndarray, low: float, high: float, few: bool) -> np.ndarray:
    """Mostly spread over the range, some close to its smallest number, and some simple: zeros, ties and the bounds."""
    simple, kind, u = _simple_numbers(low, high), _scrambled(codes, 1), _scrambled(codes, 2)
    if few:
        return simple[codes % np.uint64(min(3, len(simple)))]
    spread, smallest = low * (1 - u) + high * u, min(max(0, low), high)
    decades = max(2, math.log10(max(-low, high) / abs(smallest))) if smallest else 2
    small = smallest + (spread - smallest) * 10 ** (-decades * _scrambled(codes, 3))
    numbers = np.select(
        [kind < 0.04, kind < 0.14, kind < 0.36], [simple[0], simple[(u * len(simple)).astype(int)], small], spread
    )
    return np.where(codes < len(simple), simple[codes % np.uint64(len(simple))], numbers)


def _rounded_inwards(numbers: np.ndarray, dtype: np.dtype[Any], low: float, high: float) -> np.ndarray:
    limit = float(np.finfo(dtype).max)
    least, most = dtype.type(max(low, -limit)), dtype.type(min(high, limit))
    least = np.nextafter(least, most) if float(least) < low else least
    most = np.nextafter(most, least) if float(most) > high else most
    return np.clip(numbers, float(least), float(most)).astype(dtype)
