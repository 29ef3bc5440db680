"""A trace in progress: the stand-ins for real tensors, and what the function does to them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from oarlock.autodiff.backward import history
from oarlock.autodiff.batching import Batched
from oarlock.autodiff.forward import Dual
from oarlock.autodiff.tape import Entry, Leaf, Tracked, is_variable
from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.compiler import overlap
from oarlock.compiler.guards import Guards
from oarlock.compiler.layouts import Layouts, root_of
from oarlock.compiler.memory import Memory
from oarlock.compiler.parts import Form, Outside, Parts, Wrapper, centre, kind_of, settled, twin_of
from oarlock.compiler.snapshots import Snapshots
from oarlock.ir.dispatch import BASE_LEVEL, Value, Wrapped, changed, context, raw, with_raw
from oarlock.ir.graph import Builder, Node, escaped
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.placements import Lengths, even
from oarlock.ir.shapes import Shape
from oarlock.ir.symbolic import Size, SymFloat, SymInt
from oarlock.primitives.movement import UNWRITABLE
from oarlock.sharding.values import Sharded, core
from oarlock.tensor import Tensor, wrap

SizeChoice = Callable[[str, int], bool]  # from a size's label and value to whether it is a symbol


class Container(NamedTuple):
    """A list, dict or dataclass among the arguments. The function may change its copy."""

    name: str  # of the variable that holds it in the guards
    copy: Any
    items: list[tuple[Any, Any]]  # what the copy first held


@dataclass(eq=False)
class Input:
    """A real tensor that the traced function touches."""

    label: str
    name: str  # of the variable that holds the tensor in the guards
    stand_in: Tensor
    given: Value  # the stand-in's first value
    position: int  # of its array
    is_captured: bool
    written_in: int | None = None  # the least `context.paused` of any write to it
    knows_grad: bool = False
    sets_grad: bool = False

    @property
    def is_written(self) -> bool:
        return self.written_in is not None

    def has_new_derivatives(self) -> bool:
        return _derivatives(self.stand_in._value) != _derivatives(self.given)


def _derivatives(value: Value) -> list[object]:
    if not isinstance(value, Wrapped):
        return []
    if isinstance(value, Dual):
        return [id(raw(value.tangent)), *_derivatives(value.tangent), *_derivatives(value.inner)]
    return [getattr(value, "entry", None), *_derivatives(value.inner)]


def _independent(computed: Sequence[Entry], targets: Sequence[Entry]) -> bool:
    return set(targets).isdisjoint(history(p for x in computed for p in x.parents if p is not None))


class Trace:
    """What `context.trace` holds while a function runs on stand-ins."""

    def __init__(self, is_symbol: SizeChoice) -> None:
        self.builder = Builder()
        self.scope = self.builder.scope
        self.guards = Guards()
        self.snapshots = Snapshots(self.guards)
        self.layouts = Layouts(self.scope, self._memory_of)
        self.inputs: dict[Tensor, Input] = {}  # by stand-in
        self.containers: list[Container] = []
        self.actual = Parts(list(context.levels))  # of the inputs, in the traced call
        self.traced = Parts([BASE_LEVEL, *map(twin_of, context.levels[1:])])
        self.array_names: list[str] = []  # in the guards
        self.entry_names: list[str] = []
        self.written: set[Tensor] = set()  # the roots
        self.has_returned = False  # what runs afterwards belongs to a backward pass
        self.derivatives = 0  # how many backward stages have been compiled
        self.decisions = 0, 0  # how many choices sharding has made, and a checksum of them
        self._is_sealed = False
        self._is_symbol = is_symbol
        self._by_real: dict[Tensor, Input] = {}
        self._bound_symbols: set[str] = set()
        self._guard_context()

    def _guard_context(self) -> None:
        guards, levels = self.guards, context.levels
        guards.let("context.levels", "levels")
        claim = f"the call is inside {len(levels) - 1} ol.func transformations"
        guards.require(f"len(levels) == {len(levels)}", claim)
        mode = "off" if context.paused >= 0 else "on"
        guards.require(f"context.paused == {int(context.paused)}", f"grad mode is {mode}")
        casts = (f"{dtype} on {device}" for device, dtype in (context.autocast or {}).items())
        claim = f"autocast is {', '.join(casts) or 'off'}".removesuffix(" on cpu")
        guards.require(f"context.autocast == {guards.constant(context.autocast)}", claim)
        for i, twin in enumerate(self.traced.levels[1:], 1):
            same = f"{guards.constant(kind_of)}(levels[{i}]) == {guards.constant(kind_of(twin))}"
            guards.require(same, f"transformation {i} is of the same kind")
            if hasattr(twin, "batch_size"):
                twin.batch_size = self.size(f"the batch size of vmap {i}", twin.batch_size)
                self._bind_size(twin.batch_size, f"levels[{i}].batch_size")
                claim = self.scope.describe(f"vmap {i} maps over {twin.batch_size} examples")
                guards.require(f"levels[{i}].batch_size == {twin.batch_size}", claim)

    @contextmanager
    def running(self, levels: Sequence[Any]) -> Iterator[None]:
        """Record what this thread does, inside the transformations `levels`."""
        modes = {"paused": context.paused, "autocast": context.autocast}  # restored afterwards
        with changed(trace=self, record=self.builder.record, levels=tuple(levels), **modes):
            yield

    def size(self, label: str, value: int, declared: bool = False) -> Size:
        if declared or self._is_symbol(label, value):
            return self.scope.size(label, value, declared=declared)
        return value

    def _bind_size(self, size: Size, expression: str) -> None:
        if isinstance(size, SymInt) and size.text not in self._bound_symbols:
            self._bound_symbols.add(self.guards.let(expression, size.text))

    def argument(self, real: Tensor, name: str, label: str, shape: Callable[[], Shape]) -> Tensor:
        """The stand-in for a tensor that the guards find anew in each call, in `name`."""
        if real in self._by_real:
            known = self._by_real[real]
            self.guards.require(f"{name} is {known.name}", f"{label} is {known.label}")
            return known.stand_in
        kind = type(real)
        claim = f"{label} is a {kind.__name__}"
        self.guards.require(f"type({name}) is {self.guards.constant(kind)}", claim)
        return self._admit(real, name, label, shape, is_captured=False)

    def stand_in(self, tensor: Tensor) -> Tensor:
        data = raw(tensor._value)
        if type(data) is Node:
            if data.builder is not self.builder:
                raise escaped(data)
            return tensor
        known = self._by_real.get(tensor)
        if known is None:
            if self._is_sealed:
                raise TraceError(
                    f"{user_line()}: a higher derivative of a compiled function reads a tensor "
                    "that its first derivative does not; compile the differentiation too"
                )
            label = f"the tensor captured at {user_line()}"
            name = self.guards.constant(tensor)
            return self._admit(tensor, name, label, lambda: tensor._value.shape, is_captured=True)
        if not known.is_captured:
            known.is_captured = True
            claim = f"{known.label} is the tensor captured at {user_line()}"
            self.guards.require(f"{known.name} is {self.guards.constant(tensor)}", claim)
        return known.stand_in

    def _admit(
        self, real: Tensor, name: str, label: str, shape: Callable[[], Shape], is_captured: bool
    ) -> Tensor:
        with changed(trace=None, record=None, levels=tuple(self.actual.levels)):
            value = real._value = settled(real.value)
        if type(raw(value)) is Node:
            raise escaped(raw(value))
        first_entry = len(self.actual.entries)
        form = self.actual.add(value)

        def cut(size: Size, lengths: Any) -> Lengths:
            if is_captured or (isinstance(size, int) and lengths == even(size, [len(lengths)])):
                return lengths  # type: ignore[no-any-return]
            return self.scope.shards(label, lengths)

        traced = self.traced.add_input(form, shape(), self.actual, self.builder, cut)
        stand_in = wrap(traced, type(real))
        if hasattr(real, "__dict__"):
            vars(stand_in).update(vars(real))
        wrappers = Parts(self.traced.levels)
        wrappers.add(stand_in._value)
        for i, wrapper in enumerate(wrappers.followed.values(), first_entry):
            entry = self.actual.entries[i]
            if is_variable(entry):
                wrapper.entry = Leaf(stand_in) if type(entry) is Leaf else Entry()
            wrapper.entry.hooks = list(entry.hooks) if entry.hooks else None
            self.traced.entries[i] = wrapper.entry

        held = self.guards.let(f"{name}._value if {name}._link is None else {name}.value")
        conditions = self._conditions(form, held, label)
        if is_captured and len(self.actual.levels) == 1:
            self.guards.require_once(held, conditions)
        else:
            for condition, claim in conditions:
                self.guards.require(condition, claim)
        new = Input(label, name, stand_in, stand_in._value, centre(form), is_captured)
        for other in [x for x in self.inputs.values() if x.is_written]:
            self._share_write(other, new)
        self.inputs[stand_in] = self._by_real[real] = new
        return stand_in

    def _conditions(self, form: Form, name: str, label: str) -> list[tuple[str, str]]:
        """What makes the value in `name` one of this form, in the order that parts are added."""
        constant = self.guards.constant
        if not isinstance(form, Wrapper):
            node = self.traced.arrays[len(self.array_names)]
            self.array_names.append(name)
            has_shape, claim = self._shape_condition(
                f"{name}.shape", node.shape, f"{label} has shape"
            )
            dtype, rank = node.dtype, len(node.shape)
            is_array = f"type({name}) is ndarray"
            if node.device != "cpu":
                is_array = (
                    f"type({name}) is {constant(DeviceArray)} and {name}.device == {node.device!r}"
                )
            has_rank = f"{name}.ndim == {rank} and " if ":=" in has_shape else ""
            return [
                (
                    is_array,
                    f"{label} is on {node.device}, with no further derivatives or batch axes",
                ),
                (f"{name}.dtype == {constant(dtype)}", f"{label} is {dtype}"),
                (has_rank + has_shape, claim),
            ]
        kind = form.kind
        if kind is Sharded:
            return self._sharding_conditions(form, name, label)
        condition = f"type({name}) is {constant(kind)} and {name}.level is levels[{form.level}]"
        what = {Tracked: "requires grad", Dual: "has a tangent", Batched: "is mapped over"}[kind]
        found = [(condition, f"{label} {what}")]
        found += self._conditions(form.inner, f"{name}.inner", label)
        if kind is Dual:
            found += self._conditions(form.extra, f"{name}.tangent", f"{label}'s tangent")
        elif kind is Tracked:
            entry = self.actual.entries[form.extra]
            self.entry_names.append(f"{name}.entry")
            if is_variable(entry):
                found += [(f"type({name}.entry) is {constant(type(entry))}", f"{label} is a leaf")]
            else:
                found += [(f"not {constant(is_variable)}({name}.entry)", f"{label} is no leaf")]
        return found

    def _sharding_conditions(self, form: Wrapper, name: str, label: str) -> list[tuple[str, str]]:
        """They mention every rank's lengths, so that they hold on all ranks or on none."""
        constant, node = self.guards.constant, self.traced.arrays[len(self.array_names)]
        whole = next(x for x in self.traced.sharded if x.inner is node)
        how, held = whole.sharding, f"{name}.sharding"
        placed = f"{held}.placements == {constant(how.placements)}"
        conditions = [
            f"type({name}) is {constant(Sharded)} and {held}.mesh is {constant(how.mesh)}",
            f"{placed} and len({name}.shape) == {len(whole.shape)}",
        ]
        found = [(x, f"{label} lies on {how.mesh} as {how.placements}") for x in conditions]
        found.append(self._shape_condition(f"{name}.shape", whole.shape, f"{label} has shape"))
        for axis, lengths in enumerate(how.lengths):
            if lengths is not None:
                claim = f"{label} has shards of lengths"
                found.append(self._shape_condition(f"{held}.lengths[{axis}]", lengths, claim))
        return found + self._conditions(form.inner, f"{name}.inner", f"this rank's part of {label}")

    def _shape_condition(self, source: str, shape: Shape, claim: str) -> tuple[str, str]:
        """That the tuple `source`, of the right length, is `shape`. It binds any new symbols."""
        sizes = ""
        for axis, size in enumerate(shape):
            is_new = isinstance(size, SymInt) and size.text not in self._bound_symbols
            sizes += f"({size} := {source}[{axis}]), " if is_new else f"{size}, "
            self._bound_symbols.add(str(size))
        shown = tuple(n if isinstance(n, int) else "any" for n in shape)
        return f"{source} == ({sizes})", f"{claim} {shown}".replace("'any'", "any")

    def _memory_of(self, x: Tensor) -> Any:
        if x not in self.inputs or type(core(x._value)) is Sharded:  # ranks' layouts may differ
            return None
        if self._is_sealed:
            return None  # no guard can be added; a backward pass writes to no input
        return self.actual.arrays[self.inputs[x].position]

    def grad_of(self, tensor: Tensor) -> Tensor | None:
        x = self.stand_in(tensor)
        owner = self.inputs.get(x)
        if owner is not None and not owner.knows_grad:
            self._refuse_in_backward("use the .grad of")
            owner.knows_grad = True
            real = next(real for real, known in self._by_real.items() if known is owner)
            grad, label = real._grad, f"the .grad of {owner.label}"
            if grad is None:
                self.guards.require(f"{owner.name}._grad is None", f"{label} is None")
            else:
                name, shape = self.guards.let(f"{owner.name}._grad"), grad._value.shape
                shape = x.shape if shape == real._value.shape else shape
                x._grad = self.argument(grad, name, label, lambda: shape)
        return x._grad

    def set_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        x = self.stand_in(tensor)
        if x in self.inputs:
            self._refuse_in_backward("set the .grad of")
            self.inputs[x].knows_grad = self.inputs[x].sets_grad = True
        x._grad = None if grad is None else self.stand_in(grad)

    def _refuse_in_backward(self, action: str) -> None:
        if self.has_returned:
            raise TraceError(
                f"{user_line()}: the backward pass of a compiled function cannot {action} a "
                "tensor made outside it; call backward inside the compiled function"
            )

    def note_write(self, base: Tensor) -> None:
        self.written.add(root_of(base))
        target = self.inputs.get(base)
        if target is None:
            return
        self._refuse_in_backward("write to")
        if not self.actual.arrays[target.position].flags.writeable:
            raise RuntimeError(UNWRITABLE)
        if target.written_in is None or context.paused < target.written_in:
            target.written_in = context.paused
        for other in self.inputs.values():
            if other is not target:
                self._share_write(target, other)

    def _share_write(self, source: Input, target: Input) -> None:
        """Let `target` see what was written to `source`, wherever their memory is the same."""
        theirs, ours = (self.actual.arrays[x.position] for x in (source, target))
        if overlap.relation(theirs, ours) is None:
            return
        if theirs.dtype != ours.dtype or source.has_new_derivatives():
            why = "has another dtype" if theirs.dtype != ours.dtype else "would miss its derivative"
            raise TraceError(
                f"{user_line()}: cannot compile the write to {source.label}, because "
                f"{target.label} shares its memory and {why}; pass one tensor and take the views "
                "inside the function, or pass a clone()"
            )
        old, new = target.stand_in._value, raw(source.stand_in._value)
        target.stand_in._value = with_raw(old, overlap.after_write(ours, raw(old), theirs, new))
        self.written.add(target.stand_in)

    def note_backward(self, roots: Sequence[Entry], targets: Sequence[Entry] | None) -> None:
        """Guard what a backward pass assumes of the tape outside, which it cannot follow."""
        if self._is_sealed:
            return
        reached, guards = set(history(roots)), self.guards
        computed, named = [], []
        for i, entry in enumerate(self.traced.entries):
            if entry in reached:
                same = f"== {guards.constant(entry.hooks)}" if entry.hooks else "in (None, [])"
                guards.require(f"{self.entry_names[i]}.hooks {same}", "no hook has changed")
                computed += [i] * isinstance(entry, Outside)
            named += [i] * (entry in (targets or ()))
        if not computed or not (named or targets is None):
            return
        if targets is None or not _independent(
            *([self.actual.entries[i] for i in group] for group in (computed, named))
        ):
            raise TraceError(
                f"{user_line()}: this backward pass would go on through a tensor that was computed "
                "before the compiled function was called; compute that tensor inside the function, "
                "detach() it, or return the loss and call backward outside"
            )
        lists = (", ".join(self.entry_names[i] for i in group) for group in (computed, named))
        claim = "no input was computed from one that is differentiated by"
        guards.require("{}([{}], [{}])".format(guards.constant(_independent), *lists), claim)

    def watch(self, state: object) -> None:
        if not self._is_sealed:
            self.snapshots.watch(state)

    def live_number(self, label: str, read: Callable[[], float]) -> SymFloat:
        self._refuse_in_backward("run an optimizer on")
        number = self.scope.number(label, float(read()))
        self._bound_symbols.add(
            self.guards.let(f"float({self.guards.constant(read)}())", number.text)
        )
        return number

    def seal(self, leaving: Collection[Tensor]) -> tuple[Callable[..., Any], overlap.Relations]:
        """Finish the guards, and let go of the traced call's tensors.

        Returns `bind`, which gives a call's containers and tensors, its arrays, tape entries,
        symbols and levels, and what `Memory.survey` finds.
        """
        guards, scope, inputs = self.guards, self.scope, list(self.inputs.values())
        constant = guards.constant
        passed = [x.name for x in inputs if not x.is_captured]
        captured = frozenset(id(real) for real, x in self._by_real.items() if x.is_captured)
        ids = "{" + ", ".join(f"id({name})" for name in passed) + "}"
        if len(passed) > 1:
            guards.require(f"len({ids}) == {len(passed)}", "no other tensor is passed twice")
        if passed and captured:
            guards.require(f"{constant(captured)}.isdisjoint({ids})", "no argument is captured too")
        for condition, line in scope.guards.items():
            guards.require(condition, f"{scope.describe(condition)}, because of {line}")
        values = [name if name in self._bound_symbols else "None" for name in scope.labels]
        guards.let(f"[{', '.join(values)}]", "symbols")
        guards.let(f"[{', '.join(self.array_names)}]", "arrays")
        plain = [x for x in inputs if type(core(x.given)) is not Sharded]
        arrays = {x.stand_in: self.array_names[x.position] for x in plain}
        self.layouts.guard(guards, arrays, self.written, leaving)
        written = frozenset(x.position for x in inputs if x.is_written)
        held = {x.position for x in inputs if x.is_captured}
        survey = Memory(len(self.array_names), held, written).survey
        shared = survey(self.actual.arrays)[2] or {}
        guards.let(f"{constant(survey)}(arrays)", "strided, storages, shared")
        if written:
            how = "in the same way" if shared else "nowhere"
            claim = f"what is written is writable, and overlaps other tensors {how}"
            guards.require(f"shared == {constant(shared)}", claim)
        self.snapshots.finish()
        objects = ", ".join([x.name for x in self.containers] + [x.name for x in inputs])
        entries = ", ".join(self.entry_names)
        self._is_sealed = True
        self._by_real = {real: x for real, x in self._by_real.items() if x.is_captured}
        del self.actual
        call = f"[{objects}], arrays, [{entries}], symbols, levels"
        return guards.function(f"{call}, strided, storages"), shared

    def captured(self) -> list[Tensor]:
        return [real for real, x in self._by_real.items() if x.is_captured]
