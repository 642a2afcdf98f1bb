"""The Python side of a `HostCall`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import SimpleNamespace

import numpy as np

from tidu._backends.cpu.program import HostCall
from tidu._backends.cpu.runtime.section import Slots
from tidu._backends.memory import Array
from tidu_rules.errors import RuleError
from tidu_rules.sizes import substitute


class _Registers(Mapping[str, int]):
    def __init__(self, slots: Slots, frame: np.ndarray) -> None:
        self._numbers, self._frame = slots.numbers, frame

    def __getitem__(self, name: str) -> int:
        return self._frame.item(self._numbers[name])

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._numbers if isinstance(key, str))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def serve(step: HostCall, slots: Slots, frame: np.ndarray) -> None:
    """Runs the step whose operands are in `frame`: the frame's address, the request, and the arrays' addresses."""
    registers, arrays = _Registers(slots, frame), (*step.inputs, *step.outputs)
    addresses = frame[slots.count + 2 : slots.count + 2 + len(arrays)].tolist()
    # The function may keep what it is given, as a traceback does, for longer than the memory lasts. So it gets copies.
    inputs = [_read_only_copy(_view(array, address, registers)) for array, address in zip(step.inputs, addresses)]
    results = [np.asarray(result) for result in step.function(inputs, registers)]
    if len(results) != len(step.outputs):
        raise RuleError(f"an implementation returned {len(results)} arrays, where {len(step.outputs)} were expected.")
    for result, array, address in zip(results, step.outputs, addresses[len(inputs) :]):
        shape = tuple(substitute(n, registers) for n in array.shape)
        if result.shape != shape or result.dtype.newbyteorder("=") != array.dtype:
            raise RuleError(
                f"an implementation returned {result.dtype}{list(result.shape)}, "
                f"where {array.dtype}{list(shape)} was expected."
            )
        _view(array, address, registers)[...] = result


def _view(array: Array, address: int, registers: Mapping[str, int]) -> np.ndarray:
    shape = tuple(substitute(n, registers) for n in array.shape)
    if 0 in shape:
        return np.empty(shape, array.dtype)
    strides = tuple(substitute(stride, registers) * array.dtype.itemsize for stride in array.strides)
    interface = {"version": 3, "data": (address, False), "typestr": array.dtype.str, "shape": shape, "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _read_only_copy(view: np.ndarray) -> np.ndarray:
    if 0 in view.strides:
        return np.broadcast_to(view[tuple(slice(None if stride else 1) for stride in view.strides)].copy(), view.shape)
    copy = view.copy(order="K")
    copy.flags.writeable = False
    return copy
