"""Values that a function reads from its tensors."""

import torch

import oarlock.torch


def test_a_branch_on_the_results_of_composites():
    def function(x):
        y = torch.softmax(x, -1)
        return 2 * y if y[0, 0].item() + x.norm().item() > 3 else y

    compiled = oarlock.torch.compile(function)
    for x in torch.ones(2, 3), torch.arange(12.0).reshape(4, 3), torch.zeros(5, 3):
        torch.testing.assert_close(compiled(x), function(x))
