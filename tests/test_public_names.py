import pkgutil
import re
import subprocess
import sys

import numpy as np
import pytest

import tidu
from tests import public_surface
from tests.pages import ROOT

PINNED = set((ROOT / "tests/public_names.txt").read_text().splitlines())


def with_earlier_signatures(name):
    """A function may gain optional parameters at the end, or before its `**keywords`."""
    yield name
    while (shorter := re.sub(r", \w+=[^,]*((, \*\*\w+)?\))$", r"\1", name)) != name:
        yield (name := shorter)


def test_every_promised_name_keeps_its_signature():
    assert sorted(PINNED.difference(*map(with_earlier_signatures, public_surface.names()))) == []


def test_no_name_is_public_by_accident():
    assert sorted(set(public_surface.names()) - PINNED) == []


def test_every_module_without_an_underscore_is_listed():
    found = {module.name for module in pkgutil.iter_modules(tidu.__path__) if not module.name.startswith("_")}
    assert found == set(public_surface.SUBMODULES)


@pytest.mark.parametrize("module", public_surface.MODULES)
def test_every_public_function_and_class_has_a_docstring(module):
    assert [found.name for found in public_surface.entries(module) if not found.doc] == []


def test_dir_shows_the_public_names_before_any_module_is_loaded():
    program = "import tidu; print(*[name for name in dir(tidu) if not name.startswith('_')])"
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert set(shown) == {*tidu.__all__, *public_surface.SUBMODULES}


def test_the_stand_in_for_numpy_has_numpys_names():
    assert set(tidu.numpy.__all__) == set(np.__all__)
    assert [name for name in np.__all__ if name not in dir(tidu.numpy)] == []
