"""The builder of reverse mode: a list of derivatives, each with the values that it needs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidu._tracing.array.operands import zeros
from tidu._tracing.record.fragments import CompiledFragment
from tidu._tracing.record.tidy import is_all_true
from tidu._tracing.record.tracer import Tracer
from tidu.ad._anchors import anchored
from tidu.ad._derivative import Derivative, Pullback
from tidu.ad._differentiator import ActiveValue, Differentiator
from tidu.ad._masks import Mask, either, has_nan
from tidu.ad._transposition import MASKED, WHOLE, ZERO
from tidu.ad._unknown_slopes import UnknownSlope, require_known, unknown_among
from tidu.ad._unmasked import sweep_without_masks
from tidu_rules.builder import apply
from tidu_rules.partitions import presence
from tidu_rules.primitives.arithmetic import add
from tidu_rules.roles import ADJOINT
from tidu_rules.scope import SCOPE, current_source
from tidu_rules.source import Source
from tidu_rules.values import PrimitiveValue, Value, type_of

_ADD = add.bind()
_ONE_WHOLE, _ONE_MASKED = (WHOLE,), (MASKED,)
# The first slot of a derivative's outputs, the values that it saved, the slots of its inputs, and the user's line.
Entry: TypeAlias = tuple[int, Sequence[Value], Sequence[int], Source | None]
_Left: TypeAlias = tuple[Derivative, int, Sequence[Value], Sequence[int], Source | None]  # one, with its derivative


class Tape(Differentiator):
    """Each active value has a numbered slot, for its tangent or cotangent. `None` is zero throughout."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._entries: list[Entry] = []
        # By the first slot of their entries. The garbage collector stops visiting a tuple of numbers and arrays, but
        # not one that also holds a derivative, and on a long tape those visits would take a fifth of the time.
        self._derivatives: dict[int, Derivative] = {}
        self._inputs: list[int] = []
        self._outputs: list[int | None] = []
        self._slots = 0
        self._is_repeatable = True  # whether every derivative is

    def add_input(self, value: Value) -> ActiveValue:
        slot = self._slots
        self._slots = slot + 1
        self._inputs.append(slot)
        self.first_input = self.first_input or (value, slot)
        return ActiveValue(self, type_of(value), value, slot)

    def finish(self, outputs: Sequence[Value]) -> list[Value]:
        """Marks the outputs, and returns their values."""
        self._outputs, values = [], []
        for x in outputs:
            slot, value = (x.link, x.value) if self.owns(x) else (None, x)
            self._outputs.append(slot)
            values.append(value)
        if self.has_unknown_slopes:
            self._drop_unknown_slopes()
        return values

    def _drop_unknown_slopes(self) -> None:
        """A shortcut makes its entry without looking at the links."""
        unknown: dict[Any, UnknownSlope] = {}
        entries, self._entries = self._entries, []
        for entry in entries:
            first, _, links, _ = entry
            derivative = self._derivatives[first]
            if slope := unknown_among([unknown.get(link, link) for link in links], derivative.has_linear_effect):
                unknown |= dict.fromkeys(range(first, first + len(derivative.active_outputs)), slope)
            else:
                self._entries.append(entry)
        require_known(unknown.get(slot, slot) for slot in self._outputs)

    def link(self, derivative: Derivative, saved: tuple[Value, ...], links: list[int]) -> range:
        # No call stands between reading the count and raising it, so the GIL keeps other threads from these slots.
        count, first = len(derivative.active_outputs), self._slots
        self._slots = first + count
        self._derivatives[first] = derivative
        if not derivative.is_repeatable:
            self._is_repeatable = False
        self._entries.append((first, saved, tuple(links), None if self.plain else current_source()))
        return range(first, first + count)

    def call(self, callee: CompiledFragment, operands: Sequence[Value]) -> Sequence[Value]:
        active = tuple(map(self.owns, operands))
        derivative = callee.derived(("grad", *active), lambda: Derivative.of_compiled(callee, active))
        if derivative is None or derivative.primal is None:
            return super().call(callee, operands)
        values, links = list(map(self.primal, operands)), [x.link for x in operands if self.owns(x)]
        results = derivative.primal.traced(*values)
        return self._linked(derivative, (*values, *results), results[: len(derivative.types)], links)

    def push_forward(self, tangents: Sequence[Any]) -> list[Value | None]:
        """The tangents of the outputs, given one for every input."""
        values = dict(zip(self._inputs, tangents, strict=True))
        with _Walk("linearize") as walk:
            for first, saved, inputs, source in self._entries:
                walk.scope.source, derivative = source or walk.ambient, self._derivatives[first]
                values.update(enumerate(derivative.forward.traced(*saved, *[values[slot] for slot in inputs]), first))
        return [None if slot is None else values[slot] for slot in self._outputs]

    @np.errstate(all="ignore")
    def pull_back(self, cotangents: Sequence[Value | None], consume: bool = False) -> list[Value | None]:
        """The cotangents of the inputs. With `consume`, what the tape holds may be freed as the pass goes."""
        plain = self.plain and SCOPE.get() is None
        add = operator.add if plain else lambda a, b: apply(_ADD, (a, b))[0]
        totals: list[Any] = [None] * self._slots
        for slot, cotangent in zip(self._outputs, cotangents, strict=True):
            if slot is not None and cotangent is not None:
                totals[slot] = cotangent if totals[slot] is None else add(totals[slot], cotangent)
        if plain and self._is_repeatable:
            results = sweep_without_masks(self._entries, self._derivatives, totals.copy(), self._inputs)
            if results is not None:
                return results
        masks: list[Any] = [None] * self._slots
        entries = self._sweep(totals, masks, plain, consume)
        if first := next(entries, None):
            self._walk_back(chain([first], entries), totals, masks, plain, add)
        return list(map(totals.__getitem__, self._inputs))

    def _sweep(self, totals: list[Any], masks: list[Any], plain: bool, consume: bool) -> Iterator[_Left]:
        """Goes back over the tape. It serves slices and whole cotangents of built-ins itself, and yields the rest."""
        owned: set[int] = set()
        derivatives = self._derivatives if consume else self._derivatives.copy()
        entries = self._entries if consume else self._entries.copy()
        while entries:
            slot, saved, inputs, source = entries.pop()
            derivative = derivatives.pop(slot)
            if plain and derivative.index:
                if totals[slot] is not None:
                    self._add_slice(derivative, slot, inputs[0], totals, masks, owned)
            elif not (plain and derivative.is_bare and masks[slot] is None):
                yield derivative, slot, saved, inputs, source
            elif totals[slot] is not None:
                derivative.add_pullback(totals[slot], saved, inputs, totals)
                totals[slot] = None
                for target in inputs:
                    masks[target] = None

    def _add_slice(
        self, derivative: Derivative, slot: int, target: int, totals: list[Any], masks: list[Any], owned: set[int]
    ) -> None:
        """Adds a slice's cotangent in place, so that it costs what the slice does and not what the whole array does.

        That is safe for the totals that are `owned`: this pass made them, and nothing else holds them.
        """
        cotangent, mask, total = totals[slot], masks[slot], totals[target]
        totals[slot] = masks[slot] = None
        if target in owned:
            total[derivative.index] += cotangent
        else:
            derivative.add_pullback(cotangent, (), (target,), totals)
            owned.add(target)
        if target >= len(self._inputs):  # inputs have the first slots, and nothing reads their masks
            states, in_use = (_ONE_WHOLE, ()) if mask is None else (_ONE_MASKED, (mask,))
            (rule,) = (derivative.pullbacks.get(states) or derivative.pullback(states)).mask_rules
            masks[target] = _mask_of_sum(total, masks[target], rule, (), in_use)

    def _walk_back(self, entries: Iterable[_Left], totals: list[Any], masks: list[Any], plain: bool, add: Any) -> None:
        """The entries that need more than `_sweep` does: masks, a user's rule, or a transform further out."""
        states: Any
        in_use: Any
        with _Walk("the backward pass") as walk:
            for derivative, first, saved, inputs, source in entries:
                if derivative.is_simple:
                    if totals[first] is None:
                        continue
                    incoming, mask = (totals[first],), masks[first]
                    states, in_use = (_ONE_WHOLE, ()) if mask is None else (_ONE_MASKED, (mask,))
                    totals[first] = masks[first] = None
                else:
                    states, incoming, in_use = self._take(derivative, first, totals, masks)
                    if not incoming:
                        continue
                if not plain:
                    walk.scope.source, walk.scope.role = source or walk.ambient, ADJOINT
                pullback = derivative.pullbacks.get(states) or derivative.pullback(states)
                fragment, captured, targets, reads_masks, mask_rules, with_masks = pullback
                if with_masks and walk.scope.staging:
                    results, mask_rules = _with_masks(derivative, states, [*saved, *incoming], in_use)
                elif reads_masks:
                    results = self._masked(derivative, states, saved, incoming, in_use, plain)
                else:
                    run = fragment.plain if plain and not captured else self._runner(pullback, plain)
                    results = run(*saved, *incoming)
                for target, result, rule in zip(targets, results, mask_rules):
                    slot = inputs[target]
                    total = totals[slot]
                    totals[slot] = result if total is None else add(total, result)
                    masks[slot] = _mask_of_sum(total, masks[slot], rule, saved, in_use)

    def _take(self, derivative: Derivative, first: int, totals: list[Any], masks: list[Any]) -> tuple[Any, Any, Any]:
        """Removes the cotangents of an entry's outputs. Gives their states, the nonzero ones, and their masks."""
        slots = slice(first, first + len(derivative.active_outputs))
        values, in_use = totals[slots], masks[slots]
        totals[slots] = masks[slots] = [None] * len(values)
        if derivative.has_linear_effect:  # other processes wait for it, whatever the cotangent is here
            if not any(presence(values)):
                values[-1] = zeros(derivative.types[derivative.active_outputs[-1]])
            values = [None if value is None else anchored(value, self) for value in values]
        states = tuple(ZERO if v is None else WHOLE if m is None else MASKED for v, m in zip(values, in_use))
        return states, [value for value in values if value is not None], [mask for mask in in_use if mask is not None]

    def _runner(self, pullback: Pullback, plain: bool) -> Callable[..., Sequence[Value]]:
        if not pullback.captured:
            return pullback.fragment.plain if plain else pullback.fragment.traced
        captured = [self.primal(value) for value in pullback.captured]
        return lambda *values: pullback.fragment.traced(*captured, *values)

    def _masked(
        self,
        derivative: Derivative,
        states: Any,
        saved: Sequence[Value],
        incoming: Sequence[Value],
        in_use: Sequence[Mask],
        plain: bool,
    ) -> Sequence[Value]:
        """Runs a pullback that its masks can change: by turning 0 * inf and 0 * NaN into 0, and in no other way."""
        plain = plain and not derivative.has_linear_effect  # which must not run twice
        whole = derivative.pullback(_ONE_WHOLE if states is _ONE_MASKED else tuple(min(s, WHOLE) for s in states))
        if plain:
            results = self._runner(whole, plain)(*saved, *incoming)
            if not any(map(has_nan, results)):
                return results
        masks = [mask.value() for mask in in_use]
        if all(not isinstance(mask, PrimitiveValue) and mask.all() for mask in masks):
            return results if plain else self._runner(whole, plain)(*saved, *incoming)
        derivative.has_needed_masks |= plain
        return self._runner(derivative.pullback(states), plain)(*saved, *incoming, *masks)


