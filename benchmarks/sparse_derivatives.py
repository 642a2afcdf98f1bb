"""Sparse Jacobians and Hessians under `jit`: of a collocation problem beside CasADi's, and of two large functions.

The problem swings up a pole on a cart, by the trapezoidal rule. Both engines get the same formulas, and each gives its
own sparse matrix. CasADi runs scalar expressions in its virtual machine, as its solvers do by default.
"""

import time
import tracemalloc

import numpy as np
from timing import in_own_process, seconds_per_call, time_ratio

KNOTS, STEP = 1001, 2e-3  # each knot has four states and a force: 5,005 variables
CART, POLE, LENGTH, GRAVITY = 1.0, 0.3, 0.5, 9.81


def defects(xp, position, angle, speed, spin, force):
    sin, cos = xp.sin(angle), xp.cos(angle)
    push, mass = force + POLE * LENGTH * spin**2 * sin, CART + POLE * sin**2
    acceleration = (push + POLE * GRAVITY * cos * sin) / mass
    turning = -(push * cos + (CART + POLE) * GRAVITY * sin) / (LENGTH * mass)
    pairs = (position, speed), (angle, spin), (speed, acceleration), (spin, turning)
    return [x[1:] - x[:-1] - STEP / 2 * (rate[1:] + rate[:-1]) for x, rate in pairs]


def with_tidu():
    import tidu

    def constraints(z):
        return np.concatenate(defects(np, *z.reshape(5, KNOTS)))

    def lagrangian(z, multipliers):
        return STEP * np.sum(z[-KNOTS:] ** 2) + multipliers @ constraints(z)

    return tidu.jit(tidu.sparse_jacobian(constraints)), tidu.jit(tidu.sparse_hessian(lagrangian))


def with_casadi():
    import casadi

    z, multipliers = casadi.SX.sym("z", 5 * KNOTS), casadi.SX.sym("multipliers", 4 * (KNOTS - 1))
    constraints = casadi.vertcat(*defects(casadi, *casadi.vertsplit(z, KNOTS)))
    lagrangian = STEP * casadi.sumsqr(z[-KNOTS:]) + casadi.dot(multipliers, constraints)
    return (
        casadi.Function("jacobian", [z], [casadi.jacobian(constraints, z)]),
        casadi.Function("hessian", [z, multipliers], [casadi.hessian(lagrangian, z)[0]]),
    )


def in_buffers(function, arguments):
    """CasADi's quickest call, which converts no argument and writes the entries to an array that is already there."""
    buffer, run = function.buffer()
    entries = np.empty(function.nnz_out(0))
    for position, argument in enumerate(arguments):
        buffer.set_arg(position, memoryview(argument))
    buffer.set_res(0, memoryview(entries))
    return lambda: (run(), buffer, entries)


def collocation():
    generator = np.random.default_rng(0)
    z, multipliers = generator.normal(size=5 * KNOTS), generator.normal(size=4 * (KNOTS - 1))
    rows = []
    for name, ours, theirs, given in zip(["Jacobian", "Hessian"], with_tidu(), with_casadi(), [[z], [z, multipliers]]):
        matrix = ours(*given)
        np.testing.assert_allclose(abs(matrix - theirs(*given).sparse()).max(), 0, atol=1e-12)
        calls = [lambda f=f, given=given: f(*given) for f in (ours, theirs)] + [in_buffers(theirs, given)]
        rows.append((name, matrix.nnz, *[1e3 * seconds_per_call(call) for call in calls]))
    return rows


def stencil(u):
    padded = np.pad(u, 1)
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * u + np.exp(u)


def chain(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2) + x[0] * np.sum(np.sin(x))


LARGE = {
    "Jacobian, five-point stencil on 300 × 300": ("sparse_jacobian", stencil, (300, 300)),
    "Hessian, chain of 50,000 with a dense row": ("sparse_hessian", chain, (50_000,)),
}


def large(name):
    """The first call finds the pattern and compiles. Watching memory would slow it, so that is done at another size."""
    import tidu

    transform, function, shape = LARGE[name]
    compiled, x = tidu.jit(getattr(tidu, transform)(function)), np.random.default_rng(0).random(shape)
    started = time.perf_counter()
    entries, first = compiled(x).nnz, time.perf_counter() - started
    each, ratio = seconds_per_call(lambda: compiled(x)), time_ratio(lambda: compiled(x), lambda: function(x))
    tracemalloc.start()
    fewer = compiled(x[1:]).nnz
    return entries, 1e3 * each, ratio, first, tracemalloc.get_traced_memory()[1] / fewer


def main():
    print(f"| collocation, {5 * KNOTS:,} variables | entries | tidu, ms | CasADi, ms | CasADi in buffers, ms |")
    print("|---" + "|--:" * 4 + "|")
    for row in in_own_process(collocation):
        print("| {} | {:,} | {:.3f} | {:.3f} | {:.3f} |".format(*row))
    print("\n| | entries | ms | over NumPy's function | first call, s | its peak, bytes an entry |")
    print("|---" + "|--:" * 5 + "|")
    for name in LARGE:
        print("| {} | {:,} | {:.2f} | {:.1f}× | {:.2f} | {:.0f} |".format(name, *in_own_process(large, name)))


if __name__ == "__main__":
    main()
