"""What loops and branches do beside computing: sizes, writes, random numbers, errors and memory."""

import re

import numpy as np
import pytest

import oarlock as ol
from oarlock.autodiff.backward import history
from oarlock.ir.origin import TraceError
from tests.control.unrolled import Unrolled
from tests.modes import both_modes


def assert_same(found, expected, tolerance=1e-6):
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x.detach().numpy(), y.detach().numpy(), tolerance, tolerance)


@pytest.mark.parametrize("options", [{}, {"reverse": True, "checkpoint": True}])
def test_one_trace_serves_every_length_and_width(options):
    def gradients(xp, xs, h):
        def loss(xs, h):
            last, ys = xp.scan(lambda h, x: (ol.sin(h + x), h / h.shape[0]), h, xs, **options)
            return ol.sum(last) + ol.sum(ys * xs)

        return ol.func.grad(loss, (0, 1))(xs, h)

    step = ol.compile(lambda xs, h: gradients(ol, xs, h), dynamic={"xs": (0, 1), "h": 0})
    for length, width in (19, 3), (1, 40), (2, 1), (32, 5):
        xs, h = ol.randn(length, width), ol.randn(width)
        assert_same(step(xs, h), gradients(Unrolled(ol), xs, h), 1e-5)
    assert [x.tolist() for x in step(ol.ones(0, 2), ol.ones(2))] == [[], [1, 1]]
    assert step.stats().traces == 1


@both_modes
def test_no_steps(run):
    last, ys = run(ol.scan)(lambda h, x: (h + x, h * 2), ol.ones(2), ol.ones(0, 2))
    assert (last.tolist(), ys.shape) == ([1, 1], (0, 2))
    assert run(ol.while_loop)(lambda x: x < 0, lambda x: (x + 1,), (ol.tensor(3),))[0] == 3


