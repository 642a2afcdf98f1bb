"""Rules that are right, on functions or inputs that invite blame. They were written, and labelled, by a model."""

import functools

import numpy as np
import scipy.integrate
import scipy.linalg
import scipy.optimize
import scipy.special
from jaxtyping import Complex128, Float, Float32, Float64

import tidu
from tests.tidu.testing.mistakes import exprel, guarded, softplus, solver
from tests.tidu.testing.rules import (
    COMPLEX,
    SINGLE,
    SQUARE,
    VECTOR,
    case,
    elementwise,
    logistic,
    scalar,
    with_backward,
    with_jvp,
)
from tidu.testing import arrays

SYMMETRIC = arrays(SQUARE, -2, 2).map(lambda a: a + a.T)
DEFINITE = arrays(SQUARE, -2, 2).map(lambda a: a @ a.T + np.eye(len(a)))
SIMPLEX = arrays(VECTOR, 0.1).map(lambda p: p / p.sum())
SPHERE = arrays(Float64[np.ndarray, "3"], 0.1).map(lambda v: v / np.linalg.norm(v))
ROTATIONS = arrays(Float64[np.ndarray, "3 3"], -1, 1).map(lambda a: scipy.linalg.expm(a - a.T))
ILL_CONDITIONED = arrays(Float64[np.ndarray, "6"], 0, 0.1).map(lambda x: 1 / (np.arange(6) + np.c_[1:7] + x))


def lyapunov():
    op = tidu.Primitive("lyapunov", scipy.linalg.solve_continuous_lyapunov, lambda a, q: q)

    @op.def_jvp
    def _(builder, primals, outputs, tangents):
        (a, _), (x,), (da, dq) = primals, outputs, tangents
        moved = 0 if da is None else da @ x + x @ da.T
        return [op(a, -moved if dq is None else dq - moved)]

    op.def_transpose(lambda builder, cotangents, inputs: [None, op(inputs[0].primal.T, cotangents[0])])
    return op


def cholesky():
    def rule(a, da):
        inverse = np.linalg.inv(op(a))
        inner = inverse @ da @ inverse.T
        return op(a) @ (np.tril(inner) - np.diag(np.diag(inner)) / 2)

    op = with_jvp(np.linalg.cholesky, rule)
    return op


def implicit(solve, slope):
    """`slope` is a function of the root."""
    op = elementwise(solve, lambda x: slope(op(x)))
    return op


def each(function):
    return lambda x: np.array([function(entry) for entry in x], float)


def fixed_point(x):
    y = np.zeros_like(x)
    while np.any(np.abs(y - (y := x + 0.6 * np.cos(y))) > 1e-6):
        pass
    return y


def decay(rate):
    return scipy.integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], rtol=1e-6, atol=1e-9).y[0, -1]


def sampled_mean(x):
    return np.mean(np.sin(x[:, None] + 1e-5 * np.random.default_rng().normal(size=(len(x), 50))), axis=1)


def tabulated(function):
    grid = np.linspace(-12, 12, 48001)
    return functools.partial(np.interp, xp=grid, fp=function(grid))


def sinc():
    near = lambda x: x * (-1 / 3 + x * x / 30)  # noqa: E731
    far = lambda x: (np.cos(x) - np.sin(x) / x) / x  # noqa: E731
    return elementwise(lambda x: np.sinc(x / np.pi), guarded(lambda x: abs(x) < 1e-2, near, far))


