import ctypes
import mmap

import numpy as np
import pytest

from tests.tidu._backends.cpu.elements.harness import DTYPES, HOST, assert_same_bits, call, random_values
from tests.tidu._backends.cpu.routines.guarded_memory import forbid
from tidu._backends.cpu import elements
from tidu._backends.cpu.llvm.builder import I32, I64, PTR
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.machine_code import load

SIZES_OF_ELEMENT = pytest.mark.parametrize("dtype", [np.dtype(name) for name in ("?", "i2", "f4", "f8", "c8", "c16")])
CASES = [(lanes, stride) for lanes in (1, 2, 3, 8, 13) for stride in (1, -1, 0, 2, -2, 3, 4, 7)] + [(64, 1), (63, 2)]


def compiled(key, body):
    """A kernel whose words are two pointers and two integers."""

    def write(f, target):
        body(f, *(f.load(type, f.parameters[0], word) for word, type in enumerate((PTR, PTR, I64, I64))))
        f.finish(0)

    return load([Kernel(f"test access {key}", write)], HOST)[0]


@pytest.fixture(scope="module")
def page():
    """A page between two that cannot be touched."""
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8)
    for guard in (0, 2 * mmap.PAGESIZE):
        forbid(ctypes.c_void_p(pages.ctypes.data + guard))
    return pages[mmap.PAGESIZE : 2 * mmap.PAGESIZE]


def each_case(page, dtype, move):
    """Compiles `move` for every case, and yields each with its lanes up against either end of the page."""

    def body(f, strided, dense, case, run_time_stride):
        for number, (lanes, stride) in enumerate([*CASES, (5, run_time_stride)]):
            with f.when(case.eq(number)):
                move(f, strided, dense, lanes, stride)

    kernel, memory = compiled((move.__name__, dtype), body), page.view(dtype)
    for number, (lanes, stride) in enumerate([*CASES, (5, -3)]):
        offsets = np.arange(lanes) * stride
        for first in (-offsets.min(), len(memory) - 1 - offsets.max()):
            rng = np.random.default_rng(number)
            memory[:], dense = random_values(dtype, len(memory), rng), random_values(dtype, lanes, rng)
            before = memory.copy(), dense.copy()
            call(kernel, memory.ctypes.data + (int(first) - 1) * dtype.itemsize, dense, number, stride)
            yield first + offsets, before, (memory, dense)


@SIZES_OF_ELEMENT
def test_a_load_reads_its_lanes_and_nothing_beyond_them(page, dtype):
    def read(f, strided, dense, lanes, stride):
        elements.store(f, dtype, elements.load(f, dtype, strided, 1, lanes, stride), dense, 0)

    for positions, (memory, _), (_, loaded) in each_case(page, dtype, read):
        assert_same_bits(loaded, memory[positions], positions)


@SIZES_OF_ELEMENT
def test_a_store_writes_its_lanes_and_nothing_else(page, dtype):
    def write(f, strided, dense, lanes, stride):
        elements.store(f, dtype, elements.load(f, dtype, dense, 0, lanes), strided, 1, stride)

    for positions, (expected, values), (memory, _) in each_case(page, dtype, write):
        expected[positions] = values
        assert_same_bits(memory, expected, positions)


@SIZES_OF_ELEMENT
@pytest.mark.parametrize("indices", [[4], [3, -2, 3, 0, 9]])
def test_a_gather_reads_an_element_for_each_index(dtype, indices):
    def body(f, source, result, *_):
        gathered = elements.gather(f, dtype, source, f.constant(I32.times(len(indices)), indices))
        elements.store(f, dtype, gathered, result, 0)

    source, result = random_values(dtype, 12, np.random.default_rng(0)), np.empty(len(indices), dtype)
    call(compiled(("gather", dtype, indices), body), source[2:], result, 0, 0)
    assert_same_bits(result, source[np.add(indices, 2)], indices)


def test_any_nonzero_byte_is_true():
    def body(f, source, result, *_):
        elements.store(f, np.dtype(bool), elements.load(f, np.dtype(bool), source, 0, 5), result, 0)

    result = np.empty(5, np.uint8)
    call(compiled("bytes", body), np.array([0, 1, 2, 128, 254], np.uint8), result, 0, 0)
    assert result.tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_constant_is_the_number_in_that_dtype(dtype):
    numbers = {"f": [-0.0, 0.1, 1e300, np.nan], "c": [2, 0.1 - 3j], "b": [0, 2]}.get(dtype.kind)
    numbers = numbers or [True, np.iinfo(dtype).min, np.iinfo(dtype).max]

    def body(f, _, result, *__):
        for position, number in enumerate(numbers):
            elements.store(f, dtype, elements.constant(f, dtype, number, 3), result, 3 * position)

    result = np.empty(3 * len(numbers), dtype)
    call(compiled(("constant", dtype), body), 0, result, 0, 0)
    with np.errstate(over="ignore"):
        assert_same_bits(result, np.repeat(np.array(numbers, dtype), 3), dtype)
