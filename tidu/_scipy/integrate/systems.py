"""Solves an ODE in compiled code, with or without `jit`, and compiles once for each form of its functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from computegraph import Graph
from tidu._compiler.jit.jitted import jit
from tidu._scipy.callbacks import Recorded
from tidu._scipy.integrate.events import Event, Log, Survey, moving_times, survey
from tidu._scipy.integrate.methods import Method
from tidu._scipy.integrate.stepping import Piece, Problem, Solver
from tidu._scipy.integrate.trajectory import trajectory
from tidu._scipy.results import guarded
from tidu._tracing.array.operands import as_values
from tidu._tracing.array.traced_array import as_arrays
from tidu_rules.caches import BoundedCache
from tidu_rules.operation import ArrayGraph
from tidu_rules.primitives.checks import Failure
from tidu_rules.primitives.sources import constant
from tidu_rules.subgraphs import subgraph

_COMPILED: BoundedCache[Any, Any] = BoundedCache(32)


class System(NamedTuple):
    method: Method
    rate: Recorded
    events: Sequence[Event] = ()


class Solution(NamedTuple):
    y: Any  # a row for each of the times asked for, and one for the `end`
    end: Any
    status: Any  # as in SciPy: -1 if it failed, 1 if an event ended it, and otherwise 0
    attempts: Any
    occurrences: list[Log]
    y_events: list[Any]


def solved(system: System, problem: Problem, times: Any) -> Solution:
    """Outside what the solver reached, the nearest piece of the solution is extended to `times`."""
    return _in_compiled_code(_solved, system, problem, times)


def steps_of(system: System, problem: Problem) -> Log:
    """The times at which the steps end, for a problem whose values are known."""
    most = 256  # the log has a fixed size, so a solve that overflows it is run again
    while (log := _in_compiled_code(survey, system, problem, most_steps=most).steps).count > most:
        most *= 16
    return log


def _solved(solver: Solver, events: Sequence[Event], times: Any) -> Solution:
    problem = solver.problem
    found = survey(solver, events, 1) if events else Survey(problem.t1, False, Log((), 0), [])
    wanted = [times, np.expand_dims(found.end, 0), *[log.times for log in found.occurrences]]
    within = np.clip(np.concatenate(wanted), np.minimum(problem.t0, found.end), np.maximum(problem.t0, found.end))
    path, ends = trajectory(solver, within), np.cumsum(list(map(len, wanted)))
    pieces, last, *at_events = (
        Piece(*[x[stop - len(part) : stop] for x in path.pieces]) for part, stop in zip(wanted, ends)
    )

    occurrences = [
        Log(moving_times(event, log, piece), log.count)
        for event, log, piece in zip(events, found.occurrences, at_events)
    ]
    has_failed = ~found.was_stopped & (found.end != problem.t1) if events else path.has_failed
    end = np.where(has_failed, found.end if events else path.reached, problem.t1)
    for event, log in zip(events, occurrences):
        end = np.where(log.count == event.terminal, log.times[-1], end) if event.terminal else end
    causes, reason = [*problem.parameters, problem.t0, problem.y0], "the point at which solve_ivp failed"
    end, final = (guarded(x, has_failed, causes, reason) for x in (end, last.at(np.where(has_failed, last.start, end))))
    y = np.concatenate([pieces.at(times), final])
    y_events = [piece.at(log.times) for piece, log in zip(at_events, occurrences)]
    return Solution(y, end, np.where(has_failed, -1, 1 * found.was_stopped), path.attempts, occurrences, y_events)


def _in_compiled_code(
    function: Callable[..., Any], system: System, problem: Problem, *arrays: Any, **fixed: Any
) -> Any:
    """`function(solver, events, *arrays, **fixed)`. Without `jit` the system is recorded anew for each call."""
    rate, *levels = map(_with_data_as_operands, [system.rate, *[event.function for event in system.events]])
    graphs, rules = [level.graph for level in levels], tuple((e.terminal, e.direction) for e in system.events)
    key = function, system.method, rules, *fixed.items(), *map(_form, [rate.graph, *graphs])
    compiled = _COMPILED.get(key) or _COMPILED.keep(
        key, jit(partial(_assembled, partial(function, **fixed), system.method, rate.graph, graphs, rules))
    )
    data = [as_arrays(level.captured) for level in levels]
    return compiled(problem._replace(parameters=as_arrays(rate.captured)), data, *arrays)


def _assembled(
    function: Any, method: Method, rate: ArrayGraph, levels: Any, rules: Any, problem: Problem, data: Any, *arrays: Any
) -> Any:
    events = [Event(Recorded(graph, as_values(own)), *rule) for graph, own, rule in zip(levels, data, rules)]
    return function(Solver(method, rate, problem), events, *arrays)


def _with_data_as_operands(function: Recorded) -> Recorded:
    """Makes operands of the graph's floating-point constants, so that other numbers reuse the compiled code.

    Exponents stay constants, since a small known power is cheap.
    """
    graph = function.graph
    exponents = {node.inputs[1] for node in graph.nodes if getattr(node.operation.primitive, "ufunc", None) is np.power}
    data = [node for node in graph.nodes if node.operation.primitive is constant and node.type.inexact]
    data = [node for node in data if node.outputs[0] not in exponents]
    opened = subgraph(graph, [*[node.outputs[0] for node in data], *graph.inputs], graph.outputs)
    return Recorded(opened, [*[node.operation.params["literal"].value for node in data], *function.captured])


def _form(thing: Any) -> Any:
    """Equal for two recordings of the same operations."""
    if isinstance(thing, Graph):
        nodes = [
            (n.operation.primitive, _form(tuple(n.operation.params.items())), n.inputs, n.outputs) for n in thing.nodes
        ]
        return thing.inputs, thing.input_types, *nodes, thing.outputs
    if isinstance(thing, Failure):
        return type(thing.error), str(thing.error), thing.source
    return tuple(map(_form, thing)) if type(thing) is tuple else (type(thing), thing)
