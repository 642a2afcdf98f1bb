import re
import subprocess
import sys

import pytest

from tests.pages import ROOT

# A comment says what mypy must report on its line: a revealed type, or the code of an error.
PROGRAM = """
import tidu

def loss(w: float, label: str) -> float:
    return w * len(label)

@tidu.jit(static_argnames="label")
def decorated(w: float, label: str) -> list[float]:
    return [w]

class Model:
    @tidu.jit
    def predict(self, x: float) -> float:
        return x

tidu.jit(tidu.vmap(tidu.grad(loss)))(1.0, label="a")
tidu.grad(loss)(1.0, 2)  # arg-type
tidu.jit(loss)(1.0, 2)  # arg-type
tidu.vmap(loss)(1.0)  # call-arg
tidu.jit(tidu.vmap(tidu.grad(loss)))(1.0, name="a")  # call-arg
decorated("a", "b")  # arg-type
Model().predict("a")  # arg-type
reveal_type(tidu.jit(loss)(1.0, "a"))  # float
reveal_type(tidu.jit(tidu.value_and_grad(loss))(1.0, "a"))  # tuple[float, Any]
reveal_type(tidu.checkpoint(loss)(1.0, "a"))  # float
reveal_type(decorated(1.0, "a"))  # list[float]
reveal_type(Model().predict(1.0))  # float
reveal_type(decorated.plan(1.0, "a").peak_bytes)  # int
tidu.nn.relu()  # call-arg
tidu.random.key()  # call-arg
tidu.testing.check_grads()  # call-arg
tidu.numpy.eye()  # call-overload
tidu.gard  # attr-defined
"""


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """What a user's mypy says of each line, with none of this project's settings."""
    folder = tmp_path_factory.mktemp("typing")
    (folder / "program.py").write_text(PROGRAM)
    (folder / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {ROOT}, {ROOT / 'rules'}\nfollow_imports = silent\nimplicit_reexport = false\n"
        # Only tidu's own annotations are in question, and reading these takes most of the time.
        "[mypy-scipy.*,jax.*,jaxlib.*,jaxtyping.*,torch.*,hypothesis.*,rich.*,mpi4py.*,opt_einsum.*,optree.*]\n"
        "follow_imports = skip\nfollow_imports_for_stubs = true\n"
    )
    done = subprocess.run([sys.executable, "-m", "mypy", "program.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    found = re.findall(
        r'^program.py:(\d+): (?:error: .*\[([\w-]+)\]|note: Revealed type is "(.*)")$', done.stdout, re.M
    )
    return {int(line): code or revealed.replace("builtins.", "") for line, code, revealed in found}


def test_a_type_checker_sees_through_the_transforms_and_the_lazy_modules(reported):
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert reported == {number: line.partition("  # ")[2] for number, line in lines if "  # " in line}
