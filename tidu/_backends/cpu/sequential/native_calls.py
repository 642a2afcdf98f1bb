"""Calls the C function of a user's primitive on each entry."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._backends.cpu import elements
from tidu._backends.cpu.llvm.builder import PTR
from tidu._backends.cpu.sequential.arrays import Array
from tidu._backends.cpu.sequential.graphs import GraphWriter
from tidu_rules.operation import ArrayNode
from tidu_rules.primitives.conversion import cast


def call_native(w: GraphWriter, node: ArrayNode) -> list[Array]:
    """The results are stored and not left as a recipe, so the function runs once for each entry, in order."""
    function: Any = node.operation.primitive._native
    f, result = w.f, w.new(node.outputs[0])
    # The address is a constant of the plan and not of the code, so that code from the disk never holds one.
    words = w.runtime.constant(np.array([function.address, *map(int, function.fixed)], np.uint64)).pointer
    with f.at_entry():
        callee = f.load(PTR, words)
        fixed = [f.load(elements.llvm_type(x.dtype), f.offset(words, PTR, i)) for i, x in enumerate(function.fixed, 1)]

    def converted(element: Any, old: np.dtype[Any], new: np.dtype[Any]) -> Any:
        return element if old == new else elements.apply(f, w.entries.target, cast, [element], [old], new)

    operands = [w.entries.broadcast(w.live[id], node.type.shape) for id in node.inputs]
    for index in w.arrays.points(node.type.shape):
        arguments = [
            converted(w.arrays.element(w.arrays.at(x, index), x.type.dtype), x.type.dtype, dtype)
            for x, dtype in zip(operands, function.parameters)
        ]
        returned = f.call(callee, elements.llvm_type(function.result), *arguments, *fixed)
        entry = w.arrays.entry(converted(returned, function.result, node.type.dtype), node.type.dtype)
        w.arrays.store(result, index, entry)
    return [result]
