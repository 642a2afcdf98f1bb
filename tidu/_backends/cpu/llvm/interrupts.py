"""Keeps Ctrl-C out of llvmlite, where it can leave the library's lock held or have an object freed twice."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from llvmlite.binding import ffi

LLVM_LOCK = ffi.lib._lock._lock


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Holds back SIGINT until the block ends."""
    received: list[Any] = []
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    try:
        signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])


def release_abandoned_lock() -> None:
    """An exception in any other call of llvmlite, such as a destructor's, may have left this thread with its lock."""
    while LLVM_LOCK._is_owned():
        LLVM_LOCK.release()
