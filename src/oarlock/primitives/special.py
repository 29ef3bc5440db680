"""Elementwise special functions, whose references come from SciPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.primitives.elementwise import Elementwise, exp, mul, neg


def _special(name: str, partial: Callable[..., Value]) -> Elementwise:
    def reference(x: Any, **params: int) -> Any:
        import scipy.special  # late: it takes longer to import than all of Oarlock

        function = getattr(scipy.special, "gammaln" if name == "lgamma" else name)
        result = np.asarray(function(*params.values(), x.astype(np.float64)))
        if name == "lgamma":  # C's lgamma(-inf) is +inf, and SciPy's overflows at subnormals
            result = np.where(np.isinf(x), np.inf, result)
            result = np.where(np.abs(x.astype(np.float64)) < 1e-300, -np.log(np.abs(x)), result)
        return result.astype(x.dtype)

    return Elementwise(name, reference, partial, accepts=dtypes.FLOATING)


def _bell(x: Value) -> Value:
    return mul(exp(neg(mul(x, x))), 2 / math.sqrt(math.pi))


erf = _special("erf", lambda g, x: mul(g, _bell(x)))
erfc = _special("erfc", lambda g, x: mul(g, neg(_bell(x))))
erfinv = _special("erfinv", lambda g, out: mul(g, mul(exp(mul(out, out)), math.sqrt(math.pi) / 2)))
lgamma = _special("lgamma", lambda g, x: mul(g, polygamma(x, n=0)))
polygamma: Elementwise = _special("polygamma", lambda g, x, *, n: mul(g, polygamma(x, n=n + 1)))
