"""What `checkpoint` and `with_size` share: each runs its `body` once, and may keep no residuals but its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tidu._tracing.record.tidy import trace_sparse
from tidu._transforms.batcher import vmap_graph
from tidu._transforms.control.control import Control, apply_narrowed
from tidu.ad._flows import flows_of, has_primal_effect
from tidu.ad._forward import jvp_graph
from tidu.ad._rule_builder import RuleBuilder
from tidu.ad._transpose import Cotangent
from tidu.ad._transposition import Cotangents, Transposition, unzipped, zipped
from tidu_rules.built_in import Sample
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import halves, merged, present, spread, unmarked
from tidu_rules.sizes import Dim
from tidu_rules.subgraphs import Narrowed, reached_outputs, used_inputs, with_inputs, with_outputs
from tidu_rules.values import Value


class BodyCall(Control):
    """Its first `leading` operands are its own, and the rest are the body's.

    `when_repeating` are parameters for the applications that compute primal values a second time.
    """

    def __init__(
        self,
        name: str,
        make_kernel: Callable[..., Callable[..., Any]],
        samples: Sequence[Sample],
        leading: int = 0,
        **when_repeating: Any,
    ) -> None:
        super().__init__(
            name, make_kernel, lambda *types, body, **_: body.output_types, samples, self._reach, self._narrow
        )
        self._leading, self._when_repeating = leading, when_repeating
        self.def_forward(self._forward)
        self.def_separation(self.separated)
        self.def_pull_back(self._pulled_back)
        self.def_value_batch(self.batch_body)

    def call(
        self, own: Sequence[Value], function: Callable[..., Sequence[Any]], operands: Sequence[Any], **params: Any
    ) -> list[Any]:
        """Applies this to a function of values that may close over others. `None` is zero."""
        (body, captured), exists = trace_sparse(self.name, function, operands)
        return spread(apply_narrowed(self.bind(body=body, **params), [*own, *captured, *present(operands)]), exists)

    def _parts(self, items: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        return items[: self._leading], items[self._leading :]

    def _reach(self, flags: Sequence[bool], *, body: ArrayGraph, **_: Any) -> list[bool]:
        own, flags = self._parts(flags)
        return [any(own) or flag for flag in reached_outputs(body, flags)]

    def _narrow(self, wanted: Sequence[bool], *, body: ArrayGraph, **params: Any) -> Narrowed:
        body = with_outputs(body, wanted)
        used = used_inputs(body)
        return Narrowed(self.bind(body=with_inputs(body, used), **params), [*[True] * self._leading, *used], wanted)

    def _forward(self, values: list[Value], tangents: list[Any], *, body: ArrayGraph, **params: Any) -> Any:
        own, operands = self._parts(values)
        return halves(self.call(own, partial(jvp_graph, body), [*operands, *self._parts(tangents)[1]], **params))

    def separated(
        self, builder: RuleBuilder, values: list[Value], linear: Sequence[bool], *, body: ArrayGraph, **params: Any
    ) -> list[Value] | None:
        linear_results = self._reach(linear, body=body)
        (own, operands), (_, linear) = self._parts(values), self._parts(linear)
        if all(linear_results) and not has_primal_effect(body, linear):
            return None
        flows = flows_of(body, linear, linear_results, builder.separation, list(map(builder.is_transient, operands)))
        kept, count = flows.residuals(flows.effects()), linear_results.count(False)
        primal_half, linear_half = flows.primal_half(kept), flows.linear_half([*flows.graph.inputs, *kept])
        primal = apply_narrowed(self.bind(body=primal_half, **params), [*own, *unmarked(operands, linear)])
        tangents = apply_narrowed(
            self.bind(body=linear_half, **params | self._when_repeating), [*values, *primal[count:]]
        )
        return merged(tangents, primal, linear_results)

    def _pulled_back(
        self, residuals: list[Any], totals: Cotangents, cotangents: Cotangents, *, body: ArrayGraph, **params: Any
    ) -> list[Cotangent | None]:
        (own, given), (_, totals) = self._parts(residuals), self._parts(totals)
        transposition, count = Transposition(body, [x is None for x in given]), len(given)

        def backward(*values: Any) -> list[Any]:
            incoming = zipped(*halves(values[count:]))
            return unzipped(transposition(values[:count], incoming[:count], incoming[count:]))

        results = self.call(own, backward, [*given, *unzipped([*totals, *cotangents])], **params)
        return [*[None] * len(own), *zipped(*halves(results))]

    def batch_body(
        self, values: Sequence[Value], batched: Sequence[bool], size: Dim, *, body: ArrayGraph, **params: Any
    ) -> tuple[list[Value], list[bool]]:
        """The batching rule, for when all examples agree on the leading operands."""
        (own, operands), in_results = self._parts(values), self._reach(batched, body=body)
        function = partial(vmap_graph, body, self._parts(batched)[1], in_results, size)
        return self.call(own, function, operands, **params), in_results
