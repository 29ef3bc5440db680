"""Matrix, vector and tensor products."""

from collections.abc import Sequence
from operator import index

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import agree, broadcasts_to, normalize_axes, normalize_axis, numel
from oarlock.ir.symbolic import Symbolic
from oarlock.ops.dispatch.operands import Scalar, as_operand, promoted, result_dtype, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.linalg.contraction import Term, contract
from oarlock.primitives.conversion import conjugated, converted
from oarlock.primitives.elementwise import add, mul, sub
from oarlock.primitives.matmul import matmul as matmul_primitive
from oarlock.primitives.movement import concat, narrow, reshaped
from oarlock.primitives.reductions import reduce
from oarlock.tensor import Tensor, wrap

__all__ = [
    "addmm",
    "addmv",
    "baddbmm",
    "bmm",
    "cross",
    "dot",
    "inner",
    "kron",
    "matmul",
    "mm",
    "mv",
    "outer",
    "tensordot",
    "vdot",
    "vecdot",
]


def _factors(x1: Tensor, x2: Tensor, ranks: tuple[int, int] | None = None) -> list[Value]:
    a, b = value_of(x1), value_of(x2)
    if ranks is not None and (len(a.shape), len(b.shape)) != ranks:
        raise ValueError(f"expected a {ranks[0]}-D and a {ranks[1]}-D tensor")
    return [a, b] if a.dtype == b.dtype else promoted(x1, x2)


def _check_summed(a: Value, i: int, b: Value, j: int) -> None:
    if not agree(a.shape[i], b.shape[j]):
        raise ValueError(f"the summed axes have sizes {a.shape[i]} and {b.shape[j]}")


def matrix_product(a: Value, b: Value) -> Value:
    """`a @ b` for values of one dtype."""
    left, right = len(a.shape), len(b.shape)
    if left == right == 2:
        return matmul_primitive(a, b)
    if not left or not right:
        raise ValueError("a 0-d tensor has no matrix product; multiply with *")
    _check_summed(a, -1, b, -min(right, 2))
    if right <= 2:
        rows = reshaped(a, (numel(a.shape[:-1]), a.shape[-1]))
        product = matmul_primitive(rows, reshaped(b, (b.shape[0], numel(b.shape[1:]))))
        return reshaped(product, (*a.shape[:-1], *b.shape[1:]))
    batch = [str(axis) for axis in range(-max(left, right), -2)]
    terms = Term(a, [*batch, "m", "k"][-left:]), Term(b, [*batch, "k", "n"][-right:])
    return contract(terms, [*batch, "m", "n"] if left > 1 else [*batch, "n"])


@operator(method=True)
def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The matrix product `x1 @ x2`. Leading axes broadcast, and a 1-D operand is a vector.

    >>> ol.matmul(ol.ones((5, 2, 3)), ol.ones((3, 4))).shape
    (5, 2, 4)
    """
    return wrap(matrix_product(*_factors(x1, x2)))


@operator(method=True)
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return wrap(matmul_primitive(*_factors(input, mat2, (2, 2))))


@operator(method=True)
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long stacks of matrices."""
    return wrap(matmul_primitive(*_factors(input, mat2, (3, 3))))


@operator(method=True)
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return wrap(matrix_product(*_factors(input, vec, (2, 1))))


@operator(method=True)
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The sum of the products of two vectors' elements. Neither is conjugated."""
    return wrap(matrix_product(*_factors(input, tensor, (1, 1))))


@operator(method=True)
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of the products of each element of one vector with each of another."""
    a, b = _factors(input, vec2, (1, 1))
    return wrap(mul(reshaped(a, (*a.shape, 1)), b))


@operator(method=True)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, with `input` conjugated."""
    a, b = _factors(input, other, (1, 1))
    return wrap(matrix_product(conjugated(a), b))


@operator(method=True)
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum over the last axis of both tensors. A 0-d tensor just multiplies the other."""
    scalar = not (value_of(input).shape and value_of(other).shape)
    return tensordot(input, other, 0 if scalar else ((-1,), (-1,)))


def _added_product(
    input: Tensor, mat1: Tensor, mat2: Tensor, ranks: tuple[int, int], beta: Scalar, alpha: Scalar
) -> Tensor:
    dtype = result_dtype(input, mat1, mat2)
    if result_dtype(input, mat1, mat2, beta, alpha) != dtype:
        raise TypeError(f"beta={beta} and alpha={alpha} must fit {dtype}")
    wide = dtypes.working(dtype)

    def scaled(x: Value, factor: Scalar) -> Value:
        is_one = not isinstance(factor, Symbolic) and factor == 1
        return x if is_one else mul(x, as_operand(factor, wide))

    a, b = (converted(x, wide) for x in _factors(mat1, mat2, ranks))
    product = matmul_primitive(a, b) if ranks[1] > 1 else matrix_product(a, b)
    if not broadcasts_to(value_of(input).shape, product.shape):
        raise ValueError(f"cannot broadcast {input.shape} to the product's {product.shape}")
    total = scaled(product, alpha)
    if beta != 0:
        total = add(total, scaled(as_operand(input, wide), beta))
    return wrap(converted(total, dtype))


@operator(method=True, in_place=True)
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`. With `beta=0`, even a NaN in `input` is ignored."""
    return _added_product(input, mat1, mat2, (2, 2), beta, alpha)


