"""The functions whose calls are shown to the builder's `shortcut` before they go the general way."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tidu_rules.scope import SCOPE

# By id: what is called, which is held so that no other object takes its id; the function that it stands for; and how
# many of its first arguments are arrays.
SHORTCUTS: dict[int, tuple[Any, Any, int]] = {}
_OPTION_TYPES = frozenset([int, bool, type(None)])


def allow_shortcut(*functions: Any, arrays: int = 1) -> None:
    """Declares that each gives a new array, by operations that depend on the types of its `arrays` and not on more."""
    SHORTCUTS.update({id(function): (function, function, arrays) for function in functions})


def share_shortcut(stand_in: Any, function: Any) -> None:
    """Gives `stand_in` the shortcut of `function`, if that has one."""
    if id(function) in SHORTCUTS:
        SHORTCUTS[id(stand_in)] = stand_in, *SHORTCUTS[id(function)][1:]


def by_shortcut(callee: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The result of a call of one of `SHORTCUTS`, or `None` if it has to go the general way."""
    scope, (_, function, arrays) = SCOPE.get(), SHORTCUTS[id(callee)]
    if scope is None:
        return None
    if len(arguments) == arrays < 3 and not keywords and arguments[-1] is not None:
        quick = scope.builder.shortcut(function, arguments[0], arguments[1] if arrays == 2 else None)
    elif arrays == 1 and arguments and _OPTION_TYPES.issuperset(map(type, (*arguments[1:], *keywords.values()))):
        quick = scope.builder.shortcut((function, arguments[1:], *keywords.items()), arguments[0])
    else:
        quick = None
    if quick is not None or type(function) is np.ufunc:
        return quick
    return scope.builder._shortcut_call(function, arguments[:arrays], arguments[arrays:], keywords)


allow_shortcut(np.sum, np.prod, np.max, np.min, np.mean, np.var, np.trace, np.cumsum, np.cumprod, np.diff, np.sort)
allow_shortcut(np.roll, np.tile, np.repeat, np.pad, np.tril, np.triu, np.linalg.inv, np.linalg.det)
allow_shortcut(np.stack, np.concatenate, np.hstack, np.vstack, np.column_stack)
allow_shortcut(np.matmul, np.dot, np.outer, np.tensordot, np.cross, np.linalg.solve, arrays=2)
allow_shortcut(np.append, np.take, np.take_along_axis, arrays=2)
allow_shortcut(np.where, np.clip, arrays=3)
allow_shortcut(np.einsum, arrays=sys.maxsize)
