"""Transformations of functions. They nest in any order, with each other and with `compile`."""

from oarlock.control.operators import checkpoint
from oarlock.func.derivatives import grad, grad_and_value, jvp, vjp
from oarlock.func.jacobians import hessian, jacfwd, jacrev
from oarlock.func.laplacians import forward_laplacian, laplacian
from oarlock.func.stateless import functional_call
from oarlock.func.vectorize import vmap

__all__ = [
    "checkpoint",
    "forward_laplacian",
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "laplacian",
    "vjp",
    "vmap",
]
