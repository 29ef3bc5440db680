"""Each of a primitive's several results is followed by itself."""

import numpy as np
import pytest

import oarlock as ol
from tests.graphs import graph_of, normal, primitives_in
from tests.modes import both_modes


def test_a_result_that_nothing_uses_costs_no_derivative():
    used = primitives_in(graph_of(ol.func.grad(lambda a: ol.linalg.svd(a).S[0]), *normal((4, 3))))
    assert (used["svd"], used["div"]) == (1, 0)


@both_modes
def test_results_are_differentiated_one_after_the_other(run):
    a = ol.tensor([[3.0, 0.0], [4.0, 2.0]], dtype=ol.float64, requires_grad=True)
    q, r = run(lambda a: ol.linalg.qr(a))(a)
    (length,) = ol.autograd.grad(r[0, 0].abs(), a, retain_graph=True)
    (cosine,) = ol.autograd.grad(q[0, 0].abs(), a)
    np.testing.assert_allclose(length, [[0.6, 0], [0.8, 0]], atol=1e-15)
    np.testing.assert_allclose(cosine, [[16 / 125, 0], [-12 / 125, 0]], atol=1e-15)


def test_a_backward_pass_reads_a_result_that_the_compiled_function_dropped():
    calls = []

    @ol.custom_op(shape_rule=lambda x: [x, x], backward=lambda g, y, x: g[0] * y[1])
    def sine_and_cosine(x):
        calls.append(x)
        return np.sin(x), np.cos(x)

    x = ol.tensor([0.0, 1.0], dtype=ol.float64, requires_grad=True)
    ol.compile(lambda x: sine_and_cosine(x)[0])(x).sum().backward()
    assert (x.grad.tolist(), len(calls)) == (np.cos([0.0, 1.0]).tolist(), 1)


def test_a_write_to_the_operand_is_noticed():
    a = ol.eye(2, requires_grad=True) * 2
    logarithm = ol.linalg.slogdet(a).logabsdet
    a.mul_(2)
    with pytest.raises(RuntimeError, match="the derivative of slogdet needs was overwritten"):
        logarithm.backward()


def test_explain_and_profile_show_one_step():
    function, a = ol.compile(lambda a: ol.linalg.qr(2 * a)), ol.eye(3)
    for text in function.explain(a), repr(function.profile(a)):
        assert text.count("reference qr") == 1 and "pick" not in text
