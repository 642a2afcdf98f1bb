"""The transpose of a closed linear graph, with the masks that say which entries of each cotangent are in use."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidu._tracing.array.operands import broadcast, zeros
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import is_all_true, trace
from tidu.ad._flows import Flows, flows_of, joined
from tidu.ad._rule_builder import LinearMap, Separation
from tidu.ad._transpose import Cotangent, Masked, transposed_map
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import present, spread
from tidu_rules.roles import ADJOINT
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import Shape
from tidu_rules.subgraphs import subgraph, with_more_inputs
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value

# What is known of a cotangent while tracing: that it is zero, that all of it is in use, or that a mask says.
ZERO, WHOLE, MASKED = range(3)

Cotangents: TypeAlias = Sequence[Cotangent | None]


class Transposed(NamedTuple):
    """`graph` maps `(*captured, *primal inputs, *cotangents, *masks)` to `(*cotangents, *masks)` of the inputs."""

    graph: ArrayGraph
    captured: tuple[PrimitiveValue, ...]
    states: tuple[int, ...]  # of each input of the linear graph


def transposed(flows: Flows, states: Sequence[int]) -> Transposed:
    """The transpose of a graph whose outputs are all linear, given the state of the cotangent of each."""
    graph = flows.graph
    mask_types = [type.with_dtype(bool) for type, state in zip(graph.output_types, states) if state == MASKED]
    graph, masks = with_more_inputs(graph, mask_types)
    inputs = tuple(id if id in flows.linear else None for id in flows.graph.inputs)
    outputs = tuple(id if s != ZERO and id in flows.linear else None for id, s in zip(graph.outputs, states))
    linear = LinearMap(graph, inputs, outputs, _masks=tuple(spread(masks, [s == MASKED for s in states])))
    reverse = transposed_map(linear, Masked(), Separation.NONE)

    # The cotangent of an output that is always zero goes nowhere, but has its place among the inputs.
    whole, original, derived = joined(graph, reverse, [node for node in graph.nodes if not flows.is_linear(node)])
    whole, unread = with_more_inputs(whole, graph.output_types)
    seeds = [spare if id is None else derived(id) for id, spare in zip(reverse.inputs, unread)]
    given = [
        *[derived(id) for id, _ in reverse.captured],
        *map(original, flows.primal_inputs),
        *[id for id, state in zip(seeds, states, strict=True) if state != ZERO],
        *map(original, masks),
    ]
    return Transposed(
        subgraph(whole, given, map(derived, present([*reverse.outputs, *reverse._masks]))),
        tuple(value for _, value in reverse.captured),
        tuple(ZERO if x is None else WHOLE if m is None else MASKED for x, m in zip(reverse.outputs, reverse._masks)),
    )


def as_backward_pass(graph: ArrayGraph, values: Sequence[Value]) -> list[Value]:
    """Replays `graph` with its nodes marked adjoint. On the way, the masks that depend on no data are worked out."""
    SCOPE.get().role = ADJOINT  # type: ignore[union-attr]
    return replay(graph, values)


class Transposition:
    """Of the body of a loop or a branch, which is linear in the marked inputs. The others are its residuals.

    To add to an input's total so far is to transpose a graph that also returns that input.
    """

    def __init__(self, graph: ArrayGraph, linear: Sequence[bool]) -> None:
        flows = flows_of(graph, linear, [True] * len(graph.outputs))
        outputs = (*flows.graph.inputs, *flows.graph.outputs)
        self._flows = Flows(dataclasses.replace(flows.graph, outputs=outputs), flows.linear, [True] * len(outputs))
        self.inputs = len(graph.inputs)
        self._known: dict[tuple[int, ...], Transposed] = {}

    def states(self, totals: Sequence[int], outputs: Sequence[int]) -> tuple[int, ...]:
        """The state of the cotangent of each input, given that of its total and that of each output."""
        return self._transposed((*totals, *outputs)).states

    def __call__(self, residuals: Sequence[Any], totals: Cotangents, outputs: Cotangents) -> list[Cotangent | None]:
        """A cotangent for each input. `residuals` has `None` for the linear ones."""
        cotangents = [*totals, *outputs]
        graph, captured, states = self._transposed(tuple(map(state_of, cotangents)))
        return cotangents_from(iter(replay(graph, [*captured, *present([*residuals, *unzipped(cotangents)])])), states)

    def _transposed(self, states: tuple[int, ...]) -> Transposed:
        if states not in self._known:
            self._known[states] = _without_full_masks(transposed(self._flows, states))
        return self._known[states]


def _without_full_masks(reverse: Transposed) -> Transposed:
    """Most of the masks that depend on no data discard nothing."""
    states = list(reverse.states)

    def run(*values: Value) -> list[Value]:
        results = cotangents_from(iter(as_backward_pass(reverse.graph, values)), states)
        results = [Cotangent(c.value) if c and c.mask is not None and is_all_true(c.mask) else c for c in results]
        states[:] = map(state_of, results)
        return present(unzipped(results))

    return Transposed(trace("transpose", run, reverse.graph.input_types).graph, reverse.captured, tuple(states))


def cotangents_from(parts: Iterator[Value], states: Sequence[int]) -> list[Cotangent | None]:
    return zipped(spread(parts, [s != ZERO for s in states]), spread(parts, [s == MASKED for s in states]))


def state_of(cotangent: Cotangent | None) -> int:
    return ZERO if cotangent is None else WHOLE if cotangent.mask is None else MASKED


def common_state(*states: int) -> int:
    """The state of a cotangent that is sometimes in one of `states` and sometimes in another."""
    return states[0] if len(set(states)) == 1 else MASKED


def value_or_zeros(cotangent: Cotangent | None, type: ArrayType) -> Value:
    return zeros(type) if cotangent is None else cotangent.value


def mask_of(cotangent: Cotangent | None, shape: Shape) -> Value:
    """The mask as an array, whatever the state."""
    mask = None if cotangent is None else cotangent.mask
    return broadcast(np.bool_(cotangent is not None) if mask is None else mask, shape)


def unzipped(cotangents: Cotangents) -> list[Any]:
    """The values, followed by the masks."""
    return [*[c and c.value for c in cotangents], *[c and c.mask for c in cotangents]]


def zipped(values: Sequence[Any], masks: Sequence[Any]) -> list[Cotangent | None]:
    return [
        None if x is None else Cotangent(x, m if m is None else broadcast(m, x.shape)) for x, m in zip(values, masks)
    ]
