"""The things that state is kept in. Each guards what is read of it, and undoes what is written.

A holder is told of an access just before it happens. It keeps a shallow copy from before the first,
so its guards describe the state at the start of the call, whatever has been written since.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from operator import is_
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oarlock.capture.fields import extend, member_of, plain_type, refill
from oarlock.capture.values import MISSING, is_constant, same, shown

if TYPE_CHECKING:
    from oarlock.capture.state import Found, State

_MANY = 64  # more constants than this in one container are compared together, and stay numbers


class Change(NamedTuple):
    """`function(*arguments)` repeats a write."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def _all_same(now: Iterable[Any], before: list[Any]) -> bool:
    now = list(now)
    return len(now) == len(before) and (all(map(is_, now, before)) or all(map(same, now, before)))


class Holder:
    def __init__(self, state: State, found: Found) -> None:
        self.state, self.found, self.thing = state, found, found.thing
        self.is_open = False

    def open(self) -> list[Any]:
        """Code that is not followed may read or write all of it. Returns what it holds."""
        raise NotImplementedError

    def is_intact(self) -> bool:
        """Whether it is sure to be as it was at the start of the call."""
        return not self.is_open

    def changes(self) -> Iterator[Change]:
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError

    def _require(self, condition: str, claim: str) -> None:
        self.state.guards.require(condition, f"{self.found.label} {claim}")


class Slots(Holder):
    """Values under keys, each of which is read and written by itself."""

    def __init__(self, state: State, found: Found, before: dict[Any, Any]) -> None:
        super().__init__(state, found)
        self.before = before
        self.given: dict[Any, Any] = {}  # what the function got: for a number, maybe a symbol
        self.written: set[Any] = set()
        self._suspected: set[Any] = set()  # read, and perhaps written too
        self.deferred: list[tuple[Any, Any]] = []  # writes under symbolic keys, not yet made

    @staticmethod
    def put(thing: Any, key: Any, value: Any) -> None:
        raise NotImplementedError

    def get(self, key: Any) -> Any:
        raise NotImplementedError

    def source(self, key: Any) -> str:
        raise NotImplementedError

    def label(self, key: Any) -> str:
        return f"{self.found.label}.{key}"

    def is_writable(self, key: Any) -> bool:
        return True

    def _require_missing(self, key: Any) -> None:
        condition = f"{self.source(key)} is {self.state.guards.constant(MISSING)}"
        self.state.guards.require(condition, f"{self.label(key)} is missing")

    def read(self, key: Any) -> Any:
        if key not in self.given and key not in self.written:
            self._guard(key)
        return self.get(key)

    def _guard(self, key: Any, source: str | None = None) -> None:
        self.given[key] = before = self.before.get(key, MISSING)
        if before is MISSING:
            self._require_missing(key)
            return
        source, label = source or self.source(key), self.label(key)
        given = self.state.reach(before, source, label, self.found, self.is_writable(key))
        if given is not before:
            self.given[key] = given
            self.put(self.thing, key, given)

    def write(self, key: Any) -> None:
        self.written.add(key)

    def suspect(self, key: Any) -> Any:
        self._suspected.add(key)
        return self.read(key)

    def first(self, key: Any) -> Any:
        """What it held at the start of the call."""
        return self.before[key]

    def is_intact(self) -> bool:
        return not (self.is_open or self.written or self._suspected)

    def settle(self) -> None:
        """The function uses it again, so it matters which keys the deferred writes had."""
        deferred, self.deferred = self.deferred, []
        for symbol, value in deferred:
            self.write(key := self.state.host.scope.fix(symbol))
            self.put(self.thing, key, value)

    def _touched(self) -> Iterable[Any]:
        return sorted(self.written | self._suspected, key=str)

    def _changed(self) -> list[tuple[Any, Any]]:
        changed = []
        for key in self._touched():
            value = self.get(key)
            if key not in self.given or value is not self.given[key]:
                changed.append((key, value))
                if key in self.given:
                    self.state.numbers.note_write(self.label(key), self.given[key], value)
        return changed

    def changes(self) -> Iterator[Change]:
        return (Change(self.put, (self.thing, *x)) for x in self._changed() + self.deferred)

    def restore(self) -> None:
        stood_in = (key for key, x in self.given.items() if x is not self.before.get(key, MISSING))
        for key in [*self._touched(), *stood_in]:
            if self.get(key) is not (before := self.before.get(key, MISSING)):
                self.put(self.thing, key, before)


