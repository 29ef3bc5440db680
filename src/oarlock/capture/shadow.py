"""Tells the state what each instruction of a frame is about to use.

Python does not show a frame's stack, so a *shadow* of its top is kept: the objects that simple
instructions have put there, and UNKNOWN for the rest. Any instruction that is not listed here lets
the whole shadow escape, which is always safe. So a new version of Python can cost a needless guard,
and not a missing one.
"""

from __future__ import annotations

import dis
import functools
import importlib.util
import operator
import re
import sys
from collections.abc import Callable
from inspect import CO_OPTIMIZED
from types import CodeType, FrameType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from oarlock.capture import trampolines
from oarlock.capture.calls import Awaited
from oarlock.capture.holders import Elements
from oarlock.capture.loops import loop_targets
from oarlock.capture.packages import Trust
from oarlock.capture.state import State
from oarlock.capture.trampolines import TRAMPOLINES
from oarlock.capture.values import MISSING, UNKNOWN, is_a
from oarlock.ir.origin import TraceError

if TYPE_CHECKING:
    from oarlock.capture.observer import Observer

NULL = object()  # what Python puts beside a callee that is no method
_FOLDED = {"+": operator.add, "-": operator.sub, "%": operator.mod, "//": operator.floordiv}
_SIMPLE = (int, str)
_NAMES_A_SYMBOL = re.compile("SymFloat|SymInt")
_OF_ANY_NUMBER = re.compile("no len|iterable|not subscriptable|not callable")  # Python's TypeErrors


class Instruction(NamedTuple):
    act: Callable[[Shadow, Instruction], None]
    name: str
    argument: Any
    text: str
    effect: int  # on the stack's depth
    next: str = ""  # the name of the one after it
    targets: int | None = None  # of the loop that it starts or gives the iterable of


