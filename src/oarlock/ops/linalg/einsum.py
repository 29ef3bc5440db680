"""`einsum`: sums of products, in Einstein's notation."""

import re
from collections import Counter
from collections.abc import Sequence
from operator import index
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from oarlock.ir import dtypes
from oarlock.ops.dispatch.operands import result_dtype, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.linalg.contraction import Term, contract
from oarlock.primitives.conversion import converted
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import read_only

__all__ = ["einsum"]


_LETTERS = ascii_uppercase + ascii_lowercase
_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@operator()
def einsum(equation: Any, /, *operands: Any) -> Tensor:
    """A sum of products in Einstein's notation, multiplied in the cheapest order found.

    `einsum(a, [0, 1], b, [1, 2], [0, 2])` is another way to write `einsum("ij,jk->ik", a, b)`.

    >>> ol.einsum("ij,kj->ik", ol.ones((2, 3)), ol.ones((1, 3))).tolist()
    [[3.0], [3.0]]
    """
    if not isinstance(equation, str):
        equation, operands = _from_sublists((equation, *operands))
    elif len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    values = [value_of(x) for x in operands]
    inputs, output = _parsed(equation, [len(value.shape) for value in values])
    dtype = result_dtype(*operands)
    uses = Counter(label for labels in (*inputs, output) for label in set(labels))
    if dtype not in dtypes.INEXACT and 1 in uses.values():  # a plain sum, which widens integers
        dtype = dtypes.int64
    wide = [converted(value, dtypes.working(dtype)) for value in values]
    result = converted(contract(list(map(Term, wide, inputs)), output), dtype)
    only_moves = len(inputs) == 1 and set(inputs[0]) == set(output)  # elsewhere, that is a view
    return read_only(result) if only_moves else wrap(result)


def _from_sublists(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    def spelled(sublist: Any) -> str:
        if not isinstance(sublist, list | tuple) or not all(
            k is ... or 0 <= index(k) < len(_LETTERS) for k in sublist
        ):
            raise ValueError("give an equation, or after each tensor a list of labels from 0 to 51")
        return "".join("..." if k is ... else _LETTERS[k] for k in sublist)

    equation = ",".join(map(spelled, arguments[1::2]))
    if len(arguments) % 2:
        equation += f"->{spelled(arguments[-1])}"
    return equation, arguments[:-1:2]


def _parsed(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. Those under `...` count from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(ranks):
        raise ValueError(f"{equation!r} has {left.count(',') + 1} operands, not {len(ranks)}")

    def labels(subscripts: str, hidden: int) -> list[str]:
        match = _SUBSCRIPTS.fullmatch(subscripts)
        if match is None:
            raise ValueError(f"subscripts are letters and at most one '...', not {subscripts!r}")
        return [*match[1], *(f"...[{i}]" for i in range(-hidden if match[2] else 0, 0)), *match[3]]

    inputs, hidden = [], 0
    for subscripts, rank in zip(left.split(","), ranks):
        extra = rank - len(labels(subscripts, 0))
        inputs.append(labels(subscripts, extra))
        hidden = max(hidden, extra)
        if len(inputs[-1]) != rank:
            raise ValueError(f"subscripts {subscripts!r} do not fit {rank} dimensions")
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if left.count(letter) == 1)
    output = labels(right, hidden)
    if len(set(output)) < len(output) or not set(output) <= set().union(*inputs):
        raise ValueError(f"each subscript of the result {right!r} must be an operand's, used once")
    return inputs, output
