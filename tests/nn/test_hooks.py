import copy

import pytest

import oarlock as ol
from oarlock import nn
from tests.modes import both_modes, eagerly
from tests.stories import same_as_pytorch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def product(xp):
    class Product(xp.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = xp.nn.Parameter(xp.tensor([2.0, 3.0]))

        def forward(self, x, y, power=2):
            return self.weight * x**power * y, "note", x + y

    return Product()


@both_modes
@same_as_pytorch
def test_forward_hooks_change_arguments_and_results_until_removed(xp, run):
    module, x = product(xp), xp.tensor([1.0, 2.0])
    forward = (run if xp is ol else eagerly)(lambda x: module(x, x + 1, power=3))
    results = [forward(x)]
    handles = [
        module.register_forward_pre_hook(lambda m, args: (args[0] + 1, args[1])),
        module.register_forward_pre_hook(
            lambda m, args, kw: ((2 * args[0], args[1]), {"power": kw["power"] - 1}),
            prepend=True,
            with_kwargs=True,
        ),
        module.register_forward_hook(lambda m, args, out: out[0] - args[0]),
        module.register_forward_hook(lambda m, args, kw, out: out * kw["power"], with_kwargs=True),
        module.register_forward_hook(lambda m, args, out: None),
    ]
    results.append(forward(x))
    for handle in handles * 2:
        handle.remove()
    with module.register_forward_hook(lambda m, args, out: out[2]):
        results.append(forward(x))
    return results, forward(x)


@both_modes
@pytest.mark.parametrize("inputs_vary", [True, False])
@same_as_pytorch
def test_backward_hooks_see_and_change_gradients(xp, run, inputs_vary):
    module = product(xp)

    def step(x):
        seen = []

        def after(module, grad_input, grad_output):
            seen.append((grad_input, grad_output))
            return (grad_input[0] * 10, None) if inputs_vary else None

        with (
            module.register_full_backward_pre_hook(lambda m, g: (g[0] * 2, *g[1:])),
            module.register_full_backward_hook(after),
        ):
            first, _, second = module(x, xp.tensor([5.0, 7.0]))
        (first * first + second).sum().backward()
        return seen

    x = xp.tensor([1.0, 2.0], requires_grad=inputs_vary)
    return (run if xp is ol else eagerly)(step)(x), x.grad, module.weight.grad


@same_as_pytorch
def test_second_derivatives_pass_through_backward_hooks(xp):
    module, x, calls = xp.nn.Tanh(), xp.tensor([0.5], requires_grad=True), []
    module.register_full_backward_hook(lambda m, inputs, outputs: calls.append(inputs))
    (slope,) = xp.autograd.grad(module(x), x, create_graph=True)
    return xp.autograd.grad(slope, x), calls


def test_a_copy_has_hooks_of_its_own():
    module = nn.Identity()
    handle = module.register_forward_hook(lambda m, args, out: out + 1)
    other = copy.deepcopy(module)
    handle.remove()
    assert (module(1), other(1)) == (1, 2)


def test_a_wrong_hook_is_named():
    module = nn.Tanh()
    with pytest.raises(TypeError, match="must be callable"):
        module.register_forward_hook(None)
    module.register_full_backward_hook(lambda m, inputs, outputs: inputs[0])
    with pytest.raises(RuntimeError, match="returns None or 1 in a tuple"):
        module(ol.ones(1, requires_grad=True)).backward()