class Shadow:
    """One frame of followed code. Its methods in capitals stand for instructions."""

    def __init__(self, observer: Observer, frame: FrameType, trust: Trust) -> None:
        self.observer, self.state, self.calls = observer, observer.state, observer.calls
        self.attributes = observer.calls.attributes
        self.frame, self.trust = frame, trust
        self.instructions = _instructions(frame.f_code)
        self.stack: list[Any] = []
        self.keywords: tuple[str, ...] = ()
        self.afterwards: list[Callable[[], None]] = []
        self.awaited: tuple[Any, int] | None = None  # and where its result goes
        self.is_showing = False  # whether the instruction calls `print`
        self.chained: Any = None

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self.chained is not None and event != "opcode":
            self.chained = self.observer.forward(self.chained, frame, event, argument)
        if self.afterwards:
            self._finish_instruction(event != "exception")
        if event == "opcode":
            self.awaited, self.is_showing = None, False
            instruction = self.instructions[frame.f_lasti]
            self.calls.frame, self.calls.afterwards = frame, self.afterwards
            instruction.act(self, instruction)
            for name in tuple(self.state.reflected):
                self.attributes.search(name)
        elif event == "exception":
            self.forget()
            if self.trust is Trust.USER and _is_of_tracing(argument[1], self.state):
                # A handler would take a branch that the eager call does not.
                self.state.failure = self.state.failure or argument[1]
        elif event == "return":
            self.observer.leave(self, argument)
        return self

    def _finish_instruction(self, has_succeeded: bool) -> None:
        pending, self.afterwards = self.afterwards, []
        for action in pending:
            if has_succeeded or getattr(action, "func", None) is not Elements.note_appended:
                action()

    def pop(self) -> Any:
        return self.stack.pop() if self.stack else UNKNOWN

    def pop_many(self, count: int) -> list[Any]:
        return [self.pop() for _ in range(count)][::-1]

    def push(self, value: Any) -> None:
        if type(value) is Awaited:
            self.awaited = value.callee, len(self.stack)
        self.stack.append(UNKNOWN if value is MISSING or type(value) is Awaited else value)

    def forget(self, instruction: Instruction | None = None) -> None:
        for value in self.stack:
            self.state.escape(value)
        self.stack.clear()

    def is_printing(self) -> bool:
        """Whether what is being computed is an argument of `print`, or of a logger."""
        return self.is_showing or any(map(self.observer.shows, self.stack))

    def nothing(self, instruction: Instruction) -> None:
        pass

    def operation(self, instruction: Instruction) -> None:
        """Takes some values, and gives one."""
        for value in self.pop_many(1 - instruction.effect):
            self.state.escape(value)
        self.push(UNKNOWN)

    def add_to_display(self, instruction: Instruction) -> None:
        """Puts values in the list, set or dict that is being built."""
        self.state.escape(tuple(self.pop_many(-instruction.effect)))

    def dict_merge(self, instruction: Instruction) -> None:
        """`f(**keywords)`, which only passes them on."""
        earlier, more = self.pop_many(2)
        self.state.escape(earlier)
        merged: dict[str, Any] = {"": UNKNOWN}
        if type(more) is dict and all(type(key) is str for key in more):
            self.state.look_through(more)
            merged |= more
        else:
            self.state.escape(more)
        self.push(self.state.passed_on(merged))

    def get_iter(self, instruction: Instruction) -> None:
        if instruction.targets is None:
            self.state.escape(self.pop())
        else:
            self.state.look_through(self.pop(), unpacks=instruction.targets > 0)
        self.push(UNKNOWN)

    def discard(self, instruction: Instruction) -> None:
        self.pop_many(-instruction.effect)

    def load_const(self, instruction: Instruction) -> None:
        self.push(instruction.argument)

    def push_null(self, instruction: Instruction) -> None:
        self.push(NULL)

    def load_deref(self, instruction: Instruction) -> None:
        self.push(self.frame.f_locals.get(instruction.argument, UNKNOWN))

    def load_fast(self, instruction: Instruction) -> None:
        code, names = self.frame.f_code, instruction.argument
        for name in names if type(names) is tuple else [names]:
            is_cell = name in code.co_cellvars or name in code.co_freevars
            is_seen = not is_cell and code.co_flags & CO_OPTIMIZED
            self.push(self.frame.f_locals.get(name, UNKNOWN) if is_seen else UNKNOWN)

    def store_fast_load_fast(self, instruction: Instruction) -> None:
        self.pop()
        load = instruction._replace(argument=instruction.argument[1])
        self.afterwards.append(functools.partial(self.load_fast, load))  # it may be the one stored

    def copy(self, instruction: Instruction) -> None:
        depth = instruction.argument
        self.push(self.stack[-depth] if depth <= len(self.stack) else UNKNOWN)

    def swap(self, instruction: Instruction) -> None:
        top = self.pop_many(instruction.argument)
        top[0], top[-1] = top[-1], top[0]
        self.stack += top

    def _substitute(
        self, table: dict[str, Any], load: Instruction, value: Any, is_called: bool
    ) -> Any:
        """For one instruction, put a function that sees more in the place of `value`."""
        if not callable(value) or self.frame.f_globals is vars(trampolines):
            return value
        # One that is not called at once may be compared, or have an attribute read.
        name, is_called = load.argument, is_called and load.next not in ("LOAD_ATTR", "LOAD_METHOD")
        other = self.observer.substitute(value) if is_called else TRAMPOLINES.get(id(value))
        if other is None:
            return value
        before, table[name] = table.get(name, MISSING), other
        undo = table.pop if before is MISSING else table.__setitem__
        self.afterwards.append(functools.partial(undo, name, before))
        return other

    def load_global(self, instruction: Instruction) -> None:
        frame, name, is_called = self.frame, instruction.argument, instruction.effect == 2
        has_own_names = instruction.name == "LOAD_NAME" and frame.f_locals is not frame.f_globals
        if has_own_names:
            self.calls.subscript("__contains__", frame.f_locals, name)
        if has_own_names and name in frame.f_locals:
            self.push(self.calls.subscript("__getitem__", frame.f_locals, name))
            return
        value = self.attributes.global_(frame.f_globals, name)
        if value is MISSING:
            value = self.attributes.builtin(frame.f_builtins, name)
        is_mapped = next((x for x in self.stack[::-1] if x is not NULL), None) is map
        self.stack += [NULL] * is_called
        self.push(self._substitute(frame.f_globals, instruction, value, is_called or is_mapped))

    def store_global(self, instruction: Instruction) -> None:
        value = self.pop() if instruction.effect else MISSING
        if self.trust is Trust.USER:
            self.calls.write(self.state.globals(self.frame.f_globals), instruction.argument, value)
        else:
            self.state.escape(value)

    def store_name(self, instruction: Instruction) -> None:
        self.calls.subscript("__setitem__", self.frame.f_locals, instruction.argument, self.pop())

    def load_attr(self, instruction: Instruction) -> None:
        thing, name = self.pop(), instruction.argument
        value = self.attributes.load(thing, name)
        if type(thing) is ModuleType and vars(thing).get(name) is value:
            if sys.version_info >= (3, 13):
                is_called = instruction.next == "PUSH_NULL"
            else:
                is_called = bool(self.stack) and self.stack[-1] is NULL
            is_called = is_called or instruction.effect == 1
            value = self._substitute(vars(thing), instruction, value, is_called)
        self.stack += [NULL] * instruction.effect
        self.push(value)

    def load_super_attr(self, instruction: Instruction) -> None:
        function, *args = self.pop_many(3)
        self.push(self.calls.call(function, args))
        self.load_attr(instruction._replace(effect=instruction.effect + 2))

    def store_attr(self, instruction: Instruction) -> None:
        thing = self.pop()
        value = self.pop() if instruction.name == "STORE_ATTR" else MISSING
        self.attributes.store(thing, instruction.argument, value)

    def import_name(self, instruction: Instruction) -> None:
        level, names = self.pop_many(2)
        self.push(UNKNOWN)
        if level is not UNKNOWN and names is not UNKNOWN:
            path = "." * level + instruction.argument
            self.afterwards.append(functools.partial(self._imported, path, bool(names)))

    def _imported(self, path: str, is_whole: bool) -> None:
        name = importlib.util.resolve_name(path, self.frame.f_globals.get("__package__"))
        self.stack[-1] = sys.modules.get(name if is_whole else name.partition(".")[0], UNKNOWN)

    def import_from(self, instruction: Instruction) -> None:
        self.push(
            self.attributes.load(self.stack[-1] if self.stack else UNKNOWN, instruction.argument)
        )

    def binary_subscr(self, instruction: Instruction) -> None:
        self.push(self.calls.subscript("__getitem__", *self.pop_many(2)))

    def binary_slice(self, instruction: Instruction) -> None:
        self.build_slice(instruction._replace(effect=-1))
        self.binary_subscr(instruction)

    def store_subscr(self, instruction: Instruction) -> None:
        value, thing, key = self.pop_many(3)
        self.calls.subscript("__setitem__", thing, key, value)

    def delete_subscr(self, instruction: Instruction) -> None:
        self.calls.subscript("__delitem__", *self.pop_many(2))

    def contains_op(self, instruction: Instruction) -> None:
        key, thing = self.pop_many(2)
        self.calls.subscript("__contains__", thing, key)
        self.push(UNKNOWN)

    def is_op(self, instruction: Instruction) -> None:
        self.pop_many(2)
        self.push(UNKNOWN)

    def test(self, instruction: Instruction) -> None:
        self.calls.test(self.pop())
        self.stack += [UNKNOWN] * (instruction.effect + 1)

    def _built(self, instruction: Instruction, build: Callable[..., Any]) -> None:
        parts = self.pop_many(1 - instruction.effect)
        if any(x is UNKNOWN for x in parts):
            self.state.escape(tuple(parts))
            self.push(UNKNOWN)
        else:
            self.push(build(*parts))

    def build_tuple(self, instruction: Instruction) -> None:
        self._built(instruction, lambda *parts: parts)

    def build_slice(self, instruction: Instruction) -> None:
        self._built(instruction, lambda *parts: self.state.escape(parts) or slice(*parts))

    def build_string(self, instruction: Instruction) -> None:
        self._built(instruction, lambda *parts: "".join(parts))

    def format_value(self, instruction: Instruction) -> None:
        value, *spec = parts = self.pop_many(1 - instruction.effect)
        is_plain = not spec and not instruction.text and type(value) in _SIMPLE
        for part in () if self.is_printing() else parts:
            self.state.show(part)
        self.push(format(value) if is_plain else UNKNOWN)

    def binary_op(self, instruction: Instruction) -> None:
        if instruction.text == "[]":
            self.binary_subscr(instruction)
            return
        left, right = self.pop_many(2)
        if instruction.text == "+=" and type(left) is list:
            self.calls.call(list.__iadd__, [left, right])
            self.push(left)
            return
        self.calls.operands(left, right)
        self.push(self._folded(instruction.text, left, right))

    def _folded(self, sign: str, left: Any, right: Any) -> Any:
        """Keys such as `step % 5` and `name + "_loss"`."""
        if type(left) is str and type(right) is str:
            return left + right if sign == "+" else UNKNOWN
        a, b = map(self.state.numbers.traced_value, (left, right))
        is_safe = sign in _FOLDED and type(a) is int and type(b) is int and (b or sign in "+-")
        if not is_safe:
            return UNKNOWN
        host = self.state.host
        result = _FOLDED[sign](host.unwrap(left), host.unwrap(right))
        return result if type(result) is int else host.wrap(result)

    def compare_op(self, instruction: Instruction) -> None:
        for operand in self.pop_many(2):
            (self.state.show if is_a(operand, SimpleNamespace) else self.calls.operands)(operand)
        self.push(UNKNOWN)

    def unpack_sequence(self, instruction: Instruction) -> None:
        items = self.pop()
        if type(items) is tuple and len(items) == instruction.argument:
            self.stack += items[::-1]
        else:
            self.state.escape(items)
            self.stack += [UNKNOWN] * instruction.argument

    def kw_names(self, instruction: Instruction) -> None:
        self.keywords = self.frame.f_code.co_consts[instruction.argument]

    def call(self, instruction: Instruction) -> None:
        names = self.pop() if instruction.name == "CALL_KW" else self.keywords
        self.keywords = ()
        args = self.pop_many(instruction.argument)
        callee = [x for x in self.pop_many(2) if x is not NULL]
        if len(callee) != 1 or names is UNKNOWN:
            self.state.escape((*callee, *args))
            self.push(UNKNOWN)
            return
        if (
            instruction.targets is not None
            and not names
            and self.calls.loop(callee[0], args, instruction.targets)
        ):
            self.push(UNKNOWN)
            return
        count, self.is_showing = len(args) - len(names), self.observer.shows(callee[0])
        self.push(self.calls.call(callee[0], args[:count], dict(zip(names, args[count:]))))

    def call_function_ex(self, instruction: Instruction) -> None:
        parts = [x for x in self.pop_many(1 - instruction.effect) if x is not NULL]
        callee, args, *keywords = parts if len(parts) > 1 else [UNKNOWN, *parts]
        named = keywords[0] if keywords else {}
        if type(named) is not dict:
            self.state.escape(named)
            named = {"": UNKNOWN}
        if type(args) is not tuple:
            self.state.escape(args)
            args, named = (), {"": UNKNOWN, **named}
        self.is_showing = self.observer.shows(callee)
        self.push(self.calls.call(callee, args, named))

    def match_class(self, instruction: Instruction) -> None:
        subject, *_ = self.pop_many(3)
        if self.state.numbers.is_symbol(subject):
            self.state.refuse("this matches a symbolic number with a class", "use isinstance")
        if subject is UNKNOWN:
            self.attributes.search("__dict__")
        self.state.expose(subject)
        self.push(UNKNOWN)


