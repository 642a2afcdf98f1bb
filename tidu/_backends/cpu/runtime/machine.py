"""A table with its machine code, and the frames that it runs on."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tidu._backends.cpu import system
from tidu._backends.cpu.llvm import machine_code
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.runtime.assembler import Table
from tidu._backends.cpu.runtime.executor import EXECUTE, LAUNCH, POLL
from tidu._backends.cpu.runtime.instructions import Slot
from tidu._backends.cpu.runtime.native import immortal

_LINE = 16  # frames are whole cache lines apart
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(system.address_of(system.FREE, system.c_libraries()) or 0)
_HoldingGil = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)  # such a function raises what is left pending
# The runtime's own code stays loaded, since workers, entries and results use it after their plan has gone.
_RESIDENT: set[machine_code.LoadedKernel] = immortal(set())


def load(kernels: Sequence[Kernel], target: Target) -> list[machine_code.LoadedKernel]:
    loaded = machine_code.load(kernels, target)
    _RESIDENT.update(code for kernel, code in zip(kernels, loaded) if kernel.key.startswith("runtime."))
    return loaded


class Machine:
    """A call takes a frame from `idle`, or makes one, and puts it back after. A frame owns its arena and its tape.

    So there are as many arenas as there have been calls at once, whether from threads or from within a `HostCall`.
    """

    def __init__(self, table: Table, target: Target, releases_gil: bool, also: Sequence[Kernel] = ()) -> None:
        """`also` is more of the runtime to load now, since kernels compile fastest together."""
        self.table = table
        self.idle: list[np.ndarray] = []
        self._code = load([EXECUTE, POLL, LAUNCH, *table.kernels, *also], target)
        execute, poll, self.launch_address, *kernels = (code.address for code in self._code)
        self._kernels = np.array(kernels, np.int64)
        self._launch = _HoldingGil(self.launch_address)
        self._callback = functools.partial(_serve, table.callbacks)
        self._settings = {
            Slot.KERNELS: self._kernels.ctypes.data,
            Slot.TABLE: self.address_of(0),
            Slot.EXECUTE: execute,
            Slot.POLL: poll,
            Slot.MAIN: self.address_of(table.main),
            Slot.CLEANUP: self.address_of(table.cleanup),
            Slot.RELEASES_GIL: releases_gil,
            Slot.CALLBACK: id(self._callback),
        }

    def address_of(self, position: int) -> int:
        return self.table.words.ctypes.data + 8 * position

    def new_frame(self) -> np.ndarray:
        slots, count = self.table.slots, self.table.frames
        width = -(-(slots.count + slots.most_operands) // _LINE) * _LINE
        words = np.zeros(count * width + _LINE, np.int64)
        frames = words[-words.ctypes.data // 8 % _LINE :][: count * width].reshape(count, width)
        frame = frames[0]
        for slot, value in (self._settings | {Slot.FRAME_BYTES: 8 * width, Slot.OBJECT: id(frame)}).items():
            frames[:, slot] = value
        frames[:, Slot.FRAME] = frames.ctypes.data + 8 * width * np.arange(count)
        frames[:, Slot.OPERANDS] = frames[:, Slot.FRAME] + 8 * slots.count
        frames[1:, Slot.THREAD] = np.arange(count - 1)
        # At exit a daemon thread may still be using the arena.
        weakref.finalize(frame, _free_memory, frames).atexit = False
        return frame

    def run(self, values: Mapping[int, int]) -> None:
        """Runs the table with those values in those slots."""
        try:
            frame = self.idle.pop()
        except IndexError:
            frame = self.new_frame()
        try:
            for slot, value in values.items():
                frame[slot] = value
            self._launch(frame.item(Slot.FRAME))
        finally:
            self.idle.append(frame)


def _serve(callbacks: Mapping[int, Callable[[np.ndarray], None]], frame: np.ndarray) -> None:
    callbacks[frame.item(Slot.REQUEST)](frame)


def _free_memory(frames: np.ndarray) -> None:
    _free(frames.item(0, Slot.ARENA))
    following = frames.item(0, Slot.TAPE)
    while chunk := following:
        following = ctypes.c_int64.from_address(chunk).value
        _free(chunk)
