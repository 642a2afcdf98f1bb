"""Chooses the steps of an ODE, and keeps those that hold the times asked for.

A derivative is that of the steps, at lengths that are held fixed. The lengths that suit the solution need not suit its
derivative: at an equilibrium any length will do. So for a derivative they are chosen anew, for the solution and a
*probe*, which is its derivative in one irregular direction.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tidu import _trees as tree
from tidu._scipy.callbacks import Recorded
from tidu._scipy.integrate.jumps import has_moving_jump, may_jump, nudged
from tidu._scipy.integrate.methods import Method, Step, mean_square, value_at
from tidu._tracing.array.operands import as_values, or_zeros
from tidu._tracing.array.traced_array import as_arrays
from tidu._transforms.control.loops import scan, while_loop
from tidu._transforms.reverse import stop_gradient
from tidu.ad._forward import jvp_values
from tidu_rules.operation import ArrayGraph
from tidu_rules.values import type_of

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0  # SciPy's, for the change in length from step to step
# The probe has to prevent steps that are far too long, and its own rounding errors must not shorten them without end.
_PROBE_SLACK, _PROBE_LEAST_RTOL, _PROBE_LEAST_STEP, _PROBE_NOISE = 3.0, 1e-9, 1e-10, 1e-12


class Problem(NamedTuple):
    """The numbers of an initial-value problem. The rate's graph takes `(*parameters, t, y)`."""

    parameters: Sequence[Any]
    t0: Any
    y0: Any
    t1: Any
    rtol: Any
    atol: Any
    max_step: Any
    first_step: Any  # or 0, to have it chosen
    most_attempts: Any  # from one of the times asked for to the next

    @property
    def sense(self) -> Any:
        """1 if time runs forwards, and -1 if backwards."""
        return np.where(self.t1 < self.t0, -1.0, 1.0)


class Piece(NamedTuple):
    """The solution over one step, or over one for each entry of `start`."""

    start: Any
    width: Any
    polynomial: Any

    def at(self, t: Any) -> Any:
        return value_at(self.polynomial, np.expand_dims((t - self.start) / self.width, -1))

    def around(self, t: Any) -> Any:
        """The same polynomial, in powers of the time since `t`."""
        fraction, width = (np.expand_dims(x, -1) for x in ((t - self.start) / self.width, self.width))
        rows = list(np.moveaxis(self.polynomial, -2, 0))
        for lowest in range(len(rows) - 1):
            for power in reversed(range(lowest, len(rows) - 1)):
                rows[power] = rows[power] + fraction * rows[power + 1]
        return np.stack([row / width**power for power, row in enumerate(rows)], axis=-2)


class Probe(NamedTuple):
    """The derivatives of the state and of its rate, in the solver's one direction."""

    y: Any
    rate: Any
    largest: Any  # the size of the largest entry that `y` has had


class Progress(NamedTuple):
    """All of the solver's state that has no derivative."""

    length: Any  # of the next step
    attempts: Any
    has_failed: Any
    has_jumped: Any
    probe: Any  # a `Probe`, or `None` if no derivative is taken


class State(NamedTuple):
    t: Any
    y: Any
    rate: Any
    piece: Piece  # which ends at `t`
    progress: Progress


