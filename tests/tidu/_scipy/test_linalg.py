import numpy as np
from scipy import linalg

from tests.tidu._scipy.comparing import agrees, each

T = np.linspace(0.5, 1, 3)


def square(x):
    """Not symmetric, and positive definite in either triangle."""
    return np.diag([2.0, 3.0, 5.0]) + np.outer(x[:3], x[3:])


CALLS = [
    lambda x: linalg.solve_banded((1, 1), np.stack([x, x + 3, x**2]), np.cos(x)),
    lambda x: linalg.solve_banded((2, 1), np.stack([x, 1j * x + 3, x**2, -x]), np.outer(x, T)),
    lambda x: (linalg.solve(square(x), T), linalg.inv(square(x)), linalg.det(square(x))),
    lambda x: (linalg.cholesky(square(x)), linalg.cho_solve(linalg.cho_factor(square(x)), T)),
    lambda x: (linalg.lu_solve(linalg.lu_factor(square(x)), T), linalg.solve_triangular(square(x), T)),
    lambda x: (linalg.expm(square(x)), linalg.eigvalsh(square(x)), linalg.block_diag(x, x)),
]


@each(CALLS)
def test_a_call_agrees_with_scipy(call):
    agrees(call)
