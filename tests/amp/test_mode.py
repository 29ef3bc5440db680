"""Where autocast holds, and how it meets derivatives and `ol.compile`."""

import doctest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import oarlock as ol
from tests.modes import both_modes

PAGE = Path(__file__).parents[2] / "docs" / "amp.md"
both_halves = pytest.mark.parametrize("half", [ol.bfloat16, ol.float16], ids=str)


def product_dtype():
    return (ol.ones(1, 2) @ ol.ones(2, 1)).dtype


def test_blocks_nest_and_an_error_restores_the_mode():
    with ol.autocast("cpu", dtype=ol.float16):
        with ol.autocast("cpu", enabled=False):
            assert (product_dtype(), ol.is_autocast_enabled()) == (ol.float32, False)
            with ol.autocast("cpu", ol.bfloat16):
                assert product_dtype() == ol.bfloat16
        with pytest.raises(ValueError, match="matmul"), ol.autocast("cpu", ol.bfloat16):
            ol.ones(2, 3) @ ol.ones(2, 3)
        with ol.autocast("cpu"):
            assert product_dtype() == ol.get_autocast_dtype("cpu") == ol.float16
        assert ol.is_autocast_enabled("cpu")
    assert (product_dtype(), ol.get_autocast_dtype("cpu")) == (ol.float32, ol.bfloat16)


def test_it_decorates_functions_and_generators():
    @ol.autocast("cpu")
    def twice():
        yield product_dtype()
        yield product_dtype()

    assert ol.autocast("cpu", ol.float16)(product_dtype)() == ol.float16
    assert [(inside, product_dtype()) for inside in twice()] == [(ol.bfloat16, ol.float32)] * 2


def test_each_thread_has_its_own_mode_even_with_one_object():
    shared = ol.autocast("cpu")
    with ThreadPoolExecutor(1) as other, ol.autocast("cpu", ol.float16):
        assert other.submit(product_dtype).result() == ol.float32
        with shared:
            other.submit(shared.__enter__).result()
        assert (product_dtype(), other.submit(product_dtype).result()) == (ol.float16, ol.bfloat16)
        other.submit(shared.__exit__).result()
        assert other.submit(product_dtype).result() == ol.float32


def test_bad_arguments():
    with pytest.raises(TypeError, match="bfloat16 or float16, not float32"):
        ol.autocast("cpu", ol.float32)
    with pytest.raises(TypeError, match="named by a string"):
        ol.autocast(product_dtype)
    with pytest.raises(ValueError, match="no device 'tpu'"):
        ol.autocast("tpu")
    with ol.autocast("cpu", ol.float32, enabled=False):
        assert product_dtype() == ol.float32


def test_a_compiled_function_has_a_program_for_each_mode():
    square = ol.compile(lambda x: x @ x)
    x = ol.full((1, 1), 1 + 2**-9)
    for _ in range(2):
        assert square(x).item() == 1 + 2**-8 + 2**-18
        assert ol.autocast("cpu", ol.bfloat16)(square)(x).item() == 1
        assert ol.autocast("cpu", np.dtype("float16"))(square)(x).item() == 1 + 2**-8
    assert square.stats().traces == 3
    assert square.stats().reasons[0] == "no longer true: autocast is off"


def network(library, x, w, v):
    hidden = library.tanh(library.nn.functional.linear(x, w))
    return library.sum((hidden @ v).float() ** 2)


def network_inputs():
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype("f") / 2 for shape in [(20, 8), (24, 8), (24, 3)]]


@both_modes
@both_halves
def test_a_loss_on_gradients_agrees_with_pytorchs(run, half):
    def gradients(library, dtype, x, *weights):
        with library.autocast("cpu", dtype=dtype):
            energy = network(library, x, *weights)
        (slope,) = library.autograd.grad(energy, x, create_graph=True)
        return slope, *library.autograd.grad(library.sum(slope**2), weights)

    found = run(gradients)(ol, half, *(ol.tensor(x, requires_grad=True) for x in network_inputs()))
    inputs = [torch.tensor(x, requires_grad=True) for x in network_inputs()]
    for ours, theirs in zip(found, gradients(torch, getattr(torch, half.name), *inputs)):
        assert ours.dtype == ol.float32
        ours, theirs = ours.detach(), theirs.detach().numpy()
        assert np.linalg.norm(ours.numpy() - theirs) < 2 * ol.finfo(half).eps * np.linalg.norm(
            theirs
        )
    assert (found[0] == found[0].to(half)).all(), "the backward product was not in the half type"


