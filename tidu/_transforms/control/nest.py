"""A loop or a branch that computes values with their tangents, and the graphs that reverse mode makes of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from tidu._tracing.array.operands import or_zeros
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu.ad._flows import Flows, flows_of
from tidu.ad._rule_builder import Separation
from tidu.ad._transposition import (
    MASKED,
    ZERO,
    Transposition,
    cotangents_from,
    mask_of,
    value_or_zeros,
)
from tidu_rules.builder import apply
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.partitions import spread, unmarked
from tidu_rules.subgraphs import subgraph
from tidu_rules.types import ArrayType
from tidu_rules.values import Value


class Sweeps(NamedTuple):
    """`forward` gives the primal results, and then residuals. `backward` takes those after the primal operands."""

    forward: ArrayGraph
    backward: ArrayGraph


class Nest(NamedTuple):
    """`operation` on operands of `types`. Its graphs leave out those operands that are known to be zero."""

    operation: Operation
    types: tuple[ArrayType, ...]
    is_zero: tuple[bool, ...]
    is_linear: tuple[bool, ...]

    def __repr__(self) -> str:
        return self.operation.name

    @property
    def linear_results(self) -> list[bool]:
        primitive: Any = self.operation.primitive
        return primitive.reach(self.is_linear, **self.operation.params)

    def _once(self, key: tuple[Any, ...], make: Callable[[], Any]) -> Any:
        known, key = self.operation.derived, (*key, *self[1:])
        return known.get(key) or known.keep(key, make())

    def flows(self, separation: Separation) -> Flows:
        def run(*given: Value) -> Sequence[Value]:
            return apply(self.operation, or_zeros(spread(given, [not zero for zero in self.is_zero]), self.types))

        def make() -> Flows:
            graph = trace(self.operation.name, run, unmarked(self.types, self.is_zero)).graph
            return flows_of(graph, unmarked(self.is_linear, self.is_zero), self.linear_results, separation)

        return self._once(("flows", separation), make)

    def transposition(self, separation: Separation) -> tuple[ArrayGraph, Transposition]:
        """The forward sweep, and the transpose of a graph of the primal operands, the residuals and the tangents."""

        def make() -> tuple[ArrayGraph, Transposition]:
            flows = self.flows(separation)
            kept = flows.residuals(flows.costly_values([True] * len(flows.graph.inputs)))
            inputs = [*flows.primal_inputs, *kept, *flows.linear_inputs]
            return flows.primal_half(kept), Transposition(
                flows.linear_half(inputs), [i in flows.linear for i in inputs]
            )

        return self._once(("transposition", separation), make)

    def sweeps(self, separation: Separation, given: Sequence[int], found: Sequence[int]) -> Sweeps | None:
        """`None` if a rule closes over a traced value.

        `given` has the state (`ZERO`, `WHOLE` or `MASKED`) of each result's cotangent, and `found` of each operand's.
        """
        flows, (forward, transposition) = self.flows(separation), self.transposition(separation)
        residuals = [*forward.input_types, *forward.output_types[flows.linear_outputs.count(False) :]]
        outputs = list(compress(flows.graph.output_types, flows.linear_outputs))
        inputs = [flows.graph.types[id] for id in flows.linear_inputs]

        def backward(*values: Value) -> list[Value]:
            known, cotangents = [*values[: len(residuals)], *[None] * len(inputs)], iter(values[len(residuals) :])
            results = transposition(known, [None] * len(known), cotangents_from(cotangents, given))[len(residuals) :]
            triples = list(zip(results, inputs, found))
            masks = [mask_of(c, type.shape) for c, type, state in triples if state == MASKED]
            return [*[value_or_zeros(c, type) for c, type, state in triples if state != ZERO], *masks]

        def make() -> tuple[Sweeps | None]:  # in a tuple, since `_once` takes `None` for not yet made
            graph, captured = trace("backward_sweep", backward, [*residuals, *part_types(outputs, given)])
            return (None if captured else Sweeps(forward, graph),)

        return self._once(("sweeps", separation, *given, None, *found), make)[0]

    def both_sweeps(self, separation: Separation, given: Sequence[int], found: Sequence[int]) -> ArrayGraph:
        forward, backward = self.sweeps(separation, given, found)  # type: ignore[misc]
        count, results = len(forward.inputs), self.flows(separation).linear_outputs.count(False)
        forward = subgraph(forward, forward.inputs, forward.outputs[results:], lambda node: False)

        def run(*values: Value) -> list[Value]:
            return replay(backward, [*values[:count], *replay(forward, values[:count]), *values[count:]])

        types = [*forward.input_types, *backward.input_types[count + len(forward.outputs) :]]
        return self._once(("both", separation, *given, None, *found), lambda: trace("sweeps", run, types).graph)


def count_parts(states: Sequence[int]) -> int:
    """How many arrays hold cotangents in these states: a value for each that is not zero, and each mask."""
    return len(states) - states.count(ZERO) + states.count(MASKED)


def part_types(types: Sequence[ArrayType], states: Sequence[int]) -> list[ArrayType]:
    """Of the values of cotangents, and then of their masks."""
    masks = [type.with_dtype(bool) for type, state in zip(types, states) if state == MASKED]
    return [*[type for type, state in zip(types, states) if state != ZERO], *masks]
