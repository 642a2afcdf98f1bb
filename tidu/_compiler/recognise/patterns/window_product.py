"""`WINDOW_PRODUCT`: a contraction with an unfolded image (im2col), or one whose result is folded back into an image.

Three arrays take part: the windows, the filters and the outputs. Which of them the contraction computes decides
between the convolution and its two gradients.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from tidu._backends.coverage import PatternKind
from tidu._compiler.recognise.arrangement import arrange, shape_of
from tidu._compiler.recognise.contraction import Contraction, Tensor, contraction_at
from tidu._compiler.recognise.geometry import Geometry, Side, geometry_of
from tidu._compiler.recognise.index import GraphIndex
from tidu._compiler.recognise.match import PatternMatch, Steps
from tidu._compiler.recognise.unfolding import Unfolding, foldings, unfolding_of
from tidu_rules.primitives import arithmetic, convolution, products, reductions, shapes, slices
from tidu_rules.primitives.slices import embed, slice_

_Groups = list[list[Any]]


def find(index: GraphIndex) -> Iterator[PatternMatch]:
    for node in index.applications(
        convolution.convolve, convolution.convolve_input_gradient, convolution.convolve_filter_gradient
    ):
        yield index.match(PatternKind.WINDOW_PRODUCT, node, (), node.inputs, operation=node.operation)
    if index.applications(shapes.windows, shapes.concatenate, slices.update):
        for node in index.applications(products.matmul, reductions.reduce_sum):
            contraction = contraction_at(index, node) if node.type.ndim else None
            for operand in (contraction.left, contraction.right) if contraction else ():
                unfolding = unfolding_of(index, operand.value)
                if contraction and unfolding and (match := _match(index, contraction, operand, unfolding)):
                    yield match
                    break
    for folding in foldings(index):
        source = index.producer(folding.windows, products.matmul, arithmetic.multiply, reductions.reduce_sum)
        contraction = source and contraction_at(index, source)
        if contraction and (match := _match(index, contraction, contraction.result, folding)):
            yield match


def _match(index: GraphIndex, contraction: Contraction, windows: Tensor, unfolding: Unfolding) -> PatternMatch | None:
    view, is_folded = unfolding.view, windows is contraction.result
    # The indices of the windows are taken apart into the view's digits, which are named by their places in it.
    places = iter(range(len(view.digits)))
    digits_of = {label: [next(places) for _ in digits] for label, digits in zip(windows.labels, view.axes)}
    sizes: dict[Any, Any] = {place: digit.size for place, digit in enumerate(view.digits)}
    sizes |= {("filter", label): size for label, size in contraction.sizes.items()}

    def axes_of(tensor: Tensor) -> _Groups:
        return [[] if label is None else [*digits_of.get(label, [("filter", label)])] for label in tensor.labels]

    def digits_in(tensor: Tensor) -> list[Any]:
        return [digit for axis in axes_of(tensor) for digit in axis]

    def read(filters: Tensor, outputs: Tensor) -> tuple[Geometry, list[Side]] | None:
        in_filters, in_outputs = set(digits_in(filters)), set(digits_in(outputs))
        geometry = geometry_of(view, in_filters - in_outputs, in_outputs - in_filters)
        spatial = [side for side in geometry.sides if side.is_windowed] if geometry else []
        return (geometry, spatial) if geometry and len(spatial) in (1, 2) else None

    filters, outputs = (
        each for each in (contraction.left, contraction.right, contraction.result) if each is not windows
    )
    found = read(filters, outputs)
    # Taps and positions play the same part, so the fewer of the two are called taps.
    if not found or math.prod(sizes[side.inner] / sizes[side.outer] for side in found[1]) > 1:
        filters, outputs = outputs, filters
        found = read(filters, outputs)
    if not found:
        return None
    geometry, spatial = found

    names = [
        ("side", i) if side.is_windowed else side.inner or side.outer or 0 for i, side in enumerate(geometry.sides)
    ]
    sizes |= {name: side.size for name, side in zip(names, geometry.sides)}
    in_filters, in_outputs = digits_in(filters), digits_in(outputs)
    images = [name for name in names if name in in_outputs and name not in in_filters]
    channels = [name for name in names if name in in_filters and name not in in_outputs]
    groups = [name for name in names if name in in_filters and name in in_outputs]
    all_filters = [*groups, *[digit for digit in in_filters if type(digit) is tuple]]
    height: _Groups = [[]] * (2 - len(spatial))
    x: _Groups = [images, groups + channels, *height, *[[n] for n, s in zip(names, geometry.sides) if s.is_windowed]]
    w: _Groups = [all_filters, channels, *height, *[[side.inner] for side in spatial]]
    y: _Groups = [images, all_filters, *height, *[[side.outer] for side in spatial]]
    params = {
        "stride": (1, *[side.stride for side in spatial])[-2:],
        "padding": ((0, 0), (0, 0)),
        "dilation": (1, *[side.dilation for side in spatial])[-2:],
        "groups": math.prod(sizes[name] for name in groups),
    }

    def into(tensor: Tensor, layout: _Groups) -> Steps:
        return arrange(index.types[tensor.value].shape, digits_in(tensor), layout, sizes)

    def out_of(layout: _Groups, axes: _Groups) -> Steps:
        return arrange(shape_of(layout, sizes), [digit for axis in layout for digit in axis], axes, sizes)

    if is_folded:
        operation = convolution.convolve_input_gradient.bind(shape=shape_of(x, sizes), **params)
        operands = [(outputs.value, into(outputs, y)), (filters.value, into(filters, w))]
        after = out_of(x, _regrouped(names, sizes, geometry.shape))
        after += (embed.bind(index=geometry.used, shape=view.base_shape),) if geometry.used else ()
    else:
        used = (slice_.bind(index=geometry.used),) if geometry.used else ()
        operands = [(unfolding.base, (*used, *arrange(geometry.shape, names, x, sizes)))]
        if outputs is contraction.result:
            operation, after = convolution.convolve.bind(**params), out_of(y, axes_of(outputs))
            operands.append((filters.value, into(filters, w)))
        else:
            operation = convolution.convolve_filter_gradient.bind(shape=shape_of(w, sizes), **params)
            after = out_of(w, axes_of(filters))
            operands.append((outputs.value, into(outputs, y)))
    widen, narrow = contraction.casts(index)
    return index.match(
        PatternKind.WINDOW_PRODUCT,
        index.graph.producers[unfolding.base] if is_folded else contraction.root,
        (*contraction.nodes, *unfolding.nodes),
        [value for value, _ in operands],
        operation=operation,
        before=tuple((*widen, *steps) for _, steps in operands),
        after=(*after, *narrow),
    )


def _regrouped(names: list[Any], sizes: dict[Any, Any], shape: tuple[Any, ...]) -> _Groups:
    """`names`, in order, as the axes of `shape` that they were split from."""
    pending, axes = names[::-1], []
    for length in shape:
        axis: list[Any] = []
        while math.prod(sizes[name] for name in axis) != length:
            axis.append(pending.pop())
        axes.append(axis)
    return axes
