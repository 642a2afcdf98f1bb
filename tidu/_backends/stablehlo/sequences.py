"""Reductions, running totals, sorting and searching."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu._backends.loops.entries import identity
from tidu._backends.stablehlo.arithmetic import is_nan
from tidu._backends.stablehlo.functions import apply_entrywise, widened
from tidu._backends.stablehlo.movement import row, take, with_row
from tidu._backends.stablehlo.writer import NoCounterpart, Tensor, combiner, fold, pairs, select
from tidu_rules.built_in import Elementwise, combiner_named
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import arithmetic, logic, reductions, sequences, transcendental


def _identity(combine: Elementwise, dtype: np.dtype[Any]) -> Any:
    """Complex numbers are ordered by their real parts and then by their imaginary ones, so a bound needs both."""
    number = identity(combine, dtype)
    return complex(number.real, number.real) if dtype.kind == "c" and np.isinf(number) else number


def reduce(combine: Elementwise, x: Tensor, *, axes: Sequence[int]) -> Tensor:
    merge = functools.partial(apply_entrywise, combine)
    return fold(widened(x), axes, merge, _identity(combine, x.dtype)).convert(x.dtype)


def reduce_window(
    combine: Elementwise,
    x: Tensor,
    sizes: Sequence[int],
    strides: Sequence[int],
    gaps: Sequence[int],
    padding: Sequence[Any],
) -> Tensor:
    rooms = [n + sum(pads) - (size - 1) * gap - 1 for n, pads, size, gap in zip(x.shape, padding, sizes, gaps)]
    return x.derive(
        "reduce_window",
        [room // step + 1 for room, step in zip(rooms, strides)],
        x.full(_identity(combine, x.dtype), ()),
        regions=combiner(x, functools.partial(apply_entrywise, combine)),
        window_dimensions=sizes,
        window_strides=strides,
        window_dilations=gaps,
        padding=pairs(padding),
    )


def first_extremum(x: Tensor, places: Tensor, axes: Sequence[int], largest: bool) -> Tensor:
    """The least of `places` at which `x` is NaN, or else extreme. Each entry is read once."""

    def better(a: Tensor, i: Tensor, b: Tensor, j: Tensor) -> list[Tensor]:
        beats = apply_entrywise(logic.greater if largest else logic.less, a, b) | (a.equals(b) & (i < j))
        wins = select(is_nan(a), ~is_nan(b) | (i < j), ~is_nan(b) & beats)
        return [select(wins, a, b), select(wins, i, j)]

    worst = _identity(arithmetic.maximum if largest else arithmetic.minimum, x.dtype)
    starts = [x.full(worst, ()), places.full(x.type.size, ())]
    shape = [n for axis, n in enumerate(x.shape) if axis not in axes]
    region = x.writer.region([start.type for start in starts] * 2, better)
    types = [start.type.with_shape(shape) for start in starts]
    return x.writer.emit("reduce", [x, places, *starts], types, [region], dimensions=axes)[1]


def _extremum_index(x: Tensor, *, axis: int, largest: bool) -> Tensor:
    return first_extremum(x, x.writer.iota(x.shape, axis), [axis], largest)


def _in_order(step: Callable[..., Tensor], operands: Sequence[Tensor], axis: int, reverse: bool) -> Tensor:
    """The last operand, with each entry after the first replaced by `step(result before, *entries)`."""
    rows = [x.move_axis(axis, 0) for x in operands]
    length, writer = rows[0].shape[0], rows[0].writer

    def advance(count: Tensor, before: Tensor, results: Tensor) -> list[Tensor]:
        position = length - 1 - count if reverse else count
        result = step(before, *[row(x, position) for x in rows])
        return [count + 1, result, with_row(results, position, result)]

    start = [writer.constant(1), row(rows[-1], writer.constant(length - 1 if reverse else 0)), rows[-1]]
    return writer.loop(lambda count, *_: count < length, advance, start)[2].move_axis(0, axis)


def _cumulative(x: Tensor, *, axis: int, combine: str, reverse: bool) -> Tensor:
    merge = combiner_named(combine)
    # A product of later entries may overflow although no running product does.
    if merge in (arithmetic.multiply, transcendental.logaddexp) or x.dtype.kind == "c":
        return _in_order(functools.partial(apply_entrywise, merge), [x], axis, reverse)
    sizes = [n if i == axis else 1 for i, n in enumerate(x.shape)]
    padding = [(0, n - 1) if reverse else (n - 1, 0) for n in sizes]
    return reduce_window(merge, x, sizes, [1] * x.ndim, [1] * x.ndim, padding)


def _recurrence(gates: Tensor, terms: Tensor, *, axis: int, reverse: bool) -> Tensor:
    def step(before: Tensor, gate: Tensor, term: Tensor) -> Tensor:
        return select(gate, term + before, term) if gate.dtype.kind == "b" else term + gate * before

    return _in_order(step, [gates, terms], axis, reverse)


def _sorts_before(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "c":
        raise NoCounterpart
    return (a < b) | (is_nan(b) & ~is_nan(a)) if a.dtype.kind == "f" else a < b


def _argsort(x: Tensor) -> Tensor:
    positions = x.writer.iota(x.shape, x.ndim - 1)
    scalars = [operand.type.with_shape(()) for operand in (x, x, positions, positions)]
    order = x.writer.region(scalars, lambda a, b, *_: [_sorts_before(a, b)])
    return x.writer.emit(
        "sort", [x, positions], [x.type, positions.type], [order], dimension=x.ndim - 1, is_stable=True
    )[1]


def _searchsorted(table: Tensor, values: Tensor, *, side: str) -> Tensor:
    """Finds the count of entries before each value bit by bit, from the highest."""
    writer, length = table.writer, table.shape[-1]
    batch = [writer.iota(values.shape, axis) for axis in range(values.ndim - 1)]

    def refine(bit: Tensor, count: Tensor) -> list[Tensor]:
        more = count + bit
        entry = take(table, [*batch, select(more <= length, more - 1, 0)])
        is_before = _sorts_before(entry, values) if side == "left" else ~_sorts_before(values, entry)
        return [bit / 2, select((more <= length) & is_before, more, count)]

    start = [writer.constant(1 << length.bit_length() >> 1), writer.constant(0).broadcast(values.shape)]
    return writer.loop(lambda bit, count: bit > 0, refine, start)[1]


SEQUENCES: dict[Primitive, Callable[..., Any]] = {
    reductions.reduce_sum: functools.partial(reduce, arithmetic.add),
    reductions.reduce_prod: functools.partial(reduce, arithmetic.multiply),
    reductions.reduce_max: functools.partial(reduce, arithmetic.maximum),
    reductions.reduce_min: functools.partial(reduce, arithmetic.minimum),
    reductions.extremum_index: _extremum_index,
    sequences.cumulative: _cumulative,
    sequences.recurrence: _recurrence,
    sequences.argsort: _argsort,
    sequences.searchsorted: _searchsorted,
}
