"""Writes, views and shared memory cross the edge of a compiled function as they do eagerly."""

import itertools

import numpy as np
import pytest

import oarlock as ol
from oarlock.ir.origin import TraceError
from tests.modes import both_modes

WINDOWS = [
    lambda m: m[:2, :2],
    lambda m: m[:2, :2].T,
    lambda m: m[1:3, 1:3],
    lambda m: m[::2, ::2],
    lambda m: m[2:, 2:],
    lambda m: m[2:0:-1, :2],
]


def mix(a, b):
    a += 10
    b[0] *= 2
    return a * b


def test_arguments_that_overlap_in_any_way_behave_as_in_numpy():
    compiled = ol.compile(mix)
    for first, second in itertools.combinations_with_replacement(WINDOWS, 2):
        ours, theirs = np.arange(16).reshape(4, 4), np.arange(16).reshape(4, 4)
        result = compiled(ol.asarray(first(ours)), ol.asarray(second(ours)))
        assert result.tolist() == mix(first(theirs), second(theirs)).tolist()
        assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("share", [ol.detach, ol.from_dlpack, lambda x: x[:], lambda x: x])
def test_a_write_reaches_a_captured_tensor_on_the_same_memory(share):
    total = ol.tensor([1, 2])
    f = ol.compile(lambda x: x.add_(10) + total)
    assert f(ol.tensor([0, 0])).tolist() == [11, 12]
    assert f(share(total)).tolist() == [22, 24]
    assert (f(ol.tensor([0, 0])).tolist(), total.tolist()) == ([21, 22], [11, 12])


def test_captured_tensors_that_come_to_share_memory():
    a, b = ol.tensor([1]), ol.tensor([2])
    f = ol.compile(lambda: a.add_(10) + b)
    assert (f().item(), f().item()) == (13, 23)
    b.data = a
    assert f().item() == 62


def test_overlap_costs_no_trace_when_nothing_is_written():
    f = ol.compile(lambda a, b: a * b)
    p = ol.tensor([1, 2, 3, 4])
    assert [f(p[:2], p[i : i + 2]).tolist() for i in range(3)] == [[1, 4], [2, 6], [3, 8]]
    assert f.stats().traces == 1


def test_a_differentiated_write_to_overlapping_arguments_is_refused():
    p = ol.ones(3, requires_grad=True) * 1
    with pytest.raises(TraceError, match="b shares its memory and would miss its derivative"):
        ol.compile(mix)(p[:2], p[1:])
    assert p.tolist() == [1, 1, 1]


def test_one_program_reads_and_writes_any_layout():
    f = ol.compile(lambda x: x.add_(1) * 2)
    for window in WINDOWS:
        ours, theirs = np.arange(16).reshape(4, 4), np.arange(16).reshape(4, 4)
        window(theirs)[...] += 1
        assert f(ol.asarray(window(ours))).tolist() == (window(theirs) * 2).tolist()
        assert ours.tolist() == theirs.tolist()
    assert f.stats().traces == 1
    with pytest.raises(RuntimeError, match="broadcast view"):
        f(ol.broadcast_to(ol.tensor(1), (2, 2)))


@both_modes
def test_whether_a_reshape_or_contiguous_copies_follows_the_layout(run):
    def write_flat(x):
        x.reshape(-1)[0] += 1
        x.contiguous()[0, 0] += 10
        return x.is_contiguous(), x.stride()

    f = run(write_flat, dynamic={"x": (0, 1)})
    for x, first, layout in [
        (ol.zeros((2, 3)), 11, (True, (3, 1))),
        (ol.zeros((3, 2)).T, 0, (False, (1, 2))),
        (ol.zeros((2, 4))[:, ::2], 1, (False, (4, 2))),
    ]:
        assert (f(x), x[0, 0].item()) == (layout, first)


@both_modes
def test_a_size_of_1_can_make_a_reshape_a_view(run):
    def f(x):
        y = x * 1
        y.T.reshape(-1).zero_()
        return ol.sum(y)

    f = run(f, dynamic={"x": 0})
    assert [f(ol.ones((n, 2))).item() for n in (3, 1, 2)] == [6, 0, 4]


@both_modes
def test_contiguous_always_gives_a_contiguous_result(run):
    f = run(lambda x: x.contiguous())
    x = ol.ones((2, 2))
    assert f(x) is x and f(x.T).is_contiguous()


