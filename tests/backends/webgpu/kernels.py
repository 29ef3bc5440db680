"""Small hand-written kernels, run through the driver alone."""

from functools import cache

import numpy as np

from oarlock.backends.gpu.driver import Pointer
from oarlock.backends.webgpu.dialect import WGSL
from oarlock.backends.webgpu.driver import WebGPU
from oarlock.kernels.gpu.target import GROUP
from oarlock.primitives import elementwise, random, special

PRIMITIVES = {
    p.name: p
    for module in (elementwise, special, random)
    for p in vars(module).values()
    if isinstance(p, elementwise.Elementwise)
}
driver = cache(WebGPU)


def uploaded(array, on=None):
    on = on or driver()
    first = Pointer(on.allocate(array.size, array.dtype), 0, array.dtype)
    on.write(first.memory, np.ascontiguousarray(array).ravel())
    return first


def built(dialect, statements, arguments, on=None):
    """A kernel whose statements run for each `i` below argument 0."""
    text = f"let i = {dialect.group} * {GROUP} + {dialect.lane};\n"
    text += f"if (i < {dialect.size(0)}) {{\n{statements}\n}}"
    return (on or driver()).build(dialect, dialect.source(text, arguments))


def run(kernel, count, *arguments, on=None):
    (on or driver()).launch(kernel, [count, *arguments], -(-count // GROUP))


def evaluated(expressions, *operands):
    """Each expression of `x0`, `x1`, ..., given with its dtype, from one kernel."""
    dialect, count = WGSL(), operands[0].size
    lines = [
        dialect.variable(f"x{k}", x.dtype, dialect.load(1 + k, "i", x.dtype))
        for k, x in enumerate(operands)
    ]
    # The results of one dtype are rows of one buffer, since a kernel has few.
    kinds = list(dict.fromkeys(dtype for _, dtype in expressions))
    blocks = [
        Pointer(driver().allocate(count * len(expressions), dtype), 0, dtype) for dtype in kinds
    ]
    for row, (text, dtype) in enumerate(expressions):
        buffer = 1 + len(operands) + kinds.index(dtype)
        lines.append(dialect.store(buffer, f"{row * count} + i", text, dtype))
    kernel = built(dialect, "\n".join(lines), 1 + len(operands) + len(kinds))
    run(kernel, count, *map(uploaded, operands), *blocks)
    return [
        driver().read(blocks[kinds.index(dtype)]._replace(start=row * count), count)
        for row, (_, dtype) in enumerate(expressions)
    ]


def applied(names, *operands):
    """Each primitive of as many of the operands as it takes."""
    source, expressions = operands[0].dtype, []
    for name in names:
        primitive = PRIMITIVES[name]
        dtype = source if primitive.returns is None else primitive.returns
        variables = [f"x{k}" for k in range(len(primitive.partials))]
        assert WGSL.has_function(name, source)
        expressions.append((WGSL().apply(name, variables, source, dtype), dtype))
    return evaluated(expressions, *operands)
