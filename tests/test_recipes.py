"""The recipes in the architecture page, followed to the letter on a copy of the repository."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.pages import ROOT

SECTION = (
    (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("\n## Extending tidu\n")[1].split("\n## ")[0]
)
RECIPES = dict(part.split("\n", 1) for part in SECTION.split("\n### ")[1:])


def apply_diff(root, diff):
    """Each file has one hunk. With no lines to find, it is added at the end."""
    for hunk in re.split(r"^--- ", diff, flags=re.MULTILINE)[1:]:
        name, *lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] in marks) for marks in (" -", " +"))
        path = root / name.strip()
        path.parent.mkdir(exist_ok=True)
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        assert not old or text.count(old) == 1, f"{name.strip()} does not have these lines just once:\n{old}"
        path.write_text(text.replace(old, new) if old else text + new, encoding="utf-8")


def run_python(root, *arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(root), str(root / "rules")])}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("title", ["A built-in primitive", "A pattern", "A backend"])
def test_a_recipe_works_as_written(title, tmp_path):
    for folder in ("computegraph", "rules", "tidu", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "conftest.py"):
        shutil.copy(ROOT / file, tmp_path)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```$", RECIPES[title], re.MULTILINE | re.DOTALL)
    assert [language for language, _ in blocks[:2]] == ["diff", "pycon"]
    for language, text in blocks:
        if language == "diff":
            apply_diff(tmp_path, text)
        elif language == "pycon":
            (tmp_path / "session.txt").write_text(text, encoding="utf-8")
            run_python(tmp_path, "-m", "doctest", "session.txt")
        else:
            for program, *arguments in (shlex.split(line, comments=True) for line in text.splitlines()):
                assert program == "python"
                run_python(tmp_path, *arguments)
