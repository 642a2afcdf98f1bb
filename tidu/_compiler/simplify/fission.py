"""Splits a scan in two, so that a costly function of its carries can be computed for all trips at once, in lanes."""

from __future__ import annotations

from tidu._compiler.simplify.rewriter import Rewriter
from tidu._transforms.control.scan import parts
from tidu_rules.costs import TRANSCENDENTALS_IN_A_SMALL_STEP, estimate
from tidu_rules.facts import TRANSCENDENTAL, Structure, facts_of
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.partitions import merged, unmarked
from tidu_rules.sizes import Dim
from tidu_rules.subgraphs import subgraph

MOST_STACKED_BYTES = 16 << 20  # that a rewrite may spend on keeping values for all the trips of a loop
_FEWEST_TRIPS = 32  # for which filling vectors across trips pays


def wants_lanes(node: ArrayNode, length: Dim) -> bool:
    """Whether `node` is costly, and too small to fill a vector, in a loop with enough trips to do so."""
    facts = facts_of(node)
    if facts.structure is not Structure.ELEMENTWISE or facts.cost < TRANSCENDENTAL or not node.type.inexact:
        return False
    is_small = estimate(node.type.size) <= TRANSCENDENTALS_IN_A_SMALL_STEP
    return is_small and estimate(length) >= _FEWEST_TRIPS and estimate(length * node.type.nbytes) <= MOST_STACKED_BYTES


def _needed_by(body: ArrayGraph, id: int, following: dict[int, int]) -> set[int]:
    """The values that `id` is computed from, in this trip or, by way of the carries, in earlier ones."""
    found, pending = set(), list(body.producers[id].inputs)
    while pending:
        if (id := pending.pop()) not in found:
            found.add(id)
            node = body.producers.get(id)
            pending += (*node.inputs, *node.outputs) if node else [following[id]] if id in following else ()
    return found


def split_scan(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> list[int] | None:
    """Splits at a node that `wants_lanes` and feeds none of the carries that it needs.

    The first scan has those carries, and stacks what the second reads of them. There the node depends on no carry, so
    `loops.py` can move it out.
    """
    params = operation.params
    body, length, counts = params["body"], params["length"], (params["constants"], params["carries"])
    (fixed, carried, sliced), (constants, starts, xs) = parts(body.inputs, *counts), parts(inputs, *counts)
    following = dict(zip(carried, body.outputs))
    for node in () if body.effectful else (node for node in body.nodes if wants_lanes(node, length)):
        needed = _needed_by(body, node.outputs[0], following)
        is_early = [id in needed for id in carried]
        if node.outputs[0] in needed or not any(is_early):
            continue
        early = [id for id in carried if id in needed]
        changing = set(early)
        for each in body.nodes:
            changing.update(() if changing.isdisjoint(each.inputs) else needed.intersection(each.outputs))
        outputs = [*unmarked(body.outputs[: len(carried)], is_early), *body.outputs[len(carried) :]]
        later = [each for each in body.nodes if needed.isdisjoint(each.outputs)]
        stacked = sorted(changing.intersection([*outputs, *(id for each in later for id in each.inputs)]))
        if sum(estimate(length * body.types[id].nbytes) for id in stacked) > MOST_STACKED_BYTES:
            continue
        if any(estimate(body.types[id].size) > TRANSCENDENTALS_IN_A_SMALL_STEP for id in stacked):
            continue
        first = subgraph(body, [*fixed, *early, *sliced], [*map(following.__getitem__, early), *stacked])
        second = subgraph(body, [*fixed, *unmarked(carried, is_early), *sliced, *stacked], outputs)
        operands = (*constants, *[x for x, flag in zip(starts, is_early) if flag], *xs)
        ends = r.emit_all(operation.with_params(body=first, carries=len(early)), operands)
        operands = (*constants, *unmarked(starts, is_early), *xs, *ends[len(early) :])
        rest = r.emit_all(operation.with_params(body=second, carries=len(carried) - len(early)), operands)
        return merged(ends, rest, [*is_early, *[False] * (len(body.outputs) - len(carried))])
    return None
