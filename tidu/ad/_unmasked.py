"""The backward pass without masks, which is all that most gradients need.

A mask only ever turns a NaN into a number, and a pullback is linear, so it passes on any NaN that matters. If this
pass ends without one, the masks would have changed nothing. Otherwise the tape is walked again with them, so this is
only for built-ins' pullbacks, which have no effects.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tidu._tracing.record.quick_kernels import quick_kernels
from tidu._tracing.record.replay import as_statements, listed
from tidu.ad._masks import has_nan
from tidu_rules.operation import ArrayGraph

if TYPE_CHECKING:
    from tidu.ad._derivative import Derivative
    from tidu.ad._tape import Entry

# Takes an entry's cotangent, its saved values and the slots of its inputs, and adds to the totals in those slots.
AddPullback: TypeAlias = Callable[[Any, Sequence[Any], Sequence[int], list[Any]], None]


def sweep_without_masks(
    entries: Sequence[Entry], derivatives: Mapping[int, Derivative], totals: list[Any], wanted: Sequence[int]
) -> list[Any] | None:
    """The totals in the slots that are `wanted`, or `None` if the masks are needed after all.

    A slice's cotangent is added in place where the total is `owned`: this pass made it, and nothing else holds it.
    """
    owned, has_discarded = set(), False
    for slot, saved, inputs, _ in reversed(entries):
        if (cotangent := totals[slot]) is None:
            continue
        totals[slot], derivative = None, derivatives[slot]
        if derivative.is_bare:
            derivative.add_pullback(cotangent, saved, inputs, totals)
        elif derivative.index and inputs[0] in owned:
            totals[inputs[0]][derivative.index] += cotangent
        else:
            derivative.add_pullback(cotangent, saved, inputs, totals)
            has_discarded = True
            if derivative.index:
                owned.add(inputs[0])
        if has_discarded and derivative.has_needed_masks and _has_nan_among(totals, inputs):
            return None
    return None if has_discarded and _has_nan_among(totals, wanted) else list(map(totals.__getitem__, wanted))


def _has_nan_among(totals: list[Any], slots: Sequence[int]) -> bool:
    return any(map(has_nan, map(totals.__getitem__, slots)))


def written_out(pullback: ArrayGraph, targets: Sequence[int]) -> AddPullback:
    """A loop over the `targets`, which are positions among the inputs, would cost as much as a small kernel."""
    code = as_statements(pullback, quick_kernels(pullback))
    *saved, cotangent = code.inputs
    body = [f"[{listed(saved)}] = saved", *code.lines]
    for target, result in zip(targets, code.outputs):
        body.append(f"total = totals[slot := inputs[{target}]]")
        body.append(f"totals[slot] = {result} if total is None else total + {result}")
    return code.defined([cotangent, "saved", "inputs", "totals"], body)
