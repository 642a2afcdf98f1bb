"""Nested tuples, lists, dicts, named tuples and registered classes of arrays. `None` holds no leaf."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from tidu import _paths, _trees
from tidu._trees import IsLeaf as _IsLeaf
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.operation import exact_key
from tidu_rules.values import Handle

__all__ = [
    "flatten",
    "leaves",
    "map",
    "map_with_path",
    "ravel",
    "reduce",
    "register_dataclass",
    "register_node",
    "structure",
    "unflatten",
]

_Class = TypeVar("_Class", bound=type)


def flatten(tree: Any, is_leaf: _IsLeaf = None) -> tuple[list[Any], Any]:
    """The leaves of `tree`, and its structure.

    >>> flatten({"b": 2, "a": (1, None)})[0]
    [1, 2]
    """
    return _trees.flatten(tree, is_leaf, _trees.PUBLIC)


def unflatten(treedef: Any, leaves: Iterable[Any]) -> Any:
    """The tree with the structure `treedef` and these leaves.

    >>> unflatten(structure([0, (0, 0)]), "abc")
    ['a', ('b', 'c')]
    """
    return treedef.unflatten(leaves)


def leaves(tree: Any, is_leaf: _IsLeaf = None) -> list[Any]:
    """The leaves of `tree`, with dicts in the order of their keys.

    >>> leaves([1, {"x": 2}])
    [1, 2]
    """
    return flatten(tree, is_leaf)[0]


def structure(tree: Any, is_leaf: _IsLeaf = None) -> Any:
    """The structure of `tree`, which can be compared and hashed.

    >>> structure([1, 2]) == structure([3.0, 4.0])
    True
    """
    return flatten(tree, is_leaf)[1]


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None) -> Any:
    """`f` applied leaf by leaf to trees of one structure.

    >>> map(lambda p, g: p - g, {"w": 3}, {"w": 1})
    {'w': 2}
    """
    return _trees.map(f, tree, *rest, is_leaf=is_leaf, namespace=_trees.PUBLIC)


def map_with_path(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None) -> Any:
    """Like `map`, but `f` first gets the path to the leaf: a tuple of steps, which print as they are written.

    A step into a dict has `.key`, one into a list or a tuple `.idx`, and one to a field `.name`.

    >>> map_with_path(lambda path, x: (path[0].key, path[1].idx, x), {"w": [5]})
    {'w': [('w', 0, 5)]}
    """
    paths = iter(_paths.paths(structure(tree, is_leaf)))
    return map(lambda *parts: f(next(paths), *parts), tree, *rest, is_leaf=is_leaf)


def reduce(function: Callable[[Any, Any], Any], tree: Any, initializer: Any = ..., is_leaf: _IsLeaf = None) -> Any:
    """The leaves of `tree`, folded from the left by `function`, starting from `initializer` if there is one.

    >>> reduce(max, {"a": 1, "b": [7, 3]})
    7
    """
    items = [initializer] * (initializer is not ...) + leaves(tree, is_leaf)
    if not items:
        raise ShapeError("a tree without leaves can be reduced only with an initializer.")
    return functools.reduce(function, items)


class _StaticFields:
    """What a node holds besides its children, equal by type and bits."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.values, self._key = values, exact_key(values)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _StaticFields) and self._key == other._key

    def __repr__(self) -> str:
        return repr(self.values)

    def _traced_parts(self) -> tuple[Any, ...]:
        return self.values


