"""Comparisons, and operations on booleans and bits. None has a derivative."""

from __future__ import annotations

import numpy as np

from tidu_rules.built_in import Elementwise, sample

_FLOATS, _BITS = sample((2, 3), (3,), kinds="f"), sample((2, 3), (3,), low=0, high=7, kinds="i")

equal = Elementwise(np.equal, _FLOATS)
not_equal = Elementwise(np.not_equal, _FLOATS)
less = Elementwise(np.less, _FLOATS)
less_equal = Elementwise(np.less_equal, _FLOATS)
greater = Elementwise(np.greater, _FLOATS)
greater_equal = Elementwise(np.greater_equal, _FLOATS)

isnan = Elementwise(np.isnan, sample((5,)))
isinf = Elementwise(np.isinf, sample((5,)))
isfinite = Elementwise(np.isfinite, sample((5,)))
signbit = Elementwise(np.signbit, sample((5,), kinds="f"))

logical_and = Elementwise(np.logical_and, sample((2, 3), (3,), kinds="b"))
logical_or = Elementwise(np.logical_or, sample((2, 3), (3,), kinds="b"))
logical_xor = Elementwise(np.logical_xor, sample((2, 3), (3,), kinds="b"))
logical_not = Elementwise(np.logical_not, sample((5,), kinds="b"))

bitwise_and = Elementwise(np.bitwise_and, _BITS)
bitwise_or = Elementwise(np.bitwise_or, _BITS)
bitwise_xor = Elementwise(np.bitwise_xor, _BITS)
invert = Elementwise(np.invert, sample((5,), kinds="ib"))
left_shift = Elementwise(np.left_shift, _BITS)
right_shift = Elementwise(np.right_shift, _BITS)
