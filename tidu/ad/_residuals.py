"""Which values of a primal computation to keep for its derivative, and which to compute again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection

from computegraph import LocalValueId
from tidu_rules.operation import ArrayGraph

_UNCUTTABLE = 1 << 200


def smallest_residuals(
    graph: ArrayGraph,
    sources: Collection[LocalValueId],
    needed: Collection[LocalValueId],
    cost: Callable[[LocalValueId], int],
) -> list[LocalValueId]:
    """The cheapest values from which to compute `needed` without any other access to `sources`: a minimum cut."""
    upstream = set(needed)
    for node in reversed(graph.nodes):
        if any(id in upstream and id not in sources for id in node.outputs):
            upstream.update(node.inputs)
    between = upstream.intersection(sources)
    if between.issubset(needed):
        return sorted(between)
    # Each value is an edge from vertex 2 * id to the next, with its cost for a capacity.
    start, end = 2 * len(graph.types), 2 * len(graph.types) + 1
    edges = {(start, 2 * id): _UNCUTTABLE for id in between}
    for node in graph.nodes:
        results = [id for id in node.outputs if id in upstream and id not in sources]
        links = {(2 * a + 1, 2 * b): _UNCUTTABLE for a in node.inputs if a in between for b in results}
        edges |= links
        between.update(results if links else ())
    edges |= {(2 * id, 2 * id + 1): 1 + cost(id) for id in between}
    edges |= {(2 * id + 1, end): _UNCUTTABLE for id in between.intersection(needed)}
    near = _side_of_minimum_cut(edges, start, end)
    return sorted(id for id in between if 2 * id in near and 2 * id + 1 not in near)


def _side_of_minimum_cut(edges: dict[tuple[int, int], int], start: int, end: int) -> set[int]:
    """Pushes flow along shortest paths until none is left. Importing SciPy's solver takes longer than a compile."""
    spare: dict[int, dict[int, int]] = defaultdict(dict)
    for (a, b), capacity in edges.items():
        spare[a][b] = capacity
        spare[b].setdefault(a, 0)
    while True:
        came_from, order = {start: start}, [start]
        for a in order:
            onward = [b for b, room in spare[a].items() if room and b != end and b not in came_from]
            came_from.update(dict.fromkeys(onward, a))
            order += onward
        exits = [a for a in order if spare[a].get(end)]
        if not exits:
            return set(order)
        for last in exits:
            path = [(last, end)]
            while path[-1][0] != start:
                path.append((came_from[path[-1][0]], path[-1][0]))
            flow = min(spare[a][b] for a, b in path)
            for a, b in path:
                spare[a][b] -= flow
                spare[b][a] += flow
