"""The transpose of a linear graph, with the masks that say which entries of each cotangent are in use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from computegraph import Graph, LocalValueId
from tidu._array.operands import as_value, broadcast
from tidu._record.recorder import GraphValue, Recording
from tidu._record.replay import replay
from tidu._transforms.control.control import present, spread
from tidu._transforms.control.flows import flows_of
from tidu._transforms.control.subgraphs import is_all_true, subgraph, trace
from tidu._transforms.derivative import MASKED, WHOLE, ZERO
from tidu._transforms.tangents import zeros
from tidu.ad._rule_builder import LinearMap, RuleBuilder
from tidu.ad._transpose import Cotangent, Masked, pull_back
from tidu_rules.operation import ArrayGraph
from tidu_rules.sizes import Shape
from tidu_rules.source import Source
from tidu_rules.types import ArrayType
from tidu_rules.values import Value

Cotangents = Sequence[Cotangent | None]


def state_of(cotangent: Cotangent | None) -> int:
    return ZERO if cotangent is None else WHOLE if cotangent.mask is None else MASKED


def common_state(*states: int) -> int:
    """The state of a cotangent that is sometimes in one of `states` and sometimes in another."""
    return states[0] if len(set(states)) == 1 else MASKED


def value_or_zeros(cotangent: Cotangent | None, type: ArrayType) -> Value:
    return zeros(type) if cotangent is None else cotangent.value


def mask_of(cotangent: Cotangent | None, shape: Shape) -> Value:
    """The mask as an array, whatever the state."""
    return broadcast(np.bool_(cotangent is not None) if state_of(cotangent) != MASKED else cotangent.mask, shape)  # type: ignore[union-attr]


def unzipped(cotangents: Cotangents) -> list[Any]:
    """The values, followed by the masks."""
    return [*[c and c.value for c in cotangents], *[c and c.mask for c in cotangents]]


def zipped(values: Sequence[Any], masks: Sequence[Any]) -> list[Cotangent | None]:
    return [
        None if x is None else Cotangent(x, m if m is None else broadcast(m, x.shape)) for x, m in zip(values, masks)
    ]


def in_two_passes(run: Callable[[list[bool]], list[Any]], *groups: Sequence[bool]) -> tuple[list[Any], list[Any]]:
    """The values and the masks that `run(wanted)` gives. Each group marks which values exist, and then which masks.

    The masks come from an application of their own, which is dead code unless something upstream asks for them.
    """
    exists = [flag for group in groups for flag in group]
    is_mask = [2 * position >= len(group) for group in groups for position in range(len(group))]

    def results(chosen: list[bool]) -> list[Any]:
        return list(compress(spread(run(list(compress(chosen, exists))), exists), chosen))

    return results([not flag for flag in is_mask]), results(is_mask)


class _Reverser(RuleBuilder):
    """Holds the residuals themselves, where other builders refer to the graph that computes them."""

    residuals: dict[LocalValueId, Value]

    def external(self, graph: Graph[Any], id: LocalValueId) -> GraphValue:
        return GraphValue(self, graph.types[id], self.id_of(self.residuals[id]))

    def source(self) -> Source | None:
        source = super().source()
        return source and source._replace(backward=True)


class _Pullback(NamedTuple):
    recording: Recording  # from residuals, cotangents and masks, to cotangents and masks
    states: tuple[int, ...]  # of each input of the linear graph


class Transposition:
    """Of a graph that is linear in the marked inputs. The others are its residuals."""

    def __init__(self, graph: ArrayGraph, linear: Sequence[bool]) -> None:
        self._flows = flows_of(graph, linear, [True] * len(graph.outputs))
        self._pullbacks: dict[tuple[int, ...], _Pullback] = {}

    def states(self, output_states: Sequence[int]) -> tuple[int, ...]:
        """Whether the cotangent of each input is `ZERO`, `WHOLE` or `MASKED`, given that of each output."""
        return self._pullback(tuple(output_states)).states

    def __call__(self, residuals: Sequence[Value | None], cotangents: Cotangents) -> list[Cotangent | None]:
        """A cotangent for each input. `residuals` has `None` for the linear ones."""
        (graph, captured), states = self._pullback(tuple(map(state_of, cotangents)))
        results = iter(replay(graph, [*captured, *present(residuals), *_flattened(cotangents)]))
        return _cotangents(results, states)

    def _pullback(self, states: tuple[int, ...]) -> _Pullback:
        if states not in self._pullbacks:
            self._pullbacks[states] = _without_full_masks(self._transposed(states))
        return self._pullbacks[states]

    def _transposed(self, states: tuple[int, ...]) -> _Pullback:
        flows, graph, boundary = self._flows, self._flows.graph, self._flows.boundary
        inputs, outputs = (
            tuple(id if id in flows.linear else None for id in ids) for ids in (graph.inputs, graph.outputs)
        )
        with _Reverser("transpose") as builder:
            given = [builder.add_input(graph.types[id]) for id in flows.primal_inputs]
            primal = subgraph(graph, flows.primal_inputs, boundary, lambda node: False)
            builder.residuals = dict(zip(boundary, replay(primal, given)))
            seeds: list[Cotangent | None] = []
            for type, state in zip(graph.output_types, states, strict=True):
                value = builder.add_linear_input(type) if state != ZERO else None
                mask = builder.add_input(type.with_dtype(np.bool_)) if state == MASKED else None
                seeds.append(None if value is None else Cotangent(builder.present(value), builder.present(mask)))
            results = pull_back(LinearMap(graph, inputs, outputs), builder, seeds, Masked())
            return _Pullback(builder.finish(list(map(as_value, _flattened(results)))), tuple(map(state_of, results)))


def _flattened(cotangents: Cotangents) -> list[Value]:
    return [part for cotangent in present(cotangents) for part in present(cotangent)]


def _cotangents(parts: Any, states: Sequence[int]) -> list[Cotangent | None]:
    return [
        None if state == ZERO else Cotangent(next(parts), next(parts) if state == MASKED else None) for state in states
    ]


def _without_full_masks(pullback: _Pullback) -> _Pullback:
    """Replaying works out the masks that depend on no data. Most of those discard nothing."""
    (graph, captured), states = pullback.recording, list(pullback.states)

    def run(*values: Value) -> list[Value]:
        results = _cotangents(iter(replay(graph, values)), states)
        results = [Cotangent(c.value) if c and c.mask is not None and is_all_true(c.mask) else c for c in results]
        states[:] = map(state_of, results)
        return _flattened(results)

    return _Pullback(Recording(trace("transpose", run, graph.input_types).graph, captured), tuple(states))
