"""Which of equal elements an operator picks, and how they share its gradient."""

import math

import oarlock as ol
from tests.modes import both_modes

pytestmark = both_modes


def test_equal_extremes_and_medians_share_the_gradient(run):
    function = run(lambda x: [ol.func.grad(f)(x) for f in (ol.max, ol.min, ol.median)])
    assert [g.tolist() for g in function(ol.tensor([math.inf, 2, 1, 2, math.inf]))] == [
        [0.5, 0, 0, 0, 0.5],
        [0, 0, 1, 0, 0],
        [0, 0.5, 0, 0.5, 0],
    ]


def test_scattered_extremes_share_the_gradient_with_the_target_only_if_it_takes_part(run):
    def gradients(x, index, source):
        def total(x, source, include_self):
            return x.scatter_reduce(0, index, source, "amax", include_self=include_self).sum()

        return [g for own in (True, False) for g in ol.func.grad(total, (0, 1))(x, source, own)]

    x, source = ol.tensor([4, -math.inf, 9]), ol.tensor([4, 1, -math.inf])
    found = run(gradients)(x, ol.tensor([0, 0, 1]), source)
    assert [g.tolist() for g in found] == [[0.5, 0.5, 1], [0.5, 0, 0.5], [0, 0, 1], [1, 0, 1]]


def test_a_scattered_nan_wins_only_its_own_slot(run):
    function = run(
        lambda x, i, v: [x.scatter_reduce(0, i, v, op) for op in ("amax", "amin", "prod")]
    )
    results = function(ol.ones(2), ol.tensor([0, 1, 0, 1]), ol.tensor([math.nan, 2, 5, 3]))
    assert [(y[0].isnan().item(), y[1].item()) for y in results] == [(True, n) for n in (3, 1, 6)]


def test_orders_keep_equal_elements_in_place_and_nan_above_all(run):
    function = run(lambda x: (x.argsort(), x.argsort(descending=True), x.topk(3).indices))
    orders = function(ol.tensor([1, math.nan, 0.0, 1, -0.0, math.inf]))
    assert [y.tolist() for y in orders] == [[2, 4, 0, 3, 5, 1], [1, 5, 0, 3, 2, 4], [1, 5, 0]]


def test_the_mode_is_the_smallest_of_the_most_frequent_at_its_last_position(run):
    value, position = run(lambda x: x.mode())(ol.tensor([5, 3, 5, 3, 1, 9]))
    assert (value.item(), position.item()) == (3, 3)


def test_a_histogram_counts_its_upper_limit_in_its_last_bin(run):
    assert run(lambda x: x.histc(2, 0, 0.1))(ol.tensor([0, 0.1, 0.2])).tolist() == [1, 1]
