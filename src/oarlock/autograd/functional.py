"""Jacobians, Hessians and their products with vectors, under PyTorch's names.

`inputs` is a tensor or a tuple of them, and `func` returns one or a tuple. With `create_graph` the
results can be differentiated in turn. With `strict`, an output that depends on no input, or an
input that no output depends on, is an error and not a source of zeros.

`func` is called once, on an ordinary tape, so it may itself call `autograd.grad`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.autodiff.gradients import grad
from oarlock.autograd.grad_mode import enable_grad
from oarlock.ir.shapes import numel
from oarlock.ops.shape.creation import eye, ones_like, zeros_like
from oarlock.tensor import Tensor
from oarlock.tracebacks import hiding_frames

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Tensors = Sequence[Tensor]


class _Call:
    """One call of the function, on variables of its own."""

    def __init__(self, name: str, func: Any, inputs: Any, create_graph: bool, strict: bool) -> None:
        self._name, self._creates, self._strict = name, create_graph, strict
        self.has_inputs = isinstance(inputs, tuple)
        with enable_grad():
            self.inputs = [
                x.clone() if create_graph and x.requires_grad else x.detach().requires_grad_()
                for x in self.listed(inputs, "the inputs")
            ]
            result = func(*self.inputs)
        self.has_outputs = isinstance(result, tuple)
        self.outputs = self.listed(result, "the function's outputs")

    def listed(self, given: Any, role: str) -> list[Tensor]:
        items = list(given) if isinstance(given, tuple) else [given]
        if not all(isinstance(x, Tensor) for x in items):
            raise TypeError(f"{self._name}: {role} must be a tensor or a tuple of tensors")
        return items

    def vectors(self, v: Any, like: Tensors) -> Tensors:
        if v is None:
            if len(like) != 1 or numel(like[0].shape) != 1:
                raise RuntimeError(f"{self._name}: v may be None only in place of one number")
            return [ones_like(like[0])]
        vectors, shapes = self.listed(v, "v"), [x.shape for x in like]
        if (found := [x.shape for x in vectors]) != shapes:
            raise RuntimeError(f"{self._name}: v must have the shapes {shapes}, not {found}")
        return vectors

    @enable_grad
    def pulled_back(
        self, ys: Tensors, xs: Tensors, gs: Tensors, *, is_last: bool, batch: Any = ()
    ) -> list[Tensor]:
        pairs = [(y, g) for y, g in zip(ys, gs) if y.requires_grad]
        found: Sequence[Tensor | None] = [None] * len(xs)
        if pairs:
            outputs, seeds = zip(*pairs)
            options = True, self._creates or not is_last, True, True, bool(batch)
            found = grad(outputs, xs, seeds, *options)
        if self._strict and (len(pairs) < len(ys) or any(x is None for x in found)):
            raise RuntimeError(
                f"{self._name}: an output, or a derivative, does not depend on an input; pass "
                "strict=False to get zeros"
            )
        return [x.new_zeros((*batch, *x.shape)) if g is None else g for x, g in zip(xs, found)]

    @enable_grad
    def pushed_forward(self, ys: Tensors, vectors: Tensors) -> list[Tensor]:
        """A backward pass is linear in its cotangents, and its derivative by them is forward."""
        seeds = [zeros_like(y).requires_grad_() for y in ys]
        linear = self.pulled_back(ys, self.inputs, seeds, is_last=False)
        return self.pulled_back(linear, seeds, vectors, is_last=True)

    def gradient(self) -> list[Tensor]:
        if self.has_outputs or numel(self.outputs[0].shape) != 1:
            raise RuntimeError(f"{self._name}: the function must return one tensor of one element")
        return self.pulled_back(
            self.outputs, self.inputs, [ones_like(self.outputs[0])], is_last=False
        )

    @enable_grad
    def blocks(self, ys: Tensors, are_several: bool) -> Any:
        """The Jacobian of each by each input, from one backward pass over a batch of cotangents."""
        rows = []
        for y in ys:
            size = numel(y.shape)
            basis = eye(size, dtype=y.dtype, device=y.device).reshape(size, *y.shape)
            found = self.pulled_back([y], self.inputs, [basis], is_last=True, batch=(size,))
            blocks = [x.reshape((*y.shape, *x.shape[1:])) for x in found]
            rows.append(self.returned(blocks, self.has_inputs))
        return tuple(rows) if are_several else rows[0]

    def returned(self, tensors: Tensors, are_several: bool) -> Any:
        tensors = tensors if self._creates else [x.detach() for x in tensors]
        return tuple(tensors) if are_several else tensors[0]

    def value(self) -> Any:
        return self.returned(self.outputs, self.has_outputs)


@hiding_frames
def vjp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian."""
    call = _Call("vjp", func, inputs, create_graph, strict)
    found = call.pulled_back(call.outputs, call.inputs, call.vectors(v, call.outputs), is_last=True)
    return call.value(), call.returned(found, call.has_inputs)


@hiding_frames
def jvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Jacobian times `v`. `ol.func.jvp` is faster."""
    call = _Call("jvp", func, inputs, create_graph, strict)
    found = call.pushed_forward(call.outputs, call.vectors(v, call.inputs))
    return call.value(), call.returned(found, call.has_outputs)


@hiding_frames
def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """A block for each output and each input, with the output's axes first.

    It is always vectorized and in reverse mode. `ol.func.jacfwd` suits few inputs better.

    >>> ol.autograd.functional.jacobian(lambda x: x * x[0], ol.tensor([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """
    _check_strategy("jacobian", strategy)
    call = _Call("jacobian", func, inputs, create_graph, strict)
    return call.blocks(call.outputs, call.has_outputs)


@hiding_frames
def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of one number, in a block for each two inputs."""
    _check_strategy("hessian", outer_jacobian_strategy)
    call = _Call("hessian", func, inputs, create_graph, strict)
    return call.blocks(call.gradient(), call.has_inputs)


def _check_strategy(name: str, strategy: str) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(
            f"{name}: the strategy is 'reverse-mode' or 'forward-mode', not {strategy!r}"
        )


@hiding_frames
def vhp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, which is one number, and `v` times its Hessian."""
    call = _Call("vhp", func, inputs, create_graph, strict)
    found = call.pulled_back(
        call.gradient(), call.inputs, call.vectors(v, call.inputs), is_last=True
    )
    return call.value(), call.returned(found, call.has_inputs)


@hiding_frames
def hvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Hessian times `v`. For a smooth function `vhp` gives that faster."""
    call = _Call("hvp", func, inputs, create_graph, strict)
    found = call.pushed_forward(call.gradient(), call.vectors(v, call.inputs))
    return call.value(), call.returned(found, call.has_inputs)
