"""Running sums, products and extrema. Each column is combined in NumPy's order, and so has NumPy's bits."""

from __future__ import annotations

from functools import partial

from tidu._backends.cpu import elements
from tidu._backends.cpu.elements import Complex, Element
from tidu._backends.cpu.elements.element import DType
from tidu._backends.cpu.llvm.builder import Function, Value
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.columns import Columns, across, column_task, is_one_column
from tidu._backends.cpu.routines.task import Request, Task

NANOSECONDS_AN_ELEMENT = {"add": 1.0, "multiply": 1.0, "maximum": 1.0, "minimum": 1.0, "logaddexp": 25.0}


def cumulative(request: Request) -> list[Task] | str:
    """`combine.accumulate` along `axis`, from the far end if `reverse`."""
    combine, reverse = request.params["combine"], bool(request.params["reverse"])
    dtype = request.outputs[0].dtype
    operation = "logaddexp_by_libm" if combine == "logaddexp" else combine
    if request.inputs[0].dtype != dtype:
        return "the result has another dtype than the operand"
    if combine not in NANOSECONDS_AN_ELEMENT or not elements.is_exact(operation, (dtype, dtype), dtype):
        return f"there is no native {combine} of {dtype} that gives NumPy's bits"
    write = partial(_write_one_column if is_one_column(request) else _write_rows, operation, dtype, reverse)
    return [column_task(request, f"cumulative {combine} reverse={reverse}", write, NANOSECONDS_AN_ELEMENT[combine])]


def _row_start(columns: Columns, step: Value | int, reverse: bool) -> Value:
    return (columns.slab * columns.length + (columns.length - 1 - step if reverse else step)) * columns.width


def _write_one_column(
    operation: str, dtype: DType, reverse: bool, f: Function, target: Target, columns: Columns
) -> None:
    """The running value stays in a register."""

    def parts(element: Element) -> tuple[Value, ...]:
        return element if isinstance(element, Complex) else (element,)

    with f.when(columns.length > 0):
        position = _row_start(columns, 0, reverse)
        first = elements.load(f, dtype, columns.source, position, 1)
        elements.store(f, dtype, first, columns.result, position)
        running = [f.variable(part.type, part) for part in parts(first)]
        with f.loop(1, columns.length) as step:
            position = _row_start(columns, step, reverse)
            before = Complex(running[0].get(), running[1].get()) if dtype.kind == "c" else running[0].get()
            element = elements.load(f, dtype, columns.source, position, 1)
            total = elements.apply(f, target, operation, (before, element), (dtype, dtype), dtype)
            elements.store(f, dtype, total, columns.result, position)
            for variable, part in zip(running, parts(total)):
                variable.set(part)


def _write_rows(operation: str, dtype: DType, reverse: bool, f: Function, target: Target, columns: Columns) -> None:
    """Each row of the result comes from the one before, so memory is read and written in order."""
    widest = max(target.vector_bytes // dtype.itemsize, 2)
    with f.when(columns.length > 0):
        row = _row_start(columns, 0, reverse)
        for column, lanes in across(f, columns, widest):
            first = elements.load(f, dtype, columns.source, row + column, lanes)
            elements.store(f, dtype, first, columns.result, row + column)
    with f.loop(1, columns.length) as step:
        row, previous = _row_start(columns, step, reverse), _row_start(columns, step - 1, reverse)
        for column, lanes in across(f, columns, widest):
            before = elements.load(f, dtype, columns.result, previous + column, lanes)
            element = elements.load(f, dtype, columns.source, row + column, lanes)
            total = elements.apply(f, target, operation, (before, element), (dtype, dtype), dtype)
            elements.store(f, dtype, total, columns.result, row + column)
