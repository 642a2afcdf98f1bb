"""Sorting along the last axis. All of it ends in NumPy's own sort of values, which is called by address."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from tidu._backends.cpu import elements
from tidu._backends.cpu.elements.element import DType
from tidu._backends.cpu.llvm.builder import I1, I8, I32, I64, INTEGERS, PTR, VOID, Function, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.program import Word
from tidu._backends.cpu.routines.columns import in_vectors
from tidu._backends.cpu.routines.keys import has_keys, key_of
from tidu._backends.cpu.routines.task import BEGIN, END, Request, Task
from tidu._backends.cpu.runtime.c_api import sort_function
from tidu._backends.memory import Address, Buffer
from tidu_rules.costs import NANOSECONDS_A_COMPARISON
from tidu_rules.errors import Error
from tidu_rules.sizes import provably_nonnegative

LONGEST_ROW = 2**31 - 1  # two positions must fit in one word
LANES = 16  # keys that are compared at once

_WORD = np.dtype(np.int64)

Sort: TypeAlias = Callable[[Value, Value], None]  # sorts so many entries at an address, in place


def sort(request: Request) -> list[Task] | str:
    return _row_task(request, _sort_row, request.inputs[0].dtype)


def argsort(request: Request) -> list[Task] | str:
    """The indices that sort each row, with equals in their first order and NaN last."""
    return _row_task(request, _argsort_row, _WORD)


def argsort_end(request: Request) -> list[Task] | str:
    (source,), count = request.inputs, request.params["count"]
    if not provably_nonnegative(source.shape[-1] - 2 * count - LANES):
        return "its rows are too short to be dealt into groups"
    spaces = [Address(Buffer(8 * source.shape[-1], private=True)) for _ in range(3)]
    return _row_task(request, _argsort_end_of_row, _WORD, count, int(request.params["largest"]), *spaces)


def _row_task(request: Request, write: Callable[..., None], sorted_dtype: DType, *more: Word) -> list[Task] | str:
    """The task that runs `write(f, dtype, sort, source, result, length, *more)` on each row."""
    (source,), (result,) = request.inputs, request.outputs
    (*batch, length), function = source.shape, sort_function(sorted_dtype)
    if not (has_keys(source.dtype) and function):
        return f"there is no native ordering of {source.dtype}"
    if request.typical(length) > LONGEST_ROW:
        return "its rows are too long"
    arguments = (BEGIN, END, function, source.address, result.address, length, *more)
    types = [PTR if isinstance(word, Address) else I64 for word in arguments]
    dtypes = source.dtype, result.dtype

    def write_kernel(f: Function, target: Target) -> None:
        begin, end, function, *rest = (f.load(type, f.parameters[0], i) for i, type in enumerate(types))
        arrays, length, callee = rest[:2], rest[2], f.convert("inttoptr", function, PTR)
        with f.when(length > LONGEST_ROW):
            f.leave(1)
        with f.when(length > 0), f.loop(begin, end) as row:
            rows = [f.offset(array, I8, row * length * dtype.itemsize) for array, dtype in zip(arrays, dtypes)]
            write(f, dtypes[0], partial(_call, callee), *rows, *rest[2:])
        f.finish(0)

    comparisons = request.typical(source.type.size) * math.log2(request.typical(length) + 2)
    kernel = Kernel(f"sorting {write.__name__} {source.dtype}", write_kernel)
    failure = Error, f"an axis of symbolic size can be sorted only up to {LONGEST_ROW:,} entries."
    return [Task(kernel, arguments, math.prod(batch), NANOSECONDS_A_COMPARISON * comparisons, failure)]


def _call(function: Value, start: Value, count: Value) -> None:
    f = function.function
    f.call(function, I32, start, count, f.constant(PTR, 0))


def _sort_row(f: Function, dtype: DType, sort: Sort, source: Value, result: Value, length: Value) -> None:
    """NumPy's sort may change the signs of zeros, so where those differ they are put back in their first order."""
    word, has_sign = INTEGERS[8 * dtype.itemsize], f.variable(I1, 0)
    for i, lanes in in_vectors(f, 0, length, LANES):
        bits = f.load(word.times(lanes), source, i)
        f.store(bits, result, i)
        has_sign.set(has_sign.get() | _lane_bits(bits.eq(1 << word.bits - 1)).ne(0))
    sort(result, length)
    if dtype.kind == "f":
        with f.when(has_sign.get(), unlikely=True):
            place = f.variable(I64, 0)
            with f.loop(0, length) as i:
                place.set(place.get() + f.convert("zext", _keys(dtype, source, i) < 0, I64))
            with f.loop(0, length) as i, f.when(_keys(dtype, source, i).eq(0)):
                f.store(f.load(word, source, i), result, place.get())
                place.set(place.get() + 1)


def _lane_bits(mask: Value) -> Value:
    """A word with a bit for each lane."""
    f, packed = mask.function, INTEGERS[mask.type.lanes]
    return f.convert("zext", f.emit(packed, f"bitcast {mask} to {packed}"), I64)


