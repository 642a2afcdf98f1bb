import ctypes

import numpy as np
import pytest

from tests.tidu._backends.cpu.routines.guarded_memory import (
    FOREIGN,
    HOST,
    NARROW,
    WIDE,
    GuardedMemory,
    dense,
    loaded,
    request,
    strided,
)
from tidu._backends.cpu.llvm.object_code import compile_object
from tidu._backends.cpu.routines.matmul import matmul, pack_right, row_items
from tidu_rules.sizes import Size

f32, f64 = np.float32, np.float64
ORDERS = [(0, 1), (1, 0)]


def check(memory, a, b, c, target=HOST, accumulate=False, pack=False, **options):
    for array in (a, b, c) if accumulate else (a, b):
        memory.filled(array)
    expected = memory.view(a) @ memory.view(b) + (memory.view(c) if accumulate else 0)
    asked = request([a, b], c, target, accumulate=accumulate, **options)
    tasks, handle = pack_right(asked) if pack else ([], None)
    memory.run(tasks + matmul(asked, packed=handle), target)
    np.testing.assert_array_equal(memory.view(c), expected)
    memory.view(c)[...] = np.nan
    assert np.isnan(memory.bytes_of(c.address.buffer).view(c.dtype)).all(), "the gaps in the output were written"


@pytest.mark.parametrize(("target", "dtype"), [(HOST, f32), (HOST, f64), (NARROW, f32), (WIDE, f64)])
def test_awkward_sizes_and_strides_agree_with_numpy(target, dtype):
    rng = np.random.default_rng(0)
    for _ in range(150):
        m, k = (int(rng.choice([0, 1, 2, 3, 7, 8, 9, 11, 16, 50, 67, 130, 401])) for _ in range(2))
        n = int(rng.choice([0, 1, 8, 9, 10, 15, 16, 17, 23, 31, 33, 49, 100, 257, 300]))
        a, b = (
            strided(
                shape, dtype, ORDERS[rng.integers(2)], int(rng.choice([0, 3, 64])), int(rng.choice([1, 1, 1, 2, -1]))
            )
            for shape in ((m, k), (k, n))
        )
        c = strided((m, n), dtype, (0, 1), int(rng.integers(3)))
        accumulate, pack = rng.integers(2, size=2).astype(bool).tolist()
        check(GuardedMemory(rng), a, b, c, target, accumulate, pack, threads=int(rng.integers(1, 5)))


@pytest.mark.parametrize("n", [2, 3, 4, 5, 7])
@pytest.mark.parametrize("order", ORDERS)
def test_outputs_narrower_than_a_vector_agree_with_numpy(n, order):
    a, b, c = dense((19, 21), f32), strided((21, n), f32, order), dense((19, n), f32)
    check(GuardedMemory(np.random.default_rng(n)), a, b, c, accumulate=True)


@pytest.mark.parametrize(("m", "k", "n"), [(3, 3, 3), (1, 5, 2), (6, 1, 1), (1, 9, 16), (13, 10, 17), (70, 8, 32)])
def test_batches_may_be_permuted_or_broadcast(m, k, n):
    rng = np.random.default_rng(1)
    orders = [(0, 1, 2, 3), (0, 2, 1, 3), (1, 0, 3, 2), (2, 3), (0, 2, 3), (1, 3, 2)]
    for i, left in enumerate(orders):
        for right in orders:
            batch = [(2, 3), (5, 4), (1, 2)][rng.integers(3)]
            a, b = strided((*batch, m, k), f64, left), strided((*batch, k, n), f64, right)
            c = strided((*batch, m, n), f64, orders[rng.integers(2)])
            check(GuardedMemory(rng), a, b, c, accumulate=i == 1, pack=i == 2)


@pytest.mark.parametrize(("m", "k", "n"), [(10, 5001, 10), (3, 2050, 33), (5, 700, 600), (130, 800, 530)])
@pytest.mark.parametrize("order", ORDERS)
def test_long_depths_are_summed_in_blocks_and_parts(m, k, n, order):
    a, b, c = strided((m, k), f32, order), strided((k, n), f32, order), strided((m, n), f32, (0, 1), gap=1)
    check(GuardedMemory(np.random.default_rng(2)), a, b, c, accumulate=m < 6)


