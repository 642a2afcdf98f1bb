"""`np.einsum`, as diagonals, sums and matrix products."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.array import operands
from tidu._tracing.array.dispatch import implements, write_out
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.creation import new_array
from tidu._tracing.surface.products import matmul
from tidu._tracing.surface.shapes import order_letter
from tidu._tracing.surface.triangles import diagonal_view
from tidu_rules.errors import ShapeError
from tidu_rules.sizes import Dim, element_count, same, untraced
from tidu_rules.types import ArrayType

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_FIRST_BROADCAST_LABEL = 0x100  # the axes of an ellipsis are given letters that no user can write
_ASSUMED_SIZE = 100  # of a symbolic axis, when the order of the contractions is chosen


class _Term(NamedTuple):
    array: Any
    labels: str

    def arranged(self, *groups: Sequence[str]) -> Any:
        """The array with one axis for each group of labels. A label that it lacks counts as of size 1."""
        order = [self.labels.index(label) for group in groups for label in group if label in self.labels]
        sizes = dict(zip(self.labels, self.array.shape))
        shape = tuple(element_count(sizes.get(label, 1) for label in group) for group in groups)
        return TracedArray(operands.reshape(self.array.transpose(order)._read(), shape))


@implements(np.einsum, aliases=True)
def einsum(
    *arguments: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
) -> Any:
    """Always optimises, unless `optimize` gives the path."""
    terms, output = _parse(arguments)
    if len(terms) == 1 and out is None and set(terms[0].labels) == set(output) and output:
        (term,) = map(_without_repeats, terms)
        return np.transpose(term.array, [term.labels.index(label) for label in output])
    dtype = np.result_type(*[term.array.dtype for term in terms]) if dtype is None else ArrayType((), dtype).dtype
    for term in terms:
        operands.require_castable(term.array.dtype, dtype, casting)
    terms = [_without_repeats(_Term(array.astype(dtype), labels)) for array, labels in terms]
    sizes = _sizes(terms)
    terms = [_without_broadcast_axes(term, sizes) for term in terms]
    for step in _path(terms, output, sizes, optimize):
        group = [terms.pop(position) for position in sorted(step, reverse=True)]
        while len(group) > 1:
            first, second = group.pop(), group.pop()
            group.append(_contract(first, second, output + "".join(term.labels for term in terms + group), sizes))
        terms += group
    result = _summed(terms[0], output).arranged(*output)
    if out is not None:
        return write_out(out, result, casting, exact=True)
    return new_array(result._read(), order_letter(order) == "C") if output else result


def _parse(arguments: tuple[Any, ...]) -> tuple[list[_Term], str]:
    if isinstance(arguments[0], str):
        subscripts, arrays = arguments[0].replace(" ", ""), arguments[1:]
    else:
        arrays = arguments[: len(arguments) // 2 * 2 : 2]
        subscripts = ",".join(map(_spelled, arguments[1::2]))
        subscripts += "->" + _spelled(arguments[-1]) if len(arguments) % 2 else ""
    left, arrow, right = subscripts.partition("->")
    words, arrays = left.split(","), tuple(map(asarray, arrays))
    if len(words) != len(arrays):
        raise ShapeError(f"einsum {subscripts!r} names {len(words)} operands, and was given {len(arrays)}.")
    if any(letter not in _LETTERS for word in (*words, right) for letter in word.replace("...", "", 1)):
        raise ShapeError(f"einsum {subscripts!r} may hold only letters, and one '...' for each operand.")
    spare = [array.ndim - len(word.replace("...", "")) for word, array in zip(words, arrays)]
    for word, array, count in zip(words, arrays, spare):
        if count < 0 or (count and "..." not in word):
            raise ShapeError(f"in einsum {subscripts!r}, {word!r} does not fit an operand of shape {array.shape}.")
    dots = "".join(chr(_FIRST_BROADCAST_LABEL + i) for i in range(max(spare)))
    terms = [_Term(a, word.replace("...", dots[len(dots) - n :])) for a, word, n in zip(arrays, words, spare)]
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if left.count(letter) == 1)
    output = right.replace("...", dots)
    if len(set(output)) < len(output) or not set(dots) <= set(output) <= set(left + dots):
        raise ShapeError(
            f"the result of einsum {subscripts!r} must name distinct axes of the operands, '...' included."
        )
    return terms, output


def _spelled(sublist: Any) -> str:
    if not all(label is Ellipsis or 0 <= label < len(_LETTERS) for label in sublist):
        raise ShapeError(f"the labels of einsum lie in range({len(_LETTERS)}), and these are {sublist}.")
    return "".join("..." if label is Ellipsis else _LETTERS[label] for label in sublist)


def _without_repeats(term: _Term) -> _Term:
    array, labels = term
    for label in dict.fromkeys(labels):
        while (first := labels.index(label)) != (last := labels.rindex(label)):
            if array.shape[first] != array.shape[last]:
                raise ShapeError(f"einsum repeats {label!r} on axes of different sizes, in the shape {array.shape}.")
            array = diagonal_view(array, 0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    return _Term(array, labels)


def _sizes(terms: list[_Term]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    for array, labels in terms:
        for label, n in zip(labels, untraced(array.shape)):
            if sizes.get(label, 1) == 1:
                sizes[label] = n
            elif n not in (1, sizes[label]):
                name, shapes = label if label in _LETTERS else "...", [term.array.shape for term in terms]
                raise ShapeError(f"einsum finds {name!r} to be both {sizes[label]} and {n}, in the shapes {shapes}.")
    return sizes


def _without_broadcast_axes(term: _Term, sizes: dict[str, Dim]) -> _Term:
    labels = "".join(label for label, n in zip(term.labels, term.array.shape) if same(n, sizes[label]))
    return _Term(term.array.reshape([sizes[label] for label in labels]), labels)


def _path(terms: list[_Term], output: str, sizes: dict[str, Dim], optimize: Any) -> Sequence[Sequence[int]]:
    if type(optimize) in (list, tuple) and optimize[0] == "einsum_path":
        if sum(len(step) - 1 for step in optimize[1:]) != len(terms) - 1:
            raise ShapeError(f"the path {optimize} does not contract {len(terms)} operands to one.")
        return optimize[1:]
    if len(terms) < 3:
        return [range(len(terms))]
    import opt_einsum

    numbers = {label: n if type(n) is int else _ASSUMED_SIZE for label, n in sizes.items()}
    return opt_einsum.paths.auto([frozenset(term.labels) for term in terms], frozenset(output), numbers)


def _summed(term: _Term, kept: str) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in kept)
    labels = "".join(label for label in term.labels if label in kept)
    return _Term(np.sum(term.array, axes, term.array.dtype), labels) if axes else term


def _contract(a: _Term, b: _Term, kept: str, sizes: dict[str, Dim]) -> _Term:
    a, b = _summed(a, kept + b.labels), _summed(b, kept + a.labels)
    rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label in b.labels and label not in kept]
    if not (inner and (rows or columns)):  # no entry is used twice, so a matrix product would gain nothing
        labels = "".join(dict.fromkeys(a.labels + b.labels))
        return _summed(_Term(a.arranged(*labels) * b.arranged(*labels), labels), kept)
    product = matmul(a.arranged(*batch, rows, inner), b.arranged(*batch, inner, columns))
    labels = "".join(batch + rows + columns)
    return _Term(TracedArray(operands.reshape(product._read(), tuple(sizes[label] for label in labels))), labels)


@implements(np.einsum_path)
def einsum_path(*arguments: Any, **options: Any) -> Any:
    shaped = [np.broadcast_to(0.0, np.shape(x)) if type(x) is TracedArray else x for x in arguments]
    return np.einsum_path(*shaped, **options)
