"""`argnums` and `has_aux`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu import _trees as tree
from tidu._paths import leaf_names, parameter_names
from tidu._tracing.array.labelled import Labelled
from tidu._tracing.array.storage import ARGUMENT
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.runs import run_followed
from tidu._tracing.record.boundary import Kind, as_argument, as_result, flatten_values, kind_of, require_callable
from tidu._tracing.record.edits import Watch, carry_out
from tidu.ad._differentiator import Differentiator
from tidu_rules.errors import TraceError
from tidu_rules.scope import SCOPE
from tidu_rules.source import raising_source
from tidu_rules.values import Value, memory_of


def with_respect_to(
    name: str,
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`function`, followed, as a function of the arguments at `argnums` alone, and those arguments."""
    count, wanted = len(arguments), argnums if isinstance(argnums, tuple | list | range) else (argnums,)
    if not all(isinstance(i, int | np.integer) and -count <= i < count for i in wanted):
        raise TraceError(f"{name} has argnums={argnums}, but was called with {count} positional arguments.")
    positions = [int(i) % count for i in wanted]
    if len(set(positions)) < len(positions):
        raise TraceError(f"{name} has argnums={argnums}, which names an argument twice.")

    def partial(*chosen: Any) -> Any:
        merged = list(map(write_protected, arguments))
        for position, argument in zip(positions, chosen):
            merged[position] = argument
        return run_write_protected(function, merged, {key: write_protected(value) for key, value in keywords.items()})

    partial.origin = function, positions  # type: ignore[attr-defined]
    return partial, tuple(arguments[position] for position in positions)


def with_respect_to_all(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, followed."""
    require_callable(function, name)

    def followed(*arguments: Any) -> Any:
        return run_followed(function, arguments)

    followed.origin = function, None  # type: ignore[attr-defined]
    return followed


def primal_names(function: Callable[..., Any], structure: Any) -> list[str]:
    """What the user calls the leaves of the primals of `function`, which may have come from `with_respect_to`."""
    original, positions = getattr(function, "origin", (function, None))
    positions = positions or range(structure.num_children)
    roots = parameter_names(original, max(positions) + 1)
    return [name for i, part in zip(positions, structure.children()) for name in leaf_names(part, roots[i])]


def write_protected(argument: Any) -> Any:
    kind = type(argument)
    if kind is np.ndarray and argument.flags.writeable:
        SCOPE.get().protected.add(id(memory_of(argument)))  # type: ignore[union-attr]
        argument = argument.view()
        argument.setflags(False)
    elif kind is TracedArray and not argument._locked and (argument.ndim or argument._zero_d):
        argument = argument[...]
        argument._locked = ARGUMENT
    return argument


def run_write_protected(function: Callable[..., Any], arguments: list[Any], keywords: Any = None) -> Any:
    """`run_followed`, with an error of tidu's for a write to a plain argument."""
    try:
        return run_followed(function, arguments, keywords)
    except ValueError as error:
        if type(error) is ValueError and str(error).endswith("is read-only"):
            message = "the arguments of a transformed function are read-only. Write to x.copy()."
            raise TraceError(message, raising_source(error)) from error
        raise


def differentiated_call(
    function: Callable[..., Any], primals: tuple[Any, ...], inputs: Sequence[Value], has_aux: bool, by: Differentiator
) -> tuple[list[Value], Any, Any]:
    """Calls a followed `function` with `inputs` for the leaves of `primals`. Gives values, structure and `aux`."""
    leaves, structure = tree.flatten(primals)
    arguments = tree.unflatten(structure, map(as_argument, inputs, map(kind_of, leaves)))
    watch = Watch(arguments) if structure.num_nodes > structure.num_leaves + 1 else None
    result, aux = split_aux(function(*arguments), has_aux)
    if watch and (edited := watch.edits())[0]:
        carry_out(primals, edited[0], release_aux(edited[1], by))
    return *flatten_values(result, f"the result of a function under {by.name}"), release_aux(aux, by)


def split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if type(result) not in (tuple, list) or len(result) != 2:
        raise TraceError("with has_aux=True the function must return a pair: (result, anything else).")
    return result[0], result[1]


def release_aux(aux: Any, differentiator: Differentiator) -> Any:
    """`aux` without the derivatives of `differentiator`. It may hold anything besides arrays."""
    if aux is None:
        return None

    def release(x: Any) -> Any:
        if type(x) not in (TracedArray, Labelled):
            return x
        value, kind = x._read(), kind_of(x)
        return as_result(differentiator.primal(value), Kind(labels=kind.labels) if differentiator.owns(value) else kind)

    return tree.map(release, aux)
