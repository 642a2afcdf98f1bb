"""The sets of rules, and the order in which they are tried."""

from __future__ import annotations

from collections import defaultdict

from tidu._compiler.simplify import arithmetic, broadcast_sums, loops, movement, products, sparse_sums, view_writes
from tidu._compiler.simplify.rewriter import Rule, Rules, rewrite
from tidu_rules.facts import Structure
from tidu_rules.operation import ArrayGraph
from tidu_rules.primitive import Primitive
from tidu_rules.primitives.products import matmul


def _merged(*tables: Rules) -> Rules:
    merged: dict[Primitive | Structure, list[Rule]] = defaultdict(list)
    for table in tables:
        for key, rules in table.items():
            merged[key] += rules
    return dict(merged)


_GENERAL = _merged(
    arithmetic.RULES, movement.RULES, view_writes.RULES, sparse_sums.RULES, broadcast_sums.RULES, loops.RULES
)
_FOR_FUSION = _merged(arithmetic.RULES, movement.RULES, products.RULES, loops.BODY_RULES)


def simplify(graph: ArrayGraph, exact: bool = False) -> ArrayGraph:
    """`graph` with equal nodes merged, dead ones dropped, and every rule applied, inside loops too."""
    return rewrite(graph, _GENERAL, exact)


def prepare_for_fusion(graph: ArrayGraph, exact: bool = False) -> ArrayGraph:
    """For the backends that generate loop nests, once patterns have been elected."""
    has_products = any(node.operation.primitive is matmul or node.operation.graphs for node in graph.nodes)
    return rewrite(graph, _FOR_FUSION, exact) if has_products else graph
