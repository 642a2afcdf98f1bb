"""Hypothesis strategies from jaxtyping types."""

from __future__ import annotations

import math
import types
import typing
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np
from hypothesis import strategies as st

from tidu.testing._numbers import CODE_COUNT, USUAL_BOUND, Box
from tidu_rules.errors import TraceError

# A size shrinks towards the front. Sizes that show a mix-up of axes are the most frequent.
SIZES = (1, 2, 3, 4, 0, 5, 3, 2)
_SIZES = st.sampled_from(SIZES)
_SHAPES = st.lists(st.sampled_from([1, 2, 3, 0, 2, 3]), max_size=3).map(tuple)
# What a family such as `Float` is drawn from. Other dtypes are drawn only where they are asked for by name.
_USUAL_DTYPES = ("float64", "float32", "complex128", "complex64", "int64", "int32", "uint64", "uint8", "bool")
_OTHER_DTYPES = ("float16", "int16", "int8", "uint32", "uint16")
_CODES = st.integers(0, CODE_COUNT - 1)
_MOST_CODES = 48  # a larger array derives its other entries from these


class Supplier(Protocol):
    """Chooses sizes and entries in place of Hypothesis, so that a check can aim them through any `map` or `filter`."""

    def size(self, name: str | None) -> int: ...

    def array(self, box: Box) -> np.ndarray: ...


SUPPLIER: ContextVar[Supplier | None] = ContextVar("tidu_supplier", default=None)


def arrays(type: Any, min_value: float | None = None, max_value: float | None = None) -> st.SearchStrategy[Any]:
    """The strategy for a jaxtyping type, or a union of them. Values range over ±10 unless bounds are given.

    Within one example, sizes of the same name agree across all such strategies, and so do dtypes of one family.

    >>> from jaxtyping import Float64
    >>> positive = arrays(Float64[np.ndarray, "n 3"], min_value=0.1)
    """
    bounds = *_bounds(min_value, max_value), (min_value is None, max_value is None)
    if typing.get_origin(type) in (typing.Union, types.UnionType):
        members = [member for member in typing.get_args(type) if _is_drawable(member)]
        if members:
            chosen = st.shared(st.integers(0, len(members) - 1), key=("tidu union", len(members)))
            options = [arrays(member, min_value, max_value) for member in members]
            return chosen.flatmap(options.__getitem__)
    if not _is_drawable(type):
        raise TraceError(f'{type!r} is not a Hypothesis strategy, nor a type such as Float64[np.ndarray, "n d"].')
    if type in (float, complex, int, bool):
        return _entries(Box((), np.dtype(type), *bounds)).map(np.ndarray.item)
    allowed = type.dtypes if isinstance(type.dtypes, tuple) else _USUAL_DTYPES
    names = [name for name in _USUAL_DTYPES if name in allowed] or [name for name in _OTHER_DTYPES if name in allowed]
    if not names:
        raise TraceError(f"NumPy has no numeric dtype for {type.__name__}.")
    dtypes = st.shared(st.sampled_from(names), key=("tidu dtype", *names))
    return st.tuples(_shapes(type.dim_str), dtypes).flatmap(
        lambda pair: _entries(Box(pair[0], np.dtype(pair[1]), *bounds))
    )


def _is_drawable(type: Any) -> bool:
    return any(type is scalar for scalar in (float, complex, int, bool)) or hasattr(type, "dim_str")


def _bounds(low: float | None, high: float | None) -> tuple[float, float]:
    """A missing bound is the default one, or lies as far beyond the given bound as the default range is wide."""
    if low is None:
        low = -USUAL_BOUND if high is None or high > -USUAL_BOUND else high - 2 * USUAL_BOUND
    if high is None:
        high = USUAL_BOUND if low < USUAL_BOUND else low + 2 * USUAL_BOUND
    if not -math.inf < low <= high < math.inf:
        raise TraceError(f"arrays needs finite bounds in order, and was given {low} and {high}.")
    return low, high


@st.composite
def _shapes(draw: st.DrawFn, dimensions: str) -> tuple[int, ...]:
    def named(name: str | None) -> int:
        if (supplier := SUPPLIER.get()) is not None:
            return supplier.size(name)
        return draw(st.shared(_SIZES, key=("tidu size", name)) if name else _SIZES)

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
            sizes = (named(None),)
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
def _entries(draw: st.DrawFn, box: Box) -> np.ndarray:
    if (supplier := SUPPLIER.get()) is not None:
        return supplier.array(box)
    codes = np.array([draw(_CODES) for _ in range(min(box.count, _MOST_CODES))], np.uint64)
    if box.count > _MOST_CODES:
        codes = np.resize(codes, box.count) * (np.arange(box.count, dtype=np.uint64) // _MOST_CODES * 2 + 1)
    is_tied = box.inexact and box.count > 1 and draw(st.integers(0, 7)) == 5
    return box.decode(codes % np.uint64(3) if is_tied else codes)
