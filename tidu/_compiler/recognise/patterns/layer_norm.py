"""`LAYER_NORM`: standardising along the last axes by the array's own statistics, which are named results.

`params` has `axes`, `eps`, and `roles`, which names the operands: "x", then those of "scale" and "shift" that are
present, each of which `before` makes fit to broadcast against "x".
"""

from __future__ import annotations

from collections.abc import Iterator

from tidu._backends.coverage import PatternKind
from tidu._compiler.recognise.index import GraphIndex
from tidu._compiler.recognise.match import PatternMatch
from tidu._compiler.recognise.standardisation import shaped, standardisations


def find(index: GraphIndex) -> Iterator[PatternMatch]:
    for *_, reading in standardisations(index):
        axes, ndim, parts = reading.axes, reading.root.type.ndim, reading.affine
        if axes and axes == tuple(range(ndim - len(axes), ndim)):
            yield index.match(
                *(PatternKind.LAYER_NORM, reading.root, reading.nodes, [reading.x, *[p.value for p in parts.values()]]),
                (reading.mean.value, reading.variance.value),
                params={"axes": axes, "eps": reading.eps, "roles": ("x", *parts)},
                before=((), *[shaped(index, part, part.shape) for part in parts.values()]),
            )
