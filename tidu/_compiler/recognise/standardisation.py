"""`(x - mean) / sqrt(variance + eps) * scale + shift` in any grouping, which the norms have in common."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from computegraph import LocalValueId
from tidu._compiler.recognise.factors import Aligned, Factor, aligned, factors_of, mean_at, operands_of, scaling
from tidu._compiler.recognise.index import GraphIndex
from tidu._compiler.recognise.match import Steps
from tidu_rules.operation import ArrayNode
from tidu_rules.primitives import arithmetic
from tidu_rules.primitives.reductions import kept_shape
from tidu_rules.primitives.shapes import broadcast, reshape
from tidu_rules.sizes import Shape


@dataclass(frozen=True)
class Standardisation:
    """`axes` are those over which the statistics are `x`'s own mean and variance, or None if they are not."""

    root: ArrayNode
    nodes: tuple[int, ...]
    x: LocalValueId
    mean: Aligned
    variance: Aligned
    eps: float
    axes: tuple[int, ...] | None
    scale: Aligned | None = None
    shift: Aligned | None = None

    @property
    def affine(self) -> dict[str, Aligned]:
        return {name: part for name, part in (("scale", self.scale), ("shift", self.shift)) if part}


def standardisations(index: GraphIndex) -> Iterator[list[Standardisation]]:
    """For each, its ever longer readings: before the scale, after it, and after the shift."""
    has_roots = bool(index.applications(arithmetic.sqrt, arithmetic.power))
    for centered in index.applications(arithmetic.subtract) if has_roots else ():
        x, mean = (index.types[value] for value in centered.inputs)
        if x is centered.type and x.dtype.kind == "f" and mean.size != x.size:
            nodes = [centered.id]
            centre = aligned(index, centered.inputs[1], nodes)
            if readings := _scaled(index, centered, centre, centered, [], nodes, steps=2):
                yield readings + _shifted(index, readings[-1])


def _scaled(
    index: GraphIndex,
    centered: ArrayNode,
    mean: Aligned,
    last: ArrayNode,
    factors: list[Factor],
    nodes: list[int],
    steps: int,
) -> list[Standardisation]:
    best: list[Standardisation] = []
    for node in index.consumers(last.outputs[0], arithmetic.multiply, arithmetic.divide) if steps else ():
        by = scaling(node, last.outputs[0])
        if by is None or node.type is not centered.type or index.types[by[0]].size == node.type.size != 1:
            continue
        claimed = [*nodes, node.id]
        found = factors + factors_of(index, Factor(aligned(index, by[0], claimed), by[1]), claimed)
        here = _reading(index, centered, mean, node, found, claimed)
        readings = ([here] if here else []) + _scaled(index, centered, mean, node, found, claimed, steps - 1)
        if readings and (not best or (readings[-1].scale and not best[-1].scale)):
            best = readings
    return best


def _reading(
    index: GraphIndex, centered: ArrayNode, mean: Aligned, root: ArrayNode, factors: list[Factor], nodes: list[int]
) -> Standardisation | None:
    factors = sorted(factors, key=lambda factor: factor.power)
    if [factor.power for factor in factors] not in ([-0.5], [-0.5, 1]):
        return None
    variance, eps, nodes, x = factors[0].base, 0.0, list(nodes), centered.inputs[0]
    passed: list[int] = []
    if (added := index.producer(variance.value, arithmetic.add)) and (
        parts := operands_of(index, added, variance.shape, passed)
    ):
        for part, other in (parts, parts[::-1]):
            if type(number := index.number(other.value)) is float:
                variance, eps, nodes = part, number, [*nodes, added.id, *passed]
                break
    if variance.padded(root.type.ndim) != mean.padded(root.type.ndim):
        return None
    statistics: list[int] = []
    axes = _own_axes(index, x, mean, variance, statistics)
    scale = factors[1].base if len(factors) == 2 else None
    return Standardisation(root, (*nodes, *(statistics if axes else ())), x, mean, variance, eps, axes, scale)


def _shifted(index: GraphIndex, reading: Standardisation) -> list[Standardisation]:
    (y,), type = reading.root.outputs, reading.root.type
    for node in index.consumers(y, arithmetic.add):
        other = node.inputs[node.inputs[0] == y]
        if node.type is type and index.types[other].size != type.size:
            nodes = [*reading.nodes, node.id]
            shift = aligned(index, other, nodes)
            return [replace(reading, root=node, nodes=tuple(nodes), shift=shift)]
    return []


def _own_axes(
    index: GraphIndex, x: LocalValueId, mean: Aligned, variance: Aligned, nodes: list[int]
) -> tuple[int, ...] | None:
    total, shape = mean_at(index, mean.value, nodes), index.types[x].shape
    if total is None or total.inputs[0] != x:
        return None
    axes = total.operation.params["axes"]

    def is_mean(part: Aligned) -> bool:
        return part.padded(len(shape)) == kept_shape(shape, axes) and mean_at(index, part.value, nodes) is total

    def mean_square_of(value: LocalValueId) -> LocalValueId | None:
        squares = mean_at(index, value, nodes)
        if squares is None or squares.operation is not total.operation:
            return None
        return _square_root(index, squares.inputs[0], nodes)

    if not is_mean(mean):
        return None
    if difference := index.producer(variance.value, arithmetic.subtract):  # the mean square less the squared mean
        nodes.append(difference.id)
        squared = _square_root(index, index.squeezed(difference.inputs[1], nodes), nodes)
        is_own = squared is not None and mean_at(index, squared, nodes) is total
        is_own = is_own and difference.type.size == total.type.size
        return axes if is_own and mean_square_of(difference.inputs[0]) == x else None
    spread = mean_square_of(variance.value)
    centered = None if spread is None else index.producer(spread, arithmetic.subtract)
    if centered is None or centered.inputs[0] != x or not is_mean(aligned(index, centered.inputs[1], nodes)):
        return None
    nodes.append(centered.id)
    return axes


def _square_root(index: GraphIndex, value: LocalValueId, nodes: list[int]) -> LocalValueId | None:
    """What `value` is the square of."""
    node = index.producer(value, arithmetic.square, arithmetic.multiply, arithmetic.power)
    if node is None or node.type is not index.types[node.inputs[0]]:
        return None
    nodes.append(node.id)
    is_power = node.operation.primitive is arithmetic.power
    is_square = index.number(node.inputs[1]) == 2 if is_power else len(set(node.inputs)) == 1
    return node.inputs[0] if is_square else None


def shaped(index: GraphIndex, part: Aligned, shape: Shape) -> Steps:
    """What takes `part` to `shape`, which has as many entries unless `part` has one."""
    own = index.types[part.value]
    if own.shape == shape:
        return ()
    return (reshape.bind(shape=()), broadcast.bind(shape=shape)) if own.size == 1 else (reshape.bind(shape=shape),)
