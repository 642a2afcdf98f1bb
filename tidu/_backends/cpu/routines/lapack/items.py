"""The frame that these routines share: a loop over items, inside which BLAS keeps to the calling thread."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu._backends.cpu import system
from tidu._backends.cpu.llvm.builder import I32, I64, PTR, VOID, Function, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.program import Word
from tidu._backends.cpu.routines.lapack import symbols
from tidu._backends.cpu.routines.lapack.fortran import PREFIXES, Fortran, full_name
from tidu._backends.cpu.routines.task import BEGIN, END, Request, Task
from tidu._backends.cpu.runtime.native import Words
from tidu._backends.memory import Address, Buffer
from tidu_rules.costs import LAPACK_FLOPS_A_NANOSECOND, NANOSECONDS_A_LAPACK_CALL
from tidu_rules.errors import ShapeError
from tidu_rules.sizes import Dim, Size

# BLAS's threads spin for tens of milliseconds after a call, so only work that lasts longer than that may use them.
LEAST_NANOSECONDS_FOR_BLAS_THREADS = 4e7
PANEL = 64  # no narrower than the blocks that LAPACK wants workspace for
LARGEST_INTEGER = 2**31 - 1
TOO_LARGE = "a size is beyond the 32-bit integers of BLAS"


def entries_of(request: Request) -> Any:
    return math.prod(request.inputs[0].shape[:-2])


def workspace(count: Dim, dtype: Any) -> Address:
    return Address(Buffer(count * np.dtype(dtype).itemsize, private=True))


def share(length: Value, part: Value, parts: Value) -> tuple[Value, Value]:
    """Where one of `parts` nearly equal parts of `length` starts, and how long it is."""
    first = length * part // parts
    return first, length * (part + 1) // parts - first


def library_task(
    request: Request,
    write: Callable[..., Value | None],
    calls: Sequence[str],
    arguments: Sequence[Word],
    flops: float,
    items: Dim | None = None,
    failure: str | None = None,
    dtype: np.dtype[Any] | None = None,
) -> list[Task] | str:
    """A task that runs `write(fortran, item, *arguments)` for each item: by default, each matrix of the batch.

    `write` depends on nothing but the dtypes and the number of arguments. It may call the functions `calls`, in
    `dtype`, and return whether it succeeded. `flops` is the likely work for an item, counted as if it were real.
    """
    stored, items = request.inputs[0].dtype, entries_of(request) if items is None else items
    dtype = stored if dtype is None else dtype
    if dtype.char not in PREFIXES:
        return f"BLAS has no functions for {dtype}"
    sizes = [word for word in arguments if not isinstance(word, Address)]
    integer = symbols.integer() if calls else I64
    if integer is VOID:
        return "the integers of SciPy's BLAS have an unknown width"
    if integer is I32 and any(request.typical(size) > LARGEST_INTEGER for size in sizes):
        return TOO_LARGE
    checks = _size_check([size for size in sizes if isinstance(size, Size)]) if integer is I32 else []
    if calls:
        symbols.register([full_name(call, dtype) for call in calls])
    count = request.typical(items)
    arithmetic = flops * (4 if dtype.kind == "c" else 1)
    each = NANOSECONDS_A_LAPACK_CALL + arithmetic / LAPACK_FLOPS_A_NANOSECOND if calls else arithmetic
    nanoseconds = count * each
    threads = request.threads if items == 1 and nanoseconds >= LEAST_NANOSECONDS_FOR_BLAS_THREADS else 1
    types = [PTR if isinstance(word, Address) else I64 for word in arguments]
    controlled = bool(calls) and symbols.thread_control() is not None

    def write_kernel(f: Function, target: Target) -> None:
        begin, end, most, *values = (f.load(type, f.parameters[0], i) for i, type in enumerate([I64] * 3 + types))
        sharing, failed = _write_sharing(f) if controlled else None, f.variable(I32, 0)
        if sharing:
            f.call(sharing, VOID, f.constant(I32, 1), most)
        with f.loop(begin, end) as item:
            if (succeeded := write(Fortran(f, dtype, stored), item, *values)) is not None:
                failed.set(f.select(succeeded, failed.get(), 1))
        if sharing:
            f.call(sharing, VOID, f.constant(I32, -1), most)
        f.finish(failed.get())

    name = f"{write.__module__}.{write.__name__}"
    kernel = Kernel(f"lapack {name} {len(arguments)} {stored} as {dtype} {integer} {controlled=}", write_kernel)
    error = None if failure is None else (np.linalg.LinAlgError, failure)
    return [*checks, Task(kernel, (BEGIN, END, threads, *arguments), items, nanoseconds, error)]


def _size_check(sizes: Sequence[Size]) -> list[Task]:
    """Raises at run time if one of these symbolic sizes does not fit in 32 bits."""
    message = f"{TOO_LARGE}. Leave out shapes=, so that tidu can choose another way."
    return [Task(_FITS, (len(sizes), *sizes), failure=(ShapeError, message))] if sizes else []


def _write_fits(f: Function, target: Target) -> None:
    """(count, the sizes...)"""
    arguments = Words(f.parameters[0])
    with f.loop(0, arguments[0]) as index, f.when(arguments[index + 1] > LARGEST_INTEGER, unlikely=True):
        f.leave(1)
    f.finish(0)


_FITS = Kernel("lapack fits", _write_fits)


def _write_sharing(kernel: Function) -> str:
    """Writes `sharing(change, most)`. The first kernel to enter BLAS limits its threads; the last out restores them."""
    f = kernel.module.function(f"{kernel.name}_sharing", VOID, [I32, I64], "internal")
    f.attributes += " noinline"
    f.module.globals[symbols.SHARING] = f"declare void @{symbols.SHARING}()"  # data, but only functions are linked
    (change, most), state = f.parameters, Value(f, PTR, f"@{symbols.SHARING}")
    with f.forever() as locked:
        f.break_if(f.emit(I32, f"atomicrmw xchg {state}, i32 1 acquire").eq(0), locked)
        system.yield_cpu(f)
    before = f.load(I32, state, 1)
    after = before + change
    f.store(after, state, 1)
    with f.when(before.eq(0)):
        own = f.call(symbols.GET_THREADS, I32)
        f.store(own, state, 2)
        f.call(symbols.SET_THREADS, VOID, f.intrinsic("smin", own, f.convert("trunc", most, I32)))
    with f.when(after.eq(0)):
        f.call(symbols.SET_THREADS, VOID, f.load(I32, state, 2))
    f.emit(VOID, f"store atomic i32 0, {state} release, align 4")
    f.finish()
    return f.name
