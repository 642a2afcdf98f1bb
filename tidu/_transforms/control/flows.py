"""Splits a graph that carries tangents along with values into its primal half and its linear half."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from computegraph import LocalValueId
from tidu._record.replay import replay
from tidu._transforms.control.control import Control, dressed, halves, presence, present, spread, undressed, unmarked
from tidu._transforms.control.residuals import is_costly, smallest_residuals
from tidu._transforms.control.subgraphs import subgraph
from tidu._transforms.forward import jvp_values
from tidu.ad._rule_builder import RuleBuilder
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitive import Rule
from tidu_rules.values import Value, type_of


class Flows(NamedTuple):
    """A graph in which each node is primal or linear as a whole. The marked outputs are linear or zero."""

    graph: ArrayGraph
    linear: set[LocalValueId]
    linear_outputs: Sequence[bool]

    def is_linear(self, node: ArrayNode) -> bool:
        return not self.linear.isdisjoint(node.inputs)

    @property
    def primal_inputs(self) -> list[LocalValueId]:
        return [id for id in self.graph.inputs if id not in self.linear]

    @property
    def linear_inputs(self) -> list[LocalValueId]:
        return [id for id in self.graph.inputs if id in self.linear]

    @property
    def boundary(self) -> list[LocalValueId]:
        """The primal values that linear nodes read."""
        reads = {id for node in self.graph.nodes if self.is_linear(node) for id in node.inputs}
        return sorted(reads - self.linear)

    def primal_half(self, residuals: Sequence[LocalValueId]) -> ArrayGraph:
        """From the primal inputs to the primal outputs and `residuals`."""
        outputs = [*unmarked(self.graph.outputs, self.linear_outputs), *residuals]
        return subgraph(self.graph, self.primal_inputs, outputs, lambda node: not self.is_linear(node))

    def linear_half(self, inputs: Sequence[LocalValueId]) -> ArrayGraph:
        """From `inputs` to the linear outputs, computing again whatever primal values are not among the inputs."""
        return subgraph(self.graph, inputs, compress(self.graph.outputs, self.linear_outputs), self.is_linear)

    def costly_values(self, varying: Sequence[bool]) -> set[LocalValueId]:
        """What the primal outputs pay much for, leaving out what depends on no `varying` input."""
        graph, costly = self.graph, self.effects()
        changing = {*compress(graph.inputs, varying), *costly}
        for node in graph.nodes:
            changing.update(() if changing.isdisjoint(node.inputs) else node.outputs)
        live = {*unmarked(graph.outputs, self.linear_outputs), *costly}
        for node in reversed(graph.nodes):
            if not live.isdisjoint(node.outputs):
                live.update(node.inputs)
                if not changing.isdisjoint(node.inputs) and is_costly(graph, node):
                    costly.update(node.outputs)
        return costly

    def effects(self) -> set[LocalValueId]:
        """The results of primal effects, which must not be repeated."""
        nodes = self.graph.nodes
        return {id for node in nodes if node.operation.effectful and not self.is_linear(node) for id in node.outputs}

    def residuals(self, sources: set[LocalValueId], paid: Sequence[LocalValueId] = ()) -> list[LocalValueId]:
        """What to keep so that the linear half needs none of `sources` computed again."""
        return smallest_residuals(self.graph, sources, set(self.boundary), set(paid))


def flows_of(graph: ArrayGraph, linear: Sequence[bool], linear_outputs: Sequence[bool]) -> Flows:
    """Checks that `graph` is linear in the marked inputs, and separates the loops and branches inside it."""
    with RuleBuilder("linearize", "a loop or a branch that is applied to a tangent") as builder:
        inputs = [
            (builder.add_linear_input if flag else builder.add_input)(t) for t, flag in zip(graph.input_types, linear)
        ]
        outputs = replay(graph, inputs)
        for output in compress(outputs, linear_outputs):
            builder.linear_result(output)
        return Flows(builder.finish(outputs).graph, builder.linear, linear_outputs)


def has_primal_effect(graph: ArrayGraph, linear: Sequence[bool]) -> bool:
    if not graph.effectful:
        return False
    flows = flows_of(graph, linear, ())
    return any(node.operation.effectful and not flows.is_linear(node) for node in flows.graph.nodes)


def jvp_graph(graph: ArrayGraph, *pairs: Any) -> list[Any]:
    """From the inputs of `graph` followed by their tangents, to its outputs followed by theirs."""
    outputs, tangents = jvp_values(lambda *values: replay(graph, values), *halves(pairs))
    return [*outputs, *tangents]


def def_forward(primitive: Control) -> Callable[[Rule], Rule]:
    """Derives every derivative rule from `rule(values, tangents, **params)`, which returns results and tangents."""

    def register(rule: Rule) -> Rule:
        def jvp(builder: Any, primals: Any, outputs: Any, tangents: Any, **params: Any) -> list[Any]:
            return dressed(rule(undressed(primals), undressed(tangents), **params)[1])

        def linearization(values: Sequence[Value], active: Sequence[bool], **params: Any) -> tuple[list[Value], Any]:
            return _linearized(lambda *pair: rule(*pair, **params), values, active)

        primitive._forward_rule, primitive._jvp_rule, primitive._linearization = rule, jvp, linearization
        return rule

    return register


def _linearized(
    forward: Callable[..., Any], values: Sequence[Value], active: Sequence[bool]
) -> tuple[list[Value], Any]:
    """Runs the primal half of `forward` now, and returns the linear half as a function of the tangents."""
    with RuleBuilder("linearize") as builder:
        primals = [builder.add_input(type_of(value)) for value in values]
        seeds = [builder.add_linear_input(type_of(value)) for value in compress(values, active)]
        outputs, tangents = forward(primals, spread(seeds, active))
        graph, captured = builder.finish([*outputs, *present(tangents)])
    count, known = len(outputs), [*captured, *values]
    flows = Flows(graph, builder.linear, [i >= count for i in range(len(graph.outputs))])
    kept = flows.residuals({id for node in graph.nodes if _runs_once(flows, node) for id in node.outputs})
    results = replay(flows.primal_half(kept), known)
    linear = flows.linear_half([*flows.primal_inputs, *kept, *flows.linear_inputs])
    saved = [*known, *results[count:]]
    return results[:count], lambda *given: spread(replay(linear, [*saved, *given]), presence(tangents))


def _runs_once(flows: Flows, node: ArrayNode) -> bool:
    return isinstance(node.operation.primitive, Control) and not flows.is_linear(node)