class Items(Slots):
    """A dict, which may be a module's globals or an object's attributes."""

    def __init__(self, state: State, found: Found) -> None:
        super().__init__(state, found, dict(plain_type(found.thing).items(found.thing)))
        self._deleted: list[Any] = []
        self._tested: set[Any] = set()

    @staticmethod
    def put(thing: Any, key: Any, value: Any) -> None:
        if value is not MISSING:
            plain_type(thing).__setitem__(thing, key, value)
        elif dict.__contains__(thing, key):
            plain_type(thing).__delitem__(thing, key)

    def get(self, key: Any) -> Any:
        return dict.get(self.thing, key, MISSING)

    def source(self, key: Any) -> str:
        name, spelled = self.found.name, self.state.spelled(key)
        if type(self.thing) is dict:
            return f"{name}[{spelled}]"
        return f"dict.get({name}, {spelled}, {self.state.guards.constant(MISSING)})"

    def label(self, key: Any) -> str:
        if self.found.prefix is not None:
            return f"{self.found.prefix}{key}"
        return f"{self.found.label}[{self.state.label_of(key)}]"

    def _has(self, key: Any) -> str:
        name, spelled = self.found.name, self.state.spelled(key)
        is_plain = type(self.thing) is dict
        return f"{spelled} in {name}" if is_plain else f"dict.__contains__({name}, {spelled})"

    def _require_missing(self, key: Any) -> None:
        if not self.is_open:
            self.state.guards.require(f"not {self._has(key)}", f"{self.label(key)} is missing")

    def test(self, key: Any) -> None:
        """The function asks whether the key is there."""
        if not any(key in known for known in (self.given, self.written, self._tested)):
            self._tested.add(key)
            if key not in self.before:
                self._require_missing(key)
            elif not self.is_open:
                self.state.guards.require(self._has(key), f"{self.label(key)} is there")

    def delete(self, key: Any) -> None:
        self.test(key)
        self.written.add(key)
        self._deleted.append(key)

    def test_emptiness(self) -> None:
        if self.written or self._suspected:
            self.state.escape(self.thing)
        elif not self.is_open and MISSING not in self._tested:
            self._tested.add(MISSING)
            sign, claim = (">", "is not empty") if self.before else ("==", "is empty")
            self._require(f"dict.__len__({self.found.name}) {sign} 0", claim)

    def count(self) -> None:
        """The function takes its length."""
        if not self.is_intact():
            self.open()
        elif len not in self._tested:
            self._tested.add(len)
            size = len(self.before)
            self._require(f"dict.__len__({self.found.name}) == {size}", f"has {size} items")

    def open(self) -> list[Any]:
        if not self.is_open:
            self._guard_all()
        items = plain_type(self.thing).items(self.thing)
        return [x for item in items if not same(item[0], "__builtins__") for x in item]

    def _guard_all(self) -> None:
        base, state, name = plain_type(self.thing), self.state, self.found.name
        guards, keys, values = state.guards, list(self.before), list(self.before.values())
        all_same, is_many = guards.constant(_all_same), len(keys) > _MANY
        found_keys = guards.let(f"[*{guards.constant(base.keys)}({name})]")
        found_values = guards.let(f"[*{guards.constant(base.values)}({name})]")
        if all(type(key) is str for key in keys):
            self._require(f"{found_keys} == {guards.constant(keys)}", f"has keys {shown(keys)}")
        elif all(map(is_constant, keys)):
            condition = f"{all_same}({found_keys}, {guards.constant(keys)})"
            self._require(condition, f"has keys {shown(keys)}")
        else:
            self._require(f"len({found_keys}) == {len(keys)}", f"has {len(keys)} items")
            for i, key in enumerate(keys):
                label = f"key {i} of {self.found.label}"
                state.reach(key, f"{found_keys}[{i}]", label, self.found, False)
        self.is_open = True
        if is_many and not self.given and not self.written and all(map(is_constant, values)):
            self._require(f"{all_same}({found_values}, {guards.constant(values)})", "is unchanged")
            self.given = dict(self.before)
        for i, key in enumerate(keys):
            if key not in self.given and key not in self.written:
                self._guard(key, f"{found_values}[{i}]")

    def _plain_keys(self) -> None:
        """A symbol was fixed when it became a key, and hashes as its number only in the trace."""
        items = list(plain_type(self.thing).items(self.thing))
        numbers = self.state.numbers
        if any(numbers.has_symbol(key) for key, _ in items):
            refill(self.thing, [(numbers.traced_value(key), x) for key, x in items])

    def _touched(self) -> Iterable[Any]:
        if not self.is_intact():
            self._plain_keys()
        now = plain_type(self.thing).keys(self.thing)
        touched = self.before.keys() | now if self.is_open else self.written | self._suspected
        return [key for key in touched if key not in now] + [key for key in now if key in touched]

    def _is_reordered(self) -> bool:
        now = plain_type(self.thing).keys(self.thing)
        return len(now) < len(self.before) or not all(map(is_, now, self.before))

    def _changed(self) -> list[tuple[Any, Any]]:
        moved = [(key, MISSING) for key in self._deleted if self.get(key) is not MISSING]
        for key, _ in moved:
            self.given.pop(key, None)
        return moved + super()._changed()

    def changes(self) -> Iterator[Change]:
        changes = super().changes()
        if self.is_open and self._is_reordered():
            return iter(
                [Change(refill, (self.thing, tuple(plain_type(self.thing).items(self.thing))))]
            )
        return changes

    def restore(self) -> None:
        super().restore()
        if (self.is_open or self._deleted or self._suspected) and self._is_reordered():
            # Keys go back to their places, with whatever another thread has stored meanwhile.
            keys = [*self.before, *plain_type(self.thing).keys(self.thing)]
            items = {key: self.get(key) for key in keys}
            refill(self.thing, [item for item in items.items() if item[1] is not MISSING])


