"""Makes the traceback of one of tidu's errors end in the user's own code."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import ParamSpec, TypeVar

from tidu_rules.errors import Error
from tidu_rules.source import is_library_frame

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def drop_library_frames(error: BaseException) -> None:
    """Leaves only the user's frames in the traceback so far, unless `TIDU_FULL_TRACEBACKS` is set."""
    _drop_frames(error, is_library_frame)


def drop_runtime_frames(error: BaseException) -> None:
    """Takes out the frames that stand between a converted function and what it calls."""
    _drop_frames(error, lambda frame: frame.f_globals.get("__name__", "").startswith(_BETWEEN_CALLS))


_BETWEEN_CALLS = ("tidu._tracing.follow.", "tidu._transforms.staging.")


def _drop_frames(error: BaseException, is_dropped: Callable[[FrameType], bool]) -> None:
    if os.environ.get("TIDU_FULL_TRACEBACKS"):
        return
    kept, entry = [], error.__traceback__
    while entry is not None:
        if not is_dropped(entry.tb_frame):
            kept.append(entry)
        entry = entry.tb_next
    for old in reversed(kept):
        entry = TracebackType(entry, old.tb_frame, old.tb_lasti, old.tb_lineno)
    error.__traceback__ = entry


def with_user_traceback(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a function that users call."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **keywords)
        except Error as error:
            drop_library_frames(error)
            raise

    return call
