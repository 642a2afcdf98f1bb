import html.parser
import re
from dataclasses import dataclass

from rich.console import Console

from computegraph import GraphBuilder, Linearized
from computegraph.listing import MOST_LINES, Tone

HOSTILE = '[red]<b>"&lt;\\N:smile:\x1b[2J\n[/]\\'
SPELLED = '[red]<b>"&lt;\\N:smile:\\x1b[2J\\n[/]\\'


@dataclass(frozen=True)
class Named:
    name: str
    graphs: tuple = ()
    effectful = False

    def __str__(self):
        return self.name


def chain(*operations, source=None):
    builder = GraphBuilder()
    values = [builder.add_input()]
    for operation in operations:
        values = builder.add_operation(operation, values, source=source)
    return builder.build(values)


def in_terminal(graph):
    console = Console(width=300, color_system=None)
    with console.capture() as captured:
        console.print(graph)
    return captured.get()


class Page(html.parser.HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_body_is_nested_under_its_node_and_listed_once():
    loop = Named("loop", (chain(Named("inner")),))
    assert str(chain(loop, loop)).splitlines() == [
        "graph(%0)",
        "  %1 = loop(%0)",
        "    graph(%0)",
        "      %1 = inner(%0)",
        "      return %1",
        "  %2 = loop(%1)",
        "    graph as above",
        "  return %2",
    ]


def test_the_two_flows_have_two_colours_in_every_form():
    builder = GraphBuilder()
    x, dx = builder.add_input(), builder.add_input()
    (slope,) = builder.add_operation(Named("cos"), [x])
    graph = builder.build(builder.add_operation(Named("times"), [slope, dx], role=Linearized((False, True))))
    console, blue, orange = Console(color_system="truecolor"), Tone.RESIDUAL.value, Tone.LINEAR.value
    colours = {piece.text: piece.style.color.name for piece in console.render(graph) if piece.style}
    assert [colours[text] for text in ("%0", "%1", "cos", "linear times")] == [blue, orange, blue, orange]
    assert f'{blue}">cos<' in graph._repr_html_() and f'{orange}">linear times<' in graph._repr_html_()
    assert f'"cos", color="{blue}"' in graph.to_dot() and f'"times", color="{orange}"' in graph.to_dot()
    assert blue not in chain(Named("cos"))._repr_html_()


def test_a_huge_graph_is_abridged_for_display_and_whole_as_text():
    graph = chain(*[Named("step")] * 3000)
    for shown in (in_terminal(graph), Page(graph._repr_html_()).text):
        assert shown.count("step") == MOST_LINES
        assert f"{3000 - MOST_LINES:,} more nodes" in shown and "return %3000" in shown
    assert str(graph).count("step") == 3000


def test_many_long_bodies_are_abridged_too():
    graph = chain(*[Named("loop", (chain(*[Named("step")] * 50),)) for _ in range(50)])
    assert len(in_terminal(graph).splitlines()) == 3 * MOST_LINES + 1


def test_names_and_sources_stay_text_in_a_terminal_and_in_html():
    graph = chain(Named(HOSTILE), source=HOSTILE)
    page = Page(graph._repr_html_())
    assert page.tags == {"pre", "span"}
    assert in_terminal(graph).count(SPELLED) == page.text.count(SPELLED) == 2


def test_names_and_sources_stay_inside_their_labels_in_dot():
    quoted = r'"((?:[^"\\\n]|\\.)*)"'
    hostile, tame = (chain(Named(text), source=text).to_dot() for text in (HOSTILE, "tame"))
    assert re.sub(quoted, "", hostile) == re.sub(quoted, "", tame)
    (label,) = [text for text in re.findall(quoted, hostile) if "smile" in text]
    drawn = re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], label)
    assert html.unescape(drawn) == f"{SPELLED}\n{SPELLED}"


def test_dot_has_an_edge_for_each_operand_and_a_frame_for_each_body():
    loop = Named("loop", (chain(Named("inner")),))
    dot = chain(loop, loop).to_dot()
    assert dot.count("subgraph cluster_") == 1
    assert set(re.findall(r"(\w+) -> (\w+)", dot)) == {
        *[("g0_value0", "g0_node0"), ("g0_node0", "g0_node1"), ("g0_node1", "g0_return")],
        *[("g0_node0", "g1_return"), ("g0_node1", "g1_return")],
        *[("g1_value0", "g1_node0"), ("g1_node0", "g1_return")],
    }
