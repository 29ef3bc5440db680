"""The GPU that a trace's tensors are on, and how its programs run there.

They run as one of PyTorch's own operators would: on its current stream, with results and scratch
memory from its allocator, and with no wait. So that allocator's rules for lifetimes hold for us.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import torch

from oarlock.backends.gpu.devices import driver_of
from oarlock.ir.dtypes import DType
from oarlock.ir.origin import TraceError, user_line
from oarlock.torch.dtypes import THEIRS

_ON_CPU = nullcontext()


def name_of(device: torch.device) -> str:
    """Ours, for a device that has its index."""
    return f"cuda:{device.index}" if device.type == "cuda" and device.index else device.type


@cache
def device_named(name: str) -> torch.device:
    return torch.device("cuda:0" if name == "cuda" else name)


def memory_of(tensor: torch.Tensor) -> Any:
    """Of a contiguous tensor on a GPU, which it keeps."""
    driver: Any = driver_of(name_of(tensor.device))
    return driver.foreign(tensor.data_ptr(), tensor.nbytes, tensor)


def _allocated(device: torch.device, count: int, dtype: DType) -> Any:
    return memory_of(torch.empty(count, dtype=THEIRS[dtype], device=device))


class Placement:
    def __init__(self) -> None:
        self.gpu: torch.device | None = None

    def admit(self, device: torch.device, label: str) -> str:
        """Our name for the device of a tensor."""
        if device.type not in ("cpu", "cuda"):
            raise TraceError(
                f"{user_line()}: {label} is on {device}, and oarlock.torch serves only the CPU "
                "and CUDA"
            )
        if device.type == "cuda":
            if self.gpu not in (None, device):
                raise TraceError(
                    f"{user_line()}: {label} is on {device} and others are on {self.gpu}, but a "
                    "compiled function uses one GPU; compile each GPU's part by itself"
                )
            driver_of(name_of(device))
            self.gpu = device
        return name_of(device)

    def running(self) -> AbstractContextManager[None]:
        """The context for every use of a GPU's arrays."""
        if (gpu := self.gpu) is None:
            return _ON_CPU
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "a compiled function cannot be captured in a CUDA graph; call it outside"
            )
        driver: Any = driver_of(name_of(gpu))
        stream = torch._C._cuda_getCurrentRawStream(gpu.index)
        return driver.serving(stream, partial(_allocated, gpu))  # type: ignore[no-any-return]

    def generators(self) -> list[torch.Generator]:
        """Those that draws use by default."""
        own = [] if self.gpu is None else [torch.cuda.default_generators[self.gpu.index]]
        return [torch.default_generator, *own]
