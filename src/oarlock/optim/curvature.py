"""The inverse Hessian that L-BFGS estimates from recent steps (Byrd, Nocedal and Schnabel, 1994).

Their compact form takes five matrix-vector products, where the two-loop recursion takes four
vector operations for every step that is remembered.
"""

from typing import Any

import numpy as np

from oarlock.ops.shape.joining import stack
from oarlock.tensor import Tensor


class Curvature:
    """Remembers steps s and the changes y that they made to the gradient, oldest first.

    `products[i, j]` is s[i]·y[j] for i <= j. `scale` times the identity is the first estimate.
    """

    def __init__(self, steps: list[Tensor], changes: list[Tensor], scale: float = 1.0) -> None:
        self.scale = scale
        self.products: Any = np.zeros((0, 0))
        self._rows: Any = None  # s and y, with room for more; no row is written twice
        self._start, self._end = 0, len(steps)
        if steps:
            self._rows = stack([stack(steps), stack(changes)])
            self.products = np.triu(_on_host(self._rows[0] @ self._rows[1].T))

    def __len__(self) -> int:
        return self._end - self._start

    def pairs(self) -> Any:
        """The matrices whose rows are s and y."""
        return self._rows[:, self._start : self._end] if self else ([], [])

    def learn(self, s: Tensor, y: Tensor, history_size: int) -> None:
        """Remember a step, unless the loss doesn't curve upwards along it."""
        if not (curvature := float(y @ s)) > 1e-10:
            return
        dropped = max(len(self) + 1 - history_size, 0)
        self._start += dropped
        if self._rows is None or self._end == self._rows.shape[1]:
            rows = s.new_empty((2, len(self) + max(len(self) // 3, 8), s.size))
            if self:
                rows[:, : len(self)] = self.pairs()
            self._rows, self._start, self._end = rows, 0, len(self)
        self._rows[0, self._end], self._rows[1, self._end] = s, y
        self._end += 1
        self.products = np.pad(self.products[dropped:, dropped:], (0, 1))
        self.products[:, -1] = [*_on_host(self.pairs()[0][:-1] @ y), curvature]
        self.scale = float(curvature / (y @ y))

    def solve(self, vector: Tensor) -> Tensor:
        """The estimate times `vector`."""
        if not self:
            return vector * self.scale
        from scipy.linalg import solve_triangular

        def weights(right_side: Any, transposed: bool) -> Any:
            return solve_triangular(self.products, right_side, int(transposed), check_finite=False)

        steps, changes = self.pairs()
        first = weights(_on_host(steps @ vector), False)
        vector = (vector - vector.new_tensor(first) @ changes) * self.scale
        second = weights(self.products.diagonal() * first - _on_host(changes @ vector), True)
        return vector + vector.new_tensor(second) @ steps  # type: ignore[no-any-return]


def _on_host(x: Tensor) -> Any:
    return x.numpy(force=True).astype(np.float64)
