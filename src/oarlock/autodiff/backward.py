"""Reverse mode, second half: carries cotangents back along the tape."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from oarlock.autodiff.tape import (
    ZERO,
    Applied,
    AppliedSeveral,
    Custom,
    Entry,
    Flat,
    Result,
    Tracked,
    tracked_results,
)
from oarlock.autodiff.usage import values_read
from oarlock.backends import versions
from oarlock.capture.suspension import unobserved
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Level, Params, Value, Wrapped, changed, context, new_level, raw
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Node
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.primitive import Nesting, Primitive, Several, Spec
from oarlock.primitives.conversion import converted
from oarlock.primitives.elementwise import add
from oarlock.primitives.factorizations import Factorization
from oarlock.primitives.movement import dense
from oarlock.sharding.values import following, sharding_of

_WITH_RESULTS = Custom, AppliedSeveral


def history(roots: Iterable[Entry], ends: Collection[Entry] = ()) -> list[Entry]:
    """The roots and every entry before them, oldest first. It leaves out the `ends`."""
    seen = set(roots)
    pending = list(seen)
    seen.update(ends)
    while pending:
        for parent in pending.pop().parents:
            if parent is not None and parent not in seen:
                seen.add(parent)
                pending.append(parent)
    return sorted(seen.difference(ends), key=lambda entry: entry.time)


def backpropagate(
    seeds: Sequence[tuple[Entry, Value]],
    targets: Sequence[Entry],
    *,
    create_graph: bool = False,
    retain_graph: bool = True,
    inside_rule: bool = False,
    stops: bool = False,
) -> list[Value]:
    """Each target's cotangent: None where no seed depends on it, `ZERO` if only through steps.

    Results may share memory with each other and with the seeds. With `create_graph`, the tape
    follows the backward pass too. A pass `inside_rule` leaves anomalies to the pass around it.
    One that `stops` at its targets leaves their hooks and their history to another.
    """
    # A trace observes hooks and `Function`s, and has no need to see the rest.
    plainly: Any = operator.call if context.trace is None else unobserved
    roots = [entry for entry, _ in seeds]
    entries = plainly(history, roots, targets if stops else ())
    results: dict[Entry, Value] = dict.fromkeys(targets)
    needed = set(results)
    for entry in entries:
        if not needed.isdisjoint(entry.parents):
            needed.add(entry)

    pull_back = _pull_back if inside_rule or context.blame is None else _pull_back_without_nan
    read = {} if inside_rule else plainly(values_read, entries, roots)
    sums = _Sums()
    for entry, seed in seeds:
        sums.add(entry, seed)
    while entries:
        entry = entries.pop()
        if isinstance(entry, _WITH_RESULTS):
            g: Any = [sums.pop((entry, i)) for i in range(entry.count)]
            if all(part is None for part in g):
                continue
        elif (g := sums.pop(entry)) is None:
            continue
        for hook in entry.hooks or ():
            g = _without_autocast(hook, g)
        if entry in results:
            results[entry] = g
        wanted = [parent in needed for parent in entry.parents]
        if not any(wanted):
            continue
        if isinstance(entry, Result):
            sums.add((entry.parents[0], entry.index), g)
            continue
        if g is ZERO or type(entry) is Flat:
            for parent in compress(entry.parents, wanted):
                sums.add(parent, ZERO)
            continue
        assert isinstance(entry, Applied | Custom)
        step = entry, g, wanted, create_graph, read.get(entry)
        is_ours = isinstance(entry, Applied) and not entry.primitive.has_bodies
        cotangents = plainly(pull_back, *step) if is_ours else pull_back(*step)
        for parent, cotangent in compress(zip(entry.parents, cotangents), wanted):
            if cotangent is not None:
                plainly(sums.add, parent, cotangent)
            elif isinstance(entry, Applied):
                sums.add(parent, ZERO)
        if not retain_graph:
            _release(entry)
    return [sums.pop(target) if stops else results[target] for target in targets]


class _Sums:
    """Running sums of cotangents. Those of half types are kept in float32."""

    def __init__(self) -> None:
        self._sums: dict[object, tuple[Value, DType]] = {}
        self._zeros: dict[object, Value] = {}

    def add(self, key: object, term: Value) -> None:
        if term is ZERO:
            self._zeros[key] = term
            return
        dtype = term.dtype
        if key in self._sums:
            wide = dtypes.working(dtype)
            term = add(converted(self._sums[key][0], wide), converted(term, wide))
        self._sums[key] = term, dtype

    def pop(self, key: object) -> Value:
        zero = self._zeros.pop(key, None)
        return converted(*self._sums.pop(key)) if key in self._sums else zero


def _without_autocast(rule: Any, *args: Any) -> Any:
    """A user's rule follows the forward pass's dtypes, wherever the backward pass is started."""
    with changed(autocast=None):
        return rule(*args)


def _release(entry: Applied | Custom) -> None:
    if isinstance(entry, Custom):
        entry.saved = entry.pull_back = entry.ledger = None
    elif not all(type(x) is Spec for x in entry.saved or ()):
        entry.saved = entry.ledger = None


def _pull_back(
    entry: Applied | Custom, g: Any, wanted: list[bool], create_graph: bool, read: Value
) -> Sequence[Value]:
    name, saved = entry.name, entry.saved
    if saved is None:
        raise RuntimeError(
            f"the values that {name} saved were freed by an earlier backward pass; "
            "give that pass retain_graph=True"
        )
    if versions.last_write > entry.time and any(
        versions.written_since(raw(x), entry.time) for x in saved
    ):
        raise RuntimeError(
            f"a tensor that the derivative of {name} needs was overwritten in place; "
            "write to a clone() of it, or use the operator that returns a new tensor"
        )
    if (kept := entry.ledger) and kept.exports and kept.changed_since(saved, entry.time):
        raise RuntimeError(
            f"a tensor that the derivative of {name} needs was overwritten by another library, "
            "through numpy() or DLPack; hand that a clone(), or write after the backward pass"
        )
    if isinstance(entry, Custom):
        return _without_autocast(entry.pull_back, g, wanted, create_graph)  # type: ignore[no-any-return]
    if entry.device != context.device:  # the rule's constants belong with the result
        with changed(device=entry.device):
            return _pull_back(entry, g, wanted, create_graph, read)
    if isinstance(entry, AppliedSeveral):
        return _pull_back_several(entry, saved, g, wanted, create_graph, read)
    if create_graph:
        saved = [
            x if source is None or type(x) is Spec else Tracked(x, entry.level, source)
            for x, source in zip(saved, (*entry.parents, entry))
        ]
    if entry.sharding is not None:
        g = following(g, entry.sharding)
    *operands, out = saved
    primitive, params = entry.primitive, entry.params
    indirect = [w and not primitive.transposes(i, params) for i, w in enumerate(wanted)]
    cotangents = [
        primitive.transpose(i, g, out, *operands, **params) if w and not indirect[i] else None
        for i, w in enumerate(wanted)
    ]
    if any(indirect):
        for i, cotangent in _transposed_jvp(primitive, indirect, g, out, operands, params).items():
            cotangents[i] = cotangent
    return cotangents


def _pull_back_several(
    entry: AppliedSeveral,
    saved: Sequence[Value],
    cotangents: Sequence[Value],
    wanted: list[bool],
    create_graph: bool,
    read: Value,
) -> Sequence[Value]:
    operands, out = saved[: -entry.count], tuple(saved[-entry.count :])
    if create_graph:
        pairs = zip(operands, entry.parents)
        operands = [x if source is None else Tracked(x, entry.level, source) for x, source in pairs]
        out = tracked_results(entry, out)
    g = [None if part is ZERO else part for part in cotangents]
    for i, sharding in enumerate(map(sharding_of, out)):
        if sharding is not None and g[i] is not None:
            g[i] = following(g[i], sharding)
    primitive, params = entry.primitive, entry.params
    if isinstance(primitive, Nesting):
        return primitive.pull_back(g, out, operands, wanted, params)
    if isinstance(primitive, Factorization):
        params = {"idle": primitive.idle(list(map(dense, g, out)), read)}
    found = _transposed_jvp(primitive, wanted, g, out, operands, params)
    return list(map(found.get, range(len(operands))))


def _pull_back_without_nan(
    entry: Applied | Custom, g: Any, wanted: list[bool], create_graph: bool, read: Value
) -> Sequence[Value]:
    with changed(blame=lambda: entry.line):  # so a second derivative blames the forward line too
        cotangents = _pull_back(entry, g, wanted, create_graph, read)
    for i, data in enumerate(map(raw, cotangents)):
        if isinstance(data, Node):
            raise TraceError(
                f"{user_line()}: detect_anomaly needs values, which a traced function does not "
                "have; enter it around the call of the compiled function"
            )
        if wanted[i] and data is not None and data is not ZERO and np.isnan(data).any():
            origin = f"at {entry.line}" if entry.line else "before detect_anomaly was entered"
            raise RuntimeError(
                f"the derivative of {entry.name} by its input {i} holds NaN; that {entry.name} "
                f"ran {origin}"
            )
    return cotangents


def _transposed_jvp(
    primitive: Primitive,
    wanted: list[bool],
    g: Value,
    out: Value,
    operands: Sequence[Value],
    params: Params,
) -> dict[int, Value]:
    """Record the linear steps that `jvp` takes on unknown tangents, and run them backward."""
    variables = {i: Entry() for i, is_wanted in enumerate(wanted) if is_wanted}
    with new_level(reverse=True) as level:
        tangents = [
            Tracked(_Unknown(Spec(x.shape, x.dtype)), level, variables[i]) if wanted[i] else None
            for i, x in enumerate(operands)
        ]
        tangent = primitive.jvp(tangents, out, *operands, **params)
    pairs = zip(tangent, g) if type(out) is tuple else [(tangent, g)]
    seeds = [(t.entry, part) for t, part in pairs if t is not None and part is not None]
    if not seeds:
        return {}
    found = backpropagate(seeds, list(variables.values()), inside_rule=True)
    return dict(zip(variables, found))


class _Unknown(Wrapped):
    """A value with no data: whatever is computed from it is unknown too, at no cost."""

    __slots__ = ()
    _ABOVE_ALL = Level(1 << 30)

    def __init__(self, spec: Spec) -> None:
        self.inner, self.level = spec, self._ABOVE_ALL

    def handle(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Value:
        if isinstance(primitive, Several):
            return tuple(map(_Unknown, primitive.infer_each(*operands, **params)))
        return _Unknown(primitive.infer(*operands, **params))
