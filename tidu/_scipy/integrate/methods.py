"""One step of an ODE: by a Runge-Kutta pair of SciPy's, or for stiff problems by a Rosenbrock method."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.polynomial import Polynomial
from scipy import integrate

from tidu._scipy.integrate.stage_systems import finite, stage_solver
from tidu._transforms.control.branches import cond
from tidu._transforms.control.checkpoint import checkpoint
from tidu._transforms.forward import jvp
from tidu._transforms.reverse import stop_gradient

Rate: TypeAlias = Callable[[Any, Any], Any]  # from the time and the state to the state's rate of change

_SMALL_SYSTEM = 16  # unknowns, whose matrix costs little beside the rest of a step
# RK45 is stable while the step times the Jacobian's largest eigenvalue is under 3.3. That eigenvalue is estimated by
# `_POWERS` rounds of power iteration, which may find only half of it.
_STABLE_STEP, _POWERS = 1.5, 4


class Step(NamedTuple):
    y: Any
    rate: Any  # at the end of the step
    errors: list[Any]  # estimates, which `Method.error` weighs
    polynomial: Any  # of the fraction of the step, with a row of coefficients for each power


class Method(Protocol):
    @property
    def order(self) -> int:
        """That of the error estimate."""

    @property
    def evaluations(self) -> int: ...

    @property
    def degree(self) -> int:
        """That of the polynomial."""

    def step(self, rate: Rate, t: Any, y: Any, first: Any, h: Any) -> Step:
        """`first` is `rate(t, y)`."""

    def error(self, errors: Sequence[Any], scale: Any) -> Any:
        """Under 1 for a step that is accurate enough."""


def mean_square(x: Any) -> Any:
    return np.mean(np.square(x))


def value_at(polynomial: Any, fraction: Any) -> Any:
    """By Horner's rule. The powers are on the last axis but one."""
    value = polynomial[..., -1, :]
    for power in reversed(range(polynomial.shape[-2] - 1)):
        value = value * fraction + polynomial[..., power, :]
    return value


def _combined(weights: Sequence[float], stages: Sequence[Any]) -> Any:
    terms = [float(weight) * stage for weight, stage in zip(weights, stages) if weight]
    return sum(terms[1:], terms[0]) if terms else np.zeros_like(stages[0])


def _by_power(rows: Sequence[Any], exponents: Sequence[tuple[int, int]]) -> np.ndarray:
    """Weights of the stages for each power of x from the first, given those for each xⁱ (1 - x)ʲ."""
    basis = [(Polynomial([0, 1]) ** i * Polynomial([1, -1]) ** j).coef[1:] for i, j in exponents]
    return _padded(basis).T @ _padded(rows)


def _padded(rows: Sequence[Any]) -> np.ndarray:
    return np.array([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows], float)


@dataclass(frozen=True, eq=False)
class RungeKutta:
    """The stage at `evaluations` is at the end of the step. Any after it serve only the polynomial."""

    order: int
    evaluations: int
    times: Sequence[float]
    weights: Sequence[Sequence[float]]
    error_weights: Sequence[Any]
    polynomial_weights: Sequence[Sequence[float]]

    @property
    def degree(self) -> int:
        return len(self.polynomial_weights)

    def step(self, rate: Rate, t: Any, y: Any, first: Any, h: Any) -> Step:
        states, stages = [y], [first]
        for time, weights in zip(self.times[1:], self.weights[1:]):
            states.append(y + h * _combined(weights, stages))
            stages.append(rate(t + float(time) * h, states[-1]))
        errors, powers = (
            [h * _combined(row, stages) for row in rows] for rows in (self.error_weights, self.polynomial_weights)
        )
        return Step(states[self.evaluations], stages[self.evaluations], errors, np.stack([y, *powers]))

    def error(self, errors: Sequence[Any], scale: Any) -> Any:
        """With a second, cruder estimate, the ratio of the two tells how much the first overstates."""
        fine, *crude = (mean_square(error / scale) for error in errors)
        return np.where(fine == 0, 0, fine / np.sqrt(fine + crude[0] / 100)) if crude else np.sqrt(fine)


