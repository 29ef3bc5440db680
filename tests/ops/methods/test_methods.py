"""PyTorch's spellings mean the same here, or are a `TypeError` that says what to write."""

import operator

import numpy as np
import pytest
import torch

import oarlock as ol

DATA = [[0.5, -1.5, 2.0], [3.0, 0.25, -4.0]]


def assert_same(ours, theirs):
    if isinstance(theirs, tuple | list):
        for mine, expected in zip(ours, theirs, strict=True):
            assert_same(mine, expected)
    elif isinstance(theirs, torch.Tensor):
        torch.testing.assert_close(torch.from_dlpack(ours), theirs, equal_nan=True)
    else:
        assert ours == theirs


SPELLINGS = """
    x.sum(1), x.sum(dim=0, keepdim=True), xp.mean(x, dim=(0, 1)), x.argmax(dim=-1), x.max()
    x.reshape(3, 2), x.view(-1), x.permute(1, 0), x.transpose(0, 1), x.T, x.mT, x.H, x.t()
    x.size(), x.size(-1), x.numel(), x.nelement(), x.dim(), x.ndimension(), len(x), list(x)
    x.stride(), x.T.stride(0), x.element_size(), x.nbytes, x.T.is_contiguous(), 2.0 in x
    x.is_floating_point(), x.is_complex(), x.is_signed(), x.is_cuda, x.is_cpu, x.device.type
    x.double(), x.long(), x.int(), x.bool(), x.half(), x.type(xp.int16), x.type_as(x.long())
    x.to(xp.float64), x.to("cpu"), x.to("cpu", xp.int32), x.to(x.long()), x.cpu(), xp.detach(x)
    x.new_zeros(2, 1), x.new_ones((2,)), x.new_full((1,), 3), x.double().new_tensor([1, 2])
    xp.zeros(2, 3, device="cpu"), xp.ones(size=(2,)), xp.eye(2, 3), xp.as_tensor([1.5])
    xp.arange(start=1, end=4), xp.linspace(0, end=1, steps=3), xp.full(size=(1,), fill_value=2)
    xp.where(x > 0), x.where(x > 0, 0.0), x.nonzero(as_tuple=True), x.nonzero(as_tuple=False)
    x.sub(1, alpha=2), x.mul(2), x.div(2, rounding_mode="floor"), x.neg(), x.fix(), x.sgn()
    x.eq(2), x.ne(2), x.lt(2), x.le(2), x.gt(2), x.ge(2), x.clamp(min=0), x.clip(-1, 1)
    x.clone().add_(1).mul_(x).div_(2).clamp_(max=1).abs_().sqrt_(), x.clone().tril_(diagonal=1)
    x.var(1, correction=1), x.std(dim=0, correction=0), x.amax(1), x.cumsum(1), x.split(2, dim=1)
    xp.add(x, 1, out=xp.empty(2, 3)), xp.exp(x, out=xp.empty(2, 3, dtype=xp.float32))
    xp.sub(other=x, input=x * 3), x.div(other=2), x.pow(exponent=2), xp.sum(input=x, dim=0)
    xp.where(other=x, input=-x, condition=x > 0), xp.clamp(input=x, min=0), xp.eye(m=3, n=2)
    xp.matmul(x, other=x.T), x.clone().sub_(other=1, alpha=2), xp.polygamma(n=1, input=x.abs())
    xp.arange(end=3), xp.arange(0, 6, step=2), x.shape == xp.Size([2, 3]), x.device.index
    xp.device("cpu", 0).type, x.grad_fn, x.requires_grad_().grad_fn, (x * 2).grad_fn is None
""".strip().splitlines()


