"""The step that serves a node in Python."""

from __future__ import annotations

import functools
from typing import TypeAlias

import numpy as np

from tidu._backends.coverage import Numerics
from tidu._backends.cpu import serving
from tidu._backends.cpu.program import HostCall, Step
from tidu._backends.cpu.runtime.c_api import OBJECTS_ARE_KNOWN
from tidu._backends.memory import Array, Buffer
from tidu._backends.reference import run_node
from tidu_rules.operation import ArrayGraph, ArrayNode, named_sizes

_LEAST_SHARED_BYTES = 1 << 18  # sharing takes some tens of microseconds of Python, as long as a copy of so many

Arrays: TypeAlias = tuple[Array, ...]


def python_call(
    graph: ArrayGraph, node: ArrayNode, inputs: Arrays, outputs: Arrays, numerics: Numerics
) -> tuple[Step, list[tuple[Buffer, np.ndarray]]]:
    """The step, and the constants that it reads."""
    operation, primitive, arrays = node.operation, node.operation.primitive, (*inputs, *outputs)
    if (native := primitive._native) is not None and serving.why_not_native(graph, node, numerics) is None:
        return HostCall(lambda given, sizes: [native.call_back(*given, dtype=node.type.dtype)], inputs, outputs), []
    shares = False
    if primitive._is_outside_code:
        is_static = not named_sizes((operation, *[array.type for array in arrays]))
        is_small = is_static and all(array.type.nbytes < _LEAST_SHARED_BYTES for array in arrays)
        shares = not (primitive.copies or is_small)
        if is_static and not shares and OBJECTS_ARE_KNOWN and all(array.is_dense for array in arrays):
            from tidu._backends.cpu.runtime.impl_call import impl_call

            step, buffer, description = impl_call(operation, inputs, outputs)
            return step, [(buffer, description)]
    return HostCall(functools.partial(run_node, node), inputs, outputs, shares), []
