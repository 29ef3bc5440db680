"""A change that the design says is guarded gives the eager result, and others cost no trace."""

import functools
import math
from types import SimpleNamespace

import pytest

import oarlock as ol
from oarlock.ir.origin import TraceError

SCALE = 2.0


def traces(f):
    return f.stats().traces


def test_other_arguments_are_compared_by_type_and_value():
    f = ol.compile(lambda x, k: x * k)
    x = ol.tensor([1])
    assert [f(x, k).dtype for k in (1, 1.0, True)] == [ol.int64, ol.float32, ol.int64]
    assert [math.copysign(1, f(x, k).item()) for k in (0.0, -0.0)] == [1, -1]
    assert all(f(x, float("nan")).isnan().item() for _ in range(2))
    assert traces(f) == 3  # an integer, any float, and True


def test_the_structure_of_the_arguments_is_guarded():
    f = ol.compile(lambda xs, bias=0: sum(xs) + bias)
    a, b = ol.tensor(1), ol.tensor(2)
    results = [f([a]), f([a, b]), f((b, a)), f([a, 5]), f([a], b), f([a], bias=7), f([b])]
    assert [y.item() for y in results] == [1, 3, 3, 6, 3, 8, 2]
    assert traces(f) == 6


def test_requires_grad_and_grad_mode_are_guarded():
    f = ol.compile(lambda x: (x * 2, x.requires_grad, x.is_leaf, ol.is_grad_enabled()))
    x = ol.tensor(1.0, requires_grad=True)
    for argument, flags in [(x.detach(), (False, True)), (x, (True, True)), (x * 1, (True, False))]:
        y, *found = f(argument)
        assert (y.requires_grad, found) == (flags[0], [*flags, True])
    with ol.no_grad():
        y, *found = f(x)
    assert (y.requires_grad, found) == (False, [True, True, False])


def test_one_tensor_in_two_places_is_not_two_tensors():
    weight = ol.tensor(5.0, requires_grad=True)
    f = ol.compile(lambda a, b: ol.autograd.grad(a * b * weight, a)[0])
    x, y = (ol.tensor(value, requires_grad=True) for value in (2.0, 3.0))
    calls = [(x, y), (x, x), (weight, y), (y, x), (y, y), (x, weight)]
    assert [f(*call).item() for call in calls] == [15, 20, 30, 10, 30, 25]
    assert traces(f) == 4


@pytest.mark.parametrize(
    "decorate", [lambda f: f, ol.no_grad, functools.partial, ol.compile, ol.func.vmap]
)
def test_globals_and_closure_cells_are_guarded(monkeypatch, decorate):
    shift, act = 1, ol.abs
    f = ol.compile(decorate(lambda x: sum(act(x) * SCALE for _ in "a") + shift))
    x = ol.tensor([-3.0])
    assert f(x).item() == 7
    monkeypatch.setitem(globals(), "SCALE", 10.0)
    assert f(x).item() == 31
    shift = 2
    assert f(x).item() == 32
    act = ol.positive
    assert f(x).item() == -28
    monkeypatch.setitem(globals(), "SCALE", float("10"))
    assert (f(x).item(), traces(f)) == (-28, 4)


def test_a_scalar_that_the_function_changes_is_never_stale():
    count = 0

    @ol.compile
    def f(x):
        nonlocal count
        count += 1
        return x * count

    assert [f(ol.tensor(1)).item() for _ in range(3)] == [1, 2, 3]


def test_an_append_is_repeated_at_each_call():
    log = []
    f = ol.compile(lambda x: log.append("ran"))
    for _ in range(3):
        f(ol.ones(1))
    assert (log, traces(f)) == (["ran"] * 3, 1)


class Stack(ol.nn.Module):
    def __init__(self):
        super().__init__()
        self.shifts = [1.0]
        self.layers = ol.nn.Sequential(ol.nn.Tanh(), ol.nn.Dropout(0.0))

    def forward(self, x):
        return self.layers[1:](x) * (2 if self.training else 3) + sum(self.shifts)


def test_the_attributes_of_modules_are_guarded():
    model = Stack()
    f = ol.compile(lambda x: Stack()(x) * 0 + model(x))
    x = ol.tensor(-1.0)
    assert (f(x).item(), f(x).item(), traces(f)) == (-1, -1, 1)
    model.eval()
    assert f(x).item() == -2
    model.shifts.append(10.0)
    assert f(x).item() == 8
    model.layers.append(ol.nn.ReLU())
    assert f(x).item() == 11
    model.shifts = [float("1"), 10.0]
    assert (f(x).item(), traces(f)) == (11, 4)


def test_the_attributes_that_a_function_names_of_an_argument_are_guarded():
    options = SimpleNamespace(scale=2, unused=0)
    f = ol.compile(lambda x, options: x * options.scale)
    assert f(ol.tensor(1), options).item() == 2
    options.unused = 1
    assert (f(ol.tensor(1), options).item(), traces(f)) == (2, 1)
    options.scale = 3
    assert f(ol.tensor(1), options).item() == 3


