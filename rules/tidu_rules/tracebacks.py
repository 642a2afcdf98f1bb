"""Makes the traceback of one of tidu's errors end in the user's own code."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from tidu_rules.errors import Error
from tidu_rules.source import is_library_frame

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def drop_library_frames(error: BaseException) -> None:
    """Leaves only the user's frames in the traceback so far, unless `TIDU_FULL_TRACEBACKS` is set."""
    if os.environ.get("TIDU_FULL_TRACEBACKS"):
        return
    kept, entry = [], error.__traceback__
    while entry is not None:
        if not is_library_frame(entry.tb_frame):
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
