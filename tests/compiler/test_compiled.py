"""What `ol.compile` accepts, and what it tells of its work."""

import copy
import dataclasses
import gc
import logging
import pickle
import sys
import threading
import weakref
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import oarlock as ol
from oarlock.compiler.compiled import MOST_SPECIALIZATIONS
from oarlock.ir.origin import TraceError

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Batch:
    x: ol.Tensor
    scale: float


class Scaled(ol.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = ol.nn.Parameter(ol.tensor(factor))

    def forward(self, x):
        return self.factor * x

    @ol.compile(dynamic={"x": 0})
    def energy(self, x):
        return ol.sum(self(x))


@ol.compile
def doubled(x):
    """Twice x."""
    return 2 * x


def test_a_decorated_function_keeps_its_name_and_pickles():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice x.")
    assert doubled(ol.tensor([1.0, 2.0])).tolist() == [2, 4]
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_a_compiled_module_has_the_modules_attributes_and_copies_like_it():
    module = Scaled(3.0)
    compiled = ol.compile(module, dynamic={"x": 0})
    assert next(compiled.parameters()) is module.factor
    twin = copy.deepcopy(compiled)
    with ol.no_grad():
        module.factor.fill_(5)
    assert (compiled(ol.ones(2)).tolist(), twin(ol.ones(1)).tolist()) == ([5, 5], [3])


def test_an_attribute_that_is_set_on_a_compiled_module_reaches_the_module():
    module = Scaled(3.0)
    compiled = ol.compile(module)
    compiled.factor = ol.nn.Parameter(ol.tensor(4.0))
    assert compiled(ol.ones(1)).tolist() == module(ol.ones(1)).tolist() == [4]


def test_a_compiled_method_has_programs_for_each_object_and_does_not_keep_it_alive():
    a, b = Scaled(2.0), Scaled(3.0)
    assert [m.energy(ol.ones(n)).item() for n in (1, 4) for m in (a, b)] == [2, 3, 8, 12]
    assert (a.energy.stats().traces, a.energy.stats().calls) == (1, 2)
    module, factor = weakref.ref(a), weakref.ref(a.factor)
    del a
    gc.collect()
    assert module() is None and factor() is None


def test_a_program_does_not_keep_the_arguments_that_it_was_traced_with():
    f = ol.compile(lambda x: x.T.reshape(-1) + 1)
    array = np.ones((2, 3))
    gone = weakref.ref(array)
    f(ol.asarray(array))
    del array
    gc.collect()
    assert gone() is None


def test_arguments_and_results_are_nested_as_they_are_eagerly():
    @ol.compile
    def f(pair, table, *, batch):
        first = next(iter(table.values()))
        return Pair([pair.left + first, None], OrderedDict(b=Batch(batch.x * batch.scale, 1.5)))

    one, two = ol.tensor(1.0), ol.tensor(2.0)
    for table, expected in [({"a": two, "b": one + 4}, 3), ({"b": one + 4, "a": two}, 6)]:
        result = f(Pair(one, "text"), table, batch=Batch(two + 1, 2.0))
        assert (result.left[0].item(), result.left[1]) == (expected, None)
        assert type(result.right) is OrderedDict
        assert (result.right["b"].x.item(), result.right["b"].scale) == (6, 1.5)


def test_a_key_is_never_read_as_code():
    key = "'] or 1 / 0 or ['\n{s0}"
    assert ol.compile(lambda **named: named[key] + 1)(**{key: ol.tensor(1)}).item() == 2


def test_a_numpy_argument_is_read_at_every_call():
    f = ol.compile(lambda x, index: x[index])
    x, index = ol.tensor([5, 6, 7]), np.array([0, 2])
    assert f(x, index).tolist() == [5, 7]
    index[0] = 1
    assert (f(x, index).tolist(), f.stats().traces) == ([6, 7], 1)


def test_a_function_with_no_tensors_at_all():
    f = ol.compile(lambda: (3, "three"))
    assert f() == f() == (3, "three")


def test_a_compiled_function_inside_another_becomes_part_of_its_program():
    scale = 2
    inner = ol.compile(lambda x: x * scale)
    outer = ol.compile(lambda x: inner(x) + ol.compile(lambda y: y * x)(x))
    assert outer(ol.tensor(3.0)).item() == outer(ol.tensor(3.0)).item() == 15
    assert (outer.stats().traces, inner.stats().traces) == (1, 0)
    scale = 10
    assert outer(ol.tensor(3.0)).item() == 39


def test_threads_share_one_trace_and_keep_their_own_grad_modes():
    weight = ol.tensor(2.0, requires_grad=True)
    f = ol.compile(lambda x: ol.sum(x * weight), dynamic={"x": 0})
    start, found = threading.Barrier(4), {}

    def work(i):
        start.wait()
        with ol.set_grad_enabled(i % 2):
            results = [f(ol.ones(n + i)) for n in range(50)]
        found[i] = [(y.item(), y.requires_grad) for y in results]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {i: [(2 * (n + i), i % 2 == 1) for n in range(50)] for i in range(4)}
    assert f.stats().traces == 2


def test_threads_do_not_draw_the_same_random_numbers():
    f = ol.compile(lambda: ol.rand(20_000, dtype=ol.float64))
    draws = []
    threads = [
        threading.Thread(target=lambda: draws.extend(f()[0].item() for _ in range(100)))
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(draws)) == 300


def test_only_the_latest_variants_are_kept(monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")
    f = ol.compile(lambda x, k: x + int(k))
    x = ol.tensor(0)
    with pytest.warns(UserWarning, match="traced 33 times.*k is '31'"):
        assert [f(x, str(k)).item() for k in range(MOST_SPECIALIZATIONS + 1)] == list(range(33))
    assert (f(x, "1").item(), f.stats().traces) == (1, 33)
    assert (f(x, "0").item(), f.stats().traces) == (0, 34)


def test_stats_count_calls_and_give_the_reason_for_each_new_trace():
    f = ol.compile(lambda x: x + 1)
    for x in (ol.ones(2), ol.ones(2), ol.ones(2, dtype=ol.int32)):
        f(x)
    stats = f.stats()
    assert (stats.calls, stats.traces, stats.compiles) == (3, 2, 2)
    assert stats.reasons == ("no longer true: x is float32",)


def test_explain_names_the_line_that_fixed_a_size_and_runs_nothing():
    def f(x):
        x += 1
        return x * int(x.shape[0])

    compiled = ol.compile(f)
    compiled(ol.ones(2))
    x = ol.ones(3)
    text = compiled.explain(x)
    assert f"x.shape[0] == 3, because of {__file__}:{f.__code__.co_firstlineno + 2}" in text
    assert text.index("guards:") < text.index("program:")
    assert x.tolist() == [1, 1, 1]


def test_profile_names_the_users_lines_and_changes_nothing():
    x = ol.ones((50, 2)).T
    report = ol.compile(lambda x: x.mul_(3).sum()).profile(x)
    assert "test_compiled.py" in str(report)
    assert x.sum().item() == 100


@pytest.mark.parametrize(
    ("fn", "dynamic", "error", "message"),
    [
        (3, None, TypeError, "expected a function or a module, not int"),
        (lambda x: x, True, TypeError, "maps argument names to axes"),
        (lambda x: x, {"y": 0}, ValueError, r"names 'y', but the arguments are \['x'\]"),
        (lambda x: x, {"x": "rows"}, TypeError, "must be integers"),
        (lambda x: x, {"x": 1}, ValueError, r"axes \(1,\) of x are dynamic, but it is \(2,\)"),
    ],
)
def test_a_bad_declaration_is_refused(fn, dynamic, error, message):
    with pytest.raises(error, match=message):
        ol.compile(fn, dynamic=dynamic)(ol.ones(2))


def test_a_branch_on_a_value_names_the_line_and_the_way_round():
    line = sys._getframe().f_lineno + 1
    f = ol.compile(lambda x: x if x > 0 else -x)
    with pytest.raises(TraceError, match=rf"test_compiled.py:{line}: bool\(\).*ol\.where"):
        f(ol.tensor(1.0))
    assert (ol.tensor(1.0) + 1).item() == 2  # the trace is over


def test_a_tensor_that_escapes_its_trace_names_both_lines():
    kept = []
    handler = type("Keeper", (logging.Handler,), {"emit": lambda _, x: kept.append(x.msg)})()
    logger = logging.Logger("keeper")
    logger.addHandler(handler)
    line = sys._getframe().f_lineno + 1
    ol.compile(lambda x: logger.error(x + 1))(ol.tensor(1.0))
    for use in (lambda y: y + 1, ol.Tensor.item, doubled, ol.compile(lambda y: kept[0] + 1)):
        with pytest.raises(TraceError, match=rf"made at \S+:{line} .* return it"):
            use(kept[0])
