"""Every built-in primitive, checked on its samples by the tool that users have."""

import importlib.util
import pkgutil

import pytest

import tidu
import tidu_rules.primitives
from tidu_rules.built_in import BUILT_INS, BuiltIn, sample

for package in (
    tidu_rules.primitives,
    importlib.import_module("tidu._tracing.surface"),
    importlib.import_module("tidu._transforms"),
    importlib.import_module("tidu._scipy"),
):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
for name in tidu._MODULES:
    if importlib.util.find_spec(f"tidu.{name}"):
        getattr(tidu, name)


@pytest.mark.parametrize("name", sorted(BUILT_INS))
def test_a_built_in_keeps_every_law(name):
    tidu.testing.check(BUILT_INS[name])


def test_a_built_in_without_samples_does_not_pass(monkeypatch):
    monkeypatch.setattr("tidu_rules.built_in.BUILT_INS", {})
    with pytest.raises(tidu.testing.Inconclusive, match="no samples"):
        tidu.testing.check(BuiltIn("bare", lambda x: x, lambda x: x, []))


def test_the_impl_of_a_built_in_is_held_to_its_infer(monkeypatch):
    monkeypatch.setattr("tidu_rules.built_in.BUILT_INS", {})
    with pytest.raises(tidu.testing.CheckFailure) as caught:
        tidu.testing.check(BuiltIn("positive", lambda x: x > 0, lambda x: x, [sample((3,), kinds="i")]))
    assert caught.value.law == "type"
