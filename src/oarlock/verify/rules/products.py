"""Products of tensors, norms and distances."""

import string
from typing import Any

from oarlock.verify import dtype_of, renames, require, rule
from oarlock.verify.constraints import Draw
from oarlock.verify.rules import differences
from oarlock.verify.rules.custom import matmul
from oarlock.verify.rules.elementwise import spellings
from oarlock.verify.rules.promotion import promoted
from oarlock.verify.rules.reductions import reduced

rule("matmul Tensor.matmul linalg.matmul Tensor.__matmul__")(matmul)
renames("x mat2", {"mm Tensor.mm": "matmul"})
renames("x y", {"bmm Tensor.bmm": "bmm"})
renames("x vec", {"mv Tensor.mv": "mv"})
renames("x", {"linalg.multi_dot": "linalg.multi_dot"})


@rule("Tensor.__rmatmul__")
def rmatmul(xp: Any, x: Any, y: Any) -> Any:
    return xp.matmul(y, x)


@rule(spellings("addmm"), known=differences.unread_factors)
def addmm(xp: Any, input: Any, x: Any, y: Any, beta: float = 1.0, alpha: float = 1.0) -> Any:
    return xp.addmm(input, x, y, beta=beta, alpha=alpha)


@rule(spellings("baddbmm"), known=differences.unread_factors)
def baddbmm(xp: Any, input: Any, x: Any, y: Any, beta: float = 1.0, alpha: float = 1.0) -> Any:
    return xp.baddbmm(input, x, y, beta=beta, alpha=alpha)


@rule("dot Tensor.dot")
def dot(xp: Any, x: Any, y: Any) -> Any:
    require(x.ndim in (1, 2) and x.shape == y.shape, "expected vectors or rows of one shape")
    return xp.dot(x, y) if x.ndim == 1 else (x * y).sum(-1).to(x.dtype)


@rule("vecdot linalg.vecdot")
def vecdot(xp: Any, x: Any, y: Any, axis: int = -1) -> Any:
    x, y = promoted(xp, x, y)
    return reduced(xp.sum, x.conj() * y, axis, keepdim=False)


@rule("inner Tensor.inner")
def inner(xp: Any, x: Any, y: Any) -> Any:
    return xp.inner(*promoted(xp, x, y))


@rule("outer Tensor.outer ger")
def outer(xp: Any, x: Any, y: Any) -> Any:
    return xp.outer(*promoted(xp, x.flatten(), y.flatten()))


@rule("kron Tensor.kron")
def kron(xp: Any, x: Any, y: Any) -> Any:
    return xp.kron(*(each.contiguous() for each in promoted(xp, x, y)))


@rule("cross Tensor.cross linalg.cross")
def cross(xp: Any, x: Any, y: Any, axis: int | None = 9) -> Any:
    require(x.shape == y.shape, "the shapes must be equal")
    return xp.linalg.cross(x, y, dim=list(x.shape).index(3) if axis in (9, None) else axis)


@rule("einsum")
def einsum(xp: Any, equation: str, *operands: Any) -> Any:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms, extra = [inputs], list(operands)
    # A subscript that is repeated in the result puts the values on a diagonal.
    spare = (letter for letter in string.ascii_letters if letter not in equation)
    for place, letter in enumerate(output):
        if letter != "." and letter in output[:place]:
            term, operand = next(p for p in zip(inputs.split(","), operands) if letter in p[0])
            head, _, tail = term.partition("...")
            axis = head.index(letter) if letter in head else tail.index(letter) - len(tail)
            terms.append(letter + next(spare))
            extra.append(xp.eye(operand.shape[axis], dtype=operand.dtype))
            output = output[:place] + terms[-1][1] + output[place + 1 :]
    return xp.einsum(",".join(terms) + arrow + output, *extra).to(operands[0].dtype)


def _paired_axes(draw: Draw) -> Any:
    """For axes given as tensors: a count or a list of the axes on which the shapes agree."""
    x, y = draw.a.x.shape, draw.a.y.shape
    if not draw.shape:
        return next(n for n in range(min(len(x), len(y)), -1, -1) if x[len(x) - n :] == y[:n])
    width = draw.shape[-1]
    if draw.values.ndim < 2 and not isinstance(draw.a.axes, list | tuple):
        return [axis for axis, (m, n) in enumerate(zip(x, y)) if m == n][:width]
    pairs: dict[int, int] = {}
    for axis, size in enumerate(x):
        if free := [k for k, n in enumerate(y) if n == size and k not in pairs.values()]:
            pairs[axis] = free[0]
    sides = [list(pairs)[:width], list(pairs.values())[:width]]
    return (
        sides[draw.position % 2]
        if draw.values.ndim < 2
        else (sides * draw.shape[0])[: draw.shape[0]]
    )


