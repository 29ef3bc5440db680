"""A function under `vmap` may write to its examples."""

import oarlock as ol
from tests.modes import both_modes


@both_modes
def test_writes_reach_the_batch_through_nested_maps_and_detached_aliases(run):
    def bump(x, k):
        x.detach()[1:] += k
        return x.sum()

    x, k = ol.zeros(2, 3, 2), ol.tensor([1.0, 2.0, 3.0])
    sums = run(ol.func.vmap(ol.func.vmap(bump, (1, None)), (1, 0)))(x, k)
    assert sums.tolist() == [[1, 1], [2, 2], [3, 3]]
    assert x.tolist() == [[[0, 0]] * 3, [[1, 1], [2, 2], [3, 3]]]


@both_modes
def test_a_write_to_the_examples_is_differentiated(run):
    def cubes(x):
        y = x * 1
        ol.func.vmap(lambda row, factor: row.mul_(factor))(y, x**2)
        return y.sum()

    x = ol.tensor([[1.0, 2.0], [3.0, 4.0]])
    for derivative in (ol.func.jacrev, ol.func.jacfwd):
        assert run(derivative(cubes))(x).tolist() == [[3, 12], [27, 48]]


@both_modes
def test_a_compiled_function_writes_to_an_example(run):
    x = ol.ones(2, 2)
    ol.func.vmap(run(lambda row, k: row.detach().add_(k)))(x, ol.tensor([1.0, 2.0]))
    assert x.tolist() == [[2, 2], [3, 3]]
