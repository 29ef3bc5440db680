"""Makes a program a step of PyTorch's autograd, to any order.

A trace keeps the autograd graph of its stand-ins. When a backward pass outside reaches a call's
results, PyTorch's engine runs on that graph, in the same trace. That gives the next *stage*: a
program from the values that were saved, and cotangents, to gradients. It is a step in its turn.

A stage saves nothing until a derivative of it has been asked for, so inference pays for none.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

import torch
from torch._C._functorch import is_functorch_wrapped_tensor, is_legacy_batchedtensor

from oarlock.capture.call import Effects
from oarlock.capture.variations import History, Variations
from oarlock.compiler.autograd.stages import MOST_SPECIALIZATIONS, cut_at
from oarlock.compiler.passes.contractions import residuals
from oarlock.compiler.runtime.program import Program
from oarlock.ir.graph import Graph, Node, ancestors, is_worth_saving
from oarlock.ir.locking import tracing
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.sizes.expressions import Expression
from oarlock.ir.sizes.programs import evaluator
from oarlock.torch import fallback
from oarlock.torch.arrays import array_of, tensor_of
from oarlock.torch.engine import history, leaves_of
from oarlock.torch.tensors import Traced, fresh
from oarlock.torch.trace import Trace
from oarlock.tracebacks import hiding_frames


class _BadIndex(IndexError, RuntimeError):
    """PyTorch raises the one from `x[i]` and `index_select`, and the other from `gather`."""


class StageProgram:
    """A program from the nodes that are `given` to `outputs`, and then to those that are saved."""

    def __init__(
        self, trace: Trace, given: Sequence[Node], outputs: Sequence[Node], saved: Sequence[Node]
    ) -> None:
        self.saved, self.count = list(saved), len(outputs)
        new = cut_at([*outputs, *saved], given)
        self.used = [i for i, node in enumerate(given) if node in new]
        inputs, results = (
            [new[x] for x in nodes] for nodes in ([given[i] for i in self.used], [*outputs, *saved])
        )
        self.program = Program(Graph(trace.scope, inputs, results))


@dataclass(slots=True)
class Given:
    """The arrays of one call, and for each the tensor whose memory it is and that one's version."""

    arrays: list[Any]
    owners: list[tuple[torch.Tensor, int] | None]

    def take(self, positions: Sequence[int]) -> list[Any]:
        for owner in (self.owners[i] for i in positions):
            if owner is not None and owner[0]._version != owner[1]:
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an "
                    f"inplace operation: a tensor of shape {tuple(owner[0].shape)}, "
                    "which a compiled function was given; write to a clone()"
                )
        return [self.arrays[i] for i in positions]


def _drawn(nodes: Sequence[Node]) -> list[Node]:
    """Results that cannot be computed a second time."""
    calls = {
        x
        for x in nodes
        if isinstance(x.primitive, fallback.Fallback) and fallback.draws(x.primitive.op)
    }
    return [x for x in nodes if x.primitive is fallback.result_of and x.operands[0] in calls]


