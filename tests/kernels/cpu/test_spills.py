"""Which scatter-adds count their terms, and how their buffers are laid out."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.kernels.cpu.plan import make_plan
from oarlock.kernels.ir.kernel import Totals
from oarlock.kernels.ir.loops import Scatter
from tests.kernels.loops import MACHINE, loops_in, lowered_of, number


def scattered(table, terms):
    def function(x, values, index):
        return ol.index_add(x, 0, index, values)

    lowered = lowered_of(function, table, (terms, *table[1:]), extra=[np.zeros(terms, int)])
    (op,) = (op for op in loops_in(lowered) if isinstance(op, Scatter) and op.combiner == "add")
    return lowered, op


def test_a_short_sum_is_not_counted():
    _, op = scattered((40, 32), 256)
    assert op.spill is None and op.dtype == dtypes.float32


def test_narrow_slices_of_a_small_table_add_in_float64():
    _, op = scattered((40, 3), 5000)
    assert op.spill is None and op.per_chunk and op.dtype == dtypes.float64


@pytest.mark.parametrize(("slices", "entries"), [(7, 7), (40, 19)])
def test_each_thread_counts_for_its_own_copy_of_a_small_table(slices, entries):
    _, op = scattered((slices, 32), 5000)
    spill, counts = op.spill, op.operands[1]
    assert op.per_chunk and counts.op is spill and spill.width == 32
    assert counts.offset + slices <= spill.first_entry and spill.first_entry % 2 == 0
    words = 2 + 2 * 32  # an address and a float64 total
    assert (number(spill.shape[1]) - spill.first_entry) // words == entries


def test_threads_share_the_counts_of_a_large_table_whose_slices_they_own():
    _, op = scattered((9000, 32), 5000)
    counts = op.operands[1].op
    assert op.owned_rows == 9000 and (counts.shape, counts.dtype) == ((1 + 9000,), dtypes.int32)
    assert counts.number < op.number
    assert op.spill.pool.shape == (5000 // 256, 2 + 32)  # whatever the number of chunks


def test_scatters_in_one_loop_share_a_count_if_they_share_an_index():
    def function(x, values, first, second):
        terms = values * 2
        pairs = (first, terms), (second, terms), (first, terms + 1), (first, terms * terms)
        return [ol.index_add(x, 0, index, own) for index, own in pairs]

    lowered = lowered_of(function, (40, 32), (5000, 32), extra=[np.zeros(5000, int)] * 2)
    calls = [call for region in make_plan(lowered, MACHINE).regions for call in region.calls]
    spills = [write.spill for call in calls for write in call.kernel.writes if write.spill]
    assert len({x.totals for x in spills}) == 4 and len({x.counts for x in spills}) == 2


@pytest.mark.parametrize("slices", [40, 9000])
def test_totals_are_cleared_before_the_scatter_and_added_after_it(slices):
    lowered, op = scattered((slices, 32), 5000)
    regions = make_plan(lowered, MACHINE).regions
    (region,) = (x for x in regions if any(op in call.ops for call in x.calls))
    assert op.spill in [call.arguments[0].op for call in region.setup]
    (call,) = region.teardown
    assert isinstance(call.kernel, Totals) and call.arguments[0].op is op.spill
