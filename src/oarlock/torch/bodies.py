"""The functions of PyTorch's `cond`, `while_loop` and `scan`, traced on leaves of their own.

A body keeps its autograd graph. So PyTorch's engine makes the body of its derivative, as it makes
the next stage of a whole program, and everything in it has PyTorch's meaning.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oarlock.ir.graph import Builder, Graph, Node
from oarlock.ir.origin import TraceError, user_line
from oarlock.torch.tensors import Traced, fresh, tick


def node_in(builder: Builder, x: Any) -> Node:
    return builder.node(x._view.tensor.value)


def leaf_like(builder: Builder, x: Any, requires_grad: bool, is_row: bool = False) -> Traced:
    """An input of a body, like a traced tensor or like one of its rows."""
    like = x._view.tensor
    view = fresh(builder.input(like.shape[is_row:], like.dtype, x._view.storage.device))
    view.storage.read_only = "a tensor from outside the function of a loop or a branch"
    with torch._C.DisableTorchFunction():
        leaf = Traced(view)
        leaf.requires_grad_(requires_grad and (x.is_floating_point() or x.is_complex()))
    return leaf


class Captures:
    """Gives a body a leaf for each tensor that was made before it began."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._start = builder, tick()
        self.tensors: list[Traced] = []
        self.leaves: list[Traced] = []
        self._known: dict[int, Traced] = {}

    def inside(self, x: Traced, is_input: bool) -> Traced:
        """The tensor that the body uses. A stand-in is from outside, whenever it was made."""
        if not (is_input or x._made_at < self._start):
            return x
        if id(x) not in self._known:
            with torch._C.DisableTorchFunction():
                self._known[id(x)] = leaf_like(self._builder, x, x.requires_grad)
            self._known[id(x)]._made_at = self._start  # before any body within this one
            self.tensors.append(x)
            self.leaves.append(self._known[id(x)])
        return self._known[id(x)]


class Body(NamedTuple):
    leaves: Sequence[Any]
    outputs: Sequence[Any]

    def graph(self, builder: Builder) -> Graph:
        inputs, outputs = ([node_in(builder, x) for x in tensors] for tensors in self)
        graph, given = Graph(builder.scope, inputs, outputs), set(inputs)
        if any(x.primitive is None and x.data is None and x not in given for x in graph.nodes()):
            raise TraceError(
                f"{user_line()}: the function of a loop or a branch cannot draw random numbers, "
                "and nor can its derivative read other tensors; pass them in, as xs or operands"
            )
        return graph

    def gradients(self, seeds: Sequence[Any]) -> list[Any]:
        """For each leaf, a tensor of the body or None. So is each output's seed."""
        pairs = [(y, g) for y, g in zip(self.outputs, seeds) if g is not None and y.requires_grad]
        wanted = [x for x in self.leaves if x.requires_grad]
        if not (pairs and wanted):
            return [None] * len(self.leaves)
        outputs, cotangents = zip(*pairs)
        creates = torch.is_grad_enabled()
        found = iter(torch.autograd.grad(outputs, wanted, cotangents, True, creates, True, True))
        return [next(found) if x.requires_grad else None for x in self.leaves]
