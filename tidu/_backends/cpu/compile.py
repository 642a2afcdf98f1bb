"""The CPU backend's front door."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tidu._backends.compiled import Compiled, PlannedKernel
from tidu._backends.coverage import Numerics
from tidu._backends.cpu.llvm.target import Target, host_target
from tidu._backends.cpu.program import Program
from tidu._backends.cpu.reuse import makes_records, overwritten_operands
from tidu._backends.cpu.runtime import tape
from tidu._backends.cpu.runtime.executable import Executable
from tidu._backends.cpu.runtime.liveness import live_bytes_by_label
from tidu._backends.cpu.schedule import GraphScheduler, Label, Scheduler
from tidu._backends.memory import Address, Buffer
from tidu._backends.threads import thread_count
from tidu_rules.costs import TYPICAL_SIZE
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives import gathers, sources
from tidu_rules.sizes import names_in


def schedule_graph(
    graph: ArrayGraph,
    numerics: Numerics,
    lower_bounds: Mapping[str, int],
    target: Target,
    threads: int,
    in_place: Mapping[int, int] | None = None,
) -> tuple[Program, Scheduler]:
    scheduler = Scheduler(target, threads, numerics, keeps_writes_after_checks=bool(in_place))
    count = len(graph.outputs)
    graph = _with_lookups_stored(graph) if in_place else graph
    main = GraphScheduler(scheduler, graph)
    arguments, results = ([(Buffer(t.nbytes), t) for t in types] for types in (graph.input_types, graph.output_types))
    for output, input in (in_place or {}).items():
        if main.share(input, output):
            results[output] = arguments[input]
    inputs, outputs = ([Address(buffer) for buffer, _ in side] for side in (arguments, results))
    steps = main.steps(inputs, outputs)
    if any(makes_records(node.operation) for node in graph.nodes):
        steps[:0] = tape.REWIND
    typical = {name: TYPICAL_SIZE for type in graph.input_types for n in type.shape for name in names_in(n)}
    nanoseconds = math.inf if typical else scheduler.nanoseconds
    return Program(
        tuple(arguments),
        tuple(results[:count]),
        tuple(dict(scheduler.constants).items()),
        tuple(steps),
        nanoseconds,
        lower_bounds,
        typical,
    ), scheduler


def _with_lookups_stored(graph: ArrayGraph) -> ArrayGraph:
    """An index is checked where it is used, which may be after a later write. An output is computed in its turn."""
    last_write = max((node.id for node in graph.nodes if overwritten_operands(node.operation)), default=0)
    lookups = [node.outputs[0] for node in graph.nodes[:last_write] if node.operation.primitive is gathers.gather]
    return dataclasses.replace(graph, outputs=(*graph.outputs, *(id for id in lookups if id not in graph.outputs)))


class NativePlan(Compiled):
    def __init__(self, program: Program, scheduler: Scheduler) -> None:
        self._executable = Executable(program, scheduler.target, scheduler.threads)
        self._labels, self._threaded = scheduler.labels, scheduler.threaded
        self.peak_bytes = self._executable.peak_bytes

    def run(self, *arrays: Any) -> list[Any]:
        return self._executable.run(*arrays)

    def entry(self, arguments: Any, result: Any, fallback: Callable[..., Any]) -> Callable[..., Any]:
        return self._executable.entry(arguments, result, fallback)

    @functools.cached_property
    def kernels(self) -> Sequence[PlannedKernel]:
        live = live_bytes_by_label(self._executable.program, self._executable.threads)
        return [
            PlannedKernel(
                label.name,
                label.backend,
                _computed_nodes(label),
                label.declined,
                number in self._threaded,
                label.depth,
                live.get(number, 0),
                _graph=label.graph,
            )
            for number, label in enumerate(self._labels)
        ]

    def profile(self, *arrays: Any) -> Sequence[float]:
        seconds = self._executable.profile(*arrays)
        return [seconds.get(number, 0.0) for number in range(len(self._labels))]


def _computed_nodes(label: Label) -> tuple[ArrayNode, ...]:
    """The label's nodes, and those that were computed inside their expressions."""
    found = {node.id: node for node in label.nodes}
    pending = [node for node in label.nodes if label.name in ("loop", "scalars")]
    while pending:
        for id in pending.pop().inputs:
            node = label.graph.producers.get(id)
            is_inlined = node and id not in label.stored and node.operation.primitive is not sources.constant
            if node and is_inlined and node.id not in found:
                found[node.id] = node
                pending.append(node)
    return tuple(found[id] for id in sorted(found))


def compile_graph(
    graph: ArrayGraph,
    numerics: Numerics = Numerics.FAST,
    lower_bounds: Mapping[str, int] | None = None,
    target: Target | None = None,
    threads: int | None = None,
    in_place: Mapping[int, int] | None = None,
) -> NativePlan:
    """Native code for a core graph. The target and the number of threads are this process's, unless given.

    `in_place` offers some outputs the memory of an input. Each takes it, unless that input is still needed by then.
    """
    return NativePlan(
        *schedule_graph(
            graph, numerics, lower_bounds or {}, target or host_target(), threads or thread_count(), in_place
        )
    )
