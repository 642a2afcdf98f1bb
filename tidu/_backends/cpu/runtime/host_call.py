"""The Python side of a `HostCall`."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from contextvars import ContextVar
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from tidu._backends.cpu.program import HostCall
from tidu._backends.cpu.runtime.section import Slots
from tidu._backends.memory import Array, Buffer
from tidu_rules.errors import RuleError
from tidu_rules.sizes import substitute
from tidu_rules.types import ArrayType


class _Registers(Mapping[str, int]):
    def __init__(self, slots: Slots, frame: np.ndarray) -> None:
        self._numbers, self._frame = slots.numbers, frame

    def __getitem__(self, name: str) -> int:
        return self._frame.item(self._numbers[name])

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._numbers if isinstance(key, str))

    def __len__(self) -> int:
        return sum(1 for _ in self)


# For the running call of a program that shares memory with Python: the array behind each buffer that has one.
OWNERS: ContextVar[dict[Buffer, np.ndarray]] = ContextVar("tidu_owners")


class Sharing(NamedTuple):
    """What a `HostCall` that shares may do with the buffers of a program."""

    lasting: Container[Buffer]  # these stay where they are for as long as the frame lives
    replaceable: Mapping[Buffer, ArrayType]  # results that the caller does not hold yet


def serve(step: HostCall, slots: Slots, memory: Sharing, frame: np.ndarray) -> None:
    """Runs the step whose operands are in `frame`: the frame's address, the request, and the arrays' addresses."""
    registers, arrays = _Registers(slots, frame), (*step.inputs, *step.outputs)
    addresses = frame[slots.count + 2 : slots.count + 2 + len(arrays)].tolist()
    owners = OWNERS.get({}) if step.shares else {}

    def given(array: Array, address: int) -> np.ndarray:
        """The function may keep it, as a traceback does. So it is a copy, unless it can keep its memory alive."""
        buffer = array.address.buffer
        owner = owners.get(buffer, frame if step.shares and buffer in memory.lasting else None)
        view = _view(array, address, registers, owner)
        return _read_only_copy(view) if owner is None else view

    results = [np.asarray(y) for y in step.function(list(map(given, step.inputs, addresses)), registers)]
    if len(results) != len(step.outputs):
        raise RuleError(f"an implementation returned {len(results)} arrays, where {len(step.outputs)} were expected.")
    for result, array, address in zip(results, step.outputs, addresses[len(step.inputs) :]):
        shape, buffer = tuple(substitute(n, registers) for n in array.shape), array.address.buffer
        if result.shape != shape or result.dtype.newbyteorder("=") != array.dtype:
            raise RuleError(
                f"an implementation returned {result.dtype}{list(result.shape)}, "
                f"where {array.dtype}{list(shape)} was expected."
            )
        if buffer in owners and memory.replaceable.get(buffer) is array.type and array.is_dense:
            owners[buffer], frame[slots.numbers[buffer]] = result, result.ctypes.data
        else:
            _view(array, address, registers)[...] = result


def _view(array: Array, address: int, registers: Mapping[str, int], owner: object = None) -> np.ndarray:
    shape = tuple(substitute(n, registers) for n in array.shape)
    if 0 in shape:
        return np.empty(shape, array.dtype)
    strides = tuple(substitute(stride, registers) * array.dtype.itemsize for stride in array.strides)
    interface = {"version": 3, "data": (address, False), "typestr": array.dtype.str, "shape": shape, "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def _read_only_copy(view: np.ndarray) -> np.ndarray:
    if 0 in view.strides:
        return np.broadcast_to(view[tuple(slice(None if stride else 1) for stride in view.strides)].copy(), view.shape)
    copy = view.copy(order="K")
    copy.flags.writeable = False
    return copy
