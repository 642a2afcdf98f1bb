"""A graph's derivative in the forms that `grad` and `jvp` chain together: primal, linear and transposed.

The graph is a jitted function's, or one operation. A built-in's forms are derived once for each combination of operand
types. A user's rule may read a closure or a global, so outside `jit` it runs anew each time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from itertools import compress
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from computegraph import GraphBuilder
from tidu._tracing.array.operands import zeros
from tidu._tracing.record.fragments import CompiledFragment, Fragment, ReusedFragment
from tidu._tracing.record.recorder import Recording
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu.ad._flows import Flows, joined
from tidu.ad._linearize import linearize
from tidu.ad._rule_builder import RuleBuilder
from tidu.ad._support import leaves_zeros
from tidu.ad._transposition import MASKED, WHOLE, ZERO, as_backward_pass, transposed
from tidu.ad._unmasked import AddPullback, written_out
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.partitions import presence, present, spread
from tidu_rules.primitives.slices import slice_
from tidu_rules.selections import Selection
from tidu_rules.subgraphs import GraphPrimitive, subgraph, used_inputs, with_inputs
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value

MakeFragment: TypeAlias = Callable[[ArrayGraph], Fragment]


class MaskRule:
    """Gives the mask of an input's cotangent, from the saved values at `reads` and the masks of the outputs."""

    def __init__(self, graph: ArrayGraph, output: int, saved: int, masks: int, make: MakeFragment) -> None:
        self._given, self._masks = graph.inputs[:saved], graph.inputs[len(graph.inputs) - masks :]
        self.is_first_mask = self._masks[:1] == (output,)
        self._graph, self._output, self._make = graph, output, make

    def __call__(self, *values: Value) -> Sequence[Value]:
        return self._fragment.traced(*values)

    @cached_property
    def _fragment(self) -> Fragment:
        inputs = [*[self._given[position] for position in self.reads], *self._masks]
        cotangents = self._graph.inputs[len(self._given) : len(self._graph.inputs) - len(self._masks)]
        graph = subgraph(self._graph, [*inputs, *cotangents], [self._output])
        if not any(used_inputs(graph)[len(inputs) :]):
            return self._make(subgraph(graph, graph.inputs[: len(inputs)], graph.outputs))
        # A backward sweep takes cotangents even where only its masks are wanted.
        types, unread = graph.input_types[: len(inputs)], graph.input_types[len(inputs) :]
        return self._make(trace("mask", lambda *given: replay(graph, [*given, *map(zeros, unread)]), types).graph)

    @cached_property
    def reads(self) -> Sequence[int]:
        if len(self._graph.nodes) > _FEW_NODES:
            return range(len(self._given))
        return _read_among(subgraph(self._graph, self._graph.inputs, [self._output]), len(self._given))


# A mask that waits to be computed keeps what it reads alive. In a larger graph, finding that out for each input costs
# more than holding all the residuals until the end of the pass.
_FEW_NODES = 64


class Pullback(NamedTuple):
    """`fragment(*captured, *saved, *cotangents)` gives a cotangent for each active input in `targets`.

    If it `reads_masks`, those of the outputs follow. `mask_rules` has `None` for a target with every entry in use.
    A loop's masks take a loop of their own, so where a compiler will drop what is not used, `with_masks()` serves.
    It takes the masks of the outputs, and gives the cotangents and then the masks of those that have a rule.
    """

    fragment: Fragment
    captured: tuple[PrimitiveValue, ...]
    targets: tuple[int, ...]
    reads_masks: bool
    mask_rules: tuple[MaskRule | None, ...]
    with_masks: Callable[[], Fragment] | None


