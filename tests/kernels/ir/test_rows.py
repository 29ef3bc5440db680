"""Which ops count the same rows."""

import pytest

import oarlock as ol
from oarlock.ir.symbolic import Scope
from oarlock.kernels.ir.rows import per_row, row_counts, walks_rows
from tests.kernels.loops import INDEX, ROWS, loops_in, lowered_of, name


def rows_of(function, *shapes, fewest=16, **rest):
    counts = row_counts(loops_in(lowered_of(function, *shapes, **rest)), fewest)
    return {name(op): str(rows) for op, rows in counts.items()}


def flattened(x):
    return ol.sin(ol.exp(x).reshape(-1, 16))


def test_a_multiple_of_a_symbol_has_that_symbols_rows():
    assert rows_of(flattened, (ROWS, 48)) == {"exp": "s0", "sin": "s0"}


@pytest.mark.parametrize(("fewest", "rows"), [(16, "100"), (101, "300")])
def test_fixed_steps_are_joined_into_rows_unless_too_few_would_be_left(fewest, rows):
    assert rows_of(flattened, (100, 48), fewest=fewest) == {"exp": "100", "sin": rows}


def test_a_scatter_that_overwrites_has_the_rows_of_its_table():
    def function(table, values, index):
        return ol.index_put(table, (index,), values)

    *_, write, _ = ops = loops_in(lowered_of(function, (500, 8), (ROWS, 8), extra=[INDEX]))
    assert str(write.domain[0]) == "s0" and row_counts(ops, 16)[write] == 500


@pytest.mark.parametrize(
    ("move", "stays"),
    [
        (lambda x: x, True),
        (lambda x: x[:, 1::2], True),
        (lambda x: ol.flip(x, axis=1), True),
        (lambda x: ol.flip(x, axis=0), False),
        (lambda x: x[1:], False),
        (lambda x: x[::2], False),
    ],
)
def test_a_view_walks_rows_only_if_each_step_stays_in_its_own(move, stays):
    (op,) = loops_in(lowered_of(lambda x: ol.exp(move(x)), (301, 8)))
    (view,) = op.operands
    assert walks_rows(view, view.op.size) == stays


def test_a_rows_share_is_exact_or_safe_at_zero_rows():
    scope = Scope()
    n, m = scope.size("n", 6), scope.size("m", 18)
    assert per_row(12 * n, n) == 12
    assert str(per_row(m, n)) != str(m // n) and per_row(m, n).hint == 3