@pytest.mark.parametrize("source", [line.strip() for line in SPELLINGS])
def test_spellings_give_what_pytorch_gives(source):
    assert_same(*(eval(source, {"xp": xp, "x": xp.tensor(DATA)}) for xp in (ol, torch)))


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("x.max(dim=1)", "argmax"),
        ("x.max(1)", "argmax"),
        ("ol.min(x, 1)", "argmin"),
        ("ol.max(x, x)", "maximum"),
        ("x.var(1)", "correction="),
        ("x.std()", "correction="),
        ("ol.std(x, dim=1)", "correction="),
        ("x.repeat(2, 3)", "tile"),
        ("x.nonzero()", "as_tuple="),
        ("x.sort(dim=1)", "argsort"),
        ("ol.meshgrid([x[0], x[1]])", "indexing="),
        ("ol.Tensor([1, 2])", "ol.tensor"),
        ("x.sum(dim=0, axis=1)", "twice"),
        ("x.pow(other=1, exponent=2)", "twice"),
        ("ol.sub(x, input=x)", "x1"),
        ("ol.where(x > 0, other=x)", "x2"),
        ("x.clamp(other=0)", "other"),
    ],
)
def test_colliding_spellings_say_what_to_write(source, advice):
    with pytest.raises(TypeError, match=advice):
        eval(source, {"ol": ol, "x": ol.tensor(DATA)})


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITWISE = ["and", "or", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITWISE, "eq", "ne", "lt", "le", "gt", "ge"])
def test_python_s_operators(name):
    a, b = np.array([[7, 2, 3], [2, 2, 5]], np.int64 if name in BITWISE else np.float64)
    x, y, function = ol.tensor(a), ol.tensor(b), getattr(operator, f"__{name}__")
    pairs = [
        (x, y, a, b),
        (x, 2, a, 2),
        (3, y, 3, b),
        (x, b, a, b),
        (a, y, a, b),
        (a[0], y, a[0], b),
    ]
    for left, right, *arrays in pairs:
        result = function(left, right)
        assert type(result) is ol.Tensor
        np.testing.assert_allclose(result, function(*arrays), rtol=1e-15, strict=True)
    if name in ARITHMETIC + BITWISE:
        assert getattr(operator, f"__i{name}__")(x, y) is x
        np.testing.assert_allclose(x, function(a, b), rtol=1e-15)


def test_other_objects_are_no_operands():
    x = ol.ones(2)
    assert (x == "text") is False and x not in (None, "text")
    with pytest.raises(TypeError):
        x + [1, 2]  # noqa: RUF005
    with pytest.raises(TypeError, match=r"add: expected a tensor, not list.*asarray"):
        ol.add(x, [1, 2])


def test_size_is_a_number_that_can_be_called():
    size = ol.zeros(2, 3).size
    assert isinstance(size, int) and (size, size(), size(0)) == (6, (2, 3), 2)


@pytest.mark.parametrize(
    ("update", "result"),
    [
        (lambda y, w: y.mul_(w), lambda x, w: x * w),
        (lambda y, w: y.mul_(y), lambda x, w: x * x),
        (lambda y, w: y.sin_().exp_(), lambda x, w: x.sin().exp()),
        (lambda y, w: y.addcmul_(y, w, value=2), lambda x, w: x + 2 * x * w),
        (lambda y, w: y[1:].pow_(w[1:]), lambda x, w: torch.cat([x[:1], x[1:] ** w[1:]])),
    ],
)
def test_in_place_methods_are_differentiated(update, result):
    def updated(x, w):
        update(y := x * 1, w)
        return y

    def gradients(xp, function):
        x, w = (xp.tensor([0.5, 2.0, 3.0], requires_grad=True) for _ in range(2))
        (function(x, w) * w).sum().backward()
        return x.grad.tolist() + w.grad.tolist()

    assert gradients(ol, updated) == pytest.approx(gradients(torch, result), rel=1e-5)


def test_an_error_names_the_operator_the_tensors_and_the_line():
    given = r"\(given float32\[2, 3\], float32\[4\], at .*test_methods\.py:\d+\)"
    with pytest.raises(ValueError, match=rf"^add_: shapes .* do not broadcast {given}$"):
        ol.zeros(2, 3).add_(ol.zeros(4))


def test_data_is_written_behind_the_tape():
    x = ol.ones(2, requires_grad=True)
    x.data -= 3
    assert x.tolist() == [-2, -2]
    x.data = ol.tensor([1.0, 2.0, 3.0], dtype=ol.float64)
    (x * x).sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (ol.float64, [2, 4, 6])


def test_hooks_change_the_gradient_that_is_retained():
    x = ol.ones(2, requires_grad=True)
    y = x * 3
    y.retain_grad()
    hook = y.register_hook(lambda g: g * 2)
    y.sum().backward(retain_graph=True)
    assert (y.grad.tolist(), x.grad.tolist()) == ([2, 2], [6, 6])
    hook.remove()
    y.sum().backward()
    assert (y.grad.tolist(), x.grad.tolist()) == ([3, 3], [9, 9])
