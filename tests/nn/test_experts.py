"""The fused backward pass of SwiGLU: its values, its one kernel and its writes."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn.functional import fused_swiglu_probs_bwd, swiglu
from tests.modes import both_modes

ROWS = {"o1": 0, "do2_s": 0, "probs": 0}
each_dtype = pytest.mark.parametrize("dtype", [ol.float32, ol.bfloat16], ids=str)


def arguments(rows, half, dtype=ol.float32):
    rng = np.random.default_rng(0)
    shapes = (*rows, 2 * half), (*rows, half), (*rows, 1)
    dtypes = dtype, dtype, ol.float32
    return [ol.asarray(rng.normal(size=s).astype(d)) for s, d in zip(shapes, dtypes)]


def derived(o1, do2_s, probs):
    """What autograd makes of the forward pass, in float64."""
    o2_s, pull_back = ol.func.vjp(lambda x, p: swiglu(x) * p, o1.double(), probs.double())
    do1, probs_grad = pull_back(do2_s.double())
    return do1, probs_grad.reshape(-1), o2_s


def assert_rounded_once(found, expected, dtype):
    assert [y.dtype for y in found] == [dtype, ol.float32, dtype]
    for y, exact in zip(found, expected, strict=True):
        assert y.shape == exact.shape
        rtol = 2**-8 if y.dtype == ol.bfloat16 else 1e-5
        np.testing.assert_allclose(y.double().numpy(), exact.numpy(), rtol, 1e-5)


@both_modes
@each_dtype
@pytest.mark.parametrize("inplace", [False, True])
def test_it_equals_what_autograd_derives_at_any_count_of_rows(run, dtype, inplace):
    fused = run(fused_swiglu_probs_bwd, dynamic=ROWS)
    for rows in (300, 1, 0):
        args = arguments((rows,), 37, dtype)
        before, expected = [x.tolist() for x in args], derived(*args)
        found = fused(*args, inplace)
        assert_rounded_once(found, expected, dtype)
        if inplace:
            assert found[0] is args[0] and found[2] is args[1]
        else:
            assert [x.tolist() for x in args] == before


@each_dtype
@pytest.mark.parametrize("dynamic", [None, ROWS], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("rows", [(512,), (4, 128), (3,), (2, 3)], ids=str)
def test_it_is_one_kernel(dtype, dynamic, rows):
    fused = ol.compile(fused_swiglu_probs_bwd, dynamic=dynamic)
    text = fused.explain(*arguments(rows, 64, dtype))
    assert "1 regions, 0 barriers, 1 kernels" in text and "reference" not in text


@each_dtype
def test_the_forward_pass_is_one_kernel(dtype):
    assert " 1 kernels" in ol.compile(swiglu).explain(arguments((512,), 64, dtype)[0])


@both_modes
@pytest.mark.parametrize("position", [0, 1])
def test_inplace_follows_the_rule_for_leaves(run, position):
    args = arguments((3,), 2)
    before, expected = [x.tolist() for x in args], derived(*args)
    args[position].requires_grad_()
    with pytest.raises(RuntimeError, match=r"fused_swiglu_probs_bwd.*leaf"):
        run(fused_swiglu_probs_bwd)(*args, True)
    assert [x.tolist() for x in args] == before
    with ol.no_grad():
        do1, probs_grad, o2_s = run(fused_swiglu_probs_bwd)(*args, True)
    assert_rounded_once([do1.detach(), probs_grad, o2_s.detach()], expected, ol.float32)


@both_modes
def test_inplace_is_differentiable(run):
    fused = run(lambda x, g, p: fused_swiglu_probs_bwd(x * 1, g * 1, p, inplace=True))
    args = [x.double().requires_grad_() for x in arguments((2,), 2)]
    assert ol.autograd.gradcheck(fused, args)
