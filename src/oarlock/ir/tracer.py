"""What tensors, operators and optimizers may ask of the trace that is running.

`compiler/capture/trace.py` answers for `ol.compile`, and `torch/trace.py` for PyTorch's code.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from oarlock.ir.symbolic import Size, SymFloat


class LayoutOracle(Protocol):
    """A stand-in has no memory, so a trace works these out, and guards its answers."""

    def reshape_is_view(self, x: Any, reshaped: Any) -> bool: ...

    def is_contiguous(self, x: Any, copy: Any = None) -> bool: ...

    def strides(self, x: Any) -> tuple[Size, ...]: ...


class Tracer(Protocol):
    decisions: tuple[int, int]  # how many choices sharding has made, and a checksum of them

    @property
    def layouts(self) -> LayoutOracle: ...

    def stand_in(self, tensor: Any) -> Any:
        """The tensor that takes this one's place. It becomes an input when it is first met."""

    def tensor_on(self, array: Any) -> Any:
        """An input on the memory of a NumPy array, or None if it must be a constant."""

    def node(self, value: Any) -> Any:
        """A raw value as a node of the graph."""

    def grad_of(self, tensor: Any) -> Any: ...

    def set_grad(self, tensor: Any, grad: Any) -> None: ...

    def note_write(self, base: Any) -> None: ...

    def note_backward(self, roots: Sequence[Any], targets: Sequence[Any] | None) -> None: ...

    def watch(self, thing: object) -> None:
        """Only this object will do, and only with the attributes or items that it has."""

    def live_number(self, label: str, read: Callable[[], float]) -> SymFloat:
        """A float that is read again at every call."""

    def applied(self, function: Callable[..., Any], *numbers: Any) -> Any:
        """A pure function of numbers, of which some may be symbolic."""