AWKWARD = {
    # Singular and ill-conditioned inputs
    "a solve at singular matrices": case(solver(lambda a: a.T), arrays(SQUARE, -2, 2).map(np.rint), VECTOR),
    "a complex solve": case(solver(lambda a: a.conj().T), Complex128[np.ndarray, "n n"], COMPLEX),
    "a solve near Hilbert's matrix": case(solver(lambda a: a.T), ILL_CONDITIONED, Float64[np.ndarray, "6"]),
    "Lyapunov's equation": case(lyapunov(), SQUARE, SQUARE),
    "a log-determinant in float32": case(
        with_jvp(lambda a: np.linalg.slogdet(a)[1], lambda a, da: np.sum(np.linalg.inv(a).T * da), scalar),
        Float32[np.ndarray, "n n"],
    ),
    # Solvers that stop early
    "a fixed point to 1e-6": case(implicit(fixed_point, lambda y: 1 / (1 + 0.6 * np.sin(y)))),
    "bisection to 1e-6": case(
        implicit(
            each(lambda x: scipy.optimize.bisect(lambda y: y**3 + y - x, -4, 4, xtol=1e-6)),
            lambda y: 1 / (3 * y * y + 1),
        ),
        Float64[np.ndarray, "1"],
    ),
    "Brent's method to 1e-6": case(
        implicit(
            each(lambda x: scipy.optimize.brentq(lambda y: np.sinh(y) + y - x, -9, 9, xtol=1e-6)),
            lambda y: 1 / (np.cosh(y) + 1),
        ),
        Float64[np.ndarray, "2"],
    ),
    "an adaptive integrator": case(implicit(each(decay), np.negative), arrays(Float64[np.ndarray, "1"], 0, 1)),
    # Strategies that keep to a manifold
    "Cholesky's factor of symmetric matrices": case(cholesky(), DEFINITE),
    "eigenvalues of symmetric matrices": case(
        with_jvp(
            lambda a: np.sum(np.linalg.eigvalsh(a) ** 3),
            lambda a, da: 3 * np.sum(a @ a * da),
            scalar,
        ),
        SYMMETRIC,
    ),
    "entropy on the simplex": case(
        with_jvp(lambda p: -np.sum(p * np.log(p)), lambda p, dp: -np.sum(np.log(p) * dp), scalar), SIMPLEX
    ),
    "an angle on the sphere": case(
        with_jvp(lambda v: np.arccos(v[2]), lambda v, dv: -dv[2] / np.hypot(v[0], v[1]), scalar), SPHERE
    ),
    "the inverse of a rotation": case(with_jvp(np.transpose, lambda q, dq: -q.T @ dq @ q.T), ROTATIONS),
    # Branches that are right
    "a series that is right": case(exprel(lambda x: 1 / 2 + x / 3 + x * x / 8 + x**3 / 30, 1e-2)),
    "a series for sinc": case(sinc(), Float[np.ndarray, "n"]),
    "a softplus with shortcuts": case(
        elementwise(
            softplus,
            lambda x: np.where(x > 20, 1.0, logistic(x)),
            lowering=lambda x: np.where(x > 20, x, np.log1p(np.exp(np.minimum(x, 20)))),
        ),
        Float[np.ndarray, "n"],
    ),
    "an epsilon that the impl has too": case(
        with_jvp(lambda x: np.sqrt(x @ x + 1e-12), lambda x, dx: x @ dx / np.sqrt(x @ x + 1e-12), scalar)
    ),
    "a rule that cancels near zero": case(
        elementwise(
            scipy.special.exprel,
            guarded(lambda x: x == 0, lambda x: 0.5 + x / 3, lambda x: (np.exp(x) - np.expm1(x) / x) / x),
        )
    ),
    "an ODE solved to an absolute tolerance": case(
        elementwise(
            np.vectorize(
                lambda x: scipy.integrate.solve_ivp(lambda t, y: -y, (0, 1.5), [x], rtol=1e-7, atol=1e-9).y[0, -1]
            ),
            lambda x: np.exp(-1.5),
        ),
        arrays(Float64[np.ndarray, ""], -1e-4, 1),
    ),
    # Kinks
    "Huber's loss": case(
        elementwise(lambda x: scipy.special.huber(1.345, x), lambda x: np.clip(x, -1.345, 1.345)),
    ),
    "soft thresholding": case(
        with_backward(lambda x: np.sign(x) * np.maximum(abs(x) - 1e-3, 0), lambda x, ct: ct * (abs(x) > 1e-3))
    ),
    "a wrapped angle": case(elementwise(lambda x: (x + np.pi) % (2 * np.pi) - np.pi, np.ones_like), SINGLE),
    # Low precision and noise
    "a long softmax in float32": case(
        softmax := with_jvp(scipy.special.softmax, lambda x, dx: softmax(x) * (dx - softmax(x) @ dx)),
        Float32[np.ndarray, "200"],
    ),
    "a Monte Carlo mean": case(elementwise(sampled_mean, np.cos)),
    "a table": case(elementwise(tabulated(np.sin), np.cos)),
}
