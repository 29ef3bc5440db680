"""Shows a function as the primitives that it is made of."""

from collections.abc import Callable
from typing import Any

from oarlock.capture.pytrees import leaves
from oarlock.capture.variations import Variations
from oarlock.compiler.capture.trace import Trace
from oarlock.ir.calls import inlined
from oarlock.ir.dispatch import raw
from oarlock.ir.graph import Graph
from oarlock.tensor import Tensor

__all__ = ["decompose"]


def decompose(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Print the primitives of `fn(*args, **kwargs)`, as traced. Nothing is run or changed.

    Captured tensors follow the arguments among the inputs. What `fn` writes to inputs, and then
    the `.grad`s that it sets, follow its results.

    >>> ol.decompose(ol.nn.functional.silu, ol.ones(3))
    inputs x0: float32[3]
      v0: float32[3] = sigmoid(x0)
      v1: float32[3] = mul(x0, v0)
    return v1
    """
    trace = Trace(Variations({}), {})
    with trace.running(trace.traced.levels):
        try:
            results = list(leaves(trace.call(fn, args, kwargs)))
        finally:
            trace.state.restore()
        results += [x for x, known in trace.inputs.items() if known.is_written]
        results += [x.grad for x, known in trace.inputs.items() if known.sets_grad]
        outputs = [trace.builder.node(raw(x.value)) for x in results if isinstance(x, Tensor)]
    counts = [(size, node) for node, size in trace.builder.counts.items()]
    print(inlined(Graph(trace.scope, trace.traced.arrays, outputs, counts)))
