"""Linear maps, and tables of vectors."""

from operator import index

from oarlock.autodiff.gradients import detached
from oarlock.autograd.grad_mode import no_grad
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import agree, shapes_agree
from oarlock.ir.symbolic import Size
from oarlock.ops.dispatch.operands import promoted, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.lifting import composite
from oarlock.ops.linalg.contraction import Term, contract
from oarlock.ops.linalg.matmul import matrix_product
from oarlock.ops.linalg.norms import p_norm
from oarlock.ops.shape.positions import index_of
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.indexing import gather, index_put, unwrapped
from oarlock.primitives.movement import full, reshaped, swapped
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.writes import put


@operator("nn.functional.linear")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for a weight of shape (outputs, inputs) or (inputs,)."""
    x, w, *b = promoted(input, weight, *([] if bias is None else [bias]))
    if len(w.shape) not in (1, 2):
        raise ValueError("the weight must have one or two dimensions")
    if x.shape and not agree(x.shape[-1], w.shape[-1]):
        raise ValueError(f"the weight is for {w.shape[-1]} input features, not {x.shape[-1]}")
    product = matrix_product(x, swapped(w) if len(w.shape) == 2 else w)
    return wrap(ew.add_all(product, *b))


@operator("nn.functional.bilinear")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output k, and each pair of vectors."""

    def formula(x: Value, y: Value, w: Value, b: Value) -> Value:
        if not (x.shape and y.shape and shapes_agree(x.shape[:-1], y.shape[:-1])):
            raise ValueError("the inputs must be vectors, with the same leading axes")
        if not shapes_agree(w.shape[1:], (x.shape[-1], y.shape[-1])):
            raise ValueError(f"the weight must have shape (outputs, {x.shape[-1]}, {y.shape[-1]})")
        if b is not None and not shapes_agree(b.shape, w.shape[:1]):
            raise ValueError(f"the bias must have shape {w.shape[:1]}")
        batch = [str(axis) for axis in range(len(x.shape) - 1)]
        terms = Term(x, [*batch, "i"]), Term(w, ["k", "i", "j"]), Term(y, [*batch, "j"])
        return ew.add_all(contract(terms, [*batch, "k"]), b)

    if bias is None:
        return composite(lambda x, y, w: formula(x, y, w, None), input1, input2, weight)
    return composite(formula, input1, input2, weight, bias)


def padding_row(padding_idx: Size | None, rows: Size) -> Size | None:
    if padding_idx is None:
        return None
    if not -rows <= index(padding_idx) < rows:
        raise ValueError(f"padding_idx={padding_idx} is not one of {rows} rows")
    return padding_idx + rows if padding_idx < 0 else padding_idx


@no_grad
def _shorten(table: Tensor, labels: Value, max_norm: float, order: float) -> None:
    rows = converted(gather(detached(table.value), labels, axis=0), dtypes.working(table.dtype))
    norms = p_norm(rows, order, -1, True)
    scales = ew.select(ew.lt(max_norm, norms), ew.div(max_norm, ew.add(norms, 1e-7)), 1)
    put(table, converted(ew.mul(rows, scales), table.dtype), labels, axis=0, accumulate=False)


def _with_mean_gradient(rows: Value, labels: Value, count: Size) -> Value:
    tally = full((count,), 0, dtypes.int64)
    tally = index_put(tally, full(labels.shape, 1, tally.dtype), labels, axis=0, accumulate=True)
    uses = reshaped(converted(gather(tally, labels, axis=0), rows.dtype), (*labels.shape, 1))
    return ew.add(detached(rows), ew.div(ew.sub(rows, detached(rows)), uses))


@operator("nn.functional.embedding")
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: Size | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` numbers from 0. Row `padding_idx` gets no gradient.

    Those longer than `max_norm` are first shortened, in place. With `scale_grad_by_freq`, a row's
    gradient is the mean over its uses instead of the sum.
    """
    if len(shape := value_of(weight).shape) != 2:
        raise ValueError("the weight must have two dimensions")
    labels = unwrapped(index_of(input))
    if max_norm is not None:
        _shorten(weight, labels, max_norm, norm_type)
    rows = gather(value_of(weight), labels, axis=0)
    if scale_grad_by_freq:
        rows = _with_mean_gradient(rows, labels, shape[0])
    if (padding := padding_row(padding_idx, shape[0])) is not None:
        is_padding = reshaped(ew.eq(labels, padding), (*labels.shape, 1))
        rows = ew.select(is_padding, detached(rows), rows)
    return wrap(rows)
