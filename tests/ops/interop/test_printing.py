import numpy as np
import pytest

import oarlock as ol


@pytest.fixture(autouse=True)
def default_options():
    yield
    ol.set_printoptions(profile="default")


@pytest.mark.parametrize(
    ("x", "text"),
    [
        (ol.tensor(3), "tensor(3)"),
        (ol.tensor([True, False]), "tensor([ True, False])"),
        (ol.tensor([1 / 3, -2.5]), "tensor([ 0.3333, -2.5   ])"),
        (ol.tensor([1e-9, 1e9]), "tensor([1.e-09, 1.e+09])"),
        (ol.tensor([ol.nan, -ol.inf]), "tensor([ nan, -inf])"),
        (ol.tensor([1 + 2j]), "tensor([1.+2.j])"),
        (ol.tensor([[1, 2], [3, 40]]).T, "tensor([[ 1,  3],\n        [ 2, 40]])"),
        (ol.tensor([1.5], dtype=ol.bfloat16), "tensor([1.5], dtype=bfloat16)"),
        (ol.tensor([7], dtype=ol.uint8), "tensor([7], dtype=uint8)"),
        (ol.ones(1, requires_grad=True) * 2, "tensor([2.], requires_grad=True)"),
        (ol.zeros(0), "tensor([])"),
        (ol.zeros(2, 0, dtype=ol.int64), "tensor([], shape=(2, 0), dtype=int64)"),
        (ol.arange(2000), "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000,))"),
    ],
)
def test_text(x, text):
    assert repr(x) == str(x) == text


def test_a_0_d_tensor_formats_as_a_number():
    loss = ol.tensor(0.125, requires_grad=True)
    assert f"{loss:.2e} {loss} {ol.tensor(7):03d} {ol.ones(1)}" == "1.25e-01 0.125 007 tensor([1.])"


def test_options():
    x = ol.tensor([1 / 3, 2e-5], dtype=ol.float64)
    ol.set_printoptions(precision=6, sci_mode=False)
    assert repr(x) == "tensor([0.333333, 0.00002 ], dtype=float64)"
    ol.set_printoptions(precision=1, sci_mode=True)
    assert repr(x) == "tensor([ 3.3e-01,  2.0e-05], dtype=float64)"
    ol.set_printoptions(threshold=3, edgeitems=1, profile="default")
    assert repr(ol.arange(4)) == "tensor([0, ..., 3], shape=(4,))"
    ol.set_printoptions(profile="full", linewidth=40)
    lines = repr(ol.arange(2000)).splitlines()
    assert "".join(lines).count(",") == 1999 and max(map(len, lines)) <= 40


@pytest.mark.parametrize("options", [{"precision": -1}, {"profile": "wide"}, {"threshold": "all"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match="set_printoptions"):
        ol.set_printoptions(**options)
    assert repr(ol.tensor(1 / 3)) == "tensor(0.3333)"


def test_numpy_s_options_do_not_apply():
    with np.printoptions(precision=1, threshold=1, formatter={"all": lambda x: "?"}):
        assert repr(ol.tensor([0.125])) == "tensor([0.125])"


def printed_inside(transform):
    seen = []
    transform(lambda x: seen.append(f"{x}") or x.sum())(ol.tensor([[1.0, 2.0]]))
    return seen[0]


def test_printing_inside_transformations():
    assert printed_inside(ol.func.grad) == "tensor([[1., 2.]], requires_grad=True)"
    assert printed_inside(ol.func.vmap) == "tensor([[1., 2.]], vmap_axes=1)"


def test_printing_inside_a_compiled_function():
    assert printed_inside(ol.compile) == "tensor(traced float32[1, 2])"
