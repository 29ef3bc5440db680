"""Opens the machine's GPU through `wgpu`, with no optional features."""

import ctypes
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

# Those of the specification's default limits that a compute kernel can meet.
_DEFAULT_LIMITS = {
    "max-bind-groups": 4,
    "max-buffer-size": 256 << 20,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-size-y": 256,
    "max-compute-workgroup-size-z": 64,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-workgroups-per-dimension": 65535,
    "max-dynamic-uniform-buffers-per-pipeline-layout": 8,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-uniform-buffer-binding-size": 64 << 10,
    "max-uniform-buffers-per-shader-stage": 12,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
}
_NO_WGPU = 'the device "webgpu" needs the package wgpu: pip install "oarlock[webgpu]"'
_NO_ADAPTER = (
    'the device "webgpu" found no adapter. Install your GPU\'s Vulkan driver; on Debian and Ubuntu,'
    " `apt install mesa-vulkan-drivers libvulkan1` has most, and one that runs on the CPU"
)
_FORKED = (
    'the device "webgpu" cannot be used in a process that was forked after it was opened;'
    ' start processes with multiprocessing.get_context("spawn")'
)

_opener: int | None = None


def refuse_if_forked() -> None:
    """The graphics driver's threads do not survive a fork, so a call would wait for ever."""
    if _opener not in (None, os.getpid()):
        raise RuntimeError(_FORKED)


def open_device() -> Any:
    global _opener
    refuse_if_forked()
    choice = os.environ.get("OARLOCK_WEBGPU_LIMITS") or "adapter"
    if choice not in ("adapter", "default"):
        raise ValueError(f'OARLOCK_WEBGPU_LIMITS must be "adapter" or "default", not {choice!r}')
    try:
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras
    except ImportError as error:
        raise ImportError(_NO_WGPU) from error
    _opener = os.getpid()
    with _without_display():
        with suppress(RuntimeError):  # the program has already started wgpu in its own way
            set_instance_extras(backends=["Primary"])  # OpenGL has too little for these kernels
        try:
            adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
        except RuntimeError as error:
            raise RuntimeError(_NO_ADAPTER) from error
    limits: dict[str, Any] = _DEFAULT_LIMITS if choice == "default" else {}
    device = adapter.request_device_sync(required_limits=limits)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(_never_release, weakref.ref(device)))
    return device


def _never_release(device: weakref.ref[Any]) -> None:
    """A forked child that closed the device as it ended would wait for the parent's threads."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(device()))


@contextmanager
def memory_errors() -> Iterator[None]:
    """wgpu reports most failures to allocate as invalid calls."""
    from wgpu import GPUError, GPUOutOfMemoryError

    try:
        yield
    except GPUError as error:
        if isinstance(error, GPUOutOfMemoryError) or "not enough memory" in str(error).lower():
            raise MemoryError(str(error)) from error
        raise


@contextmanager
def _without_display() -> Iterator[None]:
    """Outside a desktop, stop Mesa from asking Wayland which GPU has the screen: it complains."""
    is_needed = not {"XDG_RUNTIME_DIR", "NODEVICE_SELECT", "MESA_VK_DEVICE_SELECT"} & {*os.environ}
    if is_needed:
        os.environ["NODEVICE_SELECT"] = "1"
    try:
        yield
    finally:
        if is_needed:
            del os.environ["NODEVICE_SELECT"]
