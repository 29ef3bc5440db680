"""One trace of a PyTorch function, with its guards and its program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import CheckpointFunction

from oarlock.capture.replay import Replay
from oarlock.capture.variations import Variations
from oarlock.ir.graph import ancestors
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.sizes.programs import evaluator, symbols_in
from oarlock.torch import fallback
from oarlock.torch.arrays import array_of, tensor_of
from oarlock.torch.engine import history, refuse_nested_pass
from oarlock.torch.inputs import NOT_READ, Input
from oarlock.torch.probes import mentioned
from oarlock.torch.results import Dependent, Results, dependents
from oarlock.torch.stages import AutogradStage, Given
from oarlock.torch.tensors import Traced
from oarlock.torch.trace import Trace

_START = np.array(True)


def overlap(written: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> bool:
    """Whether the memory of a tensor that is written reaches into that of any other."""

    def span(x: torch.Tensor, is_written: bool) -> tuple[int, int, bool]:
        steps = (
            x.numel() - 1
            if x.is_contiguous()
            else sum((n - 1) * k for n, k in zip(x.shape, x.stride()))
        )
        return x.data_ptr(), x.data_ptr() + (steps + 1) * x.itemsize, is_written

    groups = (written, True), (others, False)
    spans = sorted(span(x, is_written) for group, is_written in groups for x in group if x.numel())
    end = written_end = 0
    for start, stop, is_written in spans:
        if start < (end if is_written else written_end):
            return True
        end, written_end = max(end, stop), max(written_end, stop if is_written else 0)
    return False


def _distinct(tensors: Sequence[Any]) -> list[Any]:
    return list({id(x): x for x in tensors}.values())


class Specialization:
    """`bind(function, args, kwargs)` gives what to `run`, or the number of a guard that fails."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, trace: Trace) -> None:
        self.trace, inputs = trace, trace.inputs
        self._replay = replay = trace.call(function, args, kwargs, Replay)
        with trace.recording():
            self._grads = self._changed_grads()
            self._moved = [
                (x.stand_in, Traced(x.stand_in._view))
                for x in inputs.all
                if x.stand_in._view.tensor is not x.storage.root
            ]
            kept = [*replay.tensors, *(x for _, x in (*self._grads, *self._moved))]
            made = [x for x in kept if isinstance(x, Traced) and not inputs.is_input(x)]
            for x in made:  # which grows
                if x.is_leaf and x.grad is not None:
                    self._grads.append((x, x.grad))
                    made += [x.grad] * (not inputs.is_input(x.grad))
            self._made = made = _distinct(made)
            self._results = results = Results(trace, made)
            self._written = [x for x in inputs.all if x.is_written]
            self._new_values = [results.add(x.storage.root.value) for x in self._written]
            if (last := trace.draws.finish()) is not None:
                results.add(fallback.size_of(last, index=None, axis=0))
            self._check_arrays()
        changed = [x.stand_in for x in self._written if x.stand_in.grad_fn is not x.history]
        self._linked = [*(x for x in made if not x.is_leaf), *changed]
        self._leaves = [x for x in made if x.is_leaf and x.requires_grad]
        if trace.has_python_backward and self._linked:
            self._trace_residuals()

    def _changed_grads(self) -> list[tuple[Any, Any]]:
        looked_at = (x for x in self.trace.inputs.all if x.first_grad is not NOT_READ)
        grads = ((x, x.stand_in._grad if x.stand_in.is_leaf else None) for x in looked_at)
        return [(x.stand_in, grad) for x, grad in grads if grad is not x.first_grad]

    def _check_arrays(self) -> None:
        """NumPy's reads and writes happen in the trace, and cannot mix with the program's."""
        trace = self.trace
        for holder in trace.state.arrays():
            if not (holder.is_open and isinstance(holder.thing, np.ndarray) and holder.thing.size):
                continue
            is_changed = any(x.arguments[0] is holder.thing for x in self._replay.changes)
            low, high = np.lib.array_utils.byte_bounds(holder.thing)
            for x in trace.inputs.all:
                if (is_changed or x.is_written) and low <= trace.inputs.real(x).data_ptr() < high:
                    trace.state.refuse(
                        f"this function writes to {holder.found.label}, and uses it both as a "
                        "NumPy array and as a tensor",
                        "use only the tensor inside",
                    )

    def _sources(self) -> list[Traced]:
        return [x.leaf for x in self.trace.inputs.all if x.leaf.requires_grad] + self._leaves

    def _trace_residuals(self) -> None:
        """Let hooks and `Function`s run backward once, so that what they read is guarded."""
        stage = AutogradStage(self.trace, [], [], self._linked, self._sources())
        seeds = [None if spent else False for spent in stage.spent] or [False] * len(self._linked)
        graph = history(x.grad_fn for x, seed in zip(self._linked, seeds) if seed is not None)
        if any(isinstance(node, CheckpointFunction._backward_cls) for node in graph):
            refuse_nested_pass()
        with suppress(Exception):  # it belongs to a backward pass, which may never be asked for
            stage.traced_derivative(seeds, [True] * len(stage.sources), False, True, Variations({}))

    def compile(self) -> None:
        trace, inputs, replay = self.trace, self.trace.inputs.all, self._replay
        given, outputs = [trace.start, *(x.node for x in inputs)], self._results.nodes
        if self._linked:
            trace.guard_small_sizes()
        needed = mentioned(ancestors(outputs)) | symbols_in(list(trace.scope.guards))
        self._probes = trace.probes.programs(needed, given)
        probed = {name for probe in self._probes for name in probe.symbols}
        reported = {
            x: node
            for node, x in ((n, s.symbol) for n, s in trace.probes.symbols.items())
            if x not in probed
        }
        self._reported = [(i, self._results.add(x)) for i, x in reported.items()]
        self.stage = AutogradStage(trace, given, outputs, self._linked, self._sources())
        self.stage.compile()

        # Every tensor of a call has a place: the inputs, those that are made, and the new values.
        everything = [*(x.stand_in for x in inputs), *self._made]
        places = {id(x): i for i, x in enumerate(everything)}
        renewed = {id(x.stand_in): i for i, x in enumerate(self._written, len(everything))}
        self._linked_places = [renewed.get(id(x), places[id(x)]) for x in self._linked]
        self._leaf_places = [places[id(x)] for x in self._leaves]
        self._source_places = [i for i, x in enumerate(inputs) if x.leaf.requires_grad]
        self._source_places += self._leaf_places
        self._dependents = [
            (self._linked_places[i], [self._linked_places[j] for j in earlier])
            for i, earlier in (dependents(self._linked) if self.stage.is_differentiable else ())
        ]
        self._flags = [
            (i, x.stand_in.requires_grad)
            for i, x in enumerate(inputs)
            if x.leaf.requires_grad != x.required_grad
        ]
        self._writes = [
            (places[id(x.stand_in)], renewed[id(x.stand_in)], x.stand_in._version > 0)
            for x in self._written
        ]
        self._data_places = [(places[id(x)], places[id(data)]) for x, data in self._moved]
        self._overwritten = {places[id(x.stand_in)] for x in self._written if x.history}
        self._grad_places = [(places[id(x)], places.get(id(grad))) for x, grad in self._grads]
        constants = [x for x in replay.tensors if not isinstance(x, Traced)]
        places |= {id(x): i for i, x in enumerate(constants, len(everything) + len(renewed))}
        self._constants, count = constants, len(replay.variables)
        self._repeat = replay.function([count + places[id(x)] for x in replay.tensors])
        self._numbers = evaluator(replay.numbers)
        self.has_writes = bool(
            self._writes or self._grad_places or self._data_places or replay.has_changes
        )
        self.bind = self._sealed(inputs, replay.variables)
        del (
            self._replay,
            self._made,
            self._grads,
            self._moved,
            self._written,
            self._linked,
            self._leaves,
        )

    def _sealed(self, inputs: Sequence[Input], variables: Sequence[str]) -> Callable[..., Any]:
        trace, guards, scope = self.trace, self.trace.guards, self.trace.scope
        trace.capture.finish()
        if self._written:
            groups = [[x for x in inputs if x.is_written is flag] for flag in (True, False)]
            if overlap(*([trace.inputs.real(x) for x in group] for group in groups)):
                raise TraceError(
                    f"{user_line()}: cannot compile a write to a tensor, such as "
                    f"{self._written[0].label}, whose memory another input shares; pass one tensor "
                    "and take the views inside the function, or pass a clone()"
                )
            lists = (", ".join(x.name for x in group) for group in groups)
            apart = "not {}([{}], [{}])".format(guards.constant(overlap), *lists)
            guards.require(apart, "what is written overlaps no other tensor")
        arrays = (f"{guards.constant(trace.inputs.lender(x))}({x.name})" for x in inputs)
        guards.let(f"[{guards.constant(_START)}, {', '.join(arrays)}]", "arrays")
        pending = dict(scope.guards)
        for probe in [*self._probes, None]:
            for condition in [x for x in pending if x.symbols <= guards.bound]:
                claim = f"{scope.describe(condition)}, because of {pending.pop(condition)}"
                guards.require(guards.computed(condition), claim)
            guards.list_symbols(len(scope.symbols))
            if probe is not None:
                found = guards.let(f"{guards.constant(probe)}(arrays, symbols)")
                for i, symbol in enumerate(probe.symbols):
                    guards.bind(symbol, f"{found}[{i}]")
        assert not pending
        claim = "the sizes are as a backward pass has assumed"
        guards.require(f"{guards.constant(trace.holds_for_backward)}(symbols)", claim)
        trace.seal()
        reals = ", ".join(x.name for x in inputs)
        return guards.function(
            "function, args, kwargs", f"[{', '.join(variables)}], [{reals}], arrays, symbols"
        )

    def run(
        self, objects: list[Any], reals: list[Any], arrays: list[Any], symbols: list[Any]
    ) -> Any:
        owners: list[Any] = [None] * len(arrays)
        if self.stage.is_differentiable:
            owners[1:] = [None if x.is_inference() else (x, x._version) for x in reals]
            for place, *_ in self._writes:
                arrays[place + 1], owners[place + 1] = (
                    array_of(tensor_of(arrays[place + 1]).clone()),
                    None,
                )
        results, record = self.stage.run(Given(arrays, owners), symbols)
        for symbol, place in self._reported:
            symbols[symbol] = results[place].item()
        numbers = self._numbers(symbols)
        tensors = [*reals, *(make(results, reals, symbols) for make in self._results.makers)]
        tensors += [tensor_of(results[place]) for place in self._new_values]
        for place, flag in self._flags:
            reals[place].requires_grad_(flag)
        for place in self._leaf_places:
            tensors[place].requires_grad_()
        if self._linked_places:
            with torch.enable_grad():
                self._link(record, tensors)
        for place, new, has_new_version in self._writes:
            with torch.set_grad_enabled(tensors[new].requires_grad):
                (reals[place] if has_new_version else reals[place].data).copy_(tensors[new])
        for place, data in self._data_places:
            reals[place].data = tensors[data]
        for place, grad in self._grad_places:
            tensors[place].grad = None if grad is None else tensors[grad]
        return self._repeat([*objects, *tensors, *self._constants], numbers)

    def _link(self, record: Any, tensors: list[Any]) -> None:
        results = [tensors[place] for place in self._linked_places]
        # An input that is about to be overwritten takes its history with it.
        sources = [
            tensors[i].clone() if i in self._overwritten else tensors[i]
            for i in self._source_places
        ]
        linked = record.link(results, sources)
        for place, x in zip(self._linked_places, linked):
            tensors[place] = x
        for place, earlier in self._dependents:
            tensors[place] = Dependent.apply(tensors[place], *(tensors[i] for i in earlier))
