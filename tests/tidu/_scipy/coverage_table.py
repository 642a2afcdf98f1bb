"""Writes the end of docs/scipy.md: `python -m tests.tidu._scipy.coverage_table`."""

import ast
import importlib
import inspect
import pkgutil
from pathlib import Path

import scipy

import tidu._scipy
from tidu._scipy.serving import SERVED

PAGE = Path(__file__).parents[3] / "docs" / "scipy.md"
HEADING = "## Coverage\n"
PACKAGES = """fft integrate interpolate linalg ndimage optimize signal sparse sparse.linalg spatial spatial.distance
spatial.transform special stats"""
WITHOUT_JIT = ("EAGER_CALLS", "UNCOMPILED_CALLS")


def scipy_version():
    return ".".join(scipy.__version__.split(".")[:2])


def _named_in(node, namespace):
    """The objects that `node` names, as `quad` or as `integrate.quad`."""
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            yield namespace.get(part.id)
        elif isinstance(part, ast.Attribute) and inspect.ismodule(module := namespace.get(ast.unparse(part.value))):
            yield getattr(module, part.attr, None)


def tested():
    """The ids of what the tests' lists of calls name, each with whether one of those calls is compiled."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("test_*.py")):
        namespace = vars(importlib.import_module(f"{__package__}.{path.stem}"))
        for statement in ast.parse(path.read_bytes()).body:
            name = getattr(statement.targets[0], "id", "") if isinstance(statement, ast.Assign) else ""
            for thing in _named_in(statement.value, namespace) if name.endswith("CALLS") else ():
                found[id(thing)] = found.get(id(thing)) or name not in WITHOUT_JIT
    return found


def section():
    for module in pkgutil.iter_modules(tidu._scipy.__path__):
        importlib.import_module(f"tidu._scipy.{module.name}")
    served = {id(each.original): each.refused for each in SERVED}
    compiles = dict.fromkeys(served, True) | tested()
    rows, limits = [], []
    for package in PACKAGES.split():
        module = importlib.import_module(f"scipy.{package}")
        things = {name: getattr(module, name, None) for name in sorted(module.__all__, key=str.lower)}
        works = {name: thing for name, thing in things.items() if callable(thing) and id(thing) in compiles}
        names = [f"`{name}`{'' if compiles[id(thing)] else '†'}" for name, thing in works.items()]
        rows.append(f"| `{package}` | {', '.join(names)} |")
        by_refused = {}
        for name, thing in works.items():
            refused = served.get(id(thing)) or served.get(id(getattr(thing, "__init__", None)))
            by_refused.setdefault(refused, []).append(f"`{name}`")
        limits += [
            f"| `{package}` | {', '.join(routines)} | {', '.join(f'`{name}`' for name in refused)} |"
            for refused, routines in by_refused.items()
            if refused
        ]
    lines = [
        HEADING,
        f"These names of SciPy {scipy_version()} have a substitute, or are followed and tested against SciPy.",
        "† marks those that work only where the values are known. Many others can be followed too.",
        "`python -m tests.tidu._scipy.coverage_table` generates this section from the code.",
        "",
        "| package | works on traced arrays |",
        "|---|---|",
        *rows,
        "",
        "These arguments must keep their defaults. The sections above name the values of others that are refused.",
        "",
        "| package | routines | arguments |",
        "|---|---|---|",
        *limits,
    ]
    return "\n".join(lines) + "\n"


def page():
    return PAGE.read_text(encoding="utf-8").partition(HEADING)[0] + section()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
