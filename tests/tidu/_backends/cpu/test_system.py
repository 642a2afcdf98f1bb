"""tidu on a system that lacks llvmlite or executable memory."""

import os
import subprocess
import sys

import pytest

from tests.pages import ROOT

USE = """
import warnings
import numpy as np
import tidu
from tidu._commands import main

def halve(x):
    for i in range(len(x)):
        if x[i] > 1:
            x[i] /= 2
    return np.sum(np.linalg.solve(2 * np.eye(len(x)), x) ** 2)

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for options in {}, {"backend": tidu.Backend.BLAS}:
        compiled, x = tidu.jit(halve, **options), np.array([1.0, 4.0])
        assert compiled(x) == 1.25 and x.tolist() == [1, 2]
        assert compiled.plan(x).backend is tidu.Backend.REFERENCE and "reference" in str(compiled.plan(x))
        assert tidu.grad(lambda x: compiled(x + 0))(np.array([1.0, 4.0])).tolist() == [0.5, 0.5]
(warning,) = caught
print(warning.category.__name__, warning.filename == __file__, warning.message)
main(["info"])
"""
LACKS = {
    "llvmlite": "import sys; sys.modules['llvmlite'] = None",
    "executable memory": """
from llvmlite.binding.ffi import lib
lib._fntab["LLVMPY_TryAllocateExecutableMemory"] = lambda: 13  # EACCES""",
}


@pytest.mark.parametrize("lack", LACKS)
def test_without_native_code_jit_warns_once_and_runs_on_the_reference(lack, tmp_path):
    (tmp_path / "use.py").write_text(LACKS[lack] + USE)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "rules"])), "PYTHONUTF8": "1"}
    done = subprocess.run([sys.executable, tmp_path / "use.py"], env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    warning, _, info = done.stdout.partition("\n")
    assert warning.startswith("RuntimeWarning True jit runs on Backend.REFERENCE") and lack in warning
    assert "jit runs on the reference" in info
