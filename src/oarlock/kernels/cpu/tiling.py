"""Turns a region into kernel calls, gives their intermediates scratch memory, and sizes the tile.

%1 = Matmul(x, w)           for each tile of 960 rows in a chunk:
%2 = add(%1, b)       ->        scratch[0] = gemm(x[tile], w)
%3 = tanh(%2)                   %3[tile] = tanh(scratch[0] + b)
"""

import math
from dataclasses import dataclass, field

from oarlock.ir.shapes import estimate, numel
from oarlock.ir.symbolic import Size
from oarlock.kernels.cpu.kernel import KernelCall, fill_call, make_call, totals_call
from oarlock.kernels.cpu.machine import GRAIN, Machine
from oarlock.kernels.ir.loops import (
    Combining,
    Join,
    Matmul,
    Op,
    Scatter,
    neutral,
)
from oarlock.kernels.ir.rows import per_row
from oarlock.kernels.passes.fusion import fuse
from oarlock.kernels.passes.memory import Lifetime, Slots, share
from oarlock.kernels.passes.regions import Region

_LONGEST_TILE = 40 * GRAIN
BLAS_TILE = 22 * GRAIN  # BLAS repacks the weights at each call
_WORTH_PACKING = 2  # times the bytes that BLAS repacks, in a tile of very wide rows
_WORTH_REREADING = 4  # times the bytes of the matrices that it reads, in what a tile makes
_MINOR_PRODUCT = 64  # one with this many times less work than another has no say in the tile


@dataclass
class TiledRegion:
    """A region, ready to run: a chunk makes `setup`, `calls` for each tile, and `teardown`."""

    phase: int
    rows: Size
    commits: bool = False  # it overwrites inputs, and so runs only if no check has failed
    tile: int = 0  # 0 for a whole chunk
    chunks: Size = 1
    block: int = 1  # chunks are cut only at multiples of this many rows
    copy_bytes: dict[Op, Size] = field(default_factory=dict)  # of the buffers that each chunk has
    setup: list[KernelCall] = field(default_factory=list)
    calls: list[KernelCall] = field(default_factory=list)
    teardown: list[KernelCall] = field(default_factory=list)
    row_bytes: dict[Op, Size] = field(default_factory=dict)  # of the buffers that hold one tile
    scratch: Slots = field(default_factory=lambda: Slots({}, []))  # sizes are for one row


def tile(region: Region, machine: Machine) -> TiledRegion:
    tiled = TiledRegion(region.phase, region.rows)
    tiled.block = math.lcm(*(op.block for op in region.ops if isinstance(op, Scatter)))
    groups = [group for group in fuse(region.ops) if not isinstance(group[0], Join)]
    kept = set(region.stored)
    for group in groups:
        kept |= {view.op for op in group for view in op.reads}.difference(group)
    local = set(region.ops) - set(region.stored)
    spans: dict[Op, list[int]] = {}
    for position, group in enumerate(groups):
        tiled.calls.append(make_call(group, region.rows, kept.__contains__))
        for argument in tiled.calls[-1].arguments:
            if isinstance(argument, Op) and argument in local:
                spans.setdefault(argument, []).append(position)
        for op in group:
            if op.per_chunk:
                combiner = op.combiner if isinstance(op, Combining) else "add"
                # Adding -0 changes nothing, not even a -0.
                start = op.dtype.type(-0.0) if combiner == "add" else neutral(combiner, op.dtype)
                tiled.setup.append(fill_call(op, start, op.shape[1]))
            if isinstance(op, Scatter) and (spill := op.spill) is not None:
                tiled.setup.append(fill_call(spill, spill.dtype.type(0), spill.first_entry))
                tiled.teardown.append(totals_call(spill))

    tiled.row_bytes = {op: per_row(op.nbytes, region.rows) for op in spans}
    tiled.scratch = share(Lifetime(op, tiled.row_bytes[op], s[0], s[-1]) for op, s in spans.items())
    tiled.tile = _tile_rows(region, tiled, machine)
    return tiled


def _row_loops(product: Matmul) -> int:
    """How many of a product's loops walk the side that is divided into tiles."""
    return product.axes.count(product.axes[0])


def _matrix_bytes(product: Matmul) -> int:
    """Of the matrix that every tile of a product reads or updates."""
    return estimate(numel(product.domain[_row_loops(product) :])) * product.dtype.itemsize


def _tile_rows(region: Region, tiled: TiledRegion, machine: Machine) -> int:
    """As many rows as keep the scratch buffers, and the rows being streamed, in the cache."""
    if len(tiled.calls) == 1 and not (tiled.row_bytes or any(op.per_chunk for op in region.ops)):
        return 0
    products = [op for op in region.ops if isinstance(op, Matmul) and op.axes != "bmkn"]
    most = max((estimate(numel(op.domain)) for op in products), default=0)
    products = [op for op in products if estimate(numel(op.domain)) * _MINOR_PRODUCT >= most]
    steps = min((estimate(numel(op.domain[: _row_loops(op)])) for op in products), default=0)
    steps = max(steps // max(estimate(region.rows), 1), 1)  # of a product, for each of these rows
    each = sum(max(map(estimate, sizes)) for sizes in tiled.scratch.sizes)
    if by_library := [op for op in products if op.by_library]:
        rows = -(-BLAS_TILE // steps)
        if 2 * each <= machine.cache_bytes:
            return rows
        # Rows this wide would fill memory long before they have repaid the repacking.
        packed = sum(_matrix_bytes(op) for op in by_library)
        return min(rows, -(-_WORTH_PACKING * packed // each))
    each += sum(
        op.likely_bytes // max(estimate(region.rows), 1) for op in region.stored if not op.per_chunk
    )
    rows = min(machine.cache_bytes // 2 // max(each, 1), _LONGEST_TILE)
    if products:
        # Every tile reads the weights and updates their gradients, from wherever those fit.
        matrices = {op if op.per_chunk else op.operands[1].op: op for op in products}.values()
        size = sum(map(_matrix_bytes, matrices))
        wanted = -(-(GRAIN if size <= machine.cache_bytes else 4 * GRAIN) // steps)
        # Rows as wide as an atom's attention move far more than that, and must stay in the cache.
        moved = sum(map(estimate, tiled.row_bytes.values()))
        rows = max(rows, min(wanted, -(-_WORTH_REREADING * size // max(moved, 1))))
    return rows - rows % GRAIN if rows >= GRAIN else max(rows, 1)
