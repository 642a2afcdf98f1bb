"""Running sums, products and extrema. Each column is combined in NumPy's order, and so has NumPy's bits."""

from __future__ import annotations

from functools import partial

from tidu._backends.cpu import elements
from tidu._backends.cpu.elements import Complex, Element, real_only
from tidu._backends.cpu.elements.context import Context
from tidu._backends.cpu.elements.element import DType
from tidu._backends.cpu.elements.floats import logaddexp_by_libm
from tidu._backends.cpu.llvm.builder import Function, Value
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.columns import Columns, across, column_task, is_one_column
from tidu._backends.cpu.routines.task import Request, Task
from tidu_rules.built_in import Elementwise, combiner_named
from tidu_rules.costs import NANOSECONDS_A_LOGADDEXP, NANOSECONDS_A_SERIAL_STEP
from tidu_rules.primitives.transcendental import logaddexp


def cumulative(request: Request) -> list[Task] | str:
    """`combine.accumulate` along `axis`, from the far end if `reverse`."""
    combine, reverse = combiner_named(request.params["combine"]), bool(request.params["reverse"])
    dtype = request.outputs[0].dtype
    if request.inputs[0].dtype != dtype:
        return "the result has another dtype than the operand"
    if not (elements.supports if combine is logaddexp else elements.is_exact)(combine, (dtype, dtype), dtype):
        return f"there is no native {combine.name} of {dtype} that gives NumPy's bits"
    write = partial(_write_one_column if is_one_column(request) else _write_rows, combine, dtype, reverse)
    nanoseconds = NANOSECONDS_A_LOGADDEXP if combine is logaddexp else NANOSECONDS_A_SERIAL_STEP
    return [column_task(request, f"cumulative {combine.name} reverse={reverse}", write, nanoseconds)]


def _combined(f: Function, target: Target, combine: Elementwise, dtype: DType, a: Element, b: Element) -> Element:
    if combine is logaddexp:  # its vector code comes close to NumPy's bits, but does not give them
        return logaddexp_by_libm(Context(f, target, dtype), real_only(a), real_only(b))
    return elements.apply(f, target, combine, (a, b), (dtype, dtype), dtype)


def _row_start(columns: Columns, step: Value | int, reverse: bool) -> Value:
    return (columns.slab * columns.length + (columns.length - 1 - step if reverse else step)) * columns.width


def _write_one_column(
    combine: Elementwise, dtype: DType, reverse: bool, f: Function, target: Target, columns: Columns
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
            total = _combined(f, target, combine, dtype, before, element)
            elements.store(f, dtype, total, columns.result, position)
            for variable, part in zip(running, parts(total)):
                variable.set(part)


def _write_rows(
    combine: Elementwise, dtype: DType, reverse: bool, f: Function, target: Target, columns: Columns
) -> None:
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
            total = _combined(f, target, combine, dtype, before, element)
            elements.store(f, dtype, total, columns.result, row + column)
