"""`export`, and the trace that it takes of a function of Oarlock's tensors."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.capture.arguments import Declared, declared_axes
from oarlock.capture.variations import Variations
from oarlock.compiler.capture.flattening import settled
from oarlock.compiler.capture.trace import Trace
from oarlock.compiler.compiled import Compiled, Dynamic
from oarlock.exporting.examples import Example
from oarlock.exporting.recording import (
    Changes,
    Input,
    Recording,
    Sizes,
    Weight,
    outputs_of,
    refuse,
    refuse_grad,
    refuse_write,
)
from oarlock.ir.dispatch import context, raw
from oarlock.ir.graph import Node
from oarlock.ops.conversion import tensor
from oarlock.tensor import Tensor
from oarlock.tracebacks import hiding_frames

__all__ = ["export"]

Arguments = Sequence[Any] | Mapping[str, Any]


@hiding_frames
def export(
    fn: Callable[..., Any],
    args: Arguments,
    folder: str | os.PathLike[str],
    *,
    dynamic: Dynamic = None,
    target: str = "host",
    threads: int | None = None,
) -> Path:
    """Write a function or a module to `folder` as a C library, with its header and its weights.

    The tensors among the example `args` become the library's inputs, and those that `fn` captures
    its weights. `dynamic` is as for `compile`. `target` is "host", "avx512", "avx2", "sse4" or
    "aarch64". The library runs on any number of threads, and is tuned for one and for `threads`,
    which by default is this computer's count. Returns the folder.
    """
    from oarlock.exporting.folder import write  # late: brings in the planner and LLVM

    return write(recorder(fn, args, dynamic), Path(folder), target, threads)


def declared_for(fn: Any, dynamic: Dynamic) -> tuple[Any, Declared]:
    """The function beneath a compiled one, whose dynamic axes hold unless others are given."""
    if not callable(fn):
        raise TypeError(f"export: expected a function or a module, not {type(fn).__name__}")
    if context.trace is not None or len(context.levels) > 1:
        raise RuntimeError("export: call it outside compiled functions and transformations")
    if isinstance(fn, Compiled):
        fn, dynamic = fn._function, fn._declared if dynamic is None else dynamic
    return fn, declared_axes(fn, dynamic)


def recorder(fn: Any, args: Arguments, dynamic: Dynamic) -> Callable[[Sizes], Recording]:
    return partial(_record, *declared_for(fn, dynamic), args)


def _fresh(x: Any, cut: tuple[slice, ...]) -> Tensor | None:
    if isinstance(x, np.ndarray):
        return tensor(np.array(x[cut], order="C"))
    if not isinstance(x, Tensor):
        return None
    return tensor(np.array(x.numpy(force=True)[cut], order="C"), requires_grad=x.requires_grad)


def _record(function: Any, declared: Declared, args: Arguments, sizes: Sizes) -> Recording:
    example = Example(function, args, declared, _fresh, sizes)
    trace = Trace(Variations({}), declared)

    def node_of(x: Any) -> Node:
        return trace.node(raw(settled(trace.stand_in(x).value)) if isinstance(x, Tensor) else x)

    with trace.running(trace.traced.levels):
        try:
            result = trace.call(function, example.args, example.kwargs)
            changes = Changes(trace.state, example)
            outputs = outputs_of(result, trace.state, node_of)
            trace.check_arrays()
        finally:
            trace.state.restore()
        news = {x: node_of(x.stand_in) for x in trace.inputs.values()}
    changes.require_none()
    if trace.traced.sharded:
        refuse("uses sharded tensors", "export it with whole ones")

    inputs, weights = [], []
    for name, real, dynamic in example.tensors:
        node = None
        if (known := trace.input_of(real)) is not None:
            node = trace.traced.arrays[known.position]
            if news.pop(known) is not node:
                refuse_write(name)
        inputs.append(Input(name, real.dtype, real.shape, dynamic, node))
    for known, new in news.items():
        node, held = trace.traced.arrays[known.position], known.real()
        if node.device != "cpu":
            refuse(f"uses {known.label}, which is on {node.device}", "move it to the CPU")
        if known.sets_grad and not (
            known.stand_in._grad is None and getattr(held, "_grad", None) is None
        ):
            refuse_grad(known.label)
        array = trace.actual.arrays[known.position]
        owner = array if held is None else held
        weights.append(Weight(known.label, owner, array, node, None if new is node else new))
    return Recording(trace.builder, inputs, weights, outputs)