class Members(Slots):
    """The fields of an object that has `__slots__`, or of a cell. The keys are descriptors."""

    def __init__(self, state: State, found: Found) -> None:
        super().__init__(state, found, {})

    @staticmethod
    def put(thing: Any, key: Any, value: Any) -> None:
        if value is not MISSING:
            key.__set__(thing, value)
        elif member_of(thing, key) is not MISSING:
            key.__delete__(thing)

    def get(self, key: Any) -> Any:
        return member_of(self.thing, key)

    def source(self, key: Any) -> str:
        constant = self.state.guards.constant
        if self.before[key] is MISSING:
            return f"{constant(member_of)}({self.found.name}, {constant(key)})"
        if key.__name__ == "cell_contents":
            return f"{self.found.name}.cell_contents"
        return f"{constant(key.__get__)}({self.found.name})"

    def label(self, key: Any) -> str:
        is_cell = key.__name__ == "cell_contents"
        return self.found.label if is_cell else f"{self.found.label}.{key.__name__}"

    def is_writable(self, key: Any) -> bool:
        try:
            self.put(self.thing, key, self.get(key))
        except (AttributeError, TypeError):
            return False
        return True

    def read(self, key: Any) -> Any:
        self.before.setdefault(key, self.get(key))
        return super().read(key)

    def write(self, key: Any) -> None:
        self.before.setdefault(key, self.get(key))
        super().write(key)


class ClassAttributes(Slots):
    def __init__(self, state: State, found: Found) -> None:
        super().__init__(state, found, dict(vars(found.thing)))
        self._table = state.guards.constant(vars(found.thing))

    @staticmethod
    def put(thing: Any, key: Any, value: Any) -> None:
        if value is not MISSING:
            type.__setattr__(thing, key, value)
        elif key in vars(thing):
            type.__delattr__(thing, key)

    def get(self, key: Any) -> Any:
        return vars(self.thing).get(key, MISSING)

    def source(self, key: Any) -> str:
        return f"{self._table}[{self.state.guards.constant(key)}]"

    def _require_missing(self, key: Any) -> None:
        condition = f"{self.state.guards.constant(key)} not in {self._table}"
        self.state.guards.require(condition, f"{self.label(key)} is missing")

    def open(self) -> list[Any]:
        self.is_open = True
        self._require(f"len({self._table}) == {len(self.before)}", "has the same attributes")
        return [self.suspect(key) for key in self.before if not key.startswith(("__", "_abc"))]


def replace(thing: Any, items: Iterable[Any]) -> None:
    plain_type(thing).clear(thing)
    extend(thing, items)


