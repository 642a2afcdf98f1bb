"""Graphs over any set of operations: build, resolve, materialize, compile, evaluate.

>>> from dataclasses import dataclass
>>> @dataclass(frozen=True)
... class Add:
...     effectful = False
...
...     def evaluate(self, inputs):
...         return [sum(inputs)]
>>> builder = GraphBuilder()
>>> x = builder.add_input()
>>> twice, again = builder.add_operation(Add(), [x, x]) + builder.add_operation(Add(), [x, x])
>>> graph = builder.build(builder.add_operation(Add(), [twice, again]))
>>> flat = materialize(resolve([graph]), [graph.keys[id] for id in graph.outputs])
>>> len(flat.nodes), evaluate(compile(flat), [3])
(2, [12])
"""

from computegraph.compile import CompiledGraph, compile
from computegraph.evaluate import evaluate
from computegraph.graph import External, Graph, GraphBuilder, Local, LocalValueId, Node, ValueRef
from computegraph.keys import ValueKey, input_key
from computegraph.materialize import materialize, needed_keys
from computegraph.operation import GraphOperation, Linearized, OperationRole, Primary
from computegraph.resolve import ResolvedView, resolve

__all__ = [
    "CompiledGraph",
    "External",
    "Graph",
    "GraphBuilder",
    "GraphOperation",
    "Linearized",
    "Local",
    "LocalValueId",
    "Node",
    "OperationRole",
    "Primary",
    "ResolvedView",
    "ValueKey",
    "ValueRef",
    "compile",
    "evaluate",
    "input_key",
    "materialize",
    "needed_keys",
    "resolve",
]
