"""PyTorch code means the same compiled: its views, writes, values, sizes and draws."""

import math
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import oarlock.torch
from oarlock.ir.origin import TraceError
from tests.torch.comparing import assert_same, check, drawn

MATRICES = [(drawn(n, 4, seed=n),) for n in (3, 5, 8)]
drawn_weights = drawn(12, 4)


def written(write):
    def function(x):
        y = x * 2
        write(y, x)
        return y

    return function


def copy_of_a_transpose(x):
    y = x * 1
    y.t().contiguous().add_(1)
    y.t().reshape(-1).mul_(3)
    y.contiguous().sub_(5)
    return y


def layout_of_a_result(x):
    y = x.t() * 2
    y.contiguous().add_(1)
    y.t().view(-1)[1:].mul_(3)
    return y


def reshaped_in_place(x):
    y = x.sum(1)
    y.unsqueeze_(0).t_()
    return y.squeeze_(1) * x[:, 0]


def out_argument(x):
    out = torch.empty(0, dtype=x.dtype)
    torch.add(x.detach(), 1, out=out)
    return out * x


def stopped(x):
    with torch.no_grad():
        scale = x.abs().max()
    return x * x.detach() / scale + x.data


class Rounded(torch.autograd.Function):
    """Its derivative is not that of its forward pass."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0] ** 2


def forces(x):
    energy = (x[1:] - x[:-1]).norm(dim=1).exp().sum()
    return energy, -torch.autograd.grad(energy, x, create_graph=True)[0]


def by_sign(x):
    return x.exp() if x.sum() > 0 else x * x.numel()


def as_many_as_positive(x):
    count = (x[:, 0] > 0).sum().item()
    return x[: count + 1] / x.abs().max().item() + torch.ones(count + 1, 1)


SAME_AT_EVERY_SIZE = {
    "a write to a slice": written(lambda y, x: y[1:, ::2].mul_(x[:-1, 1::2])),
    "a write to a diagonal": written(lambda y, x: y[:3].diagonal(1).add_(x[0, :3])),
    "a write to a transpose": written(lambda y, x: y.t()[0].copy_(x[:, 1].sin())),
    "a write by indices": written(lambda y, x: y.index_add_(0, torch.tensor([0, 0]), x[:2])),
    "a write by a mask": written(lambda y, x: y.__setitem__(x > 0.3, 0.0)),
    "a write to the argument": lambda x: x.mul_(2).sin(),
    "a copy of a transpose": copy_of_a_transpose,
    "the layout of a result": layout_of_a_result,
    "a shape changed in place": reshaped_in_place,
    "an out argument": out_argument,
    "windows": lambda x: x.unfold(0, 2, 1).prod(-1) + x.as_strided((4,), (1,), 2),
    "pieces": lambda x: torch.cat(x.split([1, 3], 1)[::-1], 1) * x.unbind(1)[2][:, None],
    "norms and absolute values": lambda x: (
        torch.linalg.norm(x) * torch.linalg.norm(x, 2, 1) + x[:, 0].abs()
    ),
    "all pairs": lambda x: x[torch.triu_indices(len(x), len(x), 1)].prod(0),
    "a recurrent cell": lambda x: torch.gru_cell(x, x.sin(), drawn_weights, drawn_weights * 2),
    "interpolation": lambda x: (
        F.interpolate(x[:, None], scale_factor=2),
        F.interpolate(x[None, None], scale_factor=2, mode="bilinear"),
        F.interpolate(x[:, None], size=7, mode="linear", align_corners=True),
    ),
    "stopped gradients": stopped,
    "a Function": lambda x: Rounded.apply(x * 3) * x,
    "a gradient inside": forces,
    "a checkpoint": lambda x: torch.utils.checkpoint.checkpoint(
        torch.sin, x * x, use_reentrant=False
    ),
    "dropout in a checkpoint": lambda x: F.dropout(
        torch.utils.checkpoint.checkpoint(lambda y: F.dropout(y * y).sin(), x, use_reentrant=False)
    ),
    "torch.func inside": lambda x: torch.func.vmap(torch.func.grad(lambda v: v.sin().sum()))(x * 1),
    "sizes as numbers": lambda x: (
        x / math.sqrt(len(x)) + torch.arange(x.size(0))[:, None] / x.numel()
    ),
    "a size in a new tensor": lambda x: x.sum() * torch.tensor([x.shape[0], 2.0], dtype=x.dtype),
    "einsum of three": lambda x: torch.einsum("ni,nj,nk->ijk", x, x, x),
    "a selection": lambda x: (x[x[:, 0] > -0.9].sum(0), x[x > -0.5], (x > -0.5).nonzero()),
    "an item as a size": as_many_as_positive,
    "dropout and noise": lambda x: F.dropout(x.t(), 0.5).t() + torch.randn_like(x) * x,
    "an unused draw": lambda x: (torch.rand(3), x * 2)[1],
    "an operator that we lack": lambda x: torch.special.i1(x.exp()) * x,
    "sizes that PyTorch finds": lambda x: torch.unique(x.detach().round()) * x.sum(),
    "complex numbers": lambda x: torch.view_as_real(torch.complex(x, x * 2).conj() ** 2),
}


@pytest.mark.parametrize("name", SAME_AT_EVERY_SIZE)
def test_results_and_two_derivatives_are_pytorchs(name, monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")
    check(SAME_AT_EVERY_SIZE[name], *MATRICES)


@pytest.mark.parametrize("name", ["a gradient inside", "a selection", "dropout and noise"])
def test_they_are_so_in_generated_code_and_at_sizes_0_and_1(name):
    check(SAME_AT_EVERY_SIZE[name], *MATRICES, (drawn(1, 4),), (drawn(0, 4),), traces=4)


def test_a_branch_on_a_value_is_guarded():
    compiled = check(by_sign, *((sign * drawn(3).abs(),) for sign in (1, -1, 1, -1)))
    assert "test_capture.py" in oarlock.torch.stats(compiled).reasons[0]


def test_a_branch_on_a_draw_sees_the_draw_that_the_program_makes():
    def noisy(x):
        noise = torch.rand(())
        return x * noise if noise > 0.5 else x + noise

    compiled, found = oarlock.torch.compile(noisy), []
    for function in noisy, compiled:
        torch.manual_seed(1)
        found.append([function(torch.ones(1)) for _ in range(10)])
    assert_same(*found, 1e-6)
    assert oarlock.torch.stats(compiled).traces == 2


@pytest.mark.parametrize(
    "laid_out",
    [
        lambda x: x.t().contiguous().t(),
        lambda x: x.repeat(1, 2)[:, ::2],
        lambda x: x[:1].expand_as(x),
    ],
)
def test_an_argument_may_have_any_strides(laid_out):
    def function(x):
        return x.reshape(-1).cumsum(0), x.is_contiguous(), x * 2

    compiled = oarlock.torch.compile(function)
    for (x,) in MATRICES:
        found, expected = compiled(laid_out(x)), function(laid_out(x))
        assert_same(found, expected)
        assert found[2].stride() == expected[2].stride()


def test_results_share_memory_as_they_do_eagerly():
    compiled = oarlock.torch.compile(lambda x: (x, x[1:, 0], y := x * 2, y.t()[1]))
    for (x,) in MATRICES:
        x = x.clone()
        itself, column, doubled, part = compiled(x)
        column.zero_(), part.fill_(7)
        assert itself is x and not x[1:, 0].any() and (doubled[:, 1] == 7).all()


def test_setting_data_leaves_the_old_memory_alone():
    def function(p):
        old, p.data = p.data, p.data * 2
        p.data += 1
        return old, p * 1

    compiled, p = oarlock.torch.compile(function), torch.nn.Parameter(torch.ones(1))
    assert [[x.item() for x in (*compiled(p), p)] for _ in range(2)] == [[1, 3, 3], [3, 7, 7]]


def test_a_write_to_arguments_that_overlap_is_refused():
    compiled, p = oarlock.torch.compile(lambda a, b: a.add_(10) * b), torch.arange(4.0)
    assert compiled(p[:2], p[2:]).tolist() == [20, 33]
    with pytest.raises(TraceError, match="whose memory another input shares"):
        compiled(p[:2], p[1:3])
    assert p.tolist() == [10, 11, 2, 3]


@torch.library.custom_op("oarlock_tests::cubed", mutates_args=())
def cubed(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() ** 3)


cubed.register_fake(torch.empty_like)
cubed.register_autograd(
    lambda ctx, gradient: 3 * gradient * ctx.saved_tensors[0] ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def test_a_custom_operator_runs_in_pytorch_and_explain_shows_it():
    compiled = check(lambda x: cubed(x.sin()) + 1, *MATRICES)
    assert oarlock.torch.stats(compiled).in_pytorch == ("oarlock_tests::cubed",)
    text = oarlock.torch.explain(compiled, *MATRICES[0])
    assert text.index("sin") < text.index("PyTorch's oarlock_tests::cubed") < text.rindex("add")
    assert "test_capture.py" in str(oarlock.torch.profile(compiled, *MATRICES[0]))


def test_autocast_and_the_default_dtype_are_guarded():
    compiled, x = oarlock.torch.compile(lambda x: (x @ x, torch.ones(1))), torch.eye(2)
    assert [y.dtype for y in compiled(x)] == [torch.float32] * 2
    with torch.autocast("cpu"):
        assert compiled(x)[0].dtype == torch.bfloat16
    torch.set_default_dtype(torch.float64)
    try:
        assert compiled(x)[1].dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    with torch.inference_mode():
        assert_same(compiled(x + 1)[0], (x + 1) @ (x + 1))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x @ x,
        lambda x: x[7],
        lambda x: x.t().view(-1),
        lambda x: x.sum(5),
        lambda x: x[:0].amax(0),
        lambda x: x[torch.tensor([9])],
        lambda x: x.long().add_(0.5),
        lambda x: x.index_select(0, torch.tensor([9])),
        lambda x: x.gather(0, torch.tensor([[9]])),
    ],
)
def test_an_error_keeps_its_type_and_changes_nothing(mistake):
    def function(x, count):
        count += 1
        return mistake(x)

    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(drawn(3, 4), torch.zeros(()))
    with pytest.raises(eager.type):
        oarlock.torch.compile(function)(drawn(3, 4), count := torch.zeros(()))
    assert count == 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.sin(x.numpy()), "numpy needs a tensor's memory"),
        (lambda x: x + torch.ones(1, device="meta"), "on meta"),
        (lambda x: x.unsqueeze_(0), "shape of a tensor that was made outside"),
        (lambda x: torch.manual_seed(x.dim()) and x, "seeds or rewinds a random generator"),
        (lambda x: torch.rand(1, generator=torch.Generator()), "makes, seeds or rewinds"),
    ],
)
def test_what_cannot_be_captured_names_the_line(function, message):
    with pytest.raises(TraceError, match=rf"test_capture.py:\d+: .*({message})"):
        oarlock.torch.compile(function)(torch.ones(2))


def test_a_tensor_on_another_device_is_refused():
    line = sys._getframe().f_lineno + 2
    with pytest.raises(TraceError, match=rf":{line}: x is on meta, .* serves only the CPU"):
        oarlock.torch.compile(lambda x: x + 1)(torch.ones(2, device="meta"))


def test_a_declared_size_costs_one_trace():
    compiled = oarlock.torch.compile(lambda x: x.mean(0) * len(x), dynamic={"x": 0})
    for (x,) in MATRICES:
        assert_same(compiled(x), x.sum(0))
    assert oarlock.torch.stats(compiled).traces == 1
