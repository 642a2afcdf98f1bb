"""What runs is the function that was defined, wherever its text is, and tools show that text."""

import codecs
import io
import linecache
import math
import pdb
import subprocess
import sys
import traceback
import warnings
import zipfile
import zipimport

import numpy as np
import pytest

import tidu
from tests.tidu._tracing.follow.comparing import DIALECTS, loaded

TEXT = '''import math
class Modèle:
    def énergie(self, x):
        """Größe, in µm."""
        y = len("é") * math.exp(x)  # déjà
        if x > 0:
            y *= 2
        return y * halved(
            x)
halved, other = lambda x: len("ß") * float(x) / 2, lambda x: float(x)
f = Modèle().énergie
'''
SLOPE = 2 * math.e
CALLER, CALLED = "def f(x): return float(g(x))", TEXT.replace("f =", "g =")
FILES = {
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "tabs": TEXT.replace("    ", "\t").encode(),
    "byte-order mark": codecs.BOM_UTF8 + TEXT.encode(),
    "byte-order mark before def": codecs.BOM_UTF8 + (CALLER + "\n" + CALLED).encode(),
    "latin-1": f"# -*- coding: latin-1 -*-\n{TEXT}".encode("latin-1"),
    "cp1252 and CRLF": f"# coding: cp1252\n# €\n{TEXT}".replace("\n", "\r\n").encode("cp1252"),
    "no last newline": (CALLED + CALLER).encode(),
    "form feeds": TEXT.replace("class", "\f\n\fclass").replace("    def", "\f    def").encode(),
    "line separator in a comment": TEXT.replace("déjà", "\f\u2028").encode(),
    "trailing blanks": TEXT.replace("\n", " \t\n").encode(),
    "text at the margin": TEXT.replace("        if", "# old\n\n        if").replace("            x)", "x)").encode(),
    "decomposed accents": TEXT.replace("éner", "e\u0301ner").encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_as_an_editor_may_save_it(name, tmp_path):
    (folder := tmp_path / "données d'été").mkdir()
    f = loaded(folder / "modèle.py", FILES[name]).f
    assert tidu.grad(f)(1.0) == pytest.approx(SLOPE)
    assert tidu.vmap(tidu.grad(f))(np.array([1.0, -1.0])) == pytest.approx([SLOPE, 0])


def test_a_module_in_a_zip_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("zipped.py", FILES["CRLF"])
    namespace = {"__name__": "zipped", "__loader__": (loader := zipimport.zipimporter(str(tmp_path / "all.zip")))}
    exec(loader.get_code("zipped"), namespace)
    assert tidu.grad(namespace["f"])(1.0) == pytest.approx(SLOPE)


ORIGINAL = """import numpy as np
def f(x, k=2):
    if k > 1:
        x = np.sin(x)
        x = x + 3.0
    return round(0.5, ndigits=1) * x
"""
EDITS = [
    *[("3.0", "4.0"), ("x + 3", "x - 3"), ("sin", "cos"), ("k > 1", "k < 1"), ("k=2", "k=0"), ("x, k", "k, x")],
    *[("ndigits=1", "ndigits=0"), ("        x = x +", "    x     = x +"), ("def f", "def f(x): return x\ndef g")],
    *[("import", "\n\nimport"), ("return", "return )"), (ORIGINAL, ""), ("    return", "    x = -x\n    return")],
]


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edited_file_never_changes_what_runs(old, new, tmp_path):
    f = loaded(path := tmp_path / "edited.py", ORIGINAL).f
    path.write_text(ORIGINAL.replace(old, new))
    for k in (2, 0):
        assert tidu.value_and_grad(f)(1.0, k)[0] == tidu.vmap(lambda x, k=k: f(x, k))(np.ones(1))[0] == f(1.0, k)
    assert tidu.value_and_grad(f)(1.0)[0] == f(1.0)


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        ("def f(x):\n    return dict(a=x, b=0)['a']\n", "a=x, b", "b=x, a"),
        ("def f(x):\n    return x * len(str((1, 2.0)))\n", "2.0", "2  "),
        ("def f(x):\n    return (lambda a, b: a - b)(x, 0)\n", "a, b", "b, a"),
        ("def f(x):\n    if not x: return -x\n    return x\n", "not x", "    x"),
        ("def f(x):\n    for _ in 'ab':\n        x = 2 * x\n        continue\n    return x\n", "continue", "break   "),
        ("def f(x):\n    for _ in 'ab':\n        x = 2 * x\n        break\n    return x\n", "break", "pass "),
        ("def f(x):\n    return x\n    x = 0\n", "return x", "pass    "),
        ("def f(x, *k):\n    return x * (k == ())\n", " *k", "**k"),
        ("f = lambda x: x * 2\n", "2", "3"),
    ],
)
def test_an_edit_that_moves_nothing_is_noticed(text, old, new, tmp_path):
    f = loaded(path := tmp_path / "edited.py", text).f
    path.write_text(text.replace(old, new))
    assert tidu.value_and_grad(f)(1.0)[0] == f(1.0)


