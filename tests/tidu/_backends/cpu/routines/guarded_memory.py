"""Runs a routine's tasks directly, on memory that shows any access outside an array."""

import ctypes
import dataclasses
import functools
import mmap

import numpy as np

from tidu._backends.cpu import system
from tidu._backends.cpu.llvm import machine_code
from tidu._backends.cpu.llvm.target import host_target
from tidu._backends.cpu.routines.task import Request
from tidu._backends.memory import Address, Array, Buffer
from tidu_rules.sizes import substitute
from tidu_rules.types import ArrayType

POISON = 0xFF  # a NaN in either precision
HOST = host_target()
NARROW = dataclasses.replace(HOST, vector_bytes=16, vector_registers=16)
WIDE = dataclasses.replace(HOST, vector_bytes=64, vector_registers=32)
FOREIGN = [
    dataclasses.replace(WIDE, triple="x86_64-unknown-linux-gnu", cpu="skylake-avx512", features=""),
    dataclasses.replace(
        NARROW, triple="aarch64-unknown-linux-gnu", cpu="generic", features="+neon", vector_registers=32
    ),
    dataclasses.replace(NARROW, triple="x86_64-unknown-linux-gnu", cpu="x86-64", features="", fused_multiply_add=False),
]


@functools.cache
def loaded(kernel, target):
    return machine_code.load([kernel], target)[0]


def forbid(page):
    if system.WINDOWS:
        no_access, before = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(page, mmap.PAGESIZE, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, 0) == 0


class GuardedMemory:
    """Each buffer starts as poison, follows more poison, and ends at a page that cannot be touched."""

    def __init__(self, rng, sizes=None):
        self.rng, self.sizes, self.blocks = rng, sizes or {}, {}

    def bytes_of(self, buffer):
        if buffer not in self.blocks:
            nbytes = substitute(buffer.nbytes, self.sizes)
            end = (nbytes // mmap.PAGESIZE + 2) * mmap.PAGESIZE
            pages = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
            pages[:end] = POISON
            forbid(ctypes.c_void_p(pages.ctypes.data + end))
            self.blocks[buffer] = pages[: end - nbytes], pages[end - nbytes : end]
        return self.blocks[buffer][1]

    def view(self, array):
        shape, strides = ([substitute(n, self.sizes) for n in dims] for dims in (array.shape, array.strides))
        if 0 in shape:
            return np.empty(shape, array.dtype)
        data, offset = self.bytes_of(array.address.buffer), substitute(array.address.offset, self.sizes)
        return np.ndarray(shape, array.dtype, data, offset, [s * array.dtype.itemsize for s in strides])

    def filled(self, array):
        """Small integers, whose sums are exact in any order."""
        view = self.view(array)
        view[...] = self.rng.integers(-4, 5, view.shape)
        return array

    def run(self, tasks, target):
        """Runs each task's items in ranges of random lengths, in a random order."""
        for task in tasks:
            for buffer, contents in task.constants:
                self.bytes_of(buffer)[:] = contents.view(np.uint8)
            function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(loaded(task.kernel, target).address)
            items = substitute(task.items, self.sizes)
            edges = sorted({0, items, *self.rng.integers(0, items + 1, self.rng.integers(4)).tolist()})
            for i in self.rng.permutation(len(edges) - 1):
                self.run_range(function, task, edges[i], edges[i + 1])
        assert all((before == POISON).all() for before, _ in self.blocks.values())

    def run_range(self, function, task, begin, end):
        registers, words = self.sizes | {"%begin": begin, "%end": end}, []
        for word in task.arguments:
            if isinstance(word, Address):
                data = self.bytes_of(word.buffer)
                if word.buffer.private:
                    data[:] = POISON
                word = data.ctypes.data + word.offset
            words.append(substitute(word, registers))
        assert function((ctypes.c_int64 * len(words))(*words)) == 0


def dense(shape, dtype):
    return Array.dense(ArrayType(shape, dtype))


def strided(shape, dtype, order, gap=0, step=1):
    """An array whose axes lie in memory in `order`, outermost first. An axis left out is broadcast."""
    strides, stride = [0] * len(shape), abs(step)
    for axis in reversed(order):
        strides[axis], stride = stride, stride * shape[axis] + gap
    reach, itemsize = sum(s * max(n - 1, 0) for s, n in zip(strides, shape)), np.dtype(dtype).itemsize
    address = Address(Buffer((reach + 1) * itemsize), reach * itemsize if step < 0 else 0)
    return Array(address, ArrayType(shape, dtype), tuple(s if step > 0 else -s for s in strides))


def request(inputs, output, target=HOST, threads=2, typical=None, **params):
    return Request(tuple(inputs), (output,), params, target, threads, typical or {})
