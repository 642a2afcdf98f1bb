"""Reverse mode through a nest of loops whose residuals are ragged: their number, or their size, is data.

No array can hold those, and a tape that can has no derivative. So such a nest becomes three nodes that each *mean* a
pure graph, which computes the residuals again. Other transforms and backends see that meaning. A compiler that has a
tape replaces the forward and backward sweeps by `Nest.sweeps`, and then no step runs twice.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from tidu._tracing.array.operands import as_values
from tidu._tracing.array.traced_array import as_arrays
from tidu._tracing.record.replay import as_python, replay
from tidu._transforms.batcher import one_by_one, vmap_graph
from tidu._transforms.control.control import Control, has_side_effect, sample_graph, without_reports, writes_entries
from tidu._transforms.control.nest import Nest, count_parts, part_types
from tidu._transforms.control.scan import scan
from tidu.ad._forward import jvp_graph
from tidu.ad._rule_builder import RuleBuilder, Separation
from tidu.ad._transpose import Cotangent
from tidu.ad._transposition import (
    WHOLE,
    ZERO,
    Cotangents,
    Transposition,
    cotangents_from,
    state_of,
    unzipped,
)
from tidu_rules.builder import apply
from tidu_rules.built_in import Sample, sample
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.partitions import halves, merged, present, spread, unmarked
from tidu_rules.sizes import Dim
from tidu_rules.subgraphs import Narrowed, nodes_within, reached_outputs, with_outputs
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, type_of

_Separation = Callable[..., list[Value] | None]


class Sweep(Control):
    """All its rules come from the graph `meaning(**params)`, which is not made until one of them is needed."""

    def __init__(
        self, name: str, meaning: Callable[..., ArrayGraph], infer: Callable[..., Any], example: Sample
    ) -> None:
        super().__init__(
            name, lambda **params: as_python(meaning(**params)), infer, [example], self._reach, self._narrow
        )
        self.meaning = meaning
        self.def_forward(lambda values, tangents, **params: halves(jvp_graph(meaning(**params), *values, *tangents)))
        self.def_separation(lambda builder, values, linear, **params: replay(meaning(**params), values))
        self.def_lowering(lambda *operands, **params: as_arrays(replay(meaning(**params), as_values(operands))))
        self.def_value_batch(self._batch)

    def _reach(self, flags: Sequence[bool], **params: Any) -> list[bool]:
        return reached_outputs(self.meaning(**params), flags)

    def _narrow(self, wanted: Sequence[bool], **params: Any) -> Narrowed:
        nest = params["nest"]
        primal = len(nest.types) - sum(nest.is_zero) - sum(nest.is_linear)
        if self is backward_sweep:
            count = primal + count_parts(params["given"])
            still_wanted = tuple(map(bool, spread(wanted, params["wanted"])))
            return Narrowed(self.bind(**params | {"wanted": still_wanted}), [True] * count, wanted)
        count = primal if self is forward_sweep else primal + sum(nest.is_linear)
        return Narrowed(self.bind(**params), [True] * count, [True] * len(wanted))

    def _batch(self, values: list[Value], batched: list[bool], size: Dim, **params: Any) -> Any:
        # Where a nest writes single entries, its meaning saves whole arrays. One example at a time keeps the tape.
        if size != 0 and self is backward_sweep and writes_entries(params["nest"].operation):
            return one_by_one(self.bind(**params), values, batched, size)
        in_results = self._reach(batched, **params)
        return vmap_graph(self.meaning(**params), batched, in_results, size, *values), in_results


def _tangents(*, nest: Nest) -> ArrayGraph:
    flows = nest.flows(Separation.RECOMPUTED)
    return flows.linear_half(flows.graph.inputs)


def _cotangents(*, nest: Nest, given: tuple[int, ...], found: tuple[int, ...], wanted: tuple[bool, ...]) -> ArrayGraph:
    return with_outputs(nest.both_sweeps(Separation.RECOMPUTED, given, found), wanted)


def _cotangent_types(*_: ArrayType, nest: Nest, found: Sequence[int], wanted: Sequence[bool], **others: Any) -> Any:
    return tuple(compress(part_types(list(compress(nest.types, nest.is_linear)), found), wanted))


_VECTOR = ArrayType((2,), float)
_SAMPLE_BODY = sample_graph(lambda x, dx: [x * x, x * dx], _VECTOR, _VECTOR)
_SAMPLE_LOOP = scan.bind(body=_SAMPLE_BODY, length=2, constants=0, carries=2, reverse=False)
_SAMPLE = Nest(_SAMPLE_LOOP, (_VECTOR, _VECTOR), is_zero=(False, False), is_linear=(False, True))
_example = functools.partial(sample, kinds="f", low=-1.2, high=1.2, nest=_SAMPLE)

# The primal results, from the primal operands.
forward_sweep = Sweep(
    "forward_sweep",
    lambda *, body, nest: body,
    lambda *types, body, nest: body.output_types,
    _example((2,), body=sample_graph(lambda x: [x**4], _VECTOR)),
)
# The tangents of the results, from all the operands.
linear_sweep = Sweep(
    "linear_sweep",
    _tangents,
    lambda *types, nest: tuple(compress(nest.operation.result_types(nest.types), nest.linear_results)),
    _example((2,), (2,)),
)
# From the primal operands and cotangents that are in the states `given`, those parts of the operands' cotangents that
# are `wanted`. These are in the states `found`.
backward_sweep = Sweep(
    "backward_sweep",
    _cotangents,
    _cotangent_types,
    _example((2,), (2,), given=(WHOLE,), found=(WHOLE,), wanted=(True,)),
)
linear_sweep.def_on_supports(lambda values, *, nest: replay(_tangents(nest=nest), values))


@linear_sweep.def_separation
def _(builder: RuleBuilder, values: list[Value], linear: list[bool], *, nest: Nest) -> list[Value] | None:
    return None if [*linear] == unmarked(nest.is_linear, nest.is_zero) else replay(_tangents(nest=nest), values)


@linear_sweep.def_pull_back
def _(residuals: list[Any], totals: Cotangents, cotangents: Cotangents, *, nest: Nest) -> list[Cotangent | None]:
    _, transposition = nest.transposition(Separation.TAPED)
    given, nothing = tuple(map(state_of, cotangents)), [None] * len(residuals)
    found = transposition.states([ZERO] * transposition.inputs, given)[-sum(nest.is_linear) :]
    if nest.sweeps(Separation.TAPED, given, found) is None:
        return Transposition(_tangents(nest=nest), [x is None for x in residuals])(residuals, nothing, cotangents)
    wanted = (True,) * count_parts(found)
    operation = backward_sweep.bind(nest=nest, given=given, found=found, wanted=wanted)
    results = apply(operation, present([*residuals, *unzipped(cotangents)]))
    return spread(cotangents_from(iter(results), found), [x is None for x in residuals])


def in_sweeps_if_ragged(primitive: Control) -> Callable[[_Separation], _Separation]:
    """Decorates the separation rule of `primitive`."""

    def separation(
        rule: _Separation, builder: RuleBuilder, values: list[Value], linear: list[bool], **params: Any
    ) -> Any:
        operation, is_zero = primitive.bind(**params), tuple(map(builder.is_zero, values))
        nest = Nest(operation, tuple(map(type_of, values)), is_zero, tuple(linear))
        quiet = nest._replace(operation=without_reports(operation))  # since the later sweeps run the steps again
        if builder.separation is not Separation.DEFERRED or not _is_ragged(quiet.operation) or all(nest.linear_results):
            return rule(builder, values, linear, **params)
        flows, given = nest.flows(Separation.TAPED), unmarked(values, is_zero)
        forward = forward_sweep.bind(body=flows.primal_half(()), nest=nest)
        primal = apply(forward, unmarked(given, unmarked(linear, is_zero)))
        return merged(apply(linear_sweep.bind(nest=quiet), given), primal, flows.linear_outputs)

    return lambda rule: functools.partial(separation, rule)


def _is_ragged(operation: Operation) -> bool:
    """Whether a nest needs a tape, and may be left to run twice where there is none."""
    operations = [operation, *(node.operation for node in nodes_within(operation))]
    is_ragged = any(isinstance(each.primitive, Control) and each.primitive.is_ragged(each) for each in operations)
    return is_ragged and not has_side_effect(operation)