class Derivative:
    """`forward(*saved, *tangents)` maps the tangents of the active inputs to those of the `active_outputs`.

    `primal(*operands, *captured)` gives the outputs, of `types`, and then further residuals. It is `None` if the
    operation itself will do. `saved` lists positions among the operands, those results and `captured`, and `save`
    picks them.
    """

    primal: Fragment | None = None

    def __init__(
        self,
        linear: Recording,
        known: int,
        has_tangent: Sequence[bool],
        types: Sequence[ArrayType],
        make: MakeFragment,
        make_backward: MakeFragment | None = None,
    ) -> None:
        graph, self.captured = linear
        self.types, self._make_backward, self._tangents = types, make_backward or make, len(graph.inputs) - known
        self.active_outputs = tuple(compress(range(len(has_tangent)), has_tangent))
        self.saved = _read_among(graph, known)
        self.save = _picker(self.saved)
        self._graph = subgraph(graph, [*[graph.inputs[i] for i in self.saved], *graph.inputs[known:]], graph.outputs)
        self.forward = make(self._graph)
        self.has_linear_effect = any(node.operation.effectful and Flows.is_linear(node) for node in self._graph.nodes)
        self.is_simple = len(self.active_outputs) == 1 and not self.has_linear_effect
        self.pullbacks: dict[tuple[int, ...], Pullback] = {}
        self.index = _slice_index(self._graph)
        # Whether its pullback is a built-in's, of one cotangent, so that `add_pullback` serves and may run twice.
        self.is_repeatable = self.is_simple and make is ReusedFragment and not self.captured
        self.is_bare = False  # once that is derived: whether it also gives each input a cotangent without a mask
        self.has_needed_masks = False  # then a pass without them looks for a NaN here, so as to give up early

    @classmethod
    def of_graph(
        cls,
        graph: ArrayGraph,
        active: Sequence[bool],
        make: MakeFragment,
        make_backward: MakeFragment | None = None,
        keeps_outputs: bool = False,
    ) -> Derivative:
        """A minimum cut picks the residuals. Cheap values are computed again, unless it `keeps_outputs`."""
        linear = linearize(graph, list(compress(range(len(active)), active)))
        whole, original, derived = joined(graph, linear, graph.nodes)
        operands, outputs = list(map(original, graph.inputs)), list(map(original, graph.outputs))
        captured, tangents = [derived(id) for id, _ in linear.captured], list(map(derived, present(linear.inputs)))
        whole = subgraph(whole, [*operands, *captured, *tangents], [*outputs, *map(derived, linear.graph.outputs)])
        count = len(outputs)
        flows = Flows.by_roles(whole, len(tangents), [i >= count for i in range(len(whole.outputs))])

        inputs, outputs = flows.primal_inputs, list(whole.outputs[:count])
        costly = flows.costly_values([True] * len(inputs)).union(outputs if keeps_outputs else ())
        extra = [id for id in flows.residuals(costly, paid=set(outputs)) if id not in outputs]
        known = [*inputs[: len(operands)], *outputs, *extra, *inputs[len(operands) :]]
        recording = Recording(flows.linear_half([*known, *flows.linear_inputs]), tuple(x for _, x in linear.captured))
        derivative = cls(recording, len(known), presence(linear.outputs), graph.output_types, make, make_backward)
        derivative.primal = make(flows.primal_half(extra))
        return derivative

    @classmethod
    def of_operation(cls, operation: Operation, types: Sequence[ArrayType], active: Sequence[bool]) -> Derivative:
        builder: GraphBuilder[Operation] = GraphBuilder()
        inputs, results = [builder.add_input(type) for type in types], operation.result_types(tuple(types))
        graph = builder.build(builder.add_operation(operation, inputs, results))
        make = ReusedFragment if is_reusable(operation) else Fragment
        derivative = cls.of_graph(graph, active, make, keeps_outputs=True)
        primal = derivative.primal.graph  # type: ignore[union-attr]
        if [node.operation for node in primal.nodes] == [operation] and primal.outputs == primal.nodes[0].outputs:
            derivative.primal = None
        return derivative

    @classmethod
    def of_compiled(cls, callee: CompiledFragment, active: Sequence[bool]) -> Derivative:
        def backward(graph: ArrayGraph) -> Fragment:
            return callee.like(trace("transpose", lambda *values: as_backward_pass(graph, values), graph.input_types))

        derivative = cls.of_graph(callee.graph, active, lambda graph: callee.like(Recording(graph, ())), backward)
        callee.like(Recording(callee.graph, derivative.captured))  # which refuses a rule that closes over a value
        return derivative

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
            recording = builder.finish(present(results))
        return cls(recording, len(recording.captured), presence(results), outputs, Fragment)

    @cached_property
    def leaves_zeros(self) -> bool:
        return any(map(leaves_zeros, self._graph.nodes))

    def pullback(self, states: tuple[int, ...]) -> Pullback:
        """The transpose, given for each active output whether its cotangent is `ZERO`, `WHOLE` or `MASKED`."""
        if states not in self.pullbacks:
            pullback = self.pullbacks[states] = self._pullback(states)
            if states == (WHOLE,) and self.is_repeatable:
                self.is_bare = len(pullback.targets) == self._tangents and not any(pullback.mask_rules)
        return self.pullbacks[states]

    @cached_property
    def add_pullback(self) -> AddPullback:
        pullback = self.pullback((WHOLE,))
        return written_out(pullback.fragment.graph, pullback.targets)

    def _pullback(self, states: tuple[int, ...]) -> Pullback:
        flows = Flows.by_roles(self._graph, self._tangents, [True] * len(states))
        graph, captured, results = transposed(flows, states)
        results, masks = results[len(self.saved) :], states.count(MASKED)
        targets = tuple(position for position, state in enumerate(results) if state != ZERO)
        body = subgraph(graph, graph.inputs, graph.outputs[: len(targets)])
        unmasked = len(graph.inputs) - masks
        reads_masks = any(used_inputs(body)[unmasked:])
        body = with_inputs(body, [reads_masks or position < unmasked for position in range(len(body.inputs))])
        mask_ids = spread(graph.outputs[len(targets) :], [results[target] == MASKED for target in targets])
        rules = tuple(
            None
            if id is None or captured or body.effectful
            else MaskRule(graph, id, len(self.saved), masks, self._make_backward)
            for id in mask_ids
        )
        has_loop = any(rules) and any(isinstance(node.operation.primitive, GraphPrimitive) for node in graph.nodes)
        with_masks = cache(partial(self._make_backward, graph)) if has_loop else None
        return Pullback(self._make_backward(body), captured, targets, reads_masks, rules, with_masks)


def _read_among(graph: ArrayGraph, count: int) -> tuple[int, ...]:
    """The positions of those of the first inputs that are read. An empty one costs nothing, and may tell a size."""
    flags = zip(range(count), used_inputs(graph), graph.input_types)
    return tuple(position for position, is_used, type in flags if is_used or (type.symbolic and 0 in type.shape))


def _picker(positions: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """Like `itemgetter`, but it gives a tuple however many positions there are."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _slice_index(graph: ArrayGraph) -> Any:
    """NumPy's index, if all that `graph` does is take a slice of its one input."""
    node = graph.nodes[0] if len(graph.nodes) == 1 else None
    if node and (node.operation.primitive, node.inputs, node.outputs) == (slice_, graph.inputs, graph.outputs):
        return Selection(node.operation).plain_index()
    return None


def is_reusable(operation: Operation) -> bool:
    """Whether the derivative of `operation` depends on nothing but its parameters and the operands' types."""
    holds_graphs = operation.graphs or isinstance(operation.primitive, GraphPrimitive)
    is_bare = not (operation.staged or holds_graphs or operation.primitive._facts.holds_data)
    return operation.primitive._built_in and is_bare
