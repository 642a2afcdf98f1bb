"""`BATCH_NORM_TRAINING` and `BATCH_NORM_INFERENCE`: standardising each feature, by its own or by given statistics.

`params` has `axis`, that of the features, `eps`, and `roles`, which names the operands: "x", then those of "scale",
"shift", "mean" and "variance" that are present, each of which `before` makes a vector. Training's results are the
output, the mean and the variance, the last two perhaps with extra axes of one entry.
"""

from __future__ import annotations

from collections.abc import Iterator

from tidu._backends.coverage import PatternKind
from tidu._compiler.recognise.factors import mean_at
from tidu._compiler.recognise.index import GraphIndex
from tidu._compiler.recognise.match import PatternMatch
from tidu._compiler.recognise.standardisation import Standardisation, shaped, standardisations


def find(index: GraphIndex) -> Iterator[PatternMatch]:
    for readings in standardisations(index):
        if match := next(filter(None, (_match(index, reading) for reading in reversed(readings))), None):
            yield match


def _match(index: GraphIndex, reading: Standardisation) -> PatternMatch | None:
    shape, is_training = reading.root.type.shape, reading.axes is not None
    features = reading.mean.padded(len(shape))
    varying = [axis for axis, n in enumerate(features) if n != 1]
    if reading.axes is not None:
        varying = varying or [axis for axis in range(len(shape)) if axis not in reading.axes]
    elif mean_at(index, reading.mean.value, []):  # statistics of the data, but not those that batch norm takes
        return None
    parts = reading.affine | ({} if is_training else {"mean": reading.mean, "variance": reading.variance})
    if len(varying) != 1 or varying[0] == 0 or reading.axes == (len(shape) - 1,):  # the last is a layer norm
        return None
    if any(part.padded(len(shape)) not in (features, (1,) * len(shape)) for part in parts.values()):
        return None
    return index.match(
        PatternKind.BATCH_NORM_TRAINING if is_training else PatternKind.BATCH_NORM_INFERENCE,
        *(reading.root, reading.nodes, [reading.x, *[part.value for part in parts.values()]]),
        (reading.mean.value, reading.variance.value) if is_training else (),
        params={"axis": varying[0], "eps": reading.eps, "roles": ("x", *parts)},
        before=((), *[shaped(index, part, (shape[varying[0]],)) for part in parts.values()]),
    )
