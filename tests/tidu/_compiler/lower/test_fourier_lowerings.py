import itertools
import sys

import numpy as np
import pytest
import scipy.fft

import tidu
from tidu._compiler.lower.fourier import FOURIER_LOWERINGS
from tidu_rules.primitives import fourier

NORMS = ["backward", "ortho", "forward"]


def numbers(shape, dtype):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_close(found, wanted):
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    assert np.linalg.norm(found - wanted) <= 6 * np.finfo(wanted.dtype).eps * np.linalg.norm(wanted)


def assert_lowers(primitive, x, **params):
    assert_close(FOURIER_LOWERINGS[primitive](x, **params), primitive(x, **params))


@pytest.mark.parametrize("dtype", "FD")
@pytest.mark.parametrize("n", [29, 58, 129, 365, 1009])
def test_lengths_with_a_large_prime_factor_agree_with_the_reference(n, dtype):
    for norm, inverse in itertools.product(NORMS, (False, True)):
        assert_lowers(fourier.fft, numbers((31, n, 2), dtype), axes=(1, 2, 0), inverse=inverse, norm=norm)
        assert_lowers(fourier.rfft, numbers((2, n), dtype.lower()), norm=norm)
        assert_lowers(fourier.irfft, numbers((2, n // 2 + 1), dtype), size=n, norm=norm)


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("n", [1, 2, 7, 64, 65, 100, 257])
def test_cosine_and_sine_transforms_agree_with_the_reference(n, dtype):
    for sine, type, norm in itertools.product((False, True), (1, 2, 3, 4), NORMS):
        if (n, sine, type) != (1, False, 1):
            params = {"sine": sine, "type": type, "axes": (0, 2), "norm": norm}
            assert_lowers(fourier.trigonometric_transform, numbers((n, 2, 3), dtype), **params)


@pytest.mark.parametrize("n", [58, 59])
def test_the_parts_that_a_real_signal_lacks_are_zero_and_are_not_read(n):
    ends = [0] if n % 2 else [0, -1]
    spectrum = tidu.jit(np.fft.rfft)(numbers((n,), float))
    assert not spectrum.imag[ends].any()
    spectrum.imag[ends] = np.nan
    assert_close(tidu.jit(lambda s: np.fft.irfft(s, n))(spectrum), np.fft.irfft(spectrum, n))


def test_a_gradient_through_them_needs_no_python_unless_a_length_is_symbolic():
    bent = np.square if sys.platform == "win32" else np.tan  # Windows leaves a complex tangent to NumPy

    def loss(x):
        spectrum = np.fft.rfft2(scipy.fft.idst(scipy.fft.dctn(x) ** 2, type=4))
        return np.sum(np.abs(bent(spectrum / 1e3)))

    x = numbers((31, 67), float)
    compiled = tidu.jit(tidu.grad(loss))
    np.testing.assert_allclose(compiled(x), tidu.grad(loss)(x), rtol=1e-8)
    assert tidu.Backend.REFERENCE not in {kernel.backend for kernel in compiled.plan(x).kernels}
    assert_close(tidu.jit(lambda x: scipy.fft.dct(x), shapes=["31 n"])(x), scipy.fft.dct(x))
