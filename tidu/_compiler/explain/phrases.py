"""Short words for sizes, times, nodes and source lines."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tidu._backends.compiled import PlannedKernel, name_of
from tidu_rules.source import Source
from tidu_rules.types import ArrayType

MOST_TYPES = 6
PRIME_NOTE = "A line with a ' stands for the work that its derivative gave rise to."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(nbytes: int) -> str:
    """In binary units.

    >>> size(12), size(1536), size(5 << 30)
    ('12 B', '1.5 KiB', '5.0 GiB')
    """
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} B"


def duration(seconds: float) -> str:
    """In ASCII, which any terminal can show.

    >>> duration(2.5), duration(0.01234), duration(4e-7)
    ('2.50 s', '12.34 ms', '0.40 us')
    """
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{seconds / scale:.2f} {unit}"


def types(all_types: Sequence[ArrayType | str]) -> str:
    rest = len(all_types) - MOST_TYPES
    return ", ".join(map(str, all_types[:MOST_TYPES])) + (f", and {rest:,} more" if rest > 0 else "")


def shapes(kernel: PlannedKernel) -> str:
    """The types of the arrays that a kernel reads, and of the values that it ends in. Each is named once."""
    made = {id: type for node in kernel.nodes for id, type in zip(node.outputs, node.types)}
    used = dict.fromkeys(id for node in kernel.nodes for id in node.inputs)
    operands = [kernel._graph.types[id] for id in used if id not in made] if kernel._graph else []
    results = [type for id, type in made.items() if id not in used]
    sides = [type for type in operands if type.ndim] or operands, results
    return " -> ".join(types(list(dict.fromkeys(side))) for side in sides if side)


def work(kernel: PlannedKernel) -> str:
    """The kernel's name, and each operation that it fused, with how often that occurs."""
    # A kernel that calls a native function has the bare name of its primitive, and calls no `impl`.
    counts = Counter(kernel.name if node.operation.name == kernel.name else name_of(node) for node in kernel.nodes)
    fused = ", ".join(name if count == 1 else f"{name}({count})" for name, count in counts.items()) or "copy"
    return fused if fused == kernel.name else f"{kernel.name}: {fused}"


def only_file(kernels: Iterable[PlannedKernel]) -> str | None:
    """The file that all the kernels come from, if there is one, so that a table need name it only once."""
    names = {source.file: source for kernel in kernels for source in kernel.sources}
    return next(iter(names.values())).file_name if len(names) == 1 else None


def places(sources: Iterable[Source | None], implied: str | None = None) -> list[str]:
    """One text for each file. The `implied` file is not named.

    >>> places([Source("/a/model.py", 9), Source("/a/model.py", 4), Source("/a/model.py", 4, backward=True)])
    ["model.py:4, 4', 9"]
    """
    lines = defaultdict(list)
    for source in sorted({source for source in sources if source}):
        lines[source.file_name].append(f"{source.line}'" if source.backward else str(source.line))
    return [("" if name == implied else f"{name}:") + ", ".join(numbers) for name, numbers in lines.items()]
