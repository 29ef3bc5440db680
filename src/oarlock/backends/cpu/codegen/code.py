"""Writes one function of LLVM IR, as text.

An instruction with no effect is written once, in the outermost loop that has all its operands.
That is all the optimization that kernels need before LLVM selects instructions, and skipping
LLVM's own passes makes a compile several times faster.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

BITS = {"half": 16, "float": 32, "double": 64} | {f"i{n}": n for n in (1, 8, 16, 32, 64)}
Integer: TypeAlias = "Value | int"


def _operator(integer: str, real: str = "", *, reflected: bool = False) -> Any:
    def method(self: Value, other: Any) -> Value:
        other = self.like(other)
        a, b = (other, self) if reflected else (self, other)
        return a.apply(real if a.is_real else integer, b)

    return method


@dataclass(slots=True, eq=False)
class Value:
    """A scalar or a vector. Arithmetic on it writes instructions; scalars spread as needed."""

    code: Code
    text: str
    element: str
    lanes: int = 1
    depth: int = 0  # of the scope that defines it

    __add__ = __radd__ = _operator("add", "fadd")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", reflected=True)
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")

    def __neg__(self) -> Value:
        return self.code.pure(f"fneg {self}", self) if self.is_real else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1  # type: ignore[no-any-return]

    def __str__(self) -> str:
        if self.lanes == 1:
            return f"{self.element} {self.text}"
        return f"<{self.lanes} x {self.element}> {self.text}"

    @property
    def type(self) -> str:
        return spell_type(self.element, self.lanes)

    @property
    def is_real(self) -> bool:
        return self.element in ("float", "double")

    def like(self, number: Any) -> Value:
        return number if isinstance(number, Value) else self.code.constant(number, self.element)

    def spread(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        if not self.text.startswith("%"):
            return Value(self.code, f"splat ({self})", self.element, lanes)
        vector = spell_type(self.element, lanes)
        first = self.code.pure(f"insertelement {vector} poison, {self}, i32 0", self, lanes=lanes)
        return first.shuffled([0] * lanes)

    def shuffled(self, order: Sequence[int], other: Value | None = None) -> Value:
        """The lanes at these positions; those of `other` count on from this vector's."""
        if len(order) == 1 and other is None:
            return self.lane(order[0])
        second = other or Value(self.code, "poison", self.element, self.lanes)
        mask = f"<{len(order)} x i32> <{', '.join(f'i32 {i}' for i in order)}>"
        text = f"shufflevector {self}, {second}, {mask}"
        return self.code.pure(text, self, second, lanes=len(order))

    def lane(self, i: int) -> Value:
        if self.lanes == 1:
            return self
        return self.code.pure(f"extractelement {self}, i32 {i}", self, lanes=1)

    def apply(self, instruction: str, other: Any, element: str = "") -> Value:
        a, b = matched(self, other)
        return self.code.pure(f"{instruction} {a}, {b.text}", a, b, element=element)

    def compare(self, predicate: str, other: Any) -> Value:
        return self.apply(f"{'f' if self.is_real else 'i'}cmp {predicate}", other, "i1")

    def cast(self, instruction: str, element: str) -> Value:
        if element == self.element:
            return self
        text = f"{instruction} {self} to {spell_type(element, self.lanes)}"
        return self.code.pure(text, self, element=element)

    def bits(self) -> Value:
        return self.cast("bitcast", f"i{BITS[self.element]}")

    def intrinsic(self, name: str, *others: Any) -> Value:
        """An LLVM intrinsic whose operands and result have one type."""
        values = matched(self, *others)
        kind = f"f{BITS[self.element]}" if self.is_real else self.element
        suffix = kind if values[0].lanes == 1 else f"v{values[0].lanes}{kind}"
        return self.code.call(f"llvm.{name}.{suffix}", *values)

    def choose(self, if_true: Any, if_false: Any) -> Value:
        model = if_true if isinstance(if_true, Value) else if_false
        condition, a, b = matched(self, model.like(if_true), model.like(if_false))
        return self.code.pure(f"select {condition}, {a}, {b}", a, b, condition)

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        name = f"llvm.vector.reduce.or.v{self.lanes}i1"
        self.code.declarations[name] = f"declare i1 @{name}({self.type})"
        return self.code.pure(f"call i1 @{name}({self})", self, lanes=1)


