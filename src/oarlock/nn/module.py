"""`Module`: a function with parameters, buffers and submodules."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any, NamedTuple, Self

from oarlock.autodiff.gradients import detach, requires_grad_
from oarlock.autograd.grad_mode import no_grad
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.nn.hooks import Hook, Moment, call_with_hooks
from oarlock.nn.parameter import Buffer, Parameter
from oarlock.ops.conversion import destination
from oarlock.tensor import Tensor
from oarlock.tensor.writes import rebind
from oarlock.tracebacks import hide_frames


class Role(Enum):
    PARAMETER = "parameter"
    BUFFER = "buffer"
    UNSAVED_BUFFER = "non-persistent buffer"
    MODULE = "submodule"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """The base of every model. Subclasses assign their parts in `__init__` and define `forward`.

    >>> class Scale(ol.nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = ol.nn.Parameter(ol.tensor(2.0))
    ...
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> float(Scale()(3)), list(Scale().state_dict())
    (6.0, ['factor'])
    """

    training: bool
    _roles: dict[str, Role]  # of the attributes that are parts, in the order of registration
    _call_hooks: list[Hook]

    def __init__(self) -> None:
        vars(self).update(training=True, _roles={}, _call_hooks=[])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if self._call_hooks:
                return call_with_hooks(self, self._call_hooks, args, kwargs)
            return self.forward(*args, **kwargs)
        except Exception:
            hide_frames()
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter | Module):
            _hold(self, name, value, Role.MODULE if isinstance(value, Module) else Role.PARAMETER)
        elif name in vars(self).get("_roles", ()):
            _hold(self, name, value, vars(self)["_roles"][name])
        elif isinstance(value, Buffer):
            _hold(self, name, value, Role.BUFFER if value.persistent else Role.UNSAVED_BUFFER)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._roles.pop(name, None)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        register(self, name, param, Role.PARAMETER)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keep a tensor that is not learned. `state_dict` has it if it is `persistent`."""
        register(self, name, tensor, Role.BUFFER if persistent else Role.UNSAVED_BUFFER)

    def add_module(self, name: str, module: Module | None) -> None:
        register(self, name, module, Role.MODULE)

    register_module = add_module

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args)` before `forward`. What it returns replaces the arguments."""
        return Hook(self._call_hooks, Moment.BEFORE_FORWARD, hook, with_kwargs).install(prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args, output)` after `forward`. It may return another output."""
        return Hook(self._call_hooks, Moment.AFTER_FORWARD, hook, with_kwargs).install(prepend)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> Hook:
        """Call `hook(module, grad_output)`, which may return other gradients of the outputs."""
        return Hook(self._call_hooks, Moment.BEFORE_BACKWARD, hook).install(prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> Hook:
        """Call `hook(module, grad_input, grad_output)`, which may return another `grad_input`."""
        return Hook(self._call_hooks, Moment.AFTER_BACKWARD, hook).install(prepend)

    def _parts(self, *roles: Role) -> dict[str, Any]:
        held = vars(self)
        return {k: held[k] for k, r in self._roles.items() if r in roles and held[k] is not None}

    def get_submodule(self, target: str) -> Module:
        """The submodule at a dotted path."""
        module = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Module):
                raise AttributeError(f"{name} in {target} is not a module")
        return module

    def set_submodule(self, target: str, module: Module) -> None:
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def _tensor_at(self, target: str, *roles: Role) -> Any:
        path, _, name = target.rpartition(".")
        if name not in (parts := self.get_submodule(path)._parts(*roles)):
            raise AttributeError(f"{target} is not a {roles[0].value}")
        return parts[name]

    def get_parameter(self, target: str) -> Parameter:
        return self._tensor_at(target, Role.PARAMETER)  # type: ignore[no-any-return]

    def get_buffer(self, target: str) -> Tensor:
        return self._tensor_at(target, Role.BUFFER, Role.UNSAVED_BUFFER)  # type: ignore[no-any-return]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct(iter(self._parts(Role.MODULE).items()))

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, with their dotted paths."""
        seen = set()
        pending = [(prefix, self)]
        while pending:
            path, module = pending.pop()
            if not (remove_duplicate and id(module) in seen):
                seen.add(id(module))
                yield path, module
                children = reversed(module._parts(Role.MODULE).items())
                pending += [(_joined(path, name), child) for name, child in children]

    def _tensors(
        self, roles: tuple[Role, ...], prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        found = (
            (_joined(path, name), x)
            for path, module in (modules if recurse else [(prefix, self)])
            for role in roles
            for name, x in module._parts(role).items()
        )
        return _distinct(found) if remove_duplicate else found

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._tensors((Role.PARAMETER,), prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._tensors((Role.BUFFER, Role.UNSAVED_BUFFER), prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (x for _, x in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (x for _, x in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every submodule, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be a bool, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for x in self.parameters():
            requires_grad_(x, requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for x in self.parameters():
            x.grad = None if set_to_none or x.grad is None else detach(x.grad).zero_()

    @no_grad
    def to(
        self,
        *targets: Any,
        dtype: DType | None = None,
        device: str | None = None,
        non_blocking: bool = False,
        copy: bool = False,
    ) -> Self:
        """Move the parameters, gradients and buffers in place, and convert the floating ones.

        The parameters stay the same objects. Complex ones change only to another complex dtype.
        After an error, none has changed. `non_blocking` and `copy` do nothing.
        """
        dtype, device = destination(targets, dtype, device)
        if dtype is not None and dtype not in dtypes.INEXACT:
            raise TypeError(f"a module's dtype is floating or complex, not {dtype}")
        convertible = dtypes.INEXACT if dtype in dtypes.COMPLEX else dtypes.FLOATING
        changes = []
        for name, x in (*self.named_parameters(), *self.named_buffers()):
            try:
                data = x.to(dtype=dtype if x.dtype in convertible else None, device=device)
            except TypeError as error:
                raise TypeError(f"{type(self).__name__}.{name}: {error}") from None
            if (data.dtype, data.device) != (x.dtype, x.device):
                changes.append((x, data, None if x.grad is None else x.grad.to(data)))
        for x, data, grad in changes:
            rebind(x, data)
            x.grad = grad
        return self

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: str | int | None = None) -> Self:
        return self.to(device if isinstance(device, str) else f"cuda:{device or 0}")

    def _saved(self) -> dict[str, Tensor]:
        return dict(self._tensors((Role.PARAMETER, Role.BUFFER), "", True, False))

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """The parameters and persistent buffers by dotted name, detached but not copied."""
        return {prefix + k: x if keep_vars else detach(x) for k, x in self._saved().items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Tensor], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy values into the parameters and buffers. After an error, none has changed."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(
                f"load_state_dict: expected a mapping, not {type(state_dict).__name__}; "
                "pass module.state_dict() or ol.load(path)"
            )
        own = self._saved()
        keys = IncompatibleKeys(
            [name for name in own if name not in state_dict],
            [name for name in state_dict if name not in own],
        )
        shared = {name: state_dict[name] for name in own if name in state_dict}
        problems = [
            f"{kind} keys {names}"
            for kind, names in zip(("missing", "unexpected"), keys)
            if names and strict
        ]
        for name, x in shared.items():
            if not isinstance(x, Tensor):
                problems.append(f"{name} is a {type(x).__name__}, not a tensor")
            elif x.shape != own[name].shape:
                problems.append(f"{name} has shape {x.shape}, not {own[name].shape}")
        if problems:
            raise RuntimeError(f"cannot load into {type(self).__name__}: {'; '.join(problems)}")
        with no_grad():
            # A source may be the memory of another destination, as when two layers are swapped.
            for name, x in [(name, x.clone()) for name, x in shared.items()]:
                own[name].copy_(x)
        return keys

    def extra_repr(self) -> str:
        """What `repr` shows between the brackets, before any submodules."""
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        children = [f"({name}): {child!r}" for name, child in self._parts(Role.MODULE).items()]
        body = "\n".join(lines + children)
        if children or len(lines) > 1:
            body = f"\n{textwrap.indent(body, '  ')}\n"
        return f"{type(self).__name__}({body})"


def _hold(module: Module, name: str, value: Any, role: Role) -> None:
    held = vars(module)
    if "_roles" not in held:
        raise AttributeError(f"call super().__init__() before assigning the {role.value} {name}")
    kind = {Role.PARAMETER: Parameter, Role.MODULE: Module}.get(role, Tensor)
    if value is not None and not isinstance(value, kind):
        given = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise TypeError(f"the {role.value} {name} must be a {kind.__name__} or None, not {given}")
    if callable(getattr(type(module), name, None)):
        raise KeyError(f"the {role.value} {name} would hide the method of that name")
    held["_roles"][name], held[name] = role, value


def register(module: Module, name: str, value: Any, role: Role) -> None:
    if not name or "." in name:
        raise KeyError(f"a {role.value} needs a name with no dot, not {name!r}")
    if name in vars(module) and name not in vars(module).get("_roles", ()):
        raise KeyError(f"the attribute {name} already exists")
    _hold(module, name, value, role)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(pairs: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The first name of each object."""
    seen = set()
    for name, item in pairs:
        if id(item) not in seen:
            seen.add(id(item))
            yield name, item
