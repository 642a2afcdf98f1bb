"""Checks the rules of every primitive that a module defines."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import sys
import warnings
from pathlib import Path
from types import ModuleType

from rich.console import Console
from rich.table import Table
from rich.text import Text

import tidu
from tidu_rules.primitive import Primitive

ALL_RIGHT, SOME_WRONG, NOTHING_TO_CHECK, SOME_UNDECIDED = range(4)
_STYLES = {"passed": "green", "failed": "bold red", "inconclusive": "yellow", "not checked": "yellow"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("module", metavar="MODULE", help="the name of a module, or the path of a Python file")
    parser.add_argument("--order", type=_positive, default=2, help="the highest order of derivative (default: 2)")
    parser.add_argument("--max-examples", type=_positive, default=50, help="examples for each primitive (default: 50)")
    parser.add_argument("--seed", type=_natural, default=0, help="chooses the examples (default: 0)")
    parser.add_argument("--extremes", action="store_true", help="also draw from the whole range of each dtype")


def _natural(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer of at least {least}")
    return int(text)


def _positive(text: str) -> int:
    return _natural(text, least=1)


def run(arguments: argparse.Namespace) -> int:
    console, errors = Console(), Console(stderr=True)
    try:
        primitives = _primitives_of(_load(arguments.module))
    except Exception as error:
        errors.print(Text(f"cannot import {arguments.module}: {type(error).__name__}: {error}"))
        return NOTHING_TO_CHECK
    if not primitives:
        errors.print(Text(f"{arguments.module} defines no primitive."))
        return NOTHING_TO_CHECK

    table, verdicts = Table("primitive", "verdict", "detail"), set()
    for primitive in primitives:
        try:
            verdict, detail = "passed", _check(primitive, arguments)
        except tidu.testing.CheckFailure as failure:
            console.print(failure)
            verdict, detail = "failed", f'the "{failure.law}" law' + (f", {failure.source}" if failure.source else "")
        except tidu.Error as error:
            verdict = "inconclusive" if isinstance(error, tidu.testing.Inconclusive) else "not checked"
            detail = error.message
        table.add_row(Text(primitive.name), Text(verdict, style=_STYLES[verdict]), Text(detail))
        verdicts.add(verdict)
    console.print(table)
    return SOME_WRONG if "failed" in verdicts else ALL_RIGHT if verdicts == {"passed"} else SOME_UNDECIDED


def _check(primitive: Primitive, arguments: argparse.Namespace) -> str:
    """What a check that passes has to say, such as that a branch was not reached."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tidu.testing.check(
            primitive,
            order=arguments.order,
            max_examples=arguments.max_examples,
            seed=arguments.seed,
            settings=tidu.testing.Settings(extremes=arguments.extremes),
        )
    return "\n".join(str(warning.message) for warning in caught)


def _load(name: str) -> ModuleType:
    path = Path(name)
    if path.suffix != ".py" or not path.is_file():
        return importlib.import_module(name)
    # As for a script, its neighbours can be imported. Its own name may be taken, as `random.py`'s is.
    sys.path.insert(0, str(path.resolve().parent))
    spec = importlib.util.spec_from_file_location(f"checked_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not Python source")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _primitives_of(module: ModuleType) -> list[Primitive]:
    """Those among its variables, each once, less those that it imports from outside its own package."""
    found = dict.fromkeys(value for value in vars(module).values() if isinstance(value, Primitive))
    return [primitive for primitive in found if not _is_imported(primitive, module)]


def _is_imported(primitive: Primitive, module: ModuleType) -> bool:
    """Whether its functions are all from elsewhere, and one of their modules has it too."""
    functions = (primitive.impl, primitive.infer, primitive._jvp_rule, primitive._transpose_rule)
    homes = {getattr(getattr(f, "__wrapped__", f), "__module__", None) or "" for f in functions}
    if any(f"{home}.".startswith(f"{module.__name__}.") for home in homes):
        return False
    return any(
        value is primitive for home in homes if home in sys.modules for value in vars(sys.modules[home]).values()
    )
