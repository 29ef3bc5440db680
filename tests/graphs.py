"""Records a function of tensors as a bare graph, for tests of single passes."""

from collections import Counter

import numpy as np

from oarlock.ir.dispatch import changed, raw
from oarlock.ir.graph import Builder, Graph
from oarlock.tensor import wrap


def graph_of(function, *arrays, symbolic=()):
    """Each size in `symbolic` becomes a symbol, wherever it occurs."""
    builder = Builder()
    symbols = {size: builder.scope.size(f"size {size}", size) for size in symbolic}
    inputs = [builder.input(tuple(symbols.get(n, n) for n in x.shape), x.dtype) for x in arrays]
    with changed(record=builder.record):
        results = function(*map(wrap, inputs))
        results = results if isinstance(results, tuple | list) else [results]
        outputs = [builder.node(raw(x.value)) for x in results]
    return Graph(builder.scope, inputs, outputs, [(n, x) for x, n in builder.counts.items()])


def primitives_in(graph):
    return Counter(node.primitive.name for node in graph.nodes() if node.primitive)


def normal(*shapes, dtype="float64"):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]
