import subprocess
import sys
import tarfile
import zipfile

import pytest

import tidu
from tests.pages import ROOT, script

NAME = f"tidu-{tidu.__version__}"
PACKAGES = {"computegraph": ROOT, "tidu": ROOT, "tidu_rules": ROOT / "rules"}
SOURCE_SUFFIXES = (".py", ".cuh")


def build(target, source, folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", folder]
    subprocess.run(command, cwd=source, check=True, capture_output=True)


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    build("sdist", ROOT, folder)
    with tarfile.open(folder / f"{NAME}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / NAME


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build("wheel", sdist, folder)
    with zipfile.ZipFile(folder / f"{NAME}-py3-none-any.whl") as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_the_sdist_holds_what_the_make_targets_need(sdist):
    folders = {"benchmarks", "computegraph", "docs", "notebooks", "rules", "scripts", "tests", "tidu"}
    files = {"LICENSE", "Makefile", "PKG-INFO", "README.md", "conftest.py", "pyproject.toml"}
    assert {path.name for path in sdist.iterdir()} - {".gitignore"} == folders | files
    assert [name for name in files_in(sdist) if name.endswith(".pyc")] == []


def test_the_wheel_holds_three_typed_packages_and_the_licence(wheel):
    sources = {
        path.relative_to(home).as_posix()
        for name, home in PACKAGES.items()
        for path in (home / name).rglob("*")
        if path.suffix in SOURCE_SUFFIXES
    }
    markers = {f"{name}/py.typed" for name in PACKAGES}
    metadata = {f"{NAME}.dist-info/{name}" for name in ("METADATA", "RECORD", "WHEEL", "licenses/LICENSE")}
    assert files_in(wheel) == sources | markers | metadata


def test_the_readme_example_runs_from_the_wheel_with_no_compiler(wheel, tmp_path):
    homes = f"import {', '.join(PACKAGES)}\n" + "".join(f"print({name}.__file__)\n" for name in PACKAGES)
    (tmp_path / "example.py").write_text(f"{script(ROOT / 'README.md')}\n{homes}")
    environment = {"PATH": str(tmp_path), "PYTHONPATH": str(wheel), "TIDU_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-B", "example.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    answer, *paths = done.stdout.splitlines()
    assert f"# {answer}\n" in (ROOT / "README.md").read_text(encoding="utf-8")
    assert paths == [str(wheel / name / "__init__.py") for name in PACKAGES]
