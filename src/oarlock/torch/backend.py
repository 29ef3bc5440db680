"""`torch.compile(model, backend="oarlock")`, which PyTorch finds through an entry point.

Dynamo cuts the program into graphs, and each is compiled as any other function is. They do not go
through AOTAutograd, which is what refuses a second backward pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

import oarlock.torch
from oarlock.torch.results import Dependent
from oarlock.torch.stages import _Step

# A backward pass may start in code that Dynamo is compiling, and it would follow it into ours.
for _function in _Step, Dependent:
    _function.backward = staticmethod(torch.compiler.disable(_function.backward))  # type: ignore[method-assign]


def backend(graph: fx.GraphModule, examples: Sequence[Any], **options: Any) -> Callable[..., Any]:
    if options:
        raise TypeError(f'backend="oarlock" takes no {" or ".join(options)}')
    measured, kept = _with_sizes_measured(graph)
    compiled = oarlock.torch.compile(measured.forward)
    return lambda *args: compiled(*(args[i] for i in kept))


def _with_sizes_measured(module: fx.GraphModule) -> tuple[fx.GraphModule, list[int]]:
    """A copy that reads dynamic sizes off its tensors, and the places of its remaining arguments.

        def forward(s0, x):             def forward(x):
            return x.view(s0, 1)    ->      return x.view(x.size(0), 1)

    Passed as a number, a size would be a symbol of its own, not known to be the tensor's.
    """
    inputs = module.graph.find_nodes(op="placeholder")
    values = [node.meta.get("example_value") for node in inputs]
    axes = {
        size.node.expr: (node, axis)
        for node, value in zip(inputs, values)
        if isinstance(value, torch.Tensor)
        for axis, size in enumerate(value.shape)
        if isinstance(size, torch.SymInt)
    }
    sizes = {
        node: axes[value.node.expr]
        for node, value in zip(inputs, values)
        if isinstance(value, torch.SymInt) and value.node.expr in axes
    }
    kept = [i for i, node in enumerate(inputs) if node.users and node not in sizes]
    kept = sorted({*kept, *(inputs.index(tensor) for tensor, _ in sizes.values())})
    graph = fx.Graph()
    copies = {inputs[i]: graph.node_copy(inputs[i]) for i in kept}
    for node, (tensor, axis) in sizes.items():
        copies[node] = graph.call_method("size", (copies[tensor], axis))
    for node in module.graph.nodes:
        if node.op != "placeholder":
            copies[node] = graph.node_copy(node, copies.__getitem__)
    return fx.GraphModule(module, graph), kept