@pytest.mark.parametrize("typical", [(1, 1, 1), (500, 40, 40), (20, 100, 900), (8, 9000, 8)])
def test_symbolic_sizes_may_be_far_from_the_typical_ones(typical):
    rng, (m, k, n) = np.random.default_rng(3), map(Size.named, "mkn")
    for sizes in [(0, 3, 9), (4, 0, 9), (4, 3, 0), (5, 7, 3), (1, 1, 1), (70, 500, 41), (9, 20, 700)]:
        memory = GuardedMemory(rng, dict(zip("mkn", sizes)))
        a, b, c = dense((m, k), f32), dense((k, n), f32), dense((m, n), f32)
        check(memory, a, b, c, pack=True, typical=dict(zip("mkn", typical)))


def test_a_right_operand_of_symbolic_depth_is_packed_once():
    k = Size.named("k")
    a, b, c = dense((16, k), f32), dense((k, 250), f32), dense((16, 250), f32)
    assert pack_right(request([a, b], c, typical={"k": 64}))[1] is not None
    for depth in (0, 5, 500):
        check(GuardedMemory(np.random.default_rng(4), {"k": depth}), a, b, c, pack=True, typical={"k": 64})


@pytest.mark.parametrize("order", ORDERS)
def test_nan_and_infinity_stay_in_their_row_and_column(order):
    memory = GuardedMemory(np.random.default_rng(5))
    a, b = memory.filled(strided((11, 13), f32, order)), memory.filled(strided((13, 19), f32, order))
    c = dense((11, 19), f32)
    memory.view(a)[10, 12], memory.view(b)[0, 11] = np.nan, np.inf
    memory.run(matmul(request([a, b], c)), HOST)
    expected = (np.arange(11) == 10)[:, None] | (np.arange(19) == 11)
    np.testing.assert_array_equal(~np.isfinite(memory.view(c)), expected)


@pytest.mark.parametrize(("m", "k", "n"), [(100, 900, 300), (12, 5000, 12), (300, 400, 40)])
def test_the_bits_do_not_depend_on_the_number_of_threads(m, k, n):
    rng, results = np.random.default_rng(6), set()
    memory, a, b, c = GuardedMemory(rng), dense((m, k), f32), dense((k, n), f32), dense((m, n), f32)
    memory.view(a)[...], memory.view(b)[...] = rng.normal(size=(m, k)), rng.normal(size=(k, n))
    for threads in (1, 2, 7, 64):
        memory.run(matmul(request([a, b], c, threads=threads)), HOST)
        results.add(memory.view(c).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(("batch", "m", "n"), [((), 1000, 32), ((2,), 256, 16), ((9,), 20, 16), ((5,), 3, 3)])
def test_an_item_writes_just_the_rows_that_row_items_says(batch, m, n):
    memory = GuardedMemory(np.random.default_rng(7))
    a, b = memory.filled(dense((*batch, m, 3), f32)), memory.filled(dense((*batch, 3, n), f32))
    c = dense((*batch, m, n), f32)
    (task,), rows = matmul(request([a, b], c)), row_items(request([a, b], c))
    memory.run_range(ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(loaded(task.kernel, HOST).address), task, 2, 3)
    written = np.isfinite(memory.view(c).reshape(-1, n)).any(axis=1)
    assert np.flatnonzero(written).tolist() == list(range(2 * rows, 3 * rows))


def test_work_that_is_cut_by_columns_has_no_row_items():
    assert row_items(request([dense((64, 900), f32), dense((900, 900), f32)], dense((64, 900), f32))) is None


def test_products_of_ordinary_shapes_share_one_kernel():
    shapes = [(128, 784, 512), (16, 64, 256), (1000, 32, 32), (700, 700, 700)]
    asked = [request([dense((m, k), f32), dense((k, n), f32)], dense((m, n), f32), NARROW) for m, k, n in shapes]
    assert len({task.kernel for one in asked for task in matmul(one)}) == 1


def test_integers_and_outputs_with_scattered_columns_are_declined():
    assert "float32" in matmul(request([dense((8, 8), np.int64)] * 2, dense((8, 8), np.int64)))
    assert "adjacent" in matmul(request([dense((8, 8), f32)] * 2, strided((8, 8), f32, (1, 0))))


@pytest.mark.parametrize("target", FOREIGN, ids=lambda target: target.cpu)
def test_the_kernel_compiles_for_other_machines(target):
    (task,) = matmul(request([dense((64, 64), f32)] * 2, dense((64, 64), f32), target))
    assert compile_object(str(task.kernel.module("kernel", target)), target).startswith(b"\x7fELF")
