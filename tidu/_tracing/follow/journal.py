"""What the body of a loop, or one side of a branch, changes outside itself. All of it can be undone.

Every assignment and write in followed code passes through here, in helpers and methods too. So what a loop carries is
observed, and no analysis has to find it.
"""

from __future__ import annotations

import operator
from collections import deque
from typing import TYPE_CHECKING, Any

from tidu._tracing.follow.places import APPENDED, ENTRIES, MISSING, Place
from tidu_rules.errors import TraceError
from tidu_rules.scope import Scope

if TYPE_CHECKING:
    from tidu._tracing.array.storage import Storage
    from tidu._tracing.follow.shadows import Shadow


class Journal:
    """The changes made while the recorder of `scope` traces one body or side.

    The argument `can_unroll` tells whether a loop may yet be run as Python instead, and is None for a branch. The
    attribute tells that of this or any loop around it, and `innermost_can_unroll` of the nearest loop alone.
    """

    def __init__(self, scope: Scope, can_unroll: bool | None) -> None:
        outer: Journal | None = scope.journal
        around = scope.outer and scope.outer.staging
        self.recorder, self.age = scope.builder, scope.builder.age
        self.can_unroll: bool = can_unroll or bool(outer and outer.can_unroll)
        self.innermost_can_unroll: bool = (
            bool(outer and outer.innermost_can_unroll) if can_unroll is None else can_unroll
        )
        # Arrays older than this belong to another function, such as that around the body of a `tidu.scan`.
        self.oldest: int = outer.oldest if outer and outer.recorder is around else around.age if around else -1
        # By id: the objects made in this or an enclosing journal, with their ages, and the lists that were read.
        self.made: dict[int, tuple[Any, int]] = outer.made if outer else {}
        self.read: dict[int, tuple[Any, int]] = outer.read if outer else {}
        self.shadows: list[Shadow] = []
        # Of the innermost loop: its age, and by id the older arrays that writes to newer ones may have reached.
        self._loop_age: int = self.age if can_unroll is not None else outer._loop_age if outer else -1
        self.spoiled: dict[int, tuple[Storage, Storage]] = outer.spoiled if outer and can_unroll is None else {}
        self.raised: list[BaseException] = outer.raised if outer else []  # the last that a `raise` statement made
        self.is_raising = False  # while an exception's message is being made, which may show a value that is not known
        self._places: dict[Place, Any] = {}  # each with the value that it had before
        self.containers: dict[int, tuple[Any, Any]] = {}  # by id, each with a copy of what it held before

    def is_fresh(self, thing: Any) -> bool:
        """Whether `thing` was made since this journal began, so that changes to it need no undoing."""
        return self.made.get(id(thing), (None, -1))[1] > self.age

    def has_read(self, items: list[Any]) -> bool:
        return self.read.get(id(items), (None, -1))[1] > self.age

    def note_place(self, place: Place) -> None:
        """Before `place` is assigned to."""
        if place not in self._places and not self.is_fresh(place.owner):
            self._places[place] = place.get()

    def note_array(self, owner: Storage) -> None:
        if (place := Place(owner, ENTRIES, "an array")) not in self._places:
            self._places[place] = owner._value

    def note_spoiled(self, owner: Storage, written: Storage) -> None:
        if owner._age < self._loop_age < written._age:
            self.spoiled[id(owner)] = owner, written

    def note_container(self, container: Any) -> None:
        if id(container) not in self.containers and not self.is_fresh(container):
            self.containers[id(container)] = container, dict(container) if isinstance(container, dict) else [*container]

    def changes(self) -> dict[Place, Any]:
        """The new value at each place that has one. That of a list's `APPENDED` is a tuple."""
        found = {
            place: new for place, old in self._places.items() if not place.is_dead and (new := place.get()) is not old
        }
        for container, old in self.containers.values():
            name = f"a {type(container).__name__}"
            if isinstance(container, dict):
                keys = [key for key in {**old, **container} if container.get(key, MISSING) is not old.get(key, MISSING)]
                found |= {
                    Place(container, key, f"the entry {key!r} of {name}", is_entry=True): container.get(key, MISSING)
                    for key in keys
                }
            elif isinstance(container, list) and len(container) >= len(old):
                pairs = enumerate(zip(container, old))
                found |= {
                    Place(container, i, f"entry {i} of {name}", is_entry=True): new
                    for i, (new, was) in pairs
                    if new is not was
                }
                if len(container) > len(old):
                    found[Place(container, APPENDED, f"what is appended to {name}", is_entry=True)] = tuple(
                        container[len(old) :]
                    )
            elif not _same_items(container, old):
                raise TraceError(f"{name} that was made outside is changed here, by more than appending.")
        return found

    def undo(self) -> None:
        for place, old in self._places.items():
            if place.key is not ENTRIES:
                place.set(old)
            elif place.holder._value is not old:
                place.holder._value = old
                place.holder._version += 1
        for container, old in self.containers.values():
            if isinstance(container, dict) or not _same_items(container, old):
                container.clear()
                (container.extend if isinstance(container, list | deque) else container.update)(old)


def _same_items(container: Any, old: list[Any]) -> bool:
    return len(container) == len(old) and all(map(operator.is_, container, old))
