"""What a later region loads and what it computes again, at given prices."""

import itertools
import random
from typing import NamedTuple

import pytest

import oarlock as ol
from oarlock.kernels.ir.loops import Input, reachable
from oarlock.kernels.passes.regions import Dependencies, schedule
from oarlock.kernels.passes.rematerialization import rematerialize
from tests.kernels.loops import ROWS, lowered_of, name, names


class Prices(NamedTuple):
    compute: object
    read: object
    write: object


def by_name(computing, reading):
    return Prices(lambda op: computing[name(op)], lambda op: reading[name(op)], lambda op: 0)


def long_regions(function, *shapes, prices):
    outputs = lowered_of(function, *shapes).outputs
    needs = Dependencies(reachable(outputs), 16)
    regions = rematerialize(schedule(needs, outputs), needs, prices)
    return [region for region in regions if str(region.rows) == "s0"]


def centred(x):
    y = ol.sin(ol.exp(x))
    return y - y.max()


@pytest.mark.parametrize(
    ("reading", "stored", "computed"),
    [
        ({"Input": 1, "exp": 50, "sin": 50}, [], ["exp", "sin", "sub"]),
        ({"Input": 50, "exp": 1, "sin": 50}, ["exp"], ["sin", "sub"]),
        ({"Input": 1, "exp": 1, "sin": 5}, ["sin"], ["sub"]),
    ],
)
def test_the_cut_goes_where_it_is_cheapest(reading, stored, computed):
    prices = by_name({"exp": 10, "sin": 10}, reading | {"Reduce maximum": 0})
    first, second = long_regions(centred, (ROWS, 64), prices=prices)
    assert names(first.stored) == ["Reduce maximum", *stored]
    assert names(second.ops) == computed


def test_a_floating_sum_is_loaded_at_any_price():
    def function(x):
        y = x.sum(1)
        return y - y.max()

    prices = Prices(lambda op: 0, lambda op: 0 if isinstance(op, Input) else 1e6, lambda op: 1e6)
    first, second = long_regions(function, (ROWS, 64), prices=prices)
    assert "Reduce add" in names(first.stored) and names(second.ops) == ["sub"]


def test_a_value_beyond_the_horizon_is_loaded():
    def function(x):
        for _ in range(500):
            x = ol.sin(x)
        return x - x.max()

    prices = Prices(lambda op: 0, lambda op: 0 if isinstance(op, Input) else 1, lambda op: 1)
    first, second = long_regions(function, (ROWS, 64), prices=prices)
    assert names(first.stored) == ["Reduce maximum", "sin"] and len(second.ops) < 100


@pytest.mark.parametrize("seed", range(30))
def test_no_other_choice_is_cheaper(seed):
    rng = random.Random(seed)

    def function(*values):
        values = list(values)
        for _ in range(8):
            values.append(rng.choice([ol.add, ol.multiply])(*rng.sample(values[-4:], 2)))
        return ol.atan2(values[-1] - (values[-1] + values[-2]).max(), values[-2])

    table = {}

    def price(kind):
        return lambda op: table.setdefault((kind, op), rng.randrange(1, 30))

    prices = Prices(price("compute"), price("read"), price("write"))
    first, second = long_regions(function, (ROWS, 64), (ROWS, 64), prices=prices)
    own = second.ops[-2:]
    earlier = [op for op in first.ops if op in reachable([v.op for x in own for v in x.reads])]
    earlier = [op for op in earlier if name(op) in ("add", "mul")]

    def cost(again):
        read = {view.op for op in (*again, *own) for view in op.reads} - {*again, *own}
        stored = [op for op in read if op in earlier]
        inputs = [op for op in read if isinstance(op, Input)]
        spent = sum(map(prices.compute, again)) + sum(map(prices.read, (*stored, *inputs)))
        return spent + sum(map(prices.write, stored))

    choices = (itertools.combinations(earlier, n) for n in range(len(earlier) + 1))
    assert cost(second.ops[:-2]) == min(map(cost, itertools.chain(*choices)))
