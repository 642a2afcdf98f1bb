"""Decides which matches stand, and who computes each."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tidu._backends.admission import keeps_bits, servers
from tidu._backends.backend import Backend
from tidu._backends.coverage import Dispatch, Numerics, PatternKind
from tidu._compiler.elect.alternatives import Alternatives, Cover, Offer, operand_types, way_as_written
from tidu._compiler.elect.measurement import LEAST_FLOPS, Autotuner, Compile, Trial
from tidu._compiler.elect.products import BLAS, FUSED, OWN
from tidu._compiler.elect.rewriting import rewritten
from tidu._compiler.recognise.match import Path, PatternMatch
from tidu_rules import costs
from tidu_rules.facts import Structure
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.primitives.shapes import permute

MOST_TAPS = 1024  # a convolution kernel lists its taps, so wider hand-written windows stay as they are
PLAUSIBLE_RATIO = 2.0  # a way that is estimated to be slower than the best by more than this is not timed


@dataclass(frozen=True)
class Choice:
    """A decision that was made by measurement. `timings` has the seconds that each alternative took."""

    match: PatternMatch
    timings: dict[str, float] = field(hash=False)
    winner: str


@dataclass(frozen=True)
class Election:
    """`graph` has the winners in it. `patterns` share no node, and their ids are those of the graph that was given."""

    graph: ArrayGraph
    patterns: tuple[PatternMatch, ...]
    choices: tuple[Choice, ...]


def elect(
    graph: ArrayGraph, candidates: Sequence[PatternMatch], backend: Backend | None, numerics: Numerics, compile: Compile
) -> Election:
    """`compile` makes a function from arrays to a list of arrays out of a core graph, for what has to be timed."""
    if keeps_bits(backend, numerics):
        return Election(graph, (), ())
    state = _ElectionState(backend, Autotuner(compile))
    for match in candidates:
        state.candidates[match.path].append(match)
        state.paths.update(match.path[:depth] for depth in range(len(match.path) + 1))
    elected = _GraphElection(state, graph, ()).run()
    return Election(elected, tuple(filter(state.patterns.__contains__, candidates)), tuple(state.choices))


@dataclass
class _ElectionState:
    """What a graph and all of its loop bodies share."""

    backend: Backend | None
    autotuner: Autotuner
    candidates: defaultdict[Path, list[PatternMatch]] = field(default_factory=lambda: defaultdict(list))
    paths: set[Path] = field(default_factory=set)  # those that lead to a candidate
    patterns: set[PatternMatch] = field(default_factory=set)
    choices: list[Choice] = field(default_factory=list)


class _GraphElection:
    """The election in one graph."""

    def __init__(self, state: _ElectionState, graph: ArrayGraph, path: Path) -> None:
        self.state, self.graph, self.path, self.backend = state, graph, path, state.backend

    def run(self) -> ArrayGraph:
        graph, state = self.graph, self.state
        ways = {match: ways for match in state.candidates[self.path] if (ways := self.ways(match))}
        covers: dict[int, Cover] = {}
        winners: list[PatternMatch] = []
        for region, matches in self.clusters([match for match in ways if match.operation]):
            offers = [Offer(match, way) for match in matches for way in ways[match]]
            if all(offer.way == way_as_written(graph, offer.match) for offer in offers):
                continue
            cover = self.decide(region, offers)
            winners += [offer.match for offer in cover.offers if offer.way != FUSED]
            if any(term.node is None for term, _ in cover.terms):
                covers[matches[0].root] = cover
        # Whatever else is served is computed as it was written, by fused loops. Of two that overlap the larger stands.
        claimed: set[int] = set()
        for match in [*winners, *sorted(ways, key=lambda match: -len(match.nodes))]:
            if claimed.isdisjoint(match.nodes):
                claimed.update(match.nodes)
                state.patterns.add(match)
        holders = {path[-1][0] for path in state.paths if path and path[:-1] == self.path}
        return rewritten(graph, covers, {id: self.with_elected_bodies(id) for id in sorted(holders)})

    def with_elected_bodies(self, id: int) -> Operation:
        operation = self.graph.nodes[id].operation
        paths = iter([(*self.path, (id, position)) for position in range(len(operation.graphs))])
        return operation.with_graphs(lambda body: _GraphElection(self.state, body, next(paths)).run())

    def ways(self, match: PatternMatch) -> list[str]:
        """How the backend could compute `match`. None at all if its manifest does not cover it."""
        types, written = operand_types(self.graph, match), way_as_written(self.graph, match)
        backends = servers(self.backend, match.formula, types[0].dtype)
        if not backends:
            return []
        if match.operation is None:
            return [FUSED]
        if match.operation.primitive._facts.structure is Structure.CONVOLUTION:
            return [OWN if math.prod(costs.filter_shape(match.operation, types)[2:]) <= MOST_TAPS else written]
        if match.kind is not PatternKind.MATMUL:
            return [OWN]
        first, (batch, *sides) = backends[0], costs.product_sides(*types)
        # What a translated product is fused with is for the other runtime to decide.
        if written == FUSED and min(sides) <= costs.THIN_SIDE and first.dispatch is not Dispatch.TRANSLATED:
            return [FUSED]
        if first is not Backend.CPU:  # no other backend's kernels are timed
            return [BLAS if first is Backend.BLAS else OWN]
        if 2 * batch * math.prod(sides) < LEAST_FLOPS or min(sides) == 1 or any(type.symbolic for type in types):
            return list(dict.fromkeys([OWN, written]))
        return [OWN, BLAS, FUSED] if self.backend is None and Backend.BLAS in backends else [OWN, FUSED]

    @cached_property
    def uses(self) -> Counter[int]:
        return Counter([*self.graph.outputs, *[value for node in self.graph.nodes for value in node.inputs]])

    def clusters(self, matches: list[PatternMatch]) -> list[tuple[set[int], list[PatternMatch]]]:
        """Each outermost match with those inside it. An inner one whose result is needed elsewhere stands alone."""
        clusters: list[tuple[set[int], list[PatternMatch]]] = []
        around: dict[int, tuple[set[int], list[PatternMatch]]] = {}
        for match in sorted(matches, key=lambda match: -match.root):
            cluster, result = around.get(match.root), match.results[0]
            if cluster and cluster[1][0].root != match.root:
                inside = sum(self.graph.nodes[id].inputs.count(result) for id in cluster[0])
                if inside != self.uses[result]:
                    cluster[0].discard(match.root)
                    cluster = None
            if cluster is None:
                clusters.append(cluster := (set(), []))
            cluster[0].update(match.nodes)
            cluster[1].append(match)
            around.update(dict.fromkeys(match.nodes, cluster))
        return clusters[::-1]

    def decide(self, region: set[int], offers: list[Offer]) -> Cover:
        """By the cost model, and then again by measurement if that picks a large product with close competitors."""
        matches = {offer.match for offer in offers if offer.match.kind is PatternKind.MATMUL}
        # A product that is written in a way that the backend does not take has to be replaced.
        barred = {Offer(match, way_as_written(self.graph, match)) for match in matches}.difference(offers)
        alternatives, known = Alternatives(self.graph, region, [*offers, *barred]), dict.fromkeys(barred, math.inf)
        cover = alternatives.decide(known)
        for match in [offer.match for offer in cover.offers if offer.match in matches]:
            competing = [offer for offer in offers if offer.match is match]
            if timings := self.measure(alternatives, match, competing, known, cover.seconds):
                self.state.choices.append(Choice(match, dict(timings), min(timings, key=timings.__getitem__)))
                known |= {offer: timings.get(offer.way, math.inf) for offer in competing}
                known |= {
                    offer: math.inf for offer in offers if offer.match not in matches and offer not in cover.offers
                }
                cover = alternatives.decide(known)
        return cover

    def measure(
        self,
        alternatives: Alternatives,
        match: PatternMatch,
        competing: list[Offer],
        known: Mapping[Offer, float],
        best: float,
    ) -> dict[str, float]:
        types = operand_types(self.graph, match)
        sides = costs.product_sides(*types)
        if 2 * math.prod(sides) < LEAST_FLOPS or any(type.symbolic for type in types):
            return {}

        def estimate(offer: Offer) -> float:
            return alternatives.decide({**known, **{other: math.inf for other in competing if other != offer}}).seconds

        plausible = tuple(offer.way for offer in competing if estimate(offer) <= PLAUSIBLE_RATIO * best)
        trial = Trial(sides, types[0].dtype, tuple(self.transposed(match)), plausible)
        return self.state.autotuner.timings(trial, best) if len(plausible) > 1 else {}

    def transposed(self, match: PatternMatch) -> Iterator[bool]:
        """Whether each operand's rows are not the way that its memory runs."""
        for value, steps in zip(match.operands, match.before):
            producer = self.graph.producers.get(value)
            last = steps[-1] if steps else producer and producer.operation
            yield bool(last and last.primitive is permute and last.params["axes"][-1] != len(last.params["axes"]) - 1)
