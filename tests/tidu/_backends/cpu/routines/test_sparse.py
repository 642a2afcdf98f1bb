import numpy as np
import pytest

import tidu
from tests.tidu._backends.cpu.routines.along_an_axis import assert_compiles_for_other_machines, run
from tests.tidu._backends.cpu.routines.guarded_memory import NARROW, WIDE, dense
from tidu._backends.cpu.routines import sparse as routines
from tidu_rules.primitives.sparse_products import sampled_product, sparse_product

# Rows, columns, the most entries in a row, and the columns of the dense operands.
SIZES = [(0, 3, 0, 2), (4, 3, 0, 1), (1, 1, 1, 1), (9, 5, 7, 1), (9, 5, 7, 0), (23, 11, 4, 19)]


def whole_numbers(rng, shape, dtype):
    """Their sums are exact in any order."""
    real, imaginary = rng.integers(-4, 5, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def pattern(rng, rows, width, most, dtype):
    """Unsorted, with duplicates and empty rows."""
    starts = np.cumsum([0, *rng.integers(0, most + 1, rows)]).astype(dtype)
    return rng.integers(0, width, starts[-1]).astype(dtype), starts


@pytest.mark.parametrize(("dtype", "index", "target"), [("f8", "i4", NARROW), ("f4", "i8", WIDE), ("c16", "i4", WIDE)])
def test_the_kernels_agree_with_the_reference(dtype, index, target):
    rng = np.random.default_rng(0)
    for rows, width, most, depth in SIZES:
        indices = pattern(rng, rows, width, most, index)
        values, a, b = (whole_numbers(rng, s, dtype) for s in [indices[0].shape, (rows, depth), (width, depth)])
        for x, transposed in [(b, False), (a, True)]:
            wanted = sparse_product(values, x, *indices, width=width, transposed=transposed)
            options = {"target": target, "width": width, "transposed": transposed}
            found = run(routines.sparse_product, [values, x, *indices], wanted.shape, dtype, **options)
            np.testing.assert_array_equal(found, wanted)
        found = run(routines.sampled_product, [a, b, *indices], values.shape, dtype, symbolic=True, target=target)
        np.testing.assert_array_equal(found, sampled_product(a, b, *indices))


def test_a_plan_serves_floats_natively_and_leaves_integers_to_the_reference():
    rng = np.random.default_rng(1)
    indices = pattern(rng, 20_000, 20_000, 9, "i4")

    def product(values, x):
        return sparse_product(values, x, *indices, width=20_000, transposed=False)

    for dtype, backend in [("f8", tidu.Backend.CPU), ("i8", tidu.Backend.REFERENCE)]:
        operands = whole_numbers(rng, indices[0].shape, dtype), whole_numbers(rng, (20_000, 3), dtype)
        compiled = tidu.jit(product)
        np.testing.assert_array_equal(compiled(*operands), tidu.jit(product, backend=tidu.Backend.REFERENCE)(*operands))
        assert [kernel.backend for kernel in compiled.plan(*operands).kernels] == [backend]


@pytest.mark.parametrize(("columns", "starts"), [([0, 2], [0, 1, 2]), ([-1, 0], [0, 1, 2]), ([0, 1], [0, 1, 3])])
def test_an_index_out_of_range_raises(columns, starts):
    compiled = tidu.jit(lambda *operands: sparse_product(*operands, width=2, transposed=True))
    with pytest.raises(IndexError, match="out of range"):
        compiled(np.ones(2), np.ones((2, 1)), np.array(columns), np.array(starts))


def test_they_compile_for_other_machines():
    inputs = [dense((7,), "f4"), dense((4, 9), "f4"), dense((7,), "i4"), dense((5,), "i4")]
    assert_compiles_for_other_machines(routines.sparse_product, inputs, inputs[1], width=4, transposed=False)
