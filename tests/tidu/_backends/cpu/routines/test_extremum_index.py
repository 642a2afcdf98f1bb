import numpy as np
import pytest

from tests.tidu._backends.cpu.elements.harness import call
from tests.tidu._backends.cpu.routines.along_an_axis import assert_compiles_for_other_machines, run, values
from tests.tidu._backends.cpu.routines.guarded_memory import HOST, NARROW, WIDE, dense, loaded, request
from tidu._backends.cpu.routines.extremum_index import extremum_index

SHAPES = [(1,), (7,), (64,), (0, 3), (5, 1), (2, 7, 37), (40, 128), (9, 701)]


def check(dtype, largest, **options):
    for x in [values(shape, dtype, share) for shape in SHAPES for share in (0, 0.1)]:
        for axis in np.flatnonzero(x.shape).tolist():
            expected = np.argmax(x, axis) if largest else np.argmin(x, axis)
            actual = run(extremum_index, [x], expected.shape, "i8", axis=axis, largest=largest, **options)
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "u8", "f4", "f8"])
def test_the_first_of_equals_and_the_first_nan_win(dtype, largest):
    check(dtype, largest)


@pytest.mark.parametrize("target", [NARROW, HOST, WIDE], ids=["narrow", "host", "wide"])
def test_sizes_may_be_symbolic_at_any_vector_width(target):
    check("f4", True, symbolic=True, target=target)


def test_the_extreme_is_found_at_every_place_in_a_long_row():
    found = run(extremum_index, [np.eye(75)], (75,), "i8", axis=1, largest=True)
    np.testing.assert_array_equal(found, np.arange(75))


@pytest.mark.parametrize("length", [16_384, 16_385, 20_011])
@pytest.mark.parametrize("largest", [True, False])
def test_the_first_extreme_wins_across_the_stretches_of_a_very_long_row(length, largest):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (40, length))
    for row in rows:
        places = rng.choice([0, 4095, 4096, 8191, 8192, length - 1, *rng.integers(length, size=4)], 3)
        row[places] = rng.choice([-2, 2, -2, 2, np.nan], 3)
    found = run(extremum_index, [rows], (40,), "i8", axis=1, largest=largest)
    np.testing.assert_array_equal(found, (np.argmax if largest else np.argmin)(rows, 1))


def test_an_empty_axis_fails_as_in_numpy():
    (task,) = extremum_index(request([dense((2, 0), "f8")], dense((2,), "i8"), axis=1, largest=True))
    assert call(loaded(task.kernel, HOST), 0, 0, 0, 1, 0, 2) == 1
    with pytest.raises(task.failure[0], match=task.failure[1]):
        np.argmax(np.empty((2, 0)), 1)


@pytest.mark.parametrize("dtype", ["f2", "c16"])
def test_it_declines_dtypes_without_a_native_order(dtype):
    assert "no native ordering" in extremum_index(request([dense((4,), dtype)], dense((), "i8"), axis=0, largest=True))


@pytest.mark.parametrize("axis", [0, 1])
def test_it_compiles_for_other_machines(axis):
    inputs, output = [dense((99, 99), "f8")], dense((99,), "i8")
    assert_compiles_for_other_machines(extremum_index, inputs, output, axis=axis, largest=False)
