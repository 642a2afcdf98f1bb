"""Reads a matrix's eigenvalues or singular values from its whole factorisation, where that is computed too.

A gradient of the values needs the vectors, and so would otherwise factorise each matrix twice.
"""

from __future__ import annotations

from tidu._compiler.simplify.rewriter import Rewriter
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.primitives.eigenvalues import eigh, eigvalsh
from tidu_rules.primitives.singular_values import svd, svdvals
from tidu_rules.subgraphs import nodes_within


def _whole_factorisation(operation: Operation) -> tuple[Operation, int] | None:
    """With the place of the values among its results."""
    if operation.primitive is eigvalsh:
        return eigh.bind(**operation.params), 0
    return (svd.bind(full=False), 1) if operation.primitive is svdvals else None


def share_factorisations(graph: ArrayGraph) -> ArrayGraph:
    present = {(node.operation, node.inputs) for node in graph.nodes if node.operation.primitive in (eigh, svd)}
    inner = (each for node in graph.nodes for each in nodes_within(node.operation))
    if not present and not any(node.operation.primitive in (eigh, svd) for node in inner):
        return graph
    rewriter = Rewriter({}, exact=False)  # which merges equal nodes
    inputs = [rewriter.builder.add_input(type, key) for type, key in zip(graph.input_types, graph.input_keys)]
    renamed = dict(zip(graph.inputs, inputs))
    for node in graph.nodes:
        rewriter.source, rewriter.role, rewriter.origin = node.source, node.role, node.origin
        operands, whole = tuple(renamed[id] for id in node.inputs), _whole_factorisation(node.operation)
        if whole and (whole[0], node.inputs) in present:
            renamed[node.outputs[0]] = rewriter.emit_all(whole[0], operands)[whole[1]]
        else:
            operation = node.operation.with_graphs(share_factorisations) if node.operation.graphs else node.operation
            renamed.update(zip(node.outputs, rewriter.emit_all(operation, operands)))
    return rewriter.builder.build([renamed[id] for id in graph.outputs])
