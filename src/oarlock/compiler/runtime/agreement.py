"""The one check with which ranks begin each call of a program."""

from collections.abc import Sequence
from typing import Any

from oarlock.backends.versions import tick
from oarlock.compiler.runtime.replicas import Replicas
from oarlock.ir.graph import Graph
from oarlock.ir.mesh import agree, signature
from oarlock.ir.sizes.programs import evaluator, symbols_in
from oarlock.primitives.collectives import all_reduce


class Agreement:
    """Checks that all ranks are about to run the same schedule, on the same replicas."""

    def __init__(self, graph: Graph, replicas: Sequence[Replicas]) -> None:
        groups = [*(x.params["group"] for x in graph.effects), *(x.group for x in replicas)]
        self._mesh, self._replicas = groups[0].mesh, replicas
        self._schedule = signature([(x.params["mark"], len(x.operands)) for x in graph.effects])
        found = {size.symbol for size, _ in graph.counts}
        self._sizes = evaluator(
            node.shape
            for node in graph.effects
            if node.primitive is all_reduce
            and node.params["group"].is_world
            and not symbols_in(node.shape) & found
        )

    def __call__(self, symbols: Sequence[Any], arrays: Sequence[Any]) -> None:
        self._mesh.calls += 1
        share = sum(x.share(arrays, symbols) for x in self._replicas)
        own = signature(self._schedule, self._sizes(symbols), len(self._replicas))
        if not agree(self._mesh, own, is_program=True, share=share):
            for replicas in self._replicas:
                replicas.compare(arrays, symbols)
        time = tick()
        for replicas in self._replicas:
            replicas.accept(arrays, time)
