"""Rewrites a function's calls, operators and accesses, so that each first asks `runtime` what to work on.

The operation itself still happens in the user's frame, in the same order, so warnings, `super()` and debuggers see
what they saw. A function or class that is defined inside is left alone, and converted when it is called.
"""

from __future__ import annotations

import ast
from types import CodeType
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)

# Converted code shares the original's globals, so it holds the runtime as a constant, which takes this one's place.
RUNTIME = "<tidu's runtime>"

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitXor: "xor"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le"},
    **{ast.Gt: "gt", ast.GtE: "ge"},
}


def at(place: ast.AST, node: Node) -> Node:
    return ast.copy_location(node, place)


def member(place: ast.AST, name: str, of: str = RUNTIME) -> ast.expr:
    # An attribute that spans lines is reported at its last, so this one takes up no more than the first.
    start: Any = ast.Pass(lineno=place.lineno, col_offset=place.col_offset)  # type: ignore[attr-defined]
    start.end_lineno, start.end_col_offset = start.lineno, start.col_offset
    return at(start, ast.Attribute(at(start, ast.Constant(of)), name, ast.Load()))


def ask(place: ast.AST, name: str, *arguments: ast.expr, of: str = RUNTIME) -> ast.Call:
    """The syntax of `runtime.name(*arguments)`, at the position of `place` in the source."""
    return at(place, ast.Call(member(place, name, of), list(arguments), []))


class Expressions(ast.NodeTransformer):
    def __init__(self, code: CodeType) -> None:
        self.code = code

    def body_of(self, function: ast.FunctionDef) -> list[ast.stmt]:
        return [self.visit(statement) for statement in function.body]

    def _on_pair(self, place: ast.AST, name: str, asking: str, left: ast.expr, right: ast.expr) -> ast.expr:
        """`operator.name(*runtime.asking(left, right))`"""
        return ask(place, name, at(place, ast.Starred(ask(place, asking, left, right), ast.Load())))

    def result(self, node: ast.expr) -> ast.expr:
        """Wraps an expression that may make a new object."""
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        prepared = at(node, ast.Call(member(node, "call"), [node.func, *node.args], node.keywords))
        if node.keywords and list(map(type, node.args)) == [ast.Starred]:  # Python unpacks it after the keywords
            prepared.func, prepared.args = ask(node, "partial", prepared.func, node.func), node.args
        return self.result(at(node, ast.Call(prepared, [], [])))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if type(node.left) is type(node.right) is ast.Constant:
            return node
        return self.result(self._on_pair(node, OPERATORS[type(node.op)], "operands", node.left, node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if type(node.operand) is ast.Constant:
            return node
        node.operand = ask(node, "tested" if type(node.op) is ast.Not else "operand", node.operand)
        return self.result(node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        (first, *others), right = node.ops, node.comparators[0]
        if not others and type(first) in OPERATORS:
            return self._on_pair(node, OPERATORS[type(first)], "operands", node.left, right)
        if not others and type(first) in (ast.In, ast.NotIn):
            node.left, node.comparators = self._current(node.left), [ask(right, "searched", right)]
        elif others or type(first) not in (ast.Is, ast.IsNot) or type(right) is not ast.Constant:
            node.left, *node.comparators = [self._current(each) for each in (node.left, *node.comparators)]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        node.value = ask(node.value, "holder" if type(node.ctx) is ast.Load else "target", self.visit(node.value))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if type(node.ctx) is ast.Load:
            return self.result(self._on_pair(node, "getitem", "indexed", node.value, node.slice))
        node.value = ask(node.value, "target", node.value)
        return node

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        bounds = [self.visit(x) if x else at(node, ast.Constant(None)) for x in (node.lower, node.upper, node.step)]
        return ask(node, "slice", *bounds)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        target: Any = node.target
        if type(target) is ast.Name:
            old, name = self.visit(at(target, ast.Name(target.id, ast.Load()))), OPERATORS[type(node.op)].rstrip("_")
            return at(
                node, ast.Assign([target], self._on_pair(node, f"i{name}", "updating", old, self.visit(node.value)))
            )
        target.value, node.value = ask(target, "updated", self.visit(target.value)), self.visit(node.value)
        if type(target) is ast.Subscript:
            target.slice = self.visit(target.slice)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        """Inside a function an annotation is never evaluated."""
        return self.visit(at(node, ast.Assign([node.target], node.value))) if node.value else node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        is_display = type(node.value) in (ast.Tuple, ast.List)
        self.generic_visit(node)
        if len(node.targets) == 1 and type(node.targets[0]) in (ast.Tuple, ast.List) and not is_display:
            node.value = ask(node.value, "iterated", node.value)
        return node

    def _current(self, node: ast.expr) -> ast.expr:
        return node if type(node) in (ast.Constant, ast.Compare, ast.BoolOp) else ask(node, "current", node)

    def _wrapping(field: str, asking: str) -> Any:  # type: ignore[misc]
        def visit(self: Expressions, node: Any) -> Any:
            self.generic_visit(node)
            if type(getattr(node, "ctx", None)) is not ast.Store:
                setattr(node, field, ask(getattr(node, field), asking, getattr(node, field)))
            return node

        return visit

    visit_For = visit_comprehension = _wrapping("iter", "iterated")
    visit_Starred = visit_YieldFrom = _wrapping("value", "iterated")
    visit_If = visit_While = visit_IfExp = visit_Assert = _wrapping("test", "tested")
    visit_FormattedValue = _wrapping("value", "current")

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        node.values = [self._current(self.visit(value)) for value in node.values]
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        """A pattern looks like an expression, but is none."""
        node.guard, node.body = node.guard and self.visit(node.guard), [self.visit(each) for each in node.body]
        return node

    def visit_FunctionDef(self, node: Any) -> Any:
        node.decorator_list = [self.visit(each) for each in getattr(node, "decorator_list", ())]
        node.args.defaults = [self.visit(default) for default in node.args.defaults]
        node.args.kw_defaults = [default and self.visit(default) for default in node.args.kw_defaults]
        return node

    visit_Lambda = visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_TypeAlias = visit_ClassDef