def test_captured_tensors_are_read_at_every_call():
    layer = ol.nn.Linear(1, 1, bias=False)
    f = ol.compile(lambda: layer.weight * 2)
    with ol.no_grad():
        layer.weight.fill_(1)
    assert f().item() == 2
    layer.weight.data = ol.tensor([[4.0]])
    layer.requires_grad_(False).requires_grad_(True)
    f().sum().backward()
    assert (f().item(), layer.weight.grad.item(), traces(f)) == (8, 2, 1)
    layer.double()
    assert (f().dtype, traces(f)) == (ol.float64, 2)


def test_whether_a_grad_is_none_is_guarded():
    f = ol.compile(lambda x: (x * x).sum().backward(), dynamic={"x": 0})
    for n in (2, 3):
        x = ol.full((n,), 3.0, requires_grad=True)
        f(x)
        first = x.grad
        f(x)
        f(x)
        assert x.grad is first and first.tolist() == [18] * n
    assert traces(f) == 2


def test_a_learning_rate_is_read_at_every_call():
    x = ol.tensor([1.0], dtype=ol.float64, requires_grad=True)
    optimizer = ol.optim.AdamW([x], weight_decay=0, eps=0)

    @ol.compile
    def step():
        optimizer.zero_grad()
        x.sum().backward()
        optimizer.step()

    for rate in (0.5, 0.25, 0.125):  # with a constant gradient, Adam's step is its rate
        optimizer.param_groups[0]["lr"] = rate
        step()
    assert (x.item(), traces(step)) == (pytest.approx(0.125), 1)


def test_random_numbers_do_not_depend_on_compiling():
    f = ol.compile(lambda n: ol.rand(n))
    ol.manual_seed(3)
    compiled = [f(2).tolist(), ol.rand(1).tolist(), f(2).tolist()]
    ol.manual_seed(3)
    assert compiled == [ol.rand(n).tolist() for n in (2, 1, 2)]


def test_a_size_that_changes_costs_one_trace():
    f = ol.compile(lambda a, b: (ol.sum(a + b, axis=0), a.shape, a.shape[0] // 2 * 0.5))
    for n in (3, 1, 0, 7, 3, 2):
        total, shape, number = f(ol.ones((n, 3)), ol.ones((n, 1)))
        assert (total.tolist(), shape, number) == ([2 * n] * 3, (n, 3), n // 2 * 0.5)
        assert type(shape[0]) is int
    assert traces(f) == 2


@pytest.mark.parametrize("first", [0, 1, 3])
def test_declared_sizes_cost_one_trace_whatever_they_are_at_first(first):
    @ol.compile(dynamic={"batch": 0, "other": -1})
    def f(batch, other):
        return ol.sum(batch["x"].T.contiguous().reshape(-1)[1:]) + 100 * ol.sum(other)

    for n, m in [(first, first), (4, 2), (1, 5), (0, 1)]:
        assert f({"x": ol.ones((n, 3))}, other=ol.ones(m)).item() == max(3 * n - 1, 0) + 100 * m
    assert traces(f) == 1


def test_a_comparison_of_sizes_guards_its_outcome():
    f = ol.compile(lambda x: ol.sum(x) if x.shape[0] > 2 else -ol.sum(x), dynamic={"x": 0})
    assert [f(ol.ones(n)).item() for n in (3, 9, 2, 1, 4)] == [3, 9, -2, -1, 4]
    assert traces(f) == 2


def test_broadcasting_guards_whichever_held():
    f = ol.compile(lambda a, b: a + b, dynamic={"a": 0, "b": 0})
    sizes = [(3, 3), (1, 1), (1, 4), (1, 2), (5, 1)]
    assert [f(ol.ones(n), ol.ones(m)).tolist() for n, m in sizes] == [[2] * max(s) for s in sizes]
    assert traces(f) == 3
    with pytest.raises(ValueError, match="do not broadcast"):
        f(ol.ones(2), ol.ones(3))


def test_len_fixes_a_found_size_and_is_an_error_on_a_declared_one():
    def f(x):
        return sum(x[i] for i in range(len(x)))

    compiled = ol.compile(f)
    assert [compiled(ol.ones(n)).item() for n in (2, 3, 4, 3)] == [2, 3, 4, 3]
    with pytest.raises(TraceError, match=r"test_guards.py:\d+: x.shape\[0\] is declared dynamic"):
        ol.compile(f, dynamic={"x": 0})(ol.ones(2))


def test_a_function_that_needs_plain_integers_still_gets_them():
    f = ol.compile(lambda x: x * {2: 10, 3: 20}[x.shape[0]])
    assert [f(ol.ones(n))[0].item() for n in (2, 3)] == [10, 20]


def test_a_size_that_data_decides_can_be_returned():
    f = ol.compile(lambda x: (x[x > 0], x[x > 0].shape[0]))
    for values, kept in [([1, -2, 3], [1, 3]), ([-1, -2, -3], [])]:
        selected, count = f(ol.tensor(values))
        assert (selected.tolist(), count) == (kept, len(kept))
    assert traces(f) == 1
