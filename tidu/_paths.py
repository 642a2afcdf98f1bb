"""The way from the root of a tree to a leaf, and how messages spell it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import optree

from tidu_rules.errors import Error

Result = TypeVar("Result")


@dataclass(frozen=True)
class DictKey:
    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"


@dataclass(frozen=True)
class FlattenedIndexKey:
    """The position of a child among those that `register_node` was told of."""

    key: int

    def __str__(self) -> str:
        return f"[<child {self.key}>]"


Key: TypeAlias = DictKey | SequenceKey | GetAttrKey | FlattenedIndexKey
Names: TypeAlias = Callable[[], Sequence[str]]  # one for each leaf, worked out only for a message


def _key(step: Any) -> Key:
    if isinstance(step, optree.NamedTupleEntry | optree.StructSequenceEntry):
        return GetAttrKey(step.field)
    if step.kind == optree.PyTreeKind.CUSTOM:
        return GetAttrKey(step.entry) if type(step.entry) is str else FlattenedIndexKey(step.entry)
    return DictKey(step.entry) if isinstance(step, optree.MappingEntry) else SequenceKey(step.entry)


def paths(structure: Any) -> list[tuple[Key, ...]]:
    return [tuple(map(_key, steps)) for steps in structure.accessors()]


def leaf_names(structure: Any, root: str = "") -> list[str]:
    """
    >>> leaf_names(optree.tree_structure({"w": [1, 2]}), "layer")
    ["layer['w'][0]", "layer['w'][1]"]
    """
    return [root + "".join(map(str, path)) for path in paths(structure)]


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    """Those of the first `count` positional arguments of `function`."""
    parameters = parameters_of(function) or []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][:count]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return names + [f"{rest}[{position}]" for position in range(count - len(names))]


def argument_names(function: Callable[..., Any], structure: Any) -> list[str]:
    """Those of the leaves in a call of `function`. `structure` is that of `(arguments, keywords)`."""
    positional, named = structure.children()
    roots = [*parameter_names(function, positional.num_children), *named.entries()]
    parts = [*positional.children(), *named.children()]
    return [name for root, part in zip(roots, parts) for name in leaf_names(part, root)]


def each_leaf(function: Callable[..., Result], names: Names, *columns: Iterable[Any]) -> list[Result]:
    """Like `map`. One of tidu's errors is given the name of the leaf that caused it."""
    results: list[Result] = []
    try:
        for row in zip(*columns):
            results.append(function(*row))
    except Error as error:
        if name := names()[len(results)]:
            error.message += f" The leaf is {name}."
        raise
    return results


def difference(first: Any, second: Any, is_prefix: bool = False) -> str:
    """A sentence on where two structures part. If the first `is_prefix`, its leaves stand for any subtree.

    >>> difference(optree.tree_structure({"a": (1, 2)}), optree.tree_structure({"a": (1,)}))
    "They first differ at ['a']: (*, *) is not (*,)."
    """
    path = ""
    while not first.is_leaf() and (top := first.one_level()) == second.one_level():
        for step, a, b in zip(leaf_names(top), first.children(), second.children()):
            if not (a.is_prefix(b) if is_prefix else a == b):
                path, first, second = path + step, a, b
                break
        else:
            break
    return f"They first differ at {path or 'the root'}: {_outline(first)} is not {_outline(second)}."


def _outline(structure: Any) -> str:
    if structure.is_leaf():
        return "a leaf"
    return str(structure.one_level()).removeprefix("PyTreeSpec(").removesuffix(")").partition(", namespace=")[0]