class Elements(Slots):
    """A list or a deque. One that is only appended to needs no guard, and may grow for ever.

    The keys are positions at the start of the call, which count from the end if they are negative.
    """

    def __init__(self, state: State, found: Found) -> None:
        self._type = plain_type(found.thing)
        self._first = list(self._type.__iter__(found.thing))
        super().__init__(state, found, {})
        self._noted: list[Any] = []
        self.grows_unseen = False  # whether code that is not followed has its `append`
        self._length: Any = None
        self._limit = found.thing.maxlen if self._type is deque else None
        if self._type is deque:
            self._require(f"{found.name}.maxlen == {self._limit}", f"has maxlen {self._limit}")

    @staticmethod
    def put(thing: Any, key: Any, value: Any) -> None:
        plain_type(thing).__setitem__(thing, key, value)

    @property
    def _appended(self) -> list[Any]:
        return self.thing[len(self._first) :] if self.grows_unseen else self._noted

    def first(self, key: Any) -> Any:
        return self._first[key]

    def is_intact(self) -> bool:
        return super().is_intact() and not (self._noted or self.grows_unseen)

    def _now(self) -> list[Any]:
        return list(self._type.__iter__(self.thing))

    def get(self, key: Any) -> Any:
        return self._type.__getitem__(self.thing, key % len(self._first))

    def _call(self, method: str, *arguments: object) -> str:
        spelled = ", ".join(map(str, (self.found.name, *arguments)))
        return f"{self.state.guards.constant(getattr(self._type, method))}({spelled})"

    def source(self, key: Any) -> str:
        is_plain = type(self.thing) is self._type
        return f"{self.found.name}[{key}]" if is_plain else self._call("__getitem__", key)

    def label(self, key: Any) -> str:
        return f"{self.found.label}[{key}]"

    def _guard(self, key: Any, source: str | None = None) -> None:
        self.given[key] = before = self.before[key] = self._first[key]
        label, is_there = self.label(key), not self._has_shifted()
        given = self.state.reach(before, self.source(key), label, self.found, is_there)
        if given is not before:
            self.given[key] = given
            self.put(self.thing, key % len(self._first), given)

    def _has_shifted(self) -> bool:
        return self._limit is not None and len(self._first) + len(self._appended) > self._limit

    def key(self, index: int) -> int | None:
        """The key of an index into the sequence as it is now. None if only opening it can tell."""
        if self.is_open or (self._limit is not None and self._appended):
            return None
        key = index + len(self._appended) if index < 0 else index
        if (key < 0) != (index < 0) or not -len(self._first) <= key < len(self._first):
            return None
        return None if any((known < 0) != (key < 0) for known in self.before) else key

    def newest(self, index: int) -> Any:
        """The item at a negative index, if this call appended it."""
        is_new = not self.is_open and self._limit is None and -len(self._appended) <= index < 0
        return self._appended[index] if is_new else MISSING

    def write(self, key: Any) -> None:
        if key not in self.before:
            self.before[key], least = self._first[key], max(key + 1, -key)
            self._require(f"{self._call('__len__')} >= {least}", f"has {least} items or more")
        super().write(key)

    def can_append(self) -> bool:
        return not self.is_open and (self._limit is None or not self.before) and self._limit != 0

    def note_appended(self, count: int | None) -> None:
        """Called after an `append`, with 1, or after a list's `extend`."""
        if self.grows_unseen:
            return
        size = self._type.__len__(self.thing)
        count = size - len(self._first) - len(self._noted) if count is None else count
        self._noted += [self._type.__getitem__(self.thing, i) for i in range(size - count, size)]

    def length(self) -> Any:
        """How many items there are now: a symbol, if that differs from call to call."""
        if self.is_open or self._limit is not None:
            self.state.escape(self.thing)
            return self._type.__len__(self.thing)
        if self._length is None:
            source, label = self._call("__len__"), f"len({self.found.label})"
            self._length = self.state.reach(len(self._first), source, label, self.found, True)
        return self._length + len(self._appended)

    def test_emptiness(self) -> None:
        if not (self.is_open or self._appended or self.before):
            sign, claim = (">", "is not empty") if self._first else ("==", "is empty")
            self._require(f"{self._call('__len__')} {sign} 0", claim)

    def open(self) -> list[Any]:
        first, constant = self._first, self.state.guards.constant
        if self.is_open:
            return self._now()
        self.is_open = True
        if len(first) > _MANY and not self.before and all(map(is_constant, first)):
            condition = f"{constant(_all_same)}({self._call('__iter__')}, {constant(first)})"
            self._require(condition, "is unchanged")
        else:
            self._require(f"{self._call('__len__')} == {len(first)}", f"has {len(first)} items")
            for i in range(len(first)):
                if i not in self.before and i - len(first) not in self.before:
                    self._guard(i)
        return self._now()

    def changes(self) -> Iterator[Change]:
        if not self.is_open:
            yield from super().changes()
            if self._appended:
                self.state.numbers.note_write(f"len({self.found.label})", self._length, None)
                yield Change(extend, (self.thing, tuple(self._appended)))
            return
        now, count = self._now(), len(self._first)
        given = [self.given.get(i, self.given.get(i - count, x)) for i, x in enumerate(self._first)]
        for i, (old, new) in enumerate(zip(given, now)):
            self.state.numbers.note_write(self.label(i), old, new)
        if self.written or len(now) != count or not all(map(is_, now, given)):
            yield Change(replace, (self.thing, tuple(now)))

    def restore(self) -> None:
        now = self._now()
        if len(now) != len(self._first) or not all(map(is_, now, self._first)):
            ours = {id(x) for x in self._appended}
            is_plain = not self.is_open and self._limit is None
            theirs = [x for x in now[len(self._first) :] if id(x) not in ours] if is_plain else []
            replace(self.thing, self._first + theirs)


