"""Rewrites loops and branches as calls of the operators of the same names, with each block a function.

    if x > 0:                       def block_1():
        y = x                           nonlocal y
                          becomes       y = x
                                    control.if_(x > 0, block_1, None, lambda dead=(): (y,))

The lambda is never called. Its closure hands over the cells of the variables that the blocks assign, and its default
names those that no later code reads. A block leaves by `break`, `continue` or `return` by returning an `Exit`, and what
follows such a statement is a block too, since whether it runs may not be known.
"""

from __future__ import annotations

import ast
import inspect
import itertools
from collections.abc import Iterable
from typing import Any

from tidu._tracing.follow.conversion import BLOCK
from tidu._tracing.follow.expressions import at, member
from tidu._transforms.staging.conditions import (
    CONTROL,
    Conditions,
    can_wait,
    cells_of,
    control,
    parameters_named,
    reads_frame,
    thunk,
)
from tidu._transforms.staging.liveness import (
    Live,
    Names,
    always_exits,
    assigned,
    at_loop_head,
    captured,
    exits,
    live_before,
    own_nodes,
    read,
)


class Statements(Conditions):
    def body_of(self, function: ast.FunctionDef) -> list[ast.stmt]:
        body, parameters = function.body, {each.arg for each in ast.walk(function.args) if type(each) is ast.arg}
        nodes = list(own_nodes(body))
        declarations = [node for node in nodes if isinstance(node, ast.Global | ast.Nonlocal)]
        declared = {name for node in declarations for name in node.names}
        self._globals = {name for node in declarations if type(node) is ast.Global for name in node.names}
        self._shared, self._locals = assigned(body) & declared, assigned(body) - declared
        self._always_live, self._numbers = captured(body), itertools.count()

        opening = self._opening(function, self._shared - self._globals)
        inner = [node for each in nodes for node in _nonlocals_within(each)]
        own_cells = {name for node in inner for name in node.names} & (self._locals | parameters)
        if own_cells or function.args.kwarg:
            kwargs = at(function, ast.Name(function.args.kwarg.arg, ast.Load())) if function.args.kwarg else None
            opening.append(at(function, ast.Expr(control(function, "entered", cells_of(function, own_cells), kwargs))))
        if self._must_stay_whole(nodes):
            return [*opening, *map(self.visit, body)]

        compound = [node for node in nodes if isinstance(node, ast.If | ast.For | ast.While)]
        self.maybe_unbound |= assigned(compound) - self._globals
        # Never run, this makes each variable the function's own, even if only a block assigns to it.
        targets: list[ast.expr] = [at(function, ast.Name(name, ast.Store())) for name in sorted(self._locals)]
        never = at(function, ast.Constant(False))
        if targets:
            opening.append(at(function, ast.If(never, [at(function, ast.Assign(targets, never))], [])))
        return [*opening, *self._block(body, Live(frozenset()), is_top=True)]

    def _must_stay_whole(self, nodes: list[ast.AST]) -> bool:
        """Whether the function cannot be split into blocks.

        A generator cannot, nor a function that looks at its own frame. Nor can some `try` statements: a block that
        returns no exit would skip their `else`, or swallow an exception in their `finally`.
        """
        tries = [node for node in nodes if isinstance(node, ast.Try | ast.TryStar)]
        is_awkward = any(exits(*node.finalbody) or (node.orelse and exits(*node.body)) for node in tries)
        return is_awkward or any(map(reads_frame, nodes)) or bool(self.code.co_flags & inspect.CO_GENERATOR)

    def _opening(self, place: ast.AST, outer: Iterable[str]) -> list[ast.stmt]:
        """The declarations of a function or a block, and the note of what it may assign outside the function."""
        found: list[ast.stmt] = [
            at(place, kind(sorted(names)))
            for kind, names in ((ast.Global, self._globals), (ast.Nonlocal, outer))
            if names
        ]
        if self._shared:
            found.append(at(place, ast.Expr(control(place, "will_assign", cells_of(place, self._shared)))))
        return found

    def _function(
        self, place: ast.AST, names: Names, body: list[ast.stmt], into: list[ast.stmt], *parameters: str
    ) -> Any:
        """Defines a block that assigns `names`, and gives its name."""
        name = f"{BLOCK}{next(self._numbers)}"
        body = [*self._opening(place, (names | self._shared) - self._globals), *body]
        definition: Any = ast.parse(f"def {name}(): pass").body[0]
        definition.args, definition.body = parameters_named(place, *parameters), body
        into.append(at(place, definition))
        return at(place, ast.Name(name, ast.Load()))

    def _as_function(self, statements: list[ast.stmt], live: Live, into: list[ast.stmt]) -> Any:
        if not statements:
            return None
        return self._function(statements[0], assigned(statements), self._block(statements, live), into)

    def _variables(self, nodes: list[Any], live: Names) -> ast.expr:
        names = assigned(nodes) & self._locals
        cells: Any = cells_of(nodes[0], names)
        cells.args = parameters_named(nodes[0], BLOCK)
        dead: Any = tuple(sorted(names - live - self._always_live))
        cells.args.defaults = [at(nodes[0], ast.Constant(dead))]
        return cells

    def _block(self, statements: list[ast.stmt], live: Live, is_top: bool = False) -> list[ast.stmt]:
        """The top block returns the function's result, and any other an exit or `None`."""
        lives = [live]
        for statement in reversed(statements[1:]):
            lives.append(live._replace(after=live_before([statement], lives[-1])))
        new: list[ast.stmt] = []
        for position, (node, own) in enumerate(zip(statements, reversed(lives))):
            rest = statements[position + 1 :]
            if isinstance(node, ast.Break | ast.Continue | ast.Return):
                return [*new, self._exit(node, is_top)]
            if not exits(node):
                new += self._without_exit(node, own)
                continue
            if type(node) is ast.If and (always_exits(node.body) or always_exits(node.orelse)):
                (node.orelse if always_exits(node.body) else node.body).extend(rest)
                rest, own = [], live
            variables = self._variables(rest, _at_any_exit([node, *rest], live)) if rest else None
            leaving = self._compound(node, own, new)
            if rest:
                leaving = control(node, "after", leaving, self._as_function(rest, live, new), variables)
            return [*new, at(node, ast.Return(control(node, "returned", leaving) if is_top else leaving))]
        return new

    def _exit(self, node: ast.Break | ast.Continue | ast.Return, is_top: bool) -> ast.stmt:
        if not isinstance(node, ast.Return):
            return at(node, ast.Return(member(node, "BREAK" if type(node) is ast.Break else "CONTINUE", CONTROL)))
        value = node.value and self.visit(node.value)
        return at(node, ast.Return(value if is_top else control(node, "returning", value)))

    def _without_exit(self, node: Any, live: Live) -> list[ast.stmt]:
        new: list[ast.stmt] = []
        if isinstance(node, ast.If | ast.For | ast.While):
            new.append(at(node, ast.Expr(self._compound(node, live, new))))
        elif isinstance(node, ast.With | ast.Try | ast.TryStar | ast.Match):
            new.append(self._in_place(node, live))
        elif type(node) is ast.Assert:
            call = control(node, "assert_", thunk(self.test(node.test)), node.msg and thunk(self.visit(node.msg)))
            new.append(at(node, ast.Expr(call)) if can_wait(node.test, node.msg or node.test) else node)
        else:
            is_declaration = type(node) is ast.AnnAssign and not node.value
            new.append(at(node, ast.Pass()) if is_declaration else self.visit(node))
        return new

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return at(node, ast.Pass())

    visit_Nonlocal = visit_Global

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        is_plain = node.exc is not None and can_wait(node.exc)
        self.generic_visit(node)
        if is_plain:
            node.exc = control(node, "raising", thunk(node.exc))  # type: ignore[arg-type]
        return node

    def _compound(self, node: Any, live: Live, into: list[ast.stmt]) -> ast.expr:
        """An expression that runs the statement, and gives its exit."""
        if type(node) is ast.If:
            variables = self._variables([node], _at_any_exit([node], live))
            sides = [self._as_function(side, live, into) for side in (node.body, node.orelse)]
            return control(node, "if_", self.test(node.test), *sides, variables)
        if not isinstance(node, ast.For | ast.While):
            block = self._function(node, assigned([node]), [self._in_place(node, live)], into)
            return at(node, ast.Call(block, [], []))

        head = at_loop_head(node, live)
        inside, orelse, node.orelse = Live(head, live.after, head), node.orelse, []
        names, variables = assigned([node]), self._variables([node], head)
        else_variables = self._variables(orelse, _at_any_exit(orelse, live)) if orelse else None
        if isinstance(node, ast.For):
            item = at(node.target, ast.Assign([node.target], at(node.target, ast.Name(BLOCK, ast.Load()))))
            body = self._function(node, names, self._block([item, *node.body], inside), into, BLOCK)
            loop = control(node, "for_", self.header(node.iter), body, variables)
        else:
            test = self._function(node, names, [at(node.test, ast.Return(self.test(node.test)))], into)
            loop = control(node, "while_", test, self._as_function(node.body, inside, into), variables)
        if orelse:
            loop = control(node, "after", loop, self._as_function(orelse, live, into), else_variables)
        return control(node, "finished", loop)

    def _in_place(self, node: Any, live: Live) -> ast.stmt:
        """A statement that stays what it is, with its blocks converted."""
        inside = live._replace(after=live.after | read(node))
        if exits(node) or isinstance(node, ast.Try | ast.TryStar):
            inside = Live(*[names | inside.after for names in inside])
        always_live, self._always_live = self._always_live, self._always_live | inside.after
        for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if getattr(part, field, None):
                    setattr(part, field, self._block(getattr(part, field), inside))
        self._always_live = always_live
        for item in getattr(node, "items", ()):
            item.context_expr = control(item.context_expr, "managing", self.visit(item.context_expr))
            item.optional_vars = item.optional_vars and self.visit(item.optional_vars)
        if type(node) is ast.Match:
            node.subject = self.visit(node.subject)
            for case in node.cases:
                case.guard = case.guard and self.visit(case.guard)
        if caught := [
            each.type or at(each, ast.Name("BaseException", ast.Load())) for each in getattr(node, "handlers", ())
        ]:
            kinds = thunk(at(node, ast.Tuple(caught, ast.Load())))
            node.body = [at(node, ast.With([ast.withitem(control(node, "trying", kinds))], node.body))]
        return node


def _at_any_exit(nodes: list[ast.stmt], live: Live) -> Names:
    kinds, nothing = exits(*nodes), frozenset[str]()
    return (
        live.after
        | (live.broken if ast.Break in kinds else nothing)
        | (live.continued if ast.Continue in kinds else nothing)
    )


def _nonlocals_within(node: ast.AST) -> list[ast.Nonlocal]:
    return [x for x in ast.walk(node) if type(x) is ast.Nonlocal] if isinstance(node, ast.FunctionDef) else []
