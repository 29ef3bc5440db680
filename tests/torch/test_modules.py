"""A compiled module is the same module, and trains as it does eagerly."""

import copy
import io
import os
import subprocess
import sys
import textwrap
import warnings

import pytest
import torch
from torch import nn

import oarlock.torch
from oarlock.ir.origin import TraceError
from tests.torch.comparing import assert_same, drawn, twins


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(3, 8), nn.BatchNorm1d(8), nn.SiLU(), nn.Dropout(0.2), nn.Linear(8, 1)
    )


def plain():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))


def test_it_keeps_its_identity_and_its_saved_form_needs_no_oarlock():
    model = network()
    keys = list(model.state_dict())
    assert oarlock.torch.compile(model) is model and type(model) is nn.Sequential
    model.eval()(x := drawn(5, 3).float())
    assert list(model.state_dict()) == keys and oarlock.torch.stats(model).calls == 1
    torch.save(model, saved := io.BytesIO())
    assert b"oarlock" not in saved.getvalue()
    for twin in copy.deepcopy(model), torch.load(io.BytesIO(saved.getvalue()), weights_only=False):
        assert_same(twin(x), model(x), 1e-6)
    with pytest.raises(TypeError, match="not made by"):
        oarlock.torch.stats(twin)


def trained(model, compile_step):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
    average = torch.optim.swa_utils.AveragedModel(model)

    def step(x):
        x = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        loss = ((slope - x) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss.item()

    step, losses = oarlock.torch.compile(step) if compile_step else step, []
    torch.manual_seed(1)
    for i in range(6):
        losses.append(step(drawn(5 + i, 3, seed=i)))
        average.update_parameters(model)
    return losses, model.state_dict(), average.state_dict(), optimizer.state_dict()["state"], step


@pytest.mark.parametrize("whole_step", [False, True])
def test_training_through_a_gradient_follows_eager_pytorch(whole_step):
    eager, compiled = twins(network())
    *found, step = trained(network().double() if whole_step else compiled, whole_step)
    assert_same(found, list(trained(eager, False)[:-1]), 1e-7)
    assert oarlock.torch.stats(step if whole_step else compiled).traces == 2


def test_a_fourth_derivative():
    found = []
    for model in twins(plain()):
        y = model(x := drawn(4, 3).requires_grad_())
        for _ in range(4):
            (y,) = torch.autograd.grad((y * y).sum(), x, create_graph=True)
        found.append(y)
    assert_same(*found)


def test_only_the_gradients_that_are_asked_for_are_computed():
    _, model = twins(plain())
    x = drawn(5, 3).requires_grad_()
    torch.autograd.grad(model(x).sum(), x)
    by_input = oarlock.torch.explain(model, x).partition("backward 1")[2]
    model(x).sum().backward()
    by_all = oarlock.torch.explain(model, x).partition("backward 2")[2]
    weight = "float64[3, 5, 8]", "float64[8, 5, 3]"
    assert any(shape in by_all for shape in weight) and not any(
        shape in by_input for shape in weight
    )


def test_several_calls_before_one_backward_pass_keep_their_own_values():
    found = []
    for model in twins(network()):
        torch.manual_seed(0)
        sum(model(drawn(n, 3, seed=n)).exp().sum() for n in (4, 4, 6, 7)).backward()
        found.append([p.grad for p in model.parameters()])
    assert_same(*found)


def test_a_freed_graph_and_an_overwritten_input_are_pytorchs_errors():
    _, model = twins(plain())
    loss = model(x := drawn(4, 3)).sum()
    loss.backward(retain_graph=True), loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()
    loss = model(x).sum()
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_hooks_run_once_and_see_what_they_do_eagerly():
    found = []
    for model in twins(plain()):
        seen = []
        model[0].weight.register_hook(lambda gradient: gradient * 2)
        model[1].register_forward_hook(lambda module, args, y, seen=seen: seen.append(y.detach()))
        model[2].register_full_backward_hook(lambda m, inputs, _, seen=seen: seen.append(inputs[0]))
        for i in range(2):
            model(drawn(4, 3, seed=i)).sum().backward()
        found.append((seen, model[0].weight.grad))
    assert_same(*found)


def test_the_gradient_of_one_result_through_another_is_refused():
    compiled = oarlock.torch.compile(lambda x: (y := x.sin(), (y * y).sum()))
    hidden, total = compiled(x := drawn(3).requires_grad_())
    with pytest.raises(TraceError, match="through another that was computed from it"):
        torch.autograd.grad(total + hidden.sum(), hidden, retain_graph=True)
    (total + hidden.sum()).backward()
    assert_same(x.grad, (2 * x.sin() + 1) * x.cos())


def test_a_backward_pass_inside_cannot_go_on_through_what_came_before():
    compiled = oarlock.torch.compile(lambda x, y: torch.autograd.grad((x * y).sum(), x)[0])
    x, other = drawn(2).requires_grad_(), drawn(2, seed=1).requires_grad_()
    assert_same(compiled(x, other * 2), other * 2)
    with pytest.raises(TraceError, match="would go on through y"):
        compiled(x, x * 2)


def test_a_laplacian_by_torch_func_inside_reaches_the_weights():
    model, func, found = plain().double(), torch.func, []

    def laplacian(x):
        return func.vmap(func.hessian(lambda p: model(p).sum()))(x).diagonal(0, 1, 2).square().sum()

    for function in laplacian, oarlock.torch.compile(laplacian):
        found.append([torch.autograd.grad(function(drawn(n, 3)), model[0].weight) for n in (3, 5)])
    assert_same(*found)


def test_a_reentrant_checkpoint_works_with_backward_inside_and_is_refused_without():
    model, x, found = plain().double(), drawn(4, 3), []

    def loss():
        given = x.clone().requires_grad_()
        return torch.utils.checkpoint.checkpoint(model, given, use_reentrant=True).sum()

    for step in (lambda: loss().backward()), oarlock.torch.compile(lambda: loss().backward()):
        model.zero_grad()
        step()
        found.append([p.grad for p in model.parameters()])
    assert_same(*found)
    with pytest.raises(TraceError, match="use_reentrant=False"):
        oarlock.torch.compile(loss)()


def test_a_backward_pass_from_outside_runs_every_hook_and_loses_no_write():
    seen, total = [], torch.zeros(3, dtype=torch.float64)

    def function(x, hook):
        hidden = x.clone().requires_grad_() * 1
        hidden.register_hook(hook)
        return hidden.sin().sum()

    compiled = oarlock.torch.compile(function)
    compiled(drawn(3), lambda gradient: seen.append(gradient)).backward()
    assert_same(seen, [drawn(3).cos()])
    with pytest.raises(TraceError, match="cannot write to a tensor made outside"):
        compiled(drawn(3), lambda gradient: total.add_(gradient) * 1).backward()


def test_a_leaf_that_is_made_inside_and_returned_has_its_gradient():
    def strained(x):
        strain = torch.zeros(3, dtype=x.dtype, requires_grad=True)
        return strain, (x * (1 + strain)).sin().sum()

    (a, first), (b, second) = strained(drawn(3)), oarlock.torch.compile(strained)(drawn(3))
    assert_same(torch.autograd.grad(second, b), torch.autograd.grad(first, a))


def test_pytorchs_own_transformations_see_the_module_itself():
    eager, model = twins(plain())
    x = drawn(4, 3)
    assert_same(
        torch.func.vmap(torch.func.jacrev(model))(x), torch.func.vmap(torch.func.jacrev(eager))(x)
    )
    checkpoint = torch.utils.checkpoint.checkpoint
    for module in eager, model:
        checkpoint(module, x, use_reentrant=False).sum().backward()
    assert_same(model[0].weight.grad, eager[0].weight.grad)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.calls, self.scale = nn.Linear(3, 2), 0, 1.0

    def forward(self, x):
        self.calls += 1
        y = self.linear(x).view(x.size(0) * 2) * self.scale
        return y / x.size(0) if self.training else y


def test_a_saved_torchscript_module_serves_every_size_and_keeps_its_attributes():
    with warnings.catch_warnings(category=DeprecationWarning, action="ignore"):
        torch.jit.save(torch.jit.script(Counting().double()), saved := io.BytesIO())
        eager, model = (torch.jit.load(io.BytesIO(saved.getvalue())) for _ in range(2))
    outer = oarlock.torch.compile(nn.Sequential(model))
    for n in (2, 3, 4, 5):
        assert_same(outer(drawn(n, 3)), eager(drawn(n, 3)))
    assert (model.calls, oarlock.torch.stats(outer).traces <= 3) == (4, True)
    for module in eager, model:
        module.eval().scale = 3.0
    oarlock.torch.compile(model)
    for function in outer, model:
        assert_same(function(drawn(5, 3)), eager(drawn(5, 3)))


def test_two_processes_train_as_they_do_eagerly(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        textwrap.dedent("""
        import torch, oarlock.torch

        torch.distributed.init_process_group("gloo")
        rank, weights = torch.distributed.get_rank(), []
        for wrap in (lambda model: model), oarlock.torch.compile:
            torch.manual_seed(0)
            net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
            model = torch.nn.parallel.DistributedDataParallel(wrap(net.double()))
            optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
            torch.manual_seed(1 + rank)
            for i in range(4):
                optimizer.zero_grad()
                model(torch.randn(4 + i + rank, 3).double()).square().mean().backward()
                optimizer.step()
            weights.append(net.state_dict())
        torch.testing.assert_close(*weights, rtol=1e-9, atol=1e-9)
        print(f"rank {rank}: {oarlock.torch.stats(model).calls} calls\\n", end="")
        torch.distributed.destroy_process_group()
        """)
    )
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [sys.executable, *launch, script], capture_output=True, text=True, env=os.environ | loopback
    )
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == ["rank 0: 4 calls", "rank 1: 4 calls"]
