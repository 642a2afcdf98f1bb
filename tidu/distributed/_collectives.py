"""The collectives. Each is an effectful primitive that is linear in the operands of all ranks together."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tidu import _trees as tree
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.boundary import as_result, value_of
from tidu.ad._anchors import anchored
from tidu.distributed._agreement import require_agreement
from tidu.distributed._ranks import Ranks, mpi
from tidu_rules.builder import apply
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitive import Params, Primitive
from tidu_rules.tracebacks import with_user_traceback
from tidu_rules.types import ArrayType

Tree = TypeVar("Tree")
_TAG = 29_804  # keeps the messages of `shift` apart from the user's own


class _Collective(Primitive):
    """`communicate(sent, received, ranks, **params)` fills `received`.

    `rank_axes` says whether the operand and the result lead with an axis over the ranks.
    """

    def __init__(self, name: str, communicate: Callable[..., Any], rank_axes: tuple[int, int] = (0, 0)) -> None:
        def infer(x: ArrayType, *, ranks: Ranks, **params: Any) -> ArrayType:
            if rank_axes[0] and x.shape[:1] != (ranks.size,):
                raise ShapeError(f"{name} needs a first axis with one entry for each of {ranks.size} ranks, not {x}.")
            return x.with_shape((*[ranks.size] * rank_axes[1], *x.shape[rank_axes[0] :]))

        def impl(x: Any, **params: Any) -> np.ndarray:
            result = infer(ArrayType(x.shape, x.dtype), **params)
            options = "".join(f", {key}={value}" for key, value in sorted(params.items()) if key != "ranks")
            require_agreement(params["ranks"].comm, f"{name}({ArrayType(x.shape, x.dtype)}{options})")
            wire = np.dtype(np.float32) if x.dtype == np.float16 else x.dtype  # MPI has no half precision
            received = np.empty(result.shape, wire)
            communicate(np.ascontiguousarray(x, wire).reshape(-1), received.reshape(-1), **params)
            return received.astype(x.dtype, copy=False)

        super().__init__(name, impl, infer, effectful=True)
        self.def_linearity(lambda active, **params: (0,))
        self.def_batch(
            lambda values, axes, **params: (
                [self(np.moveaxis(values[0], axes[0], rank_axes[0]), **params)],
                [rank_axes[1]],
            )
        )

    def _kernel(self, params: Params) -> Callable[..., Any]:
        return lambda x: (self.impl(x, **params),)


def _send_from_root(sent: np.ndarray, received: np.ndarray, *, ranks: Ranks, root: int) -> None:
    received[:] = sent
    ranks.comm.Bcast(received, root)


def _sum_at_root(sent: np.ndarray, received: np.ndarray, *, ranks: Ranks, root: int) -> None:
    received[:] = 0
    ranks.comm.Reduce(sent, received if ranks.rank == root else None, root=root)


def _pass_along(sent: np.ndarray, received: np.ndarray, *, ranks: Ranks, offset: int, periodic: bool) -> None:
    def peer(rank: int) -> int:
        return rank % ranks.size if periodic or 0 <= rank < ranks.size else mpi().PROC_NULL

    received[:] = 0
    ranks.comm.Sendrecv(sent, peer(ranks.rank + offset), _TAG, received, peer(ranks.rank - offset), _TAG)


_all_reduce = _Collective("all_reduce", lambda sent, received, *, ranks: ranks.comm.Allreduce(sent, received))
_all_gather = _Collective("all_gather", lambda sent, received, *, ranks: ranks.comm.Allgather(sent, received), (0, 1))
_reduce_scatter = _Collective(
    "reduce_scatter", lambda sent, received, *, ranks: ranks.comm.Reduce_scatter_block(sent, received), (1, 0)
)
_broadcast = _Collective("mpi_broadcast", _send_from_root)
_reduce = _Collective("mpi_reduce", _sum_at_root)
_shift = _Collective("mpi_shift", _pass_along)

_all_reduce.def_linear(_all_reduce)
_all_gather.def_linear(_reduce_scatter)
_reduce_scatter.def_linear(_all_gather)
_broadcast.def_linear(_reduce)
_reduce.def_linear(_broadcast)
_shift.def_linear(lambda cotangent, *, offset, **params: _shift(cotangent, offset=-offset, **params))


def _on_each_leaf(collective: _Collective, data: Any, **params: Any) -> Any:
    def communicate(leaf: Any) -> Any:
        value = value_of(leaf, f"the operand of {collective.name}")
        if value.dtype.kind == "b" and collective in (_all_reduce, _reduce_scatter):
            raise TraceError(f"{collective.name} adds numbers, and was given booleans. Convert with .astype(int).")
        # The operand may be a constant here and differentiated on another rank, which then waits for our derivative.
        (result,) = apply(collective.bind(**params), [anchored(value)])
        return TracedArray(result) if type(leaf) is TracedArray else as_result(result)

    return tree.map(communicate, data)


@with_user_traceback
def all_reduce(x: Tree, comm: Any = None) -> Tree:
    """The sum of `x`, a tree of arrays, over the ranks of `comm` (by default `COMM_WORLD`), on every rank.

    >>> all_reduce(np.array([1.0, 2.0]))  # in a job of one rank
    array([1., 2.])
    """
    return _on_each_leaf(_all_reduce, x, ranks=Ranks(comm))


@with_user_traceback
def all_gather(x: Tree, comm: Any = None) -> Tree:
    """Every rank's `x`, stacked along a new first axis, on every rank.

    >>> all_gather(np.array([1.0, 2.0]))  # in a job of one rank
    array([[1., 2.]])
    """
    return _on_each_leaf(_all_gather, x, ranks=Ranks(comm))


@with_user_traceback
def reduce_scatter(x: Tree, comm: Any = None) -> Tree:
    """On rank `r`, the sum of `x[r]` over the ranks. It is the transpose of `all_gather`.

    >>> reduce_scatter(np.array([[1.0, 2.0]]))  # in a job of one rank
    array([1., 2.])
    """
    return _on_each_leaf(_reduce_scatter, x, ranks=Ranks(comm))


@with_user_traceback
def broadcast(x: Tree, root: int = 0, comm: Any = None) -> Tree:
    """The `x` of rank `root`, on every rank. The others pass any array of the same shape and dtype.

    >>> broadcast(np.array([1.0, 2.0]), root=0)
    array([1., 2.])
    """
    ranks = Ranks(comm)
    if not 0 <= operator.index(root) < ranks.size:
        raise ShapeError(f"broadcast has root={root}, and there are {ranks.size} ranks.")
    return _on_each_leaf(_broadcast, x, ranks=ranks, root=operator.index(root))


@with_user_traceback
def shift(x: Tree, offset: int = 1, periodic: bool = True, comm: Any = None) -> Tree:
    """On rank `r`, the `x` of rank `r - offset`. Unless `periodic`, a rank with no such neighbour gets zeros.

    >>> shift(np.array([1.0, 2.0]), periodic=False)  # in a job of one rank
    array([0., 0.])
    """
    return _on_each_leaf(_shift, x, ranks=Ranks(comm), offset=operator.index(offset), periodic=bool(periodic))
