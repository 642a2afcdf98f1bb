"""Reading and writing a regular part of an array, at a place that is known when tracing.

An `index` has an entry for each axis: a position, which drops the axis, or a `Span`. It is always within bounds.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidu_rules.built_in import Movement, sample
from tidu_rules.facts import Structure
from tidu_rules.sizes import Dim, Shape
from tidu_rules.values import Linear


class Span(NamedTuple):
    """`size` positions from `start`, `step` apart."""

    start: Dim
    size: Dim
    step: int = 1

    def __repr__(self) -> str:
        return f"{self.start}:{self.start + self.size * self.step}" + (f":{self.step}" if self.step != 1 else "")


Index: TypeAlias = tuple[Dim | Span, ...]


def span_along(shape: Shape, axis: int, entry: Dim | Span) -> Index:
    """The index that takes `entry` along `axis`, and everything along the others."""
    return tuple(entry if i == axis else Span(0, n) for i, n in enumerate(shape))


def indexed_shape(index: Index) -> Shape:
    return tuple(entry.size for entry in index if isinstance(entry, Span))


def numpy_index(index: Index) -> tuple[Any, ...]:
    def convert(span: Span) -> slice:
        stop = span.start + span.size * span.step
        return slice(span.start, None if type(stop) is int and stop < 0 else stop, span.step)

    return tuple(convert(entry) if isinstance(entry, Span) else entry for entry in index)


def _with_numpy_index(impl: Callable[..., Any]) -> Callable[..., Callable[..., Any]]:
    """`impl` takes the index in NumPy's form, which is worked out once."""
    return lambda *, index, **params: functools.partial(impl, index=numpy_index(index), **params)


_SAMPLE_INDEX = (1, Span(3, 2, -2))

slice_ = Movement(
    "slice",
    lambda x, *, index: x[index],
    lambda x, *, index: x.with_shape(indexed_shape(index)),
    [sample((2, 4), index=_SAMPLE_INDEX)],
    prepare=lambda index: operator.itemgetter(numpy_index(index)),
    discards=True,
    structure=Structure.VIEW,
)
slice_.def_transpose(lambda builder, cts, inputs, *, index: [embed(cts[0], index=index, shape=inputs[0].type.shape)])
slice_.def_leading_batch(lambda x, *, index: slice_(x, index=(Span(0, x.shape[0]), *index)))


def _embed(part: Any, *, index: Any, shape: Any) -> Any:
    result = np.zeros(shape, part.dtype)
    result[index] = part
    return result


# Zeros of `shape`, with the operand at `index`.
embed: Movement = Movement(
    "embed",
    _embed,
    lambda part, *, index, shape: part.with_shape(shape),
    [sample((2,), index=_SAMPLE_INDEX, shape=(2, 4))],
    prepare=_with_numpy_index(_embed),
    structure=Structure.PIECEWISE,
)
embed.def_transpose(lambda builder, cotangents, inputs, *, index, shape: [slice_(cotangents[0], index=index)])
embed.def_leading_batch(
    lambda x, *, index, shape: embed(x, index=(Span(0, x.shape[0]), *index), shape=(x.shape[0], *shape))
)


def _update(x: Any, part: Any, *, index: Any) -> Any:
    result = np.array(x, order="C")
    result[index] = part
    return result


update = Movement(
    "update",
    _update,
    lambda x, part, *, index: x,
    [sample((2, 4), (2,), index=_SAMPLE_INDEX)],
    prepare=_with_numpy_index(_update),
    linear=(0, 1),
    discards=True,
    structure=Structure.PIECEWISE,
)
update.def_leading_batch(lambda x, part, *, index: update(x, part, index=(Span(0, x.shape[0]), *index)))


@update.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, index: Index) -> list[Any]:
    (ct,), (x, part) = cotangents, inputs
    written = slice_(ct, index=index)
    return [
        update(ct, np.zeros_like(written), index=index) if isinstance(x, Linear) else None,
        written if isinstance(part, Linear) else None,
    ]
