"""Repeats on real objects what a traced function did: its results and its changes."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.autodiff.tape import Leaf, tracked
from oarlock.capture.replay import Replay
from oarlock.compiler.capture.flattening import Flattened, TreeDef, settled, unflatten
from oarlock.compiler.capture.layouts import Evaluator, evaluated, root_of, source_of
from oarlock.compiler.capture.trace import Trace
from oarlock.ir.dispatch import Level, Value, changed, with_raw
from oarlock.ir.sizes.programs import evaluator
from oarlock.primitives.movement import broadcast
from oarlock.sharding.values import core
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import PickedFrom, ViewOf, read_only, set_history, view
from oarlock.tensor.writes import assign, check_history


class Completed(NamedTuple):
    """A call whose program has run."""

    objects: list[
        Any
    ]  # the Python objects that are needed, then the inputs, then the tensors made so far
    results: list[Any]
    entries: list[Any]
    levels: Sequence[Level]
    symbols: list[Any]

    def value(self, treedef: TreeDef) -> Value:
        return unflatten(treedef, self.results, self.entries, self.levels, self.symbols)


def _is_own_leaf(x: Tensor) -> bool:
    follower = tracked(x._value)
    return follower is not None and type(follower.entry) is Leaf and follower.entry.tensor() is x


def _adopt(x: Tensor) -> None:
    """Tell the new leaf entry of `x` whose `.grad` it is."""
    leaf: Any = tracked(x._value)
    leaf.entry.tensor = weakref.ref(x)


class Outcome:
    """Made in two steps, since tracing the results' derivatives may find more inputs."""

    def __init__(self, trace: Trace, replay: Replay) -> None:
        self._trace, self._plan = trace, replay
        self.variables, self.has_changes = replay.variables, replay.has_changes
        self._evaluate = Evaluator()
        self._numbers = evaluator(replay.numbers) if replay.numbers else None
        self.needs_sizes = bool(replay.numbers)
        self._grads = {x: x._grad for x, known in trace.inputs.items() if known.sets_grad}
        pending = [known.stand_in for x in replay.found_tensors if (known := trace.input_of(x))]
        pending += map(trace.stand_in, replay.tensors)
        pending += [grad for grad in self._grads.values() if grad is not None]
        leaving: dict[Tensor, None] = {}
        for x in pending:
            if x not in leaving and x not in trace.inputs and x._grad is not None:
                self._grads[x] = x._grad
                pending.append(x._grad)
            leaving[x] = None
        self._changed = [x for x in trace.inputs.values() if x.has_new_derivatives()]
        self._values = {x.stand_in: settled(x.stand_in.value) for x in self._changed}
        self._sharing = Counter(map(root_of, leaving))
        self.roots = self._sharing.keys()
        self._made: dict[Tensor, Tensor | None] = {}  # each with the tensor whose memory it shares
        for x in leaving:
            self._include(x)

    def _include(self, x: Tensor) -> None:
        if x in self._made or x in self._trace.inputs:
            return
        root = root_of(x)
        source = source_of(x) if self._sharing[root] > 1 or root in self._trace.inputs else None
        if source is not None:
            self._include(source)
            self.needs_sizes = True
        self._values[x] = settled(x.value)
        self._made[x] = source

    def add_to(self, made: Flattened) -> dict[Tensor, TreeDef]:
        """Add what must leave the trace. A tensor on another's memory needs only its wrappers."""
        owners = {x for x, source in self._made.items() if source is None}
        return {x: made.add(value, x in owners) for x, value in self._values.items()}

    def plan(self, made: Flattened) -> None:
        """Add the values to `made`, and prepare to read them from there."""
        trace = self._trace
        slots = {x: i for i, x in enumerate([*trace.inputs, *self._made], len(self.variables))}
        treedefs = self.add_to(made)
        self._histories = [
            (slots[x.stand_in], treedefs[x.stand_in], x.written_in, _is_own_leaf(x.stand_in))
            for x in self._changed
        ]
        self._makers = [
            self._maker(x, treedefs[x], None if source is None else slots[source])
            for x, source in self._made.items()
        ]
        self._new_leaves = [slots[x] for x in self._made if _is_own_leaf(x)]
        self._grad_slots = [
            (slots[x], None if grad is None else slots[grad]) for x, grad in self._grads.items()
        ]
        places = [slots[trace.stand_in(x)] for x in self._plan.tensors]
        self._replay = self._plan.function(places)
        self.has_changes |= bool(self._histories or self._grad_slots)
        del self._plan
        self.checks_histories = any(x.is_written for x in self._changed)

    def _is_lent(self, x: Tensor) -> bool:
        """Whether a write to a copy of `x` would be lost, or is one that eager code refuses."""
        link = root_of(x)._link
        while isinstance(link, PickedFrom):
            base = root_of(link.base)
            if base in self._trace.inputs or base in self._sharing:
                return True
            link = base._link
        steps = x._link.steps() if isinstance(x._link, ViewOf) else []
        return any(step.primitive is broadcast for step in steps)

    def _maker(
        self, x: Tensor, treedef: TreeDef, source: int | None
    ) -> Callable[[Completed], Tensor]:
        kind, link = type(x), x._link
        if source is None:
            if self._is_lent(x):
                return lambda call: read_only(call.value(treedef))
            if isinstance(treedef, int):
                return lambda call: wrap(call.results[treedef], kind)
            return lambda call: wrap(call.value(treedef), kind)

        steps, paused = (link.steps(), link.paused) if isinstance(link, ViewOf) else ([], -1)

        def make_shared(call: Completed) -> Tensor:
            made: Tensor = call.objects[source]
            with changed(paused=paused):
                for step in steps:
                    params = evaluated(step.params, lambda n: self._evaluate(n, call.symbols))
                    made = view(made, step.primitive, **params)
            wrappers = call.value(treedef)
            value = with_raw(wrappers, core(made.value))
            if not steps:
                return wrap(value, kind)
            made._value = value  # the history that other results were computed from
            return made

        return make_shared

    def check(self, objects: Sequence[Any]) -> None:
        """Refuse, before anything changes, a write that the base of a view does not allow."""
        for slot, _, paused, _ in self._histories:
            if paused is not None and paused < 0:
                check_history(objects[slot])

    def __call__(self, call: Completed) -> Any:
        objects = call.objects
        for slot, treedef, paused, is_leaf in self._histories:
            x = objects[slot]
            wrappers = call.value(treedef)
            value = with_raw(wrappers, core(x.value))
            if paused is not None and x._link is not None and not is_leaf:
                with changed(paused=paused):
                    assign(x, value)
            else:
                set_history(x, value)
            if is_leaf:
                _adopt(x)
        for make in self._makers:
            objects.append(make(call))
        for slot in self._new_leaves:
            _adopt(objects[slot])
        for slot, grad in self._grad_slots:
            objects[slot]._grad = None if grad is None else objects[grad]
        return self._replay(objects, self._numbers and self._numbers(call.symbols))
