"""The memory for records: a list of chunks, which a frame owns and keeps from one run to the next.

A chunk begins with the address of the next and the address of its own end. The first is in the frame, and is empty.
"""

from __future__ import annotations

from collections.abc import Sequence

from tidu._backends.cpu import system
from tidu._backends.cpu.llvm.builder import I64, VOID, Function, Value
from tidu._backends.cpu.program import Let, Step
from tidu._backends.cpu.runtime.instructions import FRAME, REGISTERS, TAPE_CHUNK, TAPE_TOP, Slot, Status
from tidu._backends.cpu.runtime.native import Words, call
from tidu._backends.cpu.runtime.services import allocate
from tidu_rules.sizes import Size

POSITION = {name: REGISTERS[name] for name in (TAPE_CHUNK, TAPE_TOP)}
REWIND: tuple[Step, ...] = (Let(TAPE_CHUNK, Size.named(FRAME) + 8 * int(Slot.TAPE)), Let(TAPE_TOP, 1))

_NEXT, _END, _HEADER_BYTES = 0, 1, 64
_FIRST_BYTES, _MOST_SPARE_BYTES = 64 << 10, 64 << 20


def push(frame: Words, nbytes: Value) -> Value:
    """The address of a new record. The function leaves if there is no memory."""
    f = frame.function
    with f.when(frame[Slot.TAPE_TOP] + nbytes > Words(frame[Slot.TAPE_CHUNK])[_END], unlikely=True):
        if "next_chunk" not in f.module.functions:
            _write_next_chunk(f.module.function("next_chunk", I64, [I64, I64], "internal"))
        chunk = call(f, "next_chunk", frame[Slot.TAPE_CHUNK], nbytes)
        with f.when(chunk.eq(0)):
            f.leave(Status.OUT_OF_MEMORY)
        frame[Slot.TAPE_CHUNK], frame[Slot.TAPE_TOP] = chunk, chunk + _HEADER_BYTES
    record = frame[Slot.TAPE_TOP]
    frame[Slot.TAPE_TOP] = record + nbytes
    return record


def _write_next_chunk(f: Function) -> None:
    """(chunk, nbytes). Puts a chunk with that much room after the given one, in place of any that are too small."""
    f.attributes += " noinline cold"
    chunk, needed = Words(f.parameters[0]), f.parameters[1] + _HEADER_BYTES
    with f.forever() as has_none:
        following = chunk[_NEXT]
        f.break_if(following.eq(0), has_none)
        with f.when(Words(following)[_END] - following >= needed):
            f.leave(following)
        chunk[_NEXT] = Words(following)[_NEXT]
        call(f, system.FREE, following, result=VOID)
    doubled = f.intrinsic("smax", 2 * (chunk[_END] - f.parameters[0]), _FIRST_BYTES)
    block = Words(f.stack(I64, 2))
    allocate(block, f.intrinsic("smax", needed, f.intrinsic("smin", doubled, _MOST_SPARE_BYTES)))
    with f.when(block[0].ne(0)):
        chunk[_NEXT] = block[0]
        Words(block[0])[_NEXT], Words(block[0])[_END] = 0, block[0] + block[1]
    f.finish(block[0])


def dropping_records(steps: Sequence[Step], mark: str) -> tuple[Step, ...]:
    """`steps`, whose records are not used after them. Registers whose names begin with `mark` keep the position."""
    before = [Let(mark + name, Size.named(name)) for name in POSITION]
    return (*before, *steps, *[Let(name, Size.named(mark + name)) for name in POSITION])
