"""Turns a `Program` into a table for the executor, in one pass and without LLVM."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.program import (
    Copy,
    For,
    HostCall,
    KernelCall,
    Let,
    Parallel,
    Program,
    Read,
    Region,
    Step,
    Switch,
    Timed,
    While,
    Word,
)
from tidu._backends.cpu.runtime import pool, services
from tidu._backends.cpu.runtime.arena import Block, lay_out
from tidu._backends.cpu.runtime.host_call import Sharing, serve
from tidu._backends.cpu.runtime.instructions import Op, Slot, Status
from tidu._backends.cpu.runtime.liveness import analyse
from tidu._backends.cpu.runtime.section import Operand, Section, Slots, number, slot_value
from tidu._backends.memory import Address, Buffer
from tidu_rules.errors import located
from tidu_rules.sizes import Dim, Size


@dataclass(frozen=True)
class Table:
    """An assembled program. `main`, `cleanup` and `check` are positions in `words`.

    Before `main`, a caller fills the slots of the arguments and results (their keys are their buffers) and of the
    named sizes. Or it fills the slot `(buffer, axis)` for each symbolic dimension of an argument and runs `check`,
    which fails if they do not fit, and otherwise sets the named sizes and the like slots of the results.
    """

    words: np.ndarray
    main: int
    cleanup: int
    check: int
    slots: Slots
    frames: int
    kernels: tuple[Kernel, ...]
    callbacks: dict[int, Callable[[np.ndarray], None]]  # by request; each takes the frame
    constants: tuple[np.ndarray, ...]  # the words hold their addresses
    counters: dict[int, np.ndarray]  # nanoseconds by label
    peak_bytes: int
    shares_memory: bool  # whether a `HostCall` does, so that a caller must say who owns the buffers
    kept: tuple[object, ...]  # the constants hold their addresses


def assemble(program: Program, threads: int, timed: bool = False) -> Table:
    return _Assembler(program, threads, timed).table()


def _raise(failure: Callable[[], BaseException], frame: np.ndarray) -> None:
    raise failure()


def _out_of_memory() -> Exception:
    return MemoryError(located("there is not enough memory for the temporary arrays of this call."))


def _unexplained() -> Exception:
    return RuntimeError(located("a compiled kernel failed."))


class _Assembler:
    def __init__(self, program: Program, threads: int, timed: bool) -> None:
        self.program, self.threads, self.timed = program, threads, timed
        self.liveness = analyse(program)
        self.layout = lay_out(self.liveness, program.typical_sizes, threads)
        self.slots = slots = Slots()
        self.words: list[int] = []
        self.kernels: dict[str, tuple[int, Kernel]] = {}
        self.callbacks: dict[int, Callable[[np.ndarray], None]] = {}
        self.statuses: dict[Callable[[], Exception], int] = {}
        self.counters: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(1, np.int64))
        self.depth = 0
        self._status(_out_of_memory)
        for block in self.layout.regions.values():
            slots.of(block.register, width=2)
        self.constants = tuple(np.require(array, requirements=("C", "A")) for _, array in program.constants)
        self.places: dict[Buffer, tuple[int, Dim]] = {
            **{buffer: (slots.of(base), offset) for buffer, (base, offset) in self.layout.places.items()},
            **{buffer: (0, array.ctypes.data) for (buffer, _), array in zip(program.constants, self.constants)},
            **{buffer: (slots.of(buffer), 0) for buffer, _ in (*program.arguments, *program.results)},
        }
        self.shares_memory = False
        self.kept: list[object] = []

    @functools.cached_property
    def sharing(self) -> Sharing:
        arena, arguments = self.layout.arena, dict(self.program.arguments)
        in_arena = {buffer for buffer, (base, _) in self.layout.places.items() if base == arena.register}
        results = {buffer: type for buffer, type in self.program.results if buffer not in arguments}
        return Sharing(in_arena if type(arena.nbytes) is int else (), results)

    def table(self) -> Table:
        prologue, cleanup = Section(self.slots), Section(self.slots)
        for let in self.liveness.fixed_lets:
            prologue.let(let, checked=True)
        if self.layout.arena.nbytes != 0:
            self._reserve(prologue, self.layout.arena)
        body = Section(self.slots, prologue, self.liveness.fixed)
        self._steps(body, self.program.steps)
        prologue.words += body.words
        for block in self.layout.regions.values():
            self._release(cleanup, block)
        starts = [self._finish(section) for section in (prologue, cleanup, self._check())]
        return Table(
            np.array(self.words, np.int64),
            starts[0],
            starts[1],
            starts[2],
            self.slots,
            1 + self.threads * (pool.PARALLEL.key in self.kernels),
            tuple(kernel for _, kernel in self.kernels.values()),
            self.callbacks,
            self.constants,
            dict(self.counters),
            self.layout.typical_bytes,
            self.shares_memory,
            tuple(self.kept),
        )

    def _finish(self, section: Section) -> int:
        section.emit(Op.RETURN, Status.DONE)
        start = len(self.words)
        self.words += section.words
        return start

    def _check(self) -> Section:
        out, slots = Section(self.slots), self.slots
        given, made = (
            [(slots.of((b, axis)), n) for b, type in arrays for axis, n in enumerate(type.shape) if isinstance(n, Size)]
            for arrays in (self.program.arguments, self.program.results)
        )
        for name, slot in {n.name: slot for slot, n in given if n.name}.items():
            out.assign(slots.of(name), slot_value(slot))
        refusals = [
            out.emit(Op.JUMP_IF_LESS, operands=(slot_value(slots.of(name)), number(bound)))
            for name, bound in self.program.lower_bounds.items()
            if name in self.liveness.fixed
        ]
        for slot, n in given:
            expected = out.operand(n) if n.name else out.checked_operand(n)
            refusals.append(out.emit(Op.JUMP_IF_LESS, operands=(slot_value(slot), expected)))
            refusals.append(out.emit(Op.JUMP_IF_LESS, operands=(expected, slot_value(slot))))
        if made:
            for let in self.liveness.fixed_lets:
                out.let(let, checked=True)
        for slot, n in made:
            out.assign(slot, out.checked_operand(n))
        out.emit(Op.RETURN, Status.DONE)
        for jump in refusals:
            out.land(jump)
        out.emit(Op.RETURN, 1)
        return out

    def _steps(self, out: Section, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case KernelCall() if step.failures is not None:
                    statuses = [self._request(functools.partial(_raise, failure)) for failure in step.failures]
                    self._call(out, step.kernel, self._operands(out, (min(statuses, default=0), *step.arguments)))
                    self.kept += step.keeps
                case KernelCall():
                    status = self._status(step.failure or _unexplained)
                    self._call(out, step.kernel, self._operands(out, step.arguments), status)
                case Let():
                    if step.register not in self.liveness.fixed:
                        out.let(step)
                case Copy():
                    self._call(out, services.COPY, self._operands(out, (step.target, step.source, step.nbytes)))
                case Read():
                    operands = [self._slot_address(step.register), *self._operands(out, (step.address,))]
                    self._call(out, services.READ[np.dtype(step.dtype).itemsize], operands)
                case HostCall():
                    request = self._request(functools.partial(serve, step, self.slots, self.sharing))
                    self.shares_memory |= step.shares
                    addresses = self._operands(out, [array.address for array in (*step.inputs, *step.outputs)])
                    self._call(out, services.HOST, [slot_value(Slot.FRAME), number(request), *addresses])
                case For():
                    self._for(out, step)
                case While():
                    self._while(out, step)
                case Switch():
                    self._switch(out, step)
                case Parallel():
                    self._parallel(out, step)
                case Region():
                    self._region(out, step)
                case Timed():
                    self._clock(out, step.label, -1)
                    self._steps(out, step.body)
                    self._clock(out, step.label, 1)

    def _for(self, out: Section, step: For) -> None:
        loop, register = self._begin_loop(out, step.start, step.stop, step.step), self.slots.of(step.register)
        skip = out.emit(Op.JUMP_IF_LESS, operands=(slot_value(loop + 1, -1), slot_value(loop)))
        out.assign(register, slot_value(loop))
        top = len(out.words)
        self._steps(out, step.body)
        self._end_loop(out, top, loop, register)
        out.land(skip)

    def _while(self, out: Section, step: While) -> None:
        loop, register = self._begin_loop(out, 0, 1, 0), self.slots.of(step.register)
        top = len(out.words)
        self._steps(out, step.test)
        negative = out.emit(Op.JUMP_IF_LESS, operands=(slot_value(register), number(0)))
        zero = out.emit(Op.JUMP_IF_LESS, operands=(slot_value(register), number(1)))
        out.land(negative)
        self._steps(out, step.body)
        self._end_loop(out, top, loop, loop)
        out.land(zero)

    def _begin_loop(self, out: Section, *bounds: Dim) -> int:
        self.depth += 1
        loop = self.slots.of(("loop", self.depth), width=3)
        for slot, bound in enumerate(bounds, loop):
            out.assign(slot, out.operand(bound))
        return loop

    def _end_loop(self, out: Section, top: int, loop: int, register: int) -> None:
        out.emit(Op.REPEAT, top - len(out.words), register | loop << 32)
        self.depth -= 1

    def _switch(self, out: Section, step: Switch) -> None:
        # Every test comes before the branch that is taken, so `index` stays valid for all of them.
        index, exits = out.operand(step.index), []
        for choice, branch in enumerate(step.branches[:-1]):
            later = out.emit(Op.JUMP_IF_LESS, operands=(number(choice), index))
            self._steps(out, branch)
            exits.append(out.jump())
            out.land(later)
        self._steps(out, step.branches[-1])
        for jump in exits:
            out.land(jump)

    def _parallel(self, out: Section, step: Parallel) -> None:
        body = out.nested()
        self._steps(body, step.body)
        read = {slot for pair in body.reads for slot in divmod(pair, 1 << 32)}
        captures = sorted(slot for slot in read if slot >= Slot.ARENA)
        header = pool.body_header(self._finish(body), self.slots.of(step.register), captures)
        operands = [slot_value(Slot.FRAME), number(pool.pool_address()), slot_value(Slot.TABLE, 8 * len(self.words))]
        self.words += header
        self._call(out, pool.PARALLEL, [*operands, out.operand(step.parts), number(self.threads)])

    def _region(self, out: Section, step: Region) -> None:
        if block := self.layout.regions.get(id(step)):
            self._reserve(out, block)
        self._steps(out, step.body)
        if block:
            self._release(out, block)

    def _reserve(self, out: Section, block: Block) -> None:
        for let in block.sizing:
            out.let(let, checked=True)
        self._call(out, services.RESERVE, [self._slot_address(block.register), out.checked_operand(block.nbytes)])
        for let in block.pointers:
            out.let(let)

    def _release(self, out: Section, block: Block) -> None:
        self._call(out, services.RELEASE, [self._slot_address(block.register)])

    def _clock(self, out: Section, label: int, sign: int) -> None:
        if self.timed:
            self._call(out, services.CLOCK, [number(self.counters[label].ctypes.data), number(sign)])

    def _call(self, out: Section, kernel: Kernel, operands: Sequence[Operand], status: int = 0) -> None:
        out.emit(Op.CALL, self.kernels.setdefault(kernel.key, (len(self.kernels), kernel))[0], status, operands)

    def _operands(self, out: Section, words: Sequence[Word]) -> list[Operand]:
        operands = []
        for word in words:
            if not isinstance(word, Address):
                operands.append(out.operand(word))
                continue
            (base, start), offset = self.places[word.buffer], word.offset
            if type(start) is int and type(offset) is int:
                operands.append((base, 0, start + offset))
                continue
            if type(start) is not int:
                start, offset = (offset, start) if type(offset) is int else (0, start + offset)
            index, scale, constant = out.operand(offset)
            operands.append((base | index, scale, constant + start))
        return operands

    def _slot_address(self, register: str) -> Operand:
        return slot_value(Slot.FRAME, 8 * self.slots.of(register))

    def _status(self, failure: Callable[[], Exception]) -> int:
        if failure not in self.statuses:
            self.statuses[failure] = self._request(functools.partial(_raise, failure))
        return self.statuses[failure]

    def _request(self, callback: Callable[[np.ndarray], None]) -> int:
        request = Status.OUT_OF_MEMORY + len(self.callbacks)
        self.callbacks[request] = callback
        return request
