"""Traces a function into the body of a loop or a branch.

A tensor from outside that the function touches is *captured*: it becomes one more input of the
body, and its value, with whatever follows its derivatives, one more operand of the node.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from oarlock.autodiff.backward import history
from oarlock.autodiff.batching import example_number
from oarlock.autodiff.tape import Entry, Tracked, tracked
from oarlock.compiler.capture.flattening import twin_of
from oarlock.compiler.capture.layouts import Layouts
from oarlock.ir import dtypes
from oarlock.ir.bodies import BodyBuilder
from oarlock.ir.calls import holding
from oarlock.ir.dispatch import BASE_LEVEL, Level, Value, changed, context, raw, settled
from oarlock.ir.graph import Graph, Node
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.symbolic import Scope
from oarlock.primitives.control import row_of
from oarlock.primitives.movement import transferred
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.tensor import current

_INSIDE = "inside a loop, a branch or a checkpoint"


class _Given(Entry):
    """An input of a body, on a tape that a derivative inside the body may use."""

    __slots__ = ()


@dataclass(eq=False)
class Captured:
    tensor: Tensor  # as the code around the body knows it
    value: Value
    node: Node
    stand_in: Tensor
    written_in: int | None = None  # the least `context.paused` of any write to it


def current_scope() -> Scope:
    builder = getattr(context.record, "__self__", None)
    return Scope() if builder is None else builder.scope


class Body:
    """The `Tracer` while a body is traced. Its first inputs are like `given`.

    A user's function is traced `as_called`: in the grad mode and the transformations around it.
    """

    decisions = 0, 0

    def __init__(self, scope: Scope, given: Sequence[Value], as_called: bool = False) -> None:
        fields = ("trace", "record", "levels", "paused", "device")
        self._outer = {name: getattr(context, name) for name in fields}
        self._modes: dict[str, Any] = {"levels": (BASE_LEVEL,), "paused": -1, "autocast": None}
        if as_called:
            self._modes = {"levels": tuple(map(self._inner_level, context.levels))}
            self._modes["paused"] = context.paused
        self.builder = BodyBuilder(scope, self._modes["paused"])
        self.layouts = Layouts(scope, lambda x: None)
        self.inputs = [self.input_like(x) for x in given]
        self.captured: dict[Tensor, Captured] = {}  # by the tensor around the body
        self.made: Any = None  # what the function has returned
        self._stand_ins: dict[Tensor, Captured] = {}
        self._arguments: set[Tensor] = set()

    def _inner_level(self, level: Any) -> Level:
        """Each example of a vmap may need its number, to draw random numbers of its own."""
        if getattr(level, "randomness", None) != "different":
            return level  # type: ignore[no-any-return]
        twin: Any = twin_of(level)
        twin.example = partial(self._example, level, [])
        return twin  # type: ignore[no-any-return]

    def _example(self, level: Any, found: list[Tensor]) -> Value:
        if not found:
            with self._outside():
                found.append(wrap(example_number(level)))
        return found[0].value

    def input_like(self, x: Value) -> Node:
        return self.builder.input(tuple(x.shape), x.dtype, x.device)

    @contextmanager
    def running(self) -> Iterator[None]:
        with changed(trace=self, record=self.builder.record, blame=None, **self._modes):
            yield

    def _outside(self) -> AbstractContextManager[None]:
        return changed(**self._outer)

    def arguments(self, nodes: Sequence[Node] | None = None) -> list[Tensor]:
        """The inputs, or other nodes, as a user's function gets them. Any may require grad."""
        level = next(x for x in reversed(context.levels) if x.differentiates_in_reverse)
        tensors = [
            wrap(Tracked(x, level, _Given()) if x.dtype in dtypes.INEXACT else x)
            for x in (self.inputs if nodes is None else nodes)
        ]
        self._arguments.update(tensors)
        return tensors

    def result(self, x: Tensor) -> Node:
        """A tensor that a user's function returns."""
        value = settled(x.value)
        follower = tracked(value)
        if follower is not None and any(entry.hooks for entry in history([follower.entry])):
            raise TraceError(
                f"{user_line()}: a tensor's hook or retain_grad() cannot work {_INSIDE}; "
                "use an ol.autograd.Function, or return the tensor"
            )
        return self.node(raw(value))

    def stand_in(self, tensor: Tensor) -> Tensor:
        data = raw(tensor._value)
        if type(data) is Node and data.builder is self.builder:
            return tensor
        if (known := self.captured.get(tensor)) is None:
            with self._outside():
                tensor = current(tensor)
                value = settled(tensor.value)
            known = self.captured.get(tensor) or self._capture(tensor, value)
        return known.stand_in

    def _capture(self, tensor: Tensor, value: Value) -> Captured:
        node, follower = self.input_like(value), tracked(value)
        inner = node if follower is None else Tracked(node, follower.level, _Given())
        stand_in = wrap(inner, type(tensor))
        if hasattr(tensor, "__dict__"):
            vars(stand_in).update(vars(tensor))
        new = Captured(tensor, value, node, stand_in)
        self.captured[tensor] = self._stand_ins[stand_in] = new
        return new

    def node(self, value: Value) -> Node:
        return self.builder.node(value)

    def tensor_on(self, array: Any) -> Any:
        with self._outside():
            return None if context.trace is None else context.trace.tensor_on(array)

    def grad_of(self, tensor: Tensor) -> Tensor | None:
        return self._own(tensor)._grad

    def set_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        self._own(tensor)._grad = grad

    def _own(self, tensor: Tensor) -> Tensor:
        x = self.stand_in(tensor)
        if x in self._stand_ins or x in self._arguments:
            _refuse_grad()
        return x

    def note_backward(self, roots: Sequence[Entry], targets: Sequence[Entry] | None) -> None:
        if targets is None and any(type(entry) is _Given for entry in history(roots)):
            _refuse_grad()

    def note_write(self, base: Tensor) -> None:
        if base in self._arguments:
            raise TraceError(
                f"{user_line()}: a loop's function cannot write to its arguments; write to a "
                "clone(), and return that"
            )
        if context.paused > self.builder.paused and tracked(base._value) is not None:
            raise TraceError(
                f"{user_line()}: {_INSIDE}, a tensor that requires grad cannot be written under "
                "no_grad or through detach(); compute a new tensor"
            )
        known = self._stand_ins.get(base)
        if known is not None and (known.written_in is None or context.paused < known.written_in):
            known.written_in = context.paused

    def watch(self, thing: object) -> None:
        with self._outside():
            if context.trace is not None:
                context.trace.watch(thing)

    def live_number(self, label: str, read: Callable[[], float]) -> Any:
        with self._outside():
            return read() if context.trace is None else context.trace.live_number(label, read)

    def applied(self, function: Callable[..., Any], *numbers: Any) -> Any:
        with self._outside():
            trace = context.trace
            return function(*numbers) if trace is None else trace.applied(function, *numbers)


