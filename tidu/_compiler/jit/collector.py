"""Keeps the garbage collector off while graphs are built. They hold no cycles, and its passes would be quadratic."""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Iterator

from tidu._backends.cpu import system

_MANY_OBJECTS = 200_000
_PAUSED_BY: set[int] = set()  # the threads that will turn it on again


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    try:
        _PAUSED_BY.add(threading.get_ident())
        gc.disable()
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            gc.freeze()  # this pair files them with the oldest generation, without looking at any
            gc.unfreeze()
        gc.enable()
        _PAUSED_BY.discard(threading.get_ident())


def _resume_in_child() -> None:
    """Only the thread that forked goes on in the child."""
    if others := _PAUSED_BY - {threading.get_ident()}:
        _PAUSED_BY.difference_update(others)
        gc.enable()


system.register_at_fork(after_in_child=_resume_in_child)
