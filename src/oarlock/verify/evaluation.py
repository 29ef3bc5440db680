"""One call on one framework: its results, its inputs afterwards, and its gradients."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from oarlock.verify import chunks
from oarlock.verify.case import DTYPES, Case, Symbol, TensorSpec, is_inexact, mapped, specs_in
from oarlock.verify.frameworks import Framework
from oarlock.verify.registry import Rule, setting
from oarlock.verify.values import Arrays, named, seed_of

Values = dict[str, Any]
_WEIGHTS = np.outer([-1, 1], np.arange(4, 33) / 16).ravel()
_NO_MEMORY = re.compile(
    r"can.?t allocate|cannot allocate|bad_alloc|out of memory|ResourceExhausted", re.IGNORECASE
)
_PERIOD = 1021  # a prime, so that no two rows of a result are likely to get the same weights


@dataclass(frozen=True)
class Trial:
    """A case with its rule and one draw of values."""

    case: Case
    rule: Rule
    arguments: dict[str, Any]
    arrays: Arrays
    edge: str
    seed: int
    jitter: int = 0
    """If not 0, it seeds a small change to the weights."""
    pivots: Sequence[float] = ()
    """The values at which the call may take another branch. Inputs that have them are exact."""
    scale: float = 1
    """The size that its floats were drawn at."""

    @cached_property
    def a(self) -> SimpleNamespace:
        return named(self.arguments, self.arrays)

    @cached_property
    def inputs(self) -> dict[str, TensorSpec]:
        """The tensors that are data, by a name such as `x` or `x[1]`."""
        return {
            name if isinstance(value, TensorSpec) else f"{name}[{i}]": spec
            for name, value in self.arguments.items()
            if name not in self.rule.static
            for i, spec in enumerate(specs_in(value))
        }

    @cached_property
    def variables(self) -> dict[str, TensorSpec]:
        """The inputs that require grad."""
        if not setting(self.rule.grad, self.a) or setting(self.rule.compare, self.a) == "shape":
            return {}
        return {
            name: spec
            for name, spec in self.inputs.items()
            if is_inexact(DTYPES[spec.dtype])
            and DTYPES[spec.dtype].itemsize > 1
            and name.partition("[")[0] not in self.rule.constant
        }

    def weights(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """The gradient that flows into the value `name`. It is exact in every dtype."""
        rng = np.random.default_rng(seed_of(self.seed, name))
        real, imaginary = rng.choice(_WEIGHTS, (2, _PERIOD))
        if self.jitter:
            real = real + np.random.default_rng(self.jitter).integers(-3, 4, _PERIOD) / 64
        period = (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)
        return np.resize(period, shape)


@dataclass
class Outcome:
    orders: list[Values] = field(default_factory=list)
    """The values of the forward pass, then of each order of gradients that was reached."""
    error: Exception | None = None
    """What stopped the next order."""


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, list | tuple):
        yield name, value
    elif not value:
        yield name, "an empty sequence"
    else:
        for i, item in enumerate(value):
            yield from _flattened(f"{name}[{i}]", item)


def _laid_out(framework: Framework, tensor: Any, spec: TensorSpec, edge: str) -> Any:
    """`tensor` with its axes in the order of the strides, and with gaps if they have any."""
    axes, strides = list(range(len(spec.shape))), spec.strides
    if not axes or not spec.size or (strides is None and edge != "transposed"):
        return tensor
    order = axes[::-1] if strides is None else sorted(axes, key=lambda axis: -strides[axis])
    stored = framework.permuted(tensor, order).contiguous()
    if order == axes or (strides is not None and min(strides) > 1):
        stored = framework.xp.stack([stored, stored], -1)[..., 0]
    return framework.permuted(stored, [order.index(axis) for axis in axes])


def _forward(framework: Framework, call: Trial, tensors: Arrays, amp: bool) -> Values:
    rule, operands = call.rule, {}
    writes = rule.writes or rule.is_in_place
    for spec in call.inputs.values():
        # A leaf that requires grad may not be written. Any other large tensor is not worth a copy.
        is_copied = writes and (spec.size <= chunks.CHUNK or spec in call.variables.values())
        tensor = tensors[spec].clone() if is_copied and not rule.no_grad else tensors[spec]
        operands[spec] = _laid_out(framework, tensor, spec, call.edge)

    def real(leaf: Any) -> Any:
        if not isinstance(leaf, TensorSpec):
            return framework.symbol(leaf) if isinstance(leaf, Symbol) else leaf
        if leaf in operands:
            return operands[leaf]
        array = call.arrays[leaf]
        return array.tolist() if framework.runs_rules else framework.tensor(array)

    with ExitStack() as modes:
        if rule.no_grad:
            modes.enter_context(framework.xp.no_grad())
        if amp:
            modes.enter_context(framework.autocast())
        bound = inspect.BoundArguments(rule.signature, mapped(real, call.arguments))
        result = framework.call(rule, call.case.map(real), bound)
    if rule.is_custom and not isinstance(result, list | tuple):
        result = [result]  # as Paddle gives it
    if rule.canonical:
        result = rule.canonical(framework.xp, result, call.a)
    values = dict(_flattened("result", result))
    return values | {f"input {name}": operands[spec] for name, spec in call.inputs.items()}


def sources(call: Trial, values: Values) -> Values:
    """The values that the next order of gradients flows from."""
    return {
        name: value
        for name, value in values.items()
        if call.rule.writes or not name.startswith("input ")
    }


def gradient_name(order: int, variable: str) -> str:
    return f"{'second ' * (order - 1)}gradient of {variable}"


def _weights(framework: Framework, call: Trial, name: str, value: Any) -> Any:
    shape, dtype = tuple(value.shape), framework.dtype(value)
    if all(isinstance(size, int) for size in shape):
        return framework.tensor(call.weights(name, shape, dtype))
    # In a trace, a size that depends on values is not known yet.
    period = framework.tensor(call.weights(name, (_PERIOD,), dtype))
    return period[framework.xp.arange(value.numel()) % _PERIOD].reshape(shape)


def _gradients(
    framework: Framework, call: Trial, values: Values, tensors: Arrays, order: int, graph: bool
) -> Values:
    outputs = {
        name: value
        for name, value in sources(call, values).items()
        if isinstance(value, framework.xp.Tensor)
        and framework.requires_grad(value)
        and is_inexact(framework.dtype(value))
    }
    weights = [_weights(framework, call, name, value) for name, value in outputs.items()]
    inputs = [tensors[spec] for spec in call.variables.values()]
    found: Any = [None] * len(inputs)
    if outputs:
        found = framework.gradients(list(outputs.values()), inputs, weights, graph)
    return {gradient_name(order, name): value for name, value in zip(call.variables, found)}


def evaluator(
    framework: Framework, call: Trial, orders: int, amp: bool = False
) -> Callable[[Arrays], Outcome]:
    """A function that runs `call` on given values, with gradients up to `orders`."""
    specs, variables = list(call.inputs.values()), set(call.variables.values())
    errors: list[Exception] = []
    may_borrow = framework.is_reference and not (call.rule.writes or call.rule.is_in_place)

    def explained(error: Exception) -> Exception:
        return (
            MemoryError(str(error)) if _NO_MEMORY.search(str(error)) else framework.explained(error)
        )

    def operand(array: Any, requires_grad: bool) -> Any:
        is_borrowed = may_borrow and array.size > chunks.CHUNK
        return (framework.borrowed if is_borrowed else framework.tensor)(array, requires_grad)

    def program(*given: Any) -> list[Values]:
        tensors = dict(zip(specs, given))
        found = [_forward(framework, call, tensors, amp)]
        try:
            if orders > 0:
                found.append(_gradients(framework, call, found[0], tensors, 1, False))
            if orders > 1:
                first = _gradients(framework, call, found[0], tensors, 1, True)
                found.append(_gradients(framework, call, first, tensors, 2, False))
        except Exception as error:
            errors.append(explained(error))
        return found

    staged = framework.staged(program)

    def plain(value: Any) -> Any:
        return framework.array(value) if isinstance(value, framework.xp.Tensor) else value

    def evaluate(arrays: Arrays) -> Outcome:
        errors.clear()
        try:
            given = [operand(arrays[spec], spec in variables) for spec in specs]
            found = staged(*given)
            if call.rule.read and framework.runs_rules:
                found[0] |= _flattened("result", call.rule.read(found[0].pop("result")))
            found = mapped(plain, found)
        except Exception as error:
            return Outcome([], explained(error))
        for name, spec in call.inputs.items():
            after = found[0][f"input {name}"]
            is_large = isinstance(after, np.ndarray) and after.size > chunks.CHUNK
            if is_large and chunks.identical(after, arrays[spec]):
                found[0][f"input {name}"] = arrays[spec]  # which frees the framework's copy
        for order, gradients in enumerate(found[1:], 1):
            for variable, spec in call.variables.items():
                if gradients[name := gradient_name(order, variable)] is None:
                    gradients[name] = np.zeros_like(arrays[spec])
        return Outcome(found, errors[0] if errors else None)

    return evaluate
