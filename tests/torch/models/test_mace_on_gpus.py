"""MACE's training step as fused GPU kernels, against eager PyTorch on the CPU.

`make test-mace-gpu` runs it in a process where PyTorch has tensors on the stand-in.
"""

from dataclasses import replace

import numpy as np
import torch
from torch.utils._pytree import tree_map

import oarlock.torch
from benchmarks.models import build
from oarlock.backends.gpu.devices import driver_of
from oarlock.backends.gpu.eager import copied
from oarlock.compiler.runtime.program import Program
from oarlock.ir.calls import inlined
from oarlock.ir.dispatch import changed
from oarlock.ir.graph import Builder, Graph
from tests.torch.models import checks

pytestmark = checks.needs_water

# The full model's degrees and correlation, with few channels.
SIZES = {"small": True, "max_ell": 3, "correlation": 3}


class OnWebGPU:
    """A program of the CPU's, run on a device that PyTorch has no tensors for."""

    results = 0

    def __init__(self, graph):
        graph, builder = inlined(graph), Builder(graph.scope)
        new = {x: builder.input(x.shape, x.dtype, "webgpu") for x in graph.inputs}
        with changed(device="webgpu"):
            for x in graph.nodes():
                if x.primitive is not None:
                    new[x] = builder.add(x.primitive, [new[y] for y in x.operands], x.params)
                elif x not in new:
                    new[x] = builder.node(x.data)
        ends = ([new[x] for x in nodes] for nodes in (graph.inputs, graph.outputs))
        self._program = Program(Graph(graph.scope, *ends))

    def __call__(self, arrays, symbols):
        results = self._program([copied(x, "webgpu") for x in arrays], symbols)
        OnWebGPU.results += sum(x.device == "webgpu" for x in results)
        return [np.array(np.asarray(x)) for x in results]


def check(potential, moved):
    batches = potential.batches[:3]
    expected = [potential.train(batch) for batch in batches]
    oarlock.torch.compile(moved(potential.module))
    for batch, wanted in zip(batches, expected):
        found = potential.train({name: moved(x) for name, x in batch.items()})
        checks.assert_close(tree_map(torch.Tensor.cpu, found), wanted, "float32")
    assert oarlock.torch.stats(potential.module).traces == 2


def test_training_on_cuda_gives_eagers_results():
    check(build("mace", stress=True, **SIZES), lambda x: x.to("cuda:0"))


def test_training_on_webgpu_gives_eagers_results(monkeypatch):
    """Without the stress, whose determinant is left to PyTorch."""
    driver = driver_of("webgpu")
    monkeypatch.setattr(driver, "target", replace(driver.target, fuses_products=True))
    monkeypatch.setattr("oarlock.torch.stages.Program", OnWebGPU)
    check(build("mace", **SIZES), lambda x: x)
    assert OnWebGPU.results
