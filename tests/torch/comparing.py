"""Runs PyTorch code eagerly and compiled, and compares all that can be seen of the two."""

import copy

import torch

import oarlock.torch


def drawn(*shape, seed=0, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def assert_same(found, expected, tolerance=1e-10):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def derivatives(function, *arguments):
    """The results, the arguments afterwards, and two orders of gradients."""
    leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in arguments]
    given = [x.clone() for x in leaves]
    results = function(*given)
    found = [list(results) if isinstance(results, tuple | list) else [results], given]
    sources, leaves = [*found[0], *given], [x for x in leaves if x.requires_grad]
    for _ in range(2):
        if terms := [x.sin().sum() for x in sources if x.requires_grad]:
            sources = torch.autograd.grad(
                sum(terms), leaves, create_graph=True, materialize_grads=True
            )
            found.append(sources)
    return found


def check(function, *calls, traces=2):
    """Each call is a tuple of tensors. Returns the compiled function."""
    compiled = oarlock.torch.compile(function)
    for arguments in calls:
        torch.manual_seed(0)
        expected = derivatives(function, *arguments), torch.rand(1)
        torch.manual_seed(0)
        assert_same((derivatives(compiled, *arguments), torch.rand(1)), expected)
    assert 0 < oarlock.torch.stats(compiled).traces <= traces, oarlock.torch.stats(compiled)
    return compiled


def twins(module):
    """The module in float64, and a compiled copy."""
    return module.double(), oarlock.torch.compile(copy.deepcopy(module))
