"""Where in the user's program something happened."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

# Frames of these packages are never the line to blame.
_LIBRARIES = frozenset(
    [
        "computegraph",
        "tidu_rules",
        "tidu",
        "numpy",
        "scipy",
        "optree",
        "opt_einsum",
        "einops",
        "contextlib",
        "functools",
    ]
)


class Source(NamedTuple):
    """A line of the user's program. `backward` tells the reader of a plan that the work is the line's derivative."""

    file: str
    line: int
    backward: bool = False

    def __str__(self) -> str:
        return f"{self.file_name}:{self.line}" if self.file else ""

    @property
    def file_name(self) -> str:
        """Without its folder. A notebook's cell, whose file has a random name, is called as its prompt is."""
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        cell = shell and getattr(shell.compile, "format_code_name", lambda file: None)(self.file)
        return cell[1] if cell else os.path.basename(self.file)

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def quote(self) -> str:
        return f"{self}   {self.text}".rstrip()


@functools.cache
def _is_library_module(name: str) -> bool:
    return name.partition(".")[0] in _LIBRARIES


_HERE = os.path.dirname(__file__)
# In a checkout, `tidu_rules` lies one folder further down than the other two packages.
_OWN_FOLDERS = tuple(
    os.path.join(os.path.normpath(os.path.join(_HERE, up)), package, "")
    for up in ("..", "../..")
    for package in ("tidu", "tidu_rules", "computegraph")
    if os.path.exists(os.path.join(_HERE, up, package, "py.typed"))
)


def is_tidus(file: str) -> bool:
    return file.startswith(_OWN_FOLDERS)


@functools.cache
def is_installed(file: str) -> bool:
    """Whether `file` belongs to the standard library or to an installed package."""
    is_standard = file.startswith((os.path.join(os.path.dirname(os.__file__), ""), "<frozen "))
    return is_standard or not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))


def is_library_frame(frame: FrameType) -> bool:
    return _is_library_module(frame.f_globals.get("__name__", ""))


def user_source() -> Source | None:
    """The innermost line on the stack that belongs to the user."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not _is_library_module(frame.f_globals.get("__name__", "")):
            return Source(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def raising_source(error: BaseException) -> Source | None:
    """The innermost line in the traceback of `error` that belongs to the user."""
    source, entry = None, error.__traceback__
    while entry is not None:
        if not is_library_frame(entry.tb_frame):
            source = Source(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
        entry = entry.tb_next
    return source


def definition_source(function: Callable[..., Any] | None) -> Source | None:
    """The line at which `function` is defined, if it is written in Python."""
    while hasattr(function, "__wrapped__") or isinstance(function, functools.partial):
        function = getattr(function, "__wrapped__", None) or function.func  # type: ignore[union-attr]
    code = getattr(function, "__code__", None)
    return None if code is None else Source(code.co_filename, code.co_firstlineno)
