"""Systems and factorisations of dense matrices, most of which `tidu.linalg` has."""

from __future__ import annotations

import scipy.linalg

from tidu import linalg
from tidu._scipy.serving import serves

for _name in set(linalg.__all__) - {"LinAlgError", "block_diag", "eigvalsh"}:
    serves(getattr(scipy.linalg, _name))(getattr(linalg, _name))
serves(scipy.linalg.block_diag)(lambda arrs: linalg.block_diag(*arrs))
serves(scipy.linalg.eigvalsh)(lambda a, b, lower: linalg.eigvalsh(a, b, lower=lower))
