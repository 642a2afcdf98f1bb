"""What a check raises, and how that reads in a terminal, a notebook and a plain traceback."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tidu import tree
from tidu.testing._settings import Settings
from tidu_rules.errors import Error
from tidu_rules.source import Source
from tidu_rules.sparse import is_sparse

if TYPE_CHECKING:
    from rich.console import RenderableType


class Inconclusive(Error):
    """Neither a pass nor a failure: no example could be decided, or a higher derivative is wrong at a single point."""


@dataclass(frozen=True)
class Report:
    title: str
    summary: str
    rows: tuple[tuple[str, str], ...]
    snippet: str
    source: Source | None = None

    def __str__(self) -> str:
        width = max((len(label) for label, _ in self.rows), default=0)
        facts = [f"  {label:<{width}}  " + text.replace("\n", "\n" + " " * (width + 4)) for label, text in self.rows]
        code = [f"    {line}" for line in self.snippet.splitlines()]
        return "\n".join([f"{self.title}. {self.summary}", "", *facts, "", "  To reproduce it:", "", *code])

    def __rich__(self) -> RenderableType:
        from rich.console import Group
        from rich.panel import Panel
        from rich.syntax import Syntax
        from rich.table import Table
        from rich.text import Text

        # Everything is wrapped in Text, so that brackets in users' names are not read as markup.
        facts = Table.grid(padding=(0, 2))
        facts.add_column(style="bold", no_wrap=True)
        facts.add_column(overflow="fold")
        for label, text in self.rows:
            facts.add_row(Text(label), Text(text, style="yellow" if label == "hint" else ""))
        code = Syntax(self.snippet, "python", theme="ansi_light", background_color="default", word_wrap=True)
        body = Group(Text(self.summary), Text(), facts, Text(), code)
        return Panel(body, title=Text(self.title, style="bold red"), title_align="left", border_style="red")


class CheckFailure(Error, AssertionError):
    """A broken `law`, with the shrunk `inputs` that show it and the rule's `source` line. `rich.print` draws it."""

    def __init__(self, law: str, inputs: tuple[Any, ...], report: Report, source: Source | None) -> None:
        super().__init__(str(report), source)
        self.law, self.inputs, self._report = law, inputs, report

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.law, self.inputs, self._report, self.source)

    def __rich__(self) -> RenderableType:
        return self._report.__rich__()


def name_of(subject: Any) -> str:
    while isinstance(subject, functools.partial):
        subject = subject.func
    name = getattr(subject, "name", None) or getattr(subject, "__name__", None)
    return name if isinstance(name, str) else type(subject).__name__


class _Code(str):
    """Text that stands for itself inside the repr of a container."""

    def __repr__(self) -> str:
        return str(self)


def as_code(data: Any) -> str:
    """An expression for `data` that keeps every bit of its arrays."""

    def number(x: Any) -> Any:
        if isinstance(x, list):
            return [number(item) for item in x]
        if isinstance(x, complex):
            return _Code(f"complex({number(x.real)!r}, {number(x.imag)!r})")
        return _Code(repr(x).replace("nan", "np.nan").replace("inf", "np.inf"))

    def leaf(x: Any) -> Any:
        if is_sparse(x):
            entries = x.tocoo()
            return _Code(f"scipy.sparse.{type(x).__name__}({as_code((entries.data, entries.coords))}, {x.shape})")
        if not isinstance(x, np.ndarray | np.generic):
            return number(x) if isinstance(x, float | complex) else x
        if x.size == 0:
            return _Code(f"np.zeros({x.shape}, np.{x.dtype})")
        return _Code(f"np.array({number(x.tolist())!r}{'' if x.dtype == float else f', np.{x.dtype}'})")

    return repr(tree.map(leaf, data))


def snippet(
    subject: Any, params: Mapping[str, Any], inputs: Sequence[Any], order: int, settings: Settings, grads_only: bool
) -> str:
    """Code that fails in the same way, given `np`, `scipy`, `tidu` and the subject."""
    name, lines = _variable_holding(subject), []
    if params:
        lines.append("from functools import partial")
        name = f"partial({name}, {', '.join(f'{key}={value!r}' for key, value in params.items())})"
    lines.append(f"inputs = {as_code(tuple(inputs))}")
    options = f"order={order}" + ("" if settings == Settings() else f", settings=tidu.testing.{settings!r}")
    if grads_only:
        return "\n".join([*lines, f"tidu.testing.check_grads({name}, inputs, {options})"])
    call = f"tidu.testing.check({name}, *map(just, inputs), {options})"
    return "\n".join(["from hypothesis.strategies import just", *lines, call])


def _variable_holding(subject: Any) -> str:
    """The subject's own name if code can use it, or else what a caller calls it."""
    name, frame = name_of(subject), sys._getframe()
    if name.isidentifier() and not isinstance(subject, functools.partial):
        return name
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("tidu."):
        frame = frame.f_back
    variables = {**frame.f_globals, **frame.f_locals}
    return next((key for key, value in variables.items() if value is subject and key.isidentifier()), "subject")
