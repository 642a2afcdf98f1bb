"""All that the general way decides about one call on traced arrays, worked out once by recording it."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tidu._tracing.array.operands import find_loop
from tidu._tracing.array.traced_array import TracedArray, elementwise
from tidu._tracing.record.fragments import ReusedFragment
from tidu._tracing.record.quick_kernels import quick_kernels
from tidu._tracing.record.recorder import Recorder
from tidu._tracing.record.replay import as_statements
from tidu.ad._derivative import Derivative, is_reusable
from tidu_rules.builder import apply
from tidu_rules.higher_order import call_rules
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.primitives.sources import constant
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, capture

_SMALL_BYTES = 1 << 14


@dataclasses.dataclass(frozen=True, slots=True)
class Step:
    kernel: Callable[..., Any]
    derivative: Derivative  # which saves only operands and the result
    result: ArrayType
    as_value: Callable[[Any], Any] | None  # for the operand that is not traced, unless it will do as it is
    order_from: tuple[int, ...] | None  # the operands that pass on C order; None if the result has it in any case


def step_for(what: Any, operands: Sequence[Any]) -> Step | None:
    """The step for all operands of the kinds of these. `None` if it is unusual.

    `what` is a function, an operation, a position to pick, or `(function, further arguments, *keyword pairs)`.
    """
    is_elementwise = type(what) is np.ufunc and what.signature is None
    if not all(is_elementwise if type(x) in (int, float) else _is_real_array(x) for x in operands):
        return None
    types = _types_of(what, operands)
    active = [type(x) is TracedArray and isinstance(x._read(), PrimitiveValue) for x in operands]
    record = partial(_recorded, partial(elementwise, what) if is_elementwise else _as_function(what), operands, types)
    graph, result = record(c_ordered=False)
    derivative = derivative_of_call(graph, result, active)
    if derivative is None or any(position > len(operands) for position in derivative.saved):
        return None

    if is_elementwise:
        order_from = _elementwise_order(operands, result.shape)
    elif result._c_ordered:
        order_from = None
    elif not (result.ndim and record(c_ordered=True)[1]._c_ordered):
        order_from = ()
    elif len(operands) == 1:
        order_from = (0,)
    else:  # either operand may decide it
        return None
    # The graph of a product makes matrices of vectors, which NumPy's own function does for less.
    kernel = what if what is np.matmul and all(each.ndim <= 2 for each in types) else _kernel(graph)
    plain = [_as_value(x, each, derivative) for x, each in zip(operands, types) if type(x) is not TracedArray]
    return Step(kernel, derivative, derivative.types[0], plain[0] if plain else None, order_from)


def derivative_of_call(graph: ArrayGraph, result: TracedArray, active: Sequence[bool]) -> Derivative | None:
    """That of a recorded call, unless there is more to the call than an entry on the tape and a new array of floats."""
    is_shared = result._view or result._possible_aliases or result._locked or (result.ndim and not graph.nodes)
    is_special = is_shared or result._square or result._weak or (result._zero_d and not result.ndim)
    if is_special or result.dtype.kind != "f" or not all(map(_may_be_kept, graph.nodes)):
        return None
    nodes = tuple(node._replace(source=None) for node in graph.nodes)  # they serve many lines of the user's
    derivative = Derivative.of_graph(
        dataclasses.replace(graph, nodes=nodes), active, ReusedFragment, keeps_outputs=True
    )
    return derivative if derivative.is_repeatable else None


def _may_be_kept(node: ArrayNode) -> bool:
    """A step outlives the call, and so would a large constant."""
    is_large = node.operation.primitive is constant and node.type.nbytes > _SMALL_BYTES
    return is_reusable(node.operation) and call_rules(node.operation).linearization is None and not is_large


def _is_real_array(x: Any) -> bool:
    if type(x) is TracedArray:
        return x.dtype.kind in "biuf"
    return isinstance(x, np.ndarray | np.generic) and type(x) in (np.ndarray, x.dtype.type) and x.dtype.kind in "biuf"


def _types_of(what: Any, operands: Sequence[Any]) -> list[ArrayType]:
    """A Python number takes the dtype of the ufunc's loop."""
    kinds = tuple(getattr(x, "_weak", None) or getattr(x, "dtype", type(x)) for x in operands)
    return [
        ArrayType((), find_loop(what, kinds)[1][position]) if type(x) in (int, float) else ArrayType(x.shape, x.dtype)
        for position, x in enumerate(operands)
    ]


def _as_function(what: Any) -> Callable[..., Any]:
    if type(what) is Operation:
        return lambda x: TracedArray(apply(what, [x._read()])[0])
    if type(what) is tuple:
        function, rest, *keywords = what
        return lambda x: function(x, *rest, **dict(keywords))
    return operator.itemgetter(what) if type(what) is int else what


def _recorded(
    function: Callable[..., Any], operands: Sequence[Any], types: Sequence[ArrayType], c_ordered: bool
) -> tuple[ArrayGraph, Any]:
    """The graph, and the array that `function` gave."""
    with Recorder("grad") as recorder:
        arrays = [TracedArray(recorder.add_input(type)) for type in types]
        for array, operand in zip(arrays, operands):
            array._c_ordered, array._weak = c_ordered, getattr(operand, "_weak", None)
        result = function(*arrays)
        return recorder.finish([result._read()]).graph, result


def _kernel(graph: ArrayGraph) -> Callable[..., Any]:
    quick = quick_kernels(graph)
    if [(node.inputs, node.outputs) for node in graph.nodes] == [(graph.inputs, graph.outputs)]:
        (node,) = graph.nodes
        if not node.operation.primitive._returns_tuple:
            return quick.get(node.outputs[0]) or node.operation.kernel_for(node.type.dtype)
    code = as_statements(graph, quick)
    return code.defined(code.inputs, [*code.lines, f"return {code.outputs[0]}"])


def _as_value(plain: Any, type: ArrayType, derivative: Derivative) -> Callable[[Any], Any] | None:
    """A plain array is copied only if the tape may keep it, or if its layout would show in the result.

    `capture` shares one copy between the trips of a loop, which for a small array costs more time than it is worth.
    """
    if not isinstance(plain, np.ndarray):
        return None if isinstance(plain, np.generic) else type.dtype.type
    if not (plain.ndim and plain.flags.c_contiguous and plain.dtype.isnative):
        return capture
    is_small = plain.nbytes <= min(_SMALL_BYTES, derivative.types[0].nbytes)
    return None if not derivative.saved else np.ndarray.copy if is_small else capture


def _elementwise_order(operands: Sequence[Any], shape: tuple[Any, ...]) -> tuple[int, ...] | None:
    """`Storage._inherit_order`, decided ahead of time."""
    if len(shape) < 2:
        return ()
    traced = {position: x.shape for position, x in enumerate(operands) if type(x) is TracedArray}
    is_strided = any(type(x) is np.ndarray and x.ndim > 1 and not x.flags.c_contiguous for x in operands)
    if not is_strided and all(sum(n != 1 for n in each) < 2 for each in traced.values()):
        return None
    return tuple(position for position, each in traced.items() if each == shape)