class AutogradStage:
    """`results` are those of the outputs that have derivatives, which are taken by `sources`."""

    def __init__(
        self,
        trace: Trace,
        given: list[Node],
        outputs: list[Node],
        results: list[Traced],
        sources: list[Traced],
    ) -> None:
        self.trace, self.given, self.outputs = trace, given, outputs
        self.results, self.sources = results, sources
        graphs = (history(filter(None, [x.grad_fn])) for x in results) if trace.engine.spent else ()
        self.spent = [not trace.engine.spent.isdisjoint(graph) for graph in graphs]
        self.is_differentiable = bool(results) and not (self.spent and all(self.spent))
        self._nodes = ancestors(outputs, set(given).__contains__)
        self._draws = (
            [x for x in _drawn(self._nodes) if x not in given] if self.is_differentiable else []
        )
        self._derivatives: dict[Any, deque[Derivative]] = {}
        self._history: History = {}
        self._refill: StageProgram | None = None
        self._is_saving = False
        self.plan: StageProgram

    def compile(self) -> None:
        self.plan = StageProgram(self.trace, self.given, self.outputs, self._draws)

    def run(self, given: Given, symbols: list[Any]) -> tuple[list[Any], Record]:
        plan = self.plan
        try:
            with self.trace.placement.running():
                arrays = plan.program(given.take(plan.used), symbols)
        except IndexError as error:
            raise _BadIndex(*error.args) from None
        return arrays[: plan.count], Record(self, given, arrays[plan.count :], symbols)

    def family(self, title: str = "program") -> Iterator[tuple[str, AutogradStage]]:
        """This stage and its derivatives so far."""
        yield title, self
        derivatives = [x for known in self._derivatives.values() for x in known]
        for i, derivative in enumerate(derivatives, 1):
            yield from derivative.stage.family(f"{title}, backward {i}")

    def _save_for(self, needs: list[Node]) -> None:
        """From now on, keep the products and sums that the first derivative to be asked reads."""
        given = set(self.given)
        costly = residuals(filter(is_worth_saving, self._nodes), self._nodes, self.outputs)
        costly = [x for x in costly if x.dtype != object and x not in given]
        reached = cut_at(needs, [*costly, *given])
        if more := [x for x in costly if x in reached and x not in self._draws]:
            self.plan = StageProgram(self.trace, self.given, self.outputs, [*self._draws, *more])
        self._is_saving = True

    def saved_in(self, record: Record) -> list[Any]:
        """For a call from before this stage began to save, the rest is computed again."""
        saved, count = self.plan.saved, len(self._draws)
        if len(record.saved) < len(saved):
            with tracing:
                if self._refill is None:
                    self._refill = (
                        self.plan
                        if not count
                        else StageProgram(
                            self.trace, [*self.given, *self._draws], [], saved[count:]
                        )
                    )
            given = Given(record.given.arrays + record.saved, record.given.owners + [None] * count)
            with self.trace.placement.running():
                arrays = self._refill.program(given.take(self._refill.used), record.symbols)
            record.saved = record.saved + arrays[self._refill.count :]
        return record.saved

    def traced_derivative(
        self,
        seeds: Sequence[Any],
        wanted: Sequence[bool],
        creates: bool,
        is_whole: bool,
        variations: Variations,
    ) -> Any:
        """For each result, its seed is None, or whether its cotangent requires grad.

        A pass that `is_whole` runs every hook, also on the way to leaves that nobody holds.
        """
        trace = self.trace
        # Its draws come after whatever happens between the call and the backward pass.
        trace.draws.restart(trace.builder.input((), trace.start.dtype))
        with trace.running(), torch._C._DisableAutocast():
            roots = [x for x, seed in zip(self.results, seeds) if seed is not None]
            views = [x._view for x in roots]
            nodes = [
                trace.builder.input(x.tensor.shape, x.tensor.dtype, x.storage.device) for x in views
            ]
            flags = [seed for seed in seeds if seed is not None]
            cotangents = [Traced(fresh(x)).requires_grad_(flag) for x, flag in zip(nodes, flags)]
            targets = [x for x, is_wanted in zip(self.sources, wanted) if is_wanted]
            options = {"retain_graph": True, "create_graph": creates, "allow_unused": True}
            every = targets + leaves_of(roots) if is_whole else targets
            run = partial(torch.autograd.grad, roots, every, cotangents, **options)
            gradients, effects = trace.capture.backward(run, variations)
            return cotangents, gradients[: len(targets)], effects

    def derivative(self, key: Any, symbols: list[Any]) -> tuple[Derivative, Any]:
        for known in tuple(self._derivatives.get(key, ())):
            if (bound := known.bind(symbols)) is not None:
                return known, bound
        with tracing:
            values = zip_longest(range(len(self.trace.scope.symbols)), symbols)
            new = self._differentiate({i for i, value in values if value is None}, key)
            self._derivatives.setdefault(key, deque(maxlen=MOST_SPECIALIZATIONS)).appendleft(new)
        if (bound := new.bind(symbols)) is None:
            raise TraceError(
                f"{user_line()}: a derivative of a compiled function depends on sizes in a way "
                "that the function does not; compile the differentiation too"
            )
        return new, bound

    def _differentiate(self, unknown: set[int], key: Any) -> Derivative:
        trace, variations = self.trace, Variations(self._history)
        seeds, wanted, creates, is_whole = key
        cotangents, gradients, effects = self.traced_derivative(
            seeds, wanted, creates, is_whole, variations
        )
        conditions = trace.backward_conditions(unknown)
        self._history = variations.history
        made = [x for x in (*gradients, *effects.tensors) if x is not None]
        outputs = [trace.node_of(x) for x in made]
        if not self._is_saving:
            self._save_for(outputs)
        given = [*self.given, *self.plan.saved, trace.draws.start, *map(trace.node_of, cotangents)]
        sources = [*self.sources, *(x for x in cotangents if x.requires_grad)]
        results = [x for x in gradients if x is not None and x.requires_grad and creates]
        stage = AutogradStage(trace, given, outputs, results, sources)
        stage.compile()
        trace.derivatives += 1
        return Derivative(
            stage,
            [None if x is None else x.requires_grad and creates for x in gradients],
            effects,
            conditions,
        )


