"""Stable sorting and binary search, on 64-bit keys that order every real dtype as NumPy does."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from tidu._backends.cpu import elements
from tidu._backends.cpu.elements.element import DType
from tidu._backends.cpu.llvm.builder import I64, INTEGERS, PTR, Function, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.columns import each_slab
from tidu._backends.cpu.routines.task import BEGIN, END, Request, Task
from tidu._backends.memory import Address, Buffer
from tidu_rules.costs import NANOSECONDS_A_COMPARISON
from tidu_rules.primitives import logic

FIRST_RUN = 16  # runs of this length are sorted by counting, which is quadratic but has no branch to mispredict

_ENTRY = I64.times(2)  # a key, and the index that it came from


def argsort(request: Request) -> list[Task] | str:
    """The indices that sort the last axis, with equals in their first order and NaN last."""
    (source,), (result,) = request.inputs, request.outputs
    if not _has_keys(source.dtype):
        return f"there is no native ordering of {source.dtype}"
    *batch, length = source.shape
    workspace = Address(Buffer(2 * 16 * length, private=True))
    comparisons = request.typical(source.type.size) * math.log2(request.typical(length) + 2)
    kernel = Kernel(f"argsort {source.dtype}", partial(_write_argsort, source.dtype))
    arguments = (source.address, result.address, workspace, length, BEGIN, END)
    return [Task(kernel, arguments, math.prod(batch), NANOSECONDS_A_COMPARISON * comparisons)]


def searchsorted(request: Request) -> list[Task] | str:
    """Where each value would go in the sorted row of its batch: before its equals if `side` is "left", else after."""
    (table, values), (result,) = request.inputs, request.outputs
    dtype, side, length = table.dtype, request.params["side"], table.shape[-1]
    if values.dtype != dtype or not _has_keys(dtype):
        return f"there is no native ordering of {dtype} with {values.dtype}"
    comparisons = request.typical(values.type.size) * math.log2(request.typical(length) + 2)
    kernel = Kernel(f"searchsorted {dtype} {side}", partial(_write_searchsorted, dtype, side))
    arguments = (table.address, values.address, result.address, length, values.shape[-1], BEGIN, END)
    return [Task(kernel, arguments, values.type.size, NANOSECONDS_A_COMPARISON * comparisons)]


def _has_keys(dtype: DType) -> bool:
    return elements.supports(logic.less, (dtype, dtype), np.dtype(bool))


def _load_key(f: Function, dtype: DType, pointer: Value, index: Value) -> Value:
    """A signed integer that orders as the element does. The two zeros are one key, and all NaNs the greatest."""
    x = elements.real_only(elements.load(f, dtype, pointer, index, 1))
    if dtype.kind != "f":
        return f.convert("sext", x, I64) if dtype.kind == "i" else f.convert("zext", x, I64) ^ (1 << 63)
    bits = f.convert("bitcast", x, INTEGERS[x.type.bits])
    magnitude = f.convert("zext", bits & ((1 << x.type.bits - 1) - 1), I64)
    return f.select(x.ne(x), (1 << 63) - 1, f.select(bits < 0, -magnitude, magnitude))


def _write_argsort(dtype: DType, f: Function, target: Target) -> None:
    """A merge sort from the bottom up, back and forth between the two halves of the workspace."""
    source, result, workspace = (f.load(PTR, f.parameters[0], word) for word in range(3))
    length, begin, end = (f.load(I64, f.parameters[0], word) for word in range(3, 6))
    other_half = f.offset(workspace, I64, 2 * length)
    with f.loop(begin, end) as row:
        with f.loop(0, length) as i:
            f.store(_load_key(f, dtype, source, row * length + i), other_half, i)
        _sort_first_runs(f, other_half, workspace, length)
        current, spare, run = f.variable(PTR, workspace), f.variable(PTR, other_half), f.variable(I64, FIRST_RUN)
        with f.forever() as done:
            runs, merged, size = current.get(), spare.get(), run.get()
            f.break_if(size >= length, done)
            with f.loop(0, length, 2 * size) as start:
                middle, stop = (f.intrinsic("smin", start + count * size, length) for count in (1, 2))
                _merge(f, runs, merged, start, middle, stop)
            current.set(merged)
            spare.set(runs)
            run.set(2 * size)
        with f.loop(0, length) as i:
            f.store(f.load(I64, current.get(), 2 * i + 1), result, row * length + i)
    f.finish(0)


def _sort_first_runs(f: Function, keys: Value, entries: Value, length: Value) -> None:
    with f.loop(0, length, FIRST_RUN) as start:
        stop = f.intrinsic("smin", start + FIRST_RUN, length)
        with f.loop(start, stop) as i:
            key, place = f.load(I64, keys, i), f.variable(I64, start)
            with f.loop(start, stop) as j:
                other = f.load(I64, keys, j)
                place.set(place.get() + f.convert("zext", (other < key) | (other.eq(key) & (j < i)), I64))
            f.store(f.pack([key, i]), entries, 2 * place.get())


def _merge(f: Function, runs: Value, merged: Value, start: Value, middle: Value, stop: Value) -> None:
    left, right = f.variable(I64, start), f.variable(I64, middle)
    with f.forever() as done:
        i, j = left.get(), right.get()
        f.break_if(i >= middle, done)
        f.break_if(j >= stop, done)
        # Arithmetic, since LLVM may turn a select into a branch, which random keys would mispredict.
        takes_right = f.convert("zext", f.load(I64, runs, 2 * j) < f.load(I64, runs, 2 * i), I64)
        f.store(f.load(_ENTRY, runs, 2 * (i + (j - i) * takes_right)), merged, 2 * (i + j - middle))
        left.set(i + 1 - takes_right)
        right.set(j + takes_right)
    with f.loop(left.get(), middle) as i:
        f.store(f.load(_ENTRY, runs, 2 * i), merged, 2 * (i + stop - middle))
    with f.loop(right.get(), stop) as j:
        f.store(f.load(_ENTRY, runs, 2 * j), merged, 2 * j)


def _write_searchsorted(dtype: DType, side: str, f: Function, target: Target) -> None:
    """Every search halves its range the same number of times, so the processor can run several at once."""
    table, values, result = (f.load(PTR, f.parameters[0], word) for word in range(3))
    length, count, begin, end = (f.load(I64, f.parameters[0], word) for word in range(3, 7))
    with each_slab(f, begin, end, count) as (row, start, stop), f.loop(row * count + start, row * count + stop) as i:
        key, first = _load_key(f, dtype, values, i), row * length
        low, remaining = f.variable(I64, first), f.variable(I64, length)
        with f.forever() as done:
            f.break_if(remaining.get().eq(0), done)
            half = remaining.get() >> 1
            probe = _load_key(f, dtype, table, low.get() + half)
            is_beyond = f.convert("sext", probe < key if side == "left" else probe <= key, I64)
            low.set(low.get() + ((remaining.get() - half) & is_beyond))
            remaining.set(half)
        f.store(low.get() - first, result, i)
    f.finish(0)
