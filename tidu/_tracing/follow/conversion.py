"""The converted copy of a function, made once for each code object."""

from __future__ import annotations

import ast
import inspect
import re
import weakref
from collections.abc import Mapping
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from tidu._tracing.follow.expressions import Expressions
from tidu._tracing.follow.source import Definition, compiled, definition_of

BLOCK = "_tidu_block_"
_IN_BLOCK = re.compile(rf"\.<locals>\.{BLOCK}\d+")
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


class Dialect:
    """A way to convert functions: a rewriter of syntax, and the modules that its placeholders stand for."""

    def __init__(self, rewriter: type[Expressions], modules: Mapping[str, Any]) -> None:
        self._rewriter, self._modules = rewriter, modules
        # By identity: code objects compare by value, which is slow, and leaves out their files.
        self._known: dict[int, _Conversion] = {}

    def converted(self, function: FunctionType) -> FunctionType | None:
        """It shares the globals, the closure's cells and the defaults of `function`. `None` if there is no source."""
        code = function.__code__
        _, new, cells = self._known.get(id(code)) or self._convert(code, function.__globals__)
        if new is None:
            return None
        closure = function.__closure__
        if cells is not None:
            closure = tuple([(*(closure or ()), CellType())[position] for position in cells])
        copy = FunctionType(new, function.__globals__, function.__name__, function.__defaults__, closure)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _convert(self, code: CodeType, namespace: dict[str, Any]) -> _Conversion:
        new = cells = None
        try:
            if not code.co_flags & _ASYNCHRONOUS and (node := definition_of(code, namespace)):
                new = self._linked(compiled(self._rewritten(node, code), code), code)
        except RecursionError:  # an expression of many hundreds of terms, as computer algebra writes them
            pass
        if new is not None and new.co_freevars != code.co_freevars:
            cells = tuple(code.co_freevars.index(name) if name in code.co_freevars else -1 for name in new.co_freevars)
        known, key = self._known, id(code)
        known[key] = _Conversion(weakref.ref(code, lambda _: known.pop(key, None)), new, cells)
        return known[key]

    def _rewritten(self, node: Definition, code: CodeType) -> Definition:
        if isinstance(node, ast.Lambda):
            node.body = self._rewriter(code).visit(node.body)
        else:
            node.body = self._rewriter(code).body_of(node)
        return node

    def _linked(self, code: CodeType, original: CodeType) -> CodeType:
        """With the modules in place. In tracebacks a block goes by the name of the function that it came from."""

        def linked(constant: Any) -> Any:
            if isinstance(constant, CodeType):
                return self._linked(constant, original)
            # The body of a class holds its qualified name as a constant.
            return self._modules.get(constant, _IN_BLOCK.sub("", constant)) if type(constant) is str else constant

        name = original.co_name if code.co_name.startswith(BLOCK) else code.co_name
        qualified = _IN_BLOCK.sub("", code.co_qualname)
        return code.replace(co_consts=tuple(map(linked, code.co_consts)), co_name=name, co_qualname=qualified)


class _Conversion(NamedTuple):
    original: weakref.ref[CodeType]
    code: CodeType | None
    cells: tuple[int, ...] | None  # which of the original's it takes, if they differ. -1 is an empty one
