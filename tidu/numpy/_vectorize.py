"""`np.vectorize`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array.traced_array import asarray
from tidu.numpy._plain_arrays import is_dynamic
from tidu_rules.errors import TraceError
from tidu_rules.scope import SCOPE


class vectorize(np.vectorize):
    """`numpy.vectorize`, whose function may take and return traced values. It is a loop; `tidu.vmap` is not."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        given: dict[Any, Any] = dict(enumerate(arguments), **keywords)
        mapped = {key: x for key, x in given.items() if key not in self.excluded}
        if SCOPE.get() is None or not callable(self.pyfunc) or not mapped:
            return super().__call__(*arguments, **keywords)
        if self.signature is not None and is_dynamic(list(given.values())):
            raise TraceError("vectorize with a signature does not work on traced arrays. Use tidu.vmap.")
        if self.signature is not None or not all(is_dynamic(x) or _has_numbers(x) for x in mapped.values()):
            return super().__call__(*arguments, **keywords)
        arrays = np.broadcast_arrays(*map(asarray, mapped.values()))
        results = []
        for items in zip(*[array.ravel() for array in arrays]):
            entry = given | {key: item.item() for key, item in zip(mapped, items)}
            results.append(self.pyfunc(*[entry.pop(i) for i in range(len(arguments))], **entry))
        columns = list(zip(*results)) if isinstance(results[0], tuple) else [results]
        outputs = tuple(_as_array(column, self.otypes and self.otypes[i]) for i, column in enumerate(columns))
        outputs = tuple(output.reshape(arrays[0].shape) for output in outputs)
        return outputs if isinstance(results[0], tuple) else outputs[0]


def _has_numbers(data: Any) -> bool:
    plain = np.asarray(data)
    return plain.dtype.kind in "biufc" and plain.size > 0


def _as_array(items: Any, dtype: Any) -> Any:
    """As in NumPy, the first item decides the dtype."""
    if is_dynamic(items):
        return asarray(items).astype(dtype or asarray(items[0]).dtype)
    return np.array(items, dtype or np.asarray(items[0]).dtype.char)
