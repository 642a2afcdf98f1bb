"""Comparisons, and operations on booleans and bits. None has a derivative."""

from __future__ import annotations

import numpy as np

from tidu_rules.built_in import Elementwise, sample

_FLOATS, _BITS = sample((2, 3), (3,), kinds="f"), sample((2, 3), (3,), low=0, high=7, kinds="i")

equal = Elementwise(np.equal, _FLOATS, cost=1, harmless=True)
not_equal = Elementwise(np.not_equal, _FLOATS, cost=1, harmless=True)
less = Elementwise(np.less, _FLOATS, cost=1, harmless=True)
less_equal = Elementwise(np.less_equal, _FLOATS, cost=1, harmless=True)
greater = Elementwise(np.greater, _FLOATS, cost=1, harmless=True)
greater_equal = Elementwise(np.greater_equal, _FLOATS, cost=1, harmless=True)

isnan = Elementwise(np.isnan, sample((5,)), cost=1)
isinf = Elementwise(np.isinf, sample((5,)), cost=1)
isfinite = Elementwise(np.isfinite, sample((5,)), cost=1)
signbit = Elementwise(np.signbit, sample((5,), kinds="f"), cost=1)

logical_and = Elementwise(np.logical_and, sample((2, 3), (3,), kinds="b"), cost=1)
logical_or = Elementwise(np.logical_or, sample((2, 3), (3,), kinds="b"), cost=1)
logical_xor = Elementwise(np.logical_xor, sample((2, 3), (3,), kinds="b"), cost=1)
logical_not = Elementwise(np.logical_not, sample((5,), kinds="b"), cost=1)

bitwise_and = Elementwise(np.bitwise_and, _BITS, cost=1)
bitwise_or = Elementwise(np.bitwise_or, _BITS, cost=1)
bitwise_xor = Elementwise(np.bitwise_xor, _BITS, cost=1)
invert = Elementwise(np.invert, sample((5,), kinds="ib"), cost=1)
left_shift = Elementwise(np.left_shift, _BITS, cost=1)
right_shift = Elementwise(np.right_shift, _BITS, cost=1)
