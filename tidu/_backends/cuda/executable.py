"""Runs a program's steps on the device, and replays runs of them as CUDA graphs."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tidu._backends.cuda.arena import plan_arena
from tidu._backends.cuda.device import Device
from tidu._backends.cuda.libraries import ROUTINES
from tidu._backends.cuda.schedule import schedule
from tidu._backends.cuda.shaping import THREADS
from tidu._backends.cuda.steps import (
    Copy,
    HostCall,
    Launch,
    LibraryCall,
    Repeat,
    SizedCall,
    Step,
    Switch,
    While,
    addresses_in,
    steps_inside,
)
from tidu._backends.memory import Address, Array, Buffer
from tidu._backends.reference import run_node
from tidu_rules.errors import located
from tidu_rules.operation import ArrayGraph, Operation, graph_with_sizes
from tidu_rules.sizes import substitute

_LAUNCHES_WORTH_A_GRAPH = range(3, 50_000)
_MOST_GRAPHS_OF_A_RUN = 16
_MOST_SIZED_BODIES = 32


def _launches(step: Step) -> int | None:
    """None if it cannot be captured: the host takes part, or it calls cuBLAS, which CuPy refuses to capture."""
    if isinstance(step, Repeat):
        counts = [_launches(inner) for inner in step.body]
        return None if None in counts else len(step.trips) * sum(filter(None, counts))
    return 1 if isinstance(step, Launch | Copy) else None


def _buffers(steps: Sequence[Step]) -> set[Buffer]:
    return {b for step in steps for b in (*[a.buffer for a in addresses_in(step)], *_buffers(steps_inside(step)))}


@dataclasses.dataclass
class _Run:
    """Consecutive steps. A graph holds addresses, so there is one for each placing of `moving` that recurs."""

    steps: Sequence[Step]
    is_captured: bool
    moving: Sequence[Buffer]
    graphs: dict[tuple[int, ...], Callable[[], None] | None] = dataclasses.field(default_factory=dict)


class Executable:
    """A graph of fixed sizes on one device. Calls share the arena, so they take turns."""

    def __init__(self, device: Device, graph: ArrayGraph) -> None:
        self._device, self._types, self._lock = device, graph.output_types, threading.Lock()
        self._program = program = schedule(graph)
        offsets, self.peak_bytes, live = plan_arena(program)
        self.kernels = [dataclasses.replace(k, live_bytes=live[label]) for label, k in enumerate(program.kernels)]
        self._function = device.load(program.sources.values())
        arena, self._status = device.xp.empty(self.peak_bytes, np.uint8), device.xp.zeros((), np.int32)
        self._places = {buffer: (arena, offset) for buffer, offset in offsets.items()}
        self._places |= {buffer: (device.upload(value), 0) for buffer, value in program.constants.items()}
        self._counters: dict[str, int] = {}
        self._seconds: list[float] | None = None
        self._sized = functools.lru_cache(_MOST_SIZED_BODIES)(functools.partial(_sized_body, device))
        self._runs = []
        for _, group in itertools.groupby(program.steps, lambda step: _launches(step) is None):
            steps = list(group)
            is_captured = sum(_launches(step) or 0 for step in steps) in _LAUNCHES_WORTH_A_GRAPH
            self._runs.append(_Run(steps, is_captured, list(_buffers(steps) - self._places.keys())))

    def run(self, arrays: Sequence[Any], seconds: list[float] | None = None) -> list[Any]:
        """Arguments and results are C-ordered and on the device. The time of each kernel is added to `seconds`."""
        results = [self._device.xp.empty(type.shape, type.dtype) for type in self._types]
        given = dict(zip(self._program.arguments + self._program.results, (*arrays, *results)))
        with self._lock:
            self._places.update({buffer: (array, 0) for buffer, array in given.items()})
            self._seconds = seconds
            try:
                if self._program.failures:
                    self._status.fill(0)
                for run in self._runs:
                    if run.is_captured and seconds is None:
                        self._replay(run)
                    else:
                        self._perform(run.steps)
                self._check()
            finally:
                self._device.synchronize()  # the next call may come on another stream
                for buffer in given:
                    del self._places[buffer]
        return results

    def _replay(self, run: _Run) -> None:
        key = tuple(self._device.address(self._places[buffer][0]) for buffer in run.moving)
        if key not in run.graphs:
            if len(run.graphs) >= _MOST_GRAPHS_OF_A_RUN:
                del run.graphs[next(iter(run.graphs))]
            self._perform(run.steps)
            run.graphs[key] = None
            return
        run.graphs[key] = replay = run.graphs[key] or self._device.capture(lambda: self._perform(run.steps))
        replay()

    def _perform(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Launch():
                    self._launch(step)
                case Copy(target, source, nbytes):
                    self._device.copy(*self._place(target), *self._place(source), nbytes)
                case Repeat(counter, trips, body):
                    for trip in trips:
                        self._counters[counter] = trip
                        self._perform(body)
                case While(flag, body):
                    while self._download(flag):
                        self._perform(body)
                case Switch(choice, branches):
                    self._perform(branches[min(max(int(self._download(choice)), 0), len(branches) - 1)])
                case LibraryCall():
                    self._call_library(step)
                case HostCall():
                    self._call_host(step)
                case SizedCall(label, node, inputs, outputs):
                    with self._timed(label):
                        body_of_size = self._sized(node.operation, int(self._download(inputs[0])))
                        self._write(outputs, body_of_size.run([self._view(array) for array in inputs[1:]]))

    def _launch(self, step: Launch) -> None:
        address = self._device.address
        pointers = [address(base) + offset for base, offset in map(self._place, step.pointers)]
        arguments = tuple(np.array([*pointers, address(self._status), step.code], np.int64))
        with self._timed(step.label):
            self._function(step.kernel.name)((step.kernel.blocks,), (THREADS,), arguments)

    def _call_library(self, step: LibraryCall) -> None:
        operation, arrays = step.node.operation, map(self._view, (*step.outputs, *step.inputs))
        try:
            with self._timed(step.label):
                ROUTINES[operation.primitive](self._device, *arrays, **operation.params)
        except np.linalg.LinAlgError as error:
            self._check()
            raise np.linalg.LinAlgError(located(str(error), step.node.source)) from None

    def _call_host(self, step: HostCall) -> None:
        with self._timed(step.label):
            operands = [self._download(array) for array in step.inputs]
        with self._timed(step.label + 1):
            results = run_node(step.node, operands, {})
        with self._timed(step.label + 2):
            self._write(step.outputs, [self._device.upload(np.asarray(x, order="C")) for x in results])

    def _place(self, address: Address) -> tuple[Any, int]:
        base, offset = self._places[address.buffer]
        return base, offset + substitute(address.offset, self._counters)

    def _view(self, array: Array) -> Any:
        if not array.type.size:
            return self._device.xp.empty(array.shape, array.dtype)
        return self._device.view(*self._place(array.address), array.type, array.strides)

    def _write(self, targets: Sequence[Array], values: Sequence[Any]) -> None:
        for target, value in zip(targets, values, strict=True):
            self._view(target)[...] = value

    def _download(self, array: Array) -> np.ndarray:
        """What was computed from a bad index must not steer the host."""
        self._check()
        return self._device.download(self._view(array))

    def _check(self) -> None:
        if self._program.failures and (status := int(self._device.download(self._status))):
            raise IndexError(self._program.failures[status - 1])

    def _timed(self, label: int) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._seconds is None else self._timing(self._seconds, label)

    @contextlib.contextmanager
    def _timing(self, seconds: list[float], label: int) -> Iterator[None]:
        self._device.synchronize()
        start = time.perf_counter()
        yield
        self._device.synchronize()
        seconds[label] += time.perf_counter() - start


def _sized_body(device: Device, operation: Operation, size: int) -> Executable:
    return Executable(device, graph_with_sizes(operation.params["body"], {operation.params["name"]: size}))
