"""A NumPy memory handler that keeps a few large freed results, so that the next ones cost no page faults.

It is in force only while a result is made. NumPy allocates and frees with the GIL held, which guards its state.
"""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from tidu._backends.cpu import system
from tidu._backends.cpu.llvm.builder import I64, PTR, VOID, Function, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.runtime import c_api
from tidu._backends.cpu.runtime.machine import load
from tidu._backends.cpu.runtime.native import Words, call, immortal
from tidu._backends.cpu.runtime.services import empty
from tidu_rules.types import ArrayType

LEAST_BYTES = 64 << 10  # the C library recycles smaller blocks well
MOST_BYTES = 256 << 20
MOST_BLOCKS = 64  # a power of two

# NumPy's `PyDataMem_Handler` is the first 21 words. A ring of (address, size) blocks follows.
_CONTEXT, _MALLOC, _CALLOC, _REALLOC, _FREE, _NEWEST, _KEPT_BYTES, _BLOCKS = range(16, 24)
_CAPSULE_NAME = immortal(b"mem_handler")


def may_be_large(type: ArrayType) -> bool:
    return c_api.OBJECTS_ARE_KNOWN and (type.symbolic or type.nbytes >= LEAST_BYTES)


class Recycler:
    def __init__(self, target: Target) -> None:
        self._state = np.zeros(_BLOCKS + 2 * MOST_BLOCKS, np.int64)
        self._state.view(np.uint8)[:128] = list(b"tidu".ljust(127, b"\0") + b"\1")  # the name and the version
        self._reset = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(load([RESET_RECYCLER], target)[0].address)
        self._set_handler = c_api.function("PyDataMem_SetHandler", ctypes.py_object, ctypes.py_object)
        self.drop_blocks()
        new = c_api.function("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        self.handler = new(self._state.ctypes.data, _CAPSULE_NAME, None)

    @property
    def kept_bytes(self) -> int:
        return self._state.item(_KEPT_BYTES)

    def drop_blocks(self) -> None:
        self._reset(self._state.ctypes.data)

    def empty(self, type: ArrayType) -> np.ndarray:
        previous = self._set_handler(self.handler)
        try:
            return np.empty(type.shape, type.dtype)
        finally:
            self._set_handler(previous)


@functools.cache
def recycler(target: Target) -> Recycler:
    return immortal(Recycler(target))


def _write_reset(f: Function, target: Target) -> None:
    """Fills in the handler's functions, and frees what it has kept."""
    state = Words(f.parameters[0])
    state[_CONTEXT] = state.address()
    writers = {_MALLOC: _write_malloc, _CALLOC: _write_calloc, _REALLOC: _write_realloc, _FREE: _write_free}
    for field, write in writers.items():
        write(f.module.function(f"handler{field}", I64, [PTR, I64, I64][: 2 if field == _MALLOC else 3], "internal"))
        f.store(Value(f, PTR, f"@handler{field}"), state.after(field).pointer)
    with f.loop(0, MOST_BLOCKS) as age:
        _evict(state, age)
    f.finish(0)


def _write_malloc(f: Function) -> None:
    state, nbytes = Words(f.parameters[0]), f.parameters[1]
    with f.loop(0, MOST_BLOCKS) as age:
        block = _block(state, age)
        with f.when(block[1].eq(nbytes) & block[0].ne(0)):
            address = block[0]
            block[0] = block[1] = 0
            state[_KEPT_BYTES] -= nbytes
            f.leave(address)
    f.finish(system.allocate(f, nbytes))


def _write_calloc(f: Function) -> None:
    f.finish(system.allocate_zeros(f, *f.parameters[1:]))


def _write_realloc(f: Function) -> None:
    f.finish(system.reallocate(f, *f.parameters[1:]))


def _write_free(f: Function) -> None:
    state, address, nbytes = Words(f.parameters[0]), f.parameters[1], f.parameters[2]
    with f.when((nbytes < LEAST_BYTES) | (nbytes > MOST_BYTES)):
        call(f, system.FREE, address, result=VOID)
        f.leave(0)
    with f.loop(1 - MOST_BLOCKS, 1) as minus_age:
        is_oldest = minus_age.eq(1 - MOST_BLOCKS)
        with f.when(is_oldest | (state[_KEPT_BYTES] + nbytes > MOST_BYTES)):
            _evict(state, -minus_age)
    state[_NEWEST] += 1
    state[_KEPT_BYTES] += nbytes
    newest = _block(state, 0)
    newest[0], newest[1] = address, nbytes
    f.finish(0)


def _block(state: Words, age: Value | int) -> Words:
    return state.after((state[_NEWEST] - age & MOST_BLOCKS - 1) * 2 + _BLOCKS)


def _evict(state: Words, age: Value) -> None:
    block = _block(state, age)
    state[_KEPT_BYTES] -= block[1]
    empty(block)


RESET_RECYCLER = Kernel("runtime.recycling", _write_reset)
