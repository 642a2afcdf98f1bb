"""The derivatives and the batching of `switch`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from tidu._tracing.array.operands import as_value, as_values, zeros
from tidu._tracing.array.traced_array import TracedArray, as_arrays
from tidu._transforms.batcher import each_example, vmap_graph
from tidu._transforms.control.residuals import Halves
from tidu._transforms.control.scan import scan
from tidu._transforms.control.sweeps import in_sweeps_if_ragged
from tidu._transforms.control.switch import Branches, switch, switch_values
from tidu.ad._flows import flows_of, has_primal_effect
from tidu.ad._forward import jvp_graph
from tidu.ad._rule_builder import RuleBuilder, Separation
from tidu.ad._transpose import Cotangent
from tidu.ad._transposition import MASKED, Cotangents, Transposition, common_state, mask_of, state_of, unzipped, zipped
from tidu_rules.facts import facts_of
from tidu_rules.operation import ArrayGraph
from tidu_rules.partitions import halves, merged, spread, unmarked
from tidu_rules.sizes import Dim
from tidu_rules.subgraphs import nodes_within, reached_outputs, with_outputs
from tidu_rules.values import Value


@switch.def_forward
def _(values: list[Value], tangents: list[Any], *, branches: Branches) -> tuple[list[Value], list[Any]]:
    functions = [partial(jvp_graph, branch) for branch in branches]
    return halves(switch_values(values[0], functions, [*values[1:], *tangents[1:]]))


switch.def_accumulated(lambda count, **_: [True] * count)
switch.def_ragged(lambda operation: any(node.operation.primitive is scan for node in nodes_within(operation)))


@switch.def_separation
@in_sweeps_if_ragged(switch)
def _(builder: RuleBuilder, values: list[Value], linear: list[bool], *, branches: Branches) -> list[Value] | None:
    """The primal half returns the residuals of every branch, with zeros for those that did not run."""
    (index, *operands), linear_results, linear = values, switch.reach(linear, branches=branches), linear[1:]
    if all(linear_results) and not any(has_primal_effect(branch, linear) for branch in branches):
        return None
    transient = list(map(builder.is_transient, operands))
    flows = [flows_of(branch, linear, linear_results, builder.separation, transient) for branch in branches]
    is_taped = builder.separation is Separation.TAPED
    parts = [Halves(each, transient, lambda type: is_taped and type.ndim > 0) for each in flows]
    owners = [number for number, part in enumerate(parts) for _ in range(part.count)]  # the branch of each residual
    count = linear_results.count(False)

    def primal_half(number: int, *given: Value) -> list[Any]:
        results = parts[number].primal(*given)
        return [*results[:count], *spread(results[count:], [owner == number for owner in owners])]

    def linear_half(number: int, *given: Value) -> list[Value]:
        own = compress(given[len(operands) :], [owner == number for owner in owners])
        return parts[number].linear(*given[: len(operands)], *own)

    numbers = range(len(branches))
    primal = switch_values(index, [partial(primal_half, n) for n in numbers], unmarked(operands, linear))
    tangents = switch_values(index, [partial(linear_half, n) for n in numbers], [*operands, *primal[count:]])
    return merged(tangents, primal, linear_results)


@switch.def_pull_back
def _(
    residuals: list[Any], totals: Cotangents, cotangents: Cotangents, *, branches: Branches
) -> list[Cotangent | None]:
    """An operand that the branch taken does not use is masked, like the other side of a `where`."""
    (index, *residuals), totals, count = residuals, totals[1:], len(residuals) - 1
    transposed = [Transposition(branch, [x is None for x in residuals]) for branch in branches]
    columns = list(zip(*[each.states([*map(state_of, totals)], [*map(state_of, cotangents)]) for each in transposed]))
    shapes = [type.shape for type in branches[0].input_types]

    def backward(transposition: Transposition, *given: Any) -> list[Any]:
        incoming = zipped(*halves(given[count:]))
        results = transposition(given[:count], incoming[:count], incoming[count:])
        masks = [
            mask_of(result, shape if MASKED in states else ()) if common_state(*states) == MASKED else None
            for result, shape, states in zip(results, shapes, columns)
        ]
        return [*[result and result.value for result in results], *masks]

    operands = [*residuals, *unzipped([*totals, *cotangents])]
    return [None, *zipped(*halves(switch_values(index, [partial(backward, each) for each in transposed], operands)))]


@switch.def_value_batch
def _(values: list[Value], batched: list[bool], size: Dim, *, branches: Branches) -> tuple[list[Value], list[bool]]:
    (index, *operands), in_results = values, switch.reach(batched, branches=branches)
    if not batched[0]:
        functions = [partial(vmap_graph, branch, batched[1:], in_results, size) for branch in branches]
        return switch_values(index, functions, operands), in_results
    if size == 0 or any(branch.effectful for branch in branches):
        return each_example(switch.bind(branches=branches), values, batched, size), in_results
    picked = np.minimum(np.maximum(TracedArray(index), 0), len(branches) - 1)
    results: list[Any] = []
    for number, branch in enumerate(branches):
        taken = picked == number
        own = as_arrays(_run_where(taken, branch, operands, batched[1:]))
        results = [_select(taken, *pair) for pair in zip(own, results)] if number else own
    return as_values(results), in_results


def _select(taken: Any, yes: Any, no: Any) -> Any:
    return np.where(np.reshape(taken, (*taken.shape, *[1] * (yes.ndim - 1))), yes, no)


def _run_where(taken: Any, branch: ArrayGraph, operands: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
    """The results of `branch` for the whole batch, of which only those of the examples that have `taken` it count.

    The others are handed the operands of an example that has, so they compute nothing that a loop would not.
    """
    size = taken.shape[0]

    def run(graph: ArrayGraph, *given: Value) -> list[Value]:
        return vmap_graph(graph, batched, [True] * len(graph.outputs), size, *given)

    if all(facts_of(node).harmless for node in branch.nodes):
        return run(branch, *operands)
    # Constant results stay outside the guard, where a zero tangent can be seen to be zero.
    varies = reached_outputs(branch, [True] * len(operands))
    guarded, constant = with_outputs(branch, varies), with_outputs(branch, [not flag for flag in varies])

    def with_stand_ins(flags: Value, *given: Value) -> list[Value]:
        taken = TracedArray(flags)
        first = np.argmax(taken)
        safe = [_select(taken, x, x[first]) if flag else x for x, flag in zip(as_arrays(given), batched)]
        return run(guarded, *as_values(safe))

    def untaken(*_: Value) -> list[Value]:
        return [zeros(type.with_shape((size, *type.shape))) for type in guarded.output_types]

    anyone = as_value(np.any(taken).astype(np.int64))
    results = switch_values(anyone, [untaken, with_stand_ins], [as_value(taken), *operands])
    return merged(results, run(constant, *operands), varies)
