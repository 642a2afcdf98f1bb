"""The functions whose calls are shown to the builder's `shortcut` before they go the general way."""

from __future__ import annotations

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
    if scope is None or len(arguments) < arrays:
        return None
    if arrays == 2:
        is_bare = len(arguments) == 2 and not keywords and arguments[1] is not None
        return scope.builder.shortcut(function, arguments[0], arguments[1]) if is_bare else None
    if len(arguments) == 1 and not keywords:
        return scope.builder.shortcut(function, arguments[0])
    rest = arguments[1:]
    if _OPTION_TYPES.issuperset(map(type, (*rest, *keywords.values()))):
        return scope.builder.shortcut((function, rest, *keywords.items()), arguments[0])
    return None


allow_shortcut(np.sum, np.prod, np.max, np.min, np.mean, np.cumsum, np.roll)
allow_shortcut(np.matmul, np.dot, arrays=2)
