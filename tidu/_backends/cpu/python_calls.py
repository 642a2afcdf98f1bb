"""The step that serves a node in Python."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tidu._backends.coverage import Numerics
from tidu._backends.cpu import serving
from tidu._backends.cpu.program import HostCall, Step
from tidu._backends.cpu.runtime.c_api import OBJECTS_ARE_KNOWN
from tidu._backends.memory import Array, Buffer
from tidu._backends.reference import run_node
from tidu_rules.errors import warn
from tidu_rules.operation import ArrayGraph, ArrayNode, named_sizes
from tidu_rules.outside_code import with_params

_LEAST_SHARED_BYTES = 1 << 18  # sharing takes some tens of microseconds of Python, as long as a copy of so many
_HOT_CALLS = 10_000

Arrays: TypeAlias = tuple[Array, ...]


def python_call(
    graph: ArrayGraph, node: ArrayNode, inputs: Arrays, outputs: Arrays, numerics: Numerics, in_loop: bool
) -> tuple[Step, list[tuple[Buffer, np.ndarray]]]:
    """The step, and the constants that it reads."""
    operation, primitive, arrays = node.operation, node.operation.primitive, (*inputs, *outputs)

    def watched(function: Callable[..., Any]) -> Callable[..., Any]:
        return _warning_when_hot(node, function) if in_loop and not operation.effectful else function

    if (native := primitive._native) is not None and serving.why_not_native(graph, node, numerics) is None:
        call_back = watched(lambda given, sizes: [native.call_back(*given, dtype=node.type.dtype)])
        return HostCall(call_back, inputs, outputs), []
    is_static = not named_sizes((operation, *[array.type for array in arrays]))
    is_small = is_static and all(array.type.nbytes < _LEAST_SHARED_BYTES for array in arrays)
    shares = primitive._is_outside_code and not (primitive.copies or is_small)
    if shares or not (is_static and OBJECTS_ARE_KNOWN and all(array.is_dense for array in arrays)):
        return HostCall(watched(functools.partial(run_node, node)), inputs, outputs, shares), []
    from tidu._backends.cpu.runtime.impl_call import impl_call

    step, buffer, description = impl_call(primitive, watched(_impl_of(node)), inputs, outputs)
    return step, [(buffer, description)]


def _impl_of(node: ArrayNode) -> Callable[..., Any]:
    primitive = node.operation.primitive
    if primitive._is_outside_code:
        return with_params(primitive, primitive.impl, node.operation.params)
    if len(node.outputs) == 1:
        return lambda *operands: run_node(node, operands, {})[0]
    return lambda *operands: tuple(run_node(node, operands, {})) or None


def _warning_when_hot(node: ArrayNode, function: Callable[..., Any]) -> Callable[..., Any]:
    calls, name = itertools.count(1), node.operation.name
    remedy = (
        "Where it needs nothing from the trip before, apply it to a whole array outside the loop."
        if node.operation.primitive._built_in
        else "Give it a def_lowering or a def_native."
    )
    message = f"a compiled loop has gone back to Python for {name} {_HOT_CALLS:,} times, which is slow. {remedy}"

    def counted(*arguments: Any) -> Any:
        if next(calls) == _HOT_CALLS:
            warn(message, node.source)
        return function(*arguments)

    return counted