def test_a_function_is_still_followed_when_another_is_edited_or_its_module_is_reloaded(tmp_path):
    text = "def f(x):\n    return 2 * float(x)\ndef g(x):\n    return x\n"
    old = loaded(path := tmp_path / "reloaded.py", text).f
    path.write_text(text.replace("return x", "return x + 1"))
    assert tidu.grad(old)(1.0) == 2
    new = loaded(path, text.replace("2 *", "30 *")).f
    assert (tidu.grad(old)(1.0), tidu.grad(new)(1.0)) == (2, 30)


def test_the_error_says_why_a_deleted_file_is_not_followed(tmp_path):
    f = loaded(path := tmp_path / "deleted.py", "def f(x):\n    return float(x)\n").f
    path.unlink()
    with pytest.raises(tidu.TraceError, match="f runs as it is, since its source is missing or has been edited"):
        tidu.grad(f)(1.0)


NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell
for cell in [
    "import math, numpy as np, tidu",
    "%precision 3\\ndef f(x):\\n    y = np.zeros(2)\\n    y[0] = g(x)\\n    return y.sum()",
    "%precision 3\\ng = lambda x: math.exp(x)\\nassert tidu.grad(f)(0.0) == 1",
    "def g(x):\\n    return 3 * float(x) if x > 0 else x\\nassert tidu.jit(tidu.grad(f))(1.0) == 3",
    "assert tidu.grad(lambda x: math.sin(x))(0.0) == 1",
    "import asyncio\\nawait asyncio.sleep(0)\\nh = lambda x: math.exp(x)\\nassert tidu.grad(h)(0.0) == 1",
    "%%capture\\ndef h(x):\\n    return math.exp(x)\\nslope = tidu.grad(h)(0.0)",
    "%time slope += tidu.grad(h)(0.0)",
    "assert slope == 2",
]:
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
"""


def test_the_cells_of_a_notebook(tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(sys.version_info < (3, 14), reason="an older Python does not keep the text")
def test_the_prompt():
    typed = "import math, tidu\ndef f(x):\n  return math.exp(x)\n\nprint(tidu.grad(lambda x: float(f(x)))(0.0))\n"
    done = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["1.0"], done.stderr


class Failing:
    def __init__(self, x):
        for k in range(2):
            if k:
                self.y = x * {}[k]


def failing(x):
    return sum(Failing(a).y for a in [x])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_traceback_has_the_users_lines(dialect):
    def frames(function):
        with pytest.raises(KeyError) as raised:
            function(1.0)
        found = traceback.extract_tb(raised.tb)
        return found[[frame.name for frame in found].index("failing") :]

    plain, converted = frames(failing), frames(DIALECTS[dialect](failing))
    assert {frame.filename for frame in converted} == {__file__}
    assert converted[-1][:3] == plain[-1][:3]
    assert (converted[-1].colno, converted[-1].end_colno) == (plain[-1].colno, plain[-1].end_colno)
    assert {frame.line for frame in plain} <= {frame.line for frame in converted}
    if dialect == "calls":  # a block of a loop or a branch has a frame of its own
        assert list(map(tuple, converted)) == list(map(tuple, plain))


def debugged(x, debugger):
    y = math.exp(x)
    debugger.set_trace()
    z = 2 * y
    return z


@pytest.mark.parametrize("transform", [tidu.grad, tidu.make_graph])
def test_pdb_steps_through_the_users_file(transform):
    commands = io.StringIO(f"until {debugged.__code__.co_firstlineno + 4}\np 'z is', z.dtype, y.shape\ncontinue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=(shown := io.StringIO()), nosigint=True, readrc=False)
    tracing = sys.gettrace()
    try:
        transform(lambda x: debugged(x, debugger))(1.0)
    finally:
        sys.settrace(tracing)
    assert (
        f"{debugger.canonic(__file__)}({debugged.__code__.co_firstlineno + 4})debugged()\n-> return z"
        in shown.getvalue()
    )
    assert "('z is', dtype('float64'), ())" in shown.getvalue()


def planned(x):
    y = np.zeros(3)
    if x[0] > 0:
        y[0] = math.tanh(x[1])
    return np.cumsum(y)


def test_a_plan_has_the_users_lines():
    sources = [source for kernel in tidu.jit(planned).plan(np.ones(3)).kernels for source in kernel.sources]
    assert {source.file for source in sources} == {__file__}
    assert {"y[0] = math.tanh(x[1])", "return np.cumsum(y)"} <= {source.text for source in sources}


def warning(x):
    if x is not None:
        warnings.warn("here", stacklevel=1)
    return x


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_warning_has_the_users_line(dialect):
    with pytest.warns(match="here") as issued:
        DIALECTS[dialect](warning)(1.0)
    assert linecache.getline(issued[0].filename, issued[0].lineno).strip() == 'warnings.warn("here", stacklevel=1)'