@both_modes
def test_modules_agree_with_pytorchs_in_float32(run):
    def model(nn):
        attention = nn.TransformerEncoderLayer(9, 3, 8, 0.0, "gelu", batch_first=True)
        return nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Flatten(2), attention)

    torch.manual_seed(0)
    ours, theirs, x = model(ol.nn), model(torch.nn), torch.randn(3, 2, 5, 5)
    ours.load_state_dict({k: ol.tensor(v.numpy()) for k, v in theirs.state_dict().items()})
    theirs(x)[..., 0].sum().backward()

    @run
    @ol.autocast("cpu", ol.float16)
    def step(x):
        y = ours(x)
        y[..., 0].sum().backward()
        return ours[0](x).dtype, y.dtype

    assert step(ol.tensor(x.numpy())) == (ol.float16, ol.float32)
    found, expected = ours[0].weight.grad.numpy(), theirs[0].weight.grad.numpy()
    assert 1e-5 < np.linalg.norm(found - expected) / np.linalg.norm(expected) < 5e-3


@both_modes
def test_transformations_go_inside_or_outside(run):
    w = ol.tensor([[1 + 2**-9], [3.0]])  # bfloat16 rounds the first to 1
    lowered = ol.autocast("cpu")

    def f(x):
        return ((x @ w) ** 2).sum()

    def everything(f, x):
        _, tangent = ol.func.jvp(f, (x,), (ol.ones(2),))
        return ol.func.grad(f)(x), ol.func.hessian(f)(x), tangent, ol.func.vmap(f)(x[None])

    x = ol.tensor([2.0, 1.0])
    for found in (everything(run(lowered(f)), x), lowered(run(everything))(f, x)):
        assert [y.tolist() for y in found] == [[10, 30], [[2, 6], [6, 18]], 40, [25]]
        assert [y.dtype for y in found] == [ol.float32] * 2 + [ol.bfloat16] * 2


@both_modes
def test_a_backward_pass_inside_autocast_keeps_the_forward_passs_dtypes(run):
    fine = ol.full((1, 1), 1 + 2**-7 + 2**-9)

    class Product(ol.autograd.Function):
        forward = staticmethod(lambda ctx, x: x @ fine)
        backward = staticmethod(lambda ctx, gradient: gradient @ fine)

    def hooked(x):
        y = x * 1
        y.register_hook(lambda gradient: gradient @ fine)
        return y

    for forward in (lambda x: x @ fine, Product.apply, hooked):
        x = ol.ones((1, 1), requires_grad=True)
        y = run(forward)(x)
        with ol.autocast("cpu"):
            y.backward()
        assert x.grad.item() == fine.item()


@both_halves
def test_half_types_run_in_generated_kernels(half):
    @ol.compile
    @ol.autocast("cpu", half)
    def gradients(x, w, v):
        def loss(w, v):
            return network(ol, (x @ w.T).softmax(1)[:, [0, 3] * 4], w, v)

        return ol.func.grad(loss, (0, 1))(w, v)

    program = gradients.explain(*map(ol.asarray, network_inputs())).partition("program:")[2]
    assert "convert" in program and "product" in program
    assert "reference" not in program
    assert "reference" in ol.compile(ol.digamma).explain(ol.ones(3))


def test_the_page():
    ol.manual_seed(0)
    results = doctest.testfile(str(PAGE), False, optionflags=doctest.ELLIPSIS, encoding="utf-8")
    assert (results.failed, results.attempted) == (0, PAGE.read_text("utf-8").count(">>> "))
