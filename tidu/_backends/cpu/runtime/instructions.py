"""The format of a table, and of the frame that it runs on: what the assembler and the native code agree upon.

A *frame* is an array of 64-bit slots: those of `Slot`, then the program's registers, then the operands of the
current instruction. An instruction is three words, `op | operand_count << 32`, `x` and `y`, followed by its operands.
An operand is three words too, `base | index << 32`, `scale` and `constant`, and its value is
`frame[base] + frame[index] * scale + constant`.
"""

from __future__ import annotations

import enum

HEAD_WORDS = OPERAND_WORDS = 3


class Op(enum.IntEnum):
    """With operands `a`, `b` and `c`. A jump counts words from the start of its own instruction."""

    CALL = 0  # run kernel number x on the operands; if it fails, stop with the status y, or with its own if y is 0
    REPEAT = 1  # advance the (counter, stop, step) at slot y >> 32; unless done, set slot y and jump by x
    JUMP_IF_LESS = 2  # jump by x if a < b
    MULTIPLY_ADD = 3  # frame[x] = a * b + c; an overflow stops the run as OUT_OF_MEMORY
    MIN = 4  # frame[x] = min(a, b), and likewise for the next three
    MAX = 5
    DIVIDE = 6
    REMAINDER = 7
    RETURN = 8  # stop with the status x


class Status(enum.IntEnum):
    """Why a run stopped. Any later number is the index of a callback that raises the right error."""

    DONE = 0
    RAISED = 1  # a Python exception is pending
    OUT_OF_MEMORY = 2


class Slot(enum.IntEnum):
    ZERO = 0
    FRAME = 1  # the address of this frame
    THREAD = 2
    START = 3  # the instruction at which the executor begins
    OPERANDS = 4  # the address of the operands
    KERNELS = 5  # the address of the kernels' addresses
    TABLE = 6
    EXECUTE = 7
    POLL = 8
    JOB_STATUS = 9  # inside a Parallel, the address at which any thread reports a failure
    NEXT_POLL = 10  # when to look for signals again
    MAIN = 11  # the first instruction of the program
    CLEANUP = 12  # the first instruction of what frees the regions after a failure
    RELEASES_GIL = 13
    CALLBACK = 14  # a Python function, which takes OBJECT and serves REQUEST
    OBJECT = 15  # this frame, as a NumPy array
    REQUEST = 16
    FRAME_BYTES = 17  # the frames of a Parallel's threads follow the caller's, this far apart
    TAPE = 18  # this slot and the next are the header of the tape's first chunk
    TAPE_END = 19
    TAPE_CHUNK = 20  # the chunk in use
    TAPE_TOP = 21  # where the next record goes
    ARENA = 22
    ARENA_BYTES = 23


# The slots that a program may name as registers.
FRAME, TAPE_CHUNK, TAPE_TOP = "%frame", "%tape_chunk", "%tape_top"
REGISTERS = {FRAME: Slot.FRAME, TAPE_CHUNK: Slot.TAPE_CHUNK, TAPE_TOP: Slot.TAPE_TOP}
