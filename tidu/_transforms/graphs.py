"""`make_graph` and `eval_shape`, which trace a function without running it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from tidu import _trees as tree
from tidu._paths import argument_names, each_leaf
from tidu._tracing.array.storage import ARGUMENT
from tidu._tracing.record.boundary import as_argument, flatten_values, kind_of, require_callable, transformed, value_of
from tidu._tracing.record.recorder import record
from tidu._transforms.staging.entry import run_staged, with_loops_staged
from tidu_rules.operation import ArrayGraph
from tidu_rules.tracebacks import with_user_traceback
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, type_of

Arguments = ParamSpec("Arguments")


def make_graph(fun: Callable[Arguments, Any]) -> Callable[Arguments, ArrayGraph]:
    """The function that gives the graph of `fun` for arguments of these shapes and dtypes.

    >>> [node.operation.name for node in make_graph(lambda x: x * x + x)(1.0).nodes]
    ['multiply', 'add']
    """

    @transformed(make_graph, fun)
    def call(*arguments: Any, **keywords: Any) -> ArrayGraph:
        return _traced("make_graph", fun, (arguments, keywords), locked=ARGUMENT)[0]

    return call


@with_user_traceback
def eval_shape(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The result of `fun`, with an `ArrayType` for each array. The arguments, which may be such types, are not read.

    >>> eval_shape(lambda x: {"gram": x.T @ x}, ArrayType((10**9, 3), np.float32))
    {'gram': float32[3, 3]}
    """
    require_callable(fun, "eval_shape")
    graph, result = _traced("eval_shape", fun, (args, kwargs), locked=None)
    types = iter(graph.output_types)

    def described(leaf: Any) -> ArrayType:
        data = next(types)  # a sparse matrix has a shape other than that of its data
        return data if tree.structure(leaf).is_leaf() else data.with_shape(leaf.shape)

    return tree.map(described, result, namespace=tree.PUBLIC)


def _traced(name: str, fun: Callable[..., Any], call: Any, locked: str | None) -> tuple[ArrayGraph, Any]:
    """The graph of `fun` for a `call` of `(arguments, keywords)`, and what it returned."""

    def type_of_leaf(leaf: Any) -> ArrayType:
        if type(leaf) is ArrayType:
            return leaf
        return type_of(leaf if type(leaf) is np.ndarray else value_of(leaf, f"the arguments of {name}"))

    leaves, structure = tree.flatten(call)
    types, result = each_leaf(type_of_leaf, lambda: argument_names(fun, structure), leaves), None

    def flat(*values: Value) -> list[Value]:
        nonlocal result
        arrays = [as_argument(value, kind_of(leaf), locked) for value, leaf in zip(values, leaves)]
        result = run_staged(fun, *tree.unflatten(structure, arrays))
        return flatten_values(result, f"the result of a function under {name}")[0]

    return with_loops_staged(lambda: record(name, flat, types), is_own=True)[0].graph, result