@rule("tensordot Tensor.tensordot", static=("axes",), inputs={"axes": _paired_axes})
def tensordot(xp: Any, x: Any, y: Any, axes: Any = 2) -> Any:
    if isinstance(axes, int):
        require(0 <= axes <= min(x.ndim, y.ndim), "too many axes")
        left, right = list(range(x.ndim - axes, x.ndim)), list(range(axes))
    elif not axes or isinstance(axes[0], int):
        left = right = list(axes)
    else:
        left, right = list(axes[0]), list(axes[1 if len(axes) > 1 else 0])
    # The shorter list is completed from the longer.
    left, right = left + right[len(left) :], right + left[len(right) :]
    for i, j in zip(left, right, strict=True):
        if y.shape[j] == 1 != x.shape[i]:
            x = x.sum(i, keepdim=True)
        elif x.shape[i] == 1 != y.shape[j]:
            y = y.sum(j, keepdim=True)
    return xp.tensordot(x, y, (left, right))


@rule("linalg.vector_norm")
def vector_norm(
    xp: Any, x: Any, p: float = 2.0, axis: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    x = x.to(dtype_of(xp, dtype, x.dtype))
    order = p if x.numel() else 1  # an empty vector has a norm of 0, whatever the order
    return reduced(xp.linalg.vector_norm, x, axis, keepdim, ord=order)


@rule("linalg.matrix_norm")
def matrix_norm(
    xp: Any, x: Any, p: Any = "fro", axis: Any = (-2, -1), keepdim: bool = False
) -> Any:
    return xp.linalg.norm(x, p, dim=tuple(axis), keepdim=keepdim)


@rule("norm Tensor.norm linalg.norm", aliases={"ord": "p"})
def norm(
    xp: Any, x: Any, p: Any = None, axis: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    x = x.to(dtype_of(xp, dtype, x.dtype))
    if p == "nuc" or (isinstance(axis, list | tuple) and len(axis) == 2):
        axes = range(x.ndim) if axis is None else axis
        return matrix_norm(xp, x, 2 if p is None else p, axes, keepdim)
    return vector_norm(xp, x, 2 if p in (None, "fro") else p, axis, keepdim)


@rule("dist Tensor.dist")
def dist(xp: Any, x: Any, y: Any, p: float = 2) -> Any:
    return xp.dist(x, y, p)


@rule("cdist Tensor.cdist")
def cdist(xp: Any, x: Any, y: Any, p: float = 2.0, compute_mode: str = "") -> Any:
    require(p >= 0 and x.shape[-1] == y.shape[-1], "expected p >= 0, and points of one length")
    return xp.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), ord=p, dim=-1)


@rule("pdist")
def pdist(xp: Any, x: Any, p: float = 2.0) -> Any:
    require(x.ndim == 2, "x must be a matrix")
    first, second = xp.triu_indices(x.shape[0], x.shape[0], 1)
    return xp.linalg.vector_norm(x[first] - x[second], ord=p, dim=-1)


@rule(spellings("renorm"))
def renorm(xp: Any, x: Any, p: float, axis: int, max_norm: float) -> Any:
    # PyTorch's `renorm` adds 1e-7 to each norm, and Paddle's does not.
    require(-x.ndim <= axis < x.ndim, f"no axis {axis}")
    others = tuple(each + 1 for each in range(x.ndim) if each != axis % x.ndim)
    norms = xp.linalg.vector_norm(x[None], ord=p, dim=(0, *others), keepdim=True)[0]
    return x * (max_norm / xp.clamp(norms, max_norm))


@rule("vander Tensor.vander")
def vander(xp: Any, x: Any, n: int | None = None, increasing: bool = False) -> Any:
    require(x.ndim == 1 and (n is None or n >= 0), "expected a vector, and n >= 0")
    columns = x.shape[0] if n is None else n
    factors = xp.where(xp.arange(columns) == 0, 1, x[:, None])
    powers = xp.cumprod(factors, 1).to(x.dtype)
    return powers if increasing else powers.flip(1)
