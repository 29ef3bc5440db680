"""The devices that tensors can live on."""

from typing import Any, Self

__all__ = ["device", "get_default_device"]


class device(str):
    """A device, which equals its name. Only "cpu" exists.

    >>> ol.zeros(2).device == ol.device("cpu") == "cpu"
    True
    """

    __slots__ = ()
    index: Any = None  # PyTorch's number among devices of one type, in place of `str.index`

    def __new__(cls, type: str, index: int | None = None) -> Self:
        if not isinstance(type, str):
            raise TypeError(f"a device is named by a string such as 'cpu', not by {type!r}")
        name = str(type) if index is None else f"{type}:{index}"
        if name not in ("cpu", "cpu:0"):
            raise ValueError(f"there is no device {name!r}; the only one is 'cpu'")
        return super().__new__(cls, "cpu")

    @property
    def type(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"device('{self}')"


CPU = device("cpu")


def get_default_device() -> device:
    """Where new tensors are made."""
    return CPU


def check_device(name: Any) -> None:
    """Refuse a `device=` argument that is neither None nor a device that exists."""
    if name is not None:
        device(name)
