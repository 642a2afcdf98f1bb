"""The step that serves a node in Python."""

from __future__ import annotations

import functools

from tidu._backends.coverage import Numerics
from tidu._backends.cpu import serving
from tidu._backends.cpu.program import HostCall
from tidu._backends.memory import Array
from tidu._backends.reference import run_node
from tidu_rules.operation import ArrayGraph, ArrayNode


def python_call(
    graph: ArrayGraph, node: ArrayNode, inputs: tuple[Array, ...], outputs: tuple[Array, ...], numerics: Numerics
) -> HostCall:
    native = node.operation.primitive._native
    if native is not None and serving.why_not_native(graph, node, numerics) is None:
        return HostCall(lambda arrays, sizes: [native.call_back(*arrays, dtype=node.type.dtype)], inputs, outputs)
    return HostCall(functools.partial(run_node, node), inputs, outputs)
