"""Runs code in a process of its own, for tests that could hang or that change the process."""

import os
import pathlib
import subprocess
import sys
import textwrap

import pytest

ROOT = pathlib.Path(__file__).parents[5]
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def run_python(code, **environment):
    prelude = "from tests.tidu._backends.cpu.runtime.programs import *\nfrom tidu._backends.cpu.program import *\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
