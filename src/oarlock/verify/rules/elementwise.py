"""Functions of each element."""

from typing import Any

from oarlock.verify import dtype_of, renames, require, rule
from oarlock.verify.constraints import between, positive

renames(
    "x",
    {
        "abs Tensor.abs abs_ Tensor.abs_ Tensor.__abs__": "abs",
        "cos Tensor.cos cos_ Tensor.cos_": "cos",
        "exp Tensor.exp Tensor.exp_": "exp",
        "sin Tensor.sin sin_ Tensor.sin_": "sin",
    },
)
renames("x", {"log Tensor.log log_ Tensor.log_": "log"}, inputs={"x": positive})
renames("x", {"asin Tensor.asin": "asin"}, inputs={"x": between(-0.95, 0.95)})


@rule(
    "clip Tensor.clip Tensor.clip_ _C_ops.clip",
    inputs={"min": between(-1, 0), "max": between(0.5, 1.5)},
    static=("min", "max"),
)
def clip(xp: Any, x: Any, min: Any = None, max: Any = None) -> Any:
    low, high = (bound[0] if isinstance(bound, list) else bound for bound in (min, max))
    if low is None and high is None:
        return x.clone()
    require(low is None or high is None or low <= high, "min must not exceed max")
    return xp.clamp(x, low, high)


@rule("cast Tensor.cast Tensor.astype")
def cast(xp: Any, x: Any, dtype: Any) -> Any:
    return x.to(dtype_of(xp, dtype))
