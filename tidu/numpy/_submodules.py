"""Makes `import tidu.numpy.random` and the like give NumPy's own modules."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Redirection(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith("tidu.numpy.") and importlib.util.find_spec(name.removeprefix("tidu.")):
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(module.__name__.removeprefix("tidu."))


def install() -> None:
    """Called once the modules that `tidu.numpy` has of its own are loaded."""
    sys.meta_path.insert(0, _Redirection())
