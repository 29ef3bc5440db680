"""Picks the device that an operator runs on, from its arguments."""

from collections.abc import Callable, Iterator
from typing import Any

from oarlock.ir.dispatch import Wrapped, changed, context
from oarlock.ops.dispatch.devices import check_holds, usable
from oarlock.primitives.movement import transferred
from oarlock.tensor import Tensor, wrap

_FETCHING = {"copy_", "getitem", "setitem"}  # these bring any operand to their first one's device


def _tensors(things: Any) -> Iterator[Tensor]:
    for thing in things:
        if isinstance(thing, Tensor):
            yield thing
        elif isinstance(thing, list | tuple):
            yield from (x for x in thing if isinstance(x, Tensor))


def call_on_device(
    title: str, apply: Callable[[Any, Any], Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """`apply(args, kwargs)`. As in PyTorch, 0-d tensors on the CPU may join those on a GPU."""
    if (named := kwargs.get("device")) is not None:
        place = usable(named)
    elif context.device != "cpu":  # inside another operator
        return apply(args, kwargs)
    else:
        values = [x.value for x in _tensors((*args, *kwargs.values()))]
        place = next((x.device for x in values if x.device != "cpu"), "cpu")
        if place == "cpu":
            return apply(args, kwargs)
        if title in _FETCHING or title.endswith("_"):
            place = values[0].device
        strays = [x.device for x in values if x.device != place and (x.shape or x.device != "cpu")]
        if strays and title not in _FETCHING:
            raise RuntimeError(
                f"the tensors are on two devices, {place} and {strays[0]}; move some with "
                f".to({place!r})"
            )

    def brought(x: Any) -> Any:
        """Primitives fetch plain values themselves, but a derivative must find its way back."""
        if type(x) in (list, tuple):
            return type(x)(map(brought, x)) if any(True for _ in _tensors(x)) else x
        if not isinstance(x, Tensor) or (value := x.value).device == place:
            return x
        if named is not None and (value.shape or title in ("asarray", "astype", "tensor")):
            return x
        moves = isinstance(value, Wrapped) or value.device != "cpu"
        return wrap(transferred(value, place)) if moves else x

    with changed(device=place):
        keywords = {key: x if key == "out" else brought(x) for key, x in kwargs.items()}
        result = apply(tuple(map(brought, args)), keywords)
    if context.device == "cpu":  # an operator may use other dtypes inside
        for x in _tensors([result]):
            check_holds(x.value.device, x.dtype)
    return result
