"""A graph in Graphviz's language."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from computegraph.listing import bodies_of, externals_read, printable, tones_of


def to_dot(graph: Any) -> str:
    """Every node of `graph`. Each body is drawn once, in a frame, with a dotted line from the nodes that hold it."""
    lines = ["digraph {", "  compound=true;", '  node [shape=box, style=rounded, fontname="monospace", fontsize=10];']
    numbers, pending = {graph: 0}, [graph]
    for number, each in enumerate(pending):  # grows as bodies are met
        links = []
        for node in each.nodes:
            for body in bodies_of(node.operation):
                if body not in numbers:
                    numbers[body] = len(pending)
                    pending.append(body)
                frame = f"[style=dotted, arrowhead=none, lhead=cluster_{numbers[body]}]"
                links.append(f"  g{number}_node{node.id} -> g{numbers[body]}_return {frame};")
        opening = f"  subgraph cluster_{number} {{" if number else "  {"
        lines += [opening, *(f"    {statement};" for statement in _statements(each, f"g{number}")), "  }", *links]
    return "\n".join([*lines, "}"])


def _label(*parts: Any) -> str:
    # Graphviz reads backslash escapes and HTML entities inside a quoted label.
    texts = [printable(part) for part in parts if part is not None and str(part)]
    escaped = (text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for text in texts)
    return 'label="' + "\\n".join(escaped) + '"'


def _statements(graph: Any, prefix: str) -> Iterator[str]:
    colours = [f'color="{tone.value or "black"}"' for tone in tones_of(graph)]
    homes = {id: f"{prefix}_node{node.id}" for id, node in graph.producers.items()}
    for id in itertools.chain(graph.inputs, externals_read(graph)):
        homes[id] = f"{prefix}_value{id}"
        kind, style = ("external", "dashed") if id in graph.externals else ("input", "solid")
        yield f"{homes[id]} [{_label(f'{kind} %{id}', graph.types[id])}, shape=ellipse, style={style}, {colours[id]}]"
    for node in graph.nodes:
        colour = f", {colours[node.outputs[0]]}" if node.outputs else ""
        yield f"{prefix}_node{node.id} [{_label(node.operation, *node.types, node.source)}{colour}]"
        yield from (f"{homes[id]} -> {prefix}_node{node.id} [{colours[id]}]" for id in node.inputs)
    yield f'{prefix}_return [label="return", shape=ellipse, style=solid]'
    yield from (f"{homes[id]} -> {prefix}_return [{colours[id]}]" for id in graph.outputs)
