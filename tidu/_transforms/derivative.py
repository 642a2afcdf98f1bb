"""The linearized and transposed forms of one operation, which `grad` and `jvp` chain together.

A built-in's forms are derived once for each combination of operand types. A user's rule may read a closure or a
global, so it runs anew each time.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from computegraph import Graph, GraphBuilder, Linearized, ValueKey, materialize, needed_keys, resolve
from tidu._array.operands import as_value
from tidu._record.replay import as_python, replay
from tidu.ad import LinearMap, linearize
from tidu.ad._rule_builder import RuleBuilder
from tidu.ad._transpose import Cotangent, Masked, pull_back
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.types import ArrayType
from tidu_rules.values import Value

# What is known of the cotangent of an output.
ZERO, WHOLE, MASKED = range(3)


class Fragment:
    """A small closed graph. `plain` runs it on plain values, and `traced` on any."""

    def __init__(self, graph: ArrayGraph, reused: bool) -> None:
        self.graph, self._reused = graph, reused

    def traced(self, *values: Value) -> Sequence[Value]:
        return replay(self.graph, values)

    @cached_property
    def plain(self) -> Callable[..., Sequence[Any]]:
        return as_python(self.graph) if self._reused else self.traced


def _close(graphs: Sequence[Graph[Any]], outputs: list[ValueKey], known: list[ValueKey], always: list[ValueKey]) -> Any:
    """A closed graph from those of `known` that it needs and all of `always`, with the positions of the former."""
    view = resolve(graphs)
    needed = needed_keys(view, outputs, [*known, *always])
    # An effect that has happened is taken as given, even if nothing reads it, or it would happen again.
    needed.update(key for key, (_, node) in view.definitions.items() if node.operation.effectful)
    used = tuple(position for position, key in enumerate(known) if key in needed)
    return materialize(view, outputs, [*[known[position] for position in used], *always]), used


class MaskRule(NamedTuple):
    """An input's mask, from the saved values at `reads` and the outputs' masks. Without a fragment, the first."""

    fragment: Fragment | None
    reads: tuple[int, ...]


class Pullback(NamedTuple):
    """`fragment(*captured, *saved, *cotangents)` gives a cotangent for each active input in `targets`.

    If it `reads_masks`, those of the outputs follow. `mask_rules` has `None` for a target with every entry in use.
    """

    fragment: Fragment
    captured: tuple[Value, ...]
    targets: tuple[int, ...]
    reads_masks: bool
    mask_rules: tuple[MaskRule | None, ...]


class Derivative:
    """`forward(*saved, *tangents)` maps the tangents of the active inputs to those of the `active_outputs`.

    `saved` lists positions among the operation's operands, its outputs and `captured`.
    """

    def __init__(
        self,
        graphs: Sequence[Graph[Any]],
        linear: LinearMap,
        known: list[ValueKey],
        types: Sequence[ArrayType],
        reused: bool,
    ) -> None:
        keys = linear.graph.keys
        self.types, self._reused = types, reused
        self.captured = [value for _, value in linear.captured]
        self.active_outputs = tuple(position for position, id in enumerate(linear.outputs) if id is not None)
        graph, self.saved = _close(
            [*graphs, linear.graph],
            [keys[id] for id in linear.graph.outputs],
            [*known, *[keys[id] for id, _ in linear.captured]],
            [keys[id] for id in linear.inputs if id is not None],
        )
        self.forward = Fragment(graph, reused)
        self.has_linear_effect = graph.effectful and any(map(_is_linear_effect, graph.nodes))
        self.is_simple = len(self.active_outputs) == 1 and not self.has_linear_effect
        self.pullbacks: dict[tuple[int, ...], Pullback] = {}

    @classmethod
    def of_operation(cls, operation: Operation, types: Sequence[ArrayType], active: Sequence[bool]) -> Derivative:
        builder: GraphBuilder[Operation] = GraphBuilder()
        inputs, results = [builder.add_input(type) for type in types], operation.result_types(tuple(types))
        graph = builder.build(builder.add_operation(operation, inputs, results))
        linear = linearize(graph, [position for position, flag in enumerate(active) if flag])
        return cls([graph], linear, list(graph.keys), results, is_reusable(operation))

    @classmethod
    def of_function(
        cls,
        subject: str,
        function: Callable[..., Sequence[Any]],
        inputs: Sequence[ArrayType],
        outputs: Sequence[ArrayType],
    ) -> Derivative:
        """From a linear function of values, which closes over its residuals and returns `None` for zero."""
        with RuleBuilder("linearize", subject) as builder:
            tangents = [builder.add_linear_input(type) for type in inputs]
            results = [builder.linear_result(result, function) for result in function(*tangents)]
            return cls([], builder.linear_map(tangents, results), [], outputs, reused=False)

    def pullback(self, states: tuple[int, ...]) -> Pullback:
        """The transpose, given for each active output whether its cotangent is `ZERO`, `WHOLE` or `MASKED`."""
        if states not in self.pullbacks:
            self.pullbacks[states] = self._transposed(states)
        return self.pullbacks[states]

    def _transposed(self, states: tuple[int, ...]) -> Pullback:
        graph, count = self.forward.graph, len(self.saved)
        pairs = list(zip(graph.output_types, states))
        with RuleBuilder("transpose") as builder:
            values = [builder.add_linear_input(type) if state != ZERO else None for type, state in pairs]
            masks = [builder.add_input(type.with_dtype(np.bool_)) if state == MASKED else None for type, state in pairs]
            seeds: Any = [v and Cotangent(builder.present(v), builder.present(m)) for v, m in zip(values, masks)]
            results = pull_back(LinearMap(graph, graph.inputs[count:], graph.outputs), builder, seeds, Masked())
            ids = [[None if x is None else builder.id_of(as_value(x)) for x in result] for result in results if result]
        reverse = builder.graph.build([])
        graphs, keys = [_without_linear_effects(graph) if graph.effectful else graph, reverse], reverse.keys
        saved, captured = list(graph.input_keys[:count]), [keys[id] for id in builder.captured.values()]
        value_keys, mask_keys = ([keys[x.id] for x in group if x is not None] for group in (values, masks))
        outputs = [keys[id] for id, _ in ids if id is not None]
        view = resolve(graphs)
        reads_masks = not needed_keys(view, outputs, saved).isdisjoint(mask_keys)
        body = materialize(view, outputs, [*captured, *saved, *value_keys, *(mask_keys if reads_masks else [])])

        def mask_rule(key: ValueKey) -> MaskRule | None:
            if captured or body.effectful:
                return None
            if mask_keys[:1] == [key]:
                return MaskRule(None, ())
            closed, reads = _close(graphs, [key], saved, mask_keys)
            return MaskRule(Fragment(closed, self._reused), reads)

        targets = tuple(position for position, result in enumerate(results) if result)
        rules = tuple(None if id is None else mask_rule(keys[id]) for _, id in ids)
        return Pullback(Fragment(body, self._reused), tuple(builder.captured), targets, reads_masks, rules)


def _is_linear_effect(node: ArrayNode) -> bool:
    return node.operation.effectful and isinstance(node.role, Linearized)


def _without_linear_effects(graph: ArrayGraph) -> ArrayGraph:
    """For a view in which the transpose of each such effect takes its place."""
    rest = dataclasses.replace(graph, nodes=tuple(node for node in graph.nodes if not _is_linear_effect(node)))
    vars(rest)["keys"] = graph.keys
    return rest


def is_reusable(operation: Operation) -> bool:
    """Whether the derivative of `operation` depends on nothing but its parameters and the operands' types."""
    return operation.primitive._built_in and not operation.staged and not operation.graphs
