"""Products of Householder reflections, one at a time: so their number must be a fixed size."""

from oarlock.ir.shapes import shapes_agree
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.linalg.solving import matrices_of, owned
from oarlock.ops.shape.creation import eye
from oarlock.tensor import Tensor, wrap


@operator("linalg.householder_product")
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The first columns of Q, the product of the reflections `I - tau[k] * v @ v.mH`.

    The `k`th `v` is that column of `A` below the diagonal, under a 1.
    """
    *values, dtype = matrices_of(A, tau)
    a, factors = map(wrap, values)
    if not factors.ndim or not shapes_agree(factors.shape[:-1], a.shape[:-2]):
        raise ValueError("expected a vector of factors for each matrix")
    if not factors.shape[-1] <= a.shape[-1] <= a.shape[-2]:
        raise ValueError("expected no more factors than columns, and no more columns than rows")
    q = eye(*a.shape[-2:], dtype=a.dtype).expand(a.shape)
    vectors = a.tril(-1) + q
    for k in reversed(range(factors.shape[-1])):
        v = vectors[..., k : k + 1]
        q = q - factors[..., k, None, None] * v * (v.mH @ q)
    return owned(q.value, dtype)
