"""Slices, gathers and scatters."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tidu._backends.stablehlo.functions import apply_entrywise
from tidu._backends.stablehlo.writer import Tensor, combiner, select
from tidu_rules.built_in import Elementwise, combiner_named
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import arithmetic, gathers, shapes, slices
from tidu_rules.primitives.slices import Index, Span, indexed_shape


def _ascending(index: Index) -> tuple[list[Any], list[int]]:
    """A span of positive step for each axis, and the axes that `index` walks backwards."""
    spans: list[Any] = [entry if isinstance(entry, Span) else Span(entry, 1) for entry in index]
    rising = [Span(min(start, start + (size - 1) * step), size, abs(step)) for start, size, step in spans]
    return rising, [axis for axis, span in enumerate(spans) if span.step < 0]


def _stop(span: Any) -> int:
    return span.start + (span.size - 1) * span.step + 1


def _slice(x: Tensor, *, index: Index) -> Tensor:
    spans, backwards = _ascending(index)
    starts, sizes, steps = ([span[field] for span in spans] for field in range(3))
    part = x.derive("slice", sizes, start_indices=starts, limit_indices=map(_stop, spans), strides=steps)
    return part.flip(backwards).reshape(indexed_shape(index))


def _embed(part: Tensor, *, index: Index, shape: Sequence[Any]) -> Tensor:
    if not part.type.size:
        return part.full(0, shape)
    spans, backwards = _ascending(index)
    return (part.reshape([span.size for span in spans]).flip(backwards)).derive(
        "pad",
        shape,
        part.full(0, ()),
        edge_padding_low=[span.start for span in spans],
        edge_padding_high=[n - _stop(span) for n, span in zip(shape, spans)],
        interior_padding=[span.step - 1 for span in spans],
    )


def _update(x: Tensor, part: Tensor, *, index: Index) -> Tensor:
    if not part.type.size:
        return x
    spans, backwards = _ascending(index)
    if all(span.step == 1 for span in spans):
        block = part.reshape([span.size for span in spans]).flip(backwards)
        return x.derive("dynamic_update_slice", x.shape, block, *[x.writer.constant(span.start) for span in spans])
    is_written = _embed(x.writer.constant(True).broadcast(part.shape), index=index, shape=x.shape)
    return select(is_written, _embed(part, index=index, shape=x.shape), x)


def row(x: Tensor, position: Tensor) -> Tensor:
    sizes, zeros = (1, *x.shape[1:]), [position.full(0)] * (x.ndim - 1)
    return x.derive("dynamic_slice", sizes, position, *zeros, slice_sizes=sizes).reshape(x.shape[1:])


def with_row(x: Tensor, position: Tensor, value: Tensor) -> Tensor:
    zeros = [position.full(0)] * value.ndim
    return x.derive("dynamic_update_slice", x.shape, value.reshape((1, *value.shape)), position, *zeros)


def _concatenate(*parts: Tensor, axis: int) -> Tensor:
    shape = [sum(part.shape[axis] for part in parts) if i == axis else n for i, n in enumerate(parts[0].shape)]
    return parts[0].derive("concatenate", shape, *parts[1:], dimension=axis)


def _index_vectors(indices: Sequence[Tensor]) -> Tensor:
    return _concatenate(*[index.reshape((*index.shape, 1)) for index in indices], axis=indices[0].ndim)


def take(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """`x[indices]`, for positions that are neither negative nor out of range."""
    count, rank, rest = len(indices), indices[0].ndim, x.shape[len(indices) :]
    if not x.type.size or not indices[0].type.size:
        return x.full(0, (*indices[0].shape, *rest))
    leading = list(range(count))
    numbers = (
        f"#stablehlo.gather<offset_dims = {list(range(rank, rank + len(rest)))}, collapsed_slice_dims = {leading}, "
        f"start_index_map = {leading}, index_vector_dim = {rank}>"
    )
    shape, sizes = (*indices[0].shape, *rest), (*[1] * count, *rest)
    return x.derive("gather", shape, _index_vectors(indices), dimension_numbers=numbers, slice_sizes=sizes)


def _put(x: Tensor, parts: Tensor, indices: Sequence[Tensor], combine: Elementwise | None) -> Tensor:
    """Parts land in any order, and those out of range are dropped."""
    rank, leading = indices[0].ndim, list(range(len(indices)))
    numbers = (
        f"#stablehlo.scatter<update_window_dims = {list(range(rank, parts.ndim))}, inserted_window_dims = {leading}, "
        f"scatter_dims_to_operand_dims = {leading}, index_vector_dim = {rank}>"
    )
    regions = combiner(x, lambda old, new: apply_entrywise(combine, old, new) if combine else new)
    return x.derive(
        "scatter", x.shape, _index_vectors(indices), parts, regions=regions, scatter_dimension_numbers=numbers
    )


def _wrapped(x: Tensor, indices: Sequence[Tensor]) -> list[Tensor]:
    def is_outside() -> Tensor:
        return functools.reduce(operator.or_, [(index < -n) | (index >= n) for index, n in zip(indices, x.shape)])

    x.writer.check(is_outside, IndexError, f"an index is out of bounds for {x.type}")
    return [select(index < 0, index + n, index) for index, n in zip(indices, x.shape)]


def _scatter(x: Tensor, parts: Tensor, *indices: Tensor, combine: str, unique: bool) -> Tensor:
    places, shape = _wrapped(x, indices), indices[0].shape
    if not x.type.size or not parts.type.size:
        return x
    if combine == "set" and not unique and math.prod(shape) > 1:  # all but the last write to a place go out of range
        order = x.writer.iota([math.prod(shape)], 0).reshape(shape)
        last = take(_put(order.full(0, x.shape[: len(places)]), order, places, arithmetic.maximum), places)
        places[0] = select(last.equals(order), places[0], x.shape[0])
    merge = None if combine == "set" else combiner_named(combine)
    return _put(x, parts.broadcast((*shape, *x.shape[len(places) :])), places, merge)


def _window_positions(x: Tensor, count: int, size: int) -> list[Tensor]:
    return [x.writer.iota((count, size), 0) + x.writer.iota((count, size), 1)]


def _windows(x: Tensor, *, axis: int, size: int) -> Tensor:
    taken = take(x.move_axis(axis, 0), _window_positions(x, x.shape[axis] - size + 1, size))
    return taken.move_axis(1, x.ndim).move_axis(0, axis)


def _overlap_add(x: Tensor, *, axis: int) -> Tensor:
    parts = x.move_axis(axis, 0).move_axis(x.ndim - 1, 1)
    count, size, *rest = parts.shape
    totals = _put(x.full(0, (count + size - 1, *rest)), parts, _window_positions(x, count, size), arithmetic.add)
    return totals.move_axis(0, axis)


MOVEMENT: dict[Primitive, Callable[..., Any]] = {
    shapes.broadcast: Tensor.broadcast,
    shapes.reshape: Tensor.reshape,
    shapes.permute: Tensor.permute,
    shapes.concatenate: _concatenate,
    slices.slice_: _slice,
    slices.embed: _embed,
    slices.update: _update,
    gathers.gather: lambda x, *indices: take(x, _wrapped(x, indices)),
    gathers.scatter: _scatter,
    shapes.windows: _windows,
    shapes.overlap_add: _overlap_add,
}
