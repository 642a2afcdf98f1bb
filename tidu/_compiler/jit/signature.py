"""What a jitted function's plan depends on in a call: static values, structure, and types."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidu import _trees as tree
from tidu._backends.binding import is_on_device
from tidu._paths import argument_names, each_leaf, parameters_of
from tidu._tracing.array.labels import sharing_axes
from tidu._tracing.record.boundary import Kind, kind_of, value_of
from tidu._tracing.record.edits import key_order
from tidu_rules.errors import TraceError
from tidu_rules.operation import exact_key
from tidu_rules.types import ArrayType
from tidu_rules.values import current, type_of

Given: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]  # the arguments and the keywords of a call


class Signature(NamedTuple):
    static: tuple[tuple[int | str, Hashable], ...]
    key_order: Hashable
    structure: Any  # of (arguments, keywords), with None for the static ones
    types: tuple[ArrayType, ...]
    kinds: tuple[Kind, ...]


class SplitArguments(NamedTuple):
    signature: Signature
    values: list[Any]
    static: dict[int | str, Any]
    given: Given  # with None for the static ones
    leaves: list[Any]


class StaticArguments:
    """An argument that is named static is so whether it comes by position or by keyword."""

    def __init__(self, function: Callable[..., Any], numbers: int | Iterable[int], names: str | Iterable[str]) -> None:
        self._function = function
        self.numbers = {numbers} if isinstance(numbers, int) else set(numbers or ())
        self.names = {names} if isinstance(names, str) else set(names or ())
        if not all(type(n) is int for n in self.numbers) or not all(type(n) is str for n in self.names):
            raise TraceError("static_argnums takes integers, and static_argnames takes strings.")
        parameters = parameters_of(function) if self.numbers or self.names else None
        if parameters is None:
            return
        kinds = {parameter.kind for parameter in parameters}
        positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        unknown: list[Any] = (
            [] if inspect.Parameter.VAR_KEYWORD in kinds else sorted(self.names - {p.name for p in parameters})
        )
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            unknown += [n for n in self.numbers if not -len(positional) <= n < len(positional)]
        if unknown:
            raise TraceError(
                f"jit was told that the argument {unknown[0]!r} is static, but the function has no such argument."
            )
        self.names |= {name for position, name in enumerate(positional) if position in self.numbers}
        self.numbers |= {position for position, name in enumerate(positional) if name in self.names}

    def set_apart(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[dict[int | str, Any], Given]:
        """The static arguments by their places, and the call with `None` in those."""
        static: dict[int | str, Any] = {
            n % len(arguments): arguments[n] for n in sorted(self.numbers) if -len(arguments) <= n < len(arguments)
        }
        static.update({name: keywords[name] for name in sorted(self.names & keywords.keys())})
        if static:
            arguments = tuple([None if position in static else x for position, x in enumerate(arguments)])
            keywords = {name: None if name in static else x for name, x in keywords.items()}
        return static, (arguments, keywords)

    def split(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> SplitArguments:
        static, given = self.set_apart(arguments, keywords)
        for place, value in static.items():
            try:
                hash(value)
            except TypeError:
                message = f"the static argument {place!r} must be hashable, and is a {type(value).__name__}."
                raise TraceError(f"{message} Use a tuple for a list, and do not mark arrays static.") from None
        leaves, structure = tree.flatten(given)
        leaves = list(map(current, leaves))
        values = each_leaf(_argument_value, lambda: argument_names(self._function, structure), leaves)
        keys = tuple((place, exact_key(value)) for place, value in static.items()), key_order(given)
        signature = Signature(*keys, structure, tuple(map(type_of, values)), _kinds(leaves))
        return SplitArguments(signature, values, static, given, leaves)


def _argument_value(leaf: Any) -> Any:
    """An array is used only during the call, so it needs no copy."""
    is_ready = (type(leaf) is np.ndarray and leaf.dtype.kind in "biufc") or is_on_device(leaf)
    return leaf if is_ready else value_of(leaf, "the arguments of jit")


def _kinds(leaves: list[Any]) -> tuple[Kind, ...]:
    kinds = list(map(kind_of, leaves))
    shared = sharing_axes(kind.labels for kind in kinds if kind.labels)
    return tuple(Kind(labels=next(shared)) if kind.labels else kind for kind in kinds)
