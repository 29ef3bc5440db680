"""States to save, and the comparison of what comes back."""

import math

import numpy as np

import oarlock as ol

DTYPES = ["bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def version_1():
    """What `version_1.safetensors` holds: every kind of value that the format has."""
    return {
        "dtypes": {name: ol.arange(3).to(getattr(ol, name)) for name in DTYPES},
        "shapes": [ol.tensor(1 - 2j, dtype=ol.complex128), ol.zeros(0, 3), ol.eye(2, 3)],
        "leaf": ol.tensor([0.5], requires_grad=True),
        "numpy": (np.array([[1, 2]], np.uint32), np.float32(0.1)),
        "plain": [None, True, 1, 1.0, -0.0, 0.1, 1 + 2j, "né\n\ud800", b"\0\xff", (), [], {}],
        "large": [2**53 - 1, 2**53, -(3**100), math.inf, -math.inf, math.nan],
        7: {1: ol.ones(1), "1": ol.zeros(1), "dict": {"tuple": ()}},
        "__metadata__": ol.ones(()),
    }


def assert_same(loaded, saved):
    """The same types, order and bits throughout."""
    assert type(loaded) is type(saved)
    if isinstance(saved, ol.Tensor):
        assert loaded.requires_grad == saved.requires_grad
        assert_same(loaded.numpy(force=True), saved.numpy(force=True))
    elif isinstance(saved, np.ndarray | np.generic):
        assert (loaded.dtype, loaded.shape) == (saved.dtype, saved.shape)
        assert loaded.tobytes() == saved.tobytes()
    elif isinstance(saved, dict):
        assert_same(list(loaded.items()), list(saved.items()))
    elif isinstance(saved, list | tuple):
        for pair in zip(loaded, saved, strict=True):
            assert_same(*pair)
    else:
        assert loaded == saved if isinstance(saved, int) else repr(loaded) == repr(saved)
