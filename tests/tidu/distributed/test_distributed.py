import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tidu
from tests.tidu.distributed import ranks_program

MPIEXEC = shutil.which("mpiexec", path=str(Path(sys.executable).parent)) or shutil.which("mpiexec")
needs_mpi = pytest.mark.skipif(
    MPIEXEC is None or importlib.util.find_spec("mpi4py") is None, reason="needs mpiexec and mpi4py (the mpi extra)"
)
PATIENCE_SECONDS = 120


def launch(ranks, *arguments):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, ranks_program.__file__, *arguments]
    environment = {**os.environ, "TIDU_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": str(PATIENCE_SECONDS)}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS)


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 3])
def test_real_ranks_agree_with_one_process(ranks):
    job = launch(ranks)
    assert job.returncode == 0, job.stdout + job.stderr
    assert job.stdout.splitlines() == [f"passed {check.__name__}" for check in ranks_program.CHECKS]


@needs_mpi
@pytest.mark.parametrize("when", ["fail", "fail at once"])
def test_an_exception_on_one_rank_ends_the_job_with_its_message(when):
    job = launch(1, ":", "-n", "1", sys.executable, ranks_program.__file__, when)
    assert job.returncode != 0
    assert "this shard is corrupt" in job.stderr
    assert "Rank 1 failed" in job.stderr
    assert "TIMED OUT" not in job.stdout + job.stderr


@needs_mpi
@pytest.mark.parametrize("how", ["exit at once", "exit from a part"])
def test_an_exit_on_one_rank_ends_the_job_with_a_message(how):
    job = launch(2, how)
    assert job.returncode != 0
    assert "Rank 1 exited while others wait" in job.stderr


def test_without_mpi4py_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[mpi\]"'):
        tidu.distributed.all_reduce(1.0)


@needs_mpi
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.reduce_scatter(np.ones(2)), "one entry for each of 1 ranks"),
        (lambda d: d.broadcast(1.0, root=1), "root=1"),
        (lambda d: d.all_reduce(np.ones(2, bool)), "booleans"),
        (lambda d: d.all_reduce(1.0, comm="world"), "intracommunicator"),
        (lambda d: d.data_parallel(np.sum, "max"), "reduction"),
        (lambda d: d.data_parallel(np.sum, "mean")(1.0), "array of data"),
    ],
)
def test_bad_arguments_are_refused_before_any_message_is_sent(call, message):
    with pytest.raises(tidu.Error, match=message):
        call(tidu.distributed)
