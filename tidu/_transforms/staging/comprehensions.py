"""Comprehensions, as loops that may be staged. `element` and `keeps` are functions of the loop's variables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tidu._tracing.follow import access
from tidu._tracing.follow.calls import call
from tidu._tracing.follow.side_effects import changing, note_made
from tidu._transforms.staging.branches import choose, truth
from tidu._transforms.staging.forms import is_number
from tidu._transforms.staging.iterables import Indexed, indexed
from tidu._transforms.staging.loops import for_
from tidu_rules.values import current

Function = Callable[..., Any]


def _variables(item: Any, unpacks: bool, element: Function) -> tuple[Any, ...]:
    parts, expected = tuple(access.iterated(item)) if unpacks else (item,), element.__code__.co_argcount
    if len(parts) != expected:  # Python's own error, whose words vary with the release
        exec(f"[{'_,' * expected}] = item", {"item": item if type(item) in (list, tuple, dict) else iter(parts)})
    return parts


def _each(use: Function, unpacks: bool, element: Function, keeps: Function | None) -> Function:
    """The body of the loop. An element that may or may not be kept is 0 if it is not."""

    def body(item: Any) -> None:
        given = _variables(item, unpacks, element)
        if (is_kept := keeps is None or truth(keeps(*given))) is not False:
            use(choose(is_kept, lambda: element(*given), lambda: 0))

    return body


def collect(iterable: Any, unpacks: bool, element: Function, keeps: Function | None = None) -> list[Any]:
    found: list[Any] = []
    note_made(found)

    def append(value: Any) -> None:
        changing(found)
        found.append(value)

    for_(iterable, _each(append, unpacks, element, keeps), None, element.__code__)
    return found


def total(
    function: Any, is_list: bool, iterable: Any, unpacks: bool, element: Function, keeps: Function | None = None
) -> Any:
    """`function` of a comprehension, where that is called `sum`. Python's own needs no list, and so no known length."""
    if function is not sum:
        source = iterable.items() if type(iterable) is Indexed else access.iterated(iterable)
        variables = (_variables(item, unpacks, element) for item in source)
        items = (element(*given) for given in variables if keeps is None or keeps(*given))
        return call(function, list(items) if is_list else items)()
    has_length = (described := indexed(iterable)) is None or type(described.length) is int
    if has_length and is_list:
        return call(sum, collect(iterable, unpacks, element, keeps))()
    result, waiting = 0, list[Any]()
    note_made(waiting)

    def add(value: Any) -> None:
        """Numbers wait to be added all at once. An array does so as a copy, since a later trip may write to it."""
        nonlocal result
        changing(waiting)
        if has_length and is_number(value) and is_number(result):
            waiting.append(current(value).copy("K") if isinstance(value, np.ndarray) else value)
        else:
            result = call(sum, [*waiting, value], result)()
            waiting.clear()

    for_(iterable, _each(add, unpacks, element, keeps), lambda: result, element.__code__)
    return call(sum, waiting, result)()
