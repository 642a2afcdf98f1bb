"""One recording of a jitted function: its graph, what it did to its arguments, and what it read from outside."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tidu import _trees as tree
from tidu._backends.binding import is_on_device
from tidu._compiler.jit.collector import without_garbage_collection
from tidu._compiler.jit.signature import Signature, SplitArguments
from tidu._paths import each_leaf, leaf_names
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.access import set_item
from tidu._tracing.follow.bindings import Bindings
from tidu._tracing.follow.reach import is_dynamic
from tidu._tracing.record.boundary import Kind, as_argument, as_result, kind_of, value_of
from tidu._tracing.record.edits import Edit, Watch, carry_out
from tidu._tracing.record.fragments import CompiledFragment
from tidu._tracing.record.recorder import Recording, record
from tidu._tracing.record.templates import Template, split
from tidu._transforms.staging.entry import run_staged, with_loops_staged
from tidu_rules.errors import TraceError
from tidu_rules.facts import facts_of
from tidu_rules.scope import SCOPE
from tidu_rules.source import Source
from tidu_rules.values import PrimitiveValue, Value

if TYPE_CHECKING:
    from tidu._compiler.jit.plan import Plan


class Writes(NamedTuple):
    """What a function does to one of its arguments."""

    need_c_order: bool  # to be right
    replace_it: bool  # one of them covers every entry


@dataclass
class Trace:
    """The graph's outputs are the result's leaves, the values of the `edits`, and the arguments that are `written`."""

    recording: Recording
    signature: Signature
    unrolled: dict[Source | None, str]  # the long loops that could not be staged, with the reasons
    lower_bounds: dict[str, int]
    bindings: Bindings
    structure: Any
    kinds: list[Kind]
    edits: list[Edit]
    edited: Template
    written: dict[int, Writes]  # by position among the leaves of the arguments
    returned: dict[int, int]  # the results that are such arguments themselves
    plan: Plan | None = None
    has_entry: bool = False
    fragment: CompiledFragment | None = None  # for calls inside other transforms

    @property
    def changes_arguments(self) -> bool:
        return bool(self.edits or self.written)

    @property
    def in_place(self) -> dict[int, int]:
        """For each output that may be computed in the memory of an argument, the position of that argument.

        A value that replaces a whole argument is not the caller's until it is assigned. So if the call can fail, that
        value is made elsewhere and copied, which costs no more than the assignment.
        """
        graph = self.recording.graph
        can_fail = any(facts_of(node).may_fail for node in graph.nodes)
        pairs = enumerate(self.written.items(), len(graph.outputs) - len(self.written))
        return {output: position for output, (position, writes) in pairs if not (can_fail and writes.replace_it)}

    def is_stale(self) -> bool:
        """An array that was frozen is too if it has come to hold traced values, whose derivatives would be lost."""
        return bool(self.bindings.changed()) or (SCOPE.get() is not None and any(map(is_dynamic, self.bindings.arrays)))

    def require_writable(self, call: SplitArguments) -> None:
        """Compiled code takes each argument to have memory of its own."""
        for position, writes in self.written.items():
            array = call.leaves[position]
            if type(array) is TracedArray:
                array._require_writable()
            elif is_on_device(array):
                raise TraceError("this function writes to an argument that is on a GPU. Write to x.copy() instead.")
            elif type(array) is not np.ndarray:
                raise TraceError(f"this function writes to an argument, which is a {type(array).__name__} here.")
            elif not array.flags.writeable:
                raise TraceError("this function writes to an argument that is read-only. Write to x.copy() instead.")
            elif _overlaps_itself(array):
                raise TraceError("this function writes to an argument whose entries share memory. Pass a copy.")
            if writes.need_c_order and not array.flags.c_contiguous:
                raise TraceError("this function reshapes an argument and writes to it, so it must be C-contiguous.")
            others = [x for i, x in enumerate(call.leaves) if i != position] + self.bindings.arrays
            if any(_overlap(array, x) for x in others):
                raise TraceError(
                    "this function writes to an argument that overlaps another, or an array that it closes over. "
                    "Pass a copy of one of them."
                )

    def result(self, call: SplitArguments, outputs: Sequence[Any], are_fresh: bool) -> Any:
        """Carries out the changes to the arguments, and gives the result. Outputs that `are_fresh` need no copy."""
        count = len(self.kinds)
        leaves = [_leaf(value, kind, are_fresh) for value, kind in zip(outputs, self._kinds_for(call))]
        if self.changes_arguments:
            end = count + len(self.edited.kinds)
            for (position, writes), value in zip(self.written.items(), outputs[end:]):
                _store(call.leaves[position], value, writes)
            carry_out(call.given, self.edits, self.edited.fill(outputs[count:end], locked=None))
            for result, position in self.returned.items():
                leaves[result] = call.leaves[position]
        return tree.unflatten(self.structure, leaves)

    def _kinds_for(self, call: SplitArguments) -> list[Kind]:
        """A result that had the labels of an argument has those of this call's."""
        pairs = [(a.labels, b.labels) for a, b in zip(self.signature.kinds, call.signature.kinds) if a.labels]
        new = {old: axis for a, b in pairs for old, axis in zip(a.axes, b.axes)}  # type: ignore[union-attr]
        return [
            Kind(labels=kind.labels.with_axes(new.get(axis, axis) for axis in kind.labels.axes))
            if kind.labels
            else kind
            for kind in self.kinds
        ]


