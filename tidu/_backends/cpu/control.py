"""Loops and branches as steps of a program. All arrays are dense."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tidu._backends.cpu.program import Copy, For, Let, Read, Region, Step, Switch, While
from tidu._backends.cpu.reuse import drops_records
from tidu._backends.cpu.runtime import tape
from tidu._backends.cpu.tiling import new_register
from tidu._backends.memory import Address, Array, Buffer
from tidu._transforms.control.checkpoint import barrier
from tidu._transforms.control.scan import scan
from tidu._transforms.control.switch import switch
from tidu._transforms.control.while_loop import while_loop
from tidu._transforms.control.with_size import with_size
from tidu_rules.operation import ArrayGraph
from tidu_rules.primitive import Primitive
from tidu_rules.sizes import Dim, Size

if TYPE_CHECKING:
    from tidu._backends.cpu.schedule import GraphScheduler

SchedulerFor = Callable[[ArrayGraph], "GraphScheduler"]
Arrays = Sequence[Array]


def _addresses(arrays: Arrays) -> list[Address]:
    return [array.address for array in arrays]


def _shifted(address: Address, nbytes: Dim) -> Address:
    return Address(address.buffer, address.offset + nbytes)


class _Carries:
    """Where a loop keeps its carries: in place where the body allows, and otherwise in two halves that swap roles."""

    def __init__(self, body: GraphScheduler, first_input: int, initial: Arrays, results: Arrays) -> None:
        side = Size.named(new_register("side"))
        self.current: list[Address] = []
        self.following: list[Address] = []
        self.before: list[Step] = []
        self.after: list[Step] = []
        for position, (start, result) in enumerate(zip(initial, results)):
            nbytes, home = result.type.nbytes, result.address
            if body.share(first_input + position, position):
                self.current.append(home)
                self.following.append(home)
            else:
                home = Address(Buffer(2 * nbytes))
                self.current.append(_shifted(home, side * nbytes))
                self.following.append(_shifted(home, (1 - side) * nbytes))
                self.after.append(Copy(result.address, self.current[-1], nbytes))
            if home != start.address:
                self.before.append(Copy(home, start.address, nbytes))
        self.before += [Let(str(side), 0)] if self.after else []
        self.swap: list[Step] = [Let(str(side), 1 - side)] if self.after else []


def _trip(body: GraphScheduler, inputs: Sequence[Address], outputs: Sequence[Address], fixed: int) -> Sequence[Step]:
    steps = body.steps(inputs, outputs, fixed)
    return tape.dropping_records(steps, new_register("mark")) if drops_records(body.graph) else steps


def _once(body: GraphScheduler, inputs: Arrays, outputs: Arrays) -> tuple[Step, ...]:
    """A result may be where an operand is. If the body still needs that operand, the result is copied there last."""
    given, places, copies = _addresses(inputs), _addresses(outputs), []
    for position, result in enumerate(outputs):
        if result.address in given and not body.share(given.index(result.address), position):
            places[position] = Address(Buffer(result.type.nbytes))
            copies.append(Copy(result.address, places[position], result.type.nbytes))
    return (*body.steps(given, places), *copies)


def _scan(scheduler_for: SchedulerFor, params: Mapping[str, Any], inputs: Arrays, outputs: Arrays) -> list[Step]:
    fixed, count, length, graph = params["constants"], params["carries"], params["length"], params["body"]
    body, trip = scheduler_for(graph), Size.named(new_register("trip"))
    carries = _Carries(body, fixed, inputs[fixed : fixed + count], outputs[:count])
    row = length - 1 - trip if params["reverse"] else trip
    xs = [
        _shifted(x.address, row * t.nbytes) for x, t in zip(inputs[fixed + count :], graph.input_types[fixed + count :])
    ]
    ys = [_shifted(y.address, row * t.nbytes) for y, t in zip(outputs[count:], graph.output_types[count:])]
    steps = _trip(body, [*_addresses(inputs[:fixed]), *carries.current, *xs], [*carries.following, *ys], fixed)
    return [*carries.before, *body.preamble, For(str(trip), 0, length, 1, (*steps, *carries.swap)), *carries.after]


def _while_loop(scheduler_for: SchedulerFor, params: Mapping[str, Any], inputs: Arrays, outputs: Arrays) -> list[Step]:
    fixed, register, flag = params["constants"], new_register("continue"), Array.dense(params["test"].output_types[0])
    test, body = scheduler_for(params["test"]), scheduler_for(params["body"])
    carries = _Carries(body, fixed, inputs[fixed:], outputs)
    state = [*_addresses(inputs[:fixed]), *carries.current]
    testing = (*test.steps(state, [flag.address]), Read(register, flag.address, flag.dtype))
    stepping = (*_trip(body, state, carries.following, fixed), *carries.swap)
    return [*carries.before, *body.preamble, While(testing, register, stepping), *carries.after]


def _switch(scheduler_for: SchedulerFor, params: Mapping[str, Any], inputs: Arrays, outputs: Arrays) -> list[Step]:
    register = new_register("branch")
    branches = tuple(_once(scheduler_for(graph), inputs[1:], outputs) for graph in params["branches"])
    return [Read(register, inputs[0].address, inputs[0].dtype), Switch(Size.named(register), branches)]


def _with_size(scheduler_for: SchedulerFor, params: Mapping[str, Any], inputs: Arrays, outputs: Arrays) -> list[Step]:
    steps = _once(scheduler_for(params["body"]), inputs[1:], outputs)
    return [Read(params["name"], inputs[0].address, inputs[0].dtype), Region(steps)]


def _barrier(scheduler_for: SchedulerFor, params: Mapping[str, Any], inputs: Arrays, outputs: Arrays) -> list[Step]:
    return [Copy(result.address, operand.address, result.type.nbytes) for operand, result in zip(inputs, outputs)]


LOOPS = (scan, while_loop)
CONTROL: Mapping[Primitive, Callable[[SchedulerFor, Mapping[str, Any], Arrays, Arrays], list[Step]]] = {
    scan: _scan,
    while_loop: _while_loop,
    switch: _switch,
    with_size: _with_size,
    barrier: _barrier,
}