def test_long_eager_loops_are_compiled_and_give_the_same():
    total, sums = ol.scan(lambda s, x: (s + x, s), ol.tensor(0), ol.arange(30_000)[::2])
    assert total == sum(range(0, 30_000, 2)) and sums[-1] == total - 29_998
    i, x = ol.while_loop(lambda i, x: i < 3_000_000, lambda i, x: (i + 1, x + i), (0, 0))
    assert (i, x) == (3_000_000, 3_000_000 * 2_999_999 // 2)


@both_modes
def test_random_numbers_and_statistics_advance_as_in_a_python_loop(run):
    def story(xp, run):
        ol.manual_seed(0)
        norm, w = ol.nn.BatchNorm1d(3), ol.ones(3, requires_grad=True)

        def step(h, _):
            block = xp.func.checkpoint(lambda h: ol.nn.functional.dropout(norm(h * w) * h))
            return xp.cond(ol.rand(()) < 0.6, block, lambda h: h + ol.randn(4, 3), (h,)), None

        last = run(lambda h: xp.scan(step, h, length=5)[0])(ol.randn(4, 3))
        ol.sum(ol.sin(last)).backward()
        return last, w.grad, norm.weight.grad, norm.running_var, ol.rand(2)

    assert_same(story(ol, run), story(Unrolled(ol), lambda f: f), 1e-4)


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_random_numbers_under_vmap(randomness):
    def walks(xp):
        def walk(x):
            return xp.scan(lambda h, _: (h + ol.rand(2), h), x, length=3)[1]

        ol.manual_seed(0)
        return ol.func.vmap(walk, randomness=randomness)(ol.zeros(4, 2)), ol.rand(1)

    assert_same(walks(ol), walks(Unrolled(ol)))


@both_modes
def test_a_bad_index_is_an_error_only_where_it_is_reached_and_writes_nothing(run):
    total = ol.zeros(())

    def read(table, index, flag):
        def step(_, i):
            total.add_(ol.cond(flag, lambda: table[i], lambda: ol.ones(())))
            return None, None

        ol.scan(step, None, index)

    read = run(read, dynamic={"table": 0})
    for table in ol.ones(3), ol.ones(0):
        with pytest.raises(IndexError, match=f"axis of size {len(table)}"):
            read(table, ol.tensor([1, 7]), ol.tensor(True))
        read(table, ol.tensor([1, 7]), ol.tensor(False))
    assert total == 4


def test_under_vmap_an_example_meets_only_its_own_side():
    table = ol.tensor([10.0, 20.0])
    read = ol.func.vmap(lambda i: ol.cond(i < 2, lambda: table[i], lambda: -table[i - 5]))
    assert read(ol.tensor([1, 5, 0, 6])).tolist() == [20, -10, 10, -20]
    assert read(ol.tensor([1, 0])).tolist() == [20, 10]


def test_a_step_with_no_generated_code_leaves_the_rest_compiled():
    def story(xp, a):
        return xp.scan(lambda a, _: (ol.linalg.qr(a * 2).Q + 1, a), a, length=3)

    step, a = ol.compile(lambda a: story(ol, a)), ol.randn(3, 3, dtype=ol.float64)
    assert_same(step(a), story(Unrolled(ol), a))
    assert "scan_loop in Python" in step.explain(a) and "native segment" in step.explain(a)


def test_complex_carries_and_transforms_stay_in_the_program():
    def story(xp, wave, potential):
        def loss(potential):
            def step(wave, _):
                return ol.fft.ifft(ol.fft.fft(wave * ol.exp(1j * potential)) * 0.9j), wave

            return ol.sum(xp.scan(step, wave, length=4)[1].real ** 3)

        return ol.func.grad_and_value(loss)(potential)

    given = ol.randn(8, dtype=ol.float64) * (1 + 2j), ol.randn(8, dtype=ol.float64)
    step = ol.compile(lambda *given: story(ol, *given))
    assert_same(step(*given), story(Unrolled(ol), *given))
    assert not re.search("reference|Python", step.explain(*given))


def test_a_changing_number_reaches_a_body_with_no_further_trace():
    decay = ol.compile(lambda x, dt: ol.scan(lambda h, _: (h - dt * h, None), x, length=2)[0])
    found = [decay(ol.ones(()), dt).item() for dt in (0.5, 0.25, 0.75, 0.125)]
    assert found == [0.25, 0.5625, 0.0625, 0.765625] and decay.stats().traces == 2
    assert "Python" not in decay.explain(ol.ones(()), 0.125)


def test_a_profile_has_a_row_for_a_loop():
    step = ol.compile(lambda x: ol.scan(lambda h, _: (ol.sin(h), None), x * 2, length=50)[0])
    assert "scan_loop of 50 steps" in repr(step.profile(ol.ones(3)))


def test_a_backward_pass_holds_the_carries_or_their_square_root():
    def wide(h, _):
        return ol.mean(ol.sin(h[:, None] * ol.arange(8.0)), 1), None

    def held(**options):
        x = ol.ones(50, requires_grad=True)
        entries = history([ol.scan(wide, x, length=36, **options)[0].grad_fn])
        saved = (y for entry in entries for y in getattr(entry, "saved", None) or ())
        return sum(y.size for y in saved if isinstance(y, np.ndarray)) / x.size

    assert (held(), held(checkpoint=True)) == (1 + 36, 1 + 6)


def written(x):
    y = x * 2
    y.detach().clamp_(0, 1)
    return y


def hooked(x):
    (y := x * 2).register_hook(lambda g: g * 3)
    return y


@both_modes
@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (
            lambda h: h[:2],
            TypeError,
            r"shape of carry\['h'\] differs: .*\[3\] before .*\[2\] after",
        ),
        (lambda h: h.double(), TypeError, r"dtype of carry\['h'\] .*float32.* but float64"),
        (lambda h: (h, h), TypeError, "nested as"),
        (lambda h: "h", TypeError, r"\['h'\] is a str"),
        (lambda h: h * h[0].item(), TraceError, "no values to read"),
        (lambda h: h[h > 0], TraceError, "no size may depend"),
        (lambda h: h.mul_(2), TraceError, "cannot write to its arguments"),
        (lambda h: ol.sum(h).backward(), TraceError, r"\.grad of a tensor from outside"),
        (written, TraceError, "written under no_grad or through detach"),
        (hooked, TraceError, "hook"),
    ],
)
def test_what_a_step_cannot_do(step, error, message, run):
    with pytest.raises(error, match=message):
        run(lambda h: ol.scan(lambda c, _: ({"h": step(c["h"])}, None), {"h": h}, length=2))(
            ol.ones(3)
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ol.scan(lambda h, _: h, x, length=2), r"must return \(carry, y\)"),
        (lambda x: ol.scan(lambda h, _: (h, h), x), "give the length"),
        (lambda x: ol.scan(lambda h, _: (h, h), x, (x, x[1:])), r"xs\[1\] has 2 rows"),
        (lambda x: ol.while_loop(lambda x: x > 0, lambda x: (x,), (x,)), "have one element"),
        (lambda x: ol.while_loop(lambda i: i < 3, lambda i: (i + 0.5,), (0,)), r"carried\[0\]"),
        (lambda x: ol.cond(x[0] > 0, lambda: x, lambda: x[1:]), "shape of result differs"),
        (lambda x: ol.cond(x[0] > 0, ol.sin, ol.cos, x), "operands must be a tuple"),
        (lambda x: ol.func.checkpoint(lambda y: x.add_(y))(x[:1]), "on the same memory"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((TypeError, ValueError, TraceError), match=message):
        call(ol.ones(3))


def test_programs_that_differ_only_in_a_body_are_cached_apart():
    def last(function):
        step = ol.compile(lambda x: ol.scan(lambda h, _: (function(h), None), x, length=2)[0])
        return step(ol.tensor(3.0)).item()

    found = [last(f) for f in (lambda h: h + 2, lambda h: h * 2, lambda h: h * 5, lambda h: h + 2)]
    assert found == [7, 12, 75, 7]


@both_modes
def test_an_opaque_operator_runs_in_each_step_with_its_own_derivative(run):
    @ol.custom_op(shape_rule=lambda x: (x.shape, x.dtype), backward=lambda g, _, x: 2 * x * g)
    def square(x):
        return np.square(x)

    eighth_power = ol.func.grad_and_value(
        lambda x: ol.scan(lambda h, _: (square(h), None), x, length=3)[0]
    )
    assert [x.item() for x in run(eighth_power)(ol.tensor(2.0))] == [8 * 2**7, 2**8]


@both_modes
def test_forces_from_the_tape_inside_a_step_train_the_network(run):
    network = ol.nn.Sequential(ol.nn.Linear(3, 5), ol.nn.SiLU(), ol.nn.Linear(5, 1))

    def step(x, _):
        x = x if x.requires_grad else x.clone().requires_grad_()
        return x - 0.1 * ol.autograd.grad(ol.sum(network(x)), x, create_graph=True)[0], None

    def gradients(xp, x):
        return ol.autograd.grad(ol.sum(xp.scan(step, x, length=3)[0] ** 2), network[0].weight)

    x = ol.randn(4, 3)
    assert_same(run(lambda x: gradients(ol, x))(x), gradients(Unrolled(ol), x), 1e-5)
