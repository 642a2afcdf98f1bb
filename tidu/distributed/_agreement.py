"""Makes sure that all ranks are in the same collective, since MPI would mix up their bytes or wait for ever.

Before each collective the ranks compare a checksum of it. A rank that exits takes part once more, to say so.
"""

from __future__ import annotations

import atexit
import contextlib
import time
import zlib
from typing import Any

import numpy as np

from tidu.distributed._ranks import end_job, has_other_ranks, mpi
from tidu_rules.errors import Error, ShapeError

_EXITED = -1  # less than any checksum
_SECONDS_BETWEEN_POLLS = 0.005
# Until a collective has run on COMM_WORLD, some of its ranks may not have imported this, and would never answer.
_SECONDS_TO_WAIT_FOR_STRANGERS = 30.0
_USED: dict[int, Any] = {}  # communicators, by their handles
_UNANSWERED: dict[int, tuple[Any, np.ndarray]] = {}  # MPI may write to these buffers until it is finalised


def _start_comparing(comm: Any, checksum: int) -> tuple[Any, np.ndarray]:
    """A request, and what will then be the greatest checksum and the negative of the least."""
    bounds = np.array([checksum, -checksum], np.int64)
    return comm.Iallreduce(mpi().IN_PLACE, bounds, mpi().MAX), bounds


def require_agreement(comm: Any, call: str) -> None:
    """Raises on every rank of `comm`, unless each describes its `call` in the same words."""
    _USED[comm.handle] = comm
    request, bounds = _start_comparing(comm, zlib.crc32(call.encode()))
    request.Wait()
    if -bounds[1] == _EXITED:
        raise Error(f"another rank has exited, so {call} can never finish.")
    if bounds[0] != -bounds[1]:
        calls = comm.allgather(call)
        other = next(rank for rank, theirs in enumerate(calls) if theirs != calls[0])
        raise ShapeError(
            f"rank 0 calls {calls[0]}, but rank {other} calls {calls[other]}. All ranks must make the same calls, "
            "with the same shapes and dtypes."
        )


def _announce_exit() -> None:
    world = mpi().COMM_WORLD
    used = {handle: comm for handle, comm in _USED.items() if comm}  # a freed one is false
    comms = {world.handle: world} | used
    pending = _UNANSWERED
    pending.update({handle: _start_comparing(comm, _EXITED) for handle, comm in comms.items()})
    deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_STRANGERS
    while pending and (time.monotonic() < deadline or not used.keys().isdisjoint(pending)):
        for handle, (request, bounds) in list(pending.items()):
            if request.Test():
                del pending[handle]
                if bounds[0] != _EXITED:
                    end_job("exited while others wait for it in a collective")
        time.sleep(_SECONDS_BETWEEN_POLLS)


def _announce_exit_when_finalised() -> None:
    """`MPI.Finalize` first deletes the attributes of COMM_SELF. If the program does not call it, the exit does this."""
    module = mpi()
    if has_other_ranks():
        key = module.Comm.Create_keyval(delete_fn=lambda *_: _announce_exit())
        module.COMM_SELF.Set_attr(key, True)
        atexit.register(lambda: module.Is_finalized() or module.COMM_SELF.Delete_attr(key))


with contextlib.suppress(ImportError):
    _announce_exit_when_finalised()
