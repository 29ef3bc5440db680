"""Checks the operator table against PyTorch's kernels, one call at a time, with no capture."""

import collections

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import oarlock as ol
from oarlock.torch.dtypes import OURS, THEIRS
from oarlock.torch.operators import DECOMPOSITIONS, LOWERINGS

DROPPED = {"device", "layout", "pin_memory", "memory_format", "non_blocking"}
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
TOLERANCES |= {torch.complex128: 1e-9, torch.complex64: 1e-4}


def ours(x):
    if isinstance(x, torch.Tensor):
        wide = x.detach().float() if x.dtype == torch.bfloat16 else x.detach()
        return ol.asarray(np.array(wide.numpy()).astype(OURS[x.dtype]))
    return OURS[x] if isinstance(x, torch.dtype) else x


def theirs(x):
    if not isinstance(x, ol.Tensor):
        return x
    wide = x.float() if x.dtype == ol.bfloat16 else x
    return torch.from_numpy(np.array(wide.numpy())).to(THEIRS[x.dtype])


def assert_agree(got, expected):
    got, expected = tree_leaves(got), tree_leaves(expected)
    assert len(got) == len(expected)
    for a, b in zip(got, expected):
        if isinstance(b, torch.Tensor):
            tolerance = TOLERANCES.get(b.dtype, 0)
            torch.testing.assert_close(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)
        else:
            assert a == b or (a != a and b != b)


def lowered(op, out, args, kwargs):
    kwargs = {name: x for name, x in kwargs.items() if name not in DROPPED}
    args, kwargs = tree_map(ours, (args, kwargs))
    with np.errstate(all="ignore"):
        return tree_map(theirs, LOWERINGS[op](out, *args, **kwargs))


def _is_served(x):
    if isinstance(x, torch.Tensor):
        is_lazy = x._is_zerotensor() or x.is_conj() or x.is_neg()
        return x.dtype in OURS and x.layout == torch.strided and x.is_cpu and not is_lazy
    return not isinstance(x, torch.dtype) or x in OURS


def _copied(x):
    return x.clone() if isinstance(x, torch.Tensor) else x


class Compared(TorchDispatchMode):
    """Runs each operator in PyTorch and by the table. `faults` lists where they differ."""

    def __init__(self):
        super().__init__()
        self.faults = []
        self.checked, self.left = collections.Counter(), collections.Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op not in LOWERINGS and op not in DECOMPOSITIONS:
            if (result := self._composite(op, args, kwargs)) is not NotImplemented:
                return result
            if not op.is_view and not op._schema.is_mutable:
                self.left[op] += 1
            return op(*args, **kwargs)
        copies = tree_map(_copied, (args, kwargs))
        expected = op(*args, **kwargs)
        if all(map(_is_served, tree_leaves((args, kwargs, expected)))):
            try:
                self._check(op, *copies, expected, args)
            except Exception as error:
                self.faults.append((op, f"{type(error).__name__}: {error}", (args, kwargs)))
        return expected

    def _composite(self, op, args, kwargs):
        if not op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
            return NotImplemented
        with self:
            return op.decompose(*args, **kwargs)

    def _check(self, op, args, kwargs, expected, written):
        got = NotImplemented
        if op in LOWERINGS:
            out = tree_map(lambda x: None if x is None else OURS[x.dtype], expected)
            got = lowered(op, tuple(out) if isinstance(out, tuple | list) else out, args, kwargs)
        if got is NotImplemented and op in DECOMPOSITIONS:
            with self:
                got = DECOMPOSITIONS[op](*args, **kwargs)
        if got is NotImplemented:
            self.left[op] += 1
            return
        self.checked[op] += 1
        if "empty" in op.name():
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        else:
            assert_agree((got, args), (expected, written))
