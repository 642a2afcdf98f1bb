"""Convolutions and their gradients, as matrix products over a few shifted copies of a band of one image."""

from tidu._backends.cpu.routines.convolution.routine import (
    convolve,
    convolve_filter_gradient,
    convolve_input_gradient,
)

__all__ = ["convolve", "convolve_filter_gradient", "convolve_input_gradient"]
