"""The tensors that leave a trace: how each is made from a program's arrays, and its history."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from oarlock.ir.graph import Node
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.sizes.programs import evaluator
from oarlock.primitives.movement import permute
from oarlock.torch import strides as layouts
from oarlock.torch.arrays import tensor_of
from oarlock.torch.engine import history, leading_to, node_of
from oarlock.torch.examples import example_of
from oarlock.torch.tensors import Storage, Traced
from oarlock.torch.trace import Trace

Maker = Callable[[list[Any], list[Any], list[Any]], torch.Tensor]  # from arrays, inputs and symbols


class Results:
    """They have PyTorch's layouts, and share memory with the inputs and each other as eagerly."""

    def __init__(self, trace: Trace, tensors: Sequence[Traced]) -> None:
        self._trace, self.nodes = trace, list[Node]()
        self._places: dict[Storage, int] = {}
        self._sharing = Counter(x._view.storage for x in tensors)
        self.makers = list(map(self._maker, tensors))

    def add(self, value: Any) -> int:
        self.nodes.append(self._trace.builder.node(value))
        return len(self.nodes) - 1

    def _maker(self, x: Traced) -> Maker:
        view, inputs = x._view, self._trace.inputs
        known, storage = inputs.by_storage.get(view.storage), view.storage
        is_dense = layouts.is_dense(storage.root.shape, storage.strides)
        if known is None and not (self._sharing[storage] > 1 and is_dense):
            order = None if 0 in example_of(x).strides else example_of(x).order
            if order is None:
                place = self.add(view.tensor.value)
                return lambda arrays, reals, symbols: tensor_of(arrays[place])
            place, back = (
                self.add(permute(view.tensor.value, axes=order)),
                np.argsort(order).tolist(),
            )
            return lambda arrays, reals, symbols: tensor_of(arrays[place]).permute(back).detach()

        layout = evaluator([view.tensor.shape, view.strides, view.offset])
        if known is None and storage not in self._places:
            self._places[storage] = self.add(storage.in_memory_order())
        place = self._places[storage] if known is None else inputs.all.index(known)

        def shared(arrays: list[Any], reals: list[Any], symbols: list[Any]) -> torch.Tensor:
            if known is None and not isinstance(arrays[place], torch.Tensor):
                arrays[place] = tensor_of(arrays[place])  # one tensor, so that all share a version
            base = arrays[place] if known is None else reals[place].detach()
            shape, strides, offset = layout(symbols)
            return base.as_strided(shape, strides, base.storage_offset() + offset)

        return shared


def dependents(results: Sequence[Traced]) -> list[tuple[int, list[int]]]:
    """Each result that was computed from others, with those, in the order of computing."""
    nodes = list(map(node_of, results))
    graph = history(nodes)
    parents = {parent for own in graph.values() for parent in own}
    later = {i: leading_to(graph, [node]) for i, node in enumerate(nodes) if node in parents}
    found = [(i, [j for j in later if node in later[j]]) for i, node in enumerate(nodes)]
    return sorted((pair for pair in found if pair[1]), key=lambda pair: len(pair[1]))


def _targets() -> Any:
    """What the running backward pass differentiates by. The engine tells only of leaves."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_engine_run_backward":
        frame = frame.f_back
    arguments: Any = () if frame is None else frame.f_locals["args"]
    return arguments[3] if len(arguments) > 3 else ()


class Dependent(torch.autograd.Function):
    """The identity on a result that was computed from `earlier` ones.

    One program takes all cotangents straight to the inputs, so the earlier results' own gradients
    lack the part that comes this way. This refuses a backward pass that would show them.
    """

    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, *earlier: torch.Tensor) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        ctx.earlier = earlier
        return result.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        named = set(map(id, _targets()))
        is_seen = (x.retains_grad or x._backward_hooks or id(x) in named for x in ctx.earlier)
        if gradients[0] is not None and any(is_seen):
            raise TraceError(
                f"{user_line()}: this needs the gradient of one result of a compiled function "
                "through another that was computed from it; differentiate, or register the hook, "
                "inside the function"
            )
        return gradients[0], *[None] * len(ctx.earlier)
