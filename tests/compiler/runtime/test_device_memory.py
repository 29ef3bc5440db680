"""Views and writes on each device, where tensors can share memory only as views of one another."""

import itertools

import numpy as np
import pytest

import oarlock as ol
from tests.compiler.capture.test_aliasing import WINDOWS, mix
from tests.modes import both_modes
from tests.numerics import fetched


@both_modes
def test_arguments_that_overlap_in_any_way_behave_as_in_numpy(run, device):
    function = run(mix)
    for first, second in itertools.combinations_with_replacement(WINDOWS, 2):
        ours, theirs = ol.arange(16, device=device).reshape(4, 4), np.arange(16).reshape(4, 4)
        # Detached, they are no views to the compiler, which must look at their memory.
        result = function(first(ours).detach(), second(ours).detach())
        assert result.tolist() == mix(first(theirs), second(theirs)).tolist()
        assert ours.tolist() == theirs.tolist()


@both_modes
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "complex64"])
def test_a_write_through_any_layout_leaves_its_neighbours(run, device, dtype):
    function = run(lambda x: x.add_(1) * 2)
    for window in WINDOWS:
        theirs = np.arange(16).reshape(4, 4).astype(dtype)
        ours = ol.tensor(theirs, device=device)
        window(theirs)[...] += 1
        assert function(window(ours)).tolist() == (window(theirs) * 2).tolist()
        assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("shape", [(2, 3), (0, 3)])
def test_a_broadcast_array_is_copied_to_the_device(device, dtype, shape):
    array = np.broadcast_to(np.arange(3).astype(dtype), shape)
    found = fetched(ol.asarray(array, device=device), device)
    np.testing.assert_array_equal(found, array, strict=True)
