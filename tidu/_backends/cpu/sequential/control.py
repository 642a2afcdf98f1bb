"""Loops and branches. Each result has a *home*: the memory in which every trip or branch leaves it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tidu._backends.cpu.llvm.builder import I64, Value
from tidu._backends.cpu.reuse import drops_records, overwritten_operands
from tidu._backends.cpu.sequential.arrays import Array, View
from tidu._backends.cpu.sequential.graphs import GraphWriter, Writers
from tidu._backends.cpu.sequential.runtime import TRIPS_BETWEEN_POLLS
from tidu._transforms.control.scan import parts, scan
from tidu._transforms.control.switch import switch
from tidu._transforms.control.while_loop import while_loop
from tidu._transforms.control.with_size import with_size
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.subgraphs import nodes_within


def _operands_and_homes(w: GraphWriter, node: ArrayNode) -> tuple[list[Array], list[View]]:
    """An operand that a result overwrites is that result's home."""
    pairs = overwritten_operands(node.operation)
    claimed = {operand: w.claimed(node.inputs[operand], node.outputs[result]) for result, operand in pairs.items()}
    operands = [claimed.get(position) or w.shared(id) for position, id in enumerate(node.inputs)]
    return operands, [
        claimed[pairs[result]] if result in pairs else w.new(id) for result, id in enumerate(node.outputs)
    ]


def _trip(w: GraphWriter, body: ArrayGraph, homes: Sequence[View], inputs: Sequence[Array]) -> None:
    with w.runtime.dropping_records() if drops_records(body) else contextlib.nullcontext():
        w.within(body, is_loop=True).write_to(homes, inputs)


def _counters(w: GraphWriter, node: ArrayNode) -> Iterator[Value]:
    """Writes the loop of a scan. An innermost one must not look for Ctrl-C on each trip, or it would get no lanes."""
    f, length = w.f, node.operation.params["length"]
    stop = w.integers.value(length)
    if any(inner.operation.primitive in (scan, while_loop) for inner in nodes_within(node.operation)):
        with f.loop(0, stop) as counter:
            yield counter
            w.runtime.count_trips(1, polls=True)
    elif length > 64 * TRIPS_BETWEEN_POLLS if type(length) is int else not w.loops:
        # It is long, or outermost and of any length: it runs in stretches, and looks between them.
        with f.loop(0, stop, TRIPS_BETWEEN_POLLS) as start:
            with f.loop(start, f.intrinsic("smin", start + TRIPS_BETWEEN_POLLS, stop)) as counter:
                yield counter
            w.runtime.count_trips(TRIPS_BETWEEN_POLLS, polls=True)
    else:
        with f.loop(0, stop) as counter:
            yield counter
        w.runtime.count_trips(stop, polls=not w.loops)


def _scan(w: GraphWriter, node: ArrayNode) -> Sequence[Array]:
    params, (operands, homes) = node.operation.params, _operands_and_homes(w, node)
    (fixed, carries, xs), length = parts(operands, params["constants"], params["carries"]), params["length"]
    for counter in _counters(w, node) if length != 0 else ():
        row = w.integers.below(w.integers.value(length - 1) - counter if params["reverse"] else counter, length)
        ys = [y.part([row]) for y in homes[len(carries) :]]
        _trip(w, params["body"], [*carries, *ys], [*fixed, *carries, *[w.entries.row(x, row) for x in xs]])
    return homes


def _while_loop(w: GraphWriter, node: ArrayNode) -> Sequence[Array]:
    params, (operands, homes) = node.operation.params, _operands_and_homes(w, node)
    for_test = [*operands[: params["constants"]], *[replace(home, is_writable=False) for home in homes]]
    with w.f.forever() as done:
        (goes_on,) = w.within(params["test"], is_loop=True).results(for_test)
        w.f.break_if(~w.arrays.at(goes_on, ()), done)
        _trip(w, params["body"], homes, operands)
        w.runtime.count_trips(1, polls=True)
    return homes


def _whole_number(w: GraphWriter, array: Array) -> Any:
    entry, dtype = w.arrays.at(array, ()), array.type.dtype
    return (
        entry
        if dtype == "int64"
        else w.integers.named(w.f.convert("sext" if dtype.kind == "i" else "zext", entry, I64))
    )


def _switch(w: GraphWriter, node: ArrayNode) -> Sequence[Array]:
    (index, *operands), homes = _operands_and_homes(w, node)
    (*others, last), done = node.operation.params["branches"], w.f.fresh("chosen")
    choice = w.integers.value(_whole_number(w, index))
    for number, branch in enumerate(others):
        with w.f.when(choice <= number):
            w.within(branch).write_to(homes, operands)
            w.f.jump(done)
            w.f.label(w.f.fresh("unreached"))
    w.within(last).write_to(homes, operands)
    w.f.jump(done)
    w.f.label(done)
    return homes


def _with_size(w: GraphWriter, node: ArrayNode) -> Sequence[Array]:
    (size, *operands), homes = _operands_and_homes(w, node)
    with w.integers.binding(node.operation.params["name"], _whole_number(w, size)):
        w.within(node.operation.params["body"]).write_to(homes, operands)
    return homes


CONTROL: Writers = {scan: _scan, while_loop: _while_loop, switch: _switch, with_size: _with_size}
