"""Lists the public names. Run by `make reference`, it writes docs/reference.md from their docstrings."""

import dataclasses
import enum
import functools
import importlib
import inspect
import re
import types
from typing import NamedTuple

from tests.pages import ROOT

REFERENCE = ROOT / "docs/reference.md"
PACKAGES = ("tidu", "tidu_rules", "computegraph")
SUBMODULES = ("tree", "numpy", "special", "linalg", "nn", "random", "testing", "distributed", "ad", "debug")
MODULES = ("tidu", *(f"tidu.{name}" for name in SUBMODULES), "tidu_rules", "computegraph")

# Members that tidu's own packages share, and so have no underscore, but that are not for users.
INTERNAL = {
    "ArrayType": {"inexact", "symbolic", "with_sizes"},
    "Backend": {"manifest"},
    "CompiledGraph": {"input_count", "instructions", "outputs", "slot_count"},
    "PatternMatch": {"after", "before", "operation", "path"},
    "Primitive": {"bind"},
    "PrimitiveBuilder": {"apply", "as_array", "everywhere", "only_watches", "reveal", "size_as_number", "stages"},
    "PrimitiveValue": {"builder"},
    "ResolvedView": {"definitions", "types"},
}
# Users get these from tidu and never make them, so their constructors are not promised.
RESULTS = {"Choice", "Coverage", "Jitted", "PatternMatch", "Plan", "PlannedKernel", "Profile", "CheckFailure"}
RESULTS |= {"PrimitiveBuilder", "PrimitiveValue", "Linear", "Residual", "LinearMap", "CompiledGraph", "ResolvedView"}
RESULTS |= {"Graph", "Node", "ValueKey", "GraphOperation"}


class Entry(NamedTuple):
    name: str
    signature: str
    doc: str
    members: tuple = ()


class Spelled(str):
    __repr__ = str.__str__


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] in PACKAGES


def spell(default):
    if default is inspect.Parameter.empty:
        return default
    if isinstance(default, enum.Enum):
        return Spelled(f"{type(default).__name__}.{default.name}")
    text = getattr(default, "__name__", repr(default))
    return Spelled("..." if default is ... or text.startswith("<") else text)


def signature(function):
    """Without annotations, which may be made more exact."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature([p.replace(annotation=p.empty, default=spell(p.default)) for p in parameters]))


def docstring(thing):
    text = inspect.cleandoc(thing.__doc__ or "")
    return "" if text.startswith(f"{getattr(thing, '__name__', '')}(") else text  # what dataclasses make up


def members(cls):
    if issubclass(cls, enum.Enum):
        found = dict.fromkeys(cls.__members__)
    else:
        found = dict.fromkeys(field.name for field in dataclasses.fields(cls)) if dataclasses.is_dataclass(cls) else {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        found |= dict(sorted(vars(base).items()))
    hidden = {name for base in cls.__mro__ for name in INTERNAL.get(base.__name__, ())}
    for name, member in found.items():
        if name.startswith("_") or name in hidden:
            continue
        if inspect.isfunction(member):
            yield Entry(name, signature(member), docstring(member))
        else:
            yield Entry(name, "", docstring(member) if isinstance(member, property | functools.cached_property) else "")


def entry(name, thing):
    if isinstance(thing, types.UnionType):
        return Entry(name, "", f"One of {', '.join(f'`{part.__name__}`' for part in thing.__args__)}.")
    if not is_ours(thing):
        return Entry(name, "", f"An alias of `{thing.__name__}`.")
    if inspect.isclass(thing):
        is_made_by_users = name not in RESULTS and not issubclass(thing, BaseException | enum.Enum)
        return Entry(name, signature(thing) if is_made_by_users else "", docstring(thing), tuple(members(thing)))
    return Entry(name, signature(thing), docstring(thing))


def entries(module_name):
    module = importlib.import_module(module_name)
    names = [] if module_name == "tidu.numpy" else sorted(module.__all__, key=lambda name: (name[0].isupper(), name))
    return [entry(name, getattr(module, name)) for name in names if not inspect.ismodule(getattr(module, name))]


def names():
    """One line for each public name, with its signature."""
    for module in MODULES:
        yield module
        for found in entries(module):
            yield f"{module}.{found.name}{found.signature}"
            yield from (f"{module}.{found.name}.{member.name}{member.signature}" for member in found.members)


def markdown(doc):
    """The examples are fenced as sessions. They run as doctests."""
    return re.sub(r"^>>> .*(?:\n.+)*", lambda example: f"```pycon\n{example[0]}\n```", doc, flags=re.MULTILINE)


def describe(module, found):
    yield f"### `{module}.{found.name}`"
    yield f"`{found.name}{found.signature}`" if found.signature else ""
    yield markdown(found.doc)
    if plain := [f"`{member.name}`" for member in found.members if not (member.signature or member.doc)]:
        yield f"Attributes: {', '.join(plain)}."
    for member in found.members:
        if member.signature or member.doc:
            yield f"**`.{member.name}{member.signature}`** {markdown(member.doc)}".strip()


def reference():
    links = ", ".join(f"[`{module}`](#{module.replace('.', '')})" for module in MODULES)
    parts = [
        "# Reference",
        "Every [public](limits.md#what-is-public) name. `make reference` writes this page from the docstrings.",
        links,
    ]
    in_tidu = entries("tidu")
    for module in MODULES:
        parts += [f"## `{module}`", markdown(docstring(importlib.import_module(module)))]
        shared = [] if module == "tidu" else [found for found in entries(module) if found in in_tidu]
        if shared:
            parts.append(f"These are the same as in `tidu`: {', '.join(f'`{found.name}`' for found in shared)}.")
        parts += [part for found in entries(module) if found not in shared for part in describe(module, found)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    REFERENCE.write_text(reference(), encoding="utf-8")
