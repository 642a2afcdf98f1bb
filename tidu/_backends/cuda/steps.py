"""What a plan does on the device, in order. A `label` is a position in the plan's kernels.

Inside a `Repeat`, the offset of an address may depend on the counter.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tidu._backends.cuda.kernel import Kernel
from tidu._backends.memory import Address, Array
from tidu_rules.operation import ArrayNode


class Launch(NamedTuple):
    label: int
    kernel: Kernel
    pointers: Sequence[Address]
    code: int


class Copy(NamedTuple):
    target: Address
    source: Address
    nbytes: int


class LibraryCall(NamedTuple):
    label: int
    node: ArrayNode
    inputs: Sequence[Array]
    outputs: Sequence[Array]


class HostCall(NamedTuple):
    """The download of the inputs, the node on the reference, and the upload of the outputs have a label each."""

    label: int
    node: ArrayNode
    inputs: Sequence[Array]
    outputs: Sequence[Array]


class SizedCall(NamedTuple):
    """A `with_size` node, whose body is compiled once its first input is known."""

    label: int
    node: ArrayNode
    inputs: Sequence[Array]
    outputs: Sequence[Array]


class Repeat(NamedTuple):
    counter: str
    trips: range
    body: Sequence[Step]


class While(NamedTuple):
    """The host reads `flag` before each trip."""

    flag: Array
    body: Sequence[Step]


class Switch(NamedTuple):
    choice: Array
    branches: Sequence[Sequence[Step]]


Step: TypeAlias = Launch | Copy | LibraryCall | HostCall | SizedCall | Repeat | While | Switch


def addresses_in(step: Step) -> Sequence[Address]:
    """Those of the step itself, and not of the steps inside it."""
    match step:
        case Launch():
            return step.pointers
        case Copy():
            return step.target, step.source
        case While(array) | Switch(array):
            return (array.address,)
        case Repeat():
            return ()
    return [array.address for array in (*step.inputs, *step.outputs)]


def steps_inside(step: Step) -> Sequence[Step]:
    if isinstance(step, Switch):
        return [inner for branch in step.branches for inner in branch]
    return step.body if isinstance(step, Repeat | While) else ()
