"""Converted code gives the values, exceptions and side effects that plain code gives."""

import pytest

from tests.tidu._tracing.follow import library_calls, random_programs
from tests.tidu._tracing.follow.comparing import DIALECTS, loaded, outcome
from tidu._tracing.follow import calls
from tidu._tracing.follow.conversion import Dialect


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return loaded(tmp_path_factory.mktemp("programs") / "library.py", random_programs.LIBRARY)


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_programs(library, first, tmp_path):
    for seed in range(first, first + 20):
        for callers in random_programs.compare(library, seed, tmp_path).values():
            assert ("f", False) not in callers, f"program {seed} was not converted"


@pytest.mark.parametrize(("name", "least"), [("numpy", 200), ("scipy", 200), ("standard library", 200)])
def test_functions_of_libraries(name, least, tmp_path, monkeypatch):
    # Library code that no traced value can reach would run as it is.
    monkeypatch.setattr(calls, "is_installed", lambda file: False)
    convert, converted = Dialect.converted, {}

    def counting(dialect, function):
        copy = convert(dialect, function)
        if copy is not None and not function.__code__.co_filename.startswith(str(tmp_path)):
            converted.setdefault(dialect, set()).add(function.__code__)
        return copy

    monkeypatch.setattr(Dialect, "converted", counting)
    texts = library_calls.CALLS[name]
    functions = [
        f"def call{i}():{library_calls.ARGUMENTS}    return {text}, {library_calls.CHANGEABLE}\n"
        for i, text in enumerate(texts)
    ]
    module = loaded(tmp_path / "library_calls.py", library_calls.IMPORTS + "".join(functions))
    different = []
    for i, text in enumerate(texts):
        expected = outcome(function := getattr(module, f"call{i}"))
        assert not expected[0].startswith(("NameError", "AttributeError")), f"{text} is misspelt"
        different += [(text, dialect, x, expected) for dialect in DIALECTS if (x := outcome(function, dialect)) != expected]
    for each in different: print(*[str(x)[:300] for x in each], sep="\n  ")
    print([len(x) for x in converted.values()], len(texts))
    assert not different
    assert [len(codes) >= least for codes in converted.values()] == [True, True]
