"""The derivatives and the batching of `scan`."""

from __future__ import annotations

from functools import partial
from itertools import compress
from typing import Any

from tidu._tracing.array.operands import zeros
from tidu._transforms.batcher import move_axis, vmap_graph, with_batch
from tidu._transforms.control.control import in_two_passes
from tidu._transforms.control.scan import apply_scan, parts, scan, scan_values, trace_step
from tidu.ad._flows import flows_of, has_primal_effect
from tidu.ad._forward import jvp_graph
from tidu.ad._rule_builder import RuleBuilder
from tidu.ad._transpose import Cotangent
from tidu.ad._transposition import (
    MASKED,
    WHOLE,
    ZERO,
    Cotangents,
    Transposition,
    common_state,
    mask_of,
    state_of,
    unzipped,
    value_or_zeros,
    zipped,
)
from tidu_rules.builder import apply
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import halves, merged, presence, present, unmarked
from tidu_rules.primitives.arithmetic import add
from tidu_rules.primitives.logic import logical_or
from tidu_rules.sizes import Dim
from tidu_rules.subgraphs import reached_in_loop
from tidu_rules.values import Value


@scan.def_forward
def _(
    values: list[Value],
    tangents: list[Any],
    *,
    body: ArrayGraph,
    length: Dim,
    constants: int,
    carries: int,
    reverse: bool,
) -> tuple[list[Value], list[Any]]:
    (fixed, start, xs), (d_fixed, d_start, d_xs) = (parts(row, constants, carries) for row in (values, tangents))

    def step(carry_pairs: list[Any], x_pairs: list[Any]) -> tuple[list[Any], list[Any]]:
        (carry, d_carry), (x, d_x) = halves(carry_pairs), halves(x_pairs)
        results, slopes = halves(jvp_graph(body, *fixed, *carry, *x, *d_fixed, *d_carry, *d_x))
        return [*results[:carries], *slopes[:carries]], [*results[carries:], *slopes[carries:]]

    (end, d_end), (ys, d_ys) = map(halves, scan_values(step, [*start, *d_start], [*xs, *d_xs], length, reverse))
    return [*end, *ys], [*d_end, *d_ys]


@scan.def_separation
def _(
    builder: RuleBuilder,
    values: list[Value],
    linear: list[bool],
    *,
    body: ArrayGraph,
    length: Dim,
    constants: int,
    carries: int,
    reverse: bool,
) -> list[Value] | None:
    """The primal loop stacks residuals, which the linear loop takes as xs. Constants and xs serve both as they are."""
    linear = reached_in_loop(body, linear, constants, carries)
    linear_results = scan.reach(linear, body=body, constants=constants, carries=carries)
    (fixed, start, xs), (in_fixed, in_carry, in_xs) = (parts(row, constants, carries) for row in (values, linear))
    for value in compress(start, in_carry):
        builder.linear_result(value)
    if all(linear_results) and not has_primal_effect(body, linear):
        return None
    flows = flows_of(body, linear, linear_results)
    fixed_ids, carry_ids, x_ids = parts(flows.graph.inputs, constants, carries)
    y_ids = unmarked(flows.graph.outputs[carries:], linear_results[carries:])
    costly = flows.costly_values([position >= constants for position in range(len(values))])
    kept = flows.residuals({*costly, *unmarked(carry_ids, in_carry)}, paid=y_ids)
    extra = [id for id in kept if id not in y_ids]
    primal = apply_scan(
        flows.primal_half(extra),
        unmarked(fixed, in_fixed),
        unmarked(start, in_carry),
        unmarked(xs, in_xs),
        length,
        reverse,
    )
    stacked = dict(zip([*y_ids, *extra], primal[carries - sum(in_carry) :]))
    linear_body = flows.linear_half([*fixed_ids, *compress(carry_ids, in_carry), *x_ids, *kept])
    tangents = apply_scan(
        linear_body, fixed, list(compress(start, in_carry)), [*xs, *[stacked[id] for id in kept]], length, reverse
    )
    return merged(tangents, primal, linear_results)


