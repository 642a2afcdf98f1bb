"""What is known of the loops of one recording: which were staged by choice, and which stayed unrolled, and why."""

from __future__ import annotations

from collections import Counter
from contextvars import ContextVar
from typing import Any

from tidu_rules.errors import Error
from tidu_rules.source import Source

_MOST_FAILURES = 3  # to stage one loop, which is met again on each trip of an unrolled loop around it


class Attempts:
    def __init__(self, is_allowed: bool, is_deep: bool = False) -> None:
        """The function `is_deep` if it recurses too far for each of its blocks to take a frame."""
        self._is_allowed, self.is_deep = is_allowed, is_deep
        self._failures: Counter[Any] = Counter()
        self.unrolled: dict[Source | None, str] = {}
        self.operations_saved = 0

    def may_stage(self, site: Any) -> bool:
        return self._is_allowed and self._failures[site] < _MOST_FAILURES

    def note_staged(self, operations: int) -> None:
        self.operations_saved += operations

    def note_unrolled(self, site: Any, source: Source | None, reason: Exception | str) -> None:
        self._failures[site] += 1
        self.unrolled.setdefault(source, in_words(reason))


def in_words(reason: Exception | str) -> str:
    if isinstance(reason, Error):
        return f"{reason.message.partition('. ')[0].rstrip('.')}, at {reason.source}"
    return reason if isinstance(reason, str) else f"tracing its body raises {type(reason).__name__}: {reason}"


ATTEMPTS: ContextVar[Attempts | None] = ContextVar("tidu_attempts", default=None)
