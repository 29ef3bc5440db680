"""`export` for PyTorch's modules and functions."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oarlock.capture.arguments import Declared
from oarlock.capture.state import State
from oarlock.capture.variations import Variations
from oarlock.compiler.compiled import Compiled, Dynamic
from oarlock.exporting.examples import Example
from oarlock.exporting.recording import (
    Changes,
    Input,
    Probe,
    Recording,
    Sizes,
    Weight,
    outputs_of,
    refuse,
    refuse_grad,
    refuse_write,
)
from oarlock.exporting.tracing import Arguments, declared_for
from oarlock.ir.graph import Node, ancestors
from oarlock.ir.sizes.programs import symbols_in
from oarlock.torch.dtypes import OURS
from oarlock.torch.inputs import NOT_READ
from oarlock.torch.probes import mentioned
from oarlock.torch.specialization import overlap
from oarlock.torch.trace import Trace
from oarlock.tracebacks import hiding_frames


@hiding_frames
def export(
    model: Any,
    args: Arguments,
    folder: str | os.PathLike[str],
    *,
    dynamic: Dynamic = None,
    target: str = "host",
    threads: int | None = None,
) -> Path:
    """Write a `torch.nn.Module`, or a function of PyTorch's tensors, to `folder` as a C library.

    The rest is as for `oarlock.export`.
    """
    from oarlock.exporting.folder import write  # late: brings in the planner and LLVM

    return write(recorder(model, args, dynamic), Path(folder), target, threads)


def recorder(model: Any, args: Arguments, dynamic: Dynamic) -> Callable[[Sizes], Recording]:
    if isinstance(model, torch.nn.Module):
        compiled = model._compiled_call_impl
        model = compiled if isinstance(compiled, Compiled) else model._call_impl
    return partial(_record, *declared_for(model, dynamic), args)


def _fresh(x: Any, cut: tuple[slice, ...]) -> torch.Tensor | None:
    if isinstance(x, np.ndarray):
        raise TypeError(
            "export: a NumPy array among the arguments would be a weight; pass a tensor"
        )
    if not isinstance(x, torch.Tensor):
        return None
    copy = x.detach()[cut].clone(memory_format=torch.contiguous_format)
    return copy.requires_grad_(x.requires_grad)


def _record(function: Any, declared: Declared, args: Arguments, sizes: Sizes) -> Recording:
    example = Example(function, args, declared, _fresh, sizes)
    trace = Trace(Variations({}), declared)

    def node_of(x: Any) -> Node:
        return trace.node_of(x) if isinstance(x, torch.Tensor) else trace.node(x)

    def keep(state: State, result: Any) -> tuple[Changes, list[tuple[str, Node]]]:
        with trace.recording():
            return Changes(state, example), outputs_of(result, state, node_of)

    changes, outputs = trace.call(function, example.args, example.kwargs, keep)
    changes.require_none()
    if trace.placement.gpu:
        refuse(f"has tensors on {trace.placement.gpu}", "move them to the CPU, where exports run")
    inputs, others = [], list(trace.inputs.all)
    for name, real, dynamic in example.tensors:
        node = None
        if (known := trace.inputs.of_real(real)) is not None:
            others.remove(known)
            if known.is_written:
                refuse_write(name)
            node = known.node
        inputs.append(Input(name, OURS[real.dtype], tuple(real.shape), dynamic, node))
    weights = [_weight(trace, x) for x in others]
    groups = ([x.tensor for x in weights if (x.new is None) is flag] for flag in (False, True))
    if overlap(*groups):
        refuse("writes to a tensor whose memory another shares", "give each its own, by clone()")

    roots = [*(node for _, node in outputs), *(x.new for x in weights if x.new is not None)]
    needed = mentioned(ancestors(roots)) | symbols_in(list(trace.scope.guards))
    probes = [Probe(*x) for x in trace.probes.in_order(needed)]
    return Recording(trace.builder, inputs, weights, outputs, probes)


def _weight(trace: Trace, x: Any) -> Weight:
    real = trace.inputs.real(x)
    with trace.recording():
        if x.first_grad is not NOT_READ:
            grad = x.stand_in._grad
            if grad is not x.first_grad and not (grad is None and real._grad is None):
                refuse_grad(x.label)
        if x.stand_in._view.tensor is not x.storage.root:
            refuse(f"replaces the .data of {x.label}", "write to it in place")
        new = trace.node(x.storage.root.value) if x.is_written else None
    return Weight(x.label, real, trace.inputs.array(x.node), x.node, new)
