"""Opens each GPU when it is first used."""

import importlib
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oarlock.backends.gpu.driver import Driver

DRIVERS = {"cuda": "CUDA", "webgpu": "WebGPU"}

opened: dict[str, "Driver"] = {}
_opening = threading.Lock()


def driver_of(device: str) -> "Driver":
    """Raises an error that says what to install if the device is not there.

    Further GPUs of a kind, which only PyTorch's tensors are on, have names such as "cuda:1".
    """
    if device not in opened:
        with _opening:
            if device not in opened:
                importlib.import_module("oarlock.backends.gpu.eager")  # it can read device arrays
                kind, *number = device.split(":")
                module = importlib.import_module(f"oarlock.backends.{kind}.driver")
                opened[device] = getattr(module, DRIVERS[kind])(*map(int, number))
    return opened[device]
