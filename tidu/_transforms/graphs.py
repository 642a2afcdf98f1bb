"""`make_graph`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec

from tidu import _trees as tree
from tidu._tracing.record.boundary import as_argument, flatten_values, kind_of, transformed, value_of
from tidu._tracing.record.recorder import record
from tidu._transforms.staging.entry import run_staged, with_loops_staged
from tidu_rules.operation import ArrayGraph
from tidu_rules.values import Value, type_of

Arguments = ParamSpec("Arguments")


def make_graph(fun: Callable[Arguments, Any]) -> Callable[Arguments, ArrayGraph]:
    """The function that gives the graph of `fun` for arguments of these shapes and dtypes.

    >>> [node.operation.name for node in make_graph(lambda x: x * x + x)(1.0).nodes]
    ['multiply', 'add']
    """

    @transformed(make_graph, fun)
    def call(*arguments: Any, **keywords: Any) -> ArrayGraph:
        leaves, structure = tree.flatten((arguments, keywords))
        types = [type_of(value_of(leaf, "the arguments of make_graph")) for leaf in leaves]
        kinds = [kind_of(leaf) for leaf in leaves]

        def flat(*values: Value) -> list[Value]:
            result = run_staged(fun, *tree.unflatten(structure, map(as_argument, values, kinds)))
            return flatten_values(result, "the result of a function under make_graph")[0]

        return with_loops_staged(lambda: record("make_graph", flat, types), is_own=True)[0].graph

    return call
