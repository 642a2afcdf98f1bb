"""`jit`: records a function once for each signature, and runs the plan made from that."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, overload

from tidu._backends.backend import Backend
from tidu._backends.coverage import Numerics
from tidu._compiler.jit.declared_shapes import DeclaredShapes
from tidu._compiler.jit.entries import entry_for
from tidu._compiler.jit.inside_transforms import compiled_fragment, with_sizes_as_arrays
from tidu._compiler.jit.signature import Signature, SplitArguments, StaticArguments
from tidu._compiler.jit.trace import Trace, trace_of
from tidu._paths import argument_names, parameters_of
from tidu._tracing.follow.bindings import quick_test
from tidu._tracing.follow.runs import run_followed
from tidu._tracing.record.boundary import Transformed, require_callable
from tidu._tracing.record.replay import replay
from tidu._transforms.around_jit import Keeps
from tidu._transforms.disable_jit import DISABLED
from tidu_rules.errors import Error, ShapeError, TraceError, warn
from tidu_rules.scope import SCOPE
from tidu_rules.source import user_source
from tidu_rules.tracebacks import drop_library_frames
from tidu_rules.values import PrimitiveValue, Value, capture

if TYPE_CHECKING:
    from tidu._compiler.jit.plan import Plan

Arguments = ParamSpec("Arguments")
Rest = ParamSpec("Rest")
Result = TypeVar("Result")

_PLANS_TO_WARN_AT = 8
_MOST_NATIVE_ENTRIES = 8  # they are tried one after another


class CacheInfo(NamedTuple):
    """How many plans a function has built or loaded, and how many signatures it holds now."""

    compiles: int
    signatures: int


class Jitted(Transformed, Generic[Arguments, Result]):
    """A function that `jit` has wrapped."""

    def __init__(
        self,
        function: Any,
        static_argnums: Any,
        static_argnames: Any,
        numerics: Numerics,
        backend: Backend | None,
        shapes: Any,
    ) -> None:
        require_callable(function, "jit")
        if not isinstance(numerics, Numerics) or not isinstance(backend, Backend | None):
            raise TraceError(f"jit takes a tidu.Numerics and a tidu.Backend or None, not {numerics!r} and {backend!r}.")
        static_argnums, static_argnames = (
            x if isinstance(x, int | str) else tuple(x or ()) for x in (static_argnums, static_argnames)
        )
        recipe = jit, (function, static_argnums, static_argnames, numerics, backend, shapes)
        # The slow way in holds this weakly, so that dropping the function frees its code at once.
        reference = weakref.ref(self)
        super().__init__(lambda *a, **k: Jitted._dispatch(reference(), a, k), function, recipe)  # type: ignore[arg-type]
        self._slow_call, self._function, self._options = self._call, function, (numerics, backend)
        self._static = StaticArguments(function, static_argnums, static_argnames)
        self._shapes = None if shapes is None else DeclaredShapes(function, shapes)
        self._traced: dict[Signature, Trace] = {}
        self._is_fresh: Callable[[], bool] | None = None  # whether no trace is stale, for the native way in
        self._rebound = ""  # the name whose change last made a trace stale
        self._arounds: dict[Hashable, Jitted[..., Any] | None] = {}  # its transforms; None if one cannot compile
        self._compiles = self._entries = 0
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            if DISABLED.get():
                return run_followed(self._function, arguments, keywords)
            if SCOPE.get() is None and (self._is_fresh is None or self._is_fresh()):
                return self._call(*arguments, **keywords)
            return self._dispatch(arguments, keywords)
        except Error as error:
            drop_library_frames(error)
            raise

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Jitted[Arguments, Result]: ...
        @overload
        def __get__(
            self: Jitted[Concatenate[Any, Rest], Result], instance: object, owner: type | None = None
        ) -> Callable[Rest, Result]: ...
        def __get__(self, instance: Any, owner: type | None = None) -> Any: ...

    def plan(self, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Plan:
        """The plan for arguments like these, which is compiled if need be but not run."""
        traced = self._trace(self._declare(self._static.split(arguments, keywords)))
        if traced.recording.captured:
            raise TraceError("this function closes over traced values, so it has no plan of its own.")
        return self._plan(traced)

    def cache_info(self) -> CacheInfo:
        fragments = [traced.fragment.compiler.compiles for traced in self._traced.values() if traced.fragment]
        arounds = [around._compiles for around in self._arounds.values() if around]
        return CacheInfo(self._compiles + sum(fragments) + sum(arounds), len(self._traced))

    def clear_cache(self) -> None:
        """Forgets every plan, so that the next call traces again and sees the arrays in its closure as they are."""
        self._compiles += sum(around._compiles for around in self._arounds.values() if around)
        self._arounds = {}
        self._keep({})

    def _keep(self, traces: dict[Signature, Trace]) -> None:
        if any(traces.get(signature) is not trace for signature, trace in self._traced.items()):
            gone = [trace for signature, trace in self._traced.items() if traces.get(signature) is not trace]
            self._compiles += sum(trace.fragment.compiler.compiles for trace in gone if trace.fragment)
            self._call, self._entries = self._slow_call, 0
            for trace in traces.values():
                trace.has_entry = False
        self._traced = traces
        self._is_fresh = quick_test(binding for trace in traces.values() for binding in trace.bindings.all)

    def _around(self, key: Hashable, call: Callable[..., Any], keeps: Keeps) -> Callable[..., Any]:
        _, (_, numbers, names, numerics, backend, shapes) = self._recipe
        if keeps < (Keeps.SHAPES if self._shapes else Keeps.POSITIONS if numbers != () or names else Keeps.NOTHING):
            return call

        def compiled(*arguments: Any, **keywords: Any) -> Any:
            if key not in self._arounds:
                self._arounds[key] = Jitted(call, numbers, names, numerics, backend, shapes)
            around = self._arounds.get(key)
            if around is None or SCOPE.get() is not None or DISABLED.get():
                return call(*arguments, **keywords)
            try:
                return around(*arguments, **keywords)
            except TraceError:  # bad input is refused again below, but a rule that needs values gets them
                pass
            results = call(*arguments, **keywords)
            self._arounds[key] = None
            return results

        return compiled

    @property
    def _lock(self) -> threading.RLock:
        """One for each process: a child must not wait for a thread that did not come with it."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _declare(self, call: SplitArguments) -> SplitArguments:
        return (
            call._replace(signature=call.signature._replace(types=self._shapes.types(call))) if self._shapes else call
        )

    def _dispatch(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        given = self._static.split(arguments, keywords)
        call, scope = self._declare(given), SCOPE.get()
        is_staged = scope is not None and scope.staging is not None
        traced = self._trace(given if is_staged else call)
        if is_staged or traced.recording.captured:
            # The graph becomes part of the work of what encloses this call.
            if traced.signature != given.signature:
                traced = self._trace(given)
            graph, captured = traced.recording
            traced.require_writable(call)
            return traced.result(call, replay(graph, [*captured, *map(_kept, call.values)]), are_fresh=False)
        traced.require_writable(call)
        if any(isinstance(value, PrimitiveValue) for value in call.values):
            if traced.fragment is None:
                traced.fragment = compiled_fragment(traced.recording.graph, traced.lower_bounds, *self._options)
            values = with_sizes_as_arrays(traced.recording.graph, traced.lower_bounds, list(map(_kept, call.values)))
            return traced.result(call, traced.fragment.traced(*values), are_fresh=False)
        # A native entry takes time to make, which a function that is called once would not get back.
        if traced.plan is not None and not (traced.has_entry or traced.changes_arguments):
            self._add_entry(traced, call)
        return traced.result(call, self._plan(traced)._compiled.run(*call.values), are_fresh=True)

    def _trace(self, call: SplitArguments) -> Trace:
        found, scope = self._traced.get(call.signature), SCOPE.get()
        if found is not None and not found.is_stale():
            if self._is_fresh is not None and not self._is_fresh():
                self._forget_stale()
            return found
        new = trace_of(self._function, call)
        # What depends on an enclosing transform's values or sizes is good for this call alone.
        is_staged = scope is not None and scope.staging is not None
        if new.recording.captured or (is_staged and any(type.symbolic for type in new.recording.graph.types)):
            return new
        with self._lock:
            self._forget_stale()
            self._keep({call.signature: new} | self._traced)
            return self._traced[call.signature]

    def _forget_stale(self) -> None:
        with self._lock:
            changes = {signature: trace.bindings.refresh() for signature, trace in self._traced.items()}
            self._rebound = next(filter(None, changes.values()), self._rebound)
            self._keep({signature: trace for signature, trace in self._traced.items() if not changes[signature]})

    def _plan(self, traced: Trace) -> Plan:
        if traced.plan is not None:
            return traced.plan
        from tidu._compiler.jit.pipeline import make_plan

        with self._lock:
            if traced.plan is None:
                plan = make_plan(traced.recording.graph, *self._options, traced.lower_bounds, traced.in_place)
                flatten = functools.partial(_planned_values, traced.signature, self._static, self._shapes)
                names = argument_names(self._function, traced.signature.structure)
                traced.plan = replace(plan, _flatten=flatten, _unrolled=traced.unrolled, _names=names)
                self._compiles += 1
                if self._compiles == _PLANS_TO_WARN_AT:
                    self._warn_of_recompiling()
        return traced.plan

    def _add_entry(self, traced: Trace, call: SplitArguments) -> None:
        with self._lock:
            if traced.has_entry or self._entries >= _MOST_NATIVE_ENTRIES:
                return
            traced.has_entry, fallback = True, self._call
            self._call = entry_for(traced, self._plan(traced)._compiled, call, self._static, fallback)
            self._entries += self._call is not fallback

    def _warn_of_recompiling(self) -> None:
        from tidu._compiler.jit.recompiling import what_changes

        names = [parameter.name for parameter in parameters_of(self._function) or ()]
        reason = f"{self._rebound}, which it reads from outside, keeps changing. Pass that as an argument."
        reason = reason if self._rebound else what_changes(list(self._traced), names)
        warn(f"{self!r} has compiled {self._compiles} times, because {reason}", user_source())


def _kept(value: Value) -> Value:
    """A transform may hold on to a plain argument, so it gets a copy."""
    return value if isinstance(value, PrimitiveValue) else capture(value)


def _planned_values(
    planned: Signature,
    static: StaticArguments,
    shapes: DeclaredShapes | None,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> list[Any]:
    """The inputs of a plan's graph, from a call that must be one that the plan serves."""
    call = static.split(arguments, keywords)
    if any(isinstance(value, PrimitiveValue) for value in call.values):
        raise TraceError("a plan runs on plain arrays, and was given traced ones. Profile outside other transforms.")
    types = shapes.types(call) if shapes else call.signature.types
    remedy = "Pass the arguments as they were passed to .plan(), or ask for another plan."
    if call.signature._replace(types=planned.types, kinds=planned.kinds) != planned:
        raise TraceError(f"this plan is for other static arguments, or another structure of arguments. {remedy}")
    for given, wanted in zip(types, planned.types):
        if (given.shape, given.dtype) != (wanted.shape, wanted.dtype):
            raise ShapeError(f"this plan takes {wanted} where it was given {given}. {remedy}")
    return call.values


@overload
def jit(
    fun: Callable[Arguments, Result],
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    numerics: Numerics = Numerics.FAST,
    backend: Backend | None = None,
    shapes: Any = None,
) -> Jitted[Arguments, Result]: ...
@overload
def jit(
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    numerics: Numerics = Numerics.FAST,
    backend: Backend | None = None,
    shapes: Any = None,
) -> Callable[[Callable[Arguments, Result]], Jitted[Arguments, Result]]: ...
def jit(
    fun: Any = ...,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    numerics: Numerics = Numerics.FAST,
    backend: Backend | None = None,
    shapes: Any = None,
) -> Any:
    """`fun`, compiled to native code on its first call with each combination of shapes, dtypes and static arguments.

    It is traced again once a global, a variable of its closure or an attribute that it reads has been rebound, but the
    entries of an array that it closes over are frozen. Its writes to its arguments reach the caller. `shapes` has a
    string such as `"n 3"`, or `None`, for each argument; one plan then serves every value of the named sizes. Without
    `fun`, this is a decorator.

    >>> import numpy as np
    >>> mean_square = jit(lambda x: np.mean(x**2), shapes=["n"])
    >>> mean_square(np.ones(3)), mean_square(np.arange(5.0)), mean_square.cache_info().compiles
    (np.float64(1.0), np.float64(6.0), 1)
    """
    options = static_argnums, static_argnames, numerics, backend, shapes
    return (lambda function: Jitted(function, *options)) if fun is ... else Jitted(fun, *options)
