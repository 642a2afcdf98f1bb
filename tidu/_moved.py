"""Private modules that released pickles name, and where they are now."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "tidu._plan": "tidu._compiler.jit",
    "tidu._plan.jit": "tidu._compiler.jit.jitted",
    "tidu.numpy._vectorize": "tidu.numpy._stand_ins",
    "tidu._diagnosis": "tidu._transforms.diagnosis",
    "tidu._diagnosis.origins": "tidu._transforms.diagnosis.origins",
    "tidu._diagnosis.why_nan": "tidu._transforms.diagnosis.why_nan",
}


class OldPaths:
    """An import hook that gives the moved module for its old name."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
