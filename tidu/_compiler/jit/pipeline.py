"""The way from a recorded graph to a plan: lower, inline, simplify, recognise, elect, compile."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping
from typing import Any

from tidu._backends.admission import host_of, keeps_bits
from tidu._backends.backend import Backend
from tidu._backends.compiled import Compiled
from tidu._backends.coverage import Dispatch, Numerics
from tidu._backends.cpu import system
from tidu._backends.reference import Reference
from tidu._compiler.elect import elect
from tidu._compiler.jit.collector import without_garbage_collection
from tidu._compiler.jit.plan import Plan
from tidu._compiler.lower.environment import Environment
from tidu._compiler.lower.fourier import FOURIER_LOWERINGS
from tidu._compiler.lower.inline import inline
from tidu._compiler.lower.lower import lower
from tidu._compiler.lower.matrix_exponential import matrix_exponential
from tidu._compiler.recognise import recognise
from tidu._compiler.simplify import prepare_for_fusion, share_factorisations, simplify, trim_sorts
from tidu_rules.errors import warn
from tidu_rules.operation import ArrayGraph
from tidu_rules.primitive import Primitive
from tidu_rules.primitives.matrix_functions import frechet_derivative, matrix_function
from tidu_rules.primitives.transcendental import tanh_slope
from tidu_rules.primitives.triangular import cholesky_adjoint
from tidu_rules.scope import SCOPE
from tidu_rules.source import user_source

# Built-ins that have a lowering, but a better kernel of their own on the CPU.
_NATIVE_ON_CPU = frozenset([cholesky_adjoint])
# Built-ins that would go back to Python, but for a lowering that only the CPU uses.
_LOWERED_ON_CPU: Mapping[Primitive, Any] = {
    **dict.fromkeys([matrix_function, frechet_derivative], matrix_exponential),
    **FOURIER_LOWERINGS,
    tanh_slope: lambda x: tanh_slope.impl(x) if x.dtype.kind == "c" else NotImplemented,
}


def make_plan(
    graph: ArrayGraph,
    numerics: Numerics,
    backend: Backend | None,
    lower_bounds: Mapping[str, int],
    in_place: Mapping[int, int] | None = None,
) -> Plan:
    """`in_place` gives, for some outputs, an input that the plan may write them over."""
    if host_of(backend) is Backend.CPU and (reason := system.why_no_native_code()):
        _warn_once(f"jit runs on Backend.REFERENCE, at about NumPy's speed, since native code cannot be had: {reason}")
        backend = Backend.REFERENCE
    token = SCOPE.set(None)  # the stages record graphs of their own, of which a running transform must see nothing
    try:
        with without_garbage_collection():
            return _planned(graph, numerics, backend, lower_bounds, in_place or {})
    finally:
        SCOPE.reset(token)


@functools.cache
def _warn_once(message: str) -> None:
    warn(message, user_source())


def _planned(
    graph: ArrayGraph,
    numerics: Numerics,
    backend: Backend | None,
    lower_bounds: Mapping[str, int],
    in_place: Mapping[int, int],
) -> Plan:
    exact, host = keeps_bits(backend, numerics), host_of(backend)
    is_native = not exact and host is Backend.CPU
    declared, lowerings = (_NATIVE_ON_CPU, _LOWERED_ON_CPU) if is_native else (frozenset(), {})
    environment = Environment(declared, dict(lower_bounds), host is Backend.CPU, lowerings)
    lowered = lower(graph, environment)
    core = simplify(inline(lowered), exact)
    core = trim_sorts(share_factorisations(core)) if is_native else core
    candidates = recognise(core)
    election = elect(core, candidates, backend, numerics, lambda trial: _compile(trial, numerics, host, {}).run)
    options = {"in_place": in_place} if host is Backend.CPU else {}
    compiled = _compile(election.graph, numerics, host, environment.lower_bounds, **options)
    stages = graph, lowered, core, election.graph, candidates, election.patterns, election.choices
    return Plan(*stages, numerics, backend or host, compiled)


def _compile(
    graph: ArrayGraph, numerics: Numerics, host: Backend, lower_bounds: Mapping[str, int], **options: Any
) -> Compiled:
    if host is Backend.REFERENCE:
        return Reference(graph, lower_bounds)
    compile_graph = importlib.import_module(f"tidu._backends.{host.value}.compile").compile_graph
    if host.dispatch is Dispatch.TRANSLATED:  # the other runtime fuses, and has operations for some patterns
        return compile_graph(graph, numerics, lower_bounds, recognise(graph))
    return compile_graph(prepare_for_fusion(graph, numerics is Numerics.EXACT), numerics, lower_bounds, **options)
