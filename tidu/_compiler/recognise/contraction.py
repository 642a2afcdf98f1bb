"""A sum of products of two arrays, in the notation of `einsum`, whichever operations spell it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from computegraph import LocalValueId
from tidu._compiler.recognise.index import GraphIndex
from tidu._compiler.recognise.match import Steps
from tidu_rules.operation import ArrayNode
from tidu_rules.primitives import arithmetic, conversion, products, reductions, shapes
from tidu_rules.primitives.conversion import cast
from tidu_rules.sizes import Dim, Shape

# The index that runs along each axis of an array. An axis of one entry has none.
Labels: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True)
class Tensor:
    value: LocalValueId
    labels: Labels

    @property
    def indices(self) -> list[int]:
        return [label for label in self.labels if label is not None]

    @property
    def groups(self) -> list[list[int]]:
        """The indices along each axis."""
        return [[] if label is None else [label] for label in self.labels]


@dataclass(frozen=True)
class Contraction:
    """Each index belongs to at least two of the three tensors. `dtype` is the wider of the products' and the sum's."""

    root: ArrayNode
    nodes: tuple[int, ...]
    left: Tensor
    right: Tensor
    result: Tensor
    sizes: dict[int, Dim]
    dtype: np.dtype[Any]
    is_elementwise: bool  # whether its products are those of a `multiply`, and not of a `matmul`

    def casts(self, index: GraphIndex) -> tuple[Steps, Steps]:
        """What takes the operands to `dtype`, and what takes the result from it."""
        operand, result = index.types[self.left.value].dtype, self.root.type.dtype
        return (
            (cast.bind(dtype=self.dtype),) if operand != self.dtype else (),
            (cast.bind(dtype=result),) if result != self.dtype else (),
        )


def contraction_at(index: GraphIndex, root: ArrayNode) -> Contraction | None:
    """The contraction that ends in `root`: a `matmul` or a `multiply`, or a `reduce_sum` of either."""
    summed = root.operation.params["axes"] if root.operation.primitive is reductions.reduce_sum else ()
    start, nodes = root.inputs[0] if summed else root.outputs[0], [root.id]
    shape = index.types[start].shape
    labels = tuple(None if n == 1 else axis for axis, n in enumerate(shape))
    terms = _peel(index, Tensor(start, labels), nodes, through_casts=True)
    product = index.producer(terms.value, arithmetic.multiply, products.matmul)
    if product is None:
        return None
    nodes.append(product.id)
    sizes, own = dict(enumerate(shape)), [terms.labels] * 2
    if product.operation.primitive is products.matmul:
        depth = len(shape)
        sizes[depth] = index.types[product.inputs[0]].shape[-1]
        own = [(*terms.labels[:-1], depth), (*terms.labels[:-2], depth, terms.labels[-1])]
    left, right = (
        _peel(index, _broadcast_from(value, index.types[value].shape, labels), nodes)
        for value, labels in zip(product.inputs, own)
    )
    result = Tensor(root.outputs[0], tuple(label for axis, label in enumerate(labels) if axis not in summed))
    uses = [*left.indices, *right.indices, *result.indices]
    if any(uses.count(label) < 2 for label, size in sizes.items() if size != 1):
        return None
    dtype = np.promote_types(product.type.dtype, root.type.dtype)
    is_elementwise = product.operation.primitive is arithmetic.multiply
    return Contraction(root, tuple(nodes), left, right, result, sizes, dtype, is_elementwise)


def _broadcast_from(value: LocalValueId, shape: Shape, labels: Labels) -> Tensor:
    return Tensor(
        value, tuple(None if n == 1 else label for n, label in zip(shape, labels[len(labels) - len(shape) :]))
    )


def _peel(index: GraphIndex, tensor: Tensor, nodes: list[int], through_casts: bool = False) -> Tensor:
    """Follows the labels back through what only relabels axes. Passes at most one cast, between floats."""
    while node := index.producer(tensor.value, shapes.permute, shapes.broadcast, shapes.reshape, conversion.cast):
        (value,), primitive = node.inputs, node.operation.primitive
        type = index.types[value]
        if primitive is shapes.permute:
            tensor = Tensor(
                value, tuple(label for _, label in sorted(zip(node.operation.params["axes"], tensor.labels)))
            )
        elif primitive is shapes.broadcast:
            tensor = _broadcast_from(value, type.shape, tensor.labels)
        elif index.is_unit_reshape(node):
            indices = iter(tensor.indices)
            tensor = Tensor(value, tuple(None if n == 1 else next(indices) for n in type.shape))
        elif (
            primitive is conversion.cast and through_casts and type.inexact and type.dtype.kind == node.type.dtype.kind
        ):
            tensor, through_casts = Tensor(value, tensor.labels), False
        else:
            break
        nodes.append(node.id)
    return tensor
