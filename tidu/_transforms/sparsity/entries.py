"""What holds of an array's entries at every point, and how each kind of primitive passes that on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidu._transforms.sparsity.dependence import NOTHING, Dependence
from tidu_rules.built_in import Movement, combiner
from tidu_rules.facts import Structure
from tidu_rules.operation import Operation
from tidu_rules.primitives.conversion import where
from tidu_rules.primitives.convolution import convolve, im2col
from tidu_rules.primitives.gathers import gather, scatter
from tidu_rules.primitives.sequences import cumulative, recurrence
from tidu_rules.primitives.sparse_products import sampled_product, sparse_product
from tidu_rules.primitives.triangular import triangular_solve
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear

Shape: TypeAlias = tuple[int, ...]
_FEW_EDGES = 1 << 22  # a factor that is over half full is taken for full, if its zeros would take more edges to follow


class Entries(NamedTuple):
    """Each field but the shape may be `None`. Of floats only the zeros are kept, so other numbers share a pattern."""

    shape: Shape
    value: Any = None  # of integers or booleans that are the same at every point
    nonzero: Any = None  # false for the floats that are zero at every point, if any are
    vertices: Any = None  # of floats that depend on the vector

    @classmethod
    def of(cls, value: Any) -> Entries:
        return cls.floats(value.shape, value != 0, None) if value.dtype.kind in "fc" else cls(value.shape, value)

    @classmethod
    def floats(cls, shape: Shape, nonzero: Any, vertices: Any) -> Entries:
        """From arrays that broadcast to `shape`."""
        nonzero = None if nonzero is None or nonzero.all() else nonzero
        return cls(shape, None, *[x if x is None else _broadcast(x, shape) for x in (nonzero, vertices)])

    @property
    def all_nonzero(self) -> Any:
        return _broadcast(np.True_, self.shape) if self.nonzero is None else self.nonzero

    @property
    def all_vertices(self) -> Any:
        return _broadcast(NOTHING, self.shape) if self.vertices is None else self.vertices


Rule: TypeAlias = Callable[[Dependence, Operation, Sequence[Entries], Shape], Entries]


def _broadcast(array: Any, shape: Shape) -> Any:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def joined(graph: Dependence, operands: Sequence[Entries]) -> Any:
    """The vertices of what depends on all `operands`, entry by entry."""
    vertices = [x.vertices for x in operands if x.vertices is not None]
    return functools.reduce(graph.joined, vertices) if vertices else None


def dense(graph: Dependence, operands: Sequence[Entries], shape: Shape, batch_axes: int = 0) -> Entries:
    """Each entry depends on all those of the operands that share its place along the leading `batch_axes`."""
    whole = graph.new(shape[:batch_axes])
    for x in operands:
        if x.vertices is not None:
            graph.link(whole.reshape(whole.shape + (1,) * (len(x.shape) - batch_axes)), x.vertices)
    return Entries.floats(shape, None, whole.reshape(whole.shape + (1,) * (len(shape) - batch_axes)))


def rule_for(operation: Operation) -> Rule | None:
    """For a built-in with one result, of floats."""
    primitive = operation.primitive
    if primitive in _BY_PRIMITIVE:
        return _BY_PRIMITIVE[primitive]
    if isinstance(primitive, Movement):
        return _summed if combiner(operation) else _moved
    return _BY_STRUCTURE.get(primitive._facts.structure)


def _elementwise(graph: Dependence, operation: Operation, operands: Sequence[Entries], shape: Shape) -> Entries:
    """The result is zero wherever all the operands are zero in which it is jointly linear."""
    nonzero, vertices, linearity = None, joined(graph, operands), operation.primitive._linearity
    for position in [position for position, x in enumerate(operands) if x.nonzero is not None]:
        if group := linearity and linearity([i == position for i in range(len(operands))], **operation.params):
            possible = functools.reduce(np.logical_or, [x.all_nonzero for i, x in enumerate(operands) if i in group])
            nonzero = possible if nonzero is None else nonzero & possible
    if nonzero is not None and vertices is not None:
        vertices = np.where(nonzero, vertices, NOTHING)
    return Entries.floats(shape, nonzero, vertices)


def _moved(graph: Dependence, operation: Operation, operands: Sequence[Entries], shape: Shape) -> Entries:
    """The operation itself moves what is known of the floats. Its other operands must be known."""

    def move(field: str) -> Any:
        return operation.evaluate([getattr(x, field) if x.value is None else x.value for x in operands])[0]

    has_zeros = any(x.nonzero is not None for x in operands)
    has_zeros |= operation.primitive._facts.structure is Structure.PIECEWISE
    depends = any(x.vertices is not None for x in operands)
    return Entries.floats(shape, move("all_nonzero") if has_zeros else None, move("all_vertices") if depends else None)


def _summed(graph: Dependence, operation: Operation, operands: Sequence[Entries], shape: Shape) -> Entries:
    """The transpose of a sum takes each of its entries back to the terms."""
    (x,), vertices = operands, None
    if x.vertices is not None:
        vertices, operand = graph.new(shape), Linear(None, ArrayType(x.shape, NOTHING.dtype), None)  # type: ignore[arg-type]
        (readers,) = operation.primitive._transpose_rule(None, [vertices], [operand], **operation.params)  # type: ignore[misc]
        graph.link(readers, x.vertices)
    return Entries.floats(shape, None if x.nonzero is None else operation.evaluate([x.nonzero])[0], vertices)


def _selected(graph: Dependence, operation: Operation, operands: Sequence[Entries], shape: Shape) -> Entries:
    return (_elementwise if operands[0].value is None else _moved)(graph, operation, operands, shape)


def _places(indices: Sequence[Entries]) -> tuple[list[int], tuple[Any, ...]]:
    """The axes along which an index may be anywhere, and the indices into an array that has length 1 along those."""
    unknown = [axis for axis, index in enumerate(indices) if index.value is None]
    return unknown, tuple(np.zeros(i.shape, np.intp) if i.value is None else i.value for i in indices)


def _gathered(graph: Dependence, operation: Operation, operands: Sequence[Entries], shape: Shape) -> Entries:
    x, (unknown, places) = operands[0], _places(operands[1:])
    if not unknown:
        return _moved(graph, operation, operands, shape)
    return Entries.floats(shape, None, None if x.vertices is None else graph.merged(x.vertices, unknown)[places])


def _scattered(graph: Dependence, operation: Operation, operands: Sequence[Entries], shape: Shape) -> Entries:
    (x, parts), (unknown, places) = operands[:2], _places(operands[2:])
    if not unknown and not combiner(operation):
        return _moved(graph, operation, operands, shape)
    written: Any = tuple(1 if axis in unknown else n for axis, n in enumerate(shape))
    nonzero = vertices = None
    if x.nonzero is not None:
        nonzero = np.zeros(written, bool)
        nonzero[places] = True
        nonzero = nonzero | x.nonzero
    if x.vertices is not None or parts.vertices is not None:
        before = np.zeros(written, NOTHING.dtype) if unknown else x.all_vertices
        vertices = before.copy()
        vertices[places] = graph.new(parts.shape)
        graph.link(vertices[places], before[places])
        graph.link(vertices[places], parts.all_vertices)
        vertices = graph.joined(vertices, x.all_vertices) if unknown else vertices
    return Entries.floats(shape, nonzero, vertices)


def _left_product(graph: Dependence, factor: Any, vertices: np.ndarray) -> Any:
    """The vertices of `a @ x`, where `factor` marks the entries of `a` that may be other than zero."""
    count = np.count_nonzero(factor)
    if count == factor.size or (2 * count > factor.size and count * vertices.shape[-1] > _FEW_EDGES):
        return graph.merged(vertices, [vertices.ndim - 2])
    *batch, rows, columns = np.nonzero(factor)
    result = graph.new((*factor.shape[:-1], vertices.shape[-1]))
    graph.link(result[(*batch, rows)], vertices[(*batch, columns)])
    return result


def _matrix_product(graph: Dependence, operation: Operation, operands: Sequence[Entries], shape: Shape) -> Entries:
    """As in any bilinear operation of a product, at most one operand depends on the vector."""
    a, b = operands
    if a.vertices is not None:
        return Entries.floats(shape, None, _left_product(graph, b.all_nonzero.mT, a.vertices.mT).mT)
    return Entries.floats(shape, None, None if b.vertices is None else _left_product(graph, a.all_nonzero, b.vertices))


def _convolved(graph: Dependence, operation: Operation, operands: Sequence[Entries], shape: Shape) -> Entries:
    images, filters = operands
    if images.vertices is None:
        return Entries(shape) if filters.vertices is None else dense(graph, operands, shape)
    columns, _ = im2col(images.vertices, filters.shape[2:], **operation.params)
    count, groups, taps, positions = columns.shape
    rows = filters.all_nonzero.reshape(groups, shape[1] // groups, taps)
    vertices = _left_product(graph, np.broadcast_to(rows, (count, *rows.shape)), columns)
    return Entries.floats(shape, None, np.broadcast_to(vertices, (count, *rows.shape[:2], positions)).reshape(shape))


def _running(graph: Dependence, operation: Operation, operands: Sequence[Entries], shape: Shape) -> Entries:
    if (terms := joined(graph, operands)) is None:
        return Entries(shape)
    vertices = graph.new(shape)
    in_order = np.moveaxis(vertices, operation.params["axis"], 0)[:: -1 if operation.params["reverse"] else 1]
    graph.link(vertices, terms)
    graph.link(in_order[1:], in_order[:-1])
    return Entries(shape, vertices=vertices)


def _by_matrix(graph: Dependence, operation: Operation, operands: Sequence[Entries], shape: Shape) -> Entries:
    depends = any(x.vertices is not None for x in operands)
    return dense(graph, operands, shape, len(shape) - 2) if depends else Entries(shape)


def _by_sparse_rows(graph: Dependence, operation: Operation, operands: Sequence[Entries], shape: Shape) -> Entries:
    a, b, columns, starts = operands
    if a.vertices is None and b.vertices is None:
        return Entries(shape)
    if columns.value is None or starts.value is None:
        return dense(graph, operands, shape)
    places = np.repeat(np.arange(len(starts.value) - 1), np.diff(starts.value)), columns.value
    (rows, inner), vertices = places[:: -1 if operation.params.get("transposed") else 1], graph.new(shape)
    if operation.primitive is sampled_product:
        readers, read = vertices[:, None], a.all_vertices[rows]
    else:
        readers, read = vertices[rows], a.all_vertices[:, None]
    graph.link(readers, read)
    graph.link(readers, b.all_vertices[inner])
    return Entries(shape, vertices=vertices)


_BY_STRUCTURE: dict[Structure, Rule] = {Structure.ELEMENTWISE: _elementwise, Structure.MATRIX_PRODUCT: _matrix_product}
# Those whose operands or parameters tell more than their structure does.
_BY_PRIMITIVE: dict[Any, Rule] = {
    where: _selected,
    gather: _gathered,
    scatter: _scattered,
    convolve: _convolved,
    cumulative: _running,
    recurrence: _running,
    triangular_solve: _by_matrix,
    sparse_product: _by_sparse_rows,
    sampled_product: _by_sparse_rows,
}
