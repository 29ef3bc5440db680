"""Random tensors, which are compared by their distribution."""

from functools import partial
from typing import Any

from oarlock.verify import Unsupported, dtype_of, require, rule
from oarlock.verify.constraints import between, positive
from oarlock.verify.rules import differences
from oarlock.verify.rules.sizes import entries, single

random = partial(rule, compare="distribution", grad=False)
random_fill = partial(random, writes=True)


@random("rand", static=("shape",))
def rand(xp: Any, shape: Any, dtype: Any = None) -> Any:
    return xp.rand(entries(shape), dtype=dtype_of(xp, dtype))


@random("randn standard_normal", static=("shape",))
def randn(xp: Any, shape: Any, dtype: Any = None) -> Any:
    return xp.randn(entries(shape), dtype=dtype_of(xp, dtype))


@random("rand_like")
def rand_like(xp: Any, x: Any, *, dtype: Any = None) -> Any:
    return xp.rand_like(x, dtype=dtype_of(xp, dtype, x.dtype))


@random("randn_like")
def randn_like(xp: Any, x: Any, dtype: Any = None) -> Any:
    return xp.randn(x.shape, dtype=dtype_of(xp, dtype, x.dtype))


@random("uniform", static=("shape",))
def uniform(
    xp: Any, shape: Any, dtype: Any = None, min: float = 0.0, max: float = 1.0, seed: int = 0
) -> Any:
    return xp.empty(entries(shape), dtype=dtype_of(xp, dtype)).uniform_(min, max)


@random("_C_ops.uniform", static=("shape",))
def uniform_kernel(
    xp: Any, shape: Any, dtype: Any, min: float, max: float, seed: int, place: Any
) -> Any:
    _refuse_fixed(seed)
    return uniform(xp, shape, dtype, min, max)


def _refuse_fixed(seed: int) -> None:
    if seed:
        raise Unsupported("a fixed seed repeats one draw, which has no distribution")


@random("_C_ops.gaussian", static=("shape",))
def gaussian(
    xp: Any, shape: Any, mean: float, std: float, seed: int, dtype: Any, place: Any
) -> Any:
    _refuse_fixed(seed)
    return randn(xp, shape, dtype) * std + mean


@random("randint", static=("shape",))
def randint(xp: Any, low: int = 0, high: Any = None, shape: Any = (1,), dtype: Any = None) -> Any:
    low, high = (0, low) if high is None else (low, high)
    return xp.randint(low, high, tuple(entries(shape))).to(dtype_of(xp, dtype, "int64"))


@random("randint_like")
def randint_like(xp: Any, x: Any, low: int = 0, high: Any = None, dtype: Any = None) -> Any:
    return randint(xp, low, high, x.shape, dtype_of(xp, dtype, x.dtype))


@random("randperm")
def randperm(xp: Any, n: int, dtype: Any = "int64") -> Any:
    return xp.randperm(n, dtype=dtype_of(xp, dtype))


@random("normal", static=("shape",), inputs={"std": positive})
def normal(xp: Any, mean: Any = 0.0, std: Any = 1.0, shape: Any = None) -> Any:
    dtype = xp.complex64 if isinstance(mean, complex) else xp.float32
    if xp.is_tensor(mean):
        shape, dtype = mean.shape, mean.dtype
        std = std.reshape(shape) if xp.is_tensor(std) else std
    elif xp.is_tensor(std):
        shape, dtype = std.shape, dtype if isinstance(mean, complex) else std.dtype
    require(shape is not None, "with no tensor to take it from, a shape is needed")
    return (xp.randn(entries(shape), dtype=dtype) * std + mean).to(dtype)


@random("log_normal", static=("shape",), inputs={"std": positive})
def log_normal(xp: Any, mean: Any = 1.0, std: Any = 2.0, shape: Any = None) -> Any:
    return xp.exp(normal(xp, mean, std, shape))


@random("bernoulli", inputs={"x": between(0, 1)})
def bernoulli(xp: Any, x: Any, p: Any = None) -> Any:
    return xp.bernoulli(x) if p is None else xp.bernoulli(x, p)


@random("multinomial Tensor.multinomial", static=("num_samples",), inputs={"x": positive})
def multinomial(xp: Any, x: Any, num_samples: Any = 1, replacement: bool = False) -> Any:
    require(x.ndim in (1, 2), "x must be a vector or a matrix")
    return xp.multinomial(x, single(num_samples), replacement)


@random("poisson", inputs={"x": between(0, 30)})
def poisson(xp: Any, x: Any) -> Any:
    return xp.poisson(x)


@random(
    "standard_gamma",
    inputs={"x": positive},
    known=differences.DROPPED_NAN,
    reference=lambda torch, x: torch._standard_gamma(x.double()).to(x.dtype),
)
def standard_gamma(xp: Any, x: Any) -> Any:
    return xp.standard_gamma(x)


@random_fill("Tensor.uniform_")
def uniform_(xp: Any, x: Any, min: float = 0.0, max: float = 1.0, seed: int = 0) -> Any:
    return x.uniform_(min, max)


@random_fill("normal_ Tensor.normal_")
def normal_(xp: Any, x: Any, mean: Any = 0.0, std: float = 1.0) -> Any:
    if x.is_complex():
        return x.copy_(xp.randn(x.shape, dtype=x.dtype) * std + mean)
    return x.normal_(mean, std)


@random_fill("log_normal_ Tensor.log_normal_")
def log_normal_(xp: Any, x: Any, mean: float = 1.0, std: float = 2.0) -> Any:
    return x.log_normal_(mean, std)


@random_fill("bernoulli_ Tensor.bernoulli_", inputs={"p": between(0, 1)})
def bernoulli_(xp: Any, x: Any, p: Any = 0.5) -> Any:
    return x.bernoulli_(p)


@random_fill("Tensor.exponential_")
def exponential_(xp: Any, x: Any, lam: float = 1.0) -> Any:
    return x.exponential_(lam)


@random_fill("cauchy_ Tensor.cauchy_")
def cauchy_(xp: Any, x: Any, loc: float = 0, scale: float = 1) -> Any:
    return x.cauchy_(loc, scale)


@random_fill("geometric_ Tensor.geometric_", inputs={"probs": between(0.1, 0.9)})
def geometric_(xp: Any, x: Any, probs: Any) -> Any:
    """Paddle leaves the waiting time unrounded."""
    probs = probs if xp.is_tensor(probs) else x.new_full((), probs)
    return x.exponential_().div_(-xp.log1p(-probs))
