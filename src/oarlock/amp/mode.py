"""Switches autocast on and off, for one thread. `ops/dispatch/autocast.py` has its policy."""

import threading

from oarlock.ir import dtypes
from oarlock.ir.dispatch import changed, context
from oarlock.ir.dtypes import DType
from oarlock.ir.modes import Function, decorated
from oarlock.ops.dispatch.devices import device

__all__ = ["autocast", "get_autocast_dtype", "is_autocast_enabled"]


class _Enclosing(threading.local):
    """The modes to go back to. One `autocast` may be entered by several threads at once."""

    def __init__(self) -> None:
        self.modes: list[dict[str, DType] | None] = []


_enclosing = _Enclosing()


class autocast:
    """Run products in a half type, and softmax, norms and losses in float32.

    It holds for one device's tensors and one thread, in a `with` block or a decorated function.
    `dtype` defaults to that of the block around it, or else to bfloat16 on the CPU and float16 on a
    GPU. No cast is cached, so `cache_enabled` does nothing.

    >>> with ol.autocast("cpu"):
    ...     scores = ol.ones((1, 2)) @ ol.ones((2, 2))
    ...     print(scores.dtype, ol.softmax(scores, 1).dtype)
    bfloat16 float32
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._device = device(device_type).type
        self._enabled, self._dtype = bool(enabled), None
        if enabled and dtype is not None:
            given = dtypes.as_dtype(dtype)
            if given not in dtypes.HALF:
                raise TypeError(
                    f"autocast: dtype must be bfloat16 or float16, not {given}; "
                    "to switch it off, pass enabled=False"
                )
            self._dtype = dtypes.float16 if given == dtypes.float16 else dtypes.bfloat16

    def _mode(self) -> dict[str, DType] | None:
        mode = {name: x for name, x in (context.autocast or {}).items() if name != self._device}
        if self._enabled:
            inherited = get_autocast_dtype(self._device)
            mode[self._device] = inherited if self._dtype is None else self._dtype
        return mode or None

    def __enter__(self) -> "autocast":
        _enclosing.modes.append(context.autocast)
        context.autocast = self._mode()
        return self

    def __exit__(self, *error: object) -> None:
        context.autocast = _enclosing.modes.pop()

    def __call__(self, function: Function) -> Function:
        return decorated(function, lambda: changed(autocast=self._mode()))


def is_autocast_enabled(device_type: str | None = None) -> bool:
    """Whether autocast is on in this thread, for that device or else for any."""
    mode = context.autocast or {}
    return bool(mode) if device_type is None else device(device_type) in mode


def get_autocast_dtype(device_type: str) -> DType:
    """The dtype that autocast gives products in this thread. Where it is off, the default one."""
    name = device(device_type)
    return (context.autocast or {}).get(name, dtypes.bfloat16 if name == "cpu" else dtypes.float16)
