import pytest

import oarlock as ol
from tests.stories import same_as_pytorch


@same_as_pytorch
def test_what_follows_the_default(xp):
    xp.set_default_dtype(xp.float64)
    try:
        whole = xp.arange(1, 4)
        made = [xp.tensor(0.1), xp.tensor([]), xp.tensor(1j), xp.zeros(2), xp.full((2,), 0.1)]
        made += [xp.eye(2), xp.linspace(0, 1, 4), xp.arange(0, 1, 0.3), xp.rand(2) * 0]
        made += [whole / 3, whole * 0.1, whole * 1j, xp.sin(whole), xp.fft.fft(whole)]
        made += [xp.fft.fftfreq(3), xp.nn.Linear(2, 2).weight * 0, xp.nn.BatchNorm1d(2).running_var]
        return made, xp.ones(2, dtype=xp.float32) * 0.1, xp.finfo().eps
    finally:
        xp.set_default_dtype(xp.float32)


def test_a_compiled_function_follows_it_and_cannot_change_it():
    third = ol.compile(lambda x: x / 3)
    assert third(ol.tensor(1)).dtype == ol.float32
    ol.set_default_dtype(ol.float64)
    try:
        assert third(ol.tensor(1)).item() == 1 / 3
        with pytest.raises(RuntimeError, match="outside a traced function"):
            ol.compile(lambda: ol.set_default_dtype(ol.float32))()
    finally:
        ol.set_default_dtype(ol.float32)
    with pytest.raises(TypeError, match="float32 or float64"):
        ol.set_default_dtype(ol.int32)