def _mask_of_sum(total: Any, mask: Any, rule: Any, saved: Sequence[Value], in_use: Sequence[Mask]) -> Mask | None:
    """Of `total`, which has `mask`, plus a term whose mask `rule` gives. `None` if nothing in the sum is discarded."""
    if rule is None or (total is not None and mask is None):
        return None
    own = in_use[0] if rule.is_first_mask else Mask(rule, [saved[i] for i in rule.reads], in_use)
    return own if total is None else either(mask, own)


class _Walk(Tracer):
    """The scope of one pass over a tape. It has no values of its own."""

    def __enter__(self) -> _Walk:
        super().__enter__()
        self.scope: Any = SCOPE.get()
        self.ambient = self.scope.source if self.scope else None
        return self

    def __exit__(self, *details: Any) -> None:
        del self.scope  # which refers back to this
        super().__exit__(*details)


class _KnownMask(NamedTuple):
    """Stands in for the rule of a mask that has been computed."""

    mask: Value
    reads: Sequence[int] = ()
    is_first_mask: bool = False

    def __call__(self, *masks: Value) -> Sequence[Value]:
        return [self.mask]


def _with_masks(derivative: Derivative, states: Any, values: list[Value], in_use: Sequence[Mask]) -> tuple[Any, Any]:
    """The results of a pullback, and stand-ins for its rules."""
    masks = [mask.value() for mask in in_use]
    whole = derivative.pullback(tuple(min(state, WHOLE) for state in states))
    pullback, masks = (whole, []) if all(map(is_all_true, masks)) else (derivative.pullback(states), masks)
    results = (pullback.with_masks() if pullback.with_masks else pullback.fragment).traced(*values, *masks)
    found = iter(results[len(pullback.targets) :])
    return results[: len(pullback.targets)], [rule and _KnownMask(next(found)) for rule in pullback.mask_rules]


def linearize_values(
    name: str, function: Callable[..., Sequence[Value]], primals: Sequence[Value]
) -> tuple[list[Value], Tape]:
    """The outputs of `function`, which takes and returns values, and its tape."""
    with Tape(name) as tape:
        return tape.finish(function(*[tape.add_input(value) for value in primals])), tape
