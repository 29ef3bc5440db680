"""PyTorch, Oarlock and Paddle behind one interface: tensors in, a call, gradients, arrays out."""

import builtins
import importlib
import inspect
import math
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cache, partial
from operator import attrgetter
from types import ModuleType
from typing import Any

import numpy as np

from oarlock.verify.case import DTYPES, Case, Symbol
from oarlock.verify.chunks import CHUNK
from oarlock.verify.registry import Rule, Unsupported
from oarlock.verify.settings import Refusal, Settings


class Uninitialized:
    """Stands for a tensor that has no storage, and so no value. It equals nothing."""

    def __repr__(self) -> str:
        return "an uninitialized tensor"


class Framework:
    """A library that rules are written for."""

    name: str
    orders = 2
    runs_rules = True
    is_reference = False

    def __init__(self, settings: Settings) -> None:
        self.xp: Any = importlib.import_module(self.name)
        self.settings = settings

    def tensor(self, array: Any, requires_grad: bool = False) -> Any:
        return self.xp.tensor(array, requires_grad=requires_grad)

    def borrowed(self, array: Any, requires_grad: bool = False) -> Any:
        """A tensor that may be on the memory of `array`."""
        return self.tensor(array, requires_grad)

    def is_the_reference(self, rule: Rule) -> bool:
        """Whether it would run the very code that it is compared with."""
        return False

    def begin(self) -> None:
        """Called before each case."""

    def array(self, tensor: Any) -> Any:
        return tensor.to("cpu").numpy(force=True)

    def explained(self, error: Exception) -> Exception:
        """`error`, or `Unsupported` if it is a refusal that the device documents."""
        return error

    def dtype(self, tensor: Any) -> np.dtype[Any]:
        return DTYPES[str(tensor.dtype).rpartition(".")[2]]

    def requires_grad(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad)

    def gradients(self, outputs: Any, inputs: Any, weights: Any, graph: bool) -> Sequence[Any]:
        options = {"retain_graph": True, "create_graph": graph, "allow_unused": True}
        return list(self.xp.autograd.grad(outputs, inputs, weights, **options))

    def permuted(self, tensor: Any, axes: list[int]) -> Any:
        return tensor.permute(axes)

    def symbol(self, symbol: Symbol) -> Any:
        return symbol.name

    def seed(self, seed: int) -> None:
        self.xp.manual_seed(seed)

    def autocast(self) -> Any:
        return self.xp.autocast(self.xp.device(self.settings.device).type, dtype=self.xp.float16)

    def staged(self, program: Callable[..., Any]) -> Callable[..., Any]:
        return program

    def function(self, rule: Rule) -> Callable[..., Any]:
        return rule.function

    def call(self, rule: Rule, case: Case, bound: inspect.BoundArguments) -> Any:
        """The result of the call, which `case` and `bound` both describe with real tensors."""
        return _applied(self.function(rule), self.xp, rule.is_in_place, bound.args, bound.kwargs)


def _applied(function: Any, xp: Any, is_in_place: bool, args: Any, kwargs: Any) -> Any:
    if not is_in_place:
        return function(xp, *args, **kwargs)
    first, *rest = args
    result = function(xp, first.clone(), *rest, **kwargs)
    fits = isinstance(result, xp.Tensor) and result.shape == first.shape
    return first.copy_(result) if fits and result.dtype == first.dtype else result


