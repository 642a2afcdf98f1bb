import shutil
import sys

import pytest

import tidu
from tests.tidu._backends.cuda import emulator
from tidu._backends.cuda.device import Device


@pytest.fixture
def emulated(monkeypatch):
    if not shutil.which("g++"):
        pytest.skip("running CUDA kernels on the CPU needs g++")
    for name, module in emulator.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    return emulator.cupy


@pytest.fixture(params=["emulated", "on_the_card"])
def cupy(request):
    if request.param == "emulated":
        return request.getfixturevalue("emulated")
    try:
        return Device().xp
    except tidu.Error:
        pytest.skip("this needs CuPy and a CUDA device")
