"""From a core graph of fixed sizes to steps. Nothing here needs a device."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tidu._backends.admission import computes, refusal
from tidu._backends.backend import Backend
from tidu._backends.compiled import PlannedKernel, name_of
from tidu._backends.cuda import elements
from tidu._backends.cuda.kernel import render
from tidu._backends.cuda.libraries import why_no_routine
from tidu._backends.cuda.shaping import passes
from tidu._backends.cuda.steps import Copy, HostCall, Launch, LibraryCall, Repeat, SizedCall, Step, Switch, While
from tidu._backends.loops.fusion import fuse
from tidu._backends.loops.listing import coalesced_loops, expressions_of, list_nest
from tidu._backends.loops.nest import Nest, Opaque
from tidu._backends.loops.overwrite import Overwriter
from tidu._backends.loops.stages import build_stages
from tidu._backends.loops.storage import Operands
from tidu._backends.memory import Address, Array, Buffer
from tidu._transforms.control.checkpoint import barrier
from tidu._transforms.control.scan import scan
from tidu._transforms.control.switch import switch
from tidu._transforms.control.while_loop import while_loop
from tidu._transforms.control.with_size import with_size
from tidu_rules.built_in import Elementwise
from tidu_rules.costs import TRANSFER_BYTES_A_SECOND, TRANSFER_LATENCY_SECONDS
from tidu_rules.errors import located
from tidu_rules.facts import Structure, facts_of
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives import arithmetic, conversion, gathers, sources
from tidu_rules.sizes import Size


@dataclass
class Program:
    """`failures` has the message of the `IndexError` for each status, counted from 1."""

    arguments: list[Buffer]
    results: list[Buffer]
    steps: list[Step] = field(default_factory=list)
    constants: dict[Buffer, np.ndarray] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    kernels: list[PlannedKernel] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def schedule(graph: ArrayGraph) -> Program:
    arguments, results = ([Buffer(type.nbytes) for type in types] for types in (graph.input_types, graph.output_types))
    program = Program(arguments, results)
    program.steps = _GraphScheduler(program, graph, 0).steps(list(map(Address, arguments)), list(map(Address, results)))
    return program


def _why_not_fused(graph: ArrayGraph, node: ArrayNode) -> str | None:
    primitive, types = node.operation.primitive, [graph.types[id] for id in node.inputs]
    if primitive in (gathers.gather, gathers.scatter) and not (types[0].size and node.type.size):
        return "an operand is empty"
    if not computes(node):
        return None
    if others := [type.dtype for type in (*types, node.type) if not elements.has_arithmetic(type.dtype)]:
        return f"generated kernels only move {others[0]}, and do not compute with it"
    if isinstance(primitive, Elementwise):
        has_params = node.operation.params and primitive is not conversion.cast
        if has_params or not elements.supports(primitive, [type.dtype for type in types]):
            return f"there is no device {primitive.name} for {types[0].dtype}"
    if primitive is arithmetic.power and types[1].dtype.kind == "i":
        source = graph.producers.get(node.inputs[1])
        is_known = source and source.operation.primitive is sources.constant
        if not (source and is_known) or (source.operation.params["literal"].value < 0).any():
            return "a negative exponent must raise an error"
    return refusal(Backend.CUDA, graph, node)


def _needs(graph: ArrayGraph, node: ArrayNode) -> Operands:
    facts = facts_of(node)
    if facts.fusible:
        return Operands.STRIDED if _why_not_fused(graph, node) else Operands.FUSED
    return Operands.STRIDED if facts.structure is Structure.MATRIX_PRODUCT else Operands.DENSE


def _addresses(arrays: Sequence[Array]) -> list[Address]:
    return [array.address for array in arrays]


def _copies(targets: Sequence[Array], sources: Sequence[Array]) -> list[Step]:
    pairs = zip(targets, sources, strict=True)
    return [Copy(a.address, b.address, a.type.nbytes) for a, b in pairs if a.address != b.address and a.type.size]


class _GraphScheduler:
    """Schedules one graph, in two phases, so that a loop can place its carries before it gives them addresses."""

    def __init__(self, program: Program, graph: ArrayGraph, depth: int) -> None:
        self.program, self.graph, self.depth = program, graph, depth
        self.stages = build_stages(graph, functools.partial(_needs, graph))
        self.overwriter = Overwriter(self.stages)

    def steps(self, inputs: Sequence[Address], outputs: Sequence[Address]) -> list[Step]:
        for slot, address in zip((*self.stages.inputs, *self.stages.outputs), (*inputs, *outputs), strict=True):
            slot.place(address)
        self.program.constants.update({slot.address.buffer: value for slot, value in self.stages.constants.items()})
        items = fuse(self.overwriter.finish())
        return [step for item in items for step in (self._nest(item) if isinstance(item, Nest) else self._opaque(item))]

    def _label(self, name: str, backend: Backend, nodes: Sequence[ArrayNode], **more: Any) -> int:
        self.program.kernels.append(
            PlannedKernel(name, backend, tuple(nodes), depth=self.depth, _graph=self.graph, **more)
        )
        return len(self.program.kernels) - 1

    def _nest(self, whole: Nest) -> Iterator[Step]:
        program = self.program
        for nest, lanes, splits in passes(whole):
            expressions = expressions_of(nest)
            listing, pointers, _ = list_nest(nest, expressions, coalesced_loops(nest, expressions))
            kernel, code = render(listing, len(pointers), lanes, splits), len(program.failures) + 1
            program.sources[kernel.name] = kernel.source
            for check in (expr for expr in expressions if expr.op == "checked"):
                message = f"an index is out of bounds for an axis of size {check.affine.offset}"
                program.failures.append(located(message, check.data))
            label = self._label(kernel.name.partition("_")[0], Backend.CUDA, self._computed(nest.nodes))
            yield Launch(label, kernel, pointers, code)  # type: ignore[arg-type]

    def _computed(self, nodes: Sequence[ArrayNode]) -> list[ArrayNode]:
        """`nodes`, and those that are computed inside their expressions."""
        found = {node.id: node for node in nodes}
        pending = [node for node in nodes if facts_of(node).fusible]
        while pending:
            for id in set(pending.pop().inputs) - self.stages.storage.stored:
                node = self.graph.producers[id]
                if node.id not in found and node.operation.primitive is not sources.constant:
                    pending.append(found.setdefault(node.id, node))
        return [found[id] for id in sorted(found)]

    def _opaque(self, item: Opaque) -> list[Step]:
        node, name = item.node, name_of(item.node)
        primitive, params = node.operation.primitive, node.operation.params
        inputs, outputs = ([view.array for view in views] for views in (item.inputs, item.outputs))
        if primitive is scan:
            return self._scan(inputs, outputs, **params)
        if primitive is while_loop:
            return self._while_loop(inputs, outputs, **params)
        if primitive is switch:
            places = _addresses(inputs[1:]), _addresses(outputs)
            return [Switch(inputs[0], [self._inner(graph).steps(*places) for graph in params["branches"]])]
        if primitive is barrier:
            return _copies(outputs, inputs)
        if primitive is with_size:
            return [SizedCall(self._label(name, Backend.CUDA, [node]), node, inputs, outputs)]
        reason = (_why_not_fused if facts_of(node).fusible else why_no_routine)(self.graph, node)
        if reason is None:
            return [LibraryCall(self._label(name, Backend.CUDA, [node]), node, inputs, outputs)]
        label = self._transfer("copy to host", node, inputs)
        self._label(name, Backend.REFERENCE, [node], declined=((Backend.CUDA, reason),))
        self._transfer("copy to device", node, outputs)
        return [HostCall(label, node, inputs, outputs)]

    def _transfer(self, name: str, node: ArrayNode, arrays: Sequence[Array]) -> int:
        nbytes = sum(array.type.nbytes for array in arrays)
        seconds = len(arrays) * TRANSFER_LATENCY_SECONDS + nbytes / TRANSFER_BYTES_A_SECOND
        return self._label(name, Backend.CUDA, [node], transfer_bytes=nbytes, transfer_seconds=seconds)

    def _inner(self, graph: ArrayGraph) -> _GraphScheduler:
        return _GraphScheduler(self.program, graph, self.depth + 1)

    def _following(self, first_input: int, carries: Sequence[Array]) -> list[Array]:
        """Where this body writes its next carries: in place if it allows that."""
        share = self.overwriter.share
        return [x if share(first_input + i, i) else Array.dense(x.type) for i, x in enumerate(carries)]

    def _scan(
        self,
        inputs: list[Array],
        outputs: list[Array],
        *,
        body: ArrayGraph,
        length: int,
        constants: int,
        carries: int,
        reverse: bool,
    ) -> list[Step]:
        state, counter = outputs[:carries], f"trip at depth {self.depth}"
        start = _copies(state, inputs[constants : constants + carries])
        if not length:
            return start
        xs, ys = (
            [_shifted(x.address, Size.named(counter) * (x.type.nbytes // length)) for x in stacks]
            for stacks in (inputs[constants + carries :], outputs[carries:])
        )
        inner = self._inner(body)
        following = inner._following(constants, state)
        steps = inner.steps([*_addresses(inputs[:constants] + state), *xs], [*_addresses(following), *ys])
        return [*start, Repeat(counter, range(length)[:: -1 if reverse else 1], steps + _copies(state, following))]

    def _while_loop(
        self, inputs: list[Array], outputs: list[Array], *, test: ArrayGraph, body: ArrayGraph, constants: int
    ) -> list[Step]:
        flag, state = Array.dense(test.output_types[0]), _addresses(inputs[:constants] + outputs)
        testing, inner = self._inner(test).steps(state, [flag.address]), self._inner(body)
        following = inner._following(constants, outputs)
        stepping = inner.steps(state, _addresses(following)) + _copies(outputs, following)
        return [*_copies(outputs, inputs[constants:]), *testing, While(flag, stepping + testing)]


def _shifted(address: Address, nbytes: Any) -> Address:
    return Address(address.buffer, address.offset + nbytes)
