"""Loop graphs for tests of single passes, and what their views address, found by enumeration."""

import numpy as np

import oarlock as ol
from oarlock.compiler.passes.simplify import simplify
from oarlock.ir.calls import inlined
from oarlock.ir.symbolic import SymInt
from oarlock.kernels.cpu.building import ThreadedBuilder
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.loops import Combining, Input, Map, reachable
from oarlock.kernels.lowering.rules import lower
from tests.compiler.programs import Program
from tests.graphs import graph_of, normal

MACHINE = Machine(threads=2, vector_bytes=32, vector_registers=16, cache_bytes=512 << 10)
ROWS = 16_384  # a size that is symbolic wherever it occurs
INDEX = np.zeros(ROWS, int)


def lowered_of(function, *shapes, extra=(), writes=()):
    graph = graph_of(function, *normal(*shapes, dtype="float32"), *extra, symbolic=[ROWS])
    graph = inlined(graph)
    return lower(graph, ThreadedBuilder(graph, MACHINE), writes)


def loops_in(lowered):
    ops = reachable([*lowered.outputs, *lowered.commits])
    return [op for op in ops if not isinstance(op, Input)]


def name(op):
    if isinstance(op, Map):
        return op.function
    return f"{type(op).__name__} {op.combiner}" if isinstance(op, Combining) else type(op).__name__


def names(ops):
    return list(map(name, ops))


def random_graph(seed):
    """A force field's like, with derivatives of up to second order. Odd seeds have symbols."""
    program, edges, nodes = Program(seed, length=12), 1100 + seed, (67, 300)[seed % 4 // 2]
    arguments = program.arguments(edges, nodes, "float32")
    symbolic = [edges, nodes] * (seed % 2)
    return simplify(inlined(graph_of(lambda *xs: program(ol, *xs), *arguments, symbolic=symbolic)))


def number(size):
    """Its value in the traced call."""
    if isinstance(size, SymInt):
        return size.scope.estimate(size) if size.hint is None else size.hint
    return size


def positions(view):
    """Where each element is in its buffer, if every index is 0."""
    shape = tuple(map(number, view.shape))
    steps = zip(np.indices(shape, sparse=True), view.strides)
    return np.broadcast_to(number(view.offset) + sum(i * number(n) for i, n in steps), shape)
