"""TorchScript's operators on lists and dicts, whose items may be symbols or traced tensors."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from oarlock.torch.script.values import INTS, concrete


def equal(a: Any, b: Any) -> bool:
    """Python's `==` on containers skips items that are the same object; TorchScript's does not."""
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(equal, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(equal(item, b[key]) for key, item in a.items())
    return bool(a == b)


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    def rule(container: Any, *args: Any) -> Any:
        function(container, *args)
        return container

    return rule


def _index(items: list[Any], wanted: Any) -> int:
    for position, item in enumerate(items):
        if equal(item, wanted):
            return position
    raise ValueError("the item is not in list")


def _slice(items: list[Any], start: Any, end: Any, step: Any) -> list[Any]:
    return items[concrete(start) : concrete(end) : concrete(step)]


def _repeat(a: Any, b: Any) -> Any:
    return a * int(b) if isinstance(a, list) else int(a) * b


def _extreme(of_ints: Callable[[Any, Any], Any], of_others: Any) -> Callable[..., Any]:
    def rule(items: list[Any], *other: list[Any]) -> Any:
        if not other and items and all(isinstance(item, INTS) for item in items):
            return functools.reduce(of_ints, items)
        return of_others(items, *other)

    return rule


def _sum(items: list[Any], start: Any = 0) -> Any:
    return functools.reduce(operator.add, items, start)


def _sort(items: list[Any], reverse: Any = False) -> None:
    items.sort(reverse=bool(reverse))


def _with_default(sizes: list[Any], defaults: list[Any]) -> list[Any]:
    if len(defaults) <= len(sizes):
        raise ValueError(f"Input dimension should be at least {len(sizes) + 1}")
    return list(sizes)


LIST_RULES: dict[str, Callable[..., Any]] = {
    "aten::len": len,
    "aten::__getitem__": lambda items, i: items[int(i)],
    "aten::select": lambda items, i: items[int(i)],
    "aten::slice": _slice,
    "aten::_set_item": _in_place(lambda items, i, item: items.__setitem__(int(i), item)),
    "aten::Delete": lambda items, i: items.__delitem__(int(i)),
    "aten::append": _in_place(list.append),
    "aten::extend": list.extend,
    "aten::insert": lambda items, i, item: items.insert(int(i), item),
    "aten::pop": lambda items, i: items.pop(int(i)),
    "aten::remove": lambda items, item: items.__delitem__(_index(items, item)),
    "aten::clear": list.clear,
    "aten::reverse": list.reverse,
    "aten::sort": _sort,
    "aten::sorted": sorted,
    "aten::copy": list,
    "aten::list": list,
    "aten::Size": list,
    "aten::add": operator.add,
    "aten::add_": operator.iadd,
    "aten::mul": _repeat,
    "aten::mul_": lambda items, n: items.__imul__(int(n)),
    "aten::eq": equal,
    "aten::ne": lambda a, b: not equal(a, b),
    "aten::__contains__": lambda items, wanted: any(equal(item, wanted) for item in items),
    "aten::count": lambda items, wanted: sum(equal(item, wanted) for item in items),
    "aten::index": _index,
    "aten::sum": _sum,
    "aten::sum.float": lambda items: _sum(items, 0.0),
    "aten::sum.bool": lambda items: _sum(concrete(items)),
    "aten::any": any,
    "aten::all": all,
    "prim::min": _extreme(torch.sym_min, min),
    "prim::max": _extreme(torch.sym_max, max),
    "aten::dict": lambda pairs: {concrete(key): item for key, item in pairs},
    "aten::list_with_default": _with_default,
    "aten::_infer_size": lambda a, b: list(torch.broadcast_shapes(a, b)),
    "aten::broadcast_shapes": lambda a, b: list(torch.broadcast_shapes(a, b)),
}


def _keyed(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda table, key, *rest: function(table, concrete(key), *rest)


def _pop_first(table: dict[Any, Any]) -> tuple[Any, Any]:
    if not table:
        raise KeyError("popitem(): dictionary is empty")
    key = next(iter(table))
    return key, table.pop(key)


DICT_RULES: dict[str, Callable[..., Any]] = {
    "aten::len": len,
    "aten::__getitem__": _keyed(operator.getitem),
    "aten::_set_item": _keyed(operator.setitem),
    "aten::Delete": _keyed(operator.delitem),
    "aten::__contains__": _keyed(operator.contains),
    "aten::get": _keyed(dict.get),
    "aten::setdefault": _keyed(dict.setdefault),
    "aten::pop": _keyed(dict.pop),
    "aten::popitem": _pop_first,
    "aten::update": dict.update,
    "aten::clear": dict.clear,
    "aten::copy": dict,
    "aten::dict": dict,
    "aten::keys": list,
    "aten::values": lambda table: list(table.values()),
    "aten::items": lambda table: list(table.items()),
    "aten::eq": equal,
    "aten::ne": lambda a, b: not equal(a, b),
}
