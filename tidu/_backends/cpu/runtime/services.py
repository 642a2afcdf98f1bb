"""Kernels for the steps that are not arithmetic or control. A program compiles only those that it uses."""

from __future__ import annotations

import functools

from tidu._backends.cpu import system
from tidu._backends.cpu.llvm.builder import I32, I64, INTEGERS, VOID, Function, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.runtime.executor import call_back
from tidu._backends.cpu.runtime.instructions import Status
from tidu._backends.cpu.runtime.native import Words, call


def _write_copy(f: Function, target: Target) -> None:
    """(target, source, nbytes)"""
    arguments = Words(f.parameters[0])
    with f.when(arguments[2] > 0):
        call(f, "memcpy", arguments[0], arguments[1], arguments[2])
    f.finish(Status.DONE)


def _write_read(bits: int, f: Function, target: Target) -> None:
    """(slot's address, source)"""
    arguments = Words(f.parameters[0])
    Words(arguments[0])[0] = f.convert("sext", f.load(INTEGERS[bits], Words(arguments[1]).pointer), I64)
    f.finish(Status.DONE)


def _write_reserve(f: Function, target: Target) -> None:
    """(block, nbytes), where a block is two slots, an address and a capacity. What it held is not kept."""
    arguments = Words(f.parameters[0])
    block, nbytes = Words(arguments[0]), f.intrinsic("smax", arguments[1], 1)
    with f.when(nbytes > block[1], unlikely=True):
        empty(block)
        allocate(block, nbytes)
        with f.when(block[0].eq(0)):
            f.leave(Status.OUT_OF_MEMORY)
    f.finish(Status.DONE)


def _write_release(f: Function, target: Target) -> None:
    """(block)"""
    empty(Words(Words(f.parameters[0])[0]))
    f.finish(Status.DONE)


def allocate(block: Words, nbytes: Value) -> None:
    """Gives the block `nbytes` of aligned memory, or leaves it empty if there is none."""
    block[0] = address = system.allocate(block.function, nbytes)
    block[1] = block.function.select(address.eq(0), 0, nbytes)


def empty(block: Words) -> None:
    call(block.function, system.FREE, block[0], result=VOID)
    block[0] = block[1] = 0


def _write_host(f: Function, target: Target) -> None:
    """(frame, request, the addresses of the inputs and outputs...)"""
    arguments = Words(f.parameters[0])
    state = call(f, "PyGILState_Ensure", result=I32)
    raised = call_back(Words(arguments[0]), arguments[1])
    call(f, "PyGILState_Release", state, result=VOID)
    f.finish(f.convert("zext", raised, I32))


def _write_clock(f: Function, target: Target) -> None:
    """(counter, sign). Adding the time with the signs -1 and then 1 adds the time between."""
    arguments = Words(f.parameters[0])
    Words(arguments[0]).update("add", 0, system.nanoseconds(f) * arguments[1])
    f.finish(Status.DONE)


COPY = Kernel("runtime.copy", _write_copy)
READ = {size: Kernel(f"runtime.read{size}", functools.partial(_write_read, 8 * size)) for size in (1, 2, 4, 8)}
RESERVE = Kernel("runtime.reserve", _write_reserve)
RELEASE = Kernel("runtime.release", _write_release)
HOST = Kernel("runtime.host", _write_host)
CLOCK = Kernel("runtime.clock", _write_clock)
