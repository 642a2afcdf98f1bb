"""`python -m tidu check`."""

import subprocess
import sys

import pytest

from tidu._commands import main

RIGHT = """
import numpy as np, tidu
from jaxtyping import Float64

sine = tidu.Primitive("[red]sine", np.sin, lambda x: x)
sine.def_derivative(np.cos)

def _trace(a: Float64[np.ndarray, "n n"]):
    return np.trace(a)

trace = tidu.Primitive("trace", _trace, lambda a: a.with_shape(()))
trace.def_jvp(lambda builder, primals, outputs, tangents: [np.trace(tangents[0])])
"""
WRONG = """
import numpy as np, tidu
product = tidu.Primitive("product", lambda a, b: a * b, lambda a, b: a)
product.def_derivative(lambda a, b: b, lambda a, b: -a)
"""
OVERFLOWING = """
import numpy as np, tidu
softplus = tidu.Primitive("softplus", lambda x: np.logaddexp(0, x), lambda x: x)
softplus.def_derivative(lambda x: np.exp(x) / (1 + np.exp(x)))
"""
UNKNOWN = """
import tidu
power = tidu.Primitive("power", lambda x, *, p: x**p, lambda x, *, p: x)
"""


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.syspath_prepend(tmp_path)

    def run(source, name="ops.py", *options):
        (tmp_path / "ops.py").write_text(source)
        target = str(tmp_path / name) if name.endswith(".py") else name
        status = main(["check", target, "--max-examples", "8", *options])
        sys.modules.pop("ops", None)
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("name", ["ops.py", "ops"])
def test_a_module_of_right_rules_passes_by_path_and_by_name(run, name):
    status, text = run(RIGHT, name)
    assert (status, text.count("passed")) == (0, 2)
    assert "[red]sine" in text


def test_a_wrong_rule_is_reported_and_the_others_are_still_checked(run):
    status, text = run(WRONG + RIGHT)
    assert (status, text.count("passed")) == (1, 2)
    assert 'the "jvp" law, ops.py:4' in text and "The sign is flipped" in text


def test_extremes_find_an_overflow(run):
    assert [run(OVERFLOWING, "ops.py", *options)[0] for options in ([], ["--extremes"])] == [0, 1]


def test_a_primitive_whose_inputs_are_unknown_does_not_pass(run):
    status, text = run(UNKNOWN)
    assert status == 3 and "not checked" in text


def test_an_imported_primitive_is_left_to_its_own_module(run, tmp_path):
    (tmp_path / "other_ops.py").write_text(WRONG)
    status, text = run("from other_ops import product" + RIGHT)
    del sys.modules["other_ops"]
    assert status == 0 and "product" not in text


@pytest.mark.parametrize(("source", "name"), [("x = 1", "ops.py"), ("1 / 0", "ops.py"), ("", "missing.py")])
def test_nothing_to_check_is_an_error(run, source, name):
    status, text = run(source, name)
    assert status == 2 and name in text


def test_the_exit_status_reaches_the_shell(tmp_path):
    (tmp_path / "ops.py").write_text(WRONG)
    done = subprocess.run([sys.executable, "-m", "tidu", "check", "ops"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "failed" in done.stdout
