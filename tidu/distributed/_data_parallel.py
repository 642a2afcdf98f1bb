"""`data_parallel`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tidu import tree
from tidu._tracing.array.operands import as_value
from tidu._tracing.record.boundary import as_argument, transformed
from tidu._transforms.reverse import value_and_grad
from tidu.distributed._collectives import all_reduce
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import Size


def data_parallel(
    loss: Callable[..., Any], reduction: Literal["sum", "mean"] = "sum", has_aux: bool = False, comm: Any = None
) -> Callable[..., tuple[Any, Any]]:
    """Like `value_and_grad(loss)`, for `loss(parameters, *shard)` over the shards of all ranks, in one all-reduce.

    Every rank passes the same parameters. With `reduction="sum"` the ranks' losses are added. With `"mean"`, `loss`
    is a mean over the first axis of its shard, and each rank is weighted by that length. Any `aux` stays local.

    >>> data_parallel(lambda w, x: np.sum(w * x))(2.0, np.array([1.0, 2.0]))  # in a job of one rank
    (np.float64(6.0), np.float64(3.0))
    """
    if reduction not in ("sum", "mean"):
        raise TraceError(f'data_parallel takes reduction="sum" or "mean", not {reduction!r}.')
    decorate = transformed(data_parallel, loss, reduction, has_aux, comm)
    local = value_and_grad(loss, has_aux=has_aux)

    @decorate
    def call(parameters: Any, /, *shard: Any, **keywords: Any) -> tuple[Any, Any]:
        result, gradient = local(parameters, *shard, **keywords)
        value, aux = result if has_aux else (result, None)
        vector, unravel = tree.ravel((value, gradient))
        if reduction == "sum":
            total = all_reduce(vector, comm)
        else:
            count = _length((shard, keywords), np.promote_types(vector.dtype, np.float32))  # float16 would overflow
            # The mean over an empty shard is NaN, and has no weight.
            weighted = np.concatenate([np.where(count == 0, 0, count * vector), np.reshape(count, (1,))])
            sums = all_reduce(weighted, comm)
            total = (sums[:-1] / sums[-1]).astype(vector.dtype)
        value, gradient = unravel(total)
        return ((value, aux) if has_aux else value), gradient

    return call


def _length(shard: Any, dtype: np.dtype[Any]) -> Any:
    length = next((leaf.shape[0] for leaf in tree.leaves(shard) if np.ndim(leaf) and hasattr(leaf, "shape")), None)
    if length is None:
        raise ShapeError('data_parallel with reduction="mean" needs an array of data after the parameters.')
    return as_argument(as_value(length)).astype(dtype) if isinstance(length, Size) else dtype.type(length)