def _refuse_grad() -> NoReturn:
    raise TraceError(
        f"{user_line()}: {_INSIDE}, the .grad of a tensor from outside can be neither read nor "
        "set; use ol.autograd.grad or ol.func.grad"
    )


Groups = tuple[Sequence[Value], Sequence[Value], Sequence[Value]]
"""The carries, the sliced operands and the rest."""


def traced(scope: Scope, function: Callable[..., Any], groups: Groups) -> Body:
    """A function of the three groups of values, which closes over no others."""
    carries, xs, rest = groups
    body = Body(scope, [*carries, *map(row_of, xs), *rest])
    first, second = len(carries), len(carries) + len(xs)
    with body.running():
        body.made = function(body.inputs[:first], body.inputs[first:second], body.inputs[second:])
    return body


def bound(
    primitive: Callable[..., Any],
    bodies: Sequence[Body],
    groups: Groups,
    outputs_of: Callable[[Any], Sequence[Value]] = list,
    **params: Any,
) -> tuple[Value, ...]:
    """Apply a primitive. Each body's outputs are `outputs_of(body.made)`, as found inside it."""
    captured = {x.tensor: x.value for body in bodies for x in body.captured.values()}
    outputs = []
    for body in bodies:
        with body.running():
            outputs.append([body.node(raw(y)) for y in outputs_of(body.made)])
    places = [x.device for x in groups[0]]
    for alike in list(zip(*outputs))[len(places) :]:
        places.append(next((y.device for y in alike if y.device != "cpu"), "cpu"))
    graphs = []
    for body, made in zip(bodies, outputs):
        own = body.captured
        extra = [own[x].node if x in own else body.input_like(y) for x, y in captured.items()]
        with body.running():
            made = [transferred(y, place) for y, place in zip(made, places, strict=True)]
        graphs.append(Graph(body.builder.scope, [*body.inputs, *extra], made))
    operands = [*groups[0], *groups[1], *groups[2], *captured.values()]
    counts = {"carries": len(groups[0]), "sliced": len(groups[1])}
    return primitive(*operands, **params, **counts, **holding(graphs)) if places else ()