def _from_scipy(pair: Any) -> RungeKutta:
    """With SciPy's coefficients, and its control of the step, the solution is SciPy's to rounding."""
    order, count, times, weights = pair.error_estimator_order, pair.n_stages, [*pair.C, 1], [*pair.A, pair.B]
    if pair is not integrate.DOP853:
        return RungeKutta(order, count, times, weights, [pair.E], pair.P.T)
    change, (first, *_, last) = np.append(pair.B, 0), np.eye(count + 1)
    rows = [change, first - change, 2 * change - first - last, *pair.D]
    powers: Any = _by_power(rows, [(i // 2 + 1, (i + 1) // 2) for i in range(len(rows))])
    return RungeKutta(order, count, [*times, *pair.C_EXTRA], [*weights, *pair.A_EXTRA], [pair.E5, pair.E3], powers)


class Rosenbrock:
    """Steinebach's Rodas5P (2023), which is L-stable, of order 5, and solves linear systems but never iterates."""

    order, evaluations, degree = 4, 9, 4

    def step(self, rate: Rate, t: Any, y: Any, first: Any, h: Any) -> Step:
        """The gradient of a large system makes each step's matrix again, rather than keep them all."""
        step = partial(self._step, rate)
        return (checkpoint(step) if y.size > _SMALL_SYSTEM else step)(t, y, first, h)

    def _step(self, rate: Rate, t: Any, y: Any, first: Any, h: Any) -> Step:
        solve = stage_solver(partial(rate, t), y, _GAMMA * h)
        drift = finite(jvp(lambda t: rate(t, y), (t,), (np.float64(1),))[1])

        def solved(right: Any) -> Any:
            return solve(_GAMMA * right)

        stages = [solved(h * (first + h * _DRIFTS[0] * drift))]
        for time, weights, couplings, part in zip(_TIMES, _WEIGHTS, _COUPLINGS, _DRIFTS[1:]):
            state = y + _combined(weights, stages)
            stages.append(solved(h * (rate(t + time * h, state) + h * part * drift) + _combined(couplings, stages)))
        end, powers = state + stages[-1], [_combined(row, stages) for row in _POLYNOMIAL_WEIGHTS]
        # A stiff component ends a step of any length on its slow curve, so the polynomial has to be tested too.
        polynomial = np.stack([y, *powers])
        slope = _combined([k / 2 ** (k - 1) for k in range(1, len(powers) + 1)], powers)
        defect = solved(slope - h * rate(t + h / 2, value_at(polynomial, 0.5)))
        return Step(end, rate(t + h, end), [stages[-1], defect], polynomial)

    def error(self, errors: Sequence[Any], scale: Any) -> Any:
        return np.sqrt(np.maximum(*[mean_square(error / scale) for error in errors]))


class Switching(Rosenbrock):
    """Like LSODA, it spares a large system the matrix for a step that is short enough for an explicit method."""

    def step(self, rate: Rate, t: Any, y: Any, first: Any, h: Any) -> Step:
        def explicit() -> Step:
            step = METHODS["RK45"].step(rate, t, y, first, h)
            return step._replace(errors=2 * step.errors)  # the list twice, since a stiff step has two estimates

        stiff = partial(super().step, rate, t, y, first, h)
        if y.size <= _SMALL_SYSTEM:
            return stiff()
        return cond(stop_gradient(np.abs(h) * _fastest_rate(rate, t, y)) < _STABLE_STEP, explicit, stiff)


def _fastest_rate(rate: Rate, t: Any, y: Any) -> Any:
    """About the size of the Jacobian's largest eigenvalue, by a few powers of it."""
    vector: Any = np.random.default_rng(0).normal(size=y.size)
    for _ in range(_POWERS):
        vector = jvp(partial(rate, t), (y,), (vector / (np.linalg.norm(vector) + np.finfo(float).tiny),))[1]
    return np.linalg.norm(vector)


# The coefficients of Rodas5P. In the usual letters `_TIMES` is c, `_DRIFTS` is d, `_WEIGHTS` is a, `_COUPLINGS` is C,
# and `_BULGES` is H, which gives the polynomial between the ends of a step.
_GAMMA = 0.21193756319429014
_TIMES = (0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1.0, 1.0, 1.0)
_DRIFTS = (_GAMMA, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734, 2.325825639765069, 0.0, 0.0, 0.0)
_SIXTH = (-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256, 0.030198172008377946)
# fmt: off
_WEIGHTS = (
    (3.0,),
    (2.849394379747939, 0.45842242204463923),
    (-6.954028509809101, 2.489845061869568, -10.358996098473584),
    (2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641),
    _SIXTH, (*_SIXTH, 1), (*_SIXTH, 1, 1),
)
_COUPLINGS = (
    (-14.155112264123755,),
    (-17.97296035885952, -2.859693295451294),
    (147.12150275711716, -1.41221402718213, 71.68940251302358),
    (165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306),
    (24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125, -0.6610691825249471),
    (30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783, -19.097331116725623,
     -28.087943162872662),
    (37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047, -40.06618937091002,
     -54.66780262877968, -9.48861652309627),
)
_BULGES = (
    (25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204, 0.524948541321073,
     1.1241088310450404, 0.4272876194431874, -0.17202221070155493),
    (-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796, 20.176138334709044,
     15.98066361424651, -6.789040303419874, -6.710236069923372),
    (11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643, -52.072871366152654,
     -59.78993625266729, -0.15582684282751913, 4.883087185713722),
)
# fmt: on
_POLYNOMIAL_WEIGHTS = _by_power([(*_SIXTH, 1, 1, 1), *_BULGES], [(1, 0), (1, 1), (2, 1), (3, 1)])

METHODS: dict[str, Method] = {
    **{name: _from_scipy(getattr(integrate, name)) for name in ("RK23", "RK45", "DOP853")},
    **dict.fromkeys(("Radau", "BDF"), Rosenbrock()),
    "LSODA": Switching(),
}
