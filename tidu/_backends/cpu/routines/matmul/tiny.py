"""Products so small that the general kernel would spend its time on bookkeeping. These are written out in full."""

from __future__ import annotations

import functools

from tidu._backends.cpu.llvm.builder import Function, Type, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.matmul.kernel import BatchAxis, Operands, batch_entry, each_run


def tiny_kernel(row: Type, rows: int, depth: int, adjacent: bool, accumulate: bool) -> Kernel:
    """An item is a batch entry, and a `row` of the output is one vector. The batch has at least one axis."""
    key = f"tiny matmul {row.suffix} {rows} {depth} {adjacent} {accumulate}"
    return Kernel(key, functools.partial(_write, row, rows, depth, adjacent, accumulate))


def _write(row: Type, rows: int, depth: int, adjacent: bool, accumulate: bool, f: Function, target: Target) -> None:
    element, given, axes = row.scalar, Operands.read(f, f.parameters[0]), Operands.after(f, f.parameters[0])
    inner = BatchAxis.read(f, axes)

    def right_row(start: Value) -> Value:
        if adjacent:
            return f.load(row, start)
        return f.pack([f.load(element, start, j * given.b_column) for j in range(row.lanes)])

    with each_run(f, given.begin, given.end, inner.size, inner.size) as (outer, first, last):
        starts = batch_entry(f, element, given, axes, outer * inner.size)
        with f.loop(first, last) as entry:
            a, b, c = (f.offset(x, element, entry * stride) for x, stride in zip(starts, (inner.a, inner.b, inner.c)))
            rights = [right_row(f.offset(b, element, step * given.b_row)) for step in range(depth)]
            with f.loop(0, rows) as i:
                a_row, c_row = f.offset(a, element, i * given.a_row), f.offset(c, element, i * given.c_row)
                total = f.constant(row, 0.0)
                for step, right in enumerate(rights):
                    total = f.intrinsic("fmuladd", f.load(element, a_row, step * given.a_column), right, total)
                f.store(total + f.load(row, c_row) if accumulate else total, c_row)
    f.finish(0)
