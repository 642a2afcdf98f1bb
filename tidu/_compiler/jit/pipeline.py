"""The way from a recorded graph to a plan: lower, inline, simplify, recognise, elect, compile."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

from tidu._backends.backend import Backend
from tidu._backends.compiled import Compiled
from tidu._backends.coverage import Numerics
from tidu._compiler.elect import elect
from tidu._compiler.jit.collector import without_garbage_collection
from tidu._compiler.jit.plan import Plan
from tidu._compiler.lower.environment import Environment
from tidu._compiler.lower.inline import inline
from tidu._compiler.lower.lower import lower
from tidu._compiler.recognise import recognise
from tidu._compiler.simplify import prepare_for_fusion, simplify
from tidu_rules.operation import ArrayGraph
from tidu_rules.scope import SCOPE

# Built-ins that have a lowering, but a better kernel of their own on the CPU.
_NATIVE_ON_CPU = frozenset(["cholesky_adjoint"])


def make_plan(graph: ArrayGraph, numerics: Numerics, backend: Backend | None, lower_bounds: Mapping[str, int]) -> Plan:
    token = SCOPE.set(None)  # the stages record graphs of their own, of which a running transform must see nothing
    try:
        with without_garbage_collection():
            return _planned(graph, numerics, backend, lower_bounds)
    finally:
        SCOPE.reset(token)


def _planned(graph: ArrayGraph, numerics: Numerics, backend: Backend | None, lower_bounds: Mapping[str, int]) -> Plan:
    exact = numerics is Numerics.EXACT or backend is Backend.REFERENCE
    is_native = not exact and backend in (None, Backend.CPU, Backend.BLAS)
    environment = Environment(_NATIVE_ON_CPU if is_native else frozenset(), dict(lower_bounds))
    lowered = lower(graph, environment)
    core = simplify(inline(lowered), exact)
    candidates = recognise(core)
    election = elect(core, candidates, backend, numerics, lambda trial: _compile(trial, numerics, Backend.CPU, {}).run)
    compiled = _compile(election.graph, numerics, backend, environment.lower_bounds)
    stages = graph, lowered, core, election.graph, candidates, election.patterns, election.choices
    return Plan(*stages, numerics, backend or Backend.CPU, compiled)


def _compile(
    graph: ArrayGraph, numerics: Numerics, backend: Backend | None, lower_bounds: Mapping[str, int]
) -> Compiled:
    if backend is Backend.REFERENCE:
        from tidu._backends.reference import Reference

        return Reference(graph, lower_bounds)
    if backend is Backend.STABLEHLO:
        from tidu._backends.stablehlo.compile import compile_graph

        return compile_graph(graph, numerics, lower_bounds, recognise(graph))
    graph = prepare_for_fusion(graph, numerics is Numerics.EXACT)
    package = "cpu" if backend in (None, Backend.BLAS) else backend.value
    module: Any = importlib.import_module(f"tidu._backends.{package}.compile")
    return module.compile_graph(graph, numerics, lower_bounds)
