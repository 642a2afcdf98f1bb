"""Shows code that runs late, such as a derivative rule, what it would have read when its function was called."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from tidu._tracing.follow.bindings import MOST_ENTRIES, Binding, Bindings
from tidu._tracing.follow.places import ENTRIES, LENGTH, MISSING, Place
from tidu._transforms.custom.closures import REBINDING
from tidu_rules.errors import TraceError
from tidu_rules.scope import SCOPE
from tidu_rules.values import current

# A graph copies the arrays that it uses once. Without one, every call would pay for a copy and three comparisons.
_MOST_BYTES_WITHOUT_GRAPH = 1 << 20


class _History:
    """What all the snapshots of one place know about it."""

    is_state = False  # whether late code has changed it, as it does a count, a log or a workspace
    entries = b""  # the last copy of an array, which the next snapshot may share


_HISTORIES: weakref.WeakValueDictionary[tuple[int, Any], _History] = weakref.WeakValueDictionary()


def _history(holder: Any, key: Any) -> _History:
    return _HISTORIES.setdefault((id(holder), key), _History())


class Snapshot:
    """The variables, attributes, entries and arrays that the code in `roots` can read. `name` is its function's."""

    def __init__(self, name: str, roots: Sequence[Any]) -> None:
        self._name, self._roots = name, roots
        found, scope = Bindings(roots), SCOPE.get()
        self._bindings = [
            (binding, _history(binding.place.owner, binding.place.key))
            for binding in found.all
            if binding.value is not MISSING and (binding.place.key is not LENGTH or type(binding.place.holder) is list)
        ]
        most_bytes = _MOST_BYTES_WITHOUT_GRAPH if scope is None or scope.staging is None else math.inf
        self._arrays: list[tuple[np.ndarray, bytes, _History]] = []
        for x in found.arrays:
            if type(x) is np.ndarray and x.dtype.kind in "biufc" and x.nbytes <= most_bytes and current(x) is x:
                if (history := _history(x, ENTRIES)).entries != (entries := x.tobytes()):
                    history.entries = entries
                self._arrays.append((x, history.entries, history))

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Within the block all is as it was, apart from the late code's own state. No array is written to for that."""
        bindings = [pair for pair in self._bindings if not pair[1].is_state]
        arrays = [triple for triple in self._arrays if not triple[2].is_state]
        copies = {id(x): _array_like(x, then) for x, then, _ in arrays if _differs(x, then)}
        bindings = [(Binding(place, copies.get(id(then), then)), history) for (place, then), history in bindings]
        with ExitStack() as stack:
            if copies or not all(binding.holds() for binding, _ in bindings):
                stack.enter_context(REBINDING)
                for binding, _ in bindings:
                    if not binding.holds():
                        stack.enter_context(self._swapped(binding))
            if copies and any(id(x) in copies for x in Bindings(self._roots).arrays):
                raise self._refusal("an array in a tuple, a default or a static argument")
            yield
            for binding, history in bindings:
                history.is_state |= not binding.holds()
            for x, then, history in arrays:
                if _differs(copies.get(id(x), x), then):
                    if id(x) in copies:
                        raise self._refusal("an array that it also writes to")
                    history.is_state = True

    @contextmanager
    def _swapped(self, binding: Binding) -> Iterator[None]:
        place, then = binding
        if place.key is LENGTH:
            with self._resized(place, then):
                yield
            return
        now = place.get()
        place.set(then)
        try:
            yield
            if not binding.holds():
                raise self._refusal(f"{place.name}, which it also assigns to,")
        finally:
            place.set(now)

    @contextmanager
    def _resized(self, place: Place, length: int) -> Iterator[None]:
        """The bindings of the list's entries fill those that it has lost. What is appended meanwhile ends up last."""
        items = place.holder
        later, lost = items[length:], max(length - len(items), 0)
        if lost and length > MOST_ENTRIES:
            raise self._refusal(place.name)
        items[length:] = [None] * lost
        try:
            yield
        finally:
            items[length - lost : length] = later

    def _refusal(self, what: str) -> TraceError:
        return TraceError(
            f"{self._name} has code that runs after its call, and {what} has been changed since that call. "
            "Pass it as an argument, or give each call a copy of its own."
        )


def _differs(array: np.ndarray, entries: bytes) -> bool:
    return current(array) is not array or array.tobytes() != entries


def _array_like(array: np.ndarray, entries: bytes) -> np.ndarray:
    return np.frombuffer(entries, array.dtype).reshape(array.shape).copy()
