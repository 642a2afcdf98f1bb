"""Tables of text, and the three ways to show them. No cell is ever taken for markup."""

from __future__ import annotations

import html
import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from computegraph.listing import Tone, printable

if TYPE_CHECKING:
    from rich.console import RenderableType

MOST_ROWS = 60  # of one table in a terminal or a notebook
WIDTH = 120  # of plain text
_GAP = "  "  # before each column

# The lines of a cell. A string is one line.
Cell = str | Sequence[str]


class Column(NamedTuple):
    name: str
    is_number: bool = False
    wraps: bool = False
    tone: Tone = Tone.PLAIN


@dataclass(frozen=True)
class Table:
    """A table without rows is not shown."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    def cells(self, most_rows: int | None = None) -> list[list[list[str]]]:
        return [
            [[printable(line) for line in ([cell] if isinstance(cell, str) else cell)] for cell in row]
            for row in self.rows[:most_rows]
        ]

    def notes(self, most_rows: int | None = None) -> list[str]:
        left_out = len(self.rows) - (most_rows or len(self.rows))
        return [f"... and {left_out:,} more, which print() shows."] * (left_out > 0) + [self.note] * bool(self.note)


@dataclass(frozen=True)
class Report:
    """Plain text has every row. The other two forms abridge long tables."""

    heading: str
    summary: str
    tables: Sequence[Table]

    def __str__(self) -> str:
        blocks = ["\n".join(_plain_lines(table)) for table in self.tables if table.rows]
        head = [line for text in (self.heading, self.summary) for line in _wrapped(printable(text), WIDTH)]
        return "\n\n".join(["\n".join(head), *blocks])

    def __rich__(self) -> RenderableType:
        from rich import box, console, table, text

        parts: list[RenderableType] = [text.Text(printable(self.heading), "bold"), text.Text(printable(self.summary))]
        for each in (each for each in self.tables if each.rows):
            grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
            for name, is_number, wraps, tone in each.columns:
                justify: console.JustifyMethod = "right" if is_number else "left"
                grid.add_column(text.Text(name), style=tone.value, justify=justify, no_wrap=not wraps, overflow="fold")
            for row in each.cells(MOST_ROWS):
                grid.add_row(*[text.Text("\n".join(cell)) for cell in row])
            notes = [text.Text(note, Tone.REMARK.value) for note in each.notes(MOST_ROWS)]
            parts += [text.Text(), text.Text(printable(each.title), "bold"), grid, *notes]
        return console.Group(*parts)

    def _repr_html_(self) -> str:
        heading, summary = (html.escape(printable(text)) for text in (self.heading, self.summary))
        tables = "".join(_html_table(table) for table in self.tables if table.rows)
        # The two classes keep MathJax, old and new, from typesetting a user's dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{heading}</b><br>{summary}</p>{tables}</div>'


def _plain_lines(table: Table) -> Iterator[str]:
    rows = [[[column.name] for column in table.columns], *table.cells()]
    widths = [max(len(line) for cell in column for line in cell) for column in zip(*rows)]
    while sum(widths) + len(_GAP) * len(widths) > WIDTH:
        widths[widths.index(max(widths))] -= 1
    yield from _wrapped(printable(table.title), WIDTH)
    for row in rows:
        cells = [[part for line in cell for part in _wrapped(line, width)] for cell, width in zip(row, widths)]
        for line in itertools.zip_longest(*cells, fillvalue=""):
            padded = (t.rjust(n) if c.is_number else t.ljust(n) for t, n, c in zip(line, widths, table.columns))
            yield (_GAP + _GAP.join(padded)).rstrip()
    yield from (_GAP + line for note in table.notes() for line in _wrapped(note, WIDTH - len(_GAP)))


def _wrapped(text: str, width: int) -> list[str]:
    """The lines of a printable text. A shape in brackets stays on one.

    >>> _wrapped("float64[3, 4] -> float64[4, 3]", 28)
    ['float64[3, 4] ->', '  float64[4, 3]']
    """
    if len(text) <= width:
        return [text]
    joined = re.sub(r" (?=[^\[\]]*\])", "\0", text)
    lines = textwrap.wrap(joined, width, subsequent_indent=_GAP, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def _html_table(table: Table) -> str:
    def row(tag: str, cells: Sequence[Sequence[str]]) -> Iterator[str]:
        for column, lines in zip(table.columns, cells):
            style = f"text-align:{'right' if column.is_number else 'left'};vertical-align:top;white-space:pre-wrap"
            style += f";color:{column.tone.value}" if column.tone.value and tag == "td" else ""
            yield f'<{tag} style="{style}">{"<br>".join(map(html.escape, lines))}</{tag}>'

    head = "".join(row("th", [[column.name] for column in table.columns]))
    body = "".join(f"<tr>{''.join(row('td', cells))}</tr>" for cells in table.cells(MOST_ROWS))
    notes = "".join(f'<p style="color:{Tone.REMARK.value}">{html.escape(n)}</p>' for n in table.notes(MOST_ROWS))
    grid = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f"<p><b>{html.escape(printable(table.title))}</b></p>{grid}{notes}"
