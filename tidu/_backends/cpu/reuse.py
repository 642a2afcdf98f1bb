"""What memory a loop or a branch can use again: that of its operands, and the tape."""

from __future__ import annotations

from tidu._transforms.control.scan import scan
from tidu._transforms.control.switch import switch
from tidu._transforms.control.while_loop import while_loop
from tidu._transforms.control.with_size import with_size
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.primitives import gathers, shapes, slices
from tidu_rules.primitives.records import RECORD, box
from tidu_rules.subgraphs import nodes_within


def overwritten_operands(operation: Operation) -> dict[int, int]:
    """For each result that is an operand with some entries changed, or a loop's carry, the position of that operand."""
    primitive, params = operation.primitive, operation.params
    if primitive in (scan, while_loop):
        count = params["carries"] if primitive is scan else len(params["body"].outputs)
        return {result: params["constants"] + result for result in range(count)}
    if primitive not in (switch, with_size):
        return {0: 0} if primitive in (gathers.scatter, slices.update, shapes.reshape, shapes.permute) else {}
    pairs: dict[int, int] = {}
    for graph in operation.graphs:
        for result, id in enumerate(graph.outputs):
            first = _first_version(graph, id)
            if first in graph.inputs and graph.types[first] == graph.types[id] and graph.types[id].ndim:
                operand = 1 + graph.inputs.index(first)
                pairs = pairs if operand in pairs.values() else {result: operand, **pairs}
    return pairs


def _first_version(graph: ArrayGraph, id: int) -> int:
    while node := graph.producers.get(id):
        if (operand := overwritten_operands(node.operation).get(node.outputs.index(id))) is None:
            break
        id = node.inputs[operand]
    return id


def makes_records(operation: Operation) -> bool:
    return operation.primitive is box or any(node.operation.primitive is box for node in nodes_within(operation))


def drops_records(body: ArrayGraph) -> bool:
    """Whether a loop's body makes records, and lets none out."""
    records: set[int] = set()
    makes_any = False
    for node in body.nodes:
        makes_any |= (makes := makes_records(node.operation))
        if makes or not records.isdisjoint(node.inputs):
            records.update(id for id in node.outputs if body.types[id].dtype == RECORD.dtype)
    return makes_any and records.isdisjoint(body.outputs)
