"""The gradient of a stiff ODE's misfit: `solve_ivp` under tidu, against diffrax's Kvaerno5, at equal accuracy.

Each engine gets the loosest tolerance at which, and at the next two, its gradient is within `ACCURACY` of a difference
quotient of SciPy's own solver. diffrax gets the faster of its reverse and forward modes.
"""

from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from timing import in_own_process, seconds_per_call

ACCURACY, TOLERANCES = 1e-6, 10.0 ** np.arange(-3, -12, -0.5)
CELLS = 20


def robertson(xp, y, k):
    slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return xp.stack([back - slow, slow - back - fast, fast])


def brusselator(xp, y, k):
    u, v = y[:CELLS], y[CELLS:]
    spread = [xp.diff(xp.pad(x, 1, constant_values=edge), 2) * k[2] * CELLS**2 for x, edge in ((u, 1), (v, 3))]
    return xp.concatenate([k[0] + u * u * v - (k[1] + 1) * u + spread[0], k[1] * u - u * u * v + spread[1]])


class Problem(NamedTuple):
    rate: object
    constants: list
    y0: np.ndarray
    times: np.ndarray
    scale: object  # of each entry of the state


PROBLEMS = {
    "robertson": Problem(robertson, [0.04, 3e7, 1e4], np.eye(3)[0], np.logspace(-3, 4, 15), np.array([1, 3e-5, 1])),
    "brusselator": Problem(
        brusselator, [1, 3, 0.5], np.r_[1 + np.sin(np.linspace(0, 6, CELLS)), [3] * CELLS], np.arange(1.0, 11), 1.0
    ),
}


def with_scipy(problem, logs, tolerance):
    def rate(t, y):
        return problem.rate(np, y, np.exp(logs))

    span, tolerances = (0, problem.times[-1]), {"rtol": tolerance, "atol": tolerance * problem.scale}
    found = solve_ivp(rate, span, problem.y0, "Radau", problem.times, **tolerances)
    return np.sum((found.y.T / problem.scale - 0.5) ** 2)


def tidu_gradients(problem):
    import tidu

    return [tidu.jit(tidu.grad(lambda logs, tolerance: with_scipy(problem, logs, tolerance)))]


def diffrax_gradients(problem):
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)

    def misfit(adjoint):
        def of(logs, tolerance):
            term = diffrax.ODETerm(lambda t, y, k: problem.rate(jax.numpy, y, k))
            found = diffrax.diffeqsolve(
                *(term, diffrax.Kvaerno5(), 0.0, problem.times[-1], None, problem.y0, jax.numpy.exp(logs)),
                saveat=diffrax.SaveAt(ts=problem.times),
                stepsize_controller=diffrax.PIDController(tolerance, tolerance * problem.scale),
                adjoint=adjoint,
                max_steps=1 << 14,
                throw=False,
            )
            return jax.numpy.sum((found.ys / problem.scale - 0.5) ** 2)

        return of

    reverse, forward = misfit(diffrax.RecursiveCheckpointAdjoint()), misfit(diffrax.ForwardMode())
    return [jax.jit(jax.grad(reverse)), jax.jit(jax.jacfwd(forward))]


def timed(engine, name, wanted):
    """The least time of a gradient that is accurate enough, and its tolerance."""
    logs, results = np.log(PROBLEMS[name].constants), []
    for gradient in engine(PROBLEMS[name]):
        holds = [np.linalg.norm(gradient(logs, x) - wanted) <= ACCURACY * np.linalg.norm(wanted) for x in TOLERANCES]
        tolerance = next(each for place, each in enumerate(TOLERANCES) if all(holds[place : place + 3]))
        results.append((seconds_per_call(lambda f=gradient, each=tolerance: np.asarray(f(logs, each))), tolerance))
    return min(results)


def difference_quotients(problem, h=1e-3):
    def at(step):
        return with_scipy(problem, np.log(problem.constants) + step, 1e-12)

    return np.array([(8 * (at(d) - at(-d)) - at(2 * d) + at(-2 * d)) / (12 * h) for d in h * np.eye(3)])


def main():
    print(f"{'':>12} {'tidu, ms':>9} {'tolerance':>10} {'diffrax, ms':>12} {'tolerance':>10} {'diffrax / tidu':>15}")
    for name, problem in PROBLEMS.items():
        wanted = difference_quotients(problem)
        (ours, own), (theirs, other) = (
            in_own_process(timed, f, name, wanted) for f in (tidu_gradients, diffrax_gradients)
        )
        print(f"{name:>12} {ours * 1e3:9.3f} {own:10.0e} {theirs * 1e3:12.3f} {other:10.0e} {theirs / ours:15.1f}")


if __name__ == "__main__":
    main()
