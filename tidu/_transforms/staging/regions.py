"""A loop's body or a branch's side: recorded as a graph, with what it changes in Python noted and undone."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tidu._tracing.array import operands
from tidu._tracing.follow.journal import Journal
from tidu._tracing.follow.places import ENTRIES, Place
from tidu._tracing.follow.runs import raise_if_caught
from tidu._tracing.follow.side_effects import changing
from tidu._tracing.record.recorder import Recorder, Recording
from tidu._tracing.record.tidy import tidied
from tidu_rules.primitives.conversion import cast
from tidu_rules.scope import SCOPE
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value


class Region:
    passes_on_traced_values = False

    def __init__(self, name: str, can_unroll: bool | None = None) -> None:
        self.recorder, self._can_unroll = Recorder(name), can_unroll
        self.age = self.recorder.age

    @contextlib.contextmanager
    def recording(self, places: Iterable[Place]) -> Iterator[None]:
        """`places` are the function's own variables that may be assigned, which no hook reports."""
        with self.recorder:
            scope: Any = SCOPE.get()
            outer, self.journal = scope.journal, Journal(scope, self._can_unroll)
            scope.journal = self.journal
            for place in places:
                self.journal.note_place(place)
            earlier = len(scope.refusals)
            try:
                yield
            finally:
                self.journal.undo()
                if outer is not None:
                    outer.shadows += self.journal.shadows
                if self._can_unroll:  # a refusal that the body has caught ends the attempt, and nothing more
                    raise_if_caught(scope.refusals, earlier)

    @property
    def is_reached_by_traced_values(self) -> bool:
        return bool(self.recorder.captured) or self.passes_on_traced_values

    def converted(self, value: Value, type: ArrayType) -> Value:
        if value.dtype == type.dtype or not isinstance(value, PrimitiveValue):
            return operands.cast(value, type.dtype)
        return self.recorder.apply(cast.bind(dtype=type.dtype), [value])[0]

    def finished(self, outputs: Sequence[Value]) -> Recording:
        graph, captured = self.recorder.finish(outputs)
        return Recording(tidied(graph), captured)

    @staticmethod
    def assign(place: Place, value: Any) -> None:
        """As the user's code would, so that an enclosing region sees it."""
        journal = SCOPE.get().journal  # type: ignore[union-attr]
        if journal is not None and place.key is not ENTRIES:
            if place.is_entry:
                changing(place.holder)
            elif not place.is_local:
                journal.note_place(place)
        place.set(value)

    @staticmethod
    def mark_uncertain(values: Iterable[Any]) -> None:
        """Containers of which one stands for another, on some paths. None of them may be changed any more."""
        uncertain = SCOPE.get().run.uncertain  # type: ignore[union-attr]
        uncertain.update({id(x): x for x in values if isinstance(x, list | dict) or hasattr(x, "__dict__")})
