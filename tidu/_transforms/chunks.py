"""`chunk_size`: work on a batch, done a few rows at a time so that its temporaries stay small."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tidu._tracing.array.operands import reshape
from tidu._transforms.control import scan_rules  # noqa: F401  (gives scan its rules)
from tidu._transforms.control.checkpoint import checkpoint_call
from tidu._transforms.control.scan import scan_values
from tidu_rules.builder import apply
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.shapes import concatenate
from tidu_rules.primitives.slices import Span, slice_, span_along
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import Dim
from tidu_rules.values import Value

OnChunk: TypeAlias = Callable[..., list[Value]]  # takes the number of rows, and then those rows of each batch


def require_chunk_size(chunk_size: Any) -> None:
    if not (chunk_size is None or (isinstance(chunk_size, int | np.integer) and chunk_size > 0)):
        raise ShapeError(f"chunk_size must be a positive integer or None, and is {chunk_size!r}.")


def is_chunked(size: Dim, chunk_size: int | None) -> bool:
    return chunk_size is not None and (type(size) is not int or size > chunk_size)


def in_chunks(function: OnChunk, batches: Sequence[Value], size: Dim, chunk_size: int | None) -> list[Value]:
    """The results of `function` on each chunk of the `size` rows of `batches`, joined along their first axes.

    Inside a transform the chunks are the steps of a scan, each of them a checkpoint, so a gradient too holds only one
    at a time. A symbolic size cannot be divided, so there each row is a chunk.
    """
    if chunk_size is None or not is_chunked(size, chunk_size):
        return function(size, *batches)
    step = int(chunk_size) if type(size) is int else 1

    def rows(start: Dim, count: Dim) -> list[Value]:
        return [apply(slice_.bind(index=span_along(x.shape, 0, Span(start, count))), [x])[0] for x in batches]

    def checkpointed(count: Dim, chunk: Sequence[Value]) -> list[Value]:
        return checkpoint_call.call((), partial(function, count), chunk, repeats=False)

    if SCOPE.get() is None and type(size) is int:  # values stay known, and jitted functions compiled
        counts = {start: min(step, size - start) for start in range(0, size, step)}
        # Copies, since a result may be a view of a large temporary.
        parts: list[Any] = [list(map(np.array, function(n, *rows(start, n)))) for start, n in counts.items()]
    else:
        whole = size // step
        left = size - whole * step
        chunks = [reshape(x, (whole, step, *x.shape[1:])) for x in rows(0, whole * step)]
        _, stacked = scan_values(lambda _, chunk: ([], checkpointed(step, chunk)), [], chunks, whole)
        parts = [[reshape(y, (whole * y.shape[1], *y.shape[2:])) for y in stacked]]
        if left == 0:
            return parts[0]
        parts.append(checkpointed(left, rows(whole * step, left)))
    return [apply(concatenate.bind(axis=0), pieces)[0] for pieces in zip(*parts, strict=True)]
