"""Dropout."""

from typing import Any

from oarlock.verify import require, rule
from oarlock.verify.constraints import between
from oarlock.verify.rules import differences
from oarlock.verify.rules.nn_arguments import by_channel, in_nn, number, space_of


def comparison(training: bool, *rates: Any) -> str:
    return "distribution" if training and any(0 < p < 1 for p in rates) else "values"


_RATE: dict[str, Any] = {
    "static": ("p",),
    "inputs": {"p": between(0.1, 0.9)},
    "compare": lambda a: comparison(a.training, a.p),
    "grad": lambda a: not getattr(a, "inplace", False),
    "known": differences.MASKED,
}


@rule(in_nn("dropout"), **_RATE)
def dropout(
    xp: Any,
    x: Any,
    p: Any = 0.5,
    axis: Any = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
) -> Any:
    p = number(p)
    require(0 <= p <= 1, "p is a probability")
    require(mode in ("upscale_in_train", "downscale_in_infer"), f"{mode!r} is not a mode")
    if axis is None:
        kept = xp.nn.functional.dropout(x, p, training)
    else:
        axes = [axis] if isinstance(axis, int) else axis
        require(not training or all(0 <= i < x.ndim for i in axes), "an axis is out of range")
        ones = x.new_ones([n if i in axes else 1 for i, n in enumerate(x.shape)])
        kept = x * xp.nn.functional.dropout(ones, p, training)
    kept = kept * (1 - p) if mode == "downscale_in_infer" else kept
    return x.copy_(kept) if inplace else kept


@rule(in_nn("dropout1d"), **_RATE)
def dropout1d(xp: Any, x: Any, p: Any = 0.5, training: bool = True) -> Any:
    return xp.nn.functional.dropout1d(x, number(p), training)


@rule(in_nn("dropout2d"), **_RATE)
def dropout2d(
    xp: Any, x: Any, p: Any = 0.5, training: bool = True, data_format: str = "NCHW"
) -> Any:
    space_of(x, 2)
    return by_channel(lambda x: xp.nn.functional.dropout2d(x, number(p), training), x, data_format)


@rule(in_nn("dropout3d"), **_RATE)
def dropout3d(
    xp: Any, x: Any, p: Any = 0.5, training: bool = True, data_format: str = "NCDHW"
) -> Any:
    space_of(x, 3)
    return by_channel(lambda x: xp.nn.functional.dropout3d(x, number(p), training), x, data_format)


@rule(in_nn("alpha_dropout"), **_RATE)
def alpha_dropout(xp: Any, x: Any, p: Any = 0.5, training: bool = True) -> Any:
    return xp.nn.functional.alpha_dropout(x, number(p), training)


@rule(in_nn("feature_alpha_dropout"), **_RATE)
def feature_alpha_dropout(xp: Any, x: Any, p: Any = 0.5, training: bool = True) -> Any:
    return xp.nn.functional.feature_alpha_dropout(x, number(p), training)


@rule("incubate.nn.functional.fused_dropout_add", **_RATE)
def fused_dropout_add(
    xp: Any, x: Any, y: Any, p: Any = 0.5, training: bool = True, mode: str = "upscale_in_train"
) -> Any:
    return dropout(xp, x, p, training=training, mode=mode) + y
