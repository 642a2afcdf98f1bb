"""Which nodes become one native function, and the call of that function."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from tidu._backends.coverage import Numerics
from tidu._backends.cpu import serving
from tidu._backends.cpu.elements.element import has_registers
from tidu._backends.cpu.llvm.builder import I32, I64, PTR, VOID, Function, Module
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.program import KernelCall
from tidu._backends.cpu.runtime.native import Words, call
from tidu._backends.cpu.sequential.arrays import Arrays, View
from tidu._backends.cpu.sequential.control import CONTROL
from tidu._backends.cpu.sequential.entries import Entries
from tidu._backends.cpu.sequential.graphs import GraphWriter
from tidu._backends.cpu.sequential.native_calls import call_native
from tidu._backends.cpu.sequential.runtime import Runtime
from tidu._backends.cpu.sequential.writes import WRITES
from tidu._backends.loops.storage import Operands
from tidu._backends.memory import Address, Buffer
from tidu._transforms.control.checkpoint import barrier
from tidu._transforms.control.with_size import with_size
from tidu_rules.costs import ENTRIES_IN_A_SMALL_STEP, TRANSCENDENTALS_IN_A_SMALL_STEP, TYPICAL_RAGGED_SIZE
from tidu_rules.facts import TRANSCENDENTAL, Structure, facts_of
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives import gathers, shapes, slices
from tidu_rules.sizes import substitute
from tidu_rules.subgraphs import nodes_within

_MOST_NODES = 4000  # LLVM's passes take more than linear time


def is_sequential(graph: ArrayGraph, node: ArrayNode, numerics: Numerics) -> bool:
    """Whether `node` is a nest of small steps that all have native code, or has no other native code."""
    if node.operation.primitive in CONTROL and sum(1 for _ in nodes_within(node.operation)) > _MOST_NODES:
        return False
    return node.operation.primitive is not barrier and not facts_of(node).fusible and _fits(graph, node, numerics, {})


def _fits(graph: ArrayGraph, node: ArrayNode, numerics: Numerics, ragged: Mapping[str, int]) -> bool:
    operation, primitive, facts = node.operation, node.operation.primitive, facts_of(node)
    if not all(has_registers(graph.types[id].dtype) for id in (*node.inputs, *node.outputs)):
        return False
    if primitive in CONTROL:
        ragged = {**ragged, operation.params["name"]: TYPICAL_RAGGED_SIZE} if primitive is with_size else ragged
        return all(_fits(body, inner, numerics, ragged) for body in operation.graphs for inner in body.nodes)
    if primitive._native is not None:
        return primitive._native.callback is None and serving.why_not_native(graph, node, numerics) is None
    if not facts.fusible:
        return primitive in WRITES
    if primitive is shapes.overlap_add or serving.needs(graph, node, numerics) is not Operands.FUSED:
        return False
    if facts.structure in (Structure.VIEW, Structure.SOURCE):
        return True
    is_write = primitive in (gathers.scatter, slices.update)
    touched = (
        node.inputs[1] if is_write else node.inputs[0] if facts.structure is Structure.REDUCTION else node.outputs[0]
    )
    entries, is_costly = substitute(graph.types[touched].size, ragged), facts.cost >= TRANSCENDENTAL
    is_costly &= facts.structure is Structure.ELEMENTWISE
    return type(entries) is int and entries <= (
        TRANSCENDENTALS_IN_A_SMALL_STEP if is_costly else ENTRIES_IN_A_SMALL_STEP
    )


def sequential_call(
    graph: ArrayGraph, node: ArrayNode, inputs: Mapping[int, Address], outputs: Sequence[Address], target: Target
) -> tuple[KernelCall, list[tuple[Buffer, np.ndarray]]]:
    """The call, and the constants that it reads. `inputs` are by position, and may be where outputs are.

    The function makes the other operands for itself, and so knows what they hold.
    """
    module = Module()
    runtime = Runtime(module.function("nest", I32, [PTR, PTR], "internal"))
    blocks = {address: runtime.block_at(address) for address in dict.fromkeys([*inputs.values(), *outputs])}
    types = [graph.types[id] for id in node.inputs]
    entries = Entries(Arrays(runtime), target)
    operands = [
        View.dense(type, blocks[inputs[position]], inputs[position] in outputs)
        if position in inputs
        else entries.result(graph.producers[id], [])
        for position, (id, type) in enumerate(zip(node.inputs, types))
    ]
    given, made = tuple(range(len(operands))), tuple(range(len(operands), len(operands) + len(outputs)))
    alone = node._replace(id=0, inputs=given, outputs=made)
    only = dataclasses.replace(graph, inputs=given, nodes=(alone,), outputs=made, types=(*types, *node.types))
    homes = [View.dense(type, blocks[address]) for type, address in zip(node.types, outputs)]
    primitives = [each.operation.primitive for each in (node, *nodes_within(node.operation))]
    natives = {primitive: call_native for primitive in primitives if primitive._native is not None}
    GraphWriter(entries, {**WRITES, **CONTROL, **natives}, only, loops=0).write_to(homes, operands)
    runtime.f.finish(0)
    heap_blocks = runtime.heap_blocks

    def write(f: Function, target: Target) -> None:
        f.module.include(module)
        heap = Words(f.stack(I64, 2 * heap_blocks))
        for word in range(2 * heap_blocks):
            heap[word] = 0
        status = f.call("nest", I32, f.offset(f.parameters[0], I64, 1), heap.pointer)
        for block in range(heap_blocks):
            call(f, "free", heap[2 * block], result=VOID)
        f.finish(status)

    kernel = Kernel(f"sequential.{hashlib.sha256(str(module).encode()).hexdigest()}", write, is_optimised=True)
    keeps = tuple(primitive._native for primitive in natives)
    return KernelCall(kernel, tuple(runtime.words), failures=tuple(runtime.failures), keeps=keeps), runtime.constants
