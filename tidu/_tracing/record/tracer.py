"""What all of tidu's builders share: NumPy's surface for their values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from types import TracebackType
from typing import TYPE_CHECKING, Any

from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.replay import replay
from tidu_rules.builder import PrimitiveBuilder, apply
from tidu_rules.errors import Error, TraceError
from tidu_rules.primitive import Primitive
from tidu_rules.primitives.sources import size_value
from tidu_rules.sizes import Size
from tidu_rules.tracebacks import drop_library_frames
from tidu_rules.values import PrimitiveValue, Value, type_of

if TYPE_CHECKING:
    from tidu._tracing.record.fragments import CompiledFragment


class WatchedValue(PrimitiveValue):
    """A value that is computed as usual, by a builder that wants to see what is done with it."""

    __slots__ = ("value",)

    def __init__(self, builder: PrimitiveBuilder, value: Value) -> None:
        self.builder, self.type, self.value = builder, type_of(value), value

    def primal(self) -> Value:
        return self.value


class Tracer(PrimitiveBuilder):
    def as_array(self, value: Value) -> Any:
        return TracedArray(value)

    def call(self, callee: CompiledFragment, operands: Sequence[Value]) -> Sequence[Value]:
        """The results of a compiled graph. A transform that can keep it whole does; others take it node by node."""
        return replay(callee.graph_for(operands), operands)

    def size_as_number(self, size: Size) -> Any:
        number = TracedArray(apply(size_value.bind(size=size), ())[0])
        number._weak = int
        return number

    def _call_on_sparse(self, primitive: Primitive, arrays: Sequence[Any], params: Mapping[str, Any]) -> Any:
        return import_module("tidu._scipy.sparse.operands").call_on_sparse(primitive, arrays, params)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        super().__exit__(kind, error, traceback)
        if isinstance(error, Error):
            drop_library_frames(error)
        if kind is not ValueError or error is None:
            return
        # NumPy hides what went wrong in `plain[i] = traced` behind a message about sequences.
        if isinstance(error.__cause__, TraceError):
            raise error.__cause__.with_traceback(traceback) from None
