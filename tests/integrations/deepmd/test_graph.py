import itertools

import numpy as np
import pytest
from ase.neighborlist import primitive_neighbor_list

from oarlock.integrations.deepmd.graph import Frame, Neighbourhood, Selection
from tests.integrations.deepmd import water


def within(edges, arms):
    return Neighbourhood([Selection(4.0, edges, "e_sel", angle_cutoff=3.0, angle_limit=arms)])


ALL = within(1000, 1000)


def listed(edges, vectors):
    return sorted(np.column_stack([edges, vectors.round(8)]).tolist())


@pytest.mark.parametrize(
    ("periodic", "cell"),
    [
        ([True, True, True], water.SKEWED),
        ([True, False, True], water.SKEWED),
        ([True, False, True], water.SKEWED * [[1], [0], [1]]),
        ([False, False, False], np.zeros((3, 3))),
    ],
)
def test_edges_are_those_that_ase_finds(periodic, cell):
    types, positions, *_ = water.frame(0)
    positions[::2] += 3 * water.SKEWED[0] * periodic[0]  # outside the cell
    graph = ALL.graph([Frame(types, positions, cell, np.array(periodic))])
    *pairs, vectors = primitive_neighbor_list("ijD", periodic, water.SKEWED, positions, 4.0)
    assert listed(graph.edges, graph.vectors) == listed(np.transpose(pairs), vectors)


def test_angles_pair_every_two_short_edges_of_an_atom():
    graph = ALL.graph([water.frame(0, 2), water.frame(1, 1, periodic=False)])
    short = np.flatnonzero(np.linalg.norm(graph.vectors, axis=1) < 3.0)
    centres = graph.edges[:, 0]
    pairs = itertools.product(short, short)
    assert graph.lists["0.angles"].tolist() == [
        [centres[a], a, b] for a, b in pairs if centres[a] == centres[b]
    ]
    assert graph.frames.tolist() == [0] * 6 + [1] * 3
    assert (graph.frames[centres] == graph.frames[graph.edges[:, 1]]).all()


@pytest.mark.parametrize(
    ("positions", "cell", "complaint"),
    [
        ([[1, 1, 1], [1, 1, 1]], np.eye(3) * 9, "atoms . and . are at the same place"),
        ([[0, 0, 0], [1, 1, np.nan]], np.eye(3) * 9, "not finite"),
        ([[0, 0, 0], [1, 1, 1]], np.diag([9.0, 9, 0]), "flat cell"),
    ],
)
def test_impossible_frames_are_refused(positions, cell, complaint):
    with pytest.raises(ValueError, match=complaint):
        ALL.graph([Frame(np.array([0, 1]), np.array(positions, dtype=float), cell, True)])


def test_neighbours_beyond_a_limit_are_reported_once(caplog):
    frame = water.frame(0)
    edges, arms = (
        np.bincount(primitive_neighbor_list("i", [True] * 3, frame.cell, frame.positions, r)).max()
        for r in (4.0, 3.0)
    )
    within(edges, arms).graph([frame])
    assert not caplog.messages
    tight = within(edges - 1, arms - 1)
    tight.graph([frame])
    tight.graph([frame])
    first, second = caplog.messages
    assert first.startswith(f"e_sel is not enough: an atom has {edges} neighbours within 4 Å")
    assert second.startswith(f"a_sel is not enough: an atom has {arms} neighbours within 3 Å")


def test_slots_hold_the_nearest_of_each_type(caplog):
    frame = water.frame(0)
    graph = Neighbourhood([Selection(4.0, slots=[2, 40])]).graph([frame])
    centres, others, lengths = primitive_neighbor_list(
        "ijd", [True] * 3, frame.cell, frame.positions, 4.0
    )
    found = np.append(np.linalg.norm(graph.vectors, axis=1), 0)[graph.lists["0.slots"]]
    for atom, row in enumerate(found):
        oxygens, hydrogens = (
            np.sort(lengths[(centres == atom) & (frame.types[others] == x)]) for x in (0, 1)
        )
        np.testing.assert_allclose(row, [*oxygens[:2], *hydrogens, *[0] * (40 - len(hydrogens))])
    assert [x.split(":")[0] for x in caplog.messages] == ["sel[0] is not enough"]
