"""The part of a solution that the solver reached, whose length is data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from tidu._tracing.follow.scalars import python_scalar, require
from tidu_rules.errors import TraceError


@dataclass(frozen=True, eq=False)
class Reached:
    """The first `count` entries of `padded` along `axis`, under `jit` or `vmap`. They can be read one at a time.

    Without a `count`, it holds just the first and the last of them.
    """

    padded: Any
    axis: int
    count: Any

    def __getitem__(self, index: Any) -> Any:
        index = list(index) if type(index) is tuple else [index]
        if not any(part is Ellipsis for part in index):
            index.append(Ellipsis)
        dots = next(place for place, part in enumerate(index) if part is Ellipsis)
        index[dots : dots + 1] = [slice(None)] * (self.padded.ndim + 1 - len(index))
        position, others = index[self.axis], (*index[: self.axis], slice(None), *index[self.axis + 1 :])
        if len(index) != self.padded.ndim or any(part is None or np.ndim(part) > 1 for part in index):
            self._refuse()
        rest = self.padded[others]
        axis = self.axis and rest.ndim - 1
        if type(position) is slice and position == slice(None):
            return replace(self, padded=rest, axis=axis)
        if not isinstance(position, int | np.integer) or (self.count is None and position not in (0, -1)):
            self._refuse()
        if self.count is None:
            return np.take(rest, position, axis)
        position = position + self.count if position < 0 else position
        error = IndexError("the solution has no such time, or more events of this kind than compiled code keeps")
        is_missing = (position < 0) | (position >= np.minimum(self.count, rest.shape[axis]))
        return require(np.take(rest, np.clip(position, 0, rest.shape[axis] - 1), axis), is_missing, error)

    @property
    def T(self) -> Reached:
        return replace(self, padded=self.padded.T, axis=self.padded.ndim - 1 - self.axis)

    @property
    def size(self) -> Any:
        return self._refuse() if self.count is None else self.count * (self.padded.size // self.padded.shape[self.axis])

    def __iter__(self) -> Iterator[Reached]:
        return map(self.__getitem__, range(len(self.padded))) if self.axis else self._refuse()

    def __len__(self) -> Any:
        """Followed code gets a traced count, and Python's own `len` refuses that."""
        if self.axis:
            return len(self.padded)
        return self._refuse() if self.count is None else python_scalar(self.count, int)

    def _traced_parts(self) -> list[Any]:
        return [self.padded]

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TraceError(
            "the number of times in this result of solve_ivp is not known under jit or vmap. Read one time, as in "
            "y[:, -1] or t_events[0][0], or count them. For many, use dense_output, or t_eval without a "
            "terminal event."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        self._refuse()

    __array__ = __array_function__ = __array_ufunc__ = __bool__ = __neg__ = __abs__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __pow__ = __matmul__ = __rmatmul__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refuse
