"""The CPU backend's front door."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tidu._backends.compiled import Compiled, PlannedKernel
from tidu._backends.coverage import Numerics
from tidu._backends.cpu.llvm.target import Target, host_target
from tidu._backends.cpu.program import Program
from tidu._backends.cpu.reuse import makes_records
from tidu._backends.cpu.runtime import tape
from tidu._backends.cpu.runtime.executable import Executable
from tidu._backends.cpu.runtime.liveness import live_bytes_by_label
from tidu._backends.cpu.schedule import GraphScheduler, Label, Scheduler
from tidu._backends.memory import Address, Buffer
from tidu._backends.threads import thread_count
from tidu_rules.costs import TYPICAL_SIZE
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives import sources
from tidu_rules.sizes import names_in


def schedule_graph(
    graph: ArrayGraph, numerics: Numerics, lower_bounds: Mapping[str, int], target: Target, threads: int
) -> tuple[Program, Scheduler]:
    scheduler = Scheduler(target, threads, numerics)
    arguments, results = (
        tuple((Buffer(t.nbytes), t) for t in types) for types in (graph.input_types, graph.output_types)
    )
    inputs, outputs = ([Address(buffer) for buffer, _ in side] for side in (arguments, results))
    steps = GraphScheduler(scheduler, graph).steps(inputs, outputs)
    if any(makes_records(node.operation) for node in graph.nodes):
        steps[:0] = tape.REWIND
    typical = {name: TYPICAL_SIZE for type in graph.input_types for n in type.shape for name in names_in(n)}
    nanoseconds = math.inf if typical else scheduler.nanoseconds
    return Program(
        arguments, results, tuple(scheduler.constants), tuple(steps), nanoseconds, lower_bounds, typical
    ), scheduler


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
) -> NativePlan:
    """Native code for a core graph. The target and the number of threads are this process's, unless given."""
    return NativePlan(
        *schedule_graph(graph, numerics, lower_bounds or {}, target or host_target(), threads or thread_count())
    )
