"""`custom_op`, of both kinds. Expected derivatives are those of the same formula in operators."""

import doctest
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import oarlock as ol
from tests.modes import both_modes


def same(x, *_):
    return x


def tensor(*values, **options):
    return ol.tensor(values, dtype=ol.float64, **options)


def assert_close(found, expected):
    found, expected = (x if isinstance(x, tuple) else (x,) for x in (found, expected))
    for a, b in zip(found, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), 1e-12, 1e-12)


def waves_in(xp, x, k):
    return xp.sin(k * x), xp.argmax(x, axis=-1), xp.cos(k * x)


def waves_backward(gradients, results, x, k):
    sine, _, cosine = results
    inner = gradients[0] * cosine - gradients[2] * sine
    return inner * k, inner * x


@ol.custom_op(shape_rule=lambda x, k: [x, (x.shape[:-1], ol.int64), x], backward=waves_backward)
def opaque_waves(x, k):
    return waves_in(np, x, k)


@ol.custom_op(backward=waves_backward)
def ruled_waves(x, k):
    return waves_in(ol, x.detach(), k.detach())


@ol.custom_op
def plain_waves(x, k):
    return waves_in(ol, x, k)


def waves(x, k):
    return waves_in(ol, x, k)


each_kind = pytest.mark.parametrize(
    "op", [opaque_waves, ruled_waves, plain_waves], ids=["opaque", "ruled", "plain"]
)


def scalar(op):
    def function(x):
        sine, _, cosine = op(x * 2, x[0])
        return ol.sum(sine * cosine**2)

    return function


@both_modes
@each_kind
def test_several_results_at_any_size_and_layout(run, op):
    function = run(lambda x, k: op(x.T * 2, k), dynamic={"x": 1})
    for rows in (3, 1, 0, 5):
        x, k = ol.randn(2, rows, dtype=ol.float64), ol.tensor(0.5, dtype=ol.float64)
        assert_close(function(x, k), waves(x.T * 2, k))
    assert not hasattr(function, "stats") or function.stats().traces == 1


@both_modes
@each_kind
def test_nested_vmap(run, op):
    x, k = ol.randn(3, 4, dtype=ol.float64), tensor(0.5, 2.0)
    found, expected = (ol.func.vmap(ol.func.vmap(f, (0, None)), (None, 0)) for f in (op, waves))
    assert_close(run(found)(x, k), expected(x, k))
    assert_close(run(found)(x[:0], k), expected(x[:0], k))


@both_modes
@each_kind
@pytest.mark.parametrize("modes", [*product("fr", repeat=2), "frf", "rfr"], ids="".join)
def test_higher_derivatives_in_every_mix_of_modes(run, op, modes):
    found, expected = scalar(op), scalar(waves)
    for mode in modes:
        found = {"f": ol.func.jacfwd, "r": ol.func.jacrev}[mode](found)
        expected = ol.func.jacrev(expected)
    assert_close(run(found)(tensor(0.3, -0.7)), expected(tensor(0.3, -0.7)))


@each_kind
def test_derivatives_from_outside_a_compiled_function(op):
    # The derivative reads a result that the function itself drops.
    function = ol.compile(lambda x, k: op(x * 2, k)[0] ** 2, dynamic={"x": 0})
    for x in (tensor(0.3, -0.7), tensor(0.1, 0.2, 0.4)):
        args = x.requires_grad_(), tensor(0.5, requires_grad=True)
        assert ol.autograd.gradcheck(function, args, check_forward_ad=True)
        assert ol.autograd.gradgradcheck(function, args)


@both_modes
def test_a_linear_function_whose_derivative_is_opaque_too(run):
    @ol.custom_op(shape_rule=same, backward=lambda g, y, x, matrix: times(g, matrix.conj().T))
    def times(x, matrix):
        return matrix @ x

    matrix = np.array([[1, 2j], [3, 4 - 1j]])
    function = run(lambda x: times(x * x, matrix))
    x = ol.tensor([0.5 + 1j, -2j], dtype=ol.complex128, requires_grad=True)
    assert ol.autograd.gradcheck(function, x, check_forward_ad=True)
    assert ol.autograd.gradgradcheck(function, x)


