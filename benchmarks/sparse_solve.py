"""The gradient through a finite-element solve, and compiled sparse products, against SciPy computing the value alone.

The problem is heat conduction in a square plate of bilinear elements, each with its own conductivity, and a cold rim.
"""

import resource
import statistics
import time

import numpy as np
from scipy import sparse
from scipy.sparse import linalg
from timing import in_own_process, time_ratio

import tidu

SIDE = 318  # elements, which leaves 317² = 100,489 unknowns
ELEMENT = np.array([[4, -1, -2, -1], [-1, 4, -1, -2], [-2, -1, 4, -1], [-1, -2, -1, 4]]) / 6
ROUNDS = 5


class Plate:
    def __init__(self, side):
        nodes = np.arange((side + 1) ** 2).reshape(side + 1, side + 1)
        corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], -1).reshape(-1, 4)
        self.rows, self.columns = np.repeat(corners, 4, axis=1).ravel(), np.tile(corners, 4).ravel()
        self.inner, self.load = nodes[1:-1, 1:-1].ravel(), np.full((side - 1) ** 2, side**-2.0)

    def stiffness(self, conductivity):
        entries = np.multiply.outer(conductivity, ELEMENT).ravel()
        return sparse.csr_array((entries, (self.rows, self.columns)))[self.inner][:, self.inner]

    def mean_temperature(self, conductivity):
        return np.mean(linalg.spsolve(self.stiffness(conductivity), self.load))


VARIANTS = {
    "SciPy, value alone": lambda f: f,
    "tidu.grad": tidu.grad,
    "tidu.jit of tidu.grad": lambda f: tidu.jit(tidu.grad(f)),
}


def seconds(function, seed):
    """Each call has new conductivities, since a plan would keep its factors for the same ones."""
    conductivity = np.random.default_rng(seed).uniform(0.5, 2, SIDE**2)
    started = time.perf_counter()
    function(conductivity)
    return time.perf_counter() - started


def measure(name):
    """The first call, the peak memory over that of the idle process, and then the time over SciPy's, taking turns."""
    small = Plate(3)
    VARIANTS[name](small.mean_temperature)(np.ones(9))
    plain = Plate(SIDE).mean_temperature
    function, idle = VARIANTS[name](plain), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    first, _, _ = (seconds(function, seed) for seed in range(3))
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle) / 1024
    ours, theirs = zip(*[(seconds(function, 3 + seed), seconds(plain, 3 + seed)) for seed in range(ROUNDS)])
    return statistics.median(ours), statistics.median(np.divide(ours, theirs)), first, megabytes


def products():
    A = Plate(SIDE).stiffness(np.ones(SIDE**2))
    x, X = np.cos(np.arange(A.shape[0])), np.cos(np.arange(16 * A.shape[0])).reshape(-1, 16)
    cases = {"A @ x": (lambda x: A @ x, x), "x @ A": (lambda x: x @ A, x), "A @ X, 16 columns": (lambda X: A @ X, X)}
    ratios = {}
    for name, (plain, operand) in cases.items():
        compiled = tidu.jit(plain)
        np.testing.assert_allclose(compiled(operand), plain(operand), atol=1e-12)
        ratios[name] = time_ratio(lambda: compiled(operand), lambda: plain(operand))  # noqa: B023
    return ratios


def main():
    print(f"| assembly and solve, {(SIDE - 1) ** 2:,} unknowns | seconds | over SciPy | first call, s | peak, MB |")
    print("|---" + "|--:" * 4 + "|")
    for name in VARIANTS:
        print("| {} | {:.2f} | {:.2f}× | {:.2f} | {:.0f} |".format(name, *in_own_process(measure, name)))
    print("\n| product under jit | time over SciPy's |\n|---|--:|")
    for name, ratio in in_own_process(products).items():
        print(f"| {name} | {ratio:.2f}× |")


if __name__ == "__main__":
    main()
