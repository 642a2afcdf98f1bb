"""`version_1.pickle` holds `functions()` as the first release pickled it."""

import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pages import ROOT
from tests.stored.functions import functions

FUNCTIONS = functions()
STORED = Path(__file__).with_name("version_1.pickle")


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", FUNCTIONS)
def test_released_and_new_pickles_compute_the_same(name):
    function, arguments = FUNCTIONS[name]
    released = pickle.loads(STORED.read_bytes())[name][0]
    for copy in (released, pickle.loads(pickle.dumps(released)), pickle.loads(pickle.dumps(function))):
        assert str(copy(*arguments)) == str(function(*arguments))
        assert repr(copy) == repr(function)


def test_a_released_pickle_opens_in_a_process_that_has_imported_nothing():
    assert run("-c", f"import pickle; print(len(pickle.load(open({str(STORED)!r}, 'rb'))))") == f"{len(FUNCTIONS)}\n"


def test_new_pickles_name_no_private_module():
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(FUNCTIONS)) if isinstance(text, str)]
    assert "tidu:jit" in texts
    assert [text for text in texts if text.startswith("tidu") and "._" in text] == []


def test_a_decorated_function_of_a_script_reaches_other_processes(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import pickle, joblib, numpy as np, tidu

@tidu.custom_jvp
def double(x):
    return 2 * x
double.defjvp(lambda p, t: (double(p[0]), 5 * t[0]))

@tidu.jit
@tidu.grad
def slope(x):
    return double(x) * x if x > 0 else x

@tidu.jit
def square(x):
    return x * x

print(*joblib.Parallel(2)(joblib.delayed(slope)(x) for x in (1.0, 2.0)), pickle.loads(pickle.dumps(square)) is square)
""")
    assert run(script) == "7.0 14.0 True\n"
