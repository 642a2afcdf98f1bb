"""The quick ways into a plan, which serve calls like one that has been seen, and hand any other to a fallback."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tidu import _trees as tree
from tidu._backends.templates import Kind, Leaf, Static
from tidu._compiler.jit.signature import SplitArguments, StaticArguments
from tidu._compiler.jit.trace import Trace
from tidu._tracing.array.python_numbers import WEAK_TYPES
from tidu._tracing.record.edits import key_order

if TYPE_CHECKING:
    from tidu._backends.compiled import Compiled

Entry = Callable[..., Any]

_LEAF_KINDS: dict[Any, Kind] = {float: Kind.FLOAT, int: Kind.INT, complex: Kind.COMPLEX}
_LEAF_KINDS |= {weak: _LEAF_KINDS[python] for python, weak in WEAK_TYPES.items()}
_LEAF_KINDS |= {np.ndarray: Kind.ARRAY, bool: Kind.BOOL} | dict.fromkeys(np.sctypeDict.values(), Kind.SCALAR)


def entry_for(
    traced: Trace, compiled: Compiled, call: SplitArguments, static: StaticArguments, fallback: Entry
) -> Entry:
    """It is `fallback` itself if there is no quicker way. Native code reads Python's own containers, and no others."""
    if any(kind.labels for kind in traced.kinds) or not all(type(x) in _LEAF_KINDS for x in call.leaves):
        return fallback
    inputs = tuple(Leaf(index, _LEAF_KINDS[type(x)]) for index, x in enumerate(call.leaves))
    outputs = tuple(
        Leaf(index, _LEAF_KINDS.get(kind.weak, Kind.ARRAY if type.ndim else Kind.SCALAR))
        for index, (kind, type) in enumerate(zip(traced.kinds, traced.recording.graph.output_types))
    )
    structure, (_, keywords) = call.signature.structure, call.given
    if keywords or not (_is_native(structure) and _is_native(traced.structure)):
        flat = compiled.entry(inputs, outputs, _no_match)
        return fallback if flat is _no_match else _around_leaves(flat, call, static, traced.structure, fallback)
    given, _ = structure.unflatten(inputs)
    templates = tuple(Static(call.static[i]) if i in call.static else x for i, x in enumerate(given))
    return compiled.entry(templates, traced.structure.unflatten(outputs), fallback)


def _is_native(structure: Any) -> bool:
    def is_native(kind: Any, _: Any, children: Any) -> bool:
        # A subclass of a named tuple's class may be built, or taken apart, in a way of its own.
        is_named_tuple = tuple in kind.__bases__ and hasattr(kind, "_fields") and kind not in tree.FLATTEN_FUNCTIONS
        return (kind in (tuple, list, dict, type(None)) or is_named_tuple) and all(children)

    return structure.walk([True] * structure.num_leaves, is_native)


def _no_match(*leaves: Any) -> None:
    return None


def _around_leaves(flat: Entry, call: SplitArguments, static: StaticArguments, result: Any, fallback: Entry) -> Entry:
    """Takes the arguments apart, and builds the result, in Python. It must not keep the arrays of `call` alive."""
    structure, orders, known = call.signature.structure, call.signature.key_order, call.static
    places, names = list(known), list(call.given[1])
    has_dicts = orders != key_order(dict.fromkeys(names))

    def entry(*arguments: Any, **keywords: Any) -> Any:
        found, given = static.set_apart(arguments, keywords) if known else (known, (arguments, keywords))
        if list(keywords) == names and list(found) == places and all(map(operator.is_, found.values(), known.values())):
            leaves, form = tree.flatten(given)
            is_alike = form == structure and (not has_dicts or key_order(given) == orders)
            if is_alike and (outputs := flat(*leaves)) is not None:
                return result.unflatten(outputs)
        return fallback(*arguments, **keywords)

    return entry
