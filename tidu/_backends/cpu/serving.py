"""Who serves a node on the CPU: a fused loop nest, a hand-written routine, or at the end of the chain the reference."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import NamedTuple

from tidu._backends.admission import refusal
from tidu._backends.backend import Backend
from tidu._backends.coverage import Numerics
from tidu._backends.cpu import elements
from tidu._backends.cpu.elements.element import has_registers
from tidu._backends.cpu.routines.task import Routine
from tidu._backends.loops.storage import Operands
from tidu_rules.built_in import Elementwise, combiner
from tidu_rules.facts import Structure, facts_of
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import (
    conversion,
    convolution,
    fourier,
    gathers,
    products,
    reductions,
    sequences,
    sources,
    sparse_products,
)


class _Entry(NamedTuple):
    """A function in a module of `routines`, which is loaded at first need."""

    module: str
    function: str
    is_bit_identical: bool = False


_ROUTINES: Mapping[Primitive, _Entry] = {
    products.matmul: _Entry("matmul", "matmul"),
    convolution.convolve: _Entry("convolution", "convolve"),
    convolution.convolve_input_gradient: _Entry("convolution", "convolve_input_gradient"),
    convolution.convolve_filter_gradient: _Entry("convolution", "convolve_filter_gradient"),
    fourier.fft: _Entry("fourier", "fft"),
    fourier.rfft: _Entry("fourier", "rfft"),
    fourier.irfft: _Entry("fourier", "irfft"),
    reductions.extremum_index: _Entry("extremum_index", "extremum_index", is_bit_identical=True),
    sequences.cumulative: _Entry("cumulative", "cumulative", is_bit_identical=True),
    sequences.recurrence: _Entry("recurrence", "recurrence"),
    sequences.argsort: _Entry("sorting", "argsort", is_bit_identical=True),
    sequences.argsort_end: _Entry("sorting", "argsort_end", is_bit_identical=True),
    sequences.sort: _Entry("sorting", "sort"),
    sequences.searchsorted: _Entry("searching", "searchsorted", is_bit_identical=True),
    sparse_products.sparse_product: _Entry("sparse", "sparse_product"),
    sparse_products.sampled_product: _Entry("sparse", "sampled_product"),
}
_NO_KERNEL = "there is no native kernel for it"


def find_routine(graph: ArrayGraph, node: ArrayNode, numerics: Numerics) -> tuple[Backend, Routine | str]:
    """Who is asked for a node that is not part of a nest, and its routine or its reason for declining."""
    primitive = node.operation.primitive
    if not primitive._built_in:
        return Backend.CPU, why_not_native(graph, node, numerics) or "its native function is written in Python"
    if facts_of(node).fusible:
        return Backend.CPU, why_not_fused(graph, node, numerics) or _NO_KERNEL
    if entry := _ROUTINES.get(primitive):
        routine = getattr(importlib.import_module(f"tidu._backends.cpu.routines.{entry.module}"), entry.function)
        return Backend.CPU, refusal(Backend.CPU, graph, node, numerics, entry.is_bit_identical) or routine
    from tidu._backends.cpu.routines import lapack

    if primitive in lapack.ROUTINES:
        return Backend.BLAS, refusal(Backend.BLAS, graph, node, numerics) or lapack.ROUTINES[primitive]
    return Backend.CPU, _NO_KERNEL


def why_not_native(graph: ArrayGraph, node: ArrayNode, numerics: Numerics) -> str | None:
    """The reason that the function from `def_native` cannot serve a user's primitive, if there is one."""
    function = node.operation.primitive._native
    if function is None:
        return "it is outside code, with no lowering"
    if node.operation.params:
        return "its native function cannot be given parameters"
    if numerics is Numerics.EXACT:
        return "its native function may not give the bits of its impl"
    return function.mismatch([graph.types[id] for id in node.inputs], node.types)


def why_not_fused(graph: ArrayGraph, node: ArrayNode, numerics: Numerics) -> str | None:
    """The reason that a fusible node cannot be part of a nest, if there is one."""
    primitive, result = node.operation.primitive, node.types[0].dtype
    dtypes, in_order = [graph.types[id].dtype for id in node.inputs], True
    if not all(map(has_registers, (*dtypes, result))):
        return "generated code does not hold half or extended precision"
    if combine := combiner(node.operation):
        # A scatter merges in NumPy's order, and for whole numbers the order does not matter.
        in_order = primitive is gathers.scatter or result.kind not in "fc"
        primitive, dtypes = combine, [result, result]
    elif not isinstance(primitive, Elementwise):
        return None
    elif node.operation.params and primitive is not conversion.cast:
        return _NO_KERNEL
    if not elements.supports(primitive, dtypes, result):
        return f"there is no native {primitive.name} for {dtypes[0]}"
    return refusal(Backend.CPU, graph, node, numerics, in_order and elements.is_exact(primitive, dtypes, result))


def needs(graph: ArrayGraph, node: ArrayNode, numerics: Numerics) -> Operands:
    facts = facts_of(node)
    if facts.fusible:
        is_fused = node.operation.primitive is sources.constant or why_not_fused(graph, node, numerics) is None
        return Operands.FUSED if is_fused else Operands.STRIDED
    return Operands.STRIDED if facts.structure is Structure.MATRIX_PRODUCT else Operands.DENSE