def test_it_is_a_reference_step_between_native_segments():
    j0 = ol.custom_op(scipy.special.j0, shape_rule=same)
    function, x = ol.compile(lambda x: j0(ol.exp(x)) + 1), tensor(0.0, 1.0)
    for _ in range(2):
        assert_close(function(x), ol.asarray(scipy.special.j0(np.exp([0.0, 1.0])) + 1))
    text = function.explain(x)
    assert text.index("exp") < text.index("reference custom_op j0") < text.rindex("native segment")


@both_modes
def test_settings_may_be_symbolic_sizes_or_any_text(run):
    @ol.custom_op(shape_rule=lambda x, shape, *, note, fill: (shape, x.dtype))
    def s0(x, shape, *, note="s1) + (", fill):
        assert note == "s1) + (" and type(shape[0]) is int
        return np.full(shape, fill) + x.sum()

    function = run(lambda x: s0(x[x > 0], (2 * x.shape[0],), fill=x.shape[0] / 2), dynamic={"x": 0})
    assert function(tensor(1.0, -5.0)).tolist() == [2.0] * 4
    assert function(tensor(1.0, 2.0, 3.0)).tolist() == [7.5] * 6


@both_modes
def test_results_share_no_memory(run):
    kept = np.zeros(2)
    op = ol.custom_op(lambda x: (x, kept), shape_rule=lambda x: [x, x])
    x = tensor(1.0, 2.0)
    for y in (*run(op)(x), run(ol.custom_op(same))(x)):
        y += 1
    assert (x.tolist(), kept.tolist()) == ([1, 2], [0, 0])


@both_modes
def test_the_numpy_function_may_use_oarlock(run):
    op = ol.custom_op(lambda x: (ol.asarray(x) + 1).numpy(), shape_rule=same)
    assert run(op)(tensor(1.0)).tolist() == [2]


def square_and_sum(total, x):
    total *= total
    total += x
    return total.sum()


def square_backward(gradients, results, total, x):
    g = gradients[0] + gradients[1]
    return 2 * total * g, g


def sum_rule(total, x):
    return (), total.dtype


each_writer = pytest.mark.parametrize(
    "options",
    [{"shape_rule": sum_rule, "backward": square_backward}, {"backward": square_backward}],
    ids=["opaque", "ruled"],
)


@both_modes
@each_writer
def test_a_declared_write_reaches_a_view_and_is_differentiated(run, options):
    op = ol.custom_op(square_and_sum, mutates_args="total", **options)
    base = tensor(1.0, 2.0, 3.0)
    assert run(op)(x=base[:2], total=base[1:]).item() == 16
    assert base.tolist() == [1, 5, 11]

    def function(a, x):
        a = a * 1
        return op(a[::2], x), a

    args = tensor(1.0, 2.0, 3.0, requires_grad=True), tensor(4.0, 5.0, requires_grad=True)
    assert ol.autograd.gradcheck(run(function), args, check_forward_ad=True)
    assert ol.autograd.gradgradcheck(run(function), args)

    rows = ol.ones(2, 2)
    run(ol.func.vmap(op, (0, None)))(rows, ol.tensor([1.0, 2.0]))
    assert rows.tolist() == [[2, 3], [2, 3]]


@both_modes
@pytest.mark.parametrize("shape_rule", [None, lambda *_: None], ids=["plain", "opaque"])
def test_writes_follow_the_rule_for_leaves_and_are_all_or_none(run, shape_rule):
    @ol.custom_op(shape_rule=shape_rule, mutates_args=["a", "b"])
    def bump(a, b=None):
        for x in (a, b):
            if x is not None:
                x += 1

    a, b = tensor(1.0), tensor(1.0, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"bump.*leaf"):
        run(bump)(a, b)
    assert (a.item(), b.item()) == (1, 1)
    with ol.no_grad():
        assert run(bump)(a, b) is None
    run(bump)(a)
    assert (a.item(), b.item()) == (3, 2)


def scatters(x):
    np.add.at(x, [0], 1)
    return x


def fails(x):
    raise ZeroDivisionError("of the user's")


