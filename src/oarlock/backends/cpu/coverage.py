"""Which nodes the CPU has generated code for."""

from oarlock.backends.cpu import host, pocketfft
from oarlock.backends.cpu.codegen.functions import has_function
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Node
from oarlock.kernels.lowering import rowwise
from oarlock.kernels.lowering.rules import is_lowerable
from oarlock.primitives.elementwise import Elementwise
from oarlock.primitives.fourier import fft, irfft, rfft


def holds(dtype: DType) -> bool:
    """Whether generated code can load and store this dtype."""
    if dtype == dtypes.float16 and host.target().is_x86:
        return host.target().has("f16c")
    return True


def generates(node: Node) -> bool:
    """Whether there is generated code for a node's primitive."""
    if not all(holds(x.dtype) for x in (node, *node.operands)):
        return False
    primitive = node.primitive
    if rowwise.has_rule(node):
        return primitive not in (fft, rfft, irfft) or bool(pocketfft.symbols())
    if not is_lowerable(node):
        return False
    return not isinstance(primitive, Elementwise) or has_function(
        primitive.name, node.operands[0].dtype
    )
