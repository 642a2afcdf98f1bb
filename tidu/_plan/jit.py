"""`jit`."""

from __future__ import annotations

from typing import Any

from tidu import tree
from tidu._record.boundary import kind_of, record_tree, transformed, unflatten_results, value_of
from tidu._record.replay import replay
from tidu_rules.values import type_of


def jit(fun: Any, static_argnums: Any = (), **options: Any) -> Any:
    static = {static_argnums} if isinstance(static_argnums, int) else set(static_argnums)

    @transformed(jit, fun, static_argnums)
    def call(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = tree.flatten(([None if i in static else x for i, x in enumerate(arguments)], keywords))
        values = [value_of(leaf, "the arguments of jit") for leaf in leaves]

        def whole(given: Any, named: Any) -> Any:
            return fun(*[arguments[i] if i in static else x for i, x in enumerate(given)], **named)

        (graph, captured), result = record_tree(
            "jit", whole, structure, list(map(type_of, values)), list(map(kind_of, leaves))
        )
        return unflatten_results(result, replay(graph, [*captured, *values]))

    return call
