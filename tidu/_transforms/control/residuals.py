"""What the primal half of a loop or a branch keeps for its linear half."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import compress

from computegraph import LocalValueId
from tidu._tracing.record.replay import replay
from tidu.ad._flows import Flows
from tidu_rules.costs import TYPICAL_RAGGED_SIZE, estimate
from tidu_rules.partitions import merged, unmarked
from tidu_rules.primitives.records import boxed, unboxed
from tidu_rules.sizes import Dim, substitute
from tidu_rules.types import ArrayType
from tidu_rules.values import Value


def trip_residuals(
    flows: Flows,
    transient: Sequence[bool],
    constants: int,
    carries: int,
    length: Dim | None = None,
    paid: Sequence[LocalValueId] = (),
) -> list[LocalValueId]:
    """What each trip of a loop saves: the entries that it reads of an array that changes, unless all of it is less.

    The `paid` values are stacked anyway. A constant is saved once, so its bytes are shared among the trips.
    """
    inputs, types = flows.graph.inputs, flows.graph.types
    fixed, trips = set(inputs[:constants]), max(length, 1) if type(length) is int else TYPICAL_RAGGED_SIZE
    sources = flows.costly_values([position >= constants for position in range(len(inputs))])
    sources |= flows.transient_arrays(transient) | set(inputs[constants : constants + carries]) - flows.linear
    kept = flows.residuals(sources, paid, lambda id: estimate(types[id].nbytes) // (trips if id in fixed else 1))
    return [id for id in kept if id not in fixed]


class Halves:
    """The primal and linear halves of a body that runs once.

    `primal` gives `count` residuals after its results, and `linear` takes them last. Those whose type `is_boxed`
    travel together, in one record.
    """

    def __init__(
        self,
        flows: Flows,
        transient: Sequence[bool],
        is_boxed: Callable[[ArrayType], bool],
        typical_sizes: Mapping[str, int] | None = None,
    ) -> None:
        inputs, types = flows.graph.inputs, flows.graph.types
        sources = flows.costly_values([True] * len(inputs)) | flows.transient_arrays(transient)
        kept = flows.residuals(sources, nbytes=lambda id: substitute(types[id].nbytes, typical_sizes or {}))
        self._flows, self._kept = flows, [id for id in kept if id not in inputs]
        self._boxed = [is_boxed(types[id]) for id in self._kept]
        self.count = self._boxed.count(False) + any(self._boxed)

    def primal(self, *operands: Value) -> list[Value]:
        results = replay(self._flows.primal_half(self._kept), operands)
        outputs, kept = results[: len(results) - len(self._kept)], results[len(results) - len(self._kept) :]
        record = [boxed(list(compress(kept, self._boxed)))] if any(self._boxed) else []
        return [*outputs, *unmarked(kept, self._boxed), *record]

    def linear(self, *given: Value) -> list[Value]:
        graph, count = self._flows.graph, len(self._flows.graph.inputs)
        types = [graph.types[id] for id in compress(self._kept, self._boxed)]
        kept = merged(unboxed(given[-1], types) if types else (), given[count:], self._boxed)
        return replay(self._flows.linear_half([*graph.inputs, *self._kept]), [*given[:count], *kept])