def _is_of_tracing(error: Any, state: State) -> bool:
    """Whether only a trace raises it: a tensor has no values, or a symbol is not quite a number."""
    if is_a(error, AttributeError):
        return type(error.name) is str and state.numbers.lacks(error.obj, error.name)
    if type(error) is TypeError and error.args and type(message := error.args[0]) is str:
        return bool(_NAMES_A_SYMBOL.search(message) and not _OF_ANY_NUMBER.search(message))
    return is_a(error, TraceError)


_ACTS = {
    Shadow.nothing: "NOP RESUME PRECALL NOT_TAKEN JUMP_FORWARD JUMP_BACKWARD RETURN_CONST "
    "DELETE_FAST DELETE_DEREF MAKE_CELL COPY_FREE_VARS JUMP_BACKWARD_NO_INTERRUPT",
    Shadow.discard: "POP_TOP STORE_FAST STORE_DEREF STORE_FAST_STORE_FAST RETURN_VALUE "
    "POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE "
    "POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE",
    Shadow.operation: "UNARY_NEGATIVE UNARY_INVERT UNARY_POSITIVE BUILD_LIST BUILD_SET BUILD_MAP "
    "BUILD_CONST_KEY_MAP LOAD_CLOSURE MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE LIST_TO_TUPLE "
    "CONVERT_VALUE",
    Shadow.add_to_display: "LIST_APPEND LIST_EXTEND SET_ADD SET_UPDATE MAP_ADD DICT_UPDATE",
    Shadow.test: "TO_BOOL UNARY_NOT POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_FORWARD_IF_TRUE "
    "POP_JUMP_FORWARD_IF_FALSE POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE",
    Shadow.load_const: "LOAD_CONST LOAD_SMALL_INT",
    Shadow.load_fast: "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW "
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW",
    Shadow.load_global: "LOAD_GLOBAL LOAD_NAME",
    Shadow.store_global: "STORE_GLOBAL DELETE_GLOBAL",
    Shadow.load_attr: "LOAD_ATTR LOAD_METHOD",
    Shadow.store_attr: "STORE_ATTR DELETE_ATTR",
    Shadow.format_value: "FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC",
    Shadow.call: "CALL CALL_KW",
}
_BY_NAME: dict[str, Any] = {name: act for act, names in _ACTS.items() for name in names.split()}
_BY_NAME |= {
    name.upper(): act
    for name, act in vars(Shadow).items()
    if name.upper() in dis.opmap and name.upper() not in _BY_NAME
}


@functools.lru_cache(maxsize=4096)
def _instructions(code: CodeType) -> dict[int, Instruction]:
    """By offset. One with a prefix stands at the prefix, where every version announces it."""
    steps = list(dis.get_instructions(code))
    table = dict.fromkeys(
        (x.offset for x in steps), Instruction(Shadow.nothing, "NOP", None, "", 0)
    )
    whole = [x for x in steps if x.opname != "EXTENDED_ARG"]
    starts = [
        b.offset for a, b in zip([None, *steps], steps) if not a or a.opname != "EXTENDED_ARG"
    ]
    loops = loop_targets(whole) if code.co_flags & CO_OPTIMIZED else {}
    for i, (start, step) in enumerate(zip(starts, whole)):
        following = whole[i + 1].opname if i + 1 < len(whole) else ""
        targets = loops.get(i + 1 if step.opname == "CALL" else i)
        argument = step.arg if step.opname == "KW_NAMES" else step.argval
        effect = dis.stack_effect(step.opcode, step.arg, jump=False)
        act = _BY_NAME.get(step.opname, Shadow.forget)
        table[start] = Instruction(
            act, step.opname, argument, step.argrepr, effect, following, targets
        )
    return table
