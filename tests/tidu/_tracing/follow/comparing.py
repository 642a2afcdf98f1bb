"""Runs a function that takes no traced value as plain Python and converted, and tells what each run did."""

import importlib.util
import io
import re
import sys
import warnings
from contextlib import redirect_stdout

import numpy as np

import tidu
from tidu._tracing.follow import runtime

# `grad` converts calls and operators. A transform that hides values also converts statements.
DIALECTS = {"calls": tidu.grad, "statements": tidu.make_graph}


def loaded(path, text=None):
    """The module in the file at `path`, which is first given `text`."""
    if text is not None:
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    finally:
        del sys.modules[path.stem]
    return module


def is_converted(code):
    """Of code that calls something or uses an operator, since only that names the runtime."""
    constants = code.co_consts
    return any(x is runtime for x in constants) or any(is_converted(x) for x in constants if type(x) is type(code))


def shown(value):
    """Text that tells types apart, and leaves out addresses."""
    with np.printoptions(floatmode="unique", threshold=200):
        return re.sub(r" at 0x\w+", "", f"{type(value).__name__}: {value!r}")


def outcome(function, dialect=None):
    """The result or the exception, what was printed, and each different warning."""
    results = []

    def keeping(x):
        results.append(function())
        return x

    with warnings.catch_warnings(record=True, action="always") as issued, redirect_stdout(io.StringIO()) as printed:
        try:
            (DIALECTS[dialect](keeping) if dialect else keeping)(1.0)
        except Exception as error:
            results.append(error)
    return [shown(results[-1]), printed.getvalue(), *dict.fromkeys(shown(warning.message) for warning in issued)]


POINTS = np.array([[0.3, 0.7, 0.45], [0.8, 0.15, 0.6]])


def assert_differentiates(function, hides_values=True):
    """Holds a real function of three numbers to its plain value and central differences, also with values hidden."""
    both, steps = tidu.value_and_grad(function), 1e-6 * np.eye(3)
    values = [function(x.copy()) for x in POINTS]
    slopes = [[(function(x + step) - function(x - step)) / 2e-6 for step in steps] for x in POINTS]
    results = [list(zip(*map(both, POINTS))), *([tidu.vmap(both)(POINTS)] if hides_values else [])]
    for found_values, found_slopes in results:
        np.testing.assert_allclose(found_values, values, rtol=1e-12, atol=1e-14)
        np.testing.assert_allclose(found_slopes, slopes, rtol=1e-6, atol=1e-7)
