"""Runs a routine of SciPy's on a function of the user's that closes over traced values.

The function is recorded once. When the values are known, SciPy gets its graph as a function of plain arrays.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tidu import _trees as tree
from tidu._scipy.serving import public_name, unsupported
from tidu._tracing.array.operands import as_value, as_values, cast
from tidu._tracing.array.traced_array import TracedArray, as_arrays
from tidu._tracing.record.boundary import ARRAY, Kind, as_argument, value_of
from tidu._tracing.record.recorder import Recording
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu._transforms.control.root import constant
from tidu._transforms.control.scan import hoisted
from tidu._transforms.staging.entry import run_staged
from tidu_rules.builder import apply
from tidu_rules.operation import ArrayGraph
from tidu_rules.primitive import Primitive
from tidu_rules.types import ArrayType
from tidu_rules.values import Value

PYTHON_FLOAT = Kind(weak=float)
SCALAR, INTEGER, FLAG = ArrayType((), float), ArrayType((), np.int64), ArrayType((), bool)


@dataclass(frozen=True)
class Recorded:
    """A function of arrays, which gives an array, or a tuple if it has several results."""

    graph: ArrayGraph
    captured: Sequence[Value]

    def __call__(self, *arrays: Any) -> Any:
        types = self.graph.input_types[len(self.captured) :]
        values = [cast(as_value(x), type.dtype) for x, type in zip(arrays, types, strict=True)]
        return _bare(as_arrays(replay(self.graph, [*self.captured, *values])))


def _bare(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def recorded(
    routine: Any,
    function: Any,
    types: Sequence[ArrayType],
    args: Any = (),
    *,
    kind: Kind = ARRAY,
    several: bool = False,
) -> Recorded:
    """`function(*arrays, *args)`, for arrays of `types`. Its result is made one array, unless it has `several`."""
    name, extra = public_name(routine), args if isinstance(args, tuple) else (args,)

    def on_values(*values: Value) -> list[Value]:
        arrays = [as_argument(value, ARRAY if value.ndim else kind, locked=None) for value in values]
        result = run_staged(function, (*arrays, *extra), repeats=True)
        parts = result if several else [result]
        return [
            as_value(part) if type(part) in (list, tuple) else value_of(part, f"what a function gives {name}")
            for part in parts
        ]

    return Recorded(*trace(name, on_values, types))


def traced(function: Callable[..., Sequence[Any]], types: Sequence[ArrayType]) -> Recording:
    """The graph of one of tidu's own functions, from arrays to a list of them."""
    return trace("SciPy", lambda *values: as_values(function(*as_arrays(values))), types)


def on_plain_arrays(graph: ArrayGraph, captured: Sequence[Any]) -> Callable[..., Any]:
    """The function that SciPy calls. It gives fresh arrays, which SciPy may write to."""
    prepare, run = hoisted(graph, len(captured))
    shared, types = prepare(*[x[()] for x in captured]), graph.input_types[len(captured) :]

    def function(*arrays: Any) -> Any:
        given = [np.asarray(x, type.dtype).reshape(type.shape)[()] for x, type in zip(arrays, types, strict=True)]
        return _bare([np.array(result)[()] for result in run(*shared, *given)])

    return function


def called_back(
    routine: Any, arguments: Mapping[str, Any], run: Callable[..., Sequence[Any]], types: Sequence[ArrayType]
) -> list[Any]:
    """The results of `run(arguments)` on plain values, without derivatives.

    The arguments are trees, in which `Recorded` functions and traced arrays may stand anywhere.
    """
    for name, argument in arguments.items():
        if any(callable(leaf) and type(leaf) is not Recorded for leaf in tree.leaves(argument)):
            raise unsupported(routine, f"a function as `{name}`")
    leaves, structure = tree.flatten(dict(arguments))
    operands: list[Value] = []
    makers: list[Callable[[Sequence[Any]], Any]] = []  # these outlive the traced values, and hold none
    for leaf in leaves:
        start = len(operands)
        if type(leaf) is Recorded:
            operands += leaf.captured
            makers.append(partial(_function_among, leaf.graph, slice(start, len(operands))))
        elif type(leaf) is TracedArray or (type(leaf) is np.ndarray and leaf.dtype.kind in "biufc"):
            operands.append(as_value(leaf))
            makers.append(partial(_array_among, start))
        else:
            makers.append(partial(_itself, leaf))

    def impl(*arrays: Any) -> tuple[Any, ...]:
        results = run(tree.unflatten(structure, [make(arrays) for make in makers]))
        return tuple(np.asarray(result, type.dtype).reshape(type.shape) for result, type in zip(results, types))

    primitive = Primitive(routine.__name__, impl, lambda *_: tuple(types))
    return as_arrays(apply(primitive.bind(), list(map(constant, operands))))


def call(routine: Any, arguments: dict[str, Any]) -> Any:
    """Calls `routine` with `arguments` as `serves` gives them: by name, with its `**options` as one dict."""
    named = dict(arguments)
    for name, parameter in inspect.signature(routine).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            named.update(named.pop(name))
    return routine(**named)


def _function_among(graph: ArrayGraph, place: slice, arrays: Sequence[Any]) -> Any:
    return on_plain_arrays(graph, arrays[place])


def _array_among(place: int, arrays: Sequence[Any]) -> Any:
    return arrays[place][()]


def _itself(leaf: Any, arrays: Sequence[Any]) -> Any:
    return leaf


def as_python_float(x: Any) -> Any:
    """A real scalar that promotes as the Python float which SciPy returns."""
    return as_argument(as_value(x), PYTHON_FLOAT if x.dtype == float and not x.ndim else ARRAY, locked=None)
