import numpy as np
import pytest

from tests.tidu._backends.cpu.elements.harness import assert_same_bits
from tests.tidu._backends.cpu.routines.along_an_axis import assert_compiles_for_other_machines, run, values
from tests.tidu._backends.cpu.routines.guarded_memory import dense, request
from tidu._backends.cpu.routines.recurrence import recurrence
from tidu_rules.primitives import sequences


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("gate_dtype", "dtype"), [("f8", "f8"), ("f4", "f4"), ("?", "f8"), ("?", "c16")])
def test_it_gives_the_bits_of_the_reference(gate_dtype, dtype, reverse):
    for shape in [(0,), (1,), (50,), (3, 0), (0, 3), (2, 7, 37)]:
        gates, terms = values(shape, gate_dtype, 0.05), np.flip(values(shape, dtype, 0.05)).copy()
        for axis in range(len(shape)):
            with np.errstate(all="ignore"):
                expected = sequences.recurrence(gates, terms, axis=axis, reverse=reverse)
            actual = run(recurrence, [gates, terms], shape, dtype, axis=axis, reverse=reverse, symbolic=reverse)
            assert_same_bits(actual, expected, (shape, axis))


def test_complex_gates_agree_with_the_reference_to_rounding():
    gates, terms = np.exp(1j * np.arange(24.0)).reshape(2, 4, 3)
    expected = sequences.recurrence(gates, terms, axis=0, reverse=False)
    np.testing.assert_allclose(run(recurrence, [gates, terms], (4, 3), "c16", axis=0, reverse=False), expected)


def test_it_declines_half_precision():
    array = dense((4,), "f2")
    assert "no native" in recurrence(request([array, array], array, axis=0, reverse=False))


def test_it_compiles_for_other_machines():
    array = dense((4, 9), "f4")
    assert_compiles_for_other_machines(recurrence, [array, array], array, axis=0, reverse=True)
