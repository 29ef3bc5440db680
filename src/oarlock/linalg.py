"""Linear algebra. Matrices are the last two axes, and the axes before them are a batch.

Half types are computed in float32, and integers become float32 where a result is not whole.
"""

from oarlock.ops.linalg.factorizations import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    svd,
    svdvals,
)
from oarlock.ops.linalg.householder import householder_product
from oarlock.ops.linalg.lu import lu_factor
from oarlock.ops.linalg.matmul import linalg_cross as cross
from oarlock.ops.linalg.matmul import matmul, multi_dot, outer, tensordot, vecdot
from oarlock.ops.linalg.matrices import det, diagonal, matrix_exp, matrix_power, slogdet, trace
from oarlock.ops.linalg.norms import cond, matrix_norm, vector_norm
from oarlock.ops.linalg.norms import linalg_norm as norm
from oarlock.ops.linalg.solving import inv, lstsq, matrix_rank, pinv, solve, solve_triangular
from oarlock.ops.shape.manipulation import matrix_transpose
from oarlock.primitives.matrices import LinAlgError

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "lstsq",
    "lu_factor",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
