"""`why_nan`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from tidu import _trees as tree
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.runs import run_followed
from tidu._tracing.record.boundary import as_argument, is_array, kind_of, transformed, value_of
from tidu._tracing.record.tracer import Tracer, WatchedValue
from tidu._transforms.custom.opaque import custom_linear
from tidu._transforms.diagnosis.origins import NanReport, Origins
from tidu._transforms.diagnosis.tags import NOT_NAN, has_nan, read_tags
from tidu_rules.errors import TraceError
from tidu_rules.operation import Operation
from tidu_rules.scope import SCOPE, current_source
from tidu_rules.source import definition_source
from tidu_rules.values import Value

Arguments = ParamSpec("Arguments")


class _WatchedValue(WatchedValue):
    __slots__ = ()


class _Watcher(Tracer):
    """Computes at once, as NumPy would, and sees every operation on a floating-point value."""

    only_watches = True

    def __init__(self) -> None:
        super().__init__("why_nan")
        self.origins = Origins()

    def watch(self, value: Value) -> Value:
        return _WatchedValue(self, value) if value.dtype.kind in "fc" else value

    def reveal(self, value: Any, use: str = "", remedy: str = "") -> Any:
        return value.value if type(value) is _WatchedValue else value

    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        if operation.primitive is custom_linear and operation.params["transposed"]:
            return custom_linear.impl(*operands, **operation.params)  # its graph is to be transposed, not run
        operation.infer(operands)
        results = self.origins.evaluate(operation, list(map(self.reveal, operands)), current_source())
        return list(map(self.watch, results))


def why_nan(fun: Callable[Arguments, Any]) -> Callable[Arguments, NanReport | None]:
    """The function that reports where the first NaN to reach the result of `fun` was made, or gives `None`.

    A NaN that is discarded on the way does not count. To look at a gradient, pass `grad(f)`. The report has `.source`,
    `.phase` (`"forward"` or `"backward"`), `.operation` and `.operands`.

    >>> import tidu
    >>> found = why_nan(tidu.grad(lambda x: np.sqrt(x) ** 2))(0.0)
    >>> found.phase, found.operation, [float(x) for x in found.operands]
    ('backward', 'multiply', [0.0, inf])
    """

    @transformed(why_nan, fun)
    def call(*arguments: Any, **keywords: Any) -> NanReport | None:
        if SCOPE.get() is not None:
            raise TraceError("why_nan needs concrete values. Apply it last, around the other transforms.")
        leaves, structure = tree.flatten((arguments, keywords))
        entry = definition_source(fun)
        with _Watcher() as watcher, np.errstate(all="ignore"):
            for position, leaf in enumerate(leaves):
                if is_array(leaf) and (value := value_of(leaf, "an argument")).dtype.kind in "fc":
                    leaves[position] = as_argument(
                        watcher.watch(watcher.origins.from_outside(watcher.reveal(value), entry)), kind_of(leaf)
                    )
            given, named = tree.unflatten(structure, leaves)
            results = [x for x in tree.leaves(run_followed(fun, given, named)) if type(x) is TracedArray or is_array(x)]
            values = [watcher.reveal(value_of(result, "the result")) for result in results]
        tags = [read_tags(watcher.origins.from_outside(value, entry)) for value in values if has_nan(value)]
        return watcher.origins.reports[min(t[t != NOT_NAN].min() for t in tags) - 1] if tags else None

    return call
