"""Runs pytest in a process where PyTorch's build for the CPU has tensors on two stand-in GPUs.

Their devices, dispatch and autograd threads are PyTorch's own. Its kernels for CUDA are played by
those for the CPU, on the same memory, and its streams are numbers.

python -m tests.backends.cuda.posing PYTEST_ARGUMENTS
"""

import ctypes
import importlib.metadata
import importlib.util
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.backends.cuda import emulator


def _hooks():
    """They must be loaded before PyTorch first asks whether it has CUDA."""
    folder = Path(importlib.util.find_spec("torch").origin).parent
    source = (
        emulator.HERE / "pytorch.cpp"
    ).read_text() + f"// {importlib.metadata.version('torch')}"
    links = f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib", "-ltorch_cpu", "-lc10"
    binary = emulator.library(source, "-std=c++20", f"-I{folder}/include", *links)
    hooks = emulator.load(binary, ctypes.RTLD_LOCAL)
    hooks.current_gpu.restype = ctypes.POINTER(ctypes.c_int8)
    hooks.current_stream.restype = ctypes.POINTER(ctypes.c_int64)
    return hooks


def _pose(hooks):
    import torch
    from torch.utils._pytree import tree_leaves, tree_map

    from oarlock.ops.interop import dlpack

    def relabelled(x, device):
        capsule = torch._C._to_dlpack(x.detach())
        dlpack._header(capsule).device = device
        return torch._C._from_dlpack(capsule)

    def kernel(op, *args, **kwargs):
        given, originals = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)], {}
        gpu = kwargs.get("device") or next(x.device for x in given if x.is_cuda)
        number = hooks.current_gpu()[0] if gpu.index is None else gpu.index

        def down(x):
            if torch.is_tensor(x):
                alias = relabelled(x, (1, 0)) if x.is_cuda else x
                originals[id(alias)] = x
                return alias
            return torch.device("cpu") if isinstance(x, torch.device) else x

        def up(x):
            if id(x) in originals:
                return originals[id(x)]
            return relabelled(x, (2, number)) if torch.is_tensor(x) else x

        args, kwargs = tree_map(down, (args, kwargs))
        return tree_map(up, op(*args, **kwargs))

    everything, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(kernel, "CUDA")
    # The first has a kernel for all devices, and C++ calls the others from beneath a mode.
    for op in (
        torch.ops.aten.copy_.default,
        torch.ops.aten.empty_strided.default,
        torch.ops.aten.empty.memory_format,
    ):
        aten.impl(op, partial(kernel, op), "CUDA")
    torch.cuda._lazy_init = lambda: None
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.current_device = lambda: hooks.current_gpu()[0]
    torch.cuda.default_generators = (torch.default_generator,) * 2
    torch._C._cuda_getCurrentRawStream = lambda gpu: hooks.current_stream(gpu)[0]
    return everything, aten


if __name__ == "__main__":
    kernels = _pose(_hooks())
    sys.exit(pytest.main(["--cuda-stand-in", *sys.argv[1:]]))
