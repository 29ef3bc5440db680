"""PyTorch's dtypes and ours."""

import torch

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType

THEIRS: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in dtypes.ALL}
OURS: dict[torch.dtype, DType] = {theirs: ours for ours, theirs in THEIRS.items()}
