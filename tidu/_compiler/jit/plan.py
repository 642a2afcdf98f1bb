"""A compiled function, with every stage that led to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tidu._backends.backend import Backend
from tidu._backends.compiled import Compiled, PlannedKernel
from tidu._backends.coverage import Numerics
from tidu._backends.threads import thread_count
from tidu_rules.operation import ArrayGraph
from tidu_rules.source import Source

if TYPE_CHECKING:
    from rich.console import RenderableType

    from tidu._compiler.elect import Choice
    from tidu._compiler.explain.profile import Profile
    from tidu._compiler.explain.report import Report
    from tidu._compiler.recognise import PatternMatch


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """`graph` is what was recorded and `lowered` the same, node for node. `core` is that inlined and simplified, and
    `elected` has the winning `patterns` in it. It prints as text, through rich, and as HTML in a notebook.

    >>> import numpy as np, tidu
    >>> plan = tidu.jit(lambda x: np.sum(np.exp(x))).plan(np.ones(100))
    >>> [[node.operation.name for node in kernel.nodes] for kernel in plan.kernels]
    [['exp', 'reduce_sum']]
    """

    graph: ArrayGraph
    lowered: ArrayGraph
    core: ArrayGraph
    elected: ArrayGraph
    candidates: Sequence[PatternMatch]
    patterns: Sequence[PatternMatch]
    choices: Sequence[Choice]
    numerics: Numerics
    backend: Backend
    _compiled: Compiled
    _most_threads: int = field(default_factory=thread_count)
    # From a call's positional and keyword arguments to the graph's inputs.
    _flatten: Callable[[tuple[Any, ...], dict[str, Any]], Sequence[Any]] = lambda arguments, keywords: arguments
    _unrolled: Mapping[Source | None, str] = field(default_factory=dict)  # the long loops, with their reasons
    _names: Sequence[str] = ()  # of the graph's inputs

    @property
    def kernels(self) -> Sequence[PlannedKernel]:
        """The steps of a call. Those inside a loop or a branch are listed once."""
        return self._compiled.kernels

    @property
    def threads(self) -> int:
        """How many of tidu's threads a call may use: one, unless some kernel is large enough to share."""
        return self._most_threads if any(kernel.threaded for kernel in self.kernels) else 1

    @property
    def peak_bytes(self) -> int:
        """The most memory that temporaries take during a call. Arguments, results and constants are not counted."""
        return self._compiled.peak_bytes

    def stablehlo(self) -> str:
        """This function as a StableHLO module, whose `main` takes and returns the flattened arguments and results.

        >>> import numpy as np, tidu
        >>> "stablehlo.sine" in tidu.jit(np.sin).plan(np.ones(3)).stablehlo()
        True
        """
        from tidu._compiler.jit.export import stablehlo_text

        return stablehlo_text(self.graph)

    def describe(self) -> str:
        """The kernels, who serves each and why others did not, unrolled loops, patterns and timed choices, as text."""
        return str(self._report())

    def profile(self, /, *arguments: Any, **keywords: Any) -> Profile:
        """Runs the function on its own arguments a few times, and gives the time in each kernel and source line."""
        from tidu._compiler.explain.profile import measure

        return measure(self._compiled, self._flatten(arguments, keywords), self.graph.effectful)

    def to_dot(self) -> str:
        """The `elected` graph in Graphviz's language."""
        return self.elected.to_dot()

    def __repr__(self) -> str:
        return f"<plan for {len(self.graph.nodes)} nodes on the {self.backend.value} backend>"

    def __str__(self) -> str:
        return self.describe()

    def __rich__(self) -> RenderableType:
        return self._report().__rich__()

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()

    def _report(self) -> Report:
        from tidu._compiler.explain import phrases, plans
        from tidu._compiler.explain.report import Report

        kernels, has_named_sizes = self.kernels, any(type.symbolic for type in self.graph.input_types)
        facts = [
            f"{phrases.counted(len(kernels), 'kernel')} from {phrases.counted(len(self.graph.nodes), 'recorded node')}",
            f"{self.backend.value} backend",
            f"{self.numerics.value} numerics",
            phrases.counted(self.threads, "thread"),
            f"{phrases.size(self.peak_bytes)} of temporaries" + " at typical sizes" * has_named_sizes,
        ]
        tables = [
            plans.argument_table(self._names, self.graph.input_types),
            plans.kernel_table(kernels),
            plans.declined_table(kernels),
            plans.unrolled_table(self._unrolled),
            plans.pattern_table(self.core, self.candidates, kernels),
            plans.choice_table(self.choices),
            plans.source_table(kernels),
        ]
        arguments = [f"{name}: {type}" for name, type in zip(self._names, self.graph.input_types)]
        heading = f"Plan ({phrases.types(arguments)}) -> ({phrases.types(self.graph.output_types)})"
        return Report(heading, ", ".join(facts), tables)