def spell_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def matched(first: Value, *others: Any) -> list[Value]:
    values = [first, *map(first.like, others)]
    lanes = max([value.lanes for value in values])
    return values if lanes == 1 else [value.spread(lanes) for value in values]


def packed(scalars: Sequence[Value]) -> Value:
    if len(scalars) == 1:
        return scalars[0]
    vector = Value(scalars[0].code, "poison", scalars[0].element, len(scalars))
    for i, scalar in enumerate(scalars):
        vector = vector.code.pure(f"insertelement {vector}, {scalar}, i32 {i}", vector, scalar)
    return vector


@dataclass
class _Scope:
    block: str  # the one that its next instruction goes to
    lines: list[str] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)


class Code:
    """The body of `void kernel(ptr arguments, i64 begin, i64 end)`."""

    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self._scopes = [_Scope("entry")]
        self._arguments: dict[tuple[int, str], Value] = {}
        self._count = 0
        self.begin, self.end = Value(self, "%begin", "i64"), Value(self, "%end", "i64")

    def module(self, name: str) -> str:
        head = f"define void @{name}(ptr %arguments, i64 %begin, i64 %end) nounwind {{"
        body = [head, "entry:", *self._scopes[0].lines, "ret void", "}"]
        return "\n".join([*body, *self.declarations.values(), _RARELY, ""])

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def constant(self, number: Any, element: str) -> Value:
        if element in ("float", "double"):
            if element == "float":
                (number,) = struct.unpack("f", struct.pack("f", number))
            return Value(self, f"0x{struct.pack('>d', number).hex()}", element)
        half = 1 << BITS[element] - 1
        return Value(self, str((int(number) + half) % (2 * half) - half), element)

    def integer(self, value: Integer) -> Value:
        return value if isinstance(value, Value) else self.constant(value, "i64")

    def pure(self, text: str, *operands: Value, element: str = "", lanes: int = 0) -> Value:
        """An instruction with no effect. Its type is the first operand's, unless given."""
        depth = max([operand.depth for operand in operands])
        scope, first = self._scopes[depth], operands[0]
        if (value := scope.known.get(text)) is None:
            name = f"%{self._name()}"
            value = Value(self, name, element or first.element, lanes or first.lanes, depth)
            scope.known[text] = value
            scope.lines.append(f"{name} = {text}")
        return value

    def effect(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def call(self, name: str, *values: Value) -> Value:
        """A function with no effect, whose result is like its first argument."""
        result, types = values[0].type, ", ".join(value.type for value in values)
        self.declarations[name] = f"declare {result} @{name}({types})"
        return self.pure(f"call {result} @{name}({', '.join(map(str, values))})", *values)

    def argument(self, number: int, element: str) -> Value:
        if (number, element) not in self._arguments:
            place = self.offset(Value(self, "%arguments", "ptr"), number, "i64")
            self._arguments[number, element] = self.load(place, element)
        return self._arguments[number, element]

    def offset(self, pointer: Value, index: Integer, element: str) -> Value:
        if isinstance(index, int) and not index:
            return pointer
        index = self.integer(index)
        return self.pure(f"getelementptr {element}, {pointer}, {index}", pointer, index)

    def load(
        self, pointer: Value, element: str, lanes: int = 1, *, changing: bool = False
    ) -> Value:
        """`changing` is for memory that the kernel also writes."""
        text = f"load {spell_type(element, lanes)}, {pointer}, align 1"
        if not changing:
            return self.pure(text, pointer, element=element, lanes=lanes)
        value = Value(self, f"%{self._name()}", element, lanes, len(self._scopes) - 1)
        self.effect(f"{value.text} = {text}")
        return value

    def fetch_add(self, pointer: Value, step: Value) -> Value:
        """Adds to an integer that threads share, and gives what it was."""
        value = Value(self, f"%{self._name()}", step.element, 1, len(self._scopes) - 1)
        self.effect(f"{value.text} = atomicrmw add {pointer}, {step} monotonic")
        return value

    def store(self, value: Value, pointer: Value) -> None:
        self.effect(f"store {value}, {pointer}, align 1")

    def loop(
        self,
        start: Integer,
        stop: Integer,
        step: int,
        body: Callable[[Any, list[Value]], Sequence[Value]],
        carried: Sequence[Value] = (),
    ) -> list[Value]:
        """`carried = body(i, carried)` for i from `start` to `stop`, which `step` lands on."""
        fixed = isinstance(start, int) and isinstance(stop, int)
        if fixed and stop - start <= step:
            return list(body(start, list(carried)) if stop > start else carried)  # type: ignore[operator]
        start, stop = self.integer(start), self.integer(stop)
        outer, depth, head, done = self._scopes[-1], len(self._scopes), self._name(), self._name()
        firsts = [start, *carried]
        phis = [Value(self, f"%{self._name()}", v.element, v.lanes, depth) for v in firsts]
        self._scopes.append(inner := _Scope(head))
        results = [v.spread(phi.lanes) for v, phi in zip(body(phis[0], phis[1:]), phis[1:])]
        following = phis[0] + step
        again = following.compare("ne", stop)
        enter = None if fixed else start.compare("slt", stop)
        self._scopes.pop()

        def merge(name: Value, first: Value, later: Value) -> str:
            sources = f"[{first.text}, %{outer.block}], [{later.text}, %{inner.block}]"
            return f"{name.text} = phi {name.type} {sources}"

        lines = outer.lines
        lines.append(f"br {enter}, label %{head}, label %{done}" if enter else f"br label %{head}")
        lines += [f"{head}:", *map(merge, phis, firsts, [following, *results]), *inner.lines]
        lines += [f"br {again}, label %{head}, label %{done}", f"{done}:"]
        lasts = [Value(self, f"%{self._name()}", v.element, v.lanes, depth - 1) for v in carried]
        if enter:
            lines += map(merge, lasts, carried, results)
        else:
            lines += [
                f"{last.text} = phi {last.type} [{result.text}, %{inner.block}]"
                for last, result in zip(lasts, results)
            ]
        outer.block = done
        return lasts

    @contextmanager
    def when(self, condition: Value, *, rarely: bool = False) -> Iterator[None]:
        """Effects written in the block happen only if `condition` holds."""
        outer, head, done = self._scopes[-1], self._name(), self._name()
        self._scopes.append(inner := _Scope(head))
        yield
        self._scopes.pop()
        branch = f"br {condition}, label %{head}, label %{done}{', !prof !0' if rarely else ''}"
        outer.lines += [branch, f"{head}:", *inner.lines, f"br label %{done}", f"{done}:"]
        outer.block = done

    def rarely(
        self, condition: Value, usual: Value, slow: Callable[[Value], Value], x: Value
    ) -> Value:
        """`slow(x)` in the lanes where `condition` holds, at no cost while it holds in none."""
        needed = condition.any()
        depth = max(needed.depth, usual.depth, x.depth)
        deeper, self._scopes = self._scopes[depth + 1 :], self._scopes[: depth + 1]
        before = self._scopes[-1].block
        with self.when(needed, rarely=True):
            pinned = Value(self, x.text, x.element, x.lanes, depth + 1)
            exact = condition.choose(slow(pinned), usual)
            sources = f"[{usual.text}, %{before}], [{exact.text}, %{self._scopes[-1].block}]"
        result = self.pure(f"phi {usual.type} {sources}", usual, needed, x)
        self._scopes += deeper
        return result


_RARELY = '!0 = !{!"branch_weights", i32 1, i32 100000}'
