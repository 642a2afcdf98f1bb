import numpy as np
import pytest

from tests.tidu._backends.cpu.elements.harness import assert_same_bits
from tests.tidu._backends.cpu.routines.along_an_axis import assert_compiles_for_other_machines, run, values
from tests.tidu._backends.cpu.routines.guarded_memory import HOST, NARROW, WIDE, dense, request
from tidu._backends.cpu.routines.cumulative import cumulative

SHAPES = [(0,), (1,), (50,), (3, 0), (0, 3), (5, 1), (2, 7, 37), (3, 700)]
LOOPS = [(name, dtype) for name in ("add", "multiply", "maximum", "minimum") for dtype in ("?", "i2", "u8", "f4", "f8")]


def check(combine, dtype, reverse, **options):
    flip = np.flip if reverse else lambda x, axis: x
    for shape in SHAPES:
        x = values(shape, dtype, 0.05)
        for axis in range(x.ndim):
            with np.errstate(all="ignore"):
                expected = flip(getattr(np, combine).accumulate(flip(x, axis), axis, x.dtype), axis)
            actual = run(cumulative, [x], shape, dtype, axis=axis, combine=combine, reverse=reverse, **options)
            assert_same_bits(actual, expected, (shape, axis))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("combine", "dtype"), [*LOOPS, ("add", "c16"), ("logaddexp", "f4"), ("logaddexp", "f8")])
def test_it_gives_the_bits_of_accumulate(combine, dtype, reverse):
    check(combine, dtype, reverse)


@pytest.mark.parametrize("target", [NARROW, HOST, WIDE], ids=["narrow", "host", "wide"])
def test_sizes_may_be_symbolic_at_any_vector_width(target):
    check("add", "f8", True, symbolic=True, target=target)


@pytest.mark.parametrize(("combine", "dtype"), [("add", "f2"), ("multiply", "c16"), ("maximum", "c8"), ("power", "f8")])
def test_it_declines_what_it_cannot_do_exactly(combine, dtype):
    reason = cumulative(request([dense((4,), dtype)], dense((4,), dtype), axis=0, combine=combine, reverse=False))
    assert f"no native {combine}" in reason


def test_it_compiles_for_other_machines():
    array = dense((4, 9), "f4")
    assert_compiles_for_other_machines(cumulative, [array], array, axis=0, combine="maximum", reverse=True)
