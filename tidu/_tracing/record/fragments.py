"""Closed graphs that are run many times, on plain or traced values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeAlias, TypeVar

from tidu._tracing.record.quick_kernels import quick_kernels
from tidu._tracing.record.recorder import Recording
from tidu._tracing.record.replay import as_python, replay
from tidu._tracing.record.tracer import Tracer
from tidu_rules.builder import innermost_builder
from tidu_rules.caches import BoundedCache
from tidu_rules.errors import TraceError
from tidu_rules.operation import ArrayGraph, graph_with_sizes
from tidu_rules.scope import SCOPE, Scope
from tidu_rules.sizes import Size
from tidu_rules.values import Value

Derived = TypeVar("Derived")
Runner: TypeAlias = Callable[..., Sequence[Value]]


class Fragment:
    """`plain` runs the graph on plain values, and `traced` on any."""

    def __init__(self, graph: ArrayGraph) -> None:
        self.graph = graph

    def traced(self, *values: Value) -> Sequence[Value]:
        return replay(self.graph, values)

    @property
    def plain(self) -> Runner:
        return self.traced


class ReusedFragment(Fragment):
    """One that runs often enough to be worth writing out as a Python function."""

    @cached_property
    def plain(self) -> Runner:
        return as_python(self.graph, quick_kernels(self.graph))


class Compiler(Protocol):
    """Serves one jitted graph, and all that are derived from it."""

    compiles: int
    lower_bounds: dict[str, int]

    def compile(self, graph: ArrayGraph) -> Runner: ...


class CompiledFragment(Fragment):
    """A jitted function's graph, or one derived from it. Each transform passes it on whole, so it ends in native code.

    If it has named sizes, each is the first axis of an empty input, which derived graphs keep and a plan reads.
    """

    def __init__(self, graph: ArrayGraph, compiler: Compiler) -> None:
        super().__init__(graph)
        self.compiler = compiler
        self._derived: BoundedCache[Hashable, Any] = BoundedCache(64)

    @cached_property
    def plain(self) -> Runner:
        return self.compiler.compile(self.graph)

    def traced(self, *values: Value) -> Sequence[Value]:
        builder = innermost_builder(values)
        return self.plain(*values) if builder is None else builder.call(self, values)

    def like(self, recording: Recording) -> CompiledFragment:
        """Another graph, to be compiled as this one is."""
        if recording.captured:
            raise TraceError("a rule closes over a traced value, so its graph serves one call alone.")
        return CompiledFragment(recording.graph, self.compiler)

    def derived(self, key: Hashable, make: Callable[[], Derived]) -> Derived | None:
        """What a transform makes of this graph, made once. `None` if a rule needs values, which only a replay has."""
        if key not in self._derived:
            scope = Scope(Tracer("jit"), None)
            scope.lower_bounds, token = self.compiler.lower_bounds, SCOPE.set(scope)
            try:
                self._derived.keep(key, make())
            except TraceError:
                self._derived.keep(key, None)
            finally:
                SCOPE.reset(token)
        return self._derived.get(key)

    def graph_for(self, values: Sequence[Value]) -> ArrayGraph:
        """The graph at the sizes that `values` have."""
        pairs = [pair for type, x in zip(self.graph.input_types, values) for pair in zip(type.shape, x.shape)]
        sizes = {n.name: given for n, given in pairs if isinstance(n, Size) and n.name}
        return graph_with_sizes(self.graph, sizes) if sizes else self.graph
