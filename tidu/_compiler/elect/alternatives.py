"""One e-graph for each set of nested matches: the nodes as written, and beside them what each match offers."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from computegraph import LocalValueId
from computegraph.egraph import ClassId, EGraph
from tidu._backends.coverage import PatternKind
from tidu._compiler.elect.products import FUSED, OWN, spell_product
from tidu._compiler.recognise import PatternMatch
from tidu_rules import costs
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.primitives.reductions import reduce_sum
from tidu_rules.types import ArrayType


class Offer(NamedTuple):
    """One way to compute a match."""

    match: PatternMatch
    way: str


class Term(NamedTuple):
    """An operation at its types. `offer` marks the term that does an offer's work, and `node` one that was written."""

    operation: Operation
    operands: tuple[ArrayType, ...]
    result: ArrayType
    offer: Offer | None = None
    node: int | None = None


class Cover(NamedTuple):
    """`terms` end in the root's value. An operand is a value of the graph, or `~i` for the result of term `i`."""

    terms: list[tuple[Term, list[int]]]
    seconds: float

    @property
    def offers(self) -> list[Offer]:
        return [term.offer for term, _ in self.terms if term.offer]


def operand_types(graph: ArrayGraph, match: PatternMatch) -> list[ArrayType]:
    """The types that the match's own operation is applied to."""
    types = [graph.types[value] for value in match.operands]
    for position, steps in enumerate(match.before):
        for operation in steps:
            (types[position],) = operation.result_types((types[position],))
    return types


def way_as_written(graph: ArrayGraph, match: PatternMatch) -> str:
    is_one_node = graph.nodes[match.root].operation is match.operation and len(match.nodes) == 1
    return OWN if is_one_node else FUSED


class Alternatives:
    """`region` has the ids of the nodes that the offers could replace, and the last of them is the root."""

    def __init__(self, graph: ArrayGraph, region: Collection[int], offers: Sequence[Offer]) -> None:
        self._graph = graph
        self._egraph: EGraph[Term | LocalValueId] = EGraph()
        self._classes: dict[LocalValueId, ClassId] = {}
        self._types: dict[ClassId, ArrayType] = {}
        written = {offer.match.root: offer for offer in offers if offer.way == way_as_written(graph, offer.match)}
        for node in (graph.nodes[id] for id in sorted(region)):
            operands = list(map(self._class_of, node.inputs))
            self._classes[node.outputs[0]] = self._add(node.operation, operands, written.get(node.id), node.id)
        self._root = self._classes[node.outputs[0]]
        for offer in offers:
            if offer.way != way_as_written(graph, offer.match):
                self._egraph.merge(self._class_of(offer.match.results[0]), self._spell(offer))

    def decide(self, known_seconds: Mapping[Offer, float]) -> Cover:
        """The cheapest cover, with the model's estimate for each term whose offer is not in `known_seconds`."""

        def seconds(term: Term | LocalValueId) -> float:
            if not isinstance(term, Term):
                return 0.0
            if term.offer and term.offer in known_seconds:
                return known_seconds[term.offer]
            return costs.nanoseconds(term.operation, term.operands, term.result) * 1e-9

        chosen = self._egraph.extract(seconds)
        needed = {self._egraph.find(self._root)}
        for id in reversed(chosen):
            needed.update(chosen[id].children if id in needed else ())
        terms: list[tuple[Term, list[int]]] = []
        names: dict[ClassId, int] = {}
        for id, (term, children) in chosen.items():
            if id in needed:
                names[id] = ~len(terms) if isinstance(term, Term) else term
                terms += [(term, [names[child] for child in children])] if isinstance(term, Term) else []
        return Cover(terms, sum(seconds(term) for term, _ in terms))

    def _class_of(self, value: LocalValueId) -> ClassId:
        if value not in self._classes:
            self._classes[value] = self._egraph.add(value)
            self._types[self._classes[value]] = self._graph.types[value]
        return self._classes[value]

    def _add(
        self, operation: Operation, operands: list[ClassId], offer: Offer | None = None, node: int | None = None
    ) -> ClassId:
        types = tuple(self._types[id] for id in operands)
        (result,) = operation.result_types(types)
        id = self._egraph.add(Term(operation, types, result, offer, node), operands)
        self._types[id] = result
        return id

    def _spell(self, offer: Offer) -> ClassId:
        match = offer.match

        def emit(operation: Operation, operands: list[ClassId]) -> ClassId:
            does_the_work = offer.way != FUSED or operation.primitive is reduce_sum
            return self._add(operation, operands, offer if does_the_work else None)

        operands = [self._chain(self._class_of(value), steps) for value, steps in zip(match.operands, match.before)]
        if match.kind is PatternKind.MATMUL or match.operation is None:
            result = spell_product(offer.way, emit, operands, *[self._types[id] for id in operands])
        else:
            result = emit(match.operation, operands)
        return self._chain(result, match.after)

    def _chain(self, id: ClassId, steps: Sequence[Operation]) -> ClassId:
        for operation in steps:
            id = self._add(operation, [id])
        return id
