"""Converted code gives the values, exceptions and side effects that plain code gives."""

import textwrap

import pytest

from tests.tidu._tracing.follow import library_calls, random_programs
from tests.tidu._tracing.follow.comparing import loaded


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return loaded(tmp_path_factory.mktemp("programs") / "library.py", random_programs.LIBRARY)


def assert_agrees(library, text, path):
    for callers in random_programs.compare(library, text, path).values():
        assert ("f", False) not in callers, f"{path.name} was not converted"


@pytest.mark.parametrize("first", range(0, 40, 20))
def test_random_programs(library, first, tmp_path):
    for seed in range(first, first + 20):
        assert_agrees(library, random_programs.program(seed), tmp_path / f"program{seed}.py")


@pytest.mark.parametrize(
    "statement",
    [
        "if c: a, b = [h() for h in [lambda: a for a in (5, 6)]]",
        "if [0 for a, *_ in [xs]]:\n if c: b = a",
        "if c:\n def inner(k=(b := 7)): pass",
        "if c: del [xs[0], d[0]]",
        "note(sum(np.add(v, 1, out=v) for _ in range(9)))",
        "note(gather(key=note(0), *map(note, xs)))",
        "note(list(itertools.accumulate(box, gather)))",
        "box -= 1",
        "a()",
        "[a for a, b in [xs]]",
        "def steps(): note((yield from Steps(2)))\nlist(steps())",
        "for a in range(6):\n try: note(a)\n finally: b /= counter",
        *[
            f"for a in range(6):\n {body}"
            for body in [
                *["del box.level", "a not in box", "a in Steps(2)", "box != box", "sorted([box, box])", "[*box]"],
                "match a:\n  case _ if note(a): pass",
            ]
        ],
    ],
)
def test_a_statement_that_random_programs_seldom_have(library, statement, tmp_path):
    text = random_programs.START + textwrap.indent(f"note(a)\n{statement}\n", "    ") + random_programs.END
    assert_agrees(library, text, tmp_path / "program.py")


@pytest.mark.parametrize("name", library_calls.CALLS)
def test_functions_of_libraries(name, tmp_path):
    with_calls, with_statements = library_calls.compare(library_calls.CALLS[name][::3], tmp_path)
    assert min(with_calls, with_statements) >= 100
