"""Products with a matrix in compressed rows. Each kernel walks its entries once, in order, and checks every index."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tidu._backends.cpu import elements
from tidu._backends.cpu.elements import Complex, Element
from tidu._backends.cpu.llvm.builder import I64, PTR, Function, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.task import BEGIN, END, Request, Task
from tidu_rules.costs import NANOSECONDS_A_SERIAL_STEP
from tidu_rules.primitives import arithmetic
from tidu_rules.primitives.sparse_products import BAD_PATTERN
from tidu_rules.sizes import Dim


def sparse_product(request: Request) -> list[Task] | str:
    width, depth = request.params["width"], request.inputs[1].shape[1]
    if request.params["transposed"]:  # any two rows may add to one row of the result, so one thread takes them all
        return _task(request, _write_transposed, width, depth, is_divisible=False)
    return _task(request, _write_vector if depth == 1 else _write_matrix, width, depth)


def sampled_product(request: Request) -> list[Task] | str:
    width, depth = request.inputs[1].shape
    return _task(request, _write_sampled, width, depth)


def _task(
    request: Request, write: Callable[[_Walk], None], width: Dim, depth: Dim, is_divisible: bool = True
) -> list[Task] | str:
    """`width` is the number of columns of the sparse matrix, and `depth` that of the dense ones."""
    dtypes, (columns, starts) = tuple(x.dtype for x in request.inputs[1:]), request.inputs[2:]
    if dtypes[0].kind not in "fc":
        return f"there is no native sparse product of {dtypes[0]}"
    rows, count, is_vector = starts.shape[0] - 1, columns.shape[0], depth == 1

    def write_kernel(f: Function, target: Target) -> None:
        write(_Walk(f, target, dtypes, is_vector))
        f.finish(0)

    kernel = Kernel(f"sparse{write.__name__} {dtypes} {is_vector=}", write_kernel, is_optimised=True)
    addresses = [x.address for x in (*request.inputs, *request.outputs)]
    arguments = (*addresses, count, width, depth, *((BEGIN, END) if is_divisible else (0, rows)))
    nanoseconds = NANOSECONDS_A_SERIAL_STEP * request.typical(count * depth)
    return [Task(kernel, arguments, rows if is_divisible else 1, nanoseconds, (IndexError, BAD_PATTERN))]


class _Walk:
    """The arguments of a kernel, and the loops and arithmetic that all of them share."""

    def __init__(self, f: Function, target: Target, dtypes: tuple[Any, ...], is_vector: bool) -> None:
        self.f, self._target, (self._dtype, self._column_dtype, self._start_dtype) = f, target, dtypes
        word = partial(f.load, pointer=f.parameters[0])
        self.first, self.second, self._columns, self._starts, self.result = (word(PTR, index=i) for i in range(5))
        self._count, self.width, depth, self._begin, self._end = (word(I64, index=i) for i in range(5, 10))
        self.depth = 1 if is_vector else depth

    def rows(self) -> Any:
        return self.f.loop(self._begin, self._end)

    @contextmanager
    def entries(self, row: Value) -> Iterator[tuple[Value, Value]]:
        """A loop over the entries of `row`, with their columns."""
        start, stop = (self._index(self._start_dtype, self._starts, i, self._count + 1) for i in (row, row + 1))
        with self.f.loop(start, stop) as entry:
            yield entry, self._index(self._column_dtype, self._columns, entry, self.width)

    def _index(self, dtype: Any, array: Value, position: Value, limit: Value) -> Value:
        index = self.f.convert("sext", self.f.load(elements.llvm_type(dtype), array, position), I64)
        with self.f.when(self.f.compare("uge", index, limit), unlikely=True):
            self.f.leave(1)
        return index

    def load(self, array: Value, position: Value | int, lanes: int = 1) -> Element:
        return elements.load(self.f, self._dtype, array, position, lanes)

    def store(self, element: Element, array: Value, position: Value | int) -> None:
        elements.store(self.f, self._dtype, element, array, position)

    def clear(self, array: Value, start: Value | int, count: Value | int) -> None:
        with self.f.loop(start, start + count) as position:
            self.store(elements.constant(self.f, self._dtype, 0, 1), array, position)

    def add_product(self, a: Element, b: Element, array: Value, position: Value | int, lanes: int = 1) -> None:
        apply = partial(elements.apply, self.f, self._target)
        types = (self._dtype, self._dtype), self._dtype
        term = apply(arithmetic.multiply, (a, b), *types)
        self.store(apply(arithmetic.add, (self.load(array, position, lanes), term), *types), array, position)

    @contextmanager
    def sum_into(self, position: Value) -> Iterator[Value]:
        """A place to add up one entry of the result, which LLVM keeps in a register."""
        total = self.f.stack(elements.llvm_type(self._dtype), 2)
        self.store(elements.constant(self.f, self._dtype, 0, 1), total, 0)
        yield total
        self.store(self.load(total, 0), self.result, position)

    def add_row(self, entry: Value, source: Value, target: Value) -> None:
        """Adds the multiple of a row of the dense operand to a row of the result."""
        f, value, start = self.f, self.load(self.first, entry), 0
        widths = () if isinstance(self.depth, int) else (max(self._target.vector_bytes // self._dtype.itemsize, 2),)
        for lanes in (*widths, 1):
            stop = self.depth - (self.depth - start) % lanes
            splat = partial(f.splat, lanes=lanes)
            factor = Complex(*map(splat, value)) if isinstance(value, Complex) else splat(value)
            with f.loop(start, stop, lanes) as k:
                x = self.load(self.second, source * self.depth + k, lanes)
                self.add_product(factor, x, self.result, target * self.depth + k, lanes)
            start = stop


def _write_vector(w: _Walk) -> None:
    with w.rows() as row, w.sum_into(row) as total, w.entries(row) as (entry, column):
        w.add_product(w.load(w.first, entry), w.load(w.second, column), total, 0)


def _write_matrix(w: _Walk) -> None:
    with w.rows() as row:
        w.clear(w.result, row * w.depth, w.depth)
        with w.entries(row) as (entry, column):
            w.add_row(entry, column, row)


def _write_transposed(w: _Walk) -> None:
    w.clear(w.result, 0, w.width * w.depth)
    with w.rows() as row, w.entries(row) as (entry, column):
        w.add_row(entry, row, column)


def _write_sampled(w: _Walk) -> None:
    with w.rows() as row, w.entries(row) as (entry, column), w.sum_into(entry) as total, w.f.loop(0, w.depth) as k:
        w.add_product(w.load(w.first, row * w.depth + k), w.load(w.second, column * w.depth + k), total, 0)
