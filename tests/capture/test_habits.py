"""A script gives the same numbers and leaves the same state, compiled or not."""

import pytest

import oarlock as ol
from oarlock.ir.origin import TraceError
from tests.capture.habits import HABITS, assert_alike, recorded


def seen(habit, run):
    return [recorded(x, ol.Tensor) for x in habit.script(ol, run)]


@pytest.mark.parametrize("name", HABITS)
def test_a_habit_gives_the_eager_results_or_an_error_that_names_its_line(name):
    habit, functions = HABITS[name], []

    def compiled(function):
        functions.append(ol.compile(function))
        return functions[-1]

    expected = seen(habit, lambda function: function)
    if habit.refused:
        with pytest.raises(TraceError, match=rf"refused\.py:\d+: this uses {habit.refused}"):
            seen(habit, compiled)
    else:
        assert_alike(seen(habit, compiled), expected)
        assert all(0 < f.stats().traces <= habit.traces for f in functions), functions[0].stats()


def test_at_most_one_habit_in_ten_is_refused():
    assert len(HABITS) >= 60
    assert sum(bool(habit.refused) for habit in HABITS.values()) <= len(HABITS) / 10
