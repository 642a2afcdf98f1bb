"""The derivatives and the batching of `scan`."""

from __future__ import annotations

from itertools import compress
from typing import Any

from tidu._transforms.batcher import move_axis, one_by_one, vmap_graph, with_batch
from tidu._transforms.control.control import writes_entries
from tidu._transforms.control.residuals import trip_residuals
from tidu._transforms.control.scan import apply_scan, parts, scan, scan_values
from tidu._transforms.control.sweeps import in_sweeps_if_ragged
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
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import halves, merged, presence, unmarked
from tidu_rules.sizes import Dim
from tidu_rules.subgraphs import live_in_loop, nodes_within, reached_in_loop, used_inputs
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
@in_sweeps_if_ragged(scan)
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
    transient = [0 <= i - constants < carries or builder.is_transient(x) for i, x in enumerate(values)]
    flows = flows_of(body, linear, linear_results, builder.separation, transient)
    fixed_ids, carry_ids, x_ids = parts(flows.graph.inputs, constants, carries)
    y_ids = unmarked(flows.graph.outputs[carries:], linear_results[carries:])
    kept = [id for id in trip_residuals(flows, transient, constants, carries, length, y_ids) if id not in x_ids]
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


scan.def_accumulated(lambda count, *, constants, **_: [position < constants for position in range(count)])


@scan.def_pull_back
def _(
    residuals: list[Any],
    totals: Cotangents,
    cotangents: Cotangents,
    *,
    body: ArrayGraph,
    length: Dim,
    constants: int,
    carries: int,
    reverse: bool,
) -> list[Cotangent | None]:
    """A loop the other way round. A constant's cotangent is one more carry, to which each step adds its terms."""
    (fixed, _, xs), count = parts(residuals, constants, carries), constants + carries
    linear = [x is None or 0 <= i - constants < carries for i, x in enumerate(residuals)]
    transposed, others = Transposition(body, linear), len(residuals) - constants
    start, ys = [*totals[:constants], *cotangents[:carries]], cotangents[carries:]

    # A cotangent that starts at zero is in use in part, if anything comes to it at all.
    needed, live = live_in_loop(body, presence(cotangents), constants, carries)
    reached = [*[a and b for a, b in zip(linear[:constants], used_inputs(needed))], *live[:carries]]
    states = [state_of(c) if c or not flag else MASKED for c, flag in zip(start, reached)]
    while True:
        given = [*states[:constants], *[ZERO] * others], [*states[constants:], *map(state_of, ys)]
        returned = transposed.states(*given)[:count]
        if states == (joined := list(map(common_state, states, returned))):
            break
        states = joined
    # One that is used whole or not at all, as a carry whose last value is dropped, needs just one flag for a mask.
    types = body.input_types[:count]
    mask_shapes = [t.shape if MASKED in (state_of(c), r) else () for c, r, t in zip(start, returned, types)]

    def packed(carry: Cotangents) -> list[Any]:
        values = [None if s == ZERO else value_or_zeros(c, t) for c, s, t in zip(carry, states, types)]
        return values + [mask_of(c, shape) if s == MASKED else None for c, s, shape in zip(carry, states, mask_shapes)]

    def step(state: list[Any], x: list[Any]) -> tuple[list[Any], list[Any]]:
        carry, rows = zipped(*halves(state)), zipped(*halves(x[len(xs) :]))
        sums, later = [*carry[:constants], *[None] * others], [*carry[constants:], *rows]
        results = transposed([*fixed, *[None] * carries, *x[: len(xs)]], sums, later)
        return packed(results[:count]), unzipped(results[count:])

    (end, end_masks), to_xs = map(halves, scan_values(step, packed(start), [*xs, *unzipped(ys)], length, not reverse))
    if type(length) is int and length > 0:
        end_masks = [None if state == WHOLE else mask for state, mask in zip(returned, end_masks)]
    return [*zipped(end, end_masks), *zipped(*to_xs)]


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
    operation = scan.bind(body=body, length=length, constants=constants, carries=carries, reverse=reverse)
    # Where examples went different ways, each write would become a choice between whole arrays.
    inner = [node.operation for node in nodes_within(operation) if node.operation.primitive is not scan]
    if size != 0 and any(map(writes_entries, inner)):
        return one_by_one(operation, values, batched, size)
    (fixed, start, xs), (in_fixed, in_start, in_xs) = (parts(row, constants, carries) for row in (values, batched))
    in_results = scan.reach(batched, body=body, constants=constants, carries=carries)
    in_carry, in_ys = in_results[:carries], in_results[carries:]

    def step(carry: list[Value], x: list[Value]) -> tuple[list[Value], list[Value]]:
        results = vmap_graph(body, [*in_fixed, *in_carry, *in_xs], in_results, size, *fixed, *carry, *x)
        return results[:carries], results[carries:]

    rows = [move_axis(x, 0, 1) if flag else x for x, flag in zip(xs, in_xs)]
    end, ys = scan_values(step, with_batch(start, in_start, in_carry, size), rows, length, reverse)
    return [*end, *[move_axis(y, 1, 0) if flag else y for y, flag in zip(ys, in_ys)]], in_results
