"""`numpy.fft` against NumPy: values, shapes and dtypes under each transform, and derivatives to second order."""

import numpy as np
import pytest
from numpy import fft

import tidu
from tests.tidu._tracing.surface.numerical_calls import check_call, staged, table


@table(
    lambda z: (fft.fft(z), fft.fft(z, 5, 0, "ortho"), fft.ifft(z, 3, norm="forward"), fft.ifft(z)),
    lambda t: (fft.fft2(t), fft.ifft2(t, (2, 5)), fft.fftn(t), fft.ifftn(t, (-1, 3), (2, 0), "ortho")),
    lambda z: fft.fftn(z, (3, 5), (1, 1)),
    lambda v, m: (fft.rfft(v), fft.rfft(v, 4, norm="ortho"), fft.rfft(m, 6, 0, "forward"), fft.rfft(v, 1)),
    lambda z, m: (fft.irfft(z), fft.irfft(z, 7, 0, "ortho"), fft.irfft(m, 3, norm="forward"), fft.irfft(z, 1)),
    lambda t, z: (fft.rfft2(t), fft.rfftn(t, (3, 5), (2, 0)), fft.irfft2(z), fft.irfftn(t, (3, 2, 5), (0, 2, 1))),
    lambda z, v: (fft.hfft(z), fft.hfft(z, 5, 0, "forward"), fft.ihfft(v), fft.ihfft(v, 4, norm="ortho")),
    lambda t, v: (fft.fftshift(t), fft.ifftshift(t, 1), fft.ifftshift(v), fft.fftshift(t, (0, -1))),
    lambda f: (fft.fft(f), fft.rfft(f), fft.irfft(f), fft.ifft2(f)),
    lambda i, b: (fft.fft(i), fft.rfft(b), fft.irfft(i)),
    lambda e: fft.fft(e),
)
def test_transforms_follow_numpy(call):
    check_call(call)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: fft.fft(x, 0), tidu.ShapeError),
        (lambda x: fft.irfft(x[:1]), tidu.ShapeError),
        (lambda x: fft.fft2(x), tidu.ShapeError),
        (lambda x: fft.fftn(x, (2, 2), (0,)), tidu.ShapeError),
        (lambda x: fft.rfft(x + 1j), tidu.TraceError),
        (lambda x: fft.fft(x, norm="unitary"), ValueError),
    ],
)
def test_bad_input_is_refused_at_the_users_line(function, error):
    with pytest.raises(error, match=r"test_fft\.py:\d+"):
        staged(function)(np.ones(4))


@pytest.mark.parametrize("function", [fft.irfft, fft.hfft, fft.irfft2, fft.rfft])
def test_half_precision_gives_numpys_types(function):
    x = np.arange(6, dtype=np.float16).reshape(2, 3)
    np.testing.assert_allclose(staged(function)(x), function(x), rtol=1e-3, strict=True)


def test_only_a_complex_transform_may_have_any_symbolic_length():
    np.testing.assert_allclose(staged(fft.fft, shapes=["n"])(np.ones(3)), [3, 0, 0], atol=1e-15)
    with pytest.raises(tidu.ShapeError, match="Make that size static"):
        staged(fft.rfft, shapes=["n"])(np.ones(4))
