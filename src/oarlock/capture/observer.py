"""Runs a function, and gives a `Shadow` to each frame of the code that is to be followed."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterable, Sequence
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from oarlock.capture.calls import Calls
from oarlock.capture.fields import CELL_CONTENTS, member_of
from oarlock.capture.holders import Elements
from oarlock.capture.packages import Trust, in_code
from oarlock.capture.shadow import Shadow
from oarlock.capture.state import Found, State
from oarlock.capture.trampolines import TRAMPOLINES
from oarlock.capture.values import MISSING, is_a
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.symbolic import Audience


class Observer:
    """Runs a function and follows all Python code that it calls, in this thread."""

    def __init__(self, state: State, inner_codes: Iterable[CodeType] = ()) -> None:
        """`inner_codes` are those of an earlier run, whose closures this one may call."""
        self.state, self.calls = state, Calls(state)
        self._earlier_codes = set(inner_codes)
        self._shadows: dict[FrameType, Shadow] = {}
        self._trusts: dict[int, Trust] = {}  # by the id of a module's globals
        self._tables: list[Any] = []
        self._entered: set[Found] = set()
        self.inner_codes = set(inner_codes)  # of functions that the call may have made
        self._substitutes: dict[int, Any] = {}
        self._silent: FrameType | None = None
        self._chained: Any = None
        self._root: FrameType | None = None

    def run(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Call a function that the state has found. Its writes stay until the state is restored."""
        state, scope = self.state, self.state.host.scope
        self._root = self.calls.frame = sys._getframe()
        self.calls.call(function, args, kwargs)
        self._chained, collects, audience = sys.gettrace(), gc.isenabled(), scope.audience
        scope.audience = self._audience
        gc.disable()  # a finalizer would be taken for a part of the function
        self._root.f_trace_opcodes = True  # Python 3.12 must see that before `settrace`
        sys.settrace(self._enter)
        try:
            result = function(*args, **kwargs)
        finally:
            is_whole = sys.gettrace() == self._enter
            sys.settrace(self._chained)
            scope.audience = audience
            for shadow in self._shadows.values():
                shadow._finish_instruction(False)
            self._shadows.clear()
            self._root = self.calls.frame = None
            if collects:
                gc.enable()
        if state.failure is not None:
            raise state.failure
        if not is_whole:
            raise TraceError(
                f"{user_line()}: a debugger took over while this compiled function was traced, so "
                "what it read is not known; call the function itself to debug it"
            )
        return result

    @property
    def is_alone(self) -> bool:
        """Whether no debugger or coverage tool wants to see the framework's own code run."""
        return self._chained is None

    def forward(self, tracer: Any, frame: FrameType, event: str, argument: Any) -> Any:
        """Keep a debugger or a coverage tool informed. Some install themselves again."""
        own = frame.f_trace
        result = tracer(frame, event, argument)
        if sys.gettrace() != self._enter:
            sys.settrace(self._enter)
        frame.f_trace = own
        return result

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        chained = self._chained and self.forward(self._chained, frame, event, argument)
        trust = self._trusts.get(id(frame.f_globals))
        if trust is None:
            self._tables.append(frame.f_globals)
            trust = self.state.packages.of_globals(frame.f_globals)
            self._trusts[id(frame.f_globals)] = trust
        if trust is Trust.CORE or self._silent is not None:
            return chained
        if (trust := in_code(trust, frame.f_code)) is Trust.CORE:
            return chained
        caller = self._shadows.get(frame.f_back)  # type: ignore[arg-type]
        if trust is Trust.USER:
            self.calls.caches.note_start(frame)
        if trust is Trust.SILENT or self.state.host.is_untraced():
            self._silent, frame.f_trace_lines = frame, False
            return self._in_silence
        if trust is Trust.LIBRARY and caller is None and frame.f_back is not self._root:
            return chained
        shadow = self._shadows[frame] = Shadow(self, frame, trust)
        frame.f_trace, shadow.chained = shadow, chained
        frame.f_trace_opcodes, frame.f_trace_lines = True, chained is not None
        self._begin(frame, trust, caller)
        return shadow

    def _in_silence(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            self._silent = None
            if argument is not None and type(argument) is not str:
                # It may hand back what it was given, in a wrapper or as it is.
                given = frame.f_code.co_varnames[: frame.f_code.co_argcount]
                self.state.escape((argument, *map(frame.f_locals.get, given)))
        return self._in_silence

    def _begin(self, frame: FrameType, trust: Trust, caller: Shadow | None) -> None:
        code, state = frame.f_code, self.state
        if code.co_flags & CO_VARKEYWORDS:
            count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & CO_VARARGS)
            packed = frame.f_locals.get(code.co_varnames[count])
            if type(packed) is dict and state.found(packed) is None:
                state.passed_on(packed)
        is_known_code = code in self.inner_codes
        self.inner_codes.update(x for x in code.co_consts if type(x) is CodeType)
        if trust is Trust.LIBRARY:
            return
        awaited = caller and caller.awaited and caller.awaited[0]
        if awaited and awaited.__code__ is code:
            found = state.found(awaited)
            functions = [found] if found else self._lost(awaited, is_known_code)
        else:
            if code.co_argcount and code.co_name.startswith("__"):
                self.calls.attributes.special(frame.f_locals.get(code.co_varnames[0]), code.co_name)
            functions = state.functions.get(code, [])
            if not functions and not is_known_code and set(code.co_freevars) - {"__class__"}:
                functions = [y for x in _running(frame) for y in self._lost(x, False)]
        if code in self._earlier_codes and code.co_freevars:
            for function in _running(frame):
                for name, cell in zip(code.co_freevars, function.__closure__ or ()):
                    if state.is_earlier(cell):
                        state.pin(cell, name)
                        state.cell(cell, state.guards.constant(cell), name)
        for found in list(functions):
            if found not in self._entered:
                self._entered.add(found)
                self._read_function(found)
        frame.f_locals  # noqa: B018  (up to 3.12, a stale copy would be written back to the cells)

    def _lost(self, function: FunctionType, may_be_new: bool) -> list[Found]:
        """A function that came by no path, as from a library's closure."""
        found = None if may_be_new else self.state.pin(function, function.__name__)
        return [found] if found else []

    def _read_function(self, found: Found) -> None:
        state, function, name = self.state, found.thing, found.name
        if found.is_pinned and state.packages.of_function(function) is Trust.USER:
            condition = f"{name}.__code__ is {state.guards.constant(function.__code__)}"
            state.guards.require(condition, f"{found.label} has the same code")
        if function.__defaults__ or function.__kwdefaults__:
            label = f"the defaults of {found.label}"
            state.reach(function.__defaults__, f"{name}.__defaults__", label, None, False)
            for key, value in (function.__kwdefaults__ or {}).items():
                source = f"{name}.__kwdefaults__[{state.guards.constant(key)}]"
                state.reach(value, source, key, None, False)
        for i, variable in enumerate(function.__code__.co_freevars):
            if variable != "__class__":
                state.cell(function.__closure__[i], f"{name}.__closure__[{i}]", variable)

    def leave(self, shadow: Shadow, result: Any) -> None:
        frame = shadow.frame
        del self._shadows[frame]
        caller = self._shadows.get(frame.f_back)  # type: ignore[arg-type]
        if caller and caller.awaited and caller.awaited[0].__code__ is frame.f_code:
            position, caller.awaited = caller.awaited[1], None
            if result is not None:  # which is also what a frame gives that ends in an exception
                caller.stack[position] = result
        elif frame.f_back is not self._root:
            self.state.escape(result)

    def substitute(self, function: Any) -> Any:
        if id(function) not in self._substitutes:
            other = self._length() if function is len else self.state.numbers.aware(function)
            if other is not None:
                self.state.substitutes[other] = function
            self._substitutes[id(function)] = other or TRAMPOLINES.get(id(function)), function
        return self._substitutes[id(function)][0]

    def _length(self) -> Callable[[Any], Any]:
        def length(thing: Any, /) -> Any:
            if is_a(thing, self.state.host.tensor) and thing.ndim:
                return thing.shape[0]
            holder = self.state.container(thing) if type(thing) is list else None
            return holder.length() if isinstance(holder, Elements) else len(thing)

        return length

    def shows(self, callee: Any) -> bool:
        function: Any = callee.__func__ if type(callee) is MethodType else callee
        is_python = type(function) is FunctionType
        return callee is print or (
            is_python and self.state.packages.of_function(function) is Trust.SILENT
        )

    def _audience(self, frame: FrameType) -> Audience:
        if self._silent is not None and self._trusts.get(id(frame.f_globals)) is not Trust.CORE:
            return Audience.READER
        if (shadow := self._shadows.get(frame)) is None:
            return Audience.COMPILER
        return Audience.READER if shadow.is_printing() else Audience.PROGRAM


def _running(frame: FrameType) -> list[FunctionType]:
    """The functions that a frame may belong to. Python does not say, so this searches the heap."""
    code, variables = frame.f_code, frame.f_locals

    def has_its_cells(function: FunctionType) -> bool:
        cells = zip(code.co_freevars, function.__closure__ or ())
        return all(member_of(x, CELL_CONTENTS) is variables.get(k, MISSING) for k, x in cells)

    return [x for x in gc.get_referrers(code) if type(x) is FunctionType and has_its_cells(x)]
