"""Finds the syntax tree of a running function, and compiles a changed one in its place."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import inspect
import itertools
import linecache
import sys
import tokenize
import warnings
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any, TypeAlias

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

_INNER = "_tidu_function"
# These differ between two compilations of one function, with its surroundings or the length of its jumps.
_INCIDENTAL = frozenset(["NOP", "EXTENDED_ARG", "RESUME", "JUMP_FORWARD", "JUMP_BACKWARD", "NOT_TAKEN"])


def definition_of(code: CodeType, namespace: dict[str, Any]) -> Definition | None:
    """A tree that compiles to `code`, or `None` if the source is missing or is no longer that of `code`."""
    for _ in range(2):  # with the cached lines, and then with fresh ones
        for node in _candidates(code, _lines(code, namespace)):
            # pytest compiles assertions in a way of its own.
            rewritten = [n for n in ast.walk(node) if type(n) is ast.Assert] if "@pytest_ar" in namespace else []
            skipped = {line for n in rewritten for line in range(n.lineno, (n.end_lineno or n.lineno) + 1)}
            try:
                again = compiled(node, code, exactly=True)
                is_same = again == code.replace(co_flags=code.co_flags | inspect.CO_NESTED)
                if is_same or _meaning(again, skipped) == _meaning(code, skipped):
                    return node
            except SyntaxError:
                continue
        linecache.checkcache(code.co_filename)  # the module may have been reloaded since its lines were read
    return None


def _lines(code: CodeType, namespace: dict[str, Any]) -> list[str]:
    file = code.co_filename
    is_unnamed = file.startswith(("<frozen ", "<dynamic-code>"))  # the second is what cloudpickle puts for any file
    lines = linecache.getlines(namespace.get("__file__", file) if is_unnamed else file, namespace)
    # From 3.13 the text that was typed at the prompt, or given to `python -c`, is kept apart.
    return lines or getattr(linecache, "_getlines_from_code", lambda code: [])(code)


def _candidates(code: CodeType, lines: list[str]) -> Iterator[Definition]:
    first = code.co_firstlineno
    try:
        if code.co_name == "<lambda>":  # its text may start and end anywhere in a statement
            yield from map(copy.deepcopy, _lambdas("".join(lines)).get(first, []))
        elif block := inspect.getblock(lines[first - 1 :]):
            # Indented as it is, the text keeps its columns.
            opening = "\n" * (first - 2) + "if 1:\n" if block[0].lstrip("\f")[0] in " \t" else "\n" * (first - 1)
            node = _parsed(opening + "".join(block)).body[0]
            node = node.body[0] if isinstance(node, ast.If) else node
            if isinstance(node, ast.FunctionDef):
                yield node
    except (SyntaxError, IndexError, tokenize.TokenError):
        return


@functools.lru_cache(16)
def _lambdas(text: str) -> Mapping[int, list[ast.Lambda]]:
    """The lambdas that start on each line."""
    found: dict[int, list[ast.Lambda]] = {}
    for node in ast.walk(_parsed(text)):
        if type(node) is ast.Lambda:
            found.setdefault(node.lineno, []).append(node)
    return found


def _parsed(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # those of the source were given when it was imported
        return ast.parse(text)


def _meaning(code: CodeType, skipped_lines: set[int]) -> list[Any]:
    """Each instruction with its place in the text, which together leave no room for another program."""
    steps: list[Any] = [(repr(inspect.getargs(code)), code.co_argcount, code.co_posonlyargcount)]
    for step in itertools.dropwhile(lambda step: step.opname != "RESUME", dis.get_instructions(code)):
        place = step.positions
        if step.opname in _INCIDENTAL or not place or not place.lineno or place.lineno in skipped_lines:
            continue
        if isinstance(step.argval, CodeType):
            steps += _meaning(step.argval, skipped_lines)
        elif place.end_col_offset != 0:
            argument = code.co_consts[step.arg or 0] if step.opname == "KW_NAMES" else step.argval  # `dis` hides those
            steps.append((place, step.opname, None if step.opcode in dis.hasjrel else _comparable(argument)))
    return list(dict.fromkeys(steps))


def _comparable(argument: Any) -> Any:
    if isinstance(argument, str):
        return argument.rpartition("<locals>.")[2]  # a class's qualified name tells where it was compiled
    return frozenset(map(repr, argument)) if isinstance(argument, frozenset) else repr(argument)


def compiled(node: Definition, original: CodeType, exactly: bool = False) -> CodeType:
    """The code of `node`, with the file, names and free variables of `original`."""
    bare = [ast.copy_location(ast.arg(each.arg), each) for each in node.args.posonlyargs + node.args.args]
    arguments = ast.arguments(
        bare[: len(node.args.posonlyargs)],
        bare[len(node.args.posonlyargs) :],
        node.args.vararg and ast.copy_location(ast.arg(node.args.vararg.arg), node),
        [ast.copy_location(ast.arg(each.arg), each) for each in node.args.kwonlyargs],
        [None] * len(node.args.kwonlyargs),
        node.args.kwarg and ast.copy_location(ast.arg(node.args.kwarg.arg), node),
        [],
    )
    # The outer function provides the free variables, and the class mangles private names.
    owner = _enclosing_class(original.co_qualname)
    imports = _imported_names(node, original) if exactly else []
    scaffold = "".join(f"import {name}\n" for name in imports)
    scaffold += f"class {owner}:" if owner else "def _():"
    scaffold += f"\n def _({', '.join(original.co_freevars)}):\n  def {_INNER}(): pass"
    module: Any = ast.parse(scaffold)
    outer = module.body[-1].body[0]
    if isinstance(node, ast.Lambda):
        outer.body = [ast.copy_location(ast.Expr(ast.copy_location(ast.Lambda(arguments, node.body), node)), node)]
    else:
        outer.body[0].args, outer.body[0].body = arguments, node.body
        ast.copy_location(outer.body[0], node)
    flags = original.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        code = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(3):  # down through the scaffold: the class or function, the outer function, and the one wanted
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return _renamed(code, code.co_qualname, original.co_qualname).replace(co_name=original.co_name)


def _enclosing_class(qualified_name: str) -> str | None:
    parts = qualified_name.split(".")
    classes = [name for name, following in itertools.pairwise(parts) if "<locals>" not in (name, following)]
    return next((name for name in reversed(classes) if name.isidentifier()), None)


def _imported_names(node: Definition, code: CodeType) -> list[str]:
    """CPython compiles `name.f()` differently if the module imports `name`, and so the running code tells."""
    calls = [each.func for each in ast.walk(node) if type(each) is ast.Call]
    names = {f.value.id for f in calls if type(f) is ast.Attribute and type(f.value) is ast.Name}
    pending = [code]
    for each in pending:
        pending += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
        steps = (step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG")
        for load, step in itertools.pairwise(steps):
            is_method = step.opname == "LOAD_ATTR" and sys.version_info >= (3, 12) and (step.arg or 0) & 1
            if (is_method or step.opname == "LOAD_METHOD") and load.opname != "LOAD_ATTR":
                names.discard(load.argval[-1] if type(load.argval) is tuple and load.argval else str(load.argval))
    return sorted(names)


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    def constant(value: Any) -> Any:
        if isinstance(value, CodeType):
            return _renamed(value, old, new)
        return new + value.removeprefix(old) if type(value) is str and value.startswith(f"{old}.") else value

    qualified = new + code.co_qualname.removeprefix(old)
    return code.replace(co_consts=tuple(map(constant, code.co_consts)), co_qualname=qualified)
