"""PyTorch's CUDA tensors in `oarlock.torch.compile`. The cases need a process of their own."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.backends.cuda import stand_in


def test_pytorchs_cuda_tensors(cuda):
    poses = cuda.cupy is stand_in.cupy
    if poses and torch.version.cuda:
        pytest.skip("only a build of PyTorch for the CPU can pose, and there is no GPU")
    if not poses and not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    runner, cases = "tests.backends.cuda.posing" if poses else "pytest", "pytorch_cases.py"
    command = [sys.executable, "-m", runner, "-q", str(Path(__file__).with_name(cases))]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert done.returncode == 0, done.stdout + done.stderr
