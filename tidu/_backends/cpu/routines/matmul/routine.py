"""Chooses how a product is blocked, packed and shared out.

Only the blocks and parts of the depth change the order of a sum. They follow from the shape and never from the number
of threads, so the result does not depend on that either.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from tidu._backends.cpu.program import Word
from tidu._backends.cpu.routines.matmul.kernel import BatchAxis, Blocking, Operands, Right, Split, general_kernel
from tidu._backends.cpu.routines.matmul.partial_sums import PartialSums, partial_sums_kernel
from tidu._backends.cpu.routines.matmul.tiles import ELEMENTS, Tile, ceiling, choose_tile
from tidu._backends.cpu.routines.matmul.tiny import tiny_kernel
from tidu._backends.cpu.routines.task import BEGIN, END, Request, Task
from tidu._backends.memory import Address, Buffer
from tidu_rules.costs import NANOSECONDS_A_MATRIX
from tidu_rules.sizes import Dim

BLOCK_DEPTH = 288  # at most; a strip of the left operand this deep stays in the first cache
BLOCK_BYTES = 256 << 10  # of the right operand: half of the second cache
NEAR_BYTES = 16 << 10  # an operand that spans no more stays in the first cache, whatever its strides
ROWS_TO_PACK_FOR = 48  # with fewer, a right operand that is in cache is read in place
ROWS_TO_STREAM_FOR = 12  # with no more, so is one that is not, a few of its rows at a time
STREAMED_DEPTH = 16
PANELS_TO_COPY_STRIPS_FOR = 3
ITEM_ROWS = 64
ITEM_PANELS = 8
ENTRIES_A_THREAD = 4  # enough for whole batch entries to share out evenly
DEPTH_PARTS = 8
DEPTH_PART_LEAST = 512
DEPTH_SPLIT_OUTPUTS = 64 * 64  # at most
TINY_SIDE = 6


@dataclass(frozen=True)
class _Product:
    """A request with its batch axes merged as far as the strides allow."""

    request: Request
    operands: Operands
    axes: tuple[BatchAxis, ...]
    rows: Dim
    depth: Dim
    columns: Dim

    @property
    def entries(self) -> Any:
        return math.prod(axis.size for axis in self.axes)

    @property
    def itemsize(self) -> int:
        return self.request.outputs[0].dtype.itemsize

    @property
    def accumulate(self) -> bool:
        return bool(self.request.params.get("accumulate"))

    @property
    def typical(self) -> tuple[int, int, int, int]:
        """Likely numbers of entries, rows, steps of depth and columns."""
        likely = self.request.typical
        return likely(self.entries), likely(self.rows), likely(self.depth), likely(self.columns)

    @property
    def is_tiny(self) -> bool:
        return all(isinstance(n, int) and 0 < n <= TINY_SIDE for n in (self.rows, self.depth, self.columns))

    @property
    def tile(self) -> Tile:
        request, columns = self.request, self.columns
        if not isinstance(columns, int):
            columns = 1 << 20
        return choose_tile(request.target, request.outputs[0].dtype, columns, columns)


def matmul(request: Request, packed: Address | None = None) -> list[Task] | str:
    """`a[..., m, k] @ b[..., k, n]` for any strides, into an output whose columns are adjacent.

    With the parameter `accumulate`, the product is added to the output. `packed` comes from `pack_right`.
    """
    if reason := _refusal(request):
        return reason
    if request.outputs[0].type.size == 0:
        return []
    product = _merge_axes(request)
    if product.is_tiny:
        return [_tiny_task(product)]
    plan = _blocking(product, packed)
    if plan.split != Split.DEPTH:
        return [_general_task(product, plan)]
    given, rows, columns = product.operands, product.rows, product.columns
    partials = Address(Buffer(plan.parts * rows * columns * product.itemsize))
    parted = replace(product, operands=replace(given, c=partials, c_row=columns))
    sums = PartialSums(partials, plan.parts, rows, columns, given.c, given.c_row, plan.accumulate)
    return [
        _general_task(parted, replace(plan, accumulate=0)),
        Task(partial_sums_kernel(product.tile.vector.scalar), sums.words(), 1, request.typical(rows * columns)),
    ]


def pack_right(request: Request) -> tuple[list[Task], Address | None]:
    """Tasks that pack the right operand once for many products, and what to give `matmul` as `packed`.

    They mention no other operand. Where packing cannot help, there are no tasks and the handle is None.
    """
    if _refusal(request) or request.outputs[0].type.size == 0:
        return [], None
    product = _merge_axes(request)
    given, tile, depth, columns = product.operands, product.tile, product.depth, product.columns
    if product.is_tiny or not isinstance(columns, int) or any(axis.b != 0 for axis in product.axes):
        return [], None
    if given.b_column == 1 and _span(product, given.b_row, depth) <= NEAR_BYTES:
        return [], None
    # A product with no rows and one block leaves all of the panels behind, so no other kernel need be compiled.
    width = ceiling(columns, tile.width) * tile.width
    panels = Address(Buffer(depth * width * product.itemsize))
    plan = Blocking(0, depth, columns, 0, int(Split.ROWS), 1, 1, depth + 1, width, int(Right.PACK), panels, 0, panels)
    words = replace(given, a=panels, c=panels, batch_axes=0).words() + plan.words()
    return [Task(general_kernel(tile, False), words, 1, request.typical(depth) * width / tile.lanes)], panels


def row_items(request: Request, packed: Address | None = None) -> int | None:
    """The `r` for which item `i` of the one task touches only rows `i * r` up to `(i + 1) * r` of `a` and the output.

    Rows are counted over the batch and `m`, and the last item may have fewer. None if the work is not cut that way.
    """
    if _refusal(request) or request.outputs[0].type.size == 0:
        return None
    product = _merge_axes(request)
    if not isinstance(product.rows, int):
        return None
    plan = _blocking(product, packed)
    if product.is_tiny or plan.parts == 1:
        return product.rows
    return plan.unit if plan.split == Split.ROWS and (product.entries == 1 or product.rows % plan.unit == 0) else None


def _refusal(request: Request) -> str | None:
    (a, b), (c,) = request.inputs, request.outputs
    if c.dtype not in ELEMENTS or not a.dtype == b.dtype == c.dtype:
        return "the operands are not all float32 or all float64"
    if c.shape[-1] != 1 and c.strides[-1] != 1 and c.type.size != 0:
        return "the output's columns are not adjacent"
    return None


def _merge_axes(request: Request) -> _Product:
    (a, b), (c,) = request.inputs, request.outputs
    # The rows are one more batch axis, along which `b` stands still.
    merged = [BatchAxis(c.shape[-2], a.strides[-2], 0, c.strides[-2])]
    for i in reversed(range(c.type.ndim - 2)):
        inner, outer = merged[-1], BatchAxis(c.shape[i], a.strides[i], b.strides[i], c.strides[i])
        if outer.size == 1:
            continue
        if inner.size == 1 and outer.b == 0:
            merged[-1] = outer
        elif (outer.a, outer.b, outer.c) == (inner.size * inner.a, inner.size * inner.b, inner.size * inner.c):
            merged[-1] = replace(inner, size=inner.size * outer.size)
        else:
            merged.append(outer)
    rows, *axes = merged
    axes = axes or [BatchAxis(1, 0, 0, 0)]
    b_column = 1 if c.shape[-1] == 1 else b.strides[-1]
    left, right = (a.address, rows.a, a.strides[-1]), (b.address, b.strides[-2], b_column)
    operands = Operands(BEGIN, END, *left, *right, c.address, rows.c, len(axes))
    return _Product(request, operands, tuple(axes), rows.size, a.shape[-1], c.shape[-1])


def _span(product: _Product, stride: Dim, count: Dim) -> int:
    return abs(product.request.typical(stride * count)) * product.itemsize


def _split(product: _Product) -> tuple[Split, int, int]:
    """The axis that cuts an entry into items, their number, and the unit in which they share that axis."""
    (entries, rows, depth, columns), tile, threads = product.typical, product.tile, product.request.threads
    if product.entries == 1 and rows * columns <= DEPTH_SPLIT_OUTPUTS and depth >= 4 * DEPTH_PART_LEAST:
        return Split.DEPTH, DEPTH_PARTS if depth >= DEPTH_PARTS * DEPTH_PART_LEAST else 4, 16
    if entries >= ENTRIES_A_THREAD * threads:
        return Split.ROWS, 1, 1
    # Each share of the rows reads all of the right operand, and each share of the columns all of the left.
    panels = ceiling(columns, tile.width)
    if panels < threads or rows >= columns * (1 if depth * columns * product.itemsize <= BLOCK_BYTES else 2):
        unit = ITEM_ROWS
        while unit > 16 and rows * entries < unit * threads * (1 if rows % unit == 0 else ENTRIES_A_THREAD):
            unit //= 2
        return Split.ROWS, max(ceiling(rows, unit), 1), unit
    return Split.COLUMNS, threads * max(panels // (threads * ITEM_PANELS), 1), tile.width


def _blocking(product: _Product, packed: Address | None) -> Blocking:
    (_, rows, depth, columns), tile, given = product.typical, product.tile, product.operands
    itemsize, span = product.itemsize, _span(product, given.b_row, product.depth)
    if not isinstance(product.depth, int):
        depth = max(depth, BLOCK_DEPTH)
    block_depth = ceiling(depth, ceiling(depth, BLOCK_DEPTH)) if depth else 1
    is_narrow = _span(product, given.b_row, block_depth) <= 2 * NEAR_BYTES
    if packed:
        right = Right.PACKED
    elif given.b_column != 1:
        right = Right.PACK
    elif is_narrow or (rows < ROWS_TO_PACK_FOR and span <= BLOCK_BYTES):
        right = Right.IN_PLACE
    elif rows <= ROWS_TO_STREAM_FOR:
        right, block_depth = Right.IN_PLACE, STREAMED_DEPTH
    else:
        right = Right.PACK
    block_panels = ceiling(BLOCK_BYTES, block_depth * tile.width * itemsize)
    if isinstance(product.columns, int):
        block_panels = min(block_panels, ceiling(columns, tile.width))
    block_columns = block_panels * tile.width
    copies_strips = (
        given.a_row == 1
        and _span(product, given.a_column, block_depth) > NEAR_BYTES
        and columns >= PANELS_TO_COPY_STRIPS_FOR * tile.width
    )

    def workspace(elements: int, needed: bool) -> Word:
        return Address(Buffer(elements * itemsize, private=True)) if needed else 0

    split, parts, unit = _split(product)
    return Blocking(
        *(product.rows, product.depth, product.columns, int(product.accumulate)),
        *(int(split), parts, unit, block_depth, block_columns),
        *(int(right), packed or workspace(block_depth * block_columns, right == Right.PACK)),
        *(int(copies_strips), workspace(block_depth * tile.rows, copies_strips)),
    )


def _batch_words(product: _Product) -> tuple[Word, ...]:
    return tuple(word for axis in product.axes for word in axis.words())


def _general_task(product: _Product, plan: Blocking) -> Task:
    (entries, *sizes), tile = product.typical, product.tile
    return Task(
        general_kernel(tile, not isinstance(product.columns, int)),
        product.operands.words() + plan.words() + _batch_words(product),
        product.entries * plan.parts,
        entries * (NANOSECONDS_A_MATRIX + tile.nanoseconds(*sizes)),
    )


def _tiny_task(product: _Product) -> Task:
    (entries, rows, depth, columns), given = product.typical, product.operands
    kernel = tiny_kernel(product.tile.vector.times(columns), rows, depth, given.b_column == 1, product.accumulate)
    return Task(kernel, given.words() + _batch_words(product), product.entries, entries * rows * (depth + 2) / 3)
