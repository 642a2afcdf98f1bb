"""What SciPy's packages share."""

from __future__ import annotations

from typing import Any

from scipy._lib._array_api import array_namespace

from tidu._scipy.serving import serves


@serves(array_namespace, hints=("arrays", "sparse_ok"))
def _numpys_namespace() -> Any:
    """Under `SCIPY_ARRAY_API=1` SciPy would take a traced array for another library's, and go other ways."""
    return array_namespace()