class Solver(NamedTuple):
    """With `directions`, one for each parameter or `None`, it follows a probe and its steps are differentiable."""

    method: Method
    graph: ArrayGraph
    problem: Problem
    directions: Sequence[Any] | None = None

    def rate(self, parameters: Sequence[Any]) -> Recorded:
        return Recorded(self.graph, as_values(parameters))

    def started(self, y_direction: Any = None) -> State:
        """The first piece is the tangent, which is all that a span of length zero has."""
        p, rate = self.problem, self.rate(self.problem.parameters)
        first, probe = rate(p.t0, p.y0), None
        if self.directions is not None:
            t0, y0 = stop_gradient((p.t0, p.y0))
            dy, drate = self._probed(lambda rate, y: [y, rate(t0, y)], [y0], [y_direction])[1]
            probe = Probe(dy, drate, np.max(np.abs(dy)))
        length = stop_gradient(np.where(p.first_step > 0, p.first_step, self._first_length(first)))
        tangent = Piece(p.t0, 1.0, self._polynomial(p.y0, np.where(np.isfinite(first), first, 0)))
        return State(p.t0, p.y0, first, tangent, Progress(length, 0, False, False, probe))

    def _polynomial(self, *lowest: Any) -> Any:
        return np.stack([*lowest, *[np.zeros_like(lowest[0])] * (self.method.degree + 1 - len(lowest))])

    def _first_length(self, first: Any) -> Any:
        """By the recipe of Hairer, Nørsett and Wanner, as in SciPy."""
        p = self.problem
        scale, span = p.atol + p.rtol * np.abs(p.y0), np.abs(p.t1 - p.t0)
        size, speed = (np.sqrt(mean_square(x / scale)) for x in (p.y0, first))
        trial = np.minimum(np.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), span)
        later = self.rate(p.parameters)(p.t0 + p.sense * trial, p.y0 + p.sense * trial * first)
        change = np.fmax(speed, np.sqrt(mean_square((later - first) / scale)) / trial)
        fitting = np.where(change <= 1e-15, np.maximum(1e-6, trial / 1000), (0.01 / change) ** self._exponent)
        return np.minimum(np.minimum(100 * trial, fitting), span)

    @property
    def _exponent(self) -> float:
        return 1 / (self.method.order + 1)

    def advanced(self, state: State) -> State:
        """After one step that is accurate enough. If there is none, the state stays, and has failed."""
        p, (t, y, first, _, progress) = stop_gradient((self.problem, state))
        shortest = 10 * np.finfo(float).eps * np.abs(t) + np.finfo(float).tiny

        def attempt(trial: _Trial) -> _Trial:
            end = t + p.sense * trial.length
            end = np.where(p.sense * (end - p.t1) > 0, p.t1, end)
            step, probe, error = self._tried(p, t, y, first, end - t, progress.probe)
            factor = np.fmax(_LEAST_FACTOR, _SAFETY * error**-self._exponent)
            factor = np.minimum(factor, np.where(trial.count > 0, 1.0, _MOST_FACTOR))
            return _Trial(np.abs(end - t) * factor, trial.count + 1, error < 1, end, step._replace(errors=[]), probe)

        length = np.where(progress.length > p.max_step, p.max_step, np.maximum(progress.length, shortest))
        standstill = _Trial(length, 0, False, t, Step(y, first, [], self._polynomial(y)), progress.probe)
        trial = while_loop(lambda trial: ~trial.is_accepted & (trial.length >= shortest), attempt, standstill)
        taken, kept = ((each.end, each.step, each.probe) for each in (trial, standstill))
        end, step, probe = tree.map(partial(np.where, trial.is_accepted), taken, kept)

        width, has_jumped = end - state.t, progress.has_jumped
        if self.directions is not None:
            if may_jump(self.graph):
                has_jumped = has_jumped | self._jumps_between(p, (t, y, progress.probe.y), (end, step.y, probe.y))
            # The step is taken once more, so that the derivative never meets one that was rejected.
            step = self.method.step(self.rate(self.problem.parameters), state.t, state.y, state.rate, width)
        piece = Piece(state.t, np.where(trial.is_accepted, width, 1.0), step.polynomial)
        progress = Progress(trial.length, progress.attempts + trial.count, ~trial.is_accepted, has_jumped, probe)
        return State(end, step.y, step.rate, piece, progress)

    def _tried(self, p: Problem, t: Any, y: Any, first: Any, h: Any, probe: Probe | None) -> tuple[Step, Any, Any]:
        """A step, the probe after it, and the larger of their errors."""

        def error(step: Step, before: Any, rtol: Any, atol: Any) -> Any:
            return self.method.error(step.errors, atol + rtol * np.maximum(np.abs(before), np.abs(step.y)))

        if probe is None:
            step = self.method.step(self.rate(p.parameters), t, y, first, h)
            return step, None, error(step, y, p.rtol, p.atol)
        tangents = [probe.y, probe.rate]
        step, slopes = self._probed(lambda rate, y, f: self.method.step(rate, t, y, f, h), [y, first], tangents)
        # The probe's scale is arbitrary, so an absolute tolerance may be far too loose for it.
        size, rtol = np.fmax(probe.largest, np.max(np.abs(slopes.y))), np.maximum(p.rtol, _PROBE_LEAST_RTOL)
        floor = np.maximum(_PROBE_LEAST_RTOL * size, _PROBE_NOISE * np.max(np.abs(step.y)))
        own = error(slopes, probe.y, rtol, np.maximum(np.minimum(p.atol, rtol * size), floor)) / _PROBE_SLACK
        counts = np.isfinite(own) & (np.abs(h) > _PROBE_LEAST_STEP * (np.abs(t) + np.minimum(np.abs(p.t1 - p.t0), 1)))
        larger = np.maximum(error(step, y, p.rtol, p.atol), np.where(counts, own, 0))
        return step, Probe(slopes.y, slopes.rate, size), larger

    def _probed(self, function: Any, arrays: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        """`function(rate, *arrays)`, and its derivative along `tangents` and the parameters' directions."""
        parameters, structures = stop_gradient(self.problem.parameters), []

        def flat(*values: Any) -> list[Any]:
            given = as_arrays(values)
            leaves, structure = tree.flatten(function(self.rate(given[len(arrays) :]), *given[: len(arrays)]))
            structures.append(structure)
            return as_values(leaves)

        values, slopes = jvp_values(flat, as_values([*arrays, *parameters]), as_values([*tangents, *self.directions]))  # type: ignore[misc]
        filled = or_zeros(slopes, list(map(type_of, values)))
        return tree.unflatten(structures[0], as_arrays(values)), tree.unflatten(structures[0], as_arrays(filled))

    def _jumps_between(self, p: Problem, before: Any, after: Any) -> Any:
        """Whether the rate has a moving jump within a step. Each end is a time, a state and the probe's `y`."""
        # A jump matters if over the time so far it would add up to a hundredth of the tolerance.
        unit = (p.atol + p.rtol * np.abs(after[1])) / (100 * np.abs(after[0] - p.t0))

        def along(fraction: Any, nudge: Any) -> Any:
            t, y, probe = (a + fraction * (b - a) for a, b in zip(before, after))
            parameters = [x if d is None else nudged(x, d, nudge) for x, d in zip(p.parameters, self.directions)]  # type: ignore[arg-type]
            return self.rate(parameters)(t, y + nudge * probe) / unit

        return has_moving_jump(along)

    def pieces(self, times: Any, y_direction: Any = None) -> State:
        """The states in which the solver first reached each of `times`, which are in the order of the solution."""
        sense, t0, t1 = stop_gradient((self.problem.sense, self.problem.t0, self.problem.t1))

        def up_to(state: State, time: Any) -> tuple[State, State]:
            def is_short(state: State) -> Any:
                return (sense * (time - state.t) > 0) | (state.t == t0) & (t0 != t1)

            def goes_on(state: State) -> Any:
                return is_short(state) & ~state.progress.has_failed & (state.progress.attempts < most)

            most = state.progress.attempts + stop_gradient(self.problem.most_attempts)
            state = while_loop(goes_on, self.advanced, state)
            state = state._replace(progress=state.progress._replace(has_failed=is_short(state)))
            return state, state

        return scan(up_to, self.started(y_direction), times)[1]


class _Trial(NamedTuple):
    length: Any  # of the next one
    count: Any
    is_accepted: Any
    end: Any
    step: Step
    probe: Any
