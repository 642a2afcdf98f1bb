"""Which entries depend on which, as a directed graph with a vertex wherever two dependences meet.

An array is an array of vertices, so moving its entries is moving integers, and a sum that many entries read is one
vertex. Sets of inputs are formed only at the end, and only for the outputs.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

NOTHING = np.int32(0)  # the vertex of an entry that depends on no input


class Dependence:
    """An edge leads from a vertex to one that it reads. The vertices after `NOTHING` are the `inputs`."""

    def __init__(self, size: int) -> None:
        self.vertex_count, self.edge_count = 1, 0
        self._readers, self._read = [np.zeros(0, np.int32)], [np.zeros(0, np.int32)]
        self.inputs = self.new((size,))

    def new(self, shape: tuple[int, ...]) -> np.ndarray:
        first, self.vertex_count = self.vertex_count, self.vertex_count + math.prod(shape)
        return np.arange(first, self.vertex_count, dtype=np.int32).reshape(shape)

    def link(self, readers: np.ndarray, read: np.ndarray) -> None:
        """Adds an edge for each pair of entries, after broadcasting."""
        if readers.shape != read.shape:
            readers, read = np.broadcast_arrays(readers, read)
        exists = read != NOTHING
        self._readers.append(readers[exists])
        self._read.append(read[exists])
        self.edge_count += len(self._read[-1])

    def joined(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """What depends on both, entry by entry."""
        low, high = np.minimum(a, b), np.asarray(np.maximum(a, b))
        meet = (low != high) & (low != NOTHING)
        if count := int(np.count_nonzero(meet)):
            both = self.new((count,))
            self.link(both, low[meet])
            self.link(both, high[meet])
            high[meet] = both
        return high

    def merged(self, vertices: np.ndarray, axes: Any) -> np.ndarray:
        """What depends on everything along `axes`, which are kept with length 1."""
        result = self.new(tuple(1 if axis in axes else n for axis, n in enumerate(vertices.shape)))
        self.link(result, vertices)
        return result

    def pattern(self, outputs: np.ndarray, most_entries: int) -> sparse.csr_array | None:
        """The inputs that each of `outputs` reaches, or `None` if finding them may take over `most_entries`.

        This is vertex elimination: a vertex is replaced by edges from all its readers to all that it reads. Each round
        takes those that need fewer new edges than their neighbours, so a chain of any length goes in a few rounds.
        """
        self.link(self.new(outputs.shape), outputs)
        edges, first, generator = self._without_cycles(), 1 + len(self.inputs), np.random.default_rng(0)
        while (last := edges.shape[0] - len(outputs)) > first:
            reads = np.diff(edges.indptr)
            fill = reads * np.bincount(edges.indices, minlength=len(reads))
            rank = np.full(len(reads), np.inf)
            rank[first:last] = np.log2(1 + fill[first:last]) + generator.random(last - first)
            readers, stays = np.repeat(np.arange(len(reads)), reads), np.isinf(rank)
            stays[np.where(rank[readers] > rank[edges.indices], readers, edges.indices)] = True
            if min(fill[~stays].sum() - edges.nnz, len(outputs) * len(self.inputs)) > most_entries:
                return None
            kept = edges[stays]
            edges = kept[:, stays] + kept[:, ~stays] @ edges[~stays][:, stays]
        return edges[first:, 1:first].sorted_indices()

    def _without_cycles(self) -> Any:
        """The matrix of the edges, with one vertex in the place of each set that depends on itself."""

        def matrix(readers: np.ndarray, read: np.ndarray) -> Any:
            return sparse.csr_array((np.ones(len(read), bool), (readers, read)), (self.vertex_count,) * 2)

        readers, read = np.concatenate(self._readers), np.concatenate(self._read)
        count, labels = connected_components(matrix(readers, read), connection="strong")
        leaders = np.empty(count, np.int32)
        leaders[labels] = np.arange(self.vertex_count)
        readers, read = leaders[labels[readers]], leaders[labels[read]]
        return matrix(readers[readers != read], read[readers != read])
