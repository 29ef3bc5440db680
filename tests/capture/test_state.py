"""What following Python state promises, beyond giving the eager results."""

import collections
import gc
import math
import os
import random
import signal
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import oarlock as ol
from oarlock.capture import shadow as shadows
from oarlock.capture import state
from oarlock.capture.values import UNKNOWN
from oarlock.ir.origin import TraceError
from tests.capture.habits import HABITS
from tests.modes import both_modes, eagerly


@both_modes
def test_a_size_is_a_key_like_any_integer(run):
    f = run(lambda x: x.mean() * {3: 10.0, 5: 20.0}.get(x.shape[0], 1.0))
    assert [f(ol.ones(n)).item() for n in (3, 5, 3)] == [10, 20, 10]
    g = run(lambda x: (x.shape[0] in {5, 8}, isinstance(x.shape[0], int)), dynamic={"x": 0})
    assert [g(ol.ones(n)) for n in (3, 5, 8)] == [(False, True), (True, True), (True, True)]


@both_modes
def test_a_float_that_keeps_changing_is_an_input(run, device):
    f, x = run(lambda x, w: x * w), ol.ones((), device=device)
    weights = [i / 4 for i in range(-50, 50)]
    assert [f(x, w).item() for w in weights] == weights
    assert run is eagerly or f.stats().compiles == 2


def test_a_call_that_fails_changes_no_python_state():
    held = SimpleNamespace(count=0, log=[], table={"a": 1, "b": 2})

    @ol.compile
    def f(x, index):
        held.count += 1
        held.log.append(held.table.pop("a", None))
        return x[index].reshape(1)

    before = repr(held)
    with pytest.raises(IndexError):  # as the program runs
        f(ol.ones(2), ol.tensor([5]))
    with pytest.raises(ValueError, match="reshape"):  # as it is traced
        f(ol.ones(2), ol.tensor([0, 1]))
    assert "held.count is" in f.explain(ol.ones(2), ol.tensor([0]))
    assert repr(held) == before


def test_a_refusal_is_raised_though_the_function_catches_it():
    def f(x):
        try:
            return x * random.random()
        except Exception:
            return x

    with pytest.raises(TraceError, match="random generator"):
        ol.compile(f)(ol.ones(1))


def test_what_another_thread_stores_during_a_trace_stays():
    shared, started, stored = {"w": 2.0, "calls": 0}, threading.Lock(), threading.Lock()
    started.acquire(), stored.acquire()

    def store():
        started.acquire()
        shared["theirs"] = 1
        stored.release()

    @ol.compile
    def f(x):
        shared["calls"] += 1
        started.release()
        stored.acquire()
        return x * shared["w"]

    thread = threading.Thread(target=store)
    thread.start()
    assert f(ol.ones(())).item() == 2
    thread.join()
    assert shared == {"w": 2.0, "calls": 1, "theirs": 1}


def test_a_program_keeps_no_batch_alive():
    class Batch:
        pass

    f, batch = ol.compile(lambda batch: batch.rows[0] * 2), Batch()
    batch.rows = [ol.ones(2)]
    f(batch)
    gone = weakref.ref(batch), weakref.ref(batch.rows[0])
    del batch
    gc.collect()
    assert [x() for x in gone] == [None, None]


def test_a_tensor_on_a_numpy_array_writes_through():
    totals = np.zeros(2, np.float32)
    f = ol.compile(lambda x: ol.from_numpy(totals).add_(x).sum())
    assert [f(ol.ones(2)).item() for _ in range(3)] == [2, 4, 6]
    assert (totals.tolist(), f.stats().traces) == ([3, 3], 1)


def test_numpy_cannot_write_what_the_program_reads():
    buffer = np.zeros(2, np.float32)
    x = ol.from_numpy(buffer)

    def f():
        buffer[0] += 1
        return x * 2

    with pytest.raises(TraceError, match="both as a NumPy array and as a tensor"):
        ol.compile(f)()
    assert not buffer.any()


def test_an_item_can_be_computed_with_and_not_branched_on():
    def f(x):
        count, length = (x > 0).sum().item(), math.sqrt((x * x).sum().item())
        return x / length, x[:count], -count

    compiled = ol.compile(f)
    for x in ol.tensor([3.0, -4.0]), ol.tensor([6.0, 8.0]):
        for found, expected in zip(compiled(x), f(x)):
            np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert compiled.stats().traces == 1
    with pytest.raises(TraceError, match=r"test_state.py:\d+: .* depends on a tensor's values"):
        ol.compile(lambda x: x if x.sum().item() > 0 else -x)(x)


