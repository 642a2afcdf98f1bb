"""The tables in the report on a plan."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from computegraph.listing import Tone
from tidu._backends.admission import computes
from tidu._backends.compiled import PlannedKernel
from tidu._compiler.elect import Choice
from tidu._compiler.explain import phrases
from tidu._compiler.explain.report import Column, Table
from tidu._compiler.recognise import PatternMatch
from tidu_rules.operation import ArrayGraph
from tidu_rules.primitive import Primitive
from tidu_rules.source import Source
from tidu_rules.types import ArrayType

NUMBER = Column("#", is_number=True, tone=Tone.REMARK)
PLACE = Column("from", wraps=True, tone=Tone.RESIDUAL)


def place_column(only_file: str | None) -> Column:
    return PLACE._replace(name="lines") if only_file else PLACE


def argument_table(names: Sequence[str], types: Sequence[ArrayType]) -> Table:
    """It has rows only if there are more arguments than the heading lists."""
    rows = list(zip(names, map(str, types))) if len(types) > phrases.MOST_TYPES else []
    return Table("Arguments", [Column("name", wraps=True), Column("type")], rows)


def kernel_table(kernels: Sequence[PlannedKernel]) -> Table:
    file = phrases.only_file(kernels)
    columns = [NUMBER, Column("kernel", wraps=True), Column("shapes", wraps=True), place_column(file)]
    columns += [Column("by"), Column("live", is_number=True)]
    rows = [
        (
            str(number),
            "| " * kernel.depth + phrases.work(kernel),
            phrases.shapes(kernel),
            phrases.places(kernel.sources, file),
            kernel.backend.value + "*" * kernel.threaded,
            phrases.size(kernel.live_bytes),
        )
        for number, kernel in enumerate(kernels)
    ]
    notes = {
        "A * marks a kernel that threads share.": any(kernel.threaded for kernel in kernels),
        "A | marks one inside a loop or a branch.": any(kernel.depth for kernel in kernels),
        phrases.PRIME_NOTE: any(source.backward for kernel in kernels for source in kernel.sources),
    }
    return Table(
        f"Kernels, from {file}" if file else "Kernels",
        columns,
        rows,
        " ".join(note for note, applies in notes.items() if applies),
    )


def declined_table(kernels: Sequence[PlannedKernel]) -> Table:
    columns = [NUMBER, Column("kernel", wraps=True), Column("declined by"), Column("because", wraps=True)]
    rows = [
        (str(number), kernel.name, backend.value, reason)
        for number, kernel in enumerate(kernels)
        for backend, reason in kernel.declined
    ]
    return Table("Declined", columns, rows)


def unrolled_table(reasons: Mapping[Source | None, str]) -> Table:
    rows = [(phrases.places([source]), reason) for source, reason in reasons.items()]
    return Table("Loops that stayed unrolled", [PLACE, Column("because", wraps=True)], rows)


def pattern_table(core: ArrayGraph, candidates: Sequence[PatternMatch], kernels: Sequence[PlannedKernel]) -> Table:
    """Each match with the kernels in which its work ended up. Matches that would read alike share a row."""
    # Later stages renumber nodes, but keep the line and the recorded node that each came from.
    computed: dict[tuple[Source | None, int | None], list[tuple[Primitive, str]]] = defaultdict(list)
    for kernel in kernels:
        server = f"{kernel.backend.value} {kernel.name}"
        for node in filter(computes, kernel.nodes):
            computed[node.source, node.origin].append((node.operation.primitive, server))

    def servers(match: PatternMatch) -> Iterator[str]:
        graph = core
        for id, position in match.path:
            graph = graph.nodes[id].operation.graphs[position]
        for node in filter(computes, (graph.nodes[id] for id in match.nodes)):
            found = computed[node.source, node.origin]
            as_written = [server for primitive, server in found if primitive is node.operation.primitive]
            yield from as_written or [server for _, server in found]

    alike = Counter((m.kind, m.source, len(m.nodes), tuple(sorted(set(servers(m))))) for m in candidates)
    columns = [Column("pattern"), PLACE, *(Column(name, is_number=True) for name in ("nodes", "matches"))]
    rows = [
        (kind.value, phrases.places([source]), str(nodes), str(count), ", ".join(served) or "a larger match")
        for (kind, source, nodes, served), count in alike.items()
    ]
    return Table("Patterns", [*columns, Column("served by", wraps=True)], rows)


def choice_table(choices: Sequence[Choice]) -> Table:
    columns = [Column("pattern"), PLACE, Column("alternative"), Column("time", is_number=True), Column("winner")]
    rows = [
        (
            choice.match.kind.value,
            phrases.places([choice.match.source]),
            list(choice.timings),
            [phrases.duration(seconds) for seconds in choice.timings.values()],
            choice.winner,
        )
        for choice in choices
    ]
    return Table("Timed choices", columns, rows)


def source_table(kernels: Sequence[PlannedKernel]) -> Table:
    lines = sorted({source._replace(backward=False) for kernel in kernels for source in kernel.sources})
    file = phrases.only_file(kernels)
    rows = [(phrases.places([source], file), source.text) for source in lines if source.text]
    return Table(
        f"Source, in {file}" if file else "Source",
        [PLACE._replace(name="line", wraps=False), Column("text", wraps=True)],
        rows,
    )
