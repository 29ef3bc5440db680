"""PyTorch, Oarlock and Paddle behind one interface: tensors in, a call, gradients, arrays out."""

import builtins
import importlib
import inspect
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import attrgetter
from types import ModuleType
from typing import Any

import numpy as np

from oarlock.verify.case import DTYPES, Case, Symbol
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

    def __init__(self, settings: Settings) -> None:
        self.xp: Any = importlib.import_module(self.name)
        self.settings = settings

    def tensor(self, array: Any, requires_grad: bool = False) -> Any:
        return self.xp.tensor(array, requires_grad=requires_grad)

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
        if not rule.is_in_place:
            return self.function(rule)(self.xp, *bound.args, **bound.kwargs)
        first, *rest = bound.args
        result = self.function(rule)(self.xp, first.clone(), *rest, **bound.kwargs)
        fits = isinstance(result, self.xp.Tensor) and result.shape == first.shape
        return first.copy_(result) if fits and result.dtype == first.dtype else result


class Torch(Framework):
    name = "torch"

    def tensor(self, array: Any, requires_grad: bool = False) -> Any:
        dtype = getattr(self.xp, array.dtype.name)
        if not array.size:  # NumPy's strides for these confuse some of PyTorch's kernels
            return self.xp.empty(array.shape, dtype=dtype, requires_grad=requires_grad)
        bits = array.view(f"i{array.itemsize}") if array.dtype.isbuiltin != 1 else array
        return self.xp.from_numpy(bits.copy()).view(dtype).requires_grad_(requires_grad)

    def array(self, tensor: Any) -> Any:
        dtype = self.dtype(tensor)
        if dtype.isbuiltin == 1:
            return tensor.numpy(force=True)
        return tensor.detach().float().numpy().astype(dtype)

    def function(self, rule: Rule) -> Callable[..., Any]:
        return rule.reference or rule.function


class Shapes(Torch):
    """The reference on tensors without memory, which tells how large its results would be."""

    def tensor(self, array: Any, requires_grad: bool = False) -> Any:
        return self.xp.empty(array.shape, dtype=getattr(self.xp, array.dtype.name), device="meta")

    def array(self, tensor: Any) -> Any:
        return np.broadcast_to(False, tensor.shape)

    def call(self, rule: Rule, case: Case, bound: inspect.BoundArguments) -> Any:
        with self.xp.device("meta"):
            return super().call(rule, case, bound)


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
            raise Refusal("--compile is for the target oarlock")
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
        else:
            tensor = self.xp.to_tensor(array.astype(np.float32)).astype(array.dtype.name)
        tensor.stop_gradient = not requires_grad
        return tensor

    def array(self, tensor: Any) -> Any:
        if not tensor._is_dense_tensor_hold_allocation():
            return Uninitialized()
        if 0 in tensor.shape:
            return np.empty(tensor.shape, self.dtype(tensor))
        return tensor.numpy().view(self.dtype(tensor))

    def requires_grad(self, tensor: Any) -> bool:
        return not tensor.stop_gradient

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
        api = attrgetter(rule.api.removeprefix("paddle."))(self.xp)
        return api(*case.args, **case.kwargs) if callable(api) else api.__get__(*case.args)


@cache
def framework(name: str, settings: Settings) -> Framework:
    try:
        return {"torch": Torch, "oarlock": Oarlock, "paddle": Paddle}[name](settings)
    except ModuleNotFoundError as error:
        extra = "paddle" if name == "paddle" else "verify"
        raise Refusal(f"{error}: pip install 'oarlock[{extra}]'") from None
