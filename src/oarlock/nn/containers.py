"""Modules that hold a sequence of modules."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from oarlock.nn.module import Module, Role, register


class _Sequence(Module):
    def __len__(self) -> int:
        return len(self._parts(Role.MODULE))

    def __iter__(self) -> Iterator[Module]:
        return iter(self._parts(Role.MODULE).values())

    def __setitem__(self, index: int, module: Module) -> None:
        setattr(self, list(self._parts(Role.MODULE))[index], module)

    def append(self, module: Module) -> Self:
        """Add a module at the end, named by its position."""
        position = len(self)
        while str(position) in vars(self):  # a slice keeps the names that its layers had
            position += 1
        self.add_module(str(position), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.append(module)
        return self


class Sequential(_Sequence):
    """Feeds each module's output to the next. Takes modules, or one mapping that names them.

    >>> ol.nn.Sequential(ol.nn.Linear(3, 8), ol.nn.SiLU())
    Sequential(
      (0): Linear(in_features=3, out_features=8, bias=True)
      (1): SiLU()
    )
    """

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        named = modules[0] if len(modules) == 1 else None
        for name, module in named.items() if isinstance(named, Mapping) else enumerate(modules):
            register(self, str(name), module, Role.MODULE)

    def __getitem__(self, index: int | slice) -> Any:
        items = list(self._parts(Role.MODULE).items())
        return Sequential(dict(items[index])) if isinstance(index, slice) else items[index][1]

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Sequence):
    """A list whose modules count as submodules, unlike those in a Python list."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        for position, module in enumerate(modules or ()):
            register(self, str(position), module, Role.MODULE)

    def __getitem__(self, index: int | slice) -> Any:
        found = list(self)[index]
        return ModuleList(found) if isinstance(found, list) else found
