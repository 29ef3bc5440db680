"""Diagonals and triangles."""

from typing import Any

from oarlock.verify import require, rule


@rule("tril Tensor.tril tril_ Tensor.tril_")
def tril(xp: Any, x: Any, diagonal: int = 0) -> Any:
    return xp.tril(x, diagonal)


@rule("triu Tensor.triu triu_ Tensor.triu_")
def triu(xp: Any, x: Any, diagonal: int = 0) -> Any:
    return xp.triu(x, diagonal)


@rule("diag Tensor.diag", aliases={"diagonal": "offset"})
def diag(xp: Any, x: Any, offset: int = 0, padding_value: Any = 0) -> Any:
    result = xp.diag(x.reshape(1) if x.ndim == 0 else x, offset)
    if x.ndim != 1 or padding_value == 0:
        return result
    on_diagonal = xp.diag(xp.ones_like(x, dtype=xp.bool), offset)
    return xp.where(
        on_diagonal, result, xp.tensor(padding_value, dtype=xp.float64, device="cpu").to(x)
    )


@rule("diagflat Tensor.diagflat")
def diagflat(xp: Any, x: Any, offset: int = 0) -> Any:
    return xp.diagflat(x, offset)


@rule("diag_embed Tensor.diag_embed")
def diag_embed(xp: Any, x: Any, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    return xp.diag_embed(x, offset, dim1, dim2)


@rule("diagonal Tensor.diagonal linalg.diagonal", aliases={"dim1": "axis1", "dim2": "axis2"})
def diagonal(xp: Any, x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return xp.diagonal(x, offset, axis1, axis2)


@rule(
    "diagonal_scatter Tensor.diagonal_scatter"
    " Tensor.fill_diagonal_tensor Tensor.fill_diagonal_tensor_",
    aliases={"dim1": "axis1", "dim2": "axis2"},
)
def diagonal_scatter(
    xp: Any, x: Any, y: Any, offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Any:
    require(y.shape == xp.diagonal(x, offset, axis1, axis2).shape, "y must match the diagonal")
    return xp.diagonal_scatter(x, y, offset, axis1, axis2)


@rule("Tensor.fill_diagonal_")
def fill_diagonal_(xp: Any, x: Any, value: Any, offset: int = 0, wrap: bool = False) -> Any:
    require(x.ndim >= 2, "x needs two axes")
    require(x.ndim == 2 or all(size == x.shape[0] for size in x.shape), "the sizes must be equal")
    *leading, columns = xp.meshgrid(*[xp.arange(size) for size in x.shape], indexing="ij")
    rows = leading[0] % (x.shape[-1] + 1) if wrap else leading[0]
    chosen = (columns == rows + offset) & (rows < x.shape[-1])
    for other in leading[1:]:
        chosen = chosen & (other == rows)
    return xp.where(chosen, xp.tensor(value, dtype=xp.float64, device="cpu").to(x), x)
