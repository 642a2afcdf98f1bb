"""Writes calls to BLAS and LAPACK, and the copies around them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tidu._backends.cpu.llvm.builder import F32, F64, I1, I8, I64, PTR, VOID, Function, Value
from tidu._backends.cpu.routines.lapack.symbols import symbol

PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd", "syrk": "herk"}
TRANSPOSED_STRIP = 16  # rows that a transposing copy reads at a time, so that it uses whole cache lines

Index = Value | int


def full_name(name: str, dtype: np.dtype[Any]) -> str:
    return PREFIXES[dtype.char] + (_COMPLEX_NAMES.get(name, name) if dtype.kind == "c" else name)


class Block(NamedTuple):
    """A C-ordered block of a matrix, whose rows start `stride` elements apart. Fortran sees its transpose."""

    start: Value
    stride: Index


class Fortran:
    """The library, for one function and one dtype. The program's arrays may be `stored` in another precision.

    Integers and characters are passed in 64-bit words, which come low byte first on every target. So they serve a
    library whose integers have either width, as does a workspace of such words.
    """

    def __init__(self, f: Function, dtype: np.dtype[Any], stored: np.dtype[Any] | None = None) -> None:
        self.stored = dtype if stored is None else stored
        self.f, self.dtype, self.is_complex = f, dtype, dtype.kind == "c"
        self.real = F64 if dtype.char in "dD" else F32
        self.element = self.real.times(2 if self.is_complex else 1)

    def call(self, name: str, *arguments: Value | int | float | str) -> None:
        """Passes everything by reference. A string is an option, and a float a scalar of the dtype."""
        self.f.call(symbol(full_name(name, self.dtype)), VOID, *map(self._reference, arguments))

    def succeeds(self, name: str, *arguments: Value | int | float | str) -> Value:
        """Calls a LAPACK function, whose last argument is its status."""
        status = self.f.variable(I64, 0)
        self.call(name, *arguments, status.slot)
        return status.get().eq(0)

    def _reference(self, argument: Value | int | float | str) -> Value:
        if isinstance(argument, Value) and argument.type is PTR:
            return argument
        if isinstance(argument, float):
            value = self.f.constant(self.element, [argument, 0.0][: self.element.lanes])
        else:
            value = self.f.coerce(ord(argument) if isinstance(argument, str) else argument, I64)
        slot = self.f.stack(value.type)
        self.f.store(value, slot)
        return slot

    # BLAS on C-ordered blocks. An option is "N" for a block itself and "C" for its adjoint.

    def subtract_product(
        self, a: Block, b: Block, c: Block, rows: Index, depth: Index, columns: Index, a_as: str = "N", b_as: str = "N"
    ) -> None:
        """`c -= a @ b`."""
        self.call("gemm", b_as, a_as, columns, rows, depth, -1.0, *b, *a, 1.0, *c)

    def by_lower(self, name: str, a: Block, a_as: str, b: Block, rows: Index, columns: Index, on_left: bool) -> None:
        """Multiplies `b` by the lower triangular `a` for "trmm", or by its inverse for "trsm"."""
        self.call(name, "R" if on_left else "L", "U", a_as, "N", columns, rows, 1.0, *a, *b)

    # Memory

    def at(self, pointer: Value, index: Index) -> Value:
        return self.f.emit(PTR, f"getelementptr {self.element}, {pointer}, {self.f.coerce(index, I64)}")

    def block(self, matrix: Block, row: Index, column: Index) -> Block:
        return Block(self.at(matrix.start, matrix.stride * row + column), matrix.stride)

    def load(self, pointer: Value, index: Index) -> Value:
        return self.f.load(self.element, self.at(pointer, index))

    def store(self, element: Value, pointer: Value, index: Index) -> None:
        self.f.store(element, self.at(pointer, index))

    def scaled(self, element: Value, real: float, imaginary: float) -> Value:
        """`element` with each of its parts multiplied by a constant."""
        return element * self.f.constant(self.element, [real, imaginary][: self.element.lanes])

    def copy(self, target: Value, source: Value, count: Value) -> None:
        f = self.f
        f.call("llvm.memcpy.p0.p0.i64", VOID, target, source, count * self.dtype.itemsize, f.constant(I1, 0))

    def clear(self, target: Value, count: Value) -> None:
        f = self.f
        f.call("llvm.memset.p0.i64", VOID, target, f.constant(I8, 0), count * self.dtype.itemsize, f.constant(I1, 0))

    def copy_lower(self, target: Value, source: Value, n: Value, first: Value, rows: Value) -> None:
        """Some rows of the lower triangle of a dense square matrix, with zeros above it."""
        with self.f.loop(first, first + rows) as row:
            start, count = row * n, row + 1
            self.copy(self.at(target, start), self.at(source, start), count)
            self.clear(self.at(target, start + count), n - count)

    def copy_in(self, work: Block, array: Value, start: Index, rows: Index, columns: Index) -> None:
        """From the dense matrix at `start` in one of the program's arrays, to Fortran's order."""
        stored = Fortran(self.f, self.stored)
        _copy_transposed(self, work, stored, Block(stored.at(array, start), columns), rows, columns)

    def copy_out(self, array: Value, start: Index, work: Block, rows: Index, columns: Index) -> None:
        stored = Fortran(self.f, self.stored)
        _copy_transposed(stored, Block(stored.at(array, start), columns), self, work, columns, rows)


def _copy_transposed(to: Fortran, target: Block, of: Fortran, source: Block, rows: Index, columns: Index) -> None:
    """Copies the `rows` by `columns` block `source`. The loops are written once for each pair of dtypes."""
    caller, types = to.f, [PTR, I64, PTR, I64, I64, I64]
    name = f"{caller.name}_{of.dtype}_to_{to.dtype}"
    if name not in caller.module.functions:
        f = caller.module.function(name, VOID, types, "internal")
        into, into_stride, start, stride, height, width = f.parameters
        with f.loop(0, height, TRANSPOSED_STRIP) as first:
            last = f.intrinsic("smin", first + TRANSPOSED_STRIP, height)
            with f.loop(0, width) as column, f.loop(first, last) as row:
                element = Fortran(f, of.dtype).load(start, row * stride + column)
                element = f.convert("fpext" if to.real is F64 else "fptrunc", element, to.real)
                Fortran(f, to.dtype).store(element, into, column * into_stride + row)
        f.finish()
    caller.call(name, VOID, *map(caller.coerce, (*target, *source, rows, columns), types))