class Derivative:
    """A backward stage. Each of its gradients is None, or says whether it has derivatives."""

    def __init__(
        self,
        stage: AutogradStage,
        gradients: list[bool | None],
        effects: Effects,
        conditions: list[Expression],
    ) -> None:
        self.stage, self.gradients, self.effects = stage, gradients, effects
        scope = stage.trace.scope
        self._count, self._holds = len(scope.symbols), evaluator(conditions)

    def bind(self, earlier: list[Any]) -> tuple[list[Any], list[Any]] | None:
        symbols = earlier + [None] * (self._count - len(earlier))
        objects = self.effects.bind(symbols)
        return None if objects is None or not all(self._holds(symbols)) else (symbols, objects)


@dataclass(slots=True)
class Record:
    """What a backward pass needs of one call."""

    stage: AutogradStage
    given: Given
    saved: list[Any]
    symbols: list[Any]

    def link(
        self, results: list[torch.Tensor], sources: list[torch.Tensor]
    ) -> Sequence[torch.Tensor]:
        """Give the real results their history."""
        return _Step.apply(self, results, *(sources or [_ANCHOR]))  # type: ignore[no-any-return]


with torch.inference_mode(False):
    _ANCHOR = torch.zeros((), requires_grad=True)  # for results whose leaves were all made inside


def _is_wanted(edge: Any) -> bool:
    try:
        return edge is not None and torch._C._will_engine_execute_node(edge)
    except RuntimeError:  # it is a leaf that `autograd.grad` was asked for
        return True


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, record: Record, results: list[Any], *sources: torch.Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.record = record if record.stage.is_differentiable else None
        ctx.sources = [(x, x._version) for x in sources] if ctx.record else None
        made = tuple(results)
        results.clear()
        return made

    @staticmethod
    @hiding_frames
    def backward(ctx: Any, *cotangents: Any) -> Any:
        record, creates = ctx.record, torch.is_grad_enabled()
        if record is None or any(
            g is not None and spent for g, spent in zip(cotangents, record.stage.spent)
        ):
            raise RuntimeError(
                "Trying to backward through the graph a second time (or directly access saved "
                "tensors after they have already been freed). Specify retain_graph=True at first."
            )
        stage, sources = record.stage, ctx.sources
        wanted = tuple(_is_wanted(edge) for edge, _ in ctx.next_functions[: len(stage.sources)])
        seeds = tuple(None if g is None else creates and g.requires_grad for g in cotangents)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.record = ctx.sources = None
        is_whole = stage.trace.has_python_backward and torch.autograd._is_checkpoint_valid()
        present = [g for g in cotangents if g is not None]
        if not (present and (any(wanted) or is_whole)):
            return (None,) * (2 + len(sources))
        if any(is_legacy_batchedtensor(g) or is_functorch_wrapped_tensor(g) for g in present):
            raise TraceError(
                f"{user_line()}: a compiled function cannot take a batch of cotangents from "
                "outside; compile the differentiation too, or take them one at a time"
            )
        key = seeds, wanted, creates, is_whole
        derivative, (symbols, objects) = stage.derivative(key, record.symbols)
        saved = stage.saved_in(record)
        given = Given(
            [*record.given.arrays, *saved, record.given.arrays[0], *map(array_of, present)],
            [*record.given.owners, *[None] * (len(saved) + 1), *((g, g._version) for g in present)],
        )
        arrays, next_record = derivative.stage.run(given, symbols)
        made = list(map(tensor_of, arrays))
        flags = [x for x in derivative.gradients if x is not None]
        if linked := [i for i, flag in enumerate(flags) if flag]:
            if any(x._version != version and not x.is_leaf for x, version in sources):
                raise RuntimeError(
                    "a tensor that a compiled function was given has been modified by an inplace "
                    "operation, so its second derivative is lost; write to a clone()"
                )
            reals = [x for x, _ in sources] + [g for g, seed in zip(cotangents, seeds) if seed]
            for i, x in zip(linked, next_record.link([made[i] for i in linked], reals)):
                made[i] = x
        derivative.effects.repeat(objects, made[len(flags) :], symbols)
        remaining = iter(made)
        found = iter([None if x is None else next(remaining) for x in derivative.gradients])
        return None, None, *(next(found) if is_wanted else None for is_wanted in wanted or [False])
