"""The sets of rules, and the order in which they are tried."""

from __future__ import annotations

from collections import defaultdict

from tidu._compiler.simplify import arithmetic, broadcast_sums, loops, movement, products, sparse_sums
from tidu._compiler.simplify.rewriter import Rule, rewrite
from tidu_rules.operation import ArrayGraph


def _merged(*tables: dict[str, list[Rule]]) -> dict[str, list[Rule]]:
    merged: dict[str, list[Rule]] = defaultdict(list)
    for table in tables:
        for name, rules in table.items():
            merged[name] += rules
    return dict(merged)


_GENERAL = _merged(arithmetic.RULES, movement.RULES, sparse_sums.RULES, broadcast_sums.RULES, loops.RULES)
_FOR_FUSION = _merged(arithmetic.RULES, movement.RULES, products.RULES, loops.BODY_RULES)


def simplify(graph: ArrayGraph, exact: bool = False) -> ArrayGraph:
    """`graph` with equal nodes merged, dead ones dropped, and every rule applied, inside loops too."""
    return rewrite(graph, _GENERAL, exact)


def prepare_for_fusion(graph: ArrayGraph, exact: bool = False) -> ArrayGraph:
    """For the backends that generate loop nests, once patterns have been elected."""
    has_products = any(node.operation.name == "matmul" or node.operation.graphs for node in graph.nodes)
    return rewrite(graph, _FOR_FUSION, exact) if has_products else graph
