"""How a jitted function stays compiled when `grad`, `jvp` or `vmap` is applied to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidu._backends.backend import Backend
from tidu._backends.binding import fit
from tidu._backends.coverage import Numerics
from tidu._backends.templates import Kind, Leaf
from tidu._tracing.record.fragments import CompiledFragment, Runner
from tidu._tracing.record.recorder import record
from tidu._tracing.record.replay import replay
from tidu_rules.builder import apply
from tidu_rules.operation import ArrayGraph
from tidu_rules.primitives.ties import tie
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import Size, names_in
from tidu_rules.subgraphs import with_more_inputs
from tidu_rules.types import ArrayType
from tidu_rules.values import Value


@dataclass
class _Compiler:
    numerics: Numerics
    backend: Backend | None
    lower_bounds: dict[str, int]
    compiles: int = 0

    def compile(self, graph: ArrayGraph) -> Runner:
        from tidu._compiler.jit.pipeline import make_plan

        compiled = make_plan(graph, self.numerics, self.backend, self.lower_bounds)._compiled
        self.compiles += 1

        def run(*values: Value) -> Sequence[Value]:
            return [y if y.ndim else y[()] for y in compiled.run(*values)]

        return compiled.entry(_leaves(graph.input_types), _leaves(graph.output_types), run)


def compiled_fragment(
    graph: ArrayGraph, lower_bounds: dict[str, int], numerics: Numerics, backend: Backend | None
) -> CompiledFragment:
    """`graph`, with an empty input for each named size. It, and what transforms make of it, compile when first run."""

    if graph.effectful:
        graph = _with_tied_output(graph, lower_bounds)
    sizes = [ArrayType((Size.named(name), 0), bool) for name in _names(graph)]
    return CompiledFragment(with_more_inputs(graph, sizes)[0], _Compiler(numerics, backend, lower_bounds))


def _with_tied_output(graph: ArrayGraph, lower_bounds: dict[str, int]) -> ArrayGraph:
    """One more output, which depends on every input, so that a derivative reaches effects whose results are ignored."""

    def run(*values: Value) -> list[Value]:
        SCOPE.get().lower_bounds = lower_bounds  # type: ignore[union-attr]
        return [*replay(graph, values), *apply(tie.bind(), [np.float64(0), *values])]

    return record("jit", run, graph.input_types).graph


def with_sizes_as_arrays(graph: ArrayGraph, lower_bounds: dict[str, int], values: list[Value]) -> list[Value]:
    """The operands of the fragment of `graph`."""
    if not any(type.symbolic for type in graph.input_types):
        return values
    sizes = fit(graph.input_types, lower_bounds, values)
    return [*values, *[np.empty((sizes[name], 0), bool) for name in _names(graph)]]


def _names(graph: ArrayGraph) -> list[str]:
    return sorted({name for type in graph.input_types for n in type.shape for name in names_in(n)})


def _leaves(types: Sequence[ArrayType]) -> tuple[Leaf, ...]:
    return tuple(Leaf(position, Kind.ARRAY if type.ndim else Kind.SCALAR) for position, type in enumerate(types))
