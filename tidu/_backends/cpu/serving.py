"""Who serves a node on the CPU: a fused loop nest, a hand-written routine, or at the end of the chain the reference."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

from tidu._backends.coverage import Numerics
from tidu._backends.cpu import elements
from tidu._backends.cpu.elements.element import has_registers
from tidu._backends.cpu.routines.task import Routine
from tidu._backends.families import REDUCTIONS, is_loop_operation
from tidu._backends.loops.storage import Operands
from tidu_rules.built_in import Elementwise
from tidu_rules.operation import ArrayGraph, ArrayNode

CONTROL = frozenset(["scan", "while_loop", "switch", "with_size", "barrier"])
# The module of `routines` that has a function of each name. They load at first need.
_ROUTINES: Mapping[str, str] = {
    "matmul": "matmul",
    **dict.fromkeys(("convolve", "convolve_input_gradient", "convolve_filter_gradient"), "convolution"),
    "cumulative": "cumulative",
    "recurrence": "recurrence",
    "extremum_index": "extremum_index",
    **dict.fromkeys(("argsort", "searchsorted"), "sorting"),
}
_BIT_IDENTICAL_ROUTINES = frozenset(["cumulative", "extremum_index", "argsort", "searchsorted"])
_NOT_EXACT = "its results would not be the reference's, bit for bit"


def _module(name: str) -> Any:
    return importlib.import_module(f"tidu._backends.cpu.routines.{name}")


def find_routine(node: ArrayNode, numerics: Numerics) -> Routine | str:
    """The routine for `node`, or the reason that there is none."""
    name = node.operation.name
    if not node.operation.primitive._built_in:
        return "it is outside code, with no lowering"
    routine = getattr(_module(_ROUTINES[name]), name) if name in _ROUTINES else _module("lapack").ROUTINES.get(name)
    if routine is None:
        return "there is no native kernel for it"
    return _NOT_EXACT if numerics is Numerics.EXACT and name not in _BIT_IDENTICAL_ROUTINES else routine


def why_not_fused(graph: ArrayGraph, node: ArrayNode, numerics: Numerics) -> str | None:
    """The reason that a loop operation cannot be part of a nest, if there is one."""
    name, params, result = node.operation.name, node.operation.params, node.types[0].dtype
    dtypes = [graph.types[id].dtype for id in node.inputs]
    if not all(map(has_registers, (*dtypes, result))):
        return "generated code does not hold half or extended precision"
    if name in REDUCTIONS or name == "overlap_add":
        if numerics is Numerics.EXACT and result.kind in "fc":
            return _NOT_EXACT
        name, dtypes = REDUCTIONS.get(name, "add"), [result, result]
    elif name == "scatter" and params["combine"] != "set":
        name, dtypes = params["combine"], [result, result]
    elif not isinstance(node.operation.primitive, Elementwise):
        return None
    elif params and name != "cast":
        return "there is no native kernel for it"
    if not elements.supports(name, dtypes, result):
        return f"there is no native {name} for {dtypes[0]}"
    return _NOT_EXACT if numerics is Numerics.EXACT and not elements.is_exact(name, dtypes, result) else None


def needs(graph: ArrayGraph, node: ArrayNode, numerics: Numerics) -> Operands:
    if is_loop_operation(node):
        is_fused = node.operation.name == "constant" or why_not_fused(graph, node, numerics) is None
        return Operands.FUSED if is_fused else Operands.STRIDED
    return Operands.STRIDED if node.operation.name in ("matmul", "blas_matmul") else Operands.DENSE
