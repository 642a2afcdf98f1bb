"""Functions of the digits of a number: divisors, bit counts and binary exponents."""

from __future__ import annotations

import numpy as np

from tidu_rules.built_in import Elementwise, sample

_INTEGERS = sample((2, 3), (3,), low=-12, high=12, kinds="i")

gcd = Elementwise(np.gcd, _INTEGERS)
lcm = Elementwise(np.lcm, _INTEGERS)
bitwise_count = Elementwise(np.bitwise_count, sample((5,), kinds="i"))

spacing = Elementwise(np.spacing, sample((5,), low=1.1, high=1.9, kinds="f"))
spacing.def_derivative(None)

ldexp = Elementwise(np.ldexp, sample((5,), np.arange(-2, 3), kinds="f"))
ldexp.def_derivative(lambda x, n: np.ldexp(x.dtype.type(1), n), None)

# The second result of np.frexp.
binary_exponent = Elementwise(
    "binary_exponent", sample((5,), kinds="f"), impl=lambda x: np.frexp(x)[1], dtype=lambda x: np.intc
)
