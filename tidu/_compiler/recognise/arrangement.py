"""The reshapes and the permutation that put an array's indices in another order and grouping."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from tidu._compiler.recognise.match import Steps
from tidu_rules.primitives.shapes import permute, reshape
from tidu_rules.sizes import Dim, Shape, element_count


def shape_of(groups: Sequence[Sequence[Hashable]], sizes: Mapping[Any, Dim]) -> Shape:
    return tuple(element_count(sizes[index] for index in group) for group in groups)


def arrange(
    shape: Shape, have: Sequence[Hashable], want: Sequence[Sequence[Hashable]], sizes: Mapping[Any, Dim]
) -> Steps:
    """From an array of `shape` whose entries run through the indices `have`, to one with an axis for each of `want`.

    >>> arrange((6, 5), list("ijk"), ["j", "ki"], {"i": 2, "j": 3, "k": 5})
    (reshape[shape=(2, 15)], permute[axes=(1, 0)], reshape[shape=(3, 10)])
    """
    target = shape_of(want, sizes)
    runs: list[list[int]] = []  # indices that stay side by side move as one axis
    for place in [have.index(index) for group in want for index in group]:
        if runs and runs[-1][-1] == place - 1:
            runs[-1].append(place)
        else:
            runs.append([place])
    steps = []
    if len(runs) > 1:
        ordered = sorted(runs)
        split = tuple(element_count(sizes[have[place]] for place in run) for run in ordered)
        axes = tuple(map(ordered.index, runs))
        steps += [reshape.bind(shape=split)] if split != shape else []
        steps.append(permute.bind(axes=axes))
        shape = tuple(split[axis] for axis in axes)
    return (*steps, reshape.bind(shape=target)) if target != shape else tuple(steps)
