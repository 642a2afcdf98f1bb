"""The processes of a job: finding MPI, naming a communicator in a graph, and failing together."""

from __future__ import annotations

import contextlib
import importlib
import sys
import time
from types import TracebackType
from typing import Any

from tidu_rules.errors import TraceError

# The launcher drops the output that it has not yet forwarded when a job is aborted.
_SECONDS_TO_FORWARD_OUTPUT = 0.1


def mpi() -> Any:
    """The module `mpi4py.MPI`, whose import joins the job."""
    try:
        return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            'tidu.distributed needs mpi4py and an MPI library. In the tidu checkout, run: pip install ".[mpi]"'
        ) from error


class Ranks:
    """A communicator as a static parameter."""

    def __init__(self, comm: Any) -> None:
        self.comm = mpi().COMM_WORLD if comm is None else comm
        if not isinstance(self.comm, mpi().Intracomm) or not self.comm:
            raise TraceError(f"comm must be an mpi4py intracommunicator that this rank belongs to, not {comm!r}.")
        self.rank, self.size = self.comm.Get_rank(), self.comm.Get_size()

    def __hash__(self) -> int:
        return id(self.comm)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ranks) and self.comm is other.comm

    def __repr__(self) -> str:
        return f"<rank {self.rank} of {self.size}>"


def has_other_ranks() -> bool:
    module = mpi()
    return bool(module.Is_initialized() and not module.Is_finalized() and module.COMM_WORLD.Get_size() > 1)


def end_job(what_happened: str) -> None:
    world = mpi().COMM_WORLD
    sys.stdout.flush()
    print(f"Rank {world.Get_rank()} {what_happened}, so tidu ends the job.", file=sys.stderr, flush=True)
    time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
    world.Abort(1)


def end_job_on_uncaught_exception() -> None:
    """Without this, a rank that fails waits at exit for the others, which wait for it in a collective."""
    report = sys.excepthook

    def report_and_abort(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        report(kind, error, traceback)
        if has_other_ranks():
            end_job("failed")

    sys.excepthook = report_and_abort


# A rank can end the job only once it has joined it. Without mpi4py, the error comes at the first collective.
with contextlib.suppress(ImportError):
    mpi()
    end_job_on_uncaught_exception()
