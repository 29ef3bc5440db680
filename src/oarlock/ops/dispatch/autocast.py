"""Autocast's policy: the operators whose operands it casts, and to what."""

import inspect
from collections.abc import Callable
from enum import Enum
from functools import cache
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import changed, context
from oarlock.ir.dtypes import DType
from oarlock.ops.dispatch.operands import as_operand
from oarlock.tensor import Tensor, wrap


class Precision(Enum):
    LOWER = "the autocast dtype"
    FLOAT32 = "float32"


def _rows(precision: Precision, namespace: str, names: str) -> dict[str, Precision]:
    return {namespace + name: precision for name in names.split()}


_LOWER, _FLOAT32, _F = Precision.LOWER, Precision.FLOAT32, "nn.functional."

# Any other operator, such as a read or a write by index, does what it does without autocast.
POLICY = {
    # Products and convolutions.
    **_rows(_LOWER, "", "matmul mm bmm mv addmm addmv baddbmm inner vecdot tensordot einsum"),
    **_rows(_LOWER, "linalg.", "multi_dot"),
    **_rows(_LOWER, _F, "scaled_dot_product_attention linear bilinear conv1d conv2d conv3d"),
    **_rows(_LOWER, _F, "conv_transpose1d conv_transpose2d conv_transpose3d"),
    # Softmax and norms.
    **_rows(_FLOAT32, "", "softmax log_softmax logsumexp logcumsumexp norm dist cdist"),
    **_rows(_FLOAT32, "linalg.", "norm vector_norm matrix_norm"),
    **_rows(_FLOAT32, _F, "normalize cosine_similarity pairwise_distance softmin gumbel_softmax"),
    **_rows(_FLOAT32, _F, "layer_norm rms_norm group_norm batch_norm instance_norm"),
    **_rows(_FLOAT32, _F, "local_response_norm"),
    # Factorizations that are made of products.
    **_rows(_FLOAT32, "", "svd_lowrank pca_lowrank"),
    **_rows(_FLOAT32, "linalg.", "householder_product"),
    # Coordinates.
    **_rows(_FLOAT32, _F, "grid_sample affine_grid"),
    # Losses.
    **_rows(_FLOAT32, _F, "nll_loss cross_entropy binary_cross_entropy"),
    **_rows(_FLOAT32, _F, "binary_cross_entropy_with_logits multilabel_soft_margin_loss kl_div"),
    **_rows(_FLOAT32, _F, "soft_margin_loss hinge_embedding_loss margin_ranking_loss"),
    **_rows(_FLOAT32, _F, "multi_margin_loss"),
    **_rows(_FLOAT32, _F, "cosine_embedding_loss triplet_margin_loss mse_loss l1_loss huber_loss"),
    **_rows(_FLOAT32, _F, "smooth_l1_loss poisson_nll_loss gaussian_nll_loss ctc_loss"),
}

# An update to a cast of the statistics would be lost, and a large finite mask would overflow.
_NEVER_CAST = frozenset({"running_mean", "running_var", "attn_mask"})
_WIDE = dtypes.COMPLEX | {dtypes.float64}


def call_with_casts(
    function: Callable[..., Any], precision: Precision, args: Any, kwargs: dict[str, Any]
) -> Any:
    """Call an operator on cast operands. Those that it calls in turn are not cast again."""
    assert context.autocast is not None
    operands = _operands([*args, *kwargs.values()])
    device = next((x.device for x in operands if x.device != "cpu"), context.device)
    is_wide = any(x.dtype in _WIDE for x in operands)
    if device in context.autocast and not is_wide and kwargs.get("out") is None:
        dtype = context.autocast[device] if precision is _LOWER else dtypes.float32
        kept = _never_cast(function)
        args = [x if i in kept else _cast(x, dtype) for i, x in enumerate(args)]
        kwargs = {key: x if key in _NEVER_CAST else _cast(x, dtype) for key, x in kwargs.items()}
    with changed(autocast=None):
        return function(*args, **kwargs)


@cache
def _never_cast(function: Callable[..., Any]) -> set[int]:
    names = inspect.signature(function).parameters
    return {i for i, name in enumerate(names) if name in _NEVER_CAST}


def _operands(argument: Any) -> list[Any]:
    if isinstance(argument, list | tuple):
        return [x for item in argument for x in _operands(item)]
    return [argument] if isinstance(argument, Tensor | np.ndarray) else []


def _cast(argument: Any, dtype: DType) -> Any:
    if isinstance(argument, list | tuple) and _operands(argument):
        return [_cast(item, dtype) for item in argument]
    if isinstance(argument, Tensor | np.ndarray) and argument.dtype in dtypes.FLOATING:
        return argument if argument.dtype == dtype else wrap(as_operand(argument, dtype))
    return argument
