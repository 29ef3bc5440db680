"""Paddle's type promotion, for the rules whose operands may differ in dtype."""

from typing import Any


def kind(x: Any) -> int:
    """0 for a tensor or number that is bool, 1 for integer, 2 for floating and 3 for complex."""
    if isinstance(x, int | float | complex):
        return [bool, int, float, complex].index(type(x))
    return 3 if x.is_complex() else 2 if x.is_floating_point() else int("bool" not in str(x.dtype))


def inexact(x: Any) -> Any:
    return x if kind(x) > 1 else x.float()


def promoted(xp: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """Two tensors in their common dtype. A 0-d one yields to another of its kind."""
    if isinstance(y, bool) and kind(x):  # PyTorch subtracts no bool
        return x, int(y)
    if not xp.is_tensor(y) and kind(x) == 0 < kind(y):
        return x.to(xp.result_type(x, y)), y
    if not (xp.is_tensor(x) and xp.is_tensor(y)) or x.dtype == y.dtype:
        return x, y
    if kind(x) == kind(y) and (x.ndim == 0) != (y.ndim == 0):
        dtype = y.dtype if y.ndim else x.dtype
    else:
        dtype = xp.promote_types(x.dtype, y.dtype)
    return _widened(x, dtype), _widened(y, dtype)


def _widened(x: Any, dtype: Any) -> Any:
    return x if x.dtype == dtype else x.to(dtype)


def as_tensors(xp: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """`promoted`, with a number `y` made a tensor too."""
    if xp.is_tensor(y):
        return promoted(xp, x, y)
    dtype = xp.result_type(x, y)
    return _widened(x, dtype), xp.tensor(y, dtype=dtype)
