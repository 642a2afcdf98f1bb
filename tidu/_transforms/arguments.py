"""`argnums` and `has_aux`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu import tree
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.boundary import as_result
from tidu.ad._differentiator import Differentiator
from tidu_rules.errors import TraceError
from tidu_rules.source import raising_source


def with_respect_to(
    name: str,
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`function` as a function of the arguments at `argnums` alone, and those arguments."""
    count, wanted = len(arguments), argnums if isinstance(argnums, tuple | list | range) else (argnums,)
    if not all(isinstance(i, int | np.integer) and -count <= i < count for i in wanted):
        raise TraceError(f"{name} has argnums={argnums}, but was called with {count} positional arguments.")
    positions = [int(i) % count for i in wanted]
    if len(set(positions)) < len(positions):
        raise TraceError(f"{name} has argnums={argnums}, which names an argument twice.")

    def partial(*chosen: Any) -> Any:
        merged = [_read_only(x) for x in arguments]
        for position, argument in zip(positions, chosen):
            merged[position] = argument
        try:
            return function(*merged, **{key: _read_only(value) for key, value in keywords.items()})
        except ValueError as error:
            if type(error) is ValueError and str(error).endswith("is read-only"):
                message = "the arguments of a transformed function are read-only. Write to x.copy()."
                raise TraceError(message, raising_source(error)) from error
            raise

    return partial, tuple(arguments[position] for position in positions)


def _read_only(argument: Any) -> Any:
    if type(argument) is not np.ndarray:
        return argument
    view = argument.view()
    view.flags.writeable = False
    return view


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
    return tree.map(lambda x: as_result(differentiator.primal(x._read())) if type(x) is TracedArray else x, aux)
