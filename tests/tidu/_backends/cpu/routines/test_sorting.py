import numpy as np
import pytest

from tests.tidu._backends.cpu.routines.along_an_axis import assert_compiles_for_other_machines, run, values
from tests.tidu._backends.cpu.routines.guarded_memory import dense, request
from tidu._backends.cpu.routines.searching import searchsorted
from tidu._backends.cpu.routines.sorting import argsort, argsort_end, sort
from tidu_rules.primitives import sequences

DTYPES = pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i4", "i8", "u8", "f4", "f8"])
SYMBOLIC = pytest.mark.parametrize("symbolic", [False, True])


@DTYPES
@SYMBOLIC
def test_argsort_is_stable_and_puts_nan_last(dtype, symbolic):
    for shape in [(0,), (1,), (2,), (0, 4), (4, 0), (5, 16), (5, 17), (2, 3, 33), (64,), (3, 1001)]:
        x = values(shape, dtype, 0.3)
        np.testing.assert_array_equal(run(argsort, [x], shape, "i8", symbolic), np.argsort(x, kind="stable"))
        found, wanted = run(sort, [x], shape, dtype, symbolic), np.sort(x, kind="stable")
        np.testing.assert_array_equal(found, wanted)
        np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("dtype", ["i8", "u8", "f8"])
def test_argsort_orders_keys_that_differ_only_in_their_last_bits(dtype):
    rng = np.random.default_rng(0)
    for length in (2, 3, 50, 1024, 3000):
        x = (rng.choice([-(2**63), -(2**61), 0, 2**62], (4, length)) + rng.integers(0, 2 * length, (4, length))).view(
            dtype
        )
        np.testing.assert_array_equal(run(argsort, [x], x.shape, "i8"), np.argsort(x, kind="stable"))


@DTYPES
@pytest.mark.parametrize("largest", [False, True])
def test_an_end_of_the_order_is_that_of_the_whole(dtype, largest):
    for length, count in [(18, 1), (64, 8), (101, 9), (1003, 40)]:
        x = values((5, length), dtype, 0.05)
        x[0], x[1], x[2] = np.sort(x[0]), np.sort(x[1])[::-1], x[2, 0]
        found = run(argsort_end, [x], x.shape, "i8", count=count, largest=largest)
        np.testing.assert_array_equal(found, sequences.argsort_end(x, count=count, largest=largest))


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
    assert_compiles_for_other_machines(argsort_end, [dense((99,), "f4")], dense((99,), "i8"), count=2, largest=True)
    assert_compiles_for_other_machines(searchsorted, [array, array], indices, side="right")
