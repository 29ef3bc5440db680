"""The errors for common mistakes say what was called, what was given and what is wrong."""

import re

import pytest

import oarlock as ol

GIVEN = "(given float32[2, 3], at <string>:1)"


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        ("ol.nn.Linear(4, 2)(x)", ValueError, "linear: the weight is for 4 input features, not 3"),
        (
            "ol.tensor([[1, 2], [3]])",
            ValueError,
            "tensor: the items have different shapes: (2,) and (1,)",
        ),
        ("ol.tensor([[[1], []], [[2], [3]]])", ValueError, "different shapes: (1,) and (0,)"),
        (
            "ol.tensor([1, None])",
            TypeError,
            "tensor: the items must be numbers or tensors, not None",
        ),
        ("ol.tensor([['1']])", TypeError, "tensor: the items must be numbers or tensors, not '1'"),
        (
            "ol.softmax(x)",
            TypeError,
            f"softmax: missing 1 required positional argument: 'dim' {GIVEN}",
        ),
        ("x.to('gpu')", ValueError, "to: there is no device 'gpu'"),
        (
            "x.new_zeros(-1)",
            ValueError,
            f"new_zeros: sizes cannot be negative, but the shape is (-1,) {GIVEN}",
        ),
        ("x.stride(3)", IndexError, f"stride: axis 3 is out of range for 2 dimensions {GIVEN}"),
        ("x.float(1)", TypeError, "float() takes 1 positional argument"),
        ("ol.nn.Sequential(ol.nn.ReLU)", TypeError, "must be a Module or None, not the class ReLU"),
        ("ol.optim.SGD(layer, 0.1)", TypeError, "cannot be a Linear; pass model.parameters()"),
        ("ol.optim.SGD(layer.parameters, 0.1)", TypeError, "pass model.parameters()"),
        ("layer.load_state_dict('model.pt')", TypeError, "expected a mapping, not str; pass"),
    ],
)
def test_the_message(source, kind, message):
    with pytest.raises(kind, match=rf"\b{re.escape(message)}"):
        eval(source, {"ol": ol, "x": ol.ones(2, 3), "layer": ol.nn.Linear(3, 2)})
