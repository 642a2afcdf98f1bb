"""Trees as transforms see them. Unlike in `tidu.tree`, a sparse matrix is a node, with its data for a leaf."""

from __future__ import annotations

import builtins
import sys
import threading
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

import optree

from tidu._paths import difference
from tidu_rules.errors import ShapeError

PUBLIC, INTERNAL = "tidu", "tidu.transforms"  # optree's namespaces
LEAF = optree.treespec_leaf()
IsLeaf = Callable[[Any], bool] | None
# Those still to be registered: SciPy is slow to import, so that waits until the program has done it.
_SPARSE_CLASSES = [f"{format}_{kind}" for format in ("csr", "csc", "coo", "dia", "bsr") for kind in ("array", "matrix")]
_REGISTERING = threading.Lock()
FLATTEN_FUNCTIONS: dict[type, Callable[[Any], Any]] = {}  # of the classes given to `register_node`


def register(
    kind: type, take_apart: Callable[[Any], Any], put_together: Callable[[Any, Any], Any], namespace: str = INTERNAL
) -> None:
    optree.register_pytree_node(kind, take_apart, put_together, namespace=namespace)


def _register_sparse_classes() -> None:
    """What takes a matrix apart is loaded only when one is met."""

    def take_apart(matrix: Any) -> Any:
        return import_module("tidu._scipy.sparse.trees").take_apart(matrix)

    with _REGISTERING:
        while _SPARSE_CLASSES and (kind := getattr(sys.modules["scipy.sparse"], _SPARSE_CLASSES[-1], None)):
            register(kind, take_apart, lambda form, data: form.holding(*data))
            _SPARSE_CLASSES.pop()


def flatten(tree: Any, is_leaf: IsLeaf = None, namespace: str = INTERNAL) -> tuple[list[Any], Any]:
    if _SPARSE_CLASSES and "scipy.sparse" in sys.modules:
        _register_sparse_classes()
    return optree.tree_flatten(tree, is_leaf, namespace=namespace)


def unflatten(treedef: Any, leaves: Iterable[Any]) -> Any:
    return treedef.unflatten(leaves)


def leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return flatten(tree, is_leaf)[0]


def structure(tree: Any, is_leaf: IsLeaf = None) -> Any:
    return flatten(tree, is_leaf)[1]


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None, namespace: str = INTERNAL) -> Any:
    first, treedef = flatten(tree, is_leaf, namespace)
    return treedef.unflatten(builtins.map(f, first, *[_below(treedef, other, namespace) for other in rest]))


def _below(treedef: Any, tree: Any, namespace: str) -> list[Any]:
    """The parts of `tree` at the leaves of `treedef`."""
    try:
        return treedef.flatten_up_to(tree)
    except ValueError:
        where = difference(treedef, flatten(tree, namespace=namespace)[1], is_prefix=True)
        raise ShapeError(f"the trees differ in structure. {where}") from None