def register_dataclass(
    nodetype: _Class, data_fields: Sequence[str] | None = None, meta_fields: Sequence[str] | None = None
) -> _Class:
    """Makes a dataclass a node. Fields in `meta_fields`, or with `metadata={"static": True}`, are not leaves.

    >>> @register_dataclass
    ... @dataclasses.dataclass
    ... class Layer:
    ...     weight: float
    ...     name: str = dataclasses.field(metadata={"static": True})
    >>> map(lambda w: 2 * w, Layer(1.5, "first"))
    Layer(weight=3.0, name='first')
    """
    fields = [field for field in dataclasses.fields(nodetype) if field.init]
    if meta_fields is None:
        meta_fields = [
            f.name for f in fields if (f.metadata.get("static") if data_fields is None else f.name not in data_fields)
        ]
    if data_fields is None:
        data_fields = [field.name for field in fields if field.name not in meta_fields]
    if sorted([*data_fields, *meta_fields]) != sorted(field.name for field in fields):
        raise ShapeError(f"data_fields and meta_fields must together name each field of {nodetype.__name__} once.")

    def take_apart(node: Any) -> Any:
        static = _StaticFields(tuple(getattr(node, name) for name in meta_fields))
        return [getattr(node, name) for name in data_fields], static, tuple(data_fields)

    def put_together(static: Any, children: Any) -> Any:
        return nodetype(**dict(zip(data_fields, children)), **dict(zip(meta_fields, static.values)))

    _register(nodetype, take_apart, put_together)
    return nodetype


def register_node(
    nodetype: type,
    flatten_func: Callable[[Any], tuple[Iterable[Any], Any]],
    unflatten_func: Callable[[Any, Any], Any],
) -> None:
    """Makes any class a node. `flatten_func(node)` gives `(children, static)`, and
    `unflatten_func(static, children)` makes the node again. `static` is a tree of hashable values.

    >>> class Length:
    ...     def __init__(self, value, unit):
    ...         self.value, self.unit = value, unit
    >>> register_node(Length, lambda x: ([x.value], x.unit), lambda unit, children: Length(*children, unit))
    >>> vars(map(lambda value: 2 * value, Length(1.5, "m")))
    {'value': 3.0, 'unit': 'm'}
    """

    def take_apart(node: Any) -> Any:
        parts = flatten_func(node)
        if type(parts) not in (tuple, list) or len(parts) != 2 or not isinstance(parts[0], Iterable):
            raise TraceError(f"the flatten_func of {nodetype.__name__} must return a pair: (children, static).")
        values, form = flatten(parts[1])
        if not all(isinstance(value, Hashable) for value in values):
            raise TraceError(
                f"the static part of a {nodetype.__name__} must be hashable, and {parts[1]!r} is not. Put arrays among "
                "the children."
            )
        return parts[0], _StaticFields((form, *values))

    def put_together(static: Any, children: Any) -> Any:
        form, *values = static.values
        return unflatten_func(form.unflatten(values), children)

    _register(nodetype, take_apart, put_together)
    _trees.FLATTEN_FUNCTIONS[nodetype] = flatten_func


def _register(nodetype: type, take_apart: Callable[[Any], Any], put_together: Callable[[Any, Any], Any]) -> None:
    try:
        for namespace in (_trees.PUBLIC, _trees.INTERNAL):
            _trees.register(nodetype, take_apart, put_together, namespace)
    except (TypeError, ValueError):
        raise ShapeError(f"{nodetype!r} cannot be registered: it must be a class that is not yet a node.") from None


def ravel(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """All the entries of `tree` as one vector, and the function that turns such a vector back into a tree.

    >>> vector, unravel = ravel({"a": np.eye(2), "b": 5.0})
    >>> vector, float(unravel(2 * vector)["b"])
    (array([1., 0., 0., 1., 5.]), 10.0)
    """
    parts, treedef = flatten(tree)
    parts = [part if isinstance(part, Handle) else np.asarray(part) for part in parts]
    vector = np.concatenate([np.ravel(part) for part in parts]) if parts else np.zeros(0)
    return vector, _Unravel(treedef, tuple((part.shape, part.dtype) for part in parts))


@dataclasses.dataclass(frozen=True)
class _Unravel:
    treedef: Any
    types: tuple[tuple[Any, Any], ...]

    def __call__(self, vector: Any) -> Any:
        size = sum(math.prod(shape) for shape, _ in self.types)
        vector = vector if isinstance(vector, Handle) else np.asarray(vector)
        if vector.shape != (size,):
            raise ShapeError(f"this tree has {size} entries, and the vector has the shape {vector.shape}.")
        parts, start = [], 0
        for shape, dtype in self.types:
            part = vector[start : (start := start + math.prod(shape))].reshape(shape)
            parts.append((part if dtype.kind == "c" else part.real).astype(dtype)[()])
        return self.treedef.unflatten(parts)
