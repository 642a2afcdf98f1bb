"""Rewrites the expressions that branch or loop, and adds the notes of what is made that a journal needs."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable
from types import CodeType
from typing import Any

from tidu._tracing.follow.conversion import BLOCK
from tidu._tracing.follow.expressions import OPERATORS, Expressions, ask, at, member
from tidu._transforms.staging.liveness import (
    Names,
    own_nodes,
)

CONTROL = "<tidu's control flow>"
# These consume a generator at once, so that it cannot read a variable of the loop after its trip.
_USING_UP = {"sum", "min", "max", "any", "all", "list", "tuple", "sorted"}
_DESCRIBED = {"range", "enumerate", "zip", "reversed", "count"}
# With no more than so many arguments these look at the frame that calls them, so their function must stay in one piece.
_INTROSPECTING = {"locals": 0, "vars": 0, "dir": 0, "eval": 1, "exec": 1}


def control(place: ast.AST, name: str, *arguments: ast.expr | None) -> ast.Call:
    return ask(place, name, *[x or at(place, ast.Constant(None)) for x in arguments], of=CONTROL)


def parameters_named(place: ast.AST, *names: str) -> ast.arguments:
    return ast.arguments([], [at(place, ast.arg(name)) for name in names], None, [], [], None, [])


def thunk(node: ast.expr, *parameters: str) -> ast.expr:
    return at(node, ast.Lambda(parameters_named(node, *parameters), node))


def cells_of(place: ast.AST, names: Iterable[str]) -> ast.expr:
    return thunk(at(place, ast.Tuple([at(place, ast.Name(name, ast.Load())) for name in sorted(names)], ast.Load())))


def can_wait(*nodes: ast.expr) -> bool:
    """Whether the expressions mean the same inside a lambda."""
    binding = ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await
    return not any(isinstance(x, binding) or reads_frame(x) for x in own_nodes(nodes))


def reads_frame(node: ast.AST) -> bool:
    return type(node) is ast.Call and len(node.args) <= _INTROSPECTING.get(getattr(node.func, "id", ""), -1)


def _is_one_loop(node: ast.expr) -> bool:
    """Whether `node` is a comprehension whose element can be a function of its variables."""
    if not isinstance(node, ast.ListComp | ast.GeneratorExp) or len(node.generators) > 1:
        return False
    (first,) = node.generators
    names = [getattr(name, "id", None) for name in getattr(first.target, "elts", [first.target])]
    parts = [node.elt, *first.ifs]
    inner = [x for part in parts for x in ast.walk(part)]
    used_up = [x.args[0] for x in inner if type(x) is ast.Call and x.args and getattr(x.func, "id", "") in _USING_UP]
    has_closure = any(type(x) is ast.Lambda or (type(x) is ast.GeneratorExp and x not in used_up) for x in inner)
    return None not in names and len({*names}) == len(names) and not has_closure and can_wait(*parts)


class Conditions(Expressions):
    def __init__(self, code: CodeType) -> None:
        super().__init__(code)
        self.maybe_unbound: Names = frozenset(code.co_freevars) - {"__class__"}

    def result(self, node: ast.expr) -> ast.expr:
        return control(node, "made", node)

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        """What is dropped needs no note, and after `breakpoint()` the debugger would stop in the note's code."""
        is_call, node.value = type(node.value) is ast.Call, self.visit(node.value)
        if is_call:
            (node.value,) = node.value.args
        return node

    def _display(self, node: Any) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp) and can_wait(node):
            # From 3.12 CPython inlines it, and then confuses its variables with a block's free ones of the same names.
            items, node.generators[0].iter = node.generators[0].iter, at(node, ast.Name(BLOCK, ast.Load()))
            node = at(node, ast.Call(thunk(node, BLOCK), [items], []))
        return node if type(getattr(node, "ctx", None)) in (ast.Store, ast.Del) else self.result(node)

    visit_List = visit_Dict = visit_Set = visit_DictComp = visit_SetComp = visit_GeneratorExp = _display

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        if node.generators[0].ifs or not _is_one_loop(node):
            return self._display(node)
        return self.result(control(node, "collect", *self._as_loop(node)))

    def _as_loop(self, node: Any) -> list[ast.expr]:
        """Of a comprehension: what it iterates over, whether it unpacks the items, and its element and filter."""
        (first,) = node.generators
        names = [name.id for name in getattr(first.target, "elts", [first.target])]
        unpacks = at(node, ast.Constant(type(first.target) is not ast.Name))
        parts = [self.header(first.iter), unpacks, thunk(self.visit(node.elt), *names)]
        if first.ifs:
            test = first.ifs[0] if len(first.ifs) == 1 else at(node, ast.BoolOp(ast.And(), first.ifs))
            parts.append(thunk(self.test(test), *names))
        return parts

    def header(self, node: ast.expr) -> ast.expr:
        """What a loop iterates over. `range` and its like are described, as their arguments may not be known."""
        function = getattr(node, "func", None)
        if type(node) is not ast.Call or getattr(function, "id", getattr(function, "attr", "")) not in _DESCRIBED:
            return self.visit(node)
        arguments = [self.visit(node.func), *map(self.header, node.args)]
        return at(node, ast.Call(member(node, "described", CONTROL), arguments, list(map(self.visit, node.keywords))))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return control(node, "bound", node) if type(node.ctx) is ast.Load and node.id in self.maybe_unbound else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name, code = getattr(node.func, "id", None), self.code
        if name == "super" and not node.args and "__class__" in code.co_freevars and code.co_argcount:
            node.args = [at(node, ast.Name(each, ast.Load())) for each in ("__class__", code.co_varnames[0])]
        if name == "sum" and len(node.args) == 1 and not node.keywords and _is_one_loop(first := node.args[0]):
            is_list = at(node, ast.Constant(type(first) is ast.ListComp))
            return self.result(control(node, "total", self.visit(node.func), is_list, *self._as_loop(first)))
        return super().visit_Call(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        if not can_wait(node.body, node.orelse):
            return super().visit_IfExp(node)
        sides = [thunk(self.visit(side)) for side in (node.body, node.orelse)]
        return control(node, "choose", self.test(node.test), *sides)

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if type(node) is ast.BoolOp and can_wait(*node.values[1:]):
            return self._joined(node, [control(x, "truth", self.test(x)) for x in node.values])
        return self.visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        if not can_wait(*node.values[1:]):
            return super().visit_BoolOp(node)
        return self._joined(node, list(map(self.visit, node.values)))

    def _joined(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        return control(node, "and_" if type(node.op) is ast.And else "or_", values[0], *map(thunk, values[1:]))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return (
            control(node, "not_", self.test(node.operand)) if type(node.op) is ast.Not else super().visit_UnaryOp(node)
        )

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            found = control(node, "contains", self.visit(node.left), self.visit(node.comparators[0]))
            return found if type(node.ops[0]) is ast.In else control(node, "not_", found)
        if len(node.ops) == 1 or not can_wait(*node.comparators) or not all(type(op) in OPERATORS for op in node.ops):
            return super().visit_Compare(node)
        pairs = [(member(node, OPERATORS[type(op)]), thunk(self.visit(x))) for op, x in zip(node.ops, node.comparators)]
        return control(node, "chain", self.visit(node.left), *itertools.chain(*pairs))