@operator(method=True, in_place=True)
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`addmm` for a matrix and a vector."""
    return _added_product(input, mat, vec, (2, 1), beta, alpha)


@operator(method=True, in_place=True)
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`addmm` for two equally long stacks of matrices."""
    return _added_product(input, batch1, batch2, (3, 3), beta, alpha)


def paired_axis(a: Value, b: Value, axis: int) -> int:
    """An axis of the broadcast of `a` and `b` that both have, counted from the end."""
    ranks = len(a.shape), len(b.shape)
    from_end = normalize_axis(axis, max(ranks)) - max(ranks)
    normalize_axis(from_end, min(ranks))
    return from_end


@operator()
def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The dot products along one axis, with `x1` conjugated. The other axes broadcast."""
    a, b = _factors(x1, x2)
    axis = paired_axis(a, b, axis)
    _check_summed(a, axis, b, axis)
    terms = mul(*(converted(x, dtypes.working(a.dtype)) for x in (conjugated(a), b)))
    return wrap(converted(reduce(terms, op="add", axes=(len(terms.shape) + axis,)), a.dtype))


@operator("linalg.cross")
def linalg_cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross products along an axis of size 3. The other axes broadcast.

    >>> ol.linalg.cross(ol.tensor([1, 0, 0]), ol.tensor([0, 1, 0])).tolist()
    [0, 0, 1]
    """
    a, b = _factors(x1, x2)
    axis, dtype = paired_axis(a, b, axis), a.dtype
    if not (agree(a.shape[axis], 3) and agree(b.shape[axis], 3)):
        raise ValueError(f"axis {axis} must have size 3 in both tensors")
    u, v = (
        [narrow(x, len(x.shape) + axis, i, 1) for i in range(3)]
        for x in (converted(a, dtypes.working(dtype)), converted(b, dtypes.working(dtype)))
    )
    parts = [sub(mul(u[i - 2], v[i - 1]), mul(u[i - 1], v[i - 2])) for i in range(3)]
    return wrap(converted(concat(*parts, axis=len(parts[0].shape) + axis), dtype))


@operator(method=True)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """`linalg.cross`, by default along the first axis of size 3."""
    if dim is None:
        shape = value_of(input).shape
        dim = next((axis for axis in range(-len(shape), 0) if shape[axis] == 3), -1)
    return linalg_cross(input, other, axis=dim)


@operator("linalg.multi_dot")
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """A chain of matrix products, in the cheapest order found. Each end may be a vector."""
    if len(tensors) < 2:
        raise ValueError("expected at least two tensors")
    dtype, last = result_dtype(*tensors), len(tensors) - 1
    terms: list[Term] = []
    for i, x in enumerate(map(value_of, tensors)):
        if len(x.shape) not in ((1, 2) if i in (0, last) else (2,)):
            raise ValueError(f"tensor {i} is not a matrix")
        if terms:
            _check_summed(terms[-1].value, -1, x, 0)
        labels = [str(i), str(i + 1)] if len(x.shape) == 2 else [str(max(i, 1))]
        terms.append(Term(converted(x, dtypes.working(dtype)), labels))
    return wrap(converted(contract(terms, [*terms[0].labels[:-1], *terms[-1].labels[1:]]), dtype))


@operator()
def tensordot(
    x1: Tensor, x2: Tensor, /, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Tensor:
    """Sum over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    a, b = _factors(x1, x2)
    if not isinstance(axes, tuple | list):
        if not 0 <= index(axes) <= min(len(a.shape), len(b.shape)):
            raise ValueError(f"cannot sum over {axes} axes")
        axes = list(range(-axes, 0)), list(range(axes))
    first, second = (normalize_axes(k, len(x.shape)) for k, x in zip(axes, (a, b), strict=True))
    if len(first) != len(second):
        raise ValueError(f"axes {first} and {second} do not pair up")
    left, right = ([f"{side}{i}" for i in range(len(x.shape))] for side, x in zip("ab", (a, b)))
    for i, j in zip(first, second):
        _check_summed(a, i, b, j)
        right[j] = left[i]
    output = [label for label in left + right if (label in left) != (label in right)]
    return wrap(contract([Term(a, left), Term(b, right)], output))


@operator(method=True)
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a copy of `other` scaled by each element of `input`."""
    a, b = _factors(input, other)
    rank = max(len(a.shape), len(b.shape))
    blocks, block = ((*[1] * (rank - len(x.shape)), *x.shape) for x in (a, b))
    product = mul(
        reshaped(a, [size for n in blocks for size in (n, 1)]),
        reshaped(b, [size for n in block for size in (1, n)]),
    )
    return wrap(reshaped(product, [m * n for m, n in zip(blocks, block)]))
