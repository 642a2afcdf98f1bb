"""Writes docs/numpy-coverage.md: `python -m tests.tidu._tracing.surface.coverage_table`."""

import functools
import importlib
import textwrap
from pathlib import Path

import numpy as np
from numpy.testing import overrides

from tidu._tracing.array import dispatch

PAGE = Path(__file__).parents[4] / "docs" / "numpy-coverage.md"
# Each is a module, and the name that users know it by.
_MODULES = {
    "numpy": "numpy",
    "numpy.linalg": "numpy.linalg",
    "numpy.fft": "numpy.fft",
    "numpy.lib.scimath": "numpy.emath",
    "numpy.lib.stride_tricks": "numpy.lib.stride_tricks",
}
_BUILT_INTO_THE_CLASS = {"shape", "dtype", "ndim", "size", "real", "imag"}
_FOR_DATES = {"busday_count", "busday_offset", "datetime_as_string", "is_busday", "isnat"}


@functools.cache
def groups():
    """For each part of NumPy, whether each of its names works on traced arrays."""
    for module in _MODULES:
        importlib.import_module(module)
    registry = {(f.__module__, f.__name__) for f in overrides.get_overridable_numpy_array_functions()}
    result = {
        f"`{title}`": {
            name: bool(dispatch.find(getattr(importlib.import_module(module), name)))
            for home, name in registry
            if home == module and name not in _FOR_DATES
        }
        for module, title in _MODULES.items()
    }
    ufuncs = {x for x in vars(np).values() if isinstance(x, np.ufunc) and x.__name__ not in _FOR_DATES}
    result["ufuncs"] = {ufunc.__name__: bool(dispatch.find(ufunc)) for ufunc in ufuncs}
    result["`ndarray`"] = {
        name: bool(
            name in _BUILT_INTO_THE_CLASS or dispatch.find(f"ndarray.{name}") or dispatch.find(f"ndarray.{name}:get")
        )
        for name in dir(np.ndarray)
        if not name.startswith("_")
    }
    return result


def _names(group, wanted):
    return ", ".join(f"`{name}`" for name in sorted(group) if group[name] is wanted)


def page():
    lines = [
        "# NumPy coverage",
        "",
        f"What works on traced arrays, out of the dispatch registry of NumPy {numpy_version()}, its ufuncs and the",
        "attributes of `ndarray`. Functions for strings, dates and records are left out. The rest raise a",
        "`TraceError`, but functions and methods are left to NumPy if all values are [known](numpy.md#known-values).",
        "`python -m tests.tidu._tracing.surface.coverage_table` generates this page from the code.",
        "",
        "| | supported | of | the rest |",
        "|---|---|---|---|",
        *(f"| {title} | {sum(g.values())} | {len(g)} | {_names(g, False)} |" for title, g in groups().items()),
    ]
    for title, group in groups().items():
        lines += ["", f"## {title}", "", *textwrap.wrap(_names(group, True), 120)]
    return "\n".join(lines) + "\n"


def numpy_version():
    return ".".join(np.__version__.split(".")[:2])


if __name__ == "__main__":
    PAGE.write_text(page())