@both_modes
def test_results_alias_the_inputs(run):
    captured = ol.zeros(2)
    f = run(lambda x: (x, x[1:].T, x.detach()[0], captured, x + 0), dynamic={"x": 0})
    for n in (2, 3):
        x = ol.zeros((n, 2))
        same, tail, row, held, fresh = f(x)
        assert same is x and held is captured
        tail += 1
        row += 5
        fresh += 100
        assert x.tolist() == [[5, 5], *[[1, 1]] * (n - 1)]


@both_modes
def test_results_alias_each_other_only_if_they_do_eagerly(run):
    def f(x):
        y = x + 1
        return y, y, y[1:], y.detach(), x + 1

    y, again, tail, detached, equal = run(f)(ol.zeros(2))
    tail += 10
    assert again is y
    assert (y.tolist(), detached.tolist(), equal.tolist()) == ([1, 11], [1, 11], [1, 1])


@both_modes
def test_views_of_a_size_that_data_decides_alias_each_other(run):
    def f(x):
        kept = x[x > 0]
        return kept[1:], kept[:-1]

    tail, head = run(f)(ol.tensor([1, -1, 2, 3]))
    tail *= 10
    assert (head.tolist(), tail.tolist()) == ([1, 20], [20, 30])


@both_modes
def test_two_tensors_swap(run):
    def swap(a, b):
        kept = a.clone()
        a.copy_(b)
        b.copy_(kept)
        return kept

    a, b = ol.tensor([1, 2]), ol.tensor([3, 4])
    assert (run(swap)(a, b).tolist(), a.tolist(), b.tolist()) == ([1, 2], [3, 4], [1, 2])


def test_a_failed_step_changes_nothing():
    table = ol.nn.Embedding(3, 2)
    optimizer = ol.optim.AdamW(table.parameters())
    count = ol.zeros((2, 2)).T

    @ol.compile
    def step(index):
        count.add_(ol.rand(()))
        optimizer.zero_grad()
        ol.sum(table(index) ** 2).backward()
        optimizer.step()

    def state():
        tensors = [table.weight, table.weight.grad, count, ol.get_rng_state()]
        return [x.tolist() for x in (*tensors, *optimizer.state[table.weight].values())]

    step(ol.tensor([0, 2]))
    before = state()
    with pytest.raises(IndexError):
        step(ol.tensor([0, 3]))
    assert state() == before


def test_a_compiled_write_is_noticed_by_an_eager_backward_pass():
    x, weight = ol.ones(2, requires_grad=True), ol.ones(2)
    y = ol.sum(x * weight)
    ol.compile(lambda: weight.mul_(2))()
    with pytest.raises(RuntimeError, match="overwritten in place"):
        y.backward()


@both_modes
def test_changes_to_the_arguments_containers_reach_the_caller(run):
    def advance(state, log):
        state["h"] = state["h"] + state.pop("x")
        log.append(state["h"])
        return state

    f, state = run(advance), {"h": ol.tensor(1)}
    for x, total in [(10, 11), (100, 111)]:
        state["x"], log = ol.tensor(x), []
        assert f(state, log) is state
        assert (list(state), state["h"].item()) == (["h"], total)
        assert len(log) == 1 and log[0] is state["h"]


def test_a_derivative_reads_what_an_overlapping_write_destroyed():
    def f(a, b, w):
        y = ol.sum(b * w)
        a += 10
        return y

    p, w = ol.tensor([1.0, 2.0, 3.0]), ol.tensor(1.0, requires_grad=True)
    ol.compile(f)(p[:2], p[1:], w).backward()
    assert (w.grad.item(), p.tolist()) == (5, [11, 12, 3])


@both_modes
def test_a_write_through_a_reshape_of_a_size_that_data_decides(run):
    def f(x):
        kept = x[x > 0]
        kept.reshape(-1, 3)[:, 0] = 0
        return kept

    assert run(f)(ol.arange(7)).tolist() == [0, 2, 3, 0, 5, 6]


def test_read_only_memory_is_never_written():
    total = ol.zeros(2)
    f = ol.compile(lambda: total.add_(1))
    f()
    total.data = ol.asarray(np.frombuffer(bytes(8), np.float32))
    with pytest.raises(RuntimeError, match="read-only memory"):
        f()
