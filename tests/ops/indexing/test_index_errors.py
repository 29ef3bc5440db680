"""An `IndexError` shows the index that was given, and not one that was computed from it."""

import pytest

import oarlock as ol
from oarlock.nn import functional
from tests.modes import both_modes

# Each takes a matrix of 2 rows of 3, and two indices.
FROM_THE_END = {
    "subscript": lambda x, i: x[:, i],
    "0-d": lambda x, i: x[:, i[1]] * 1,
    "reversed": lambda x, i: x[::-1, 1:][i],
    "take": lambda x, i: x.take(i),
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "index_add": lambda x, i: x.index_add(0, i, x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(1, i[:, None], x, "amax"),
}
LABELS = {
    "embedding": lambda x, i: functional.embedding(i, x),
    "cross_entropy": functional.cross_entropy,
    "weighted nll_loss": lambda x, i: functional.nll_loss(x, i, x[0]),
    "multi_margin_loss": functional.multi_margin_loss,
    "one_hot": lambda x, i: ol.one_hot(i, 3),
    "max_unpool1d": lambda x, i: functional.max_unpool1d(x[:1, :2], i[None], 2),
    "ctc_loss": lambda x, i: functional.ctc_loss(x[:, None], i[None, 1:], [2], [1]),
}
CASES = [(name, bad) for name in FROM_THE_END for bad in (-9, 7)]
CASES += [(name, bad) for name in LABELS for bad in (-1, -9, 7, -(2**63))]


@both_modes
@pytest.mark.gpu_share(0.2)
@pytest.mark.parametrize(("name", "bad"), CASES)
def test_the_message_has_the_users_index(run, device, name, bad):
    x, index = ol.ones((2, 3), device=device), ol.tensor([0, bad], device=device)
    with pytest.raises(IndexError, match=f"index {bad} is out of range"):
        run((FROM_THE_END | LABELS)[name])(x, index).tolist()


@both_modes
def test_bincount_shows_a_negative_value(run):
    with pytest.raises(IndexError, match="index -2 is out of range"):
        run(ol.bincount)(ol.tensor([3, -2]))
