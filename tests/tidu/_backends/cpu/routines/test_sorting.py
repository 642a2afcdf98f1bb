import numpy as np
import pytest

from tests.tidu._backends.cpu.routines.along_an_axis import assert_compiles_for_other_machines, run, values
from tests.tidu._backends.cpu.routines.guarded_memory import dense, request
from tidu._backends.cpu.routines.sorting import argsort, searchsorted

DTYPES = pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i4", "i8", "u8", "f4", "f8"])
SYMBOLIC = pytest.mark.parametrize("symbolic", [False, True])


@DTYPES
@SYMBOLIC
def test_argsort_is_stable_and_puts_nan_last(dtype, symbolic):
    for shape in [(0,), (1,), (2,), (0, 4), (4, 0), (5, 16), (5, 17), (2, 3, 33), (64,), (3, 1001)]:
        x = values(shape, dtype, 0.3)
        np.testing.assert_array_equal(run(argsort, [x], shape, "i8", symbolic), np.argsort(x, kind="stable"))


@DTYPES
@SYMBOLIC
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_finds_numpys_places(dtype, side, symbolic):
    for *batch, length, count in [(0, 3), (3, 0), (1, 9), (2, 9), (0, 4, 4), (200, 200), (2, 3, 31, 50)]:
        table, sought = np.sort(values((*batch, length), dtype, 0.4)), values((*batch, count), dtype, 0.5)
        actual = run(searchsorted, [table, sought], sought.shape, "i8", symbolic, side=side)
        for row in np.ndindex(*batch):
            np.testing.assert_array_equal(actual[row], np.searchsorted(table[row], sought[row], side))


@pytest.mark.parametrize("dtype", ["f2", "c16"])
def test_dtypes_without_a_native_order_are_declined(dtype):
    array, indices = dense((4,), dtype), dense((4,), "i8")
    assert "no native ordering" in argsort(request([array], indices))
    assert "no native ordering" in searchsorted(request([array, array], indices, side="left"))


def test_they_compile_for_other_machines():
    array, indices = dense((4,), "f4"), dense((4,), "i8")
    assert_compiles_for_other_machines(argsort, [array], indices)
    assert_compiles_for_other_machines(searchsorted, [array, array], indices, side="right")
