"""Where a plan's time goes."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tidu._backends.compiled import Compiled, PlannedKernel
from tidu._compiler.explain import phrases
from tidu._compiler.explain.plans import NUMBER, PLACE, place_column
from tidu._compiler.explain.report import Column, Report, Table
from tidu_rules.source import Source

if TYPE_CHECKING:
    from rich.console import RenderableType

_TIMED_RUNS = 3


@dataclass(frozen=True, repr=False)
class Profile:
    """`seconds[i]` is the time of one call in `kernels[i]`, summed over its trips and over the threads in a loop.

    >>> import numpy as np, tidu
    >>> profile = tidu.jit(np.tanh).plan(np.ones(500)).profile(np.ones(500))
    >>> [kernel.name for kernel in profile.kernels], len(profile.seconds)
    (['loop'], 1)
    """

    kernels: tuple[PlannedKernel, ...]
    seconds: tuple[float, ...]

    @property
    def total(self) -> float:
        return sum(self.seconds)

    @property
    def lines(self) -> dict[Source | None, float]:
        """Seconds by source line, the longest first. A kernel's operations share its time equally."""
        totals: dict[Source | None, float] = defaultdict(float)
        for kernel, seconds in zip(self.kernels, self.seconds):
            sources = [node.source for node in kernel.nodes] or [None]
            for source in sources:
                totals[source] += seconds / len(sources)
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def __repr__(self) -> str:
        return f"<profile of {phrases.counted(len(self.kernels), 'kernel')}, {phrases.duration(self.total)}>"

    def __str__(self) -> str:
        return str(self._report())

    def __rich__(self) -> RenderableType:
        return self._report().__rich__()

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()

    def _report(self) -> Report:
        total, timing = self.total, [Column("time", is_number=True), Column("share", is_number=True)]

        def share(seconds: float) -> tuple[str, str]:
            return phrases.duration(seconds), f"{seconds / total if total else 0:.0%}"

        file = phrases.only_file(self.kernels)
        slowest_first = sorted(enumerate(zip(self.kernels, self.seconds)), key=lambda item: -item[1][1])
        by_kernel = [
            (*share(seconds), str(number), phrases.work(kernel), phrases.places(kernel.sources, file))
            for number, (kernel, seconds) in slowest_first
        ]
        lines = self.lines
        by_line = [
            (*share(seconds), *((phrases.places([source], file), source.text) if source else ("no line", "")))
            for source, seconds in lines.items()
        ]
        note = phrases.PRIME_NOTE if any(source and source.backward for source in lines) else ""
        tables = [
            Table("By kernel", [*timing, NUMBER, Column("kernel", wraps=True), place_column(file)], by_kernel),
            Table("By line", [*timing, Column("line", tone=PLACE.tone), Column("text", wraps=True)], by_line, note),
        ]
        summary = f"{phrases.duration(total)} in {phrases.counted(len(self.kernels), 'kernel')}"
        return Report(f"Profile of {file}" if file else "Profile", summary, tables)


def measure(compiled: Compiled, arrays: Sequence[Any], effectful: bool) -> Profile:
    """The median of a few runs after a first that warms up. What has effects is run just once."""
    first = compiled.profile(*arrays)
    runs = [first] if effectful else [compiled.profile(*arrays) for _ in range(_TIMED_RUNS)]
    return Profile(tuple(compiled.kernels), tuple(map(statistics.median, zip(*runs))))
