"""Modules that hold a list or a dict of modules or of parameters."""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Self

from oarlock.nn.module import Module, Role, register
from oarlock.nn.parameter import Parameter
from oarlock.tensor import Tensor


class _Container(Module):
    _role: ClassVar[Role] = Role.MODULE

    def _items(self) -> dict[str, Any]:
        held = vars(self)
        return {name: held[name] for name, role in self._roles.items() if role is self._role}

    def _put(self, name: str, item: Any) -> None:
        if self._role is Role.PARAMETER and type(item) is Tensor:
            item = Parameter(item)
        register(self, name, item, self._role)

    def __len__(self) -> int:
        return len(self._items())

    def extra_repr(self) -> str:
        parameters = self._parts(Role.PARAMETER).items()
        return "\n".join(f"({name}): {x.dtype}{list(x.shape)}" for name, x in parameters)


class _List(_Container):
    def _refill(self, items: Iterable[Any]) -> None:
        """Hold these items alone, named by their positions."""
        for name in self._items():
            delattr(self, name)
        self.extend(items)

    def _like(self, items: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __getitem__(self, index: int | slice) -> Any:
        items = list(self._items().items())
        return self._like(dict(items[index])) if isinstance(index, slice) else items[index][1]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(list(self._items())[index], item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._refill(items)

    def __add__(self, other: Iterable[Any]) -> Any:
        return self._like({}).extend([*self, *other])

    def __iadd__(self, other: Iterable[Any]) -> Self:
        return self.extend(other)

    def append(self, item: Any, /) -> Self:
        return self.extend([item])

    def extend(self, items: Iterable[Any], /) -> Self:
        position = len(self)
        for item in list(items):
            while str(position) in vars(self):  # a slice keeps the names that its layers had
                position += 1
            self._put(str(position), item)
        return self

    def insert(self, index: int, item: Any, /) -> Self:
        *items, item = self.append(item)  # which refuses a wrong item before anything changes
        items.insert(index, item)
        self._refill(items)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        item = self[key]
        del self[key]
        return item


class Sequential(_List):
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
            self._put(str(name), module)

    def _like(self, items: dict[str, Any]) -> Any:
        return Sequential(items)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules count as submodules, unlike those in a Python list."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())

    def _like(self, items: dict[str, Any]) -> Any:
        return ModuleList(items.values())


class ParameterList(_List):
    """A list of parameters. A plain tensor that is put in it becomes one."""

    _role = Role.PARAMETER

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _like(self, items: dict[str, Any]) -> Any:
        # Not through `_put`: what `functional_call` has substituted must keep its derivatives.
        part = ParameterList([None] * len(items))  # type: ignore[list-item]
        vars(part).update(zip(part._items(), items.values()))
        return part


class _Dict(_Container):
    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __contains__(self, key: str) -> bool:
        return self._roles.get(key) is self._role

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return vars(self)[key]

    def __setitem__(self, key: str, item: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"a {type(self).__name__}'s key is a str, not {type(key).__name__}")
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> KeysView[str]:
        return self._items().keys()

    def values(self) -> ValuesView[Any]:
        return self._items().values()

    def items(self) -> ItemsView[str, Any]:
        return self._items().items()

    def pop(self, key: str) -> Any:
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        for key in self:
            del self[key]

    def update(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]], /) -> None:
        for key, item in dict(items).items():
            self[key] = item


class ModuleDict(_Dict):
    """A dict whose modules count as submodules."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(modules or ())


class ParameterDict(_Dict):
    """A dict of parameters. A plain tensor that is put in it becomes one."""

    _role = Role.PARAMETER

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        # PyTorch's order, which an optimizer's saved state depends on.
        self.update(sorted(parameters.items()) if type(parameters) is dict else parameters or ())

    def get(self, key: str, default: Any = None) -> Any:
        return self._items().get(key, default)
