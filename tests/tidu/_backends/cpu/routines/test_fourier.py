import numpy as np
import pytest

import tidu
from tests.tidu._backends.cpu.routines.along_an_axis import assert_compiles_for_other_machines, run
from tests.tidu._backends.cpu.routines.guarded_memory import NARROW, WIDE, dense
from tidu._backends.cpu.routines import fourier as routines
from tidu_rules.primitives import fourier

NORMS = ["backward", "ortho", "forward"]
MACHINES = pytest.mark.parametrize(("dtype", "target"), [("c16", NARROW), ("c16", WIDE), ("c8", WIDE)])


def numbers(shape, dtype):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary).astype(dtype)


def assert_agrees(name, x, target, **params):
    wanted = getattr(fourier, name)(x.astype(np.result_type(x, float)), **params)
    dtype = getattr(fourier, name)(x, **params).dtype
    found = run(getattr(routines, name), [x], wanted.shape, dtype, target=target, **params)
    assert np.linalg.norm(found - wanted) <= 3 * np.finfo(dtype).eps * np.linalg.norm(wanted), (x.shape, params)


@MACHINES
def test_complex_transforms_agree_with_the_reference(dtype, target):
    cases = [((2, n), (1,)) for n in (1, 2, 3, 16, 23, 30, 77, 250, 2048)]
    cases += [((6, 5), (0,)), ((3, 20, 9), (1,)), ((4, 3, 10), (2, 0, 1)), ((0, 8), (1,)), ((6,), (0, 0))]
    for i, (shape, axes) in enumerate(cases):
        assert_agrees("fft", numbers(shape, dtype), target, axes=axes, inverse=bool(i % 2), norm=NORMS[i % 3])


@MACHINES
def test_real_transforms_agree_with_the_reference(dtype, target):
    for i, n in enumerate([1, 2, 3, 4, 6, 26, 45, 100, 256]):
        assert_agrees("rfft", numbers((3, n), dtype).real.copy(), target, norm=NORMS[i % 3])
        assert_agrees("irfft", numbers((3, n // 2 + 1), dtype), target, size=n, norm=NORMS[i % 3])


@pytest.mark.parametrize("n", [8, 9])
def test_the_parts_that_a_real_signal_lacks_are_zero_and_are_not_read(n):
    ends = [0] if n % 2 else [0, -1]
    spectrum = tidu.jit(np.fft.rfft)(numbers((n,), "c16").real)
    assert not spectrum.imag[ends].any()
    spectrum.imag[ends] = np.nan
    np.testing.assert_allclose(tidu.jit(lambda s: np.fft.irfft(s, n))(spectrum), np.fft.irfft(spectrum, n))


@pytest.mark.parametrize("n", [96, 58])
def test_the_batch_may_be_symbolic(n):
    compiled = tidu.jit(lambda x: np.fft.fft(np.fft.fft(x)), shapes=[f"rows {n}"])
    for rows in (1, 700):
        x = numbers((rows, n), "c16")
        np.testing.assert_allclose(compiled(x), np.fft.fft(np.fft.fft(x)), atol=1e-11)
    assert {kernel.backend for kernel in compiled.plan(x).kernels} == {tidu.Backend.CPU}


def test_they_compile_for_other_machines():
    assert_compiles_for_other_machines(routines.rfft, [dense((60,), "f4")], dense((31,), "c8"), norm="ortho")
