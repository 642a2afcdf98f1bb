"""The source of the kernel for one listing, whose extents and strides are all numbers."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tidu._backends.cuda.elements import c_type, expression, literal
from tidu._backends.cuda.shaping import THREADS
from tidu._backends.loops.entries import identity
from tidu._backends.loops.listing import Listing, Store
from tidu._backends.loops.nest import Write
from tidu_rules.built_in import Elementwise
from tidu_rules.primitives.arithmetic import add

_MOST_32_BIT = 2**31 - 2**20  # leaves room for a loop's last step


class Kernel(NamedTuple):
    """It takes the listing's pointers, then the status, then the code for a failure of its first check."""

    name: str
    source: str
    blocks: int


def render(listing: Listing, pointers: int, lanes: int, splits: int) -> Kernel:
    extents: Any = listing.extents
    sums = [store for store in listing.stores if store.kind is Write.REDUCE]
    folded = [loop for loop, stride in enumerate(sums[0].place.strides) if stride == 0] if sums else []
    kept = [loop for loop in range(len(extents)) if loop not in folded]
    threads = math.prod(extents[loop] for loop in kept) * lanes * splits
    if sums:
        body = list(_reduction(listing, sums, kept, folded, lanes, splits))
    else:
        body = [f"if (thread >= {threads}) return;", *_variables("thread", kept, extents), *_point(listing)]
    lines = [
        f"typedef {'i32' if max(threads, _reach(listing)) <= _MOST_32_BIT else 'i64'} Index;",
        f"const Index thread = (Index)blockIdx.x * {THREADS} + threadIdx.x;",
        *body,
    ]
    parameters = ", ".join([*[f"char* p{i}" for i in range(pointers)], "i32* status", "i64 code"])
    text = f"({parameters}) {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
    name = f"{'reduce' if sums else 'map'}_{hashlib.blake2b(text.encode(), digest_size=8).hexdigest()}"
    return Kernel(name, f'extern "C" __global__ void __launch_bounds__({THREADS}) {name}{text}', -(-threads // THREADS))


def _reach(listing: Listing) -> int:
    extents: Any = listing.extents
    places: list[Any] = [item.place for item in listing.lines + listing.stores if item.place]
    spans = [abs(place.offset) + sum(abs(s) * n for s, n in zip(place.strides, extents)) for place in places]
    return max([math.prod(extents), *spans])


def _variables(counter: str, loops: Sequence[int], extents: Sequence[int]) -> Iterator[str]:
    """The variables of `loops` at their point number `counter`."""
    for position, loop in enumerate(loops):
        inner = math.prod(extents[later] for later in loops[position + 1 :])
        quotient = f"{counter} / {inner}" if inner != 1 else counter
        yield f"const Index x{loop} = {quotient}{f' % {extents[loop]}' if position else ''};"


def _reduction(
    listing: Listing, sums: list[Store], kept: list[int], folded: list[int], lanes: int, splits: int
) -> Iterator[str]:
    """No thread leaves early, since all must take part in the shuffles."""
    extents: Any = listing.extents
    results, terms = (math.prod(extents[loop] for loop in loops) for loops in (kept, folded))
    dtypes = [listing.lines[store.value].dtype for store in sums]
    yield f"const Index lane = thread % {lanes}, group = thread / {lanes};"
    yield f"const Index result = group % {results}, split = group / {results};"
    yield from _variables("result", kept, extents)
    combines = [store.combine for store in sums if store.combine]
    for number, (combine, dtype) in enumerate(zip(combines, dtypes)):
        yield f"{c_type(dtype)} total{number} = {literal(identity(combine, dtype))};"
    yield f"const Index stop = split < {splits} ? {terms} : 0;"
    yield f"for (Index term = split * {lanes} + lane; term < stop; term += {lanes * splits}) {{"
    yield from (f"  {line}" for line in (*_variables("term", folded, extents), *_point(listing)))
    for number, (store, dtype) in enumerate(zip(sums, dtypes)):
        merged = expression(combines[number], (f"total{number}", f"v{store.value}"), dtype, dtype)
        yield f"  total{number} = {merged};"
    yield "}"
    for number, (store, dtype) in enumerate(zip(sums, dtypes)):
        if lanes > 1:
            combiner = _combiner(combines[number], dtype)
            yield f"total{number} = across_lanes<{lanes}, {THREADS}>(total{number}, {combiner});"
        yield f"if (lane == 0 && split < {splits}) {_entry(store.place, dtype, 'split')} = total{number};"


def _position(place: Any) -> str:
    terms = [
        f"x{loop}" if stride == 1 else f"x{loop} * {stride}" for loop, stride in enumerate(place.strides) if stride
    ]
    return " + ".join([*terms, str(place.offset)] if place.offset or not terms else terms)


def _entry(place: Any, dtype: Any, extra: str | None) -> str:
    return f"(({c_type(dtype)}*)p{place.pointer.index})[{_position(place)}{f' + {extra}' if extra else ''}]"


def _combiner(combine: Elementwise, dtype: Any) -> str:
    name = c_type(dtype)
    return f"[]({name} a, {name} b) {{ return {expression(combine, 'ab', dtype, dtype)}; }}"


def _point(listing: Listing) -> Iterator[str]:
    """All the loads come before any store. Both sides of a guard are computed, but only the chosen one reads memory."""
    conditions, needed = _conditions(listing)
    yield from conditions
    checks = 0
    for number, line in enumerate(listing.lines):
        op, dtype, args, place = line.op, line.dtype, line.args, line.place
        operands = [f"v{arg}" for arg in args]
        match op:
            case "constant" | "nothing":
                value = literal(line.data if op == "constant" else dtype.type(0))
            case "position":
                value = _position(place)
            case "load":
                value = _entry(place, dtype, operands[0] if args else None)
                value = f"{needed[number]} ? {value} : {c_type(dtype)}()" if number in needed else value
            case "guard":
                value = f"{_position(place)} < 0 ? {operands[0]} : {operands[1]}"
            case "checked":
                is_needed = needed.get(number, "true")
                value = f"checked({operands[0]}, {_position(place)}, {is_needed}, status, code + {checks})"
                checks += 1
            case "provided":
                value = operands[0]
            case _:
                value = expression(op, operands, listing.lines[args[0]].dtype, dtype)
        yield f"const {c_type(dtype)} v{number} = {value};"
    yield from (_store(listing, store) for store in listing.stores if store.kind is not Write.REDUCE)


def _conditions(listing: Listing) -> tuple[list[str], dict[int, str]]:
    """Declarations, and the variable that says whether each line is needed, for the lines that not always are."""
    always = {root for store in listing.stores for root in (store.value, store.dynamic) if root is not None}
    reasons: dict[int, dict[str, None]] = {}
    declarations, needed = [], {}
    for number, line in reversed(list(enumerate(listing.lines))):
        if number not in always:
            needed[number] = f"needed{number}"
            declarations.append(f"const bool needed{number} = {' || '.join(reasons[number])};")
        for side, arg in enumerate(line.args):
            tests = [needed[number]] if number in needed else []
            tests += [f"{_position(line.place)} {'>=' if side else '<'} 0"] if line.op == "guard" else []
            if tests:
                reasons.setdefault(arg, {})[f"({' && '.join(tests)})"] = None
            else:
                always.add(arg)
    return declarations, needed


def _store(listing: Listing, store: Store) -> str:
    line, value = listing.lines[store.value], f"v{store.value}"
    entry = _entry(store.place, line.dtype, None if store.dynamic is None else f"v{store.dynamic}")
    if store.kind is Write.ASSIGN or store.combine is None:
        return f"{f'if (v{line.args[1]}) ' if line.op == 'provided' else ''}{entry} = {value};"
    if store.combine is add and line.dtype.kind == "f":
        return f"atomicAdd(&{entry}, {value});"
    return f"merge(&{entry}, {value}, {_combiner(store.combine, line.dtype)});"