def test_an_item_that_is_only_kept_does_not_cut_the_program():
    log = []
    f = ol.compile(lambda x: (log.append(x.sum().item()), x * x.sum())[1])
    assert f.explain(ol.ones(3)).count("native segment") == 1


def test_a_result_keeps_its_sharing_its_cycles_and_its_closures():
    def f(x):
        y, ring = x * 2, []
        ring += [ring, y]
        return ring, lambda z: y + z, np.zeros(2)

    compiled = ol.compile(f)
    first, second = compiled(ol.tensor(1.0)), compiled(ol.tensor(5.0))
    assert first[0][0] is first[0] and first[2] is not second[2]
    assert (first[1](1).item(), second[1](1).item(), second[0][1].item()) == (3, 11, 10)


@pytest.mark.parametrize("take", [lambda x, i: x[i], lambda x, i: x.unfold(0, 1, 1)])
def test_a_returned_copy_that_stands_for_a_view_refuses_writes(take):
    with pytest.raises(RuntimeError, match="clone"):
        ol.compile(take)(ol.zeros((3, 2)), ol.tensor(1)).add_(1)


def test_too_many_objects_are_refused(monkeypatch):
    monkeypatch.setattr(state, "MOST_OBJECTS", 50)
    rows = [[1.0] for _ in range(100)]
    with pytest.raises(TraceError, match="more than 50 Python objects"):
        ol.compile(lambda: ol.tensor(rows))()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finds_a_step_whole(monkeypatch, number):
    a, b, count = ol.zeros(2), ol.zeros((2, 2))[:, 0], {"steps": 0}

    @ol.compile
    def step(a, b):
        a += 1
        b += 1
        count["steps"] += 1

    def interrupted(*args, copy=np.copyto):
        os.kill(os.getpid(), number)  # after the program, and before the strided write
        copy(*args)

    step(a, b), step(a, b)
    before = signal.signal(number, signal.default_int_handler)
    monkeypatch.setattr(np, "copyto", interrupted)
    with pytest.raises(KeyboardInterrupt):
        step(a, b)
    assert signal.signal(number, before) is signal.default_int_handler
    assert (a.tolist(), b.tolist(), count["steps"]) == ([3, 3], [3, 3], 3)


def test_a_debugger_or_coverage_tool_still_sees_the_function_run():
    lines, w = [], {"w": 2.0}

    def f(x):
        return x * w["w"]

    def tracer(frame, event, argument):
        lines.extend([frame.f_lineno] * (event == "line"))
        return tracer if frame.f_code is f.__code__ else None

    compiled, before = ol.compile(f), sys.gettrace()
    sys.settrace(tracer)
    try:
        compiled(ol.ones(()))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    w["w"] = 3.0
    assert lines == [f.__code__.co_firstlineno + 1] and compiled(ol.ones(())).item() == 3


def test_the_shadow_holds_what_pythons_stack_does(monkeypatch):
    """Whatever is stored in a local variable can be compared with what the shadow had."""
    checked, act = [], shadows.Shadow.__call__

    def checking(shadow, frame, event, argument):
        if (last := vars(shadow).pop("stored", None)) and event == "opcode":
            found = frame.f_locals[last[0]]
            checked.append(found is last[1] or (type(found) is type(last[1]) and found == last[1]))
        result = act(shadow, frame, "nothing", argument)
        if event == "opcode" and (step := shadow.instructions[frame.f_lasti]).name == "STORE_FAST":
            top = shadow.stack[-1] if shadow.stack else UNKNOWN
            shadow.stored = None if top is UNKNOWN else (step.argument, top)
        act(shadow, frame, event, argument)
        return result

    monkeypatch.setenv("OARLOCK_INTERPRET", "1")
    monkeypatch.setattr(shadows.Shadow, "__call__", checking)
    for habit in HABITS.values():
        for _ in () if habit.refused else zip(range(2), habit.script(ol, ol.compile)):
            pass
    assert len(checked) > 200 and all(checked)


def test_the_fields_of_a_named_tuples_class_hide_no_state():
    Pair = collections.namedtuple("Pair", "x scale")
    function = ol.compile(lambda pair: pair.x * Pair.scale.__get__(pair))
    assert [function(Pair(ol.ones(1), scale)).item() for scale in (2, 3, 4)] == [2, 3, 4]
