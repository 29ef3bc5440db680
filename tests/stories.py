"""Tests that are written once, for a namespace `xp`, and take PyTorch's result as the answer."""

import functools
import inspect

import numpy as np
import torch

import oarlock as ol
from tests.numerics import assert_close


def assert_alike(ours, theirs):
    """The same nesting, with tensors of the same dtypes and values, and other leaves equal."""
    if isinstance(theirs, torch.Tensor):
        ours, theirs = np.asarray(ours.detach()), theirs.numpy(force=True)
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, roundings=1024)
    elif isinstance(theirs, dict):
        assert sorted(ours) == sorted(theirs)
        assert_alike([ours[key] for key in theirs], list(theirs.values()))
    elif isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    else:
        assert not isinstance(ours, ol.Tensor)
        assert ours == theirs


def same_as_pytorch(story):
    """Make a test of `story(xp, ...)`. Its other arguments are pytest's."""

    @functools.wraps(story)
    def test(**arguments):
        expected = story(torch, **arguments)
        assert expected is not None
        assert_alike(story(ol, **arguments), expected)

    test.__signature__ = inspect.signature(functools.partial(story, None))
    return test
