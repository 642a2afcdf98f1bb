"""Says which argument makes a function compile again and again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tidu import _trees as tree
from tidu._compiler.jit.signature import Signature


def _by_argument(signature: Signature) -> dict[int | str, tuple[str, Any]]:
    """For each argument: whether it is static, and all that its plan depends on."""
    arguments, keywords = tree.unflatten(signature.structure, signature.types)
    found: dict[int | str, tuple[str, Any]] = {
        place: ("traced", repr(types)) for place, types in (*enumerate(arguments), *keywords.items())
    }
    found.update({place: ("static", key) for place, key in signature.static})
    return found


def what_changes(signatures: Sequence[Signature], names: Sequence[str]) -> str:
    calls = [_by_argument(signature) for signature in signatures]
    variants = {place: list(dict.fromkeys(call.get(place) for call in calls)) for call in calls for place in call}
    place = max(variants, key=lambda place: len(variants[place]))
    name = place if isinstance(place, str) else f"{place} ({names[place]})" if place < len(names) else place
    seen = [variant for variant in variants[place] if variant]
    if seen[0][0] == "static":
        return f"its static argument {name} keeps changing. Pass it as an ordinary argument, or reuse equal values."
    examples = ", ".join(text for _, text in seen[-3:])
    return f'its argument {name} keeps changing type: {examples}. Declare the sizes that vary, as in shapes=["n"].'
