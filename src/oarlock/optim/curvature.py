"""The inverse Hessian that L-BFGS estimates from recent steps (Byrd, Nocedal and Schnabel, 1994).

Their compact form takes five matrix-vector products, where the two-loop recursion takes four
vector operations for every step that is remembered.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.autodiff.gradients import detached
from oarlock.ops.shape.joining import stack
from oarlock.tensor import Tensor, wrap

_SHORT = 1 << 16  # elements
_BLOCK = 400_000  # elements; for more, NumPy's BLAS would wake threads that then spin beside ours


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

    @np.errstate(all="ignore")
    def learn(self, s: Tensor, y: Tensor, history_size: int) -> None:
        """Remember a step, unless the loss doesn't curve upwards along it."""
        if not (curvature := dot(y, s)) > 1e-10:
            return
        dropped = max(len(self) + 1 - history_size, 0)
        self._start += dropped
        if self._rows is None or self._end == self._rows.shape[1]:
            rows = s.new_empty((2, len(self) + max(len(self) // 3, 8), s.size))
            if self:
                rows[:, : len(self)] = self.pairs()
            self._rows, self._start, self._end = rows, 0, len(self)
        rows, step, change = _quickest(self._rows, s, y)
        rows[0, self._end], rows[1, self._end] = step, change
        self._end += 1
        self.products = np.pad(self.products[dropped:, dropped:], (0, 1))
        self.products[:, -1] = [*_products(rows[0, self._start : self._end - 1], change), curvature]
        self.scale = float(curvature / (change @ change))

    @np.errstate(all="ignore")
    def solve(self, given: Tensor) -> Tensor:
        """The estimate times a vector."""
        if not self:
            return given * self.scale
        from scipy.linalg import solve_triangular

        def weights(right_side: Any, transposed: bool) -> Any:
            return solve_triangular(self.products, right_side, int(transposed), check_finite=False)

        rows, vector = _quickest(self._rows, given)
        steps, changes = rows[:, self._start : self._end]
        first = weights(_products(steps, vector), False)
        vector = (vector - _combination(first, changes)) * self.scale
        second = weights(self.products.diagonal() * first - _products(changes, vector), True)
        vector = vector + _combination(second, steps)
        return vector if isinstance(vector, Tensor) else wrap(vector)


def _quickest(*tensors: Tensor) -> Sequence[Any]:
    """Short vectors as NumPy's arrays. Long ones gain more from our threads."""
    return (tensors[-1].shape[-1] <= _SHORT and host_arrays(tensors)) or tensors


def _blocks(rows: Any) -> list[slice]:
    height = _BLOCK // max(rows.shape[1], 1)
    return [slice(i, i + height) for i in range(0, max(len(rows), 1), height)]


def _products(rows: Any, vector: Any) -> Any:
    if isinstance(rows, Tensor):
        return _on_host(rows @ vector)
    return np.concatenate([rows[part] @ vector for part in _blocks(rows)], dtype=np.float64)


def _combination(weights: Any, rows: Any) -> Any:
    if isinstance(rows, Tensor):
        return rows.new_tensor(weights) @ rows
    return sum(weights[part].astype(rows.dtype) @ rows[part] for part in _blocks(rows))


@np.errstate(all="ignore")
def dot(a: Tensor, b: Tensor) -> float:
    first, second = _quickest(a, b)
    return float(first @ second)


def largest(vector: Tensor) -> float:
    return float(abs(_quickest(vector)[0]).max()) if vector.size else 0.0


def host_arrays(tensors: Sequence[Tensor]) -> list[Any]:
    """Their NumPy arrays, if they are plain and all float32 or all float64, and otherwise none.

    Between evaluations of a small model, our operators' checks would take most of the time.
    """
    arrays = [detached(x.value) for x in tensors]
    is_plain = all(type(x) is np.ndarray and x.dtype == arrays[0].dtype for x in arrays)
    return arrays if is_plain and arrays[0].dtype in (np.float32, np.float64) else []


def _on_host(x: Tensor) -> Any:
    return x.numpy(force=True).astype(np.float64)
