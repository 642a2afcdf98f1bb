"""Steps for calls of any form: several arrays, lists of them, and options.

A call is taken apart into its operands and its *form*, which is hashable and holds all else. The form alone is enough
to record the call, as `jit` would, so one step serves every call of that form.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.recorder import Recorder
from tidu._tracing.surface.creation import is_c_contiguous
from tidu.ad._derivative import Derivative
from tidu.ad._differentiator import ActiveValue
from tidu.ad._steps import derivative_of_call
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue

# `(list or tuple, *forms)`, `(slice, *forms)`, `(Operand, *its fields)`, or the type and the value of an option.
Form: TypeAlias = tuple[Any, ...]
_OPTION_TYPES = frozenset([int, bool, str, type(None), type(Ellipsis)])
_MOST_ITEMS = 16  # a list that grows would be recorded anew at each length
_EXACT_INTEGERS = range(-(1 << 53), 1 << 53)  # which round the same by way of int64 as by way of float


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    weak: type | None
    is_c_ordered: bool
    is_active: bool


class CallStep(NamedTuple):
    derivative: Derivative
    is_c_ordered: bool  # whether the result is


class Unusual(Exception):
    """The call has no form, and must go the general way."""


def form_of_arrays(items: Any, operands: list[Any]) -> Form:
    """Of a list or tuple. Adds its arrays and numbers to `operands`, and the value in the place of a traced array."""
    if len(items) > _MOST_ITEMS:
        raise Unusual
    forms: list[Any] = [type(items)]
    for x in items:
        kind = type(x)
        if kind is TracedArray and not x._python_bool:
            value = x._read()
            is_active = type(value) is ActiveValue
            if not is_active and isinstance(value, PrimitiveValue):
                raise Unusual
            shape = value.shape
            is_c_ordered = len(shape) > 1 and (x._c_ordered or (x._view is not None and is_c_contiguous(x)))
            forms.append((Operand, shape, value.dtype, x._weak, is_c_ordered, is_active))
            operands.append(value)
        elif kind is np.ndarray or issubclass(kind, np.generic):
            forms.append((Operand, x.shape, x.dtype, None, x.flags.c_contiguous, False))
            operands.append(x)
        elif kind is float or (kind is int and x in _EXACT_INTEGERS):
            forms.append((Operand, (), np.dtype(kind), kind, False, False))
            operands.append(np.float64(x) if kind is float else np.int64(x))
        else:
            forms.append(form_of_arrays(x, operands) if kind is list or kind is tuple else form_of_option(x))
    return tuple(forms)


def form_of_option(x: Any) -> Form:
    kind = type(x)
    if kind in _OPTION_TYPES:
        return kind, x
    if kind is tuple or kind is slice:
        return kind, *map(form_of_option, x if kind is tuple else (x.start, x.stop, x.step))
    raise Unusual


def step_for_form(function: Callable[..., Any], arrays: Form, options: Form, keywords: Form) -> CallStep | None:
    """Of `function(*arrays, *options, **dict(keywords))`. `None` if it is unusual."""
    operands: list[Operand] = []

    def stand_in(form: Form) -> Any:
        kind, *parts = form
        if kind is not Operand:
            items: Iterable[Any] = map(stand_in, parts)
            return parts[0] if kind in _OPTION_TYPES else slice(*items) if kind is slice else kind(items)
        operand = Operand(*parts)
        array = TracedArray(recorder.add_input(ArrayType(operand.shape, operand.dtype)))
        array._weak, array._c_ordered = operand.weak, operand.is_c_ordered
        operands.append(operand)
        return array

    with Recorder("grad") as recorder:
        result = function(*stand_in(arrays), *stand_in(options), **dict(stand_in(keywords)))
        if type(result) is not TracedArray or any(x.dtype.kind == "c" for x in operands):
            return None
        graph = recorder.finish([result._read()]).graph
    derivative = derivative_of_call(graph, result, [operand.is_active for operand in operands])
    return None if derivative is None else CallStep(derivative, result._c_ordered)
