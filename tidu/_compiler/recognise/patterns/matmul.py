"""`MATMUL`: a `matmul`, or a sum over a product of broadcasts, with any permutation, batch axes and a cast between."""

from __future__ import annotations

from collections.abc import Iterator

from tidu._backends.coverage import PatternKind
from tidu._compiler.recognise.arrangement import arrange, shape_of
from tidu._compiler.recognise.contraction import Contraction, contraction_at
from tidu._compiler.recognise.index import GraphIndex
from tidu._compiler.recognise.match import PatternMatch
from tidu_rules.primitives import products, reductions
from tidu_rules.primitives.products import matmul


def find(index: GraphIndex) -> Iterator[PatternMatch]:
    for node in index.applications(products.matmul):
        yield index.match(PatternKind.MATMUL, node, (), node.inputs, operation=node.operation)
    for node in index.applications(reductions.reduce_sum):
        contraction = contraction_at(index, node) if node.type.ndim >= 2 else None
        if contraction and contraction.is_elementwise and (match := _as_matmul(index, contraction)):
            yield match


def _as_matmul(index: GraphIndex, contraction: Contraction) -> PatternMatch | None:
    left, right, result, sizes = contraction.left, contraction.right, contraction.result, contraction.sizes
    if result.indices[-1:] and result.indices[-1] not in right.indices:  # so that the result needs no transposing
        left, right = right, left
    batch = [[i] for i in result.indices if i in left.indices and i in right.indices]
    rows = [i for i in result.indices if i not in right.indices]
    columns = [i for i in result.indices if i not in left.indices]
    depth = [i for i in left.indices if i not in result.indices]
    if not (rows and depth and columns):  # dot products use no entry twice, so a product kernel has nothing to add
        return None
    widen, narrow = contraction.casts(index)
    before = tuple(
        (*widen, *arrange(index.types[tensor.value].shape, tensor.indices, [*batch, *sides], sizes))
        for tensor, sides in ((left, (rows, depth)), (right, (depth, columns)))
    )
    groups = [*batch, rows, columns]
    after = arrange(shape_of(groups, sizes), [i for group in groups for i in group], result.groups, sizes)
    return index.match(
        *(PatternKind.MATMUL, contraction.root, contraction.nodes, (left.value, right.value)),
        operation=matmul.bind(),
        before=before,
        after=(*after, *narrow),
    )
