"""From a core graph to the steps of a program."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tidu._backends.backend import Backend
from tidu._backends.compiled import Declined, name_of
from tidu._backends.coverage import Numerics
from tidu._backends.cpu import control, serving
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.products import product_work
from tidu._backends.cpu.program import Step, Timed
from tidu._backends.cpu.python_calls import python_call
from tidu._backends.cpu.reuse import overwritten_operands
from tidu._backends.cpu.routines.task import Request
from tidu._backends.cpu.sequential.arrays import is_tiny
from tidu._backends.cpu.sequential.kernel import is_sequential, sequential_call
from tidu._backends.cpu.tiling import Tiler
from tidu._backends.cpu.work import NestWork, Work, serial_call
from tidu._backends.loops.fusion import fuse, may_fail
from tidu._backends.loops.nest import Nest, Opaque, Slot, Write
from tidu._backends.loops.overwrite import Overwriter, borrow_outputs
from tidu._backends.loops.stages import build_stages
from tidu._backends.loops.storage import Operands, taken_operands
from tidu._backends.memory import Address, Buffer
from tidu_rules.costs import estimate
from tidu_rules.operation import ArrayGraph, ArrayNode

_MANY_KERNELS, _FEW_POINTS = 500, 256


class Label(NamedTuple):
    """What the steps under one `Timed` do. `stored` tells where the expressions of fused `nodes` end."""

    name: str
    backend: Backend
    nodes: Sequence[ArrayNode]
    declined: Declined
    depth: int
    graph: ArrayGraph
    stored: frozenset[int]


@dataclass
class Scheduler:
    """What all the graphs of one plan share, and what scheduling them has found."""

    target: Target
    threads: int
    numerics: Numerics
    keeps_writes_after_checks: bool = False  # since the caller sees what was written before an error
    constants: list[tuple[Buffer, np.ndarray]] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    threaded: set[int] = field(default_factory=set)
    nanoseconds: float = 0.0


class GraphScheduler:
    """Schedules one graph, in two phases, so that a loop can `share` its carries before it gives them addresses."""

    def __init__(self, scheduler: Scheduler, graph: ArrayGraph, depth: int = 0, in_loop: bool = False) -> None:
        self.scheduler, self.graph, self.depth, self.in_loop = scheduler, graph, depth, in_loop
        known: dict[Any, Operands] = {}

        def needs(node: ArrayNode) -> Operands:
            deciding = node.inputs if node.operation.primitive._native else node.inputs[:1]
            key = node.operation, node.types, *[graph.types[id] for id in deciding]
            if key not in known:
                is_one_function = is_sequential(graph, node, scheduler.numerics)
                known[key] = Operands.COMPUTED if is_one_function else serving.needs(graph, node, scheduler.numerics)
            return known[key]

        self._stages = build_stages(graph, needs, _large_overwrites)
        self._overwriter = Overwriter(self._stages)
        self.share = self._overwriter.share
        self.invariant: set[Slot] = set()
        self.preamble: list[Step] = []  # for a loop's body: steps that need only run once, before the loop

    def steps(self, inputs: Sequence[Address], outputs: Sequence[Address], invariants: int = 0) -> list[Step]:
        """The first `invariants` inputs stay the same from one run of the steps to the next."""
        stages, scheduler = self._stages, self.scheduler
        for slot, address in zip((*stages.inputs, *stages.outputs), (*inputs, *outputs), strict=True):
            slot.place(address)
        scheduler.constants += [(slot.address.buffer, value) for slot, value in stages.constants.items()]
        self.invariant = {*stages.inputs[:invariants], *stages.constants} if invariants else set()
        sequence: list[Work | list[Step]] = []
        outside: set[Buffer] = set()
        items = fuse(self._overwriter.finish(), scheduler.keeps_writes_after_checks)
        if len(items) <= _MANY_KERNELS:
            borrow_outputs(items)
        for item in items:
            if (
                isinstance(item, Nest)
                and len(items) > _MANY_KERNELS
                and estimate(math.prod(item.extents)) <= _FEW_POINTS
            ):
                call = serial_call(item, scheduler.target)
                sequence.append([Timed(self.label(_nest_name(item), Backend.CPU, item.nodes), (call,))])
                outside.update([word.buffer for word in call.arguments if isinstance(word, Address)])
                scheduler.nanoseconds += _FEW_POINTS
            elif isinstance(item, Nest):
                name = _nest_name(item)
                label = self.label(name, Backend.CPU, item.nodes)
                # Copies and fills are so common, and so simple, that one kernel serves for every length.
                is_generic = name in ("copy", "fill") and len(item.extents) == 1
                sequence.append(
                    NestWork(label, item, scheduler.target, is_generic, scheduler.numerics is Numerics.FAST)
                )
            elif (served := self._serve(item)) and isinstance(served[0], Work):
                sequence += served
            else:
                sequence.append(served)
                outside.update(view.slot.address.buffer for view in (*item.inputs, *item.outputs))
            if scheduler.keeps_writes_after_checks and may_fail(item):
                sequence.append([])  # no work shares a tile with it, or passes it
        scheduler.nanoseconds += sum(work.nanoseconds for work in sequence if isinstance(work, Work))
        return Tiler(scheduler.threads, self.depth > 0, scheduler.threaded).steps(sequence, outside)

    def label(self, name: str, backend: Backend, nodes: Sequence[ArrayNode], declined: Declined = ()) -> int:
        self.scheduler.labels.append(
            Label(name, backend, nodes, declined, self.depth, self.graph, self._stages.storage.stored)
        )
        return len(self.scheduler.labels) - 1

    def _serve(self, item: Opaque) -> list[Any]:
        """Works, or ready-made steps."""
        node, scheduler, params = item.node, self.scheduler, item.node.operation.params
        inputs, outputs = (tuple(view.array for view in views) for views in (item.inputs, item.outputs))
        if (need := self._stages.storage.needs[node.id]) is Operands.COMPUTED:
            given = dict(zip(taken_operands(self.graph, node, need), [array.address for array in inputs]))
            call, constants = sequential_call(self.graph, node, given, [y.address for y in outputs], scheduler.target)
            scheduler.constants += constants
            scheduler.nanoseconds += math.inf if node.operation.graphs or node.operation.primitive._native else 0
            return [Timed(self.label(node.operation.name, Backend.CPU, [node]), (call,))]
        if write := control.CONTROL.get(node.operation.primitive):
            scheduler.nanoseconds += math.inf if node.operation.graphs else 0
            in_loop = self.in_loop or node.operation.primitive in control.LOOPS
            inner = functools.partial(GraphScheduler, scheduler, depth=self.depth + 1, in_loop=in_loop)
            return write(inner, params, inputs, outputs)
        backend, routine = serving.find_routine(self.graph, node, scheduler.numerics)
        request = Request(inputs, outputs, params, scheduler.target, scheduler.threads)
        tasks = routine if isinstance(routine, str) else routine(request)
        if isinstance(tasks, str):
            label = self.label(name_of(node), Backend.REFERENCE, [node], ((backend, tasks),))
            step, constants = python_call(self.graph, node, inputs, outputs, scheduler.numerics, self.in_loop)
            scheduler.constants += constants
            return [Timed(label, (step,))]
        label = self.label(name_of(node), backend, [node])
        scheduler.constants += [constant for task in tasks for constant in task.constants]
        return product_work(self, label, item, request, tasks)


def _large_overwrites(node: ArrayNode) -> dict[int, int]:
    pairs = overwritten_operands(node.operation) if node.operation.graphs else {}
    return {result: position for result, position in pairs.items() if not is_tiny(node.types[result].shape)}


def _nest_name(nest: Nest) -> str:
    first, *others = nest.statements
    if not nest.extents:
        return "scalars"
    if others or first.kind is not Write.ASSIGN or first.value.args or first.value.op == "position":
        return "loop"
    return "copy" if first.value.op == "load" else "fill"