def _overlap(a: Any, b: Any) -> bool:
    if TracedArray in (type(a), type(b)):
        return type(a) is type(b) and a._owner is b._owner and bool(np.shares_memory(a, b))
    if is_on_device(b) or not hasattr(b, "__array__"):
        return False
    try:
        return np.shares_memory(a, np.asarray(b), max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(array: np.ndarray) -> bool:
    """Whether two entries that first differ along some axis share memory."""
    if array.flags.forc:
        return False
    corners = [array[(0,) * axis] for axis in range(array.ndim)]
    return any(_overlap(corner[:1], corner[1:]) for corner in corners)


def _store(array: Any, value: Value, writes: Writes) -> None:
    if type(array) is TracedArray and isinstance(value, PrimitiveValue) and not writes.replace_it:
        array._write(value)  # an enclosing jit can then still work in place
    elif value is not array:
        set_item(array, ..., TracedArray(value) if isinstance(value, PrimitiveValue) else value)


def _leaf(value: Any, kind: Kind, is_fresh: bool) -> Any:
    is_ready = is_fresh and (value.ndim or is_on_device(value)) and not kind.labels
    return value if is_ready else as_result(value, kind)


def trace_of(function: Callable[..., Any], call: SplitArguments) -> Trace:
    outer, signature = SCOPE.get(), call.signature
    nodes: list[Any] = []  # the classes of the arguments have methods, and their static fields attributes
    signature.structure.walk(signature.types, lambda kind, static, _: nodes.extend((kind, static)))
    bindings = Bindings([*nodes, *call.static.values(), function])
    found: list[Any] = []

    def flat(*values: Value) -> list[Value]:
        scope: Any = SCOPE.get()
        if outer is None or outer.staging is None:
            scope.lower_bounds = {}
        scope.journal = None  # its graph is kept, so it is traced the same way wherever it is first called
        arrays = list(map(_argument, values, signature.kinds))
        arguments, keywords = tree.unflatten(signature.structure, arrays)
        watch = Watch((arguments, keywords))
        positional = [call.static.get(position, x) for position, x in enumerate(arguments)]
        named = {name: call.static.get(name, x) for name, x in keywords.items()}
        leaves, structure = tree.flatten(run_staged(function, positional, named, repeats=True))

        edits, new = watch.edits()
        edited, template = split(new)
        written = {
            i: Writes(bool(x._assumes_c_order), x._is_replaced)
            for i, x in enumerate(arrays)
            if type(x) is TracedArray and x._version
        }
        places = {id(arrays[position]): position for position in written}
        returned = {result: places[id(leaf)] for result, leaf in enumerate(leaves) if id(leaf) in places}
        found[:] = (
            scope.lower_bounds,
            bindings,
            structure,
            list(map(kind_of, leaves)),
            edits,
            template,
            written,
            returned,
        )
        results = each_leaf(
            lambda leaf: np.False_ if id(leaf) in places else value_of(leaf, "the result of a function under jit"),
            lambda: leaf_names(structure),
            leaves,
        )
        return [*results, *edited, *[arrays[position]._read() for position in written]]

    with without_garbage_collection():
        recording, unrolled = with_loops_staged(lambda: record("jit", flat, signature.types), is_own=True)
    bindings.keep_unchanged()
    bindings.watch_matrices(recording.graph)
    return Trace(recording, signature, unrolled, *found)


def _argument(value: Value, kind: Kind) -> Any:
    if kind.labels is not None:
        return as_argument(value, kind)
    array = as_argument(value, kind, locked=None)
    array._assumes_c_order = False
    return array
