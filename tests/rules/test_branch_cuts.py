"""On a branch cut the sign of a zero picks the side, and slopes are those of the side that NumPy's value is on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import tidu

ALONG = [-3.0, -1.5, -0.5, 0.5, 1.5, 3.0]
ON_AXES = np.array([complex(*pair) for x in ALONG for zero in (0.0, -0.0) for pair in ((x, zero), (zero, x))])
FUNCTIONS = {
    **{f.__name__: f for f in (np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh)},
    **{f.__name__: f for f in (np.sqrt, np.log, np.log2, np.log10, np.log1p, special.exp1, special.lambertw)},
    "power": lambda z: z**0.3,
    "root": lambda z: z**0.5,
    "own power": lambda z: z**z,
    "kv": lambda z: special.kv(0.3, z),
    "hyp2f1": lambda z: special.hyp2f1(0.3, 0.6, 1.7, z),
}


def differences(f, step=1e-5):
    """Scaling each part alone moves along the axis, and keeps the sign of the zero."""
    above, below = (f((ON_AXES.view(float) * (1 + h)).view(complex)) for h in (step, -step))
    return (above - below) / (2 * step * ON_AXES)


@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
def test_slopes_along_a_cut_are_those_of_the_value(f):
    def slope(z):
        return tidu.jvp(f, (z,), (np.ones_like(z),))[1]

    def all_three(z):
        backwards = np.conj(tidu.grad(lambda z: np.sum(f(z).real))(z))
        return slope(z), backwards, tidu.jvp(slope, (z,), (np.ones_like(z),))[1]

    expected = differences(f), differences(f), differences(slope)
    for function in (all_three, tidu.jit(all_three)):
        assert_allclose(function(ON_AXES), expected, rtol=1e-6)
