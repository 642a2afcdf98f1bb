"""A step of two-dimensional turbulence in Fourier space, with dealiasing."""

import numpy as np
from numpy.fft import irfft2, rfft2


def inputs():
    return ((np.random.default_rng(7).normal(size=(6, 6)), 0.05),)


def loss(params):
    field, viscosity = params
    n = len(field)
    kx, ky = np.meshgrid(np.fft.fftfreq(n, 1 / n), np.fft.rfftfreq(n, 1 / n), indexing="ij")
    k2 = kx**2 + ky**2
    w = rfft2(field)
    with np.errstate(divide="ignore", invalid="ignore"):
        stream = w / k2
    stream[0, 0] = 0
    u, v, wx, wy = (irfft2(1j * k * f, field.shape) for k, f in [(ky, stream), (-kx, stream), (kx, w), (ky, w)])
    advection = rfft2(u * wx + v * wy)
    advection[k2 > 4] = 0
    w -= 0.1 * advection
    w *= np.exp(-viscosity * k2)
    spectrum, _ = np.histogram(np.sqrt(k2), bins=3, weights=abs(w) ** 2)
    return np.log(spectrum).sum() + np.hypot(*np.gradient(irfft2(w))).mean()
