"""Splits a graph that carries tangents along with values into its primal half and its linear half."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from computegraph import GraphBuilder, Linearized, LocalValueId, OperationRole
from computegraph.operation import PRIMARY
from tidu._tracing.record.replay import replay
from tidu.ad._residuals import smallest_residuals
from tidu.ad._rule_builder import LinearMap, RuleBuilder, Separation
from tidu_rules.costs import estimate, is_costly
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.partitions import unmarked
from tidu_rules.roles import ADJOINT
from tidu_rules.sizes import Dim
from tidu_rules.subgraphs import subgraph


class Flows(NamedTuple):
    """A graph in which each node is primal or linear as a whole. The marked outputs are linear or zero."""

    graph: ArrayGraph
    linear: set[LocalValueId]
    linear_outputs: Sequence[bool]

    @classmethod
    def by_roles(cls, graph: ArrayGraph, tangents: int, linear_outputs: Sequence[bool]) -> Flows:
        """Of a graph whose last inputs are `tangents`, and whose nodes have their roles."""
        results = [id for node in graph.nodes if cls.is_linear(node) for id in node.outputs]
        return cls(graph, {*graph.inputs[len(graph.inputs) - tangents :], *results}, linear_outputs)

    @staticmethod
    def is_linear(node: ArrayNode) -> bool:
        return isinstance(node.role, Linearized)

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

    def residuals(
        self,
        sources: set[LocalValueId],
        paid: Collection[LocalValueId] = (),
        nbytes: Callable[[LocalValueId], Dim] | None = None,
    ) -> list[LocalValueId]:
        """What to keep so that the linear half needs none of `sources` computed again: the fewest bytes.

        Values that are `paid` for are stored anyway. `nbytes` tells what keeping one takes, if that is not its size.
        """

        def cost(id: LocalValueId) -> int:
            return 0 if id in paid else estimate(nbytes(id) if nbytes else self.graph.types[id].nbytes)

        return smallest_residuals(self.graph, sources, set(self.boundary), cost)

    def transient_arrays(self, transient: Sequence[bool]) -> set[LocalValueId]:
        """Among the marked inputs. If the linear half read one, a loop around it would save all of it on every trip."""
        ids = compress(self.graph.inputs, transient)
        return {id for id in ids if id not in self.linear and self.graph.types[id].ndim}


def flows_of(
    graph: ArrayGraph,
    linear: Sequence[bool],
    linear_outputs: Sequence[bool],
    separation: Separation = Separation.DEFERRED,
    transient: Sequence[bool] = (),
) -> Flows:
    """Checks that `graph` is linear in the marked inputs, and separates the loops and branches inside it."""
    with RuleBuilder("linearize", "a loop or a branch that is applied to a tangent") as builder:
        inputs = [
            (builder.add_linear_input if flag else builder.add_input)(t) for t, flag in zip(graph.input_types, linear)
        ]
        builder.separation, builder.transient = separation, {x.id for x in compress(inputs, transient)}
        outputs = replay(graph, inputs)
        for output in compress(outputs, linear_outputs):
            builder.linear_result(output)
        return Flows(builder.finish(outputs).graph, builder.linear, linear_outputs)


def has_primal_effect(graph: ArrayGraph, linear: Sequence[bool]) -> bool:
    if not graph.effectful:
        return False
    flows = flows_of(graph, linear, ())
    return any(node.operation.effectful and not flows.is_linear(node) for node in flows.graph.nodes)


class Joined(NamedTuple):
    """A graph and one derived from it, as one closed graph. Its inputs are those of the first, then the second's."""

    graph: ArrayGraph
    original: Callable[[LocalValueId], LocalValueId]  # where a value of the first has gone
    derived: Callable[[LocalValueId], LocalValueId]


def joined(graph: ArrayGraph, linear: LinearMap, nodes: Iterable[ArrayNode]) -> Joined:
    """The `nodes` of `graph`, each followed by what its rule gave. A rule that repeats earlier work shares it."""
    builder: GraphBuilder[Operation] = GraphBuilder()
    homes = {key: id for id, key in reversed(list(enumerate(graph.keys)))}
    restated = {old: new for id, news in linear._restated.items() for old, new in zip(graph.nodes[id].outputs, news)}
    theirs, ours = ({id: builder.add_input(each.types[id]) for id in each.inputs} for each in (graph, linear.graph))
    emitted: dict[tuple[Operation, tuple[LocalValueId, ...]], tuple[LocalValueId, ...]] = {}

    def original(id: LocalValueId) -> LocalValueId:
        return derived(restated[id]) if id in restated else theirs[id]

    def derived(id: LocalValueId) -> LocalValueId:
        # It does not call `original`: two closures in a cycle would keep the graphs until the next collection.
        while id not in ours:
            if (home := homes[linear.graph.externals[id]]) not in restated:
                return theirs[home]
            id = restated[home]
        return ours[id]

    def emit(node: ArrayNode, role: OperationRole, rename: Callable[[LocalValueId], LocalValueId]) -> Any:
        key = node.operation, tuple(map(rename, node.inputs))
        if key not in emitted or node.operation.effectful:
            emitted[key] = builder.add_operation(*key, node.types, role, node.source)
        return zip(node.outputs, emitted[key])

    pending = deque(node for node in nodes if node.id not in linear._restated)

    def catch_up(last: float) -> None:
        while pending and pending[0].id <= last:
            node = pending.popleft()
            theirs.update(emit(node, ADJOINT if node.role is ADJOINT else PRIMARY, original))

    for node in linear.graph.nodes:
        catch_up(-1 if node.origin is None else node.origin)
        ours.update(emit(node, node.role, derived))
    catch_up(math.inf)
    return Joined(builder.build([]), original, derived)
