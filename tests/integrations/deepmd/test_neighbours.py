"""The quick searches give DeePMD-kit's own statistics."""

import numpy as np
import pytest
from deepmd.dpmodel.utils.neighbor_stat import NeighborStat

from oarlock.integrations.deepmd import arrays, neighbours, statistics
from tests.integrations.deepmd import families, water
from tests.integrations.deepmd.test_data import dataset


@pytest.mark.parametrize("name", ["se_e2_a, too few slots", "dpa1", "dpa2"])
def test_the_inputs_statistics_are_the_same(folder, name):
    water.write_system(folder / "two", 3, 4)
    samples = statistics.sampled(dataset("two"), 3)
    quick, slow = families.model(name), families.model(name)
    slow.compute_or_load_stat(lambda: samples)
    with neighbours.searched_quickly():
        quick.compute_or_load_stat(lambda: samples)
    found, expected = arrays.places(quick), arrays.places(slow)
    for key, place in found.items():
        np.testing.assert_allclose(place.array, expected[key].array, 1e-9, err_msg=key)


@pytest.mark.parametrize(("cutoff", "mixed"), [(4.0, False), (3.0, True), (1e-6, True)])
def test_the_counts_and_the_closest_pair_are_the_same(folder, cutoff, mixed):
    data = dataset("one").systems
    found, expected = (
        x(2, cutoff, mixed).get_stat(data) for x in (neighbours.NeighborStat, NeighborStat)
    )
    assert (found[0], found[1].tolist()) == (pytest.approx(expected[0]), expected[1].tolist())