class Torch(Framework):
    """Eager PyTorch, as the reference."""

    name = "torch"
    is_reference = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.device = settings.reference_device if self.is_reference else settings.device
        self.xp.backends.opt_einsum.enabled = False  # where it is installed, it fails on 0 sizes
        try:
            self.xp.ones(1, device=self.device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            option = "--reference-device" if self.is_reference else "--device"
            reason = str(error).partition("\n")[0][:200]
            raise Refusal(f"{option} {self.device}: PyTorch cannot use it: {reason}") from None

    def tensor(self, array: Any, requires_grad: bool = False) -> Any:
        return self.borrowed(array.copy(), requires_grad)

    def borrowed(self, array: Any, requires_grad: bool = False) -> Any:
        dtype = getattr(self.xp, array.dtype.name)
        if not array.size:  # NumPy's strides for these confuse some of PyTorch's kernels
            tensor = self.xp.empty(array.shape, dtype=dtype)
        else:
            bits = array.view(f"i{array.itemsize}") if array.dtype.isbuiltin != 1 else array
            tensor = self.xp.from_numpy(bits).view(dtype)
        return tensor.to(self.device).requires_grad_(requires_grad)

    def array(self, tensor: Any) -> Any:
        dtype = self.dtype(tensor)
        if dtype.isbuiltin == 1:
            return tensor.numpy(force=True)
        bits = tensor.detach().resolve_neg().view(getattr(self.xp, f"int{8 * dtype.itemsize}"))
        return bits.numpy(force=True).view(dtype)

    def explained(self, error: Exception) -> Exception:
        is_refusal = isinstance(error, TypeError) and "MPS" in str(error)  # it has no float64
        return Unsupported(str(error)) if is_refusal else error

    def function(self, rule: Rule) -> Callable[..., Any]:
        return rule.reference or rule.function

    def placed(self) -> Any:
        """A context in which a rule's own tensors are made on the device."""
        return nullcontext() if self.device == "cpu" else self.xp.device(self.device)

    def call(self, rule: Rule, case: Case, bound: inspect.BoundArguments) -> Any:
        with self.placed():
            return super().call(rule, case, bound)


class TorchTarget(Torch):
    is_reference = False

    def function(self, rule: Rule) -> Callable[..., Any]:
        # A built-in rule has a `reference` where its own function is for Oarlock alone.
        return super().function(rule) if rule.is_built_in else rule.function

    def is_the_reference(self, rule: Rule) -> bool:
        given = self.settings
        return (
            given.device == given.reference_device
            and not (given.compile or given.amp or given.stable or given.target_only)
            and self.function(rule) is super().function(rule)
        )


class Inductor(TorchTarget):
    """PyTorch under `torch.compile`, as one graph, so that no part of a call runs eagerly."""

    orders = 1  # it refuses a second backward pass

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.dynamo: Any = importlib.import_module("torch._dynamo")
        self.aot: Any = importlib.import_module("torch._functorch.config")
        self.compiled = self.xp.compile(_applied, fullgraph=True, dynamic=False)

    def begin(self) -> None:
        self.xp.compiler.reset()

    def gradients(self, outputs: Any, inputs: Any, weights: Any, graph: bool) -> Sequence[Any]:
        # The compiled backward pass reuses what the forward pass saved, so it cannot be retained.
        return list(self.xp.autograd.grad(outputs, inputs, weights, allow_unused=True))

    def call(self, rule: Rule, case: Case, bound: inspect.BoundArguments) -> Any:
        arguments = self.function(rule), self.xp, rule.is_in_place, bound.args, bound.kwargs
        untraced = self.dynamo.exc.Unsupported, self.dynamo.exc.UserError
        options = dict.fromkeys(
            ("capture_scalar_outputs", "capture_dynamic_output_shape_ops"), True
        )
        try:
            with (
                self.placed(),
                self.dynamo.config.patch({**options, "recompile_limit": 64}),
                # That cache's key leaves out a custom operator's backward pass, which may be new.
                self.aot.patch(enable_autograd_cache=False),
            ):
                return self.compiled(*arguments)
        except untraced as error:
            super().call(rule, case, bound)  # an invalid call raises its own error here
            reason = str(error).strip().partition("\n")[0]
            raise Unsupported(f"Dynamo cannot trace the rule as one graph: {reason}") from None


class Shapes(Torch):
    """The reference on tensors without memory, which tells how large its results would be."""

    def tensor(self, array: Any, requires_grad: bool = False) -> Any:
        return self.xp.empty(array.shape, dtype=getattr(self.xp, array.dtype.name), device="meta")

    borrowed = tensor

    def array(self, tensor: Any) -> Any:
        return np.broadcast_to(np.zeros((), self.dtype(tensor)), tensor.shape)

    def placed(self) -> Any:
        return self.xp.device("meta")


class _OnDevice:
    """A module whose functions make their tensors on one device."""

    def __init__(self, module: ModuleType, device: str) -> None:
        self._module, self._device = module, device

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if isinstance(found, ModuleType):
            found = _OnDevice(found, self._device)
        elif inspect.isfunction(found) and "device" in inspect.signature(found).parameters:
            found = partial(found, device=self._device)
        setattr(self, name, found)
        return found


class Oarlock(Framework):
    name = "oarlock"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.xp = _OnDevice(self.xp, settings.device)
        try:
            self.xp.zeros(1)
        except (ValueError, RuntimeError, ImportError) as error:
            raise Refusal(f"--device {settings.device}: {error}") from None

    def _lacks(self, dtype: str) -> bool:
        try:
            self.tensor(np.zeros(1, DTYPES[dtype]))
        except TypeError:
            return True
        return False

    def explained(self, error: Exception) -> Exception:
        named = DTYPES.keys() & re.findall(r"\w+", str(error))
        is_refusal = isinstance(error, TypeError) and any(map(self._lacks, named))
        return Unsupported(str(error)) if is_refusal else error

    def staged(self, program: Callable[..., Any]) -> Callable[..., Any]:
        return self.xp.compile(program) if self.settings.compile else program


class Paddle(Framework):
    """Runs the API that the line names, and not its rule."""

    name = "paddle"
    orders = 1
    runs_rules = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.compile:
            raise Refusal("--compile is for the targets oarlock and torch")
        try:
            self.place = self.xp.set_device(settings.device.replace("cuda", "gpu"))
        except (ValueError, AssertionError, OSError) as error:
            raise Refusal(f"this Paddle has no device {settings.device!r}: {error}") from None
        if settings.amp:
            with self.autocast():
                product = self.xp.matmul(self.xp.ones([2, 2]), self.xp.ones([2, 2]))
            if product.dtype == self.xp.float32:
                raise Refusal(f"this Paddle ignores auto_cast on {settings.device}: drop --amp")

    def tensor(self, array: Any, requires_grad: bool = False) -> Any:
        if array.dtype.isbuiltin == 1:
            tensor = self.xp.to_tensor(array)
        elif array.dtype.name == "bfloat16":
            tensor = self.xp.to_tensor(array.view(np.uint16))  # Paddle's stand-in for it
        else:
            tensor = self.xp.to_tensor(array.astype(np.float32)).astype(array.dtype.name)
        tensor.stop_gradient = not requires_grad
        return tensor

    def array(self, tensor: Any) -> Any:
        if not tensor._is_dense_tensor_hold_allocation():
            return Uninitialized()
        if 0 in tensor.shape:
            return np.empty(tensor.shape, self.dtype(tensor))
        if math.prod(tensor.shape) > CHUNK and tensor.is_contiguous():
            with suppress(BufferError, RuntimeError):  # a dtype or a device that NumPy lacks
                return np.from_dlpack(tensor.detach())
        return tensor.numpy().view(self.dtype(tensor))

    def requires_grad(self, tensor: Any) -> bool:
        return not tensor.stop_gradient and tensor.is_dense()

    def gradients(self, outputs: Any, inputs: Any, weights: Any, graph: bool) -> Sequence[Any]:
        # Paddle refuses a tensor that is named twice, as the result of a write in place is.
        merged: dict[int, tuple[Any, Any]] = {}
        for output, weight in zip(outputs, weights):
            earlier = merged.get(id(output))
            merged[id(output)] = output, weight if earlier is None else earlier[1] + weight
        self.xp.autograd.backward(*map(list, zip(*merged.values())))
        return [tensor.grad for tensor in inputs]

    def permuted(self, tensor: Any, axes: list[int]) -> Any:
        return tensor.transpose(axes)

    def symbol(self, symbol: Symbol) -> Any:
        if symbol.kind == "Place":
            return self.place
        if symbol.kind != "type":
            return getattr(self.xp, symbol.name)
        is_builtin = symbol.text in ("bool", "int", "float", "complex")
        return getattr(builtins, symbol.text) if is_builtin else DTYPES[symbol.name].type

    def seed(self, seed: int) -> None:
        self.xp.seed(seed)

    def autocast(self) -> Any:
        return self.xp.amp.auto_cast()

    def call(self, rule: Rule, case: Case, bound: inspect.BoundArguments) -> Any:
        api = attrgetter(case.api.removeprefix("paddle."))(self.xp)
        return api(*case.args, **case.kwargs) if callable(api) else api.__get__(*case.args)


@cache
def framework(name: str, settings: Settings) -> Framework:
    """The target of that name, or the "reference"."""
    torch = Inductor if settings.compile else TorchTarget
    kinds = {"reference": Torch, "torch": torch, "oarlock": Oarlock, "paddle": Paddle}
    try:
        return kinds[name](settings)
    except ModuleNotFoundError as error:
        extra = "paddle" if name == "paddle" else "verify"
        raise Refusal(f"{error}: pip install 'oarlock[{extra}]'") from None
