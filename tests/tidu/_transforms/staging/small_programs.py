"""Random programs of few operations and much control flow, whose values are compared with Python's on the reference.

In those of `fuzzing` every variable counts in the result. Here most are dead at some point, and arrays change names.

    python -m tests.tidu._transforms.staging.small_programs FIRST COUNT
"""

import itertools
import random
import sys
import tempfile

import numpy as np

import tidu
from tests.tidu._transforms.staging.fuzzing import loaded, outcome

POINTS = [np.array(signs) * [1.0, 2.0, 3.0] for signs in itertools.product((1, -1), repeat=3)]
NUMBERS = [*"abcd" * 3, "e", "box.item", "table[0]", "items[1]"]
ARRAYS = ["u[0]", "v[0]", "w[0]", *[f"first[{i}][0] + a" for i in range(3)]]
HEADER = """
import numpy as np

class Box:
    item = 0.25

def f(x):
    a, b, c, d, e, later = x[0], 0.5, x[1] * x[2], 2.0, 0, lambda: e
    box, table, items = Box(), {0: 1.0}, [x[1], x[2]]
    first = u, v, w = x + 1, np.arange(3.0), 2 * x
"""


def on_numbers(rng, test, in_loop):
    (p, q, r), own = rng.choices(NUMBERS, k=3), rng.choice("abcd")
    plain = f"{p} = {q}", f"{p} = np.sin({q} + {r})", f"{p} = 1.5", f"{p} += 0.1", f"{p}, {q} = {q}, {r}"
    rare = f"{p} = {q} if {test} else {r}", f"{p} = {test} and {q} or {r}", f"{p} = ({own} := {r} + 1) / 2"
    rare += f"{p} = later()", f"{p} = max(np.sin({own} + z) for z in x)", f"del {own}; {own} = x[0]"
    exits = [*(["break", "continue"] * 2 if in_loop else []), f"return {p}", "raise OverflowError"]
    return rng.choice(rng.choices([plain, rare, [f"if {test}: {each}" for each in exits]], [6, 1, 2])[0])


def on_arrays(rng, test, in_loop):
    p, q = rng.sample("uvw", 2)
    moves = f"{p} = {q}", f"{p}, {q} = {q}, {p}", f"{p} = {p} if {test} else {q}", f"{p} = {q}[::-1]"
    writes = f"{p}[0] = np.sin({p}[0] + 1)", f"{p} *= 0.9"
    return rng.choice(rng.choices([moves, writes, [f"{p} = np.cos({q})"], [f"a += {p}[0]"]], [2, 2, 1, 7])[0])


def source(seed):
    rng, (statement, names) = random.Random(seed), ((on_numbers, NUMBERS), (on_arrays, ARRAYS))[seed % 2]

    def block(depth, index):
        for _ in range(rng.randint(1, 3) if depth > 1 else 4):
            test, indent, i = f"x[({index} + {rng.randrange(3)}) % 3] > 0", "    " * depth, f"i{depth}"
            if depth == 4 or rng.random() > 0.8 / depth**0.7:
                yield indent + statement(rng, test, index != "0")
                continue
            count = rng.choice([35 if depth == 1 else 2, "int(x[1]) + 2", "int(x[2]) + 4"])
            loops = [[f"for {i} in range({count}):"]] * 3 + [[f"for {i}, {rng.choice('bcd')} in enumerate(x):"]]
            loops += [[f"{i} = 0", f"while {i} < {count}:", f"    {i} += 1"]]
            others = [[f"if {test}:"]] * 6 + [["try:"], ["with np.errstate(all='ignore'):"]]
            header = rng.choice(loops + others)
            yield from (indent + line for line in header)
            yield from block(depth + 1, i if header in loops else index)
            if header == ["try:"]:
                yield indent + "finally: c = np.sin(d)"
            elif "with" not in header[0] and rng.random() < (0.15 if header in loops else 0.5):
                yield indent + "else:"
                yield from block(depth + 1, index)

    return HEADER + "\n".join(block(1, "0")) + f"\n    return {' + 3 * '.join(rng.choices(names, k=2))}\n"


def agrees(text, folder, name):
    """False if the program is refused for passing an array on along some paths alone, as the manual says it may be."""
    f = loaded(text, folder, name)
    compiled = tidu.jit(f, backend=tidu.Backend.REFERENCE)
    try:
        found = [outcome(compiled, x) for x in POINTS]
    except tidu.TraceError as error:
        if any(reason in error.message for reason in ("passed the other on", "passed it on", "may share its memory")):
            return False
        raise
    np.testing.assert_allclose(
        np.float64(found), np.float64([outcome(f, x) for x in POINTS]), 1e-9, 1e-12, err_msg=text
    )
    return True


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        right = sum(agrees(source(seed), folder, f"small{seed}") for seed in range(first, first + count))
    print(f"{right} agree, {count - right} are refused")
