"""A graph as lines of text: plain, in a terminal's colours, or as HTML."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from computegraph.operation import Linearized

MOST_LINES = 120  # of one graph in a terminal or a notebook. A body that is nested in it has half as many.
_MOST_ITEMS = 24  # in a list of values
_MOST_CHARACTERS = 160  # of an operation


class Tone(enum.Enum):
    """What a piece of text stands for. The colours suit dark and light backgrounds, and colour-blind readers."""

    PLAIN = ""
    RESIDUAL = "#2f81d6"
    LINEAR = "#d9730d"
    REMARK = "#808080"


Line = tuple[tuple[str, Tone], ...]


@dataclass(frozen=True)
class Listing:
    """Text that is never taken for markup."""

    lines: tuple[Line, ...]

    def __str__(self) -> str:
        return "\n".join("".join(text for text, _ in line) for line in self.lines)

    def __rich_console__(self, console: Any, options: Any) -> Iterator[Any]:
        for line in self.lines:
            row = console.render_str("")  # an empty rich Text, got without importing rich
            for text, tone in line:
                row.append(text, tone.value)
            yield row

    def _repr_html_(self) -> str:
        import html

        def span(text: str, tone: Tone) -> str:
            return f'<span style="color:{tone.value}">{html.escape(text)}</span>' if tone.value else html.escape(text)

        return "<pre>" + "\n".join("".join(span(*piece) for piece in line) for line in self.lines) + "</pre>"


def printable(value: Any) -> str:
    """`value` as one line, with control characters spelled out so that a terminal does not obey them."""
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def bodies_of(operation: Any) -> Iterable[Any]:
    """An operation that holds graphs, such as a loop, may offer them as `graphs`."""
    return getattr(operation, "graphs", ())


def externals_read(graph: Any) -> list[int]:
    """A rule is offered values that it may not need, and those would only be clutter."""
    read = {*graph.outputs, *(id for node in graph.nodes for id in node.inputs)} if graph.externals else set()
    return [id for id in graph.externals if id in read]


def tones_of(graph: Any) -> list[Tone]:
    """The flow that each value belongs to. A graph with nothing linear in it has no flows."""
    linear: set[int] = set()
    for node in graph.nodes:
        if isinstance(node.role, Linearized):
            linear.update(node.outputs, (id for id, active in zip(node.inputs, node.role.active_mask) if active))
    other = Tone.RESIDUAL if linear else Tone.PLAIN
    return [Tone.LINEAR if id in linear else other for id in range(len(graph.types))]


def list_graph(graph: Any, abridged: bool) -> Listing:
    """Bodies are nested under the first node that holds them. An abridged listing leaves out what is too long."""
    lines = list(_lines(graph, "", MOST_LINES if abridged else None, set()))
    if abridged and len(lines) > 3 * MOST_LINES:
        lines[2 * MOST_LINES : -MOST_LINES] = [((f"  ... {len(lines) - 3 * MOST_LINES:,} more lines", Tone.REMARK),)]
    if abridged and any(tone is Tone.LINEAR for line in lines for _, tone in line):
        lines.append((("residual flow", Tone.RESIDUAL), (", ", Tone.REMARK), ("linear flow", Tone.LINEAR)))
    return Listing(tuple(lines))


def _lines(graph: Any, margin: str, most: int | None, shown: set[Any]) -> Iterator[Line]:
    tones = tones_of(graph)

    def plain(text: str) -> tuple[str, Tone]:
        return text, Tone.PLAIN

    def names(ids: Any, typed: bool = False) -> Iterator[tuple[str, Tone]]:
        kept = ids[:_MOST_ITEMS] if most else ids
        for position, id in enumerate(kept):
            type = f": {printable(graph.types[id])}" if typed and graph.types[id] is not None else ""
            yield from [plain(", ")] * (position > 0) + [(f"%{id}{type}", tones[id])]
        if len(kept) < len(ids):
            yield f", ... {len(ids) - len(kept):,} more", Tone.REMARK

    def ends(items: Any, noun: str) -> Iterator[Any]:
        """The items, with a remark in place of the middle if they are too many."""
        if most is None or len(items) <= most:
            return iter(items)
        half = most // 2
        return iter([*items[:half], f"{margin}  ... {len(items) - 2 * half:,} more {noun}", *items[-half:]])

    yield plain(f"{margin}graph("), *names(graph.inputs, typed=True), plain(")")
    for id in ends(externals_read(graph), "externals"):
        yield ((id, Tone.REMARK),) if type(id) is str else (plain(f"{margin}  external "), *names([id], typed=True))
    for node in ends(graph.nodes, "nodes"):
        if type(node) is str:
            yield ((node, Tone.REMARK),)
            continue
        name, is_linear = printable(node.operation), isinstance(node.role, Linearized)
        name = f"{name[:_MOST_CHARACTERS]}..." if most and len(name) > _MOST_CHARACTERS else name
        tone = Tone.LINEAR if is_linear else tones[node.outputs[0]] if node.outputs else Tone.PLAIN
        yield (
            *(plain(f"{margin}  "), *names(node.outputs, typed=True), plain(" = ")),
            *((f"linear {name}" if is_linear else name, tone), plain("("), *names(node.inputs), plain(")")),
            (f"  # {printable(node.source)}" if node.source and str(node.source) else "", Tone.REMARK),
        )
        for body in bodies_of(node.operation):
            if body in shown:
                yield ((f"{margin}    graph as above", Tone.REMARK),)
            else:
                shown.add(body)
                yield from _lines(body, f"{margin}    ", most and max(most // 2, 8), shown)
    yield plain(f"{margin}  return "), *names(graph.outputs)
