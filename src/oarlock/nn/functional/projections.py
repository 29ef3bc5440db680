"""Linear maps and tables of vectors."""

from __future__ import annotations

from operator import index

from oarlock.autodiff.gradients import detached
from oarlock.ir.symbolic import Size
from oarlock.ops.operands import promoted, value_of
from oarlock.ops.operator import operator
from oarlock.ops.products import matrix_product
from oarlock.ops.subscripts import index_of
from oarlock.primitives import elementwise as ew
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import reshaped, swapped
from oarlock.tensor import Tensor, wrap


@operator("nn.functional.linear")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for a weight of shape (outputs, inputs) or (inputs,)."""
    x, w, *b = promoted(input, weight, *([] if bias is None else [bias]))
    if len(w.shape) not in (1, 2):
        raise ValueError("the weight must have one or two dimensions")
    product = matrix_product(x, swapped(w) if len(w.shape) == 2 else w)
    return wrap(ew.add_all(product, *b))


def padding_row(padding_idx: Size | None, rows: Size) -> Size | None:
    if padding_idx is None:
        return None
    if not -rows <= index(padding_idx) < rows:
        raise ValueError(f"padding_idx={padding_idx} is not one of {rows} rows")
    return padding_idx + rows if padding_idx < 0 else padding_idx


@operator("nn.functional.embedding")
def embedding(input: Tensor, weight: Tensor, padding_idx: Size | None = None) -> Tensor:
    """The rows of `weight` that `input` numbers from 0. Row `padding_idx` gets no gradient."""
    labels, table = index_of(input), value_of(weight)
    if len(table.shape) != 2:
        raise ValueError("the weight must have two dimensions")
    count = table.shape[0]
    # A negative label is a mistake, so it is sent out of range instead of counting from the end.
    rows = gather(table, ew.select(ew.lt(labels, 0), ew.sub(labels, count), labels), axis=0)
    if (padding := padding_row(padding_idx, count)) is not None:
        is_padding = reshaped(ew.eq(labels, padding), (*labels.shape, 1))
        rows = ew.select(is_padding, detached(rows), rows)
    return wrap(rows)
