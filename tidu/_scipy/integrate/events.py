"""A first pass over an ODE, without derivatives, which finds when its events happen and where its steps fall."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tidu._scipy.callbacks import SCALAR, Recorded, traced
from tidu._scipy.integrate.stepping import Piece, Solver, State
from tidu._tracing.array.operands import as_values
from tidu._tracing.array.traced_array import as_arrays, asarray
from tidu._transforms.batching import vmap
from tidu._transforms.control.branches import cond
from tidu._transforms.control.loops import while_loop
from tidu._transforms.control.root import Accuracy, as_root
from tidu._transforms.reverse import stop_gradient

MOST_OCCURRENCES = 256  # how many times are kept for an event that is not terminal


class Event(NamedTuple):
    function: Recorded  # from the time and the state to a *level*, which is 0 when the event happens
    terminal: int  # the occurrence that ends the solution, or 0
    direction: float


class Log(NamedTuple):
    """The first `count` of `times` are in use, as far as they fit."""

    times: Any
    count: Any

    def extended(self, time: Any, does: Any) -> Log:
        """With `time` appended, if `does` is true."""
        times, place = asarray(self.times).copy(), np.minimum(self.count, len(self.times) - 1)
        times[place] = np.where(does, time, times[place])
        return Log(times, self.count + does)


class Survey(NamedTuple):
    end: Any
    was_stopped: Any  # by a terminal event
    steps: Log  # the time at which each step ends
    occurrences: list[Log]


def survey(solver: Solver, events: Sequence[Event], most_steps: int) -> Survey:
    problem = stop_gradient(solver.problem)
    solver = solver._replace(problem=problem)

    def levels(t: Any, y: Any) -> list[Any]:
        return stop_gradient([event.function(t, y) for event in events])

    def step(carry: tuple[State, list[Any], Survey]) -> tuple[State, list[Any], Survey]:
        state, before, found = solver.advanced(carry[0]), *carry[1:]
        after, moved = levels(state.t, state.y), ~state.progress.has_failed
        happens = [moved & _crosses(event, *pair) for event, *pair in zip(events, before, after)]
        times = [
            cond(does, partial(_crossing, event, state, level), lambda: state.t)
            for event, does, level in zip(events, happens, before)
        ]
        end, was_stopped = state.t, False
        for event, log, does, time in zip(events, found.occurrences, happens, times):
            stops = does & (log.count + 1 == event.terminal) & (problem.sense * (time - end) <= 0)
            end, was_stopped = np.where(stops, time, end), was_stopped | stops
        occurrences = [
            log.extended(time, does & (problem.sense * (time - end) <= 0))
            for log, does, time in zip(found.occurrences, happens, times)
        ]
        return state, after, Survey(end, was_stopped, found.steps.extended(end, moved), occurrences)

    def goes_on(carry: tuple[State, list[Any], Survey]) -> Any:
        state, _, found = carry
        return (state.t != problem.t1) & ~state.progress.has_failed & ~found.was_stopped

    def log(size: int) -> Log:
        return Log(np.broadcast_to(problem.t0, (size,)), 0)

    nothing = Survey(problem.t0, False, log(most_steps), [log(event.terminal or MOST_OCCURRENCES) for event in events])
    return while_loop(goes_on, step, (solver.started(), levels(problem.t0, problem.y0), nothing))[2]


def _crosses(event: Event, before: Any, after: Any) -> Any:
    rises, falls = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
    return rises if event.direction > 0 else falls if event.direction < 0 else rises | falls


def _crossing(event: Event, state: State, before: Any) -> Any:
    """By bisection of the step, until no number is left between the two sides."""

    def middle(ends: tuple[Any, Any]) -> Any:
        return ends[0] + (ends[1] - ends[0]) / 2

    def halved(ends: tuple[Any, Any]) -> tuple[Any, Any]:
        t = middle(ends)
        is_before = np.sign(stop_gradient(event.function(t, state.piece.at(t)))) == np.sign(before)
        return np.where(is_before, t, ends[0]), np.where(is_before, ends[1], t)

    whole = state.piece.start, np.where(before == 0, state.piece.start, state.t)
    return while_loop(lambda ends: (middle(ends) != ends[0]) & (middle(ends) != ends[1]), halved, whole)[1]


def moving_times(event: Event, log: Log, pieces: Piece) -> Any:
    """The times of an event, with the derivatives of a root of its function on the solution's `pieces` there."""

    def one(piece: Piece, is_used: Any) -> Any:
        def level(t: Any) -> list[Any]:
            return [np.where(is_used, event.function(t, piece.at(t)), t - piece.start)]

        # An event that jumps across zero has no root, and the Newton step that shows it is infinite.
        root = as_root("an event", traced(level, [SCALAR]), as_values([piece.start]), Accuracy())
        return as_arrays(root)[0]

    return vmap(one)(pieces, np.arange(len(log.times)) < log.count)
