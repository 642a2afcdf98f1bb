import itertools

import numpy as np
import pytest
from scipy import fft

import tidu
from tests.tidu._scipy.comparing import X, agrees, each, entries


def grid(x):
    return np.sin(5 * np.outer(x[:4], x[3:]))


def cube(x):
    return np.stack([grid(x), 1j * grid(x**2)])


CALLS = [
    lambda x: (fft.fft(x), fft.ifft(x + 1j, 4, norm="ortho"), fft.rfft(x, 7), fft.irfft(x + 1j * x**2)),
    lambda x: (fft.hfft(x + 1j * x**2, 7), fft.ihfft(x, norm="forward", workers=2), fft.fft([x[0], 1, 2])),
    lambda x: (fft.fft2(grid(x)), fft.ifft2(grid(x), (2, 5)), fft.rfft2(grid(x), axes=(1, 0)), fft.irfft2(cube(x))),
    lambda x: (fft.hfft2(cube(x), norm="forward"), fft.ihfft2(grid(x), (3, -1)), fft.hfftn(cube(x))),
    lambda x: (fft.fftn(cube(x), s=4), fft.ifftn(cube(x), axes=0), fft.irfftn(cube(x), (3, -1), (2, 0))),
    lambda x: (fft.rfftn(grid(x), (2, 5)), fft.ihfftn(grid(x), norm="ortho")),
    lambda x: (fft.dct(x), fft.idct(x, 1, 9), fft.dst(cube(x), 3, axis=1), fft.idst(x, 4, norm="forward")),
    lambda x: (fft.dctn(grid(x), 1), fft.idctn(cube(x), norm="ortho"), fft.dctn(x, axes=())),
    lambda x: (fft.dstn(grid(x), s=(2, 5)), fft.idstn(grid(x), axes=0, orthogonalize=True), fft.dct(x[:1])),
    lambda x: (fft.fftshift(x), fft.ifftshift(grid(x), 0), fft.fftfreq(5, x[0]), fft.rfftfreq(6, x[1])),
]


@each(CALLS)
def test_a_call_agrees_with_scipy(call):
    agrees(call)


@pytest.mark.parametrize("transform", [fft.dct, fft.idct, fft.dst, fft.idst])
def test_each_cosine_and_sine_transform_has_scipys_matrix(transform):
    for type, norm, orthogonalize in itertools.product((1, 2, 3, 4), (None, "ortho", "forward"), (None, True, False)):
        options = {"type": type, "norm": norm, "orthogonalize": orthogonalize, "axis": 0}
        value, pullback = tidu.vjp(lambda x, options=options: transform(x, **options), np.eye(5))
        np.testing.assert_allclose(value, transform(np.eye(5), **options), atol=1e-14)
        np.testing.assert_allclose(pullback(np.eye(5))[0], value.T, atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64, np.int8])
def test_results_have_scipys_dtypes(dtype):
    def transforms(x):
        return fft.fft(x), fft.irfft(x), fft.dct(x), fft.idstn(x)

    x = (9 * X).astype(dtype)
    ours, theirs = tidu.jit(transforms)(x), transforms(x)
    assert [y.dtype for y in ours] == [y.dtype for y in theirs]
    np.testing.assert_allclose(entries(ours), entries(theirs), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: fft.fft(x, plan=object()), tidu.TraceError, "`plan`"),
        (lambda x: fft.fft(x, -1), tidu.ShapeError, "at least one point"),
        (lambda x: fft.fft2(grid(x), axes=(0, 0)), ValueError, "repeated axis"),
        (lambda x: fft.dct(x[:1], 1), tidu.ShapeError, "at least two points"),
        (lambda x: fft.dct(x, 5), ValueError, "type"),
        (lambda x: fft.dct(x + 1j, orthogonalize=True), tidu.TraceError, "orthogonalize"),
        (lambda x: fft.fht(x, 0.1, 0), tidu.TraceError, "fht"),
    ],
)
def test_what_cannot_be_computed_raises(call, error, message):
    with pytest.raises(error, match=message):
        tidu.jit(call)(X)
