"""A `Program`, ready to run."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu._backends.binding import bind
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.program import Program
from tidu._backends.cpu.runtime import recycling
from tidu._backends.cpu.runtime.assembler import assemble
from tidu._backends.cpu.runtime.entry import make_entry
from tidu._backends.cpu.runtime.host_call import OWNERS
from tidu._backends.cpu.runtime.machine import Machine
from tidu._backends.templates import Template
from tidu._backends.threads import MOST_THREADS
from tidu_rules.types import ArrayType

# Giving up the GIL and taking it back would be much of the cost of a shorter run.
LEAST_NANOSECONDS_TO_RELEASE_GIL = 5_000


class Executable:
    """Runs a program on up to `threads` threads. Any number of Python threads may use it at once.

    >>> from tidu._backends.cpu.llvm.target import host_target
    >>> from tidu._backends.cpu.program import Copy
    >>> from tidu._backends.memory import Address, Buffer
    >>> from tidu_rules.types import ArrayType
    >>> x, y, pair = Buffer(16), Buffer(16), ArrayType((2,), np.float64)
    >>> program = Program(((x, pair),), ((y, pair),), (), (Copy(Address(y), Address(x), 16),))
    >>> Executable(program, host_target(), threads=1).run(np.array([1.0, 2.0]))
    [array([1., 2.])]
    """

    def __init__(self, program: Program, target: Target, threads: int) -> None:
        self.program, self.target, self.threads = program, target, min(max(threads, 1), MOST_THREADS)
        recycles = any(recycling.may_be_large(type) for _, type in program.results)
        self._machine = self._build(timed=False, also=[recycling.RESET_RECYCLER] if recycles else [])
        self._recycler = recycling.recycler(target) if recycles else None
        if self._recycler:
            weakref.finalize(self._machine, self._recycler.drop_blocks).atexit = False

    @property
    def peak_bytes(self) -> int:
        """The size of the arena, with every thread's private buffers, at the program's typical sizes."""
        return self._machine.table.peak_bytes

    def run(self, *arrays: Any) -> list[np.ndarray]:
        """The results, for arguments of the right types in any layout."""
        return self._run(self._machine, arrays)

    def profile(self, *arrays: Any) -> dict[int, float]:
        """Runs once, and gives the seconds spent under each `Timed` label. Inside a `Parallel`, threads add up."""
        machine, lock = self._profiler
        written = dict(self.program.results)
        copies = [np.array(x) if buffer in written else x for (buffer, _), x in zip(self.program.arguments, arrays)]
        with lock:
            for counter in machine.table.counters.values():
                counter[0] = 0
            self._run(machine, copies)
            return {label: counter.item() / 1e9 for label, counter in machine.table.counters.items()}

    def entry(
        self, arguments: tuple[Template, ...], result: Template, fallback: Callable[..., Any]
    ) -> Callable[..., Any]:
        """A builtin that runs the program if its arguments match the templates, and calls `fallback` if not."""
        if self._machine.table.shares_memory:
            return fallback
        return make_entry(self.program, self._machine, self.target, self._recycler, arguments, result, fallback)

    @functools.cached_property
    def _profiler(self) -> tuple[Machine, threading.RLock]:
        return self._build(timed=True), threading.RLock()

    def _build(self, timed: bool, also: Sequence[Kernel] = ()) -> Machine:
        releases_gil = not self.program.nanoseconds < LEAST_NANOSECONDS_TO_RELEASE_GIL
        return Machine(assemble(self.program, self.threads, timed), self.target, releases_gil, also)

    def _run(self, machine: Machine, values: Sequence[Any]) -> list[np.ndarray]:
        program, slots = self.program, machine.table.slots.numbers
        arrays, sizes = bind([type for _, type in program.arguments], program.lower_bounds, values)
        owners = {buffer: array for (buffer, _), array in zip(program.arguments, arrays)}
        owners |= {b: self._new_result(type.with_sizes(sizes)) for b, type in program.results if b not in owners}
        addresses = {slots[buffer]: array.ctypes.data for buffer, array in owners.items()}
        if machine.table.shares_memory:
            owners.update(zip([buffer for buffer, _ in program.constants], machine.table.constants))
        token = OWNERS.set(owners)
        try:
            machine.run(addresses | {slots[name]: size for name, size in sizes.items()})
        finally:
            OWNERS.reset(token)
        return [owners[buffer] for buffer, _ in program.results]

    def _new_result(self, type: ArrayType) -> np.ndarray:
        if self._recycler and recycling.may_be_large(type):
            return self._recycler.empty(type)
        return np.empty(type.shape, type.dtype)