@both_modes
@pytest.mark.parametrize(
    ("function", "shape_rule", "error", "message"),
    [
        (lambda x: x[:1], same, ValueError, r"result 0 is float64\[1\], but .* float64\[2\]"),
        (lambda x: x.astype("float32"), same, ValueError, r"result 0 is float32\[2\]"),
        (lambda x: (x, x[:1]), lambda x: [x, x], ValueError, r"result 1 is float64\[1\]"),
        (lambda x: (x, x), same, ValueError, "returned 2 results, but its shape rule gives 1"),
        (lambda x: None, same, ValueError, "returned 0 results"),
        (same, lambda x: x.shape, TypeError, r"must give \(shape, dtype\)"),
        (same, lambda x: ((x.shape[0] - 3,), x.dtype), ValueError, "negative size"),
        (scatters, same, ValueError, "scatters: it wrote to x, which mutates_args does not name"),
        (lambda x: x[1:].zero_(), None, ValueError, "it wrote to x"),
        (lambda x: x.detach().zero_(), None, ValueError, "it wrote to x"),
        (lambda x: 1.0, None, TypeError, "needs a shape_rule"),
        (fails, same, ZeroDivisionError, "of the user's"),
    ],
)
def test_a_faulty_function_is_an_error_that_changes_nothing(
    run, function, shape_rule, error, message
):
    op = ol.custom_op(function, shape_rule=shape_rule)
    x, steps = tensor(1.0, 2.0), tensor(0.0)

    def step(x):
        result = op(x)
        steps.add_(1)
        return result

    with pytest.raises(error, match=message):
        run(step, dynamic={"x": 0})(x)
    assert (x.tolist(), steps.item()) == ([1, 2], 0)


def test_a_failed_compiled_step_keeps_none_of_its_earlier_writes():
    op, x = ol.custom_op(lambda x: x[x > 0], shape_rule=same), tensor(3.0, 2.0)
    step = ol.compile(lambda x: op(x.sub_(1)))
    assert step(x).tolist() == [2, 1]
    with pytest.raises(ValueError, match=r"custom_op <lambda>: .*test_definition.py:\d+"):
        step(x)
    assert x.tolist() == [2, 1]


@both_modes
@pytest.mark.parametrize("transform", [ol.func.jacrev, ol.func.jacfwd])
@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (None, RuntimeError, "sin has no derivative;"),
        (lambda g, y, x: None, RuntimeError, "sin has no derivative by argument 0"),
        (lambda g, y, x: g[:1], RuntimeError, r"returned float64\[1\] for argument 0"),
        (lambda g, y, x: g.long(), RuntimeError, r"returned int64\[2\]"),
        (lambda g, y, x: (g, g), RuntimeError, "2 values for 1 arguments"),
        (lambda g, y, x: 1.0, TypeError, "returned float for argument 0"),
    ],
)
def test_a_missing_or_faulty_derivative_is_an_error(run, transform, backward, error, message):
    op = ol.custom_op(np.sin, shape_rule=same, backward=backward)
    with pytest.raises(error, match=message):
        run(transform(op))(tensor(1.0, 2.0))


@both_modes
def test_a_derivative_is_missed_only_when_it_is_needed(run):
    cos = ol.custom_op(np.cos, shape_rule=same)
    sin = ol.custom_op(np.sin, shape_rule=same, backward=lambda g, y, x: g * cos(x))
    x = tensor(0.0, requires_grad=True)
    (slope,) = ol.autograd.grad(run(sin)(x), x, create_graph=True)
    assert slope.item() == 1
    with pytest.raises(RuntimeError, match="cos has no derivative"):
        slope.backward()


@both_modes
def test_a_captured_parameter_never_loses_its_gradient(run):
    w = tensor(2.0, requires_grad=True)
    run(ol.custom_op(lambda x: x * w))(tensor(3.0)).backward()
    assert w.grad.item() == 3
    with pytest.raises(RuntimeError, match="pass it as an argument"):
        run(ol.custom_op(lambda x: x * w, backward=lambda g, y, x: g * w))(tensor(3.0))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: ol.custom_op("library::name"), TypeError, "fn must be a function"),
        (lambda: ol.custom_op(same, mutates_args="y"), ValueError, "names 'y'"),
        (lambda: ol.custom_op(same)([tensor(1.0)]), TypeError, "inside a container"),
        (lambda: ol.custom_op(same, mutates_args="x")(np.ones(1)), TypeError, "x is written to"),
        (lambda: ol.custom_op(same)(), TypeError, "same: missing a required argument"),
    ],
)
def test_misuse(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_the_examples_in_the_docs_are_true():
    page = Path(__file__).parents[2] / "docs" / "custom_op.md"
    results = doctest.testfile(str(page), False, optionflags=doctest.ELLIPSIS, encoding="utf-8")
    assert results.attempted
    assert not results.failed
