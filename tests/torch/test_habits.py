"""The habits of training scripts give the same through this front end as in eager PyTorch."""

import pytest
import torch

import oarlock.torch
from oarlock.ir.origin import TraceError
from tests.capture.habits import HABITS, assert_alike, recorded


def seen(habit, run):
    return [recorded(x, torch.Tensor) for x in habit.script(torch, run)]


@pytest.mark.parametrize("name", HABITS)
def test_a_habit_gives_the_eager_results_or_an_error_that_names_its_line(name):
    habit, functions = HABITS[name], []

    def compiled(function):
        functions.append(oarlock.torch.compile(function))
        return functions[-1]

    expected = seen(habit, lambda function: function)
    if habit.refused:
        with pytest.raises(TraceError, match=rf"\.py:\d+: this uses {habit.refused}"):
            seen(habit, compiled)
    else:
        assert_alike(seen(habit, compiled), expected)
        stats = [oarlock.torch.stats(f) for f in functions]
        # PyTorch's optimizers make their state in the first step, and read `lr` as a number.
        most = habit.traces + 2 * ("trainer" in habit.script.__code__.co_names)
        assert all(0 < x.traces <= most for x in stats), stats
