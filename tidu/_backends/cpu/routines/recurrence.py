"""First-order linear recurrences, which the derivatives of running products and extrema are."""

from __future__ import annotations

import math
from functools import partial

from tidu._backends.cpu import elements
from tidu._backends.cpu.elements.element import DType
from tidu._backends.cpu.llvm.builder import I64, PTR, Function
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.task import BEGIN, END, Request, Task
from tidu_rules.built_in import Elementwise
from tidu_rules.costs import NANOSECONDS_A_RECURRENCE_STEP
from tidu_rules.primitives import arithmetic, conversion


def recurrence(request: Request) -> list[Task] | str:
    """`y[i] = gates[i] * y[i - 1] + terms[i]` along `axis`. Boolean gates select. Real results have NumPy's bits."""
    (gates, terms), (result,) = request.inputs, request.outputs
    axis, reverse, dtype = request.params["axis"], bool(request.params["reverse"]), result.dtype
    if not elements.supports(arithmetic.multiply, (dtype, dtype), dtype):
        return f"there is no native arithmetic on {dtype}"
    slabs, length, width = math.prod(terms.shape[:axis]), terms.shape[axis], math.prod(terms.shape[axis + 1 :])
    kernel = Kernel(f"recurrence {gates.dtype} {dtype} reverse={reverse}", partial(_write, gates.dtype, dtype, reverse))
    arguments = (gates.address, terms.address, result.address, length, width, BEGIN, END)
    return [Task(kernel, arguments, slabs, NANOSECONDS_A_RECURRENCE_STEP * request.typical(terms.type.size))]


def _write(gate_dtype: DType, dtype: DType, reverse: bool, f: Function, target: Target) -> None:
    gates, terms, result = (f.load(PTR, f.parameters[0], word) for word in range(3))
    length, width, begin, end = (f.load(I64, f.parameters[0], word) for word in range(3, 7))

    def combined(primitive: Elementwise, *operands: elements.Element) -> elements.Element:
        dtypes = (gate_dtype, dtype, dtype) if primitive is conversion.where else (dtype, dtype)
        return elements.apply(f, target, primitive, operands, dtypes, dtype)

    with f.when(length > 0), f.loop(begin, end) as slab:
        first = (slab * length + (length - 1 if reverse else 0)) * width
        with f.loop(0, width) as column:
            elements.store(f, dtype, elements.load(f, dtype, terms, first + column, 1), result, first + column)
        onwards = width * (-1 if reverse else 1)
        with f.loop(1, length) as step, f.loop(0, width) as column:
            here = first + step * onwards + column
            gate, term = elements.load(f, gate_dtype, gates, here, 1), elements.load(f, dtype, terms, here, 1)
            before = elements.load(f, dtype, result, here - onwards, 1)
            if gate_dtype.kind == "b":
                total = combined(conversion.where, gate, combined(arithmetic.add, term, before), term)
            else:
                total = combined(arithmetic.add, term, combined(arithmetic.multiply, gate, before))
            elements.store(f, dtype, total, result, here)
    f.finish(0)
