"""Turns complex work into real work, which then fuses and multiplies as any other does.

What stays complex is a program's inputs and results, and the operands and results of a library's
transform or of a reference.
"""

from oarlock.compiler.passes.complex.pairs import split_complex
from oarlock.compiler.passes.complex.transforms import prune_transforms
from oarlock.compiler.passes.simplify import fold
from oarlock.ir import dtypes
from oarlock.ir.graph import Graph


def as_real(graph: Graph) -> Graph:
    nodes = graph.nodes()
    if any(x.dtype in dtypes.COMPLEX for x in nodes) and all(x.device == "cpu" for x in nodes):
        return split_complex(prune_transforms(fold(graph)))
    return graph