@scan.def_pull_back
def _(
    residuals: list[Any],
    cotangents: Cotangents,
    *,
    body: ArrayGraph,
    length: Dim,
    constants: int,
    carries: int,
    reverse: bool,
) -> list[Cotangent | None]:
    """A loop the other way round. A constant's cotangent is one more carry, which sums the terms of all steps."""
    fixed, _, xs = parts(residuals, constants, carries)
    fixed_types, carry_types, _ = parts(body.input_types, constants, carries)
    transposed = Transposition(body, [x is None or 0 <= i - constants < carries for i, x in enumerate(residuals)])
    ends, ys = cotangents[:carries], cotangents[carries:]

    states, y_states = list(map(state_of, ends)), list(map(state_of, ys))
    while True:
        fixed_states, returned, _ = parts(transposed.states([*states, *y_states]), constants, carries)
        if states == (joined := list(map(common_state, states, returned))):
            break
        states = joined
    # A carry that is used whole or not at all, as one whose last value is dropped, needs just one flag for a mask.
    mask_shapes = [t.shape if MASKED in (state_of(c), r) else () for c, r, t in zip(ends, returned, carry_types)]

    def packed(carry: Cotangents) -> tuple[list[Any], list[Any]]:
        values = [None if s == ZERO else value_or_zeros(c, t) for c, s, t in zip(carry, states, carry_types)]
        return values, [mask_of(c, shape) if s == MASKED else None for c, s, shape in zip(carry, states, mask_shapes)]

    def step(state: list[Any], x: list[Any]) -> tuple[list[Any], list[Any]]:
        (sums, carry, _), (sum_masks, carry_masks, _) = (parts(half, constants, carries) for half in halves(state))
        incoming = [*zipped(carry, carry_masks), *zipped(*halves(x[len(xs) :]))]
        terms, previous, to_x = parts(
            transposed([*fixed, *[None] * carries, *x[: len(xs)]], incoming), constants, carries
        )
        sums = [term and apply(add.bind(), (total, term.value))[0] for total, term in zip(sums, terms)]
        sum_masks = [m if m is None else apply(logical_or.bind(), (m, t.mask))[0] for m, t in zip(sum_masks, terms)]
        carry, carry_masks = packed(previous)
        return [*sums, *carry, *sum_masks, *carry_masks], unzipped(to_x)

    sums = [None if state == ZERO else zeros(type) for state, type in zip(fixed_states, fixed_types)]
    sum_masks = [mask_of(None, t.shape) if state == MASKED else None for state, t in zip(fixed_states, fixed_types)]
    carry, carry_masks = packed(ends)
    start, rows = [*sums, *carry, *sum_masks, *carry_masks], [*xs, *unzipped(ys)]
    (backward, captured), _, has_y = trace_step("scan", step, start, rows)
    run = partial(apply_scan, backward, captured, present(start), present(rows), length, not reverse)
    values, masks = in_two_passes(run, presence(start), has_y)
    if type(length) is int and length > 0:
        masks[constants : constants + carries] = [
            None if r == WHOLE else m for r, m in zip(returned, masks[constants:])
        ]
    return zipped(values, masks)


@scan.def_value_batch
def _(
    values: list[Value],
    batched: list[bool],
    size: Dim,
    *,
    body: ArrayGraph,
    length: Dim,
    constants: int,
    carries: int,
    reverse: bool,
) -> tuple[list[Value], list[bool]]:
    (fixed, start, xs), (in_fixed, in_start, in_xs) = (parts(row, constants, carries) for row in (values, batched))
    in_results = scan.reach(batched, body=body, constants=constants, carries=carries)
    in_carry, in_ys = in_results[:carries], in_results[carries:]

    def step(carry: list[Value], x: list[Value]) -> tuple[list[Value], list[Value]]:
        results = vmap_graph(body, [*in_fixed, *in_carry, *in_xs], in_results, size, *fixed, *carry, *x)
        return results[:carries], results[carries:]

    rows = [move_axis(x, 0, 1) if flag else x for x, flag in zip(xs, in_xs)]
    end, ys = scan_values(step, with_batch(start, in_start, in_carry, size), rows, length, reverse)
    return [*end, *[move_axis(y, 1, 0) if flag else y for y, flag in zip(ys, in_ys)]], in_results
