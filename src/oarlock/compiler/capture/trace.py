"""A trace in progress: the stand-ins for real tensors, and what the function does to them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from oarlock.autodiff.backward import history
from oarlock.autodiff.batching import Batched
from oarlock.autodiff.forward import Dual
from oarlock.autodiff.tape import Entry, Leaf, Tracked, is_variable
from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.capture.arguments import Declared, entered, symbolic_axes
from oarlock.capture.call import Capture
from oarlock.capture.guards import Guards
from oarlock.capture.holders import Contents
from oarlock.capture.host import Host
from oarlock.capture.packages import Packages
from oarlock.capture.state import Found
from oarlock.capture.suspension import unobserved
from oarlock.capture.variations import Variations
from oarlock.compiler.capture import overlap
from oarlock.compiler.capture.aliasing import Memory
from oarlock.compiler.capture.flattening import (
    Flattened,
    Outside,
    TreeDef,
    Wrapper,
    centre,
    kind_of,
    settled,
    twin_of,
)
from oarlock.compiler.capture.layouts import Layouts, root_of
from oarlock.ir import dtypes
from oarlock.ir.dispatch import BASE_LEVEL, Value, Wrapped, changed, context, raw, with_raw
from oarlock.ir.graph import Builder, Node, escaped
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.placements import Lengths, even
from oarlock.ir.shapes import Shape
from oarlock.ir.sizes.programs import symbols_in
from oarlock.ir.symbolic import Size, SymFloat, SymInt
from oarlock.ops.conversion import asarray, from_memory
from oarlock.primitives.movement import UNWRITABLE
from oarlock.sharding.values import Sharded, core
from oarlock.tensor import Tensor, wrap

PACKAGES = Packages()


@dataclass(eq=False)
class Input:
    """A real tensor that the traced function touches."""

    label: str
    name: str  # of the variable that holds the tensor in the guards
    stand_in: Tensor
    given: Value  # the stand-in's first value
    position: int  # of its array
    is_captured: bool  # whether it is held by something other than the arguments' containers
    real: weakref.ref[Tensor]  # in the traced call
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


def _functions(hooks: Any) -> Iterator[Any]:
    return (x for hook in hooks or () for x in vars(hook).values() if callable(x))


def _on_host(array: Any) -> Tensor:
    value, is_shared = from_memory(array)
    if is_shared:  # a guard calls this each time, so it spares itself the operator's dispatch
        return wrap(value)
    with changed(device="cpu"):
        return asarray(array)


def _as_number(kind: type, x: Tensor) -> Any:
    """`float(x)` or `int(x)`."""
    is_integer = x.dtype.kind in "iu"
    if not (is_integer or (kind is float and x.is_floating_point())):
        return kind(x)
    return x.item() * 1.0 if is_integer and kind is float else x.item()


class Trace:
    """The `Tracer` while a function runs on stand-ins."""

    def __init__(self, variations: Variations, declared: Declared) -> None:
        self.builder = Builder()
        self.scope = self.builder.scope
        self.declared = declared
        self.guards = Guards(context=context, ndarray=np.ndarray)
        self.host = Host(
            Tensor,
            PACKAGES,
            self.scope,
            variations,
            self._untraced,
            lambda: context.trace is None,
            from_numpy=asarray,
            as_number=_as_number,
        )
        self.capture = Capture(self.host, self.guards)
        self.state = self.capture.forward
        self.layouts = Layouts(self.scope, self._memory_of)
        self.inputs: dict[Tensor, Input] = {}  # by stand-in
        self.actual = Flattened(list(context.levels))  # of the inputs, in the traced call
        self.traced = Flattened([BASE_LEVEL, *map(twin_of, context.levels[1:])])
        self.array_names: list[str] = []  # in the guards
        self.entry_names: list[str] = []
        self.written: set[Tensor] = set()  # the roots
        self.has_returned = False  # what runs afterwards belongs to a backward pass
        self.derivatives = 0  # how many backward stages have been compiled
        self.decisions = 0, 0  # how many choices sharding has made, and a checksum of them
        self._is_sealed = False
        self._spans, self._owners = overlap.Spans(), dict[int, Input]()  # by an array's position
        self._by_real: dict[int, Input] = {}
        self._outer_levels = context.levels
        self._guard_context()

    def _guard_context(self) -> None:
        guards, levels = self.guards, context.levels
        guards.let("context.levels", "levels")
        claim = f"the call is inside {len(levels) - 1} ol.func transformations"
        guards.require(f"len(levels) == {len(levels)}", claim)
        mode = "off" if context.paused >= 0 else "on"
        guards.require(f"context.paused == {int(context.paused)}", f"grad mode is {mode}")
        same = f"{guards.constant(dtypes.default)}() is {guards.constant(dtypes.default())}"
        guards.require(same, f"the default dtype is {dtypes.default()}")
        casts = (f"{dtype} on {device}" for device, dtype in (context.autocast or {}).items())
        claim = f"autocast is {', '.join(casts) or 'off'}".removesuffix(" on cpu")
        guards.require(f"context.autocast == {guards.constant(context.autocast)}", claim)
        for i, twin in enumerate(self.traced.levels[1:], 1):
            same = f"{guards.constant(kind_of)}(levels[{i}]) == {guards.constant(kind_of(twin))}"
            guards.require(same, f"transformation {i} is of the same kind")
            if hasattr(twin, "batch_size"):
                twin.batch_size = self.size(f"the batch size of vmap {i}", twin.batch_size)
                self._bind_size(twin.batch_size, f"levels[{i}].batch_size")
                claim = f"vmap {i} maps over {self.scope.describe(twin.batch_size)} examples"
                guards.require(f"levels[{i}].batch_size == {twin.batch_size}", claim)

    @contextmanager
    def running(self, levels: Sequence[Any]) -> Iterator[None]:
        """Record what this thread does, inside the transformations `levels`."""
        modes = {"paused": context.paused, "autocast": context.autocast}  # restored afterwards
        with changed(trace=self, record=self.builder.record, levels=tuple(levels), **modes):
            yield

    def _untraced(self) -> AbstractContextManager[None]:
        levels = (BASE_LEVEL,) if self._is_sealed else self._outer_levels
        return changed(trace=None, record=None, levels=levels)

    def size(self, label: str, value: int, declared: bool = False) -> Size:
        if declared or self.host.variations.is_symbolic_size(label, value):
            return self.scope.size(label, value, declared=declared)
        return value

    def _bind_size(self, size: Size, expression: str) -> None:
        if isinstance(size, SymInt) and size.symbol not in self.guards.bound:
            self.guards.bind(size.symbol, expression)

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run the function. Its writes to Python state last until `state` is restored."""
        args, kwargs = entered(self.state, self.declared, function, args, kwargs)
        self._admit_all((*args, *kwargs.values()))
        return self.capture.run(function, args, kwargs)

    def _admit_all(self, nest: Any) -> None:
        """Make inputs of an argument, or of those in a tuple, whether they are used or not."""
        if isinstance(nest, Tensor):
            self.stand_in(nest)
        for item in nest if isinstance(nest, tuple) else ():
            self._admit_all(item)

    def node(self, value: Value) -> Node:
        return self.builder.node(value)

    def applied(self, function: Callable[..., Any], *numbers: Any) -> Any:
        return self.state.numbers.applied(function, *numbers)

    def input_of(self, real: Tensor) -> Input | None:
        known = self._by_real.get(id(real))
        return known if known is not None and known.real() is real else None

    def stand_in(self, tensor: Tensor, shape: Shape | None = None) -> Tensor:
        data = raw(tensor._value)
        if type(data) is Node:
            if data.builder is not self.builder:
                raise escaped(data)
            return tensor
        if (known := self.input_of(tensor)) is not None:
            return known.stand_in
        if self._is_sealed:
            raise TraceError(
                f"{user_line()}: a derivative of a compiled function reads a tensor that the "
                "function and its first derivative did not; compile the differentiation too"
            )
        found = self.state.found(tensor)
        found = found or self.state.pin(tensor, f"the tensor captured at {user_line()}")
        assert found is not None
        shape = self._shape(found) if shape is None else shape
        admit = partial(self._admit, tensor, found.name, found.label, shape, not found.is_data)
        return unobserved(admit)

    def _shape(self, found: Found) -> Shape:
        shape, label = found.thing._value.shape, found.label
        return tuple(
            self.size(f"{label}.shape[{i}]", size, is_declared)
            for i, (size, is_declared) in enumerate(
                zip(shape, symbolic_axes(self.declared, found, shape))
            )
        )

    def tensor_on(self, array: Any) -> Tensor | None:
        """An input on the memory of a NumPy array, if the guards can find that in each call."""
        holder = None if self.has_returned else self.state.container(array)
        if not isinstance(holder, Contents) or array.dtype == bool:  # a mask may decide a size
            return None
        if holder.tensor is None and not holder.is_open:
            with self._untraced():
                tensor = _on_host(array)
            source = f"{self.guards.constant(_on_host)}({holder.found.name})"
            holder.tensor = self.state.reach(
                tensor, source, holder.found.label, holder.found, False
            )
        holder.takes += holder.tensor is not None
        return holder.tensor  # type: ignore[no-any-return]

    def check_arrays(self) -> None:
        """NumPy's reads and writes happen in the trace, and cannot mix with the program's."""
        read = [x for x in self.state.arrays() if x.is_open and isinstance(x.thing, np.ndarray)]
        for holder, is_changed in [(x, x.is_changed()) for x in read]:
            for x in self.inputs.values():
                memory = self.actual.arrays[x.position]
                if (is_changed or x.is_written) and np.may_share_memory(memory, holder.thing):
                    self.state.refuse(
                        f"this function writes to {holder.found.label}, and uses it both as a "
                        "NumPy array and as a tensor",
                        "use only the tensor inside",
                    )

    def _admit(
        self, real: Tensor, name: str, label: str, shape: Shape, is_captured: bool
    ) -> Tensor:
        with self._untraced():
            value = real._value = settled(real.value)
        if type(raw(value)) is Node:
            raise escaped(raw(value))
        first_array, first_entry = len(self.actual.arrays), len(self.actual.entries)
        treedef = self.actual.add(value)

        def cut(size: Size, lengths: Any) -> Lengths:
            if is_captured or (isinstance(size, int) and lengths == even(size, [len(lengths)])):
                return lengths  # type: ignore[no-any-return]
            return self.scope.shards(label, lengths)

        traced = self.traced.add_input(treedef, shape, self.actual, self.builder, cut)
        if is_captured and type(traced) is Node:
            self.builder.note_steady(traced, value)
        stand_in = wrap(traced, type(real))
        if hasattr(real, "__dict__"):
            vars(stand_in).update(vars(real))
        wrappers = Flattened(self.traced.levels)
        wrappers.add(stand_in._value)
        for i, wrapper in enumerate(wrappers.followed.values(), first_entry):
            entry = self.actual.entries[i]
            if is_variable(entry):
                wrapper.entry = Leaf(stand_in) if type(entry) is Leaf else Entry()
            wrapper.entry.hooks = list(entry.hooks) if entry.hooks else None
            self.traced.entries[i] = wrapper.entry

        held = self.guards.let(f"{name}._value if {name}._link is None else {name}.value")
        conditions = self._conditions(treedef, held, label)
        if is_captured and len(self.actual.levels) == 1 and not symbols_in(traced.shape):
            self.guards.require_once(held, conditions)
        else:
            for condition, claim in conditions:
                self.guards.require(condition, claim)
        new = Input(
            label, name, stand_in, stand_in._value, centre(treedef), is_captured, weakref.ref(real)
        )
        for array in self.actual.arrays[first_array:]:
            self._spans.add(array)
        self._owners[new.position] = new
        for other in self._near(new):
            if other.is_written:
                self._share_write(other, new)
        self.inputs[stand_in] = self._by_real[id(real)] = new
        return stand_in

    def _conditions(self, treedef: TreeDef, name: str, label: str) -> list[tuple[str, str]]:
        """What makes the value in `name` one of this treedef, in the order that parts are added."""
        constant = self.guards.constant
        if not isinstance(treedef, Wrapper):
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
        kind = treedef.kind
        if kind is Sharded:
            return self._sharding_conditions(treedef, name, label)
        condition = f"type({name}) is {constant(kind)} and {name}.level is levels[{treedef.level}]"
        what = {Tracked: "requires grad", Dual: "has a tangent", Batched: "is mapped over"}[kind]
        found = [(condition, f"{label} {what}")]
        found += self._conditions(treedef.inner, f"{name}.inner", label)
        if kind is Dual:
            found += self._conditions(treedef.extra, f"{name}.tangent", f"{label}'s tangent")
        elif kind is Tracked:
            entry = self.actual.entries[treedef.extra]
            self.entry_names.append(f"{name}.entry")
            if is_variable(entry):
                found += [(f"type({name}.entry) is {constant(type(entry))}", f"{label} is a leaf")]
            else:
                found += [(f"not {constant(is_variable)}({name}.entry)", f"{label} is no leaf")]
        return found

    def _sharding_conditions(
        self, treedef: Wrapper, name: str, label: str
    ) -> list[tuple[str, str]]:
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
        return found + self._conditions(
            treedef.inner, f"{name}.inner", f"this rank's part of {label}"
        )

    def _shape_condition(self, source: str, shape: Shape, claim: str) -> tuple[str, str]:
        """That the tuple `source`, of the right length, is `shape`. It binds any new symbols."""
        sizes = ""
        for axis, size in enumerate(shape):
            is_new = not symbols_in(size) <= self.guards.bound
            spelled = self.guards.computed(size)
            sizes += f"({spelled} := {source}[{axis}]), " if is_new else f"{spelled}, "
            self.guards.bound |= symbols_in(size)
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
            real: Any = owner.real()
            grad, label = real._grad, f"the .grad of {owner.label}"
            if grad is None:
                self.guards.require(f"{owner.name}._grad is None", f"{label} is None")
            else:
                self.state.reach(grad, f"{owner.name}._grad", label, None, False)
                is_alike = grad._value.shape == real._value.shape
                x._grad = self.stand_in(grad, x.shape if is_alike else None)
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
        for other in self._near(target):
            self._share_write(target, other)

    def _near(self, x: Input) -> list[Input]:
        """The other inputs whose memory may overlap that of `x`."""
        positions = self._spans.near(x.position)
        return [self._owners[i] for i in positions if i != x.position and i in self._owners]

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
                self.state.pin(tuple(_functions(entry.hooks)), "a hook")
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

    def watch(self, thing: object) -> None:
        state = self.capture.state
        state.pin(thing, f"a {type(thing).__name__}")
        state.expose(thing)

    def live_number(self, label: str, read: Callable[[], float]) -> SymFloat:
        self._refuse_in_backward("run an optimizer on")
        number = self.scope.number(label, float(read()))
        self.guards.bind(number.symbol, f"float({self.guards.constant(read)}())")
        return number

    def seal(
        self, leaving: Collection[Tensor], variables: Sequence[str]
    ) -> tuple[Callable[..., Any], overlap.Relations]:
        """Finish the guards, and let go of the traced call's tensors.

        Returns `bind`, which gives a call's `variables` and tensors, its arrays, tape entries,
        symbols and levels, and what `Memory.survey` finds.
        """
        guards, scope, inputs = self.guards, self.scope, list(self.inputs.values())
        constant = guards.constant
        self.capture.finish()
        for condition, line in scope.guards.items():
            guards.require(
                guards.computed(condition), f"{scope.describe(condition)}, because of {line}"
            )
        guards.list_symbols(len(scope.symbols))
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
        objects = ", ".join([*variables, *(x.name for x in inputs)])
        entries = ", ".join(self.entry_names)
        self._is_sealed = True
        del self.actual, self._outer_levels
        call = f"[{objects}], arrays, [{entries}], symbols, levels"
        return guards.function("function, args, kwargs", f"{call}, strided, storages"), shared