def _refill_set(thing: Any, items: Iterable[Any]) -> None:
    set.clear(thing)
    set.update(thing, items)


class SetItems(Holder):
    def __init__(self, state: State, found: Found) -> None:
        super().__init__(state, found)
        self._first = set.copy(found.thing)

    def open(self) -> list[Any]:
        self.is_open = True
        for item in self._first:
            self.state.pin(item, f"an item of {self.found.label}")
        first = self.state.guards.constant(self._first)
        self._require(f"set.__eq__({self.found.name}, {first})", "is unchanged")
        return list(self._first)

    def changes(self) -> Iterator[Change]:
        if not set.__eq__(self.thing, self._first):
            yield Change(_refill_set, (self.thing, tuple(set.__iter__(self.thing))))

    def restore(self) -> None:
        if not set.__eq__(self.thing, self._first):
            _refill_set(self.thing, self._first)


def _as_array(thing: Any) -> Any:
    """On the same memory, where that is the host's."""
    if hasattr(thing, "detach"):
        thing = thing.detach().cpu()
    return np.asarray(thing if hasattr(thing, "__array__") else memoryview(thing))


def _same_contents(thing: Any, before: Any) -> bool:
    now = _as_array(thing)
    if now.shape != before.shape or now.dtype != before.dtype:
        return False
    return bool(now.tobytes() == before.tobytes())


def _overlap(a: Any, b: Any) -> bool:
    return bool(np.may_share_memory(_as_array(a), _as_array(b)))


def _overwrite(thing: Any, values: Any) -> None:
    np.copyto(_as_array(thing), values)


class Contents(Holder):
    """The elements of a NumPy array, or of another library's."""

    def __init__(self, state: State, found: Found) -> None:
        super().__init__(state, found)
        self._first: Any = None
        self._described: set[str] = set()
        self.tensor: Any = None  # on its memory, once an operator has taken it as an input
        self.takes = 0

    def describe(self, name: str) -> None:
        """The function reads an attribute such as `shape`, which needs no element."""
        if name not in self._described:
            self._described.add(name)
            value = getattr(self.thing, name)
            condition = f"{self.found.name}.{name} == {self.state.guards.constant(value)}"
            self._require(condition, f"has {name} {value}")

    def remember(self) -> None:
        if self._first is None:
            # It may be a view of one that the call has written to already.
            written = [
                (x, _as_array(x.thing).copy()) for x in self._overlapping() if x.is_changed()
            ]
            for other, _ in written:
                other.restore()
            self._first = _as_array(self.thing).copy()
            for other, now in written:
                _overwrite(other.thing, now)

    def _others(self) -> list[Contents]:
        return [x for x in self.state.arrays() if x is not self and x.is_open]

    def _overlapping(self) -> list[Contents]:
        return [x for x in self._others() if _overlap(self.thing, x.thing)]

    def _guard_sharing(self) -> None:
        """Whether a write to it shows in the other arrays must be as in the trace."""
        for other in self._others():
            if _overlap(self.thing, other.thing):
                self.state.pin((self.thing, other.thing), self.found.label)
            else:
                names = self.state.guards.constant(_overlap), self.found.name, other.found.name
                self._require("not {}({}, {})".format(*names), f"is apart from {other.found.label}")

    def open(self) -> list[Any]:
        self.is_open = True
        self.remember()
        constant = self.state.guards.constant
        condition = f"{constant(_same_contents)}({self.found.name}, {constant(self._first)})"
        self._require(condition, "has the same elements")
        held = list(self._first.flat) if self._first.dtype == object else []
        for item in held:
            self.state.pin(item, f"an element of {self.found.label}")
        return held

    def is_changed(self) -> bool:
        return self.is_open and not _same_contents(self.thing, self._first)

    def changes(self) -> Iterator[Change]:
        if self.is_changed():
            if _as_array(self.thing).shape != self._first.shape:
                self.state.refuse(
                    f"{self.found.label} changes its size", "keep the items in a list"
                )
            self._guard_sharing()
            yield Change(_overwrite, (self.thing, _as_array(self.thing).copy()))

    def restore(self) -> None:
        if self.is_changed() and _as_array(self.thing).shape == self._first.shape:
            _overwrite(self.thing, self._first)
