import re

import oarlock as ol


def test_a_gathers_gradient_is_a_scatter_add(capsys):
    gradient = ol.func.grad(lambda x, index: ol.sum(x[index]))
    ol.decompose(gradient, ol.ones(4), ol.tensor([0, 0, 3]))
    first, *steps = capsys.readouterr().out.splitlines()
    assert first == "inputs x0: float32[4], x1: int64[3]"
    assert any(re.search(r"\[4\] = index_put\(.*, x1, axis=0, accumulate=True", x) for x in steps)
    assert not any("x0" in step for step in steps)


def test_shows_writes_and_gradients_and_changes_nothing(capsys):
    x, weight = ol.ones(2), ol.ones(2, requires_grad=True)
    ol.decompose(lambda x, k: (weight * x.mul_(k)).sum().backward(), x, k=3)
    first, written, *_, last = capsys.readouterr().out.splitlines()
    assert first == "inputs x0: float32[2], x1: float32[2]"
    assert written == "  v0: float32[2] = mul(x0, 3.0)"
    assert re.fullmatch(r"return v0, v\d+", last)
    assert (x.tolist(), weight.grad) == ([1, 1], None)


def test_shows_sizes_that_data_decides(capsys):
    ol.decompose(lambda x: x[x > 0], ol.ones(4))
    assert re.search(r"float32\[s0\] = gather.*\n  s0 = v\d+\n", capsys.readouterr().out)
