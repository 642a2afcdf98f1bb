"""Which local variables a block assigns, and which may be read later. The rest need not be carried or merged."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
Names = frozenset[str]


class Live(NamedTuple):
    """The names that may be read after a statement ends, and after it leaves by `break` or by `continue`."""

    after: Names
    broken: Names = frozenset()
    continued: Names = frozenset()


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All the nodes, apart from those inside a function or class that they define."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _FUNCTIONS):
            pending += [child for child in ast.iter_child_nodes(node) if not _is_loop_variable(node, child)]
        elif not isinstance(node, ast.ClassDef):  # these are evaluated where the function is defined
            pending += filter(None, [*node.args.defaults, *node.args.kw_defaults, *getattr(node, "decorator_list", ())])


def _is_loop_variable(node: ast.AST, child: ast.AST) -> bool:
    return type(node) is ast.comprehension and child is node.target


def assigned(nodes: Iterable[ast.AST]) -> Names:
    names: list[Any] = []
    for node in own_nodes(nodes):
        if type(node) is ast.Name and type(node.ctx) is not ast.Load:
            names.append(node.id)
        elif type(node) is ast.alias:
            names.append(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (*_FUNCTIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping)):
            names.append(getattr(node, "name", None) or getattr(node, "rest", None))
    return frozenset(filter(None, names))


def read(*nodes: ast.AST | None) -> Names:
    found = [each for node in nodes if node for each in ast.walk(node)]
    updated = [each.target for each in found if type(each) is ast.AugAssign]
    return frozenset(x.id for x in found if type(x) is ast.Name and (type(x.ctx) is not ast.Store or x in updated))


def captured(statements: list[ast.stmt]) -> Names:
    """What functions and generators that are defined here may read, at any later time."""
    return read(*[node for node in own_nodes(statements) if isinstance(node, (*_FUNCTIONS, ast.GeneratorExp))])


def live_before(statements: list[ast.stmt], live: Live) -> Names:
    for statement in reversed(statements):
        live = live._replace(after=_before(statement, live))
    return live.after


def at_loop_head(loop: ast.For | ast.While, live: Live) -> Names:
    """Before each test, or each step of the iterator."""
    leaving = live_before(loop.orelse, live) | live.after
    body = live_before(loop.body, Live(frozenset()))
    if isinstance(loop, ast.For):
        return leaving | body - _surely_assigned(loop.target) | read(loop.target)
    return leaving | body | read(loop.test)


def _before(node: ast.stmt, live: Live) -> Names:
    match node:
        case ast.Break():
            return live.broken
        case ast.Continue():
            return live.continued
        case ast.Return():
            return read(node)
        case ast.If():
            return read(node.test) | live_before(node.body, live) | live_before(node.orelse, live)
        case ast.For() | ast.While():
            return at_loop_head(node, live) | read(getattr(node, "iter", None))
        case ast.Assign():
            return live.after.difference(*map(_surely_assigned, node.targets)) | read(node)
        case ast.AnnAssign() if node.value:
            return live.after - _surely_assigned(node.target) | read(node)
    # An exception may end a `try` or a `with` anywhere, so nothing in one is sure to be assigned.
    return live.after | read(node) | (live.broken | live.continued if exits(node) else frozenset())


def _surely_assigned(target: ast.expr) -> Names:
    if isinstance(target, ast.Tuple | ast.List):
        return frozenset().union(*map(_surely_assigned, target.elts))
    return frozenset([target.id] if type(target) is ast.Name else [])


def exits(*nodes: ast.AST) -> set[type]:
    """The kinds of statement by which control can leave `nodes`, other than by an exception."""
    found: set[type] = set()
    for node in nodes:
        if isinstance(node, ast.Break | ast.Continue | ast.Return):
            found.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            found |= exits(*node.body) & {ast.Return} | exits(*node.orelse)
        elif not isinstance(node, (*_FUNCTIONS, ast.expr)):
            found |= exits(*ast.iter_child_nodes(node))
    return found


def always_exits(statements: list[ast.stmt]) -> bool:
    last = statements[-1] if statements else None
    if type(last) is ast.If:
        return always_exits(last.body) and always_exits(last.orelse)
    return isinstance(last, ast.Break | ast.Continue | ast.Return)
