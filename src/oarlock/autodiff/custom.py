"""Applies a function that brings its own derivatives, under any stack of transformations.

Like `bind`, `apply` peels the innermost transformation off the operands and calls itself.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol

from oarlock.autodiff.batching import Batched
from oarlock.autodiff.forward import Dual, split
from oarlock.autodiff.gradients import detached
from oarlock.autodiff.laplacian import Jet, Step
from oarlock.autodiff.tape import ZERO, Custom, Entry, Result, Tracked, peeled
from oarlock.ir.bodies import BodyBuilder
from oarlock.ir.dispatch import Level, Params, Value, Wrapped, context, new_level, raw, settled
from oarlock.ir.primitive import Handler, Marker, Several, outline
from oarlock.ir.symbolic import Size
from oarlock.primitives.movement import broadcast, copy
from oarlock.primitives.reductions import reduce
from oarlock.sharding.values import core
from oarlock.tensor.outside import ledger, same_bits

Values = Sequence[Value]


class CustomCall(Protocol):
    """One call of such a function. `forward` runs once, and sets the last three attributes."""

    name: str
    results: int  # outputs after these are intermediates, which are made only to be saved
    varies: Sequence[bool]  # for each output, whether it depends smoothly on the inputs
    saved: Sequence[int]  # what the derivatives read, as positions in the inputs and then outputs

    def forward(self, inputs: Values) -> Values: ...
    def backward(self, saved: Values, cotangents: Values, wanted: Sequence[bool]) -> Values: ...
    def jvp(self, saved: Values, tangents: Values) -> Values: ...


def apply(call: CustomCall, inputs: Values) -> Values:
    """The outputs of `call`."""
    inputs = list(map(settled, inputs))
    top = max((x for x in inputs if isinstance(x, Wrapped)), key=lambda x: x.level, default=None)
    if isinstance(top, Tracked):
        return _recorded(call, inputs, top.level)
    if isinstance(top, Jet):
        return _with_laplacians(call, inputs, top.level)
    if isinstance(top, Dual):
        return _pushed_forward(call, inputs, top.level)
    if isinstance(top, Batched):
        mapped = [_is_batched(x, top.level) for x in inputs]
        inners = [x.inner if is_mapped else x for x, is_mapped in zip(inputs, mapped)]
        outputs = apply(_Mapped(call, mapped, top.level, top.inner.shape[0]), inners)
        return [Batched(y, top.level) for y in outputs]
    builder = getattr(context.record, "__self__", None)
    outputs = (
        _marked(call, inputs, builder) if type(builder) is BodyBuilder else call.forward(inputs)
    )
    if any(y is not core(y) for y in outputs):
        raise RuntimeError(f"{call.name} uses a tensor that vmap maps; pass it as an argument")
    return outputs


def _marked(call: CustomCall, inputs: Values, builder: BodyBuilder) -> Values:
    """In a body, which is differentiated later, a node must remember the call."""
    was_opaque, builder.is_opaque = builder.is_opaque, True
    try:
        outputs = [builder.stopped(builder.node(y)) for y in call.forward(inputs)]
    finally:
        builder.is_opaque = was_opaque
    params = {"call": call, "inputs": len(inputs)}
    return builder.record(custom_call, [*inputs, *outputs], params) if outputs else []


class _CustomCallMarker(Several, Marker):
    """Its operands are the `inputs` of a `call` and then its outputs, which it gives back."""

    def __call__(self, *operands: Value, **params: Any) -> Value:
        count = params["inputs"]
        made = map(detached, operands[count:])
        return tuple(apply(_Finished(params["call"], count), [*operands[:count], *made]))

    def infer_each(self, *operands: Value, inputs: int, **_: Any) -> tuple[Any, ...]:
        return tuple(map(outline, operands[inputs:]))

    def evaluate(self, run: Handler, operands: Sequence[Value], params: Params) -> Value:
        return tuple(operands[params["inputs"] :])

    def is_worth_saving(self, operands: Sequence[Value], params: Params) -> bool:
        return False


custom_call = _CustomCallMarker("custom_call")


class _Finished:
    """A call whose `forward` has run: its outputs follow its `count` inputs."""

    def __init__(self, call: CustomCall, count: int) -> None:
        self.name, self.results, self.varies = call.name, call.results, call.varies
        self.saved: Sequence[int] = [i + len(call.varies) * (i >= count) for i in call.saved]
        self._call, self._count = call, count

    def forward(self, inputs: Values) -> Values:
        return inputs[self._count :]

    def backward(self, saved: Values, cotangents: Values, wanted: Sequence[bool]) -> Values:
        found = self._call.backward(saved, cotangents, wanted[: self._count])
        return [*found, *[None] * len(self.varies)]

    def jvp(self, saved: Values, tangents: Values) -> Values:
        return self._call.jvp(saved, tangents[: self._count])


def _saved(call: CustomCall, inputs: Values, outputs: Values) -> Values:
    values = [*inputs, *outputs]
    return [values[position] for position in call.saved]


def _refuse_intermediate(name: str) -> NoReturn:
    raise RuntimeError(
        f"cannot differentiate the derivative of {name}, which reads a tensor that forward saved "
        "but did not return; return it, compute it again from the inputs, or if it is a constant "
        "pass it to ctx.mark_non_differentiable"
    )


def _recorded(call: CustomCall, inputs: Values, level: Level) -> Values:
    inners, parents = zip(*[peeled(x, level) for x in inputs])
    outputs = apply(call, inners)
    if level <= context.paused:
        return outputs

    def source(position: int) -> Entry | None:
        if position < len(parents):
            return parents[position]  # type: ignore[no-any-return]
        index, owner = position - len(parents), this()
        assert owner is not None
        return (results[index]() or Result(owner, index)) if call.varies[index] else None

    def pull_back(cotangents: Values, wanted: list[bool], create_graph: bool) -> Values:
        cotangents = [None if g is ZERO else g for g in cotangents]
        if all(g is None for g in cotangents):
            return [ZERO] * len(parents)
        if any(g is not None for g in cotangents[call.results :]):
            _refuse_intermediate(call.name)
        # The function may write to what it saved, so a copy stands in only where it must.
        found = [x if x is old or same_bits(raw(x), raw(old)) else old for x, old in pairs]
        values = [
            Tracked(x, level, origin) if create_graph and (origin := source(position)) else x
            for x, position in zip(found, call.saved)
        ]
        return call.backward(values, cotangents[: call.results], wanted)

    saved, keeper = _saved(call, inners, outputs), ledger()
    pairs = [(x, keeper.kept(x)) for x in saved]
    entry = Custom(call.name, parents, len(outputs), pull_back, [old for _, old in pairs], keeper)
    entries = [Result(entry, i) for i in range(len(outputs))]
    # Weak, so that the saved values go as soon as the outputs do.
    this, results = weakref.ref(entry), [weakref.ref(result) for result in entries]
    return [Tracked(y, level, e) if v else y for y, e, v in zip(outputs, entries, call.varies)]


class _Intermediate(Dual):
    """A value whose tangent nobody knows. That is an error only if it is used."""

    __slots__ = ("name",)

    def __init__(self, inner: Value, level: Level, name: str) -> None:
        self.inner, self.level, self.name = inner, level, name

    @property
    def tangent(self) -> Value:
        _refuse_intermediate(self.name)


def _pushed_forward(call: CustomCall, inputs: Values, level: Level) -> Values:
    primals, tangents = zip(*[split(x, level) for x in inputs])
    outputs = apply(call, primals)
    slopes = call.jvp(_saved(call, primals, outputs), tangents)
    results = [y if t is None else Dual(y, level, t) for y, t in zip(outputs, slopes)]
    return results + _intermediates(call, outputs, level)


def _intermediates(call: CustomCall, outputs: Values, level: Level) -> list[Value]:
    rest = list(zip(outputs, call.varies))[call.results :]
    return [_Intermediate(y, level, call.name) if varies else y for y, varies in rest]


def _with_laplacians(call: CustomCall, inputs: Values, level: Level) -> Values:
    step = Step(inputs, level)
    outputs = apply(call, step.primals)

    def rule(tangents: Values, results: Values, primals: Values) -> Values:
        rest, top = outputs[call.results :], context.levels[-1]
        if any(split(x, top)[1] is not None for x in primals):  # the rule is being differentiated
            rest = _intermediates(call, outputs, top)
        return call.jvp(_saved(call, primals, [*results, *rest]), tangents)

    return step.follow(rule, outputs[: call.results]) + _intermediates(call, outputs, level)


def _is_batched(value: Value, level: Level) -> bool:
    return isinstance(value, Batched) and value.level is level


class _Mapped:
    """`call` over a first axis, which the `mapped` inputs and all the outputs have."""

    def __init__(self, call: CustomCall, mapped: Sequence[bool], level: Level, size: Size) -> None:
        self.name, self._call, self._mapped = call.name, call, mapped
        self._level, self._size = level, size

    def forward(self, inputs: Values) -> Values:
        call, level = self._call, self._level
        outputs = call.forward(
            [Batched(x, level) if m else x for x, m in zip(inputs, self._mapped)]
        )
        self.results, self.varies, self.saved = call.results, call.varies, call.saved
        return [self._stacked(y, level) for y in outputs]

    def backward(self, saved: Values, cotangents: Values, wanted: Sequence[bool]) -> Values:
        found = self._over_examples(
            lambda saved, g: self._call.backward(saved, g, wanted),
            saved,
            cotangents,
            [True] * len(cotangents),
        )
        return [
            g if g is None or is_mapped else reduce(g, op="add", axes=(0,))
            for g, is_mapped in zip(found, self._mapped)
        ]

    def jvp(self, saved: Values, tangents: Values) -> Values:
        return self._over_examples(self._call.jvp, saved, tangents, self._mapped)

    def _over_examples(
        self,
        rule: Callable[[Values, Values], Values],
        saved: Values,
        vectors: Values,
        mapped: Sequence[bool],
    ) -> Values:
        has_axis = [*self._mapped, *[True] * len(self.varies)]
        # A new level: the vmap may have returned, and other transformations may have begun.
        with new_level() as level:
            vars(level).update(randomness="error", batch_size=self._size)
            found = rule(
                [Batched(x, level) if has_axis[k] else x for x, k in zip(saved, self.saved)],
                [Batched(v, level) if m and v is not None else v for v, m in zip(vectors, mapped)],
            )
            return [None if x is None else self._stacked(x, level) for x in found]

    def _stacked(self, value: Value, level: Level) -> Value:
        if _is_batched(value, level):
            return value.inner
        return copy(broadcast(value, shape=(self._size, *value.shape)))