def _keys(dtype: DType, row: Value, start: Value, lanes: int = 1) -> Value:
    return key_of(dtype, elements.load(row.function, dtype, row, start, lanes))


def _wide(keys: Value) -> Value:
    return keys.function.convert("sext", keys, I64)


def _leading_zeros(x: Value) -> Value:
    return x.function.call("llvm.ctlz.i64", I64, x, x.function.constant(I1, 0))


def _argsort_row(f: Function, dtype: DType, sort: Sort, source: Value, result: Value, length: Value) -> None:
    """Sorts words that hold the leading bits of a key, and then its position, which keeps equals in order."""
    least, most = f.variable(I64, 2**63 - 1), f.variable(I64, -(2**63))
    for i, lanes in in_vectors(f, 0, length, LANES):
        keys = _wide(_keys(dtype, source, i, lanes))
        for name, bound in (("smin", least), ("smax", most)):
            own = f.call(f"llvm.vector.reduce.{name}.{keys.type.suffix}", I64, keys) if lanes > 1 else keys
            bound.set(f.intrinsic(name, bound.get(), own))
    unused_bits, position_bits = _leading_zeros((most.get() - least.get()) | 1), 64 - _leading_zeros(length)
    position_mask = (f.constant(I64, 1) << position_bits) - 1

    def spread(start: Value, lanes: int = 1) -> Value:
        """Keys that fill the whole range of a word, so that their leading bits tell the most."""
        return ((_wide(_keys(dtype, source, start, lanes)) - least.get()) << unused_bits) ^ (1 << 63)

    for i, lanes in in_vectors(f, 0, length, LANES):
        f.store(spread(i, lanes) & ~position_mask | f.constant(I64.times(lanes), range(lanes)) + i, result, i)
    sort(result, length)
    with f.when(unused_bits < position_bits):
        _sort_runs(f, sort, result, length, position_bits, spread)
    for i, lanes in in_vectors(f, 0, length, LANES):
        f.store(f.load(I64.times(lanes), result, i) & position_mask, result, i)


def _sort_runs(
    f: Function, sort: Sort, words: Value, length: Value, position_bits: Value, key_at: Callable[[Value], Value]
) -> None:
    """Words whose leading bits are equal get the other bits of their keys in place of those, and are sorted again."""
    start, mask = f.variable(I64, 0), (f.constant(I64, 1) << position_bits) - 1
    with f.loop(1, length + 1) as stop:
        first, following = start.get(), f.load(I64, words, f.intrinsic("smin", stop, length - 1))
        with f.when(stop.eq(length) | ((following ^ f.load(I64, words, stop - 1)) & ~mask).ne(0)):
            start.set(stop)
            with f.when(stop - first > 1, unlikely=True):
                before, is_sorted = f.variable(I64, 0), f.variable(I1, 1)
                with f.loop(first, stop) as i:
                    position = f.load(I64, words, i) & mask
                    word = (key_at(position) & mask) << position_bits | position
                    f.store(word, words, i)
                    is_sorted.set(is_sorted.get() & (before.get() <= word))
                    before.set(word)
                with f.when(~is_sorted.get()):
                    sort(f.offset(words, I64, first), stop - first)


def _argsort_end_of_row(f: Function, dtype: DType, sort: Sort, source: Value, result: Value, *arguments: Value) -> None:
    """Deals the row into groups. Nothing short of the `count`th best of their winners need be sorted."""
    length, count, largest, order, values, positions = arguments
    key_type, groups = INTEGERS[8 * dtype.itemsize], (2 * count + (LANES - 1)) & -LANES
    flip = f.convert("trunc", largest - 1, key_type)

    def merit(start: Value, lanes: int) -> Value:
        return _keys(dtype, source, start, lanes) ^ flip

    with f.loop(0, groups, LANES) as group:
        winners = f.variable(key_type.times(LANES), merit(group, LANES))
        with f.loop(group + groups, length - (LANES - 1), groups) as i:
            winners.set(f.intrinsic("smax", winners.get(), merit(i, LANES)))
        f.store(_wide(winners.get()), order, group)
    sort(order, groups)
    threshold, found = f.convert("trunc", f.load(I64, order, groups - count), key_type), f.variable(I64, 0)
    for i, lanes in in_vectors(f, 0, length, LANES):
        pending = f.variable(I64, _lane_bits(merit(i, lanes) >= threshold))
        with f.forever() as done:
            f.break_if(pending.get().eq(0), done)
            position = i + f.call("llvm.cttz.i64", I64, pending.get(), f.constant(I1, 1))
            elements.store(f, dtype, elements.load(f, dtype, source, position, 1), values, found.get())
            f.store(position, positions, found.get())
            found.set(found.get() + 1)
            pending.set(pending.get() & (pending.get() - 1))
    _argsort_row(f, dtype, sort, values, order, found.get())
    f.call("llvm.memset.p0.i64", VOID, result, f.constant(I8, 0), length * 8, f.constant(I1, 0))
    with f.loop(0, count) as i:
        place = f.load(I64, order, largest * (found.get() - count) + i)
        f.store(f.load(I64, positions, place), result, largest * (length - count) + i)
