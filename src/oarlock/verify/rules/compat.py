"""`paddle.compat`: PyTorch's signatures and meanings, where Paddle's own differ."""

import math
from typing import Any

from oarlock.verify import dtype_of, renames, require, rule
from oarlock.verify.constraints import invertible
from oarlock.verify.rules import differences
from oarlock.verify.rules.arithmetic import often_equal
from oarlock.verify.rules.nn_attention import attended, attention_mask
from oarlock.verify.rules.nn_dropouts import comparison
from oarlock.verify.rules.promotion import promoted
from oarlock.verify.rules.sets import repeating
from oarlock.verify.rules.sorting import unless_stable
from oarlock.verify.rules.statistics import untied

renames("x", {"compat.slogdet": "linalg.slogdet"}, inputs={"x": invertible})


@rule("compat.equal", inputs={"y": often_equal}, grad=False, read=bool)
def equal(xp: Any, x: Any, y: Any) -> Any:
    return xp.all(xp.eq(*promoted(xp, x, y))) if x.shape == y.shape else xp.tensor(False)


def _extreme(name: str) -> None:
    @rule(f"compat.{name}", inputs={"x": untied}, aliases={"other": "axis"})
    def extreme(xp: Any, x: Any, axis: Any = None, keepdim: bool = False) -> Any:
        """In place of an axis, it takes another tensor."""
        if axis is None:
            return getattr(xp, f"a{name}")(x)
        if xp.is_tensor(axis):
            return getattr(xp, f"{name}imum")(x, axis)
        if not x.ndim:
            return x.clone(), xp.tensor(0)
        place = getattr(xp, f"arg{name}")(x, axis, True)
        return [t if keepdim else t.squeeze(axis) for t in (xp.gather(x, axis, place), place)]


def _middle(name: str, **options: Any) -> None:
    @rule(f"compat.{name}", inputs={"x": untied}, **options)
    def middle(xp: Any, x: Any, axis: int | None = None, keepdim: bool = False) -> Any:
        return getattr(xp, name)(x) if axis is None else tuple(getattr(xp, name)(x, axis, keepdim))


_extreme("max")
_extreme("min")
_middle("median")
_middle("nanmedian", branches=[math.nan])


@rule("compat.sort", inputs={"x": unless_stable})
def sort(xp: Any, x: Any, axis: int = -1, descending: bool = False, stable: bool = False) -> Any:
    rows = xp.atleast_1d(x)
    order = xp.argsort(rows, dim=axis, descending=descending, stable=True)
    return xp.gather(rows, axis, order).reshape(x.shape), order.reshape(x.shape)


@rule("compat.split")
def split(xp: Any, x: Any, split_size_or_sections: Any, axis: int = 0) -> Any:
    return xp.split(x, split_size_or_sections, axis)


@rule("compat.unique", inputs={"x": repeating}, grad=False)
def unique(
    xp: Any,
    x: Any,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    return xp.unique(x, True, return_inverse, return_counts, axis)


@rule("compat.nn.functional.pad")
def pad(xp: Any, x: Any, pad: Any, mode: str = "constant", value: float = 0.0) -> Any:
    return xp.nn.functional.pad(x, tuple(pad), mode, value if mode == "constant" else None)


@rule("compat.nn.functional.linear")
def linear(xp: Any, x: Any, weight: Any, bias: Any = None) -> Any:
    return xp.nn.functional.linear(x, weight, bias)


@rule("compat.nn.functional.softmax")
def softmax(xp: Any, x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    axis = int(x.ndim not in (0, 1, 3)) if axis is None else axis
    return xp.softmax(x.to(dtype_of(xp, dtype, x.dtype)), axis)


@rule("compat.nn.functional.unfold")
def unfold(
    xp: Any, x: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    return xp.nn.functional.unfold(x, kernel_size, dilation, padding, stride)


@rule(
    "compat.nn.functional.scaled_dot_product_attention",
    inputs={"attn_mask": attention_mask},
    constant=("attn_mask",),
    known=differences.MASKED,
    compare=lambda a: comparison(True, a.dropout_p),
)
def scaled_dot_product_attention(
    xp: Any,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    require(attn_mask is None or not is_causal, "give a mask or is_causal, not both")
    require(enable_gqa or query.shape[-3] == key.shape[-3], "the heads differ")
    q, k, v = (t if t.ndim == 4 else t[None] for t in (query, key, value))
    y = attended(xp, q, k, v, attn_mask, dropout_p, is_causal, scale)
    return y if query.ndim == 4 else y[0]
