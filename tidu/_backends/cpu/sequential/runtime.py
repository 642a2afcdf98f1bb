"""What the function asks of its surroundings: arguments, memory, the tape, a way to fail, and a look for Ctrl-C."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tidu._backends.cpu.llvm.builder import I8, I32, I64, PTR, VOID, Function, Value
from tidu._backends.cpu.program import Word
from tidu._backends.cpu.runtime import tape
from tidu._backends.cpu.runtime.instructions import FRAME, Slot, Status
from tidu._backends.cpu.runtime.native import Words, call, leave
from tidu._backends.cpu.sequential.integers import Integers
from tidu._backends.memory import Address, Buffer
from tidu_rules.sizes import Dim, Size

_MOST_BYTES_ON_THE_STACK = 512
TRIPS_BETWEEN_POLLS = 1 << 16


@dataclass(frozen=True, eq=False)
class Block:
    """Memory. LLVM is told that blocks of different names never overlap."""

    pointer: Value
    name: str
    is_on_stack: bool = False


class Runtime:
    """For a function `i32 f(words, heap)`. The word before `words` is the status of the first of `failures`.

    `heap` has an address and a capacity for each of the `heap_blocks` whose size is data. The caller frees them.
    """

    def __init__(self, f: Function) -> None:
        self.f, self.integers = f, Integers(f, self.argument)
        self.words: dict[Word, Value] = {}
        self.constants: list[tuple[Buffer, np.ndarray]] = []
        self.failures: list[Callable[[], BaseException]] = []
        self.heap_blocks = 0
        self._trips = f.variable(I64, 0)

    def argument(self, word: Word) -> Value:
        if word not in self.words:
            with self.f.at_entry():
                self.words[word] = self.f.load(
                    PTR if type(word) is Address else I64, self.f.parameters[0], len(self.words)
                )
        return self.words[word]

    @property
    def frame(self) -> Words:
        return Words(self.argument(Size.named(FRAME)))

    def block_at(self, address: Address) -> Block:
        return Block(self.argument(address), self.f.fresh("block"))

    def constant(self, array: np.ndarray) -> Block:
        self.constants.append((Buffer(array.nbytes), array))
        return self.block_at(Address(self.constants[-1][0]))

    def new_block(self, nbytes: Dim) -> Block:
        """Each trip of a loop gets the same memory again."""
        f, nbytes = self.f, self.integers.resolved(nbytes)
        if type(nbytes) is int and nbytes <= _MOST_BYTES_ON_THE_STACK:
            return Block(f.stack(I64, nbytes // 8 + (nbytes % 8 > 0)), f.fresh("block"), is_on_stack=True)
        if self.integers.is_outer(nbytes):
            return self.block_at(Address(Buffer(nbytes)))
        block, needed = Words(f.parameters[1]).after(2 * self.heap_blocks), self.integers.value(nbytes)
        self.heap_blocks += 1
        with f.when(f.compare("ugt", needed, block[1]), unlikely=True):
            call(f, "free", block[0], result=VOID)
            block[1] = f.intrinsic("umax", needed, 2 * block[1])
            block[0] = call(f, "malloc", block[1])
            with f.when(block[0].eq(0)):
                f.leave(Status.OUT_OF_MEMORY)
        return Block(Words(block[0]).pointer, f.fresh("block"))

    def fail_if(self, condition: Value, failure: Callable[[], BaseException]) -> None:
        with self.f.when(condition, unlikely=True):
            leave(self.f, Words(self.f.parameters[0])[-1] + len(self.failures))
        self.failures.append(failure)

    def count_trips(self, count: Value | int, polls: bool) -> None:
        f = self.f
        self._trips.set(self._trips.get() + count)
        if polls:
            with f.when(self._trips.get() >= TRIPS_BETWEEN_POLLS, unlikely=True):
                self._trips.set(0)
                status = call(f, self.frame[Slot.POLL], self.frame.pointer, result=I32)
                with f.when(status.ne(0)):
                    leave(f, status)

    def new_record(self, nbytes: Value) -> Value:
        with self.f.accessing("frame"):
            return tape.push(self.frame, nbytes)

    def field(self, record: Value, offset: Value) -> Block:
        return Block(self.f.offset(Words(record).pointer, I8, offset), "tape")

    @contextmanager
    def dropping_records(self) -> Iterator[None]:
        """The records that are made inside are not used after."""
        with self.f.accessing("frame"):
            marks = [self.frame[slot] for slot in tape.POSITION.values()]
        yield
        with self.f.accessing("frame"):
            for slot, mark in zip(tape.POSITION.values(), marks):
                self.frame[slot] = mark
