"""`cond` and `switch`, as users call them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tidu import _trees as tree
from tidu._paths import difference, leaf_names
from tidu._tracing.array.operands import as_value, cast
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.runs import run_followed
from tidu._tracing.follow.scalars import failure_for
from tidu._tracing.record.boundary import (
    Kind,
    as_argument,
    common_kind,
    flatten_values,
    is_array,
    kind_of,
    kinds_in,
    require_callable,
    unflatten_results,
    value_of,
)
from tidu._tracing.record.recorder import Recording
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu._transforms.control import switch_rules  # noqa: F401  (gives switch its rules)
from tidu._transforms.control.carries import can_take
from tidu._transforms.control.switch import apply_switch, clamped
from tidu._transforms.disable_jit import runs_in_python
from tidu._transforms.staging.entry import run_staged
from tidu_rules.errors import Error, ShapeError, TraceError
from tidu_rules.operation import ArrayGraph
from tidu_rules.primitives.checks import check
from tidu_rules.source import raising_source
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, type_of

Result = TypeVar("Result")
_INT64 = np.dtype(np.int64)


def cond(pred: Any, true_fun: Callable[..., Result], false_fun: Callable[..., Result], *operands: Any) -> Result:
    """`true_fun(*operands)` if `pred`, and otherwise `false_fun(*operands)`. Both must return the same types.

    Under `vmap`, a branch that an example does not take raises no error for it, and puts no NaN in any gradient.

    >>> import tidu
    >>> tidu.vmap(lambda x: cond(x > 0, np.sqrt, np.negative, x))(np.array([-1.0, 4.0]))
    array([1., 2.])
    """
    return _choose("cond", cast(truth_of(pred, "the predicate of cond"), _INT64), [false_fun, true_fun], operands)


def switch(index: Any, branches: Sequence[Callable[..., Result]], *operands: Any) -> Result:
    """`branches[index](*operands)`. An index out of range picks the nearest branch. All must return the same types.

    >>> switch(1, [np.sin, np.cos], 0.0)
    np.float64(1.0)
    """
    if not isinstance(branches, Sequence) or not branches:
        raise TraceError("switch takes a list of one or more functions as its branches.")
    value = value_of(min(max(index, 0), len(branches)) if type(index) is int else index, "the index of switch")
    if value.ndim or value.dtype.kind not in "biu":
        raise TraceError(f"the index of switch must be an integer scalar, and this one is {type_of(value)}.")
    if value.dtype == np.uint64:
        value = as_value(np.minimum(TracedArray(value), len(branches)))
    return _choose("switch", cast(value, _INT64), branches, operands)


def truth_of(leaf: Any, role: str) -> Value:
    """`leaf` as a boolean scalar."""
    value = value_of(leaf, role)
    if value.ndim:
        raise ShapeError(f"{role} must be a scalar, and this one is {type_of(value)}. Use np.any, np.all or np.where.")
    return value if value.dtype.kind == "b" else as_value(TracedArray(value) != 0)


def raise_if_reached(error: Exception, is_reached: Callable[[], Any]) -> None:
    """For an error from tracing a body or a branch, whose work on plain values is done even if it never runs."""
    if isinstance(error, Error) or not isinstance(error, IndexError | ArithmeticError | np.linalg.LinAlgError):
        raise error
    if isinstance(flag := as_value(is_reached()), PrimitiveValue):
        source = raising_source(error)
        check(TracedArray(flag), failure=failure_for(error.with_traceback(None), source))
    elif flag:
        raise error


class _Branch(NamedTuple):
    recording: Recording
    structure: Any
    kinds: list[Kind]


def _choose(name: str, index: Value, functions: Sequence[Callable[..., Any]], operands: tuple[Any, ...]) -> Any:
    for function in functions:
        require_callable(function, name)
    if runs_in_python() and not isinstance(index, PrimitiveValue):
        return run_followed(functions[clamped(index, len(functions))], operands)
    leaves, structure = tree.flatten(operands)
    values = {i: value_of(leaf, f"the operands of {name}") for i, leaf in enumerate(leaves) if is_array(leaf)}

    def traced(function: Callable[..., Any]) -> _Branch:
        seen: list[Any] = []  # the structure and the kinds of the result, which only tracing shows

        def flat(*given: Value) -> list[Value]:
            arrays = {i: as_argument(value, kind_of(leaves[i])) for i, value in zip(values, given)}
            arguments = tree.unflatten(structure, [arrays.get(i, leaf) for i, leaf in enumerate(leaves)])
            result = run_staged(function, arguments)
            outputs, result_structure = flatten_values(result, f"what a branch of {name} returns")
            seen[:] = result_structure, kinds_in(result)
            return outputs

        return _Branch(trace(name, flat, map(type_of, values.values())), *seen)

    # With a known index the others are traced only for their types.
    taken, found = None if isinstance(index, PrimitiveValue) else clamped(index, len(functions)), {}
    for number, function in enumerate(functions):
        try:
            with nullcontext() if taken in (None, number) else np.errstate(all="ignore"):
                found[number] = traced(function)
        except Exception as error:
            if taken is None and not found and number == len(functions) - 1:
                raise
            raise_if_reached(error, partial(_picks, index, len(functions), number))
    branches = [found.get(number) or next(iter(found.values())) for number in range(len(functions))]
    recordings = _agreeing(name, branches)
    kinds = list(map(common_kind, zip(*[branch.kinds for branch in branches])))
    return unflatten_results(branches[0].structure, apply_switch(index, recordings, list(values.values())), kinds)


def _picks(index: Value, count: int, number: int) -> Any:
    return np.clip(TracedArray(index), 0, count - 1) == number


def _agreeing(name: str, branches: Sequence[_Branch]) -> list[Recording]:
    """The recordings, where a result that is a Python scalar has taken the dtype that the other branches give it."""
    rows = [list(zip(branch.recording.graph.output_types, branch.kinds)) for branch in branches]
    types = [_common_type(column) for column in zip(*rows)]
    first, *others = branches[::-1] if name == "cond" else branches  # in the order that they are written in
    odd = next((branch.structure for branch in others if branch.structure != first.structure), None)
    if odd is not None or None in types:
        found = [str(tree.unflatten(each.structure, each.recording.graph.output_types)) for each in (first, *others)]
        leaf = odd is None and leaf_names(first.structure)[types.index(None)]
        where = difference(first.structure, odd) if odd is not None else leaf and f"They first differ at {leaf}."
        raise ShapeError(
            f"the branches of {name} must return the same structure, shapes and dtypes, but return "
            f"{' and '.join(found)}. {where}".strip()
        )

    def converted(graph: ArrayGraph, captured: tuple[PrimitiveValue, ...]) -> Recording:
        def run(*given: Value) -> list[Value]:
            return [cast(value, type.dtype) for value, type in zip(replay(graph, given), types)]  # type: ignore[union-attr]

        return Recording(
            graph if list(graph.output_types) == types else trace(name, run, graph.input_types).graph, captured
        )

    return [converted(*branch.recording) for branch in branches]


def _common_type(results: Sequence[tuple[ArrayType, Kind]]) -> ArrayType | None:
    strong = [type for type, kind in results if not kind.weak]
    common = strong[0] if strong else ArrayType((), np.result_type(*[type.dtype for type, _ in results]))
    agree = all(
        type is common or (kind.weak and not common.ndim and can_take(type.dtype, common.dtype))
        for type, kind in results
    )
    return common if agree else None
