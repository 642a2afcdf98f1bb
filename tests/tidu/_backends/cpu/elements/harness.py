"""Runs elementwise operations over arrays, and makes inputs for them."""

import ctypes
import itertools
import math
from dataclasses import replace

import numpy as np

from tests.tidu._backends.differential import BUILT_INS
from tidu._backends.cpu import elements
from tidu._backends.cpu.llvm.builder import I64, PTR
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.machine_code import load
from tidu._backends.cpu.llvm.target import host_target

HOST = host_target()
UNFUSED = replace(HOST, fused_multiply_add=False)
DTYPES = [np.dtype(name) for name in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16"]]
FLOATS = [np.dtype(np.float32), np.dtype(np.float64)]


def call(loaded, *words):
    """Calls a loaded kernel on integers and arrays, and returns its status."""
    packed = np.array([word.ctypes.data if isinstance(word, np.ndarray) else word for word in words], np.int64)
    return ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(loaded.address)(packed.ctypes.data)


def map_kernel(operations, dtypes):
    """A loop for each (name, result dtype, lanes). The words are a count, the operands and a result for each loop."""

    def write(f, target):
        count = f.load(I64, f.parameters[0])
        pointers = [f.load(PTR, f.parameters[0], 1 + word) for word in range(len(dtypes) + len(operations))]
        for (name, result_dtype, lanes), pointer in zip(operations, pointers[len(dtypes) :]):
            with f.loop(0, count, lanes) as i:
                operands = [elements.load(f, dtype, source, i, lanes) for dtype, source in zip(dtypes, pointers)]
                result = elements.apply(f, target, BUILT_INS[name], operands, dtypes, result_dtype)
                elements.store(f, result_dtype, result, pointer, i)
        f.finish(0)

    return Kernel(f"test map {operations} {dtypes}", write)


def run(operations, operands, target=HOST):
    """The result of each (name, result dtype, lanes) on the same operands."""
    count = len(operands[0])
    (loaded,) = load([map_kernel(operations, [x.dtype for x in operands])], target)
    results = [np.zeros(count + 64, dtype) for _, dtype, _ in operations]
    call(loaded, count, *[np.resize(x, count + 64) for x in operands], *results)
    return [result[:count] for result in results]


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        near_zero = np.array([-7, -2, -1, 0, 1, 2, 3, 7, info.bits - 1, info.bits, info.bits + 1]).astype(dtype)
        return np.concatenate([near_zero, np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)])
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1.0, -2.5, math.inf, -math.inf, math.nan]
        return np.array([complex(a, b) for a in parts for b in parts], dtype)
    info = np.finfo(dtype)
    tiny = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, info.eps, 0.1, 0.5]
    large = [255.5, 2**15, 2**31, 3e9, 2**32, 2**53, 2**63, 1e19, 2**64, info.max / 3, info.max, math.inf, math.nan]
    magnitudes = np.array([*tiny, 1, 1.5, 2, 2.5, 3, 10, *large], dtype)
    return np.concatenate([magnitudes, -magnitudes])


def random_values(dtype, count, rng):
    """Half random bit patterns, and half of moderate size."""
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    if dtype.kind == "c":
        part = np.dtype(dtype.char.lower())
        return np.stack([random_values(part, count, rng) for _ in "ri"], axis=1).view(dtype)[:, 0]
    patterns = np.frombuffer(rng.bytes(count // 2 * dtype.itemsize), dtype)
    moderate = rng.normal(size=count - count // 2) * 2.0 ** rng.integers(-3, 8, count - count // 2)
    if dtype.kind == "f":  # NumPy and the C library disagree about signalling NaNs
        return np.concatenate([np.where(np.isnan(patterns), np.nan, patterns), moderate.astype(dtype)])
    return np.concatenate([patterns, moderate.astype(np.int64).astype(dtype)])


def samples(dtypes, count=2000):
    """Operands: every combination of special values, and then random ones."""
    rng = np.random.default_rng(0)
    specials = [special_values(dtype) for dtype in dtypes]
    choices = np.array(list(itertools.product(*(range(len(values)) for values in specials)))).T
    return [np.concatenate([s[chosen], random_values(s.dtype, count, rng)]) for s, chosen in zip(specials, choices)]


def assert_same_bits(actual, expected, label, operands=()):
    """Equal in dtype and in every bit, except that all NaNs are alike."""
    assert actual.dtype == expected.dtype and actual.shape == expected.shape, label
    same = np.ones(actual.shape, bool)
    for a, b in ((actual.real, expected.real), (actual.imag, expected.imag)):
        same &= ((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))
    assert same.all(), (label, [x[~same][:4] for x in (*operands, actual, expected)])
