"""Runs operations on plain values, and tags each NaN of a result with the operation that first made it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from tidu._tracing.record.replay import as_python
from tidu._transforms.control.sweeps import Sweep
from tidu._transforms.diagnosis.tags import NOT_NAN, TAG_BITS, UNTAGGED, has_nan, read_tags, with_tags
from tidu_rules.built_in import Elementwise
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.primitive import Params, Primitive
from tidu_rules.source import Source
from tidu_rules.values import Plain

# Telling origins apart costs one more run of an operation for each.
_MOST_ORIGINS_TOLD_APART = 8


@dataclass(frozen=True)
class NanReport:
    """Where a NaN was made. For an elementwise operation, `operands` holds the entries that gave it.

    `operation` is `None` if the NaN was in the data, or was made by code that is not traced.
    """

    source: str
    phase: Literal["forward", "backward"]
    operation: str | None
    operands: tuple[Any, ...] = field(compare=False)
    code: str = field(repr=False)

    def __str__(self) -> str:
        if self.operation is None:
            what = "NaN came in with an argument or a constant"
        else:
            shown = ", ".join(np.array2string(np.asarray(x), threshold=12, separator=", ") for x in self.operands)
            what = f"{self.operation}({shown}) made NaN in the {self.phase} pass"
        return f"{what}.\n  {self.source}   {self.code}".rstrip()


def report(source: Source | None, operation: str | None = None, operands: Sequence[Any] = ()) -> NanReport:
    if source is None:
        return NanReport("<unknown>", "forward", operation, tuple(operands), "")
    return NanReport(str(source), "backward" if source.backward else "forward", operation, tuple(operands), source.text)


class Origins:
    """The NaNs made so far. The one with tag `n` has the report at `n - 1`, so a smaller tag is an earlier one."""

    def __init__(self) -> None:
        self.reports: list[NanReport] = []

    def _new_tag(self, origin: NanReport) -> int:
        if len(self.reports) + 1 >= 1 << TAG_BITS:
            return UNTAGGED
        self.reports.append(origin)
        return len(self.reports)

    def from_outside(self, value: Plain, source: Source | None) -> Plain:
        """`value`, with a tag on the NaNs that have none of ours."""
        if not has_nan(value):
            return value
        tags = read_tags(value)
        foreign = (tags == UNTAGGED) | (tags > len(self.reports))
        return with_tags(value, np.where(foreign, self._new_tag(report(source)), tags)) if foreign.any() else value

    def evaluate(self, operation: Operation, operands: Sequence[Plain], source: Source | None) -> Sequence[Plain]:
        if isinstance(operation.primitive, Sweep):
            return as_python(self._watched(operation.primitive.meaning(**operation.params), source))(*operands)
        if operation.graphs:
            return operation.with_graphs(lambda graph: self._watched(graph, source)).evaluate(operands)
        results = operation.evaluate(operands)
        if not any(map(has_nan, results)):
            return results
        if not operands:
            return [self.from_outside(result, source) for result in results]
        tags = self._inherited(operation, [self.from_outside(x, source) for x in operands], results)
        for position, result_tags in enumerate(tags):
            if (new := result_tags == UNTAGGED).any():
                shown = operands
                if isinstance(operation.primitive, Elementwise):
                    shown = [np.broadcast_to(x, new.shape)[np.unravel_index(np.argmax(new), new.shape)] for x in shown]
                tags[position] = np.where(new, self._new_tag(report(source, operation.name, shown)), result_tags)
        return [with_tags(result, t) if has_nan(result) else result for result, t in zip(results, tags)]

    def _inherited(self, operation: Operation, operands: list[Plain], results: Sequence[Plain]) -> list[np.ndarray]:
        """For each NaN of the results, the earliest tag among the operands' that causes it, or else `UNTAGGED`."""
        given = list(map(read_tags, operands))
        origins = sorted({int(tag) for tags in given for tag in np.unique(tags)} - {NOT_NAN})
        found = [np.where(np.isnan(result), UNTAGGED, NOT_NAN) for result in results]

        def nans_keeping(kept: Sequence[int]) -> list[np.ndarray]:
            healed = [
                np.where((t == NOT_NAN) | np.isin(t, kept), x, x.dtype.type(1))[()] for x, t in zip(operands, given)
            ]
            return list(map(np.isnan, operation.evaluate(healed)))

        if not origins:
            return found
        earliest = [np.where(tags == UNTAGGED, origins[0], tags) for tags in found]
        if operation.effectful:
            return earliest
        limit = _MOST_ORIGINS_TOLD_APART
        groups = [*([origin] for origin in origins[:limit]), *([origins] if len(origins) > limit else [])]
        try:
            anyway = nans_keeping([])
            for group in groups:
                triples = zip(found, nans_keeping(group), anyway)
                blamed = group[0] if len(group) == 1 else origins[limit]
                found = [np.where((t == UNTAGGED) & nans & ~made_here, blamed, t) for t, nans, made_here in triples]
        except Exception:  # the healed operands may lie outside the operation's domain
            return earliest
        return [np.where((t == UNTAGGED) & ~made_here, origins[0], t) for t, made_here in zip(found, anyway)]

    def _watched(self, graph: ArrayGraph, outer: Source | None) -> ArrayGraph:
        """The body of a loop or a branch, with each of its nodes run through `evaluate`."""
        nodes = []
        for node in graph.nodes:
            source = node.source or outer
            source = source._replace(backward=True) if source and outer and outer.backward else source
            watcher = _watch_effect if node.operation.effectful else _watch
            nodes.append(node._replace(operation=watcher.bind(origins=self, operation=node.operation, source=source)))
        return dataclasses.replace(graph, nodes=tuple(nodes))


class _Watch(Primitive):
    def __init__(self, effectful: bool) -> None:
        super().__init__("watch", self._run, lambda *types, operation, **_: operation.result_types(types), effectful)

    def _run(self, *operands: Plain, origins: Origins, operation: Operation, source: Source | None) -> Any:
        return tuple(origins.evaluate(operation, operands, source))

    def _kernel(self, params: Params) -> Any:
        return lambda *operands: self._run(*operands, **params)


_watch, _watch_effect = _Watch(effectful=False), _Watch(effectful=True)
