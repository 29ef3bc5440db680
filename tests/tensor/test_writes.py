"""A write reaches the tensor that it is meant for, or is an error."""

import numpy as np
import pytest

import oarlock as ol
from tests.modes import both_modes

COPIES = {
    "conj": lambda x: ol.complex(x, x).conj(),
    "mH": lambda x: x.mH,
    "positive": lambda x: +x,
    "unfold": lambda x: x.unfold(0, 2, 1),
    "view_as_real": lambda x: ol.view_as_real(ol.complex(x, x)),
    "view_as_complex": ol.view_as_complex,
    "meshgrid": lambda x: ol.meshgrid(x[0], x[1])[0],
    "einsum": lambda x: ol.einsum("ii->i", x),
    "cartesian_prod": lambda x: ol.cartesian_prod(x[0]),
}


@both_modes
def test_a_row_at_a_0d_index_is_a_view(run, device):
    def fill(x):
        for i in ol.arange(3, device=device):
            x[i][0] = 1

    run(fill)(x := ol.zeros((3, 2), device=device))
    assert x.tolist() == [[1, 0]] * 3


def scribble(x, i, j):
    row, cell = x[i], x[i, j]
    x[i] += 10
    x[:, j].mul_(2)
    x[1:, None, j][i] -= 1
    x[j][i][None].add_(row.sum())
    x[:, i].contiguous().zero_()
    x[:, j].reshape(-1)[0] += cell
    return row * 1, cell * 1


@both_modes
@pytest.mark.parametrize("indices", [(0, 1), (-1, 2)])
def test_0d_indices_act_as_integers_do(run, device, indices):
    x, expected = (ol.arange(9.0, device=device).reshape(3, 3) for _ in range(2))
    found = run(scribble)(x, *(ol.tensor(i, device=device) for i in indices))
    wanted = scribble(expected, *indices)
    assert [y.tolist() for y in (x, *found)] == [y.tolist() for y in (expected, *wanted)]


@both_modes
def test_a_write_at_a_0d_index_is_mapped_and_differentiated(run):
    def loss(x, i):
        y = x * 1
        row = y[i]
        y[i][0] = 0
        row *= 3
        return (y * y).sum() + row.sum()

    found = run(ol.func.vmap(ol.func.grad(loss)))(ol.ones((2, 2, 2)), ol.tensor([1, 0]))
    assert found.tolist() == [[[2, 2], [0, 21]], [[0, 21], [2, 2]]]


@both_modes
def test_a_mapped_row_follows_writes_that_nothing_records(run):
    def change(x, i):
        row = x[i]
        x += 1
        row[0] = 7
        return row * 1

    x = ol.zeros((2, 2, 2))
    assert run(ol.func.vmap(change))(x, ol.tensor([1, 0])).tolist() == [[7, 1], [7, 1]]
    assert x.tolist() == [[[1, 1], [7, 1]], [[7, 1], [1, 1]]]


@both_modes
@pytest.mark.parametrize("name", COPIES)
def test_a_copy_that_stands_for_a_view_refuses_writes(run, device, name):
    x, copy = ol.ones((2, 2), device=device), COPIES[name]
    for write in (lambda y: y.mul_(2), lambda y: y[0].zero_(), lambda y: y.detach().zero_()):
        with pytest.raises(RuntimeError, match=r"write to the original, or clone\(\)"):
            run(lambda x, write=write: write(copy(x)))(x)
    assert run(lambda x: copy(x).clone().mul_(2))(x).tolist() == (copy(x) * 2).tolist()


def packed():
    return np.ones(3, [("flag", "u1"), ("x", "f4")])["x"]


@both_modes
@pytest.mark.parametrize("make", [packed, lambda: np.ones(3, ">f4")])
def test_an_array_that_cannot_be_shared_is_read_but_not_written(run, make):
    assert run(lambda x: ol.asarray(x) + 1)(make()).tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="cannot be shared"):
        run(lambda x: ol.asarray(x).add_(1))(make())
    for copy in (ol.tensor(make()), ol.asarray(make(), dtype=ol.float64)):
        assert copy.add_(1).tolist() == [2, 2, 2]


def test_a_compiled_function_refuses_to_write_to_its_copy_of_a_part_of_an_array():
    buffer = np.zeros(2)
    with pytest.raises(RuntimeError, match="cannot be shared"):
        ol.compile(lambda x: ol.from_numpy(buffer[:]).add_(x))(ol.ones(2))
