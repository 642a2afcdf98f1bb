"""The reflectance of a stack of absorbing films, by transfer matrices."""

import numpy as np


def inputs():
    return (np.array([0.11, 0.07]), np.array([1.4, 2.3])), np.linspace(0.4, 0.7, 4)


def loss(params, wavelengths):
    total = np.tile(np.eye(2, dtype=np.complex128), (wavelengths.size, 1, 1))
    for thickness, real_index in zip(*params):
        index = real_index + 0.01j
        phase = 2 * np.pi * index * thickness * np.sqrt(1 - (0.3 / index) ** 2) / wavelengths
        layer = np.empty_like(total)
        layer[..., 0, 0] = layer[..., 1, 1] = np.cos(phase)
        layer[..., 0, 1], layer[..., 1, 0] = -1j * np.sin(phase) / index, -1j * np.sin(phase) * index
        total @= layer
    b, c = np.matvec(total, [1, 1.5]).T
    r = (b - c) / (b + c)
    return np.mean((r * r.conjugate()).real) + 0.01 * np.ptp(np.unwrap(np.angle(r)))
