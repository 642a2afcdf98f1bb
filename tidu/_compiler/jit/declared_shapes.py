"""`jit(shapes=...)`: the declared shapes of a function's arguments, with named sizes."""

from __future__ import annotations

import ast
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tidu import _trees as tree
from tidu._compiler.jit.signature import SplitArguments
from tidu._paths import argument_names, difference, each_leaf, parameters_of
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import Dim, Size, names_in, substitute
from tidu_rules.types import ArrayType

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
# A declared axis is a dimension, or None for any size that is then compiled in, or `...` for any number of those.
Declaration = tuple[Any, ...]


def _dimension(node: ast.AST) -> Dim:
    if isinstance(node, ast.Name):
        return Size.named(node.id)
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_dimension(node.left), _dimension(node.right))
    raise SyntaxError


def parse(text: str) -> Declaration:
    axes: list[Any] = []
    for word in text.split():
        word = word.rpartition("=")[2]  # jaxtyping's `rows=3` only documents
        try:
            is_free = word[:1] in "_#"
            axes.append(
                ...
                if word == "..." or word[0] == "*"
                else None
                if is_free
                else _dimension(ast.parse(word, mode="eval").body)
            )
        except (SyntaxError, IndexError):
            raise ShapeError(
                f'cannot read {word!r} in the shape {text!r}. Write sizes as in "n 3" or "2*n m+1".'
            ) from None
    if axes.count(...) > 1:
        raise ShapeError(f"the shape {text!r} has more than one run of any number of axes.")
    return tuple(axes)


def _annotated(function: Callable[..., Any]) -> dict[str, Any]:
    function = inspect.unwrap(function)
    try:
        annotations = inspect.get_annotations(function, eval_str=True)
    except NameError as error:
        raise TraceError(f'shapes="annotations" cannot evaluate the annotations of this function: {error}.') from None
    return {name: getattr(annotation, "dim_str", None) for name, annotation in annotations.items() if name != "return"}


class DeclaredShapes:
    """Each argument has a string, None, or a tree of those that is a prefix of the argument."""

    def __init__(self, function: Callable[..., Any], shapes: Any) -> None:
        self._function, parameters = function, parameters_of(function) or []
        self._names = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
        self._count = None
        if shapes == "annotations":
            given: dict[Any, Any] = _annotated(function)
            if all(text is None for text in given.values()):
                raise TraceError(
                    'shapes="annotations" found no jaxtyping annotation, such as Float[np.ndarray, "n 3"].'
                )
        elif isinstance(shapes, str | tuple | list):
            shapes = [shapes] if isinstance(shapes, str) else shapes
            given, self._count = {self._place(position): entry for position, entry in enumerate(shapes)}, len(shapes)
            if parameters and len(shapes) > len(self._names) and all(p.kind != p.VAR_POSITIONAL for p in parameters):
                raise ShapeError(
                    f"shapes has {len(shapes)} entries, and the function takes {len(self._names)} arguments."
                )
        else:
            raise TraceError(f'shapes takes one string or None for each argument, or "annotations", not {shapes!r}.')
        self._declared: dict[Any, tuple[list[Any], Any]] = {}
        for place, entry in given.items():
            texts, prefix = tree.flatten(entry, is_leaf=lambda x: x is None)
            if not all(text is None or type(text) is str for text in texts):
                raise TraceError(f'each entry of shapes is a string such as "n 3", or None, and one is {entry!r}.')
            self._declared[place] = [None if text is None else parse(text) for text in texts], prefix

    def _place(self, position: int) -> int | str:
        return self._names[position] if position < len(self._names) else position

    def types(self, call: SplitArguments) -> tuple[ArrayType, ...]:
        """The types of the call's leaves, with named sizes. Raises if the arguments break the declaration."""
        actual, structure = call.signature.types, call.signature.structure
        arguments, keywords = tree.unflatten(structure, range(len(actual)))
        declared: dict[int, tuple[Any, Declaration]] = {}
        for place, argument in [*((self._place(i), x) for i, x in enumerate(arguments)), *keywords.items()]:
            if place in self._declared and argument is not None:
                declarations, prefix = self._declared[place]
                try:
                    parts = prefix.flatten_up_to(argument)
                except ValueError:
                    where = difference(prefix, tree.structure(argument), is_prefix=True)
                    raise ShapeError(
                        f"the argument {place!r} does not have the structure of its entry in shapes. {where}"
                    ) from None
                declared.update(
                    {
                        leaf: (place, d)
                        for d, part in zip(declarations, parts)
                        if d is not None
                        for leaf in tree.leaves(part)
                    }
                )

        def fitted(leaf: int) -> ArrayType:
            return _fitted(actual[leaf], *declared[leaf]) if leaf in declared else actual[leaf]

        types = tuple(each_leaf(fitted, lambda: argument_names(self._function, structure), range(len(actual))))
        _require_agreement(types, actual, {leaf: place for leaf, (place, _) in declared.items()})
        return types


def _fitted(type: ArrayType, place: Any, declaration: Declaration) -> ArrayType:
    spare = [None] * (type.ndim - len(declaration) + 1)
    axes = [each for axis in declaration for each in (spare if axis is ... else [axis])]
    if len(axes) != type.ndim:
        raise ShapeError(f"the argument {place!r} is {type}, but its declared shape has {len(axes)} axes.")
    return type.with_shape(n if axis is None else axis for n, axis in zip(type.shape, axes))


def _require_agreement(types: Sequence[ArrayType], actual: Sequence[ArrayType], places: dict[int, Any]) -> None:
    sizes: dict[str, Dim] = {}
    pairs = [(leaf, n, given) for leaf in places for n, given in zip(types[leaf].shape, actual[leaf].shape)]
    for _, n, given in pairs:
        if isinstance(n, Size) and n.name:
            sizes.setdefault(n.name, given)
    for leaf, n, given in pairs:
        if unknown := names_in(n) - sizes.keys():
            raise ShapeError(f"no axis in shapes is just {min(unknown)}, so a call cannot tell its value.")
        if substitute(n, sizes) != given:
            values = "".join(f", and {name} is {sizes[name]}" for name in sorted(names_in(n)))
            raise ShapeError(
                f"the argument {places[leaf]!r} is {actual[leaf]}, but it is declared as {types[leaf]}{values}."
            )
