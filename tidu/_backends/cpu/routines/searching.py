"""Binary search."""

from __future__ import annotations

import math
from functools import partial

from tidu._backends.cpu import elements
from tidu._backends.cpu.elements.element import DType
from tidu._backends.cpu.llvm.builder import I64, PTR, Function
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.columns import each_slab, in_vectors
from tidu._backends.cpu.routines.keys import has_keys, key_of
from tidu._backends.cpu.routines.task import BEGIN, END, Request, Task
from tidu_rules.costs import NANOSECONDS_A_COMPARISON

SEARCHES_AT_ONCE = 32  # each step waits for a load, and this many fill the wait


def searchsorted(request: Request) -> list[Task] | str:
    """Where each value would go in the sorted row of its batch: before its equals if `side` is "left", else after."""
    (table, values), (result,) = request.inputs, request.outputs
    dtype, side, length = table.dtype, request.params["side"], table.shape[-1]
    if values.dtype != dtype or not has_keys(dtype):
        return f"there is no native ordering of {dtype} with {values.dtype}"
    comparisons = request.typical(values.type.size) * math.log2(request.typical(length) + 2)
    kernel = Kernel(f"searchsorted {dtype} {side}", partial(_write, dtype, side))
    arguments = (table.address, values.address, result.address, length, values.shape[-1], BEGIN, END)
    return [Task(kernel, arguments, values.type.size, NANOSECONDS_A_COMPARISON * comparisons)]


def _write(dtype: DType, side: str, f: Function, target: Target) -> None:
    """Every search halves its range the same number of times, so many can go in step."""
    table, values, result = (f.load(PTR, f.parameters[0], word) for word in range(3))
    length, count, begin, end = (f.load(I64, f.parameters[0], word) for word in range(3, 7))
    with each_slab(f, begin, end, count) as (row, start, stop):
        for i, lanes in in_vectors(f, row * count + start, row * count + stop, SEARCHES_AT_ONCE):
            key, first = key_of(dtype, elements.load(f, dtype, values, i, lanes)), row * length
            low, remaining = f.variable(I64.times(lanes), first), f.variable(I64, length)
            with f.forever() as done:
                f.break_if(remaining.get().eq(0), done)
                half = remaining.get() >> 1
                probe = key_of(dtype, elements.gather(f, dtype, table, low.get() + half))
                # Arithmetic, since LLVM may turn a select into a branch, which random keys would mispredict.
                is_beyond = f.convert("sext", probe < key if side == "left" else probe <= key, I64)
                low.set(low.get() + (is_beyond & (remaining.get() - half)))
                remaining.set(half)
            f.store(low.get() - first, result, i)
    f.finish(0)
