"""The lengths that the FFT kernels take, their scales and roots of unity. Lowerings ask too, so this needs no LLVM."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

RADICES = (8, 4, 2, 3, 5, 7, 11, 13, 17, 19, 23)  # the code for a prime grows with its square


def has_kernel(length: int) -> bool:
    return math.prod(radices_of(length)) == length


def radices_of(length: int) -> list[int]:
    radices = []
    for radix in RADICES:
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices or [1]


def scale_of(length: int, inverse: bool, norm: str) -> float:
    return length ** -(0.5 if norm == "ortho" else (norm == "backward") == inverse)


def roots_of_unity(numerators: Any, denominator: int, inverse: bool) -> Any:
    """Whole quarter turns are taken out first, which makes them exact and the others accurate."""
    quarters = np.rint(4 * numerators / denominator).astype(int)
    angles = (4 * numerators - quarters * denominator) / denominator * (np.pi / 2)
    roots = np.exp(1j * angles) * np.array([1, 1j, -1, -1j])[quarters % 4]
    return roots if inverse else np.conj(roots)
