"""Runs the samples of PyTorch's own operator tests in both libraries, under the same names."""

import operator
import random
import zlib
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from unittest import mock
from unittest.mock import ANY

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

import oarlock as ol

REFUSALS = (TypeError, ValueError, IndexError, OverflowError, RuntimeError)
TOLERANCES = {  # relative to each element, and to the median of a result
    torch.float64: 1e-7,
    torch.complex128: 1e-7,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float16: 1e-2,
    torch.bfloat16: 5e-2,
}
# Ties, and the kinks of the activations and the losses.
KINKS = torch.tensor([0, 0, 0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 6, 20], dtype=torch.float64)
NOT_FINITE = torch.tensor([torch.nan, torch.inf, -torch.inf, 0, 1, -2.5, 0.25], dtype=torch.float64)
# Neighbours that float32 or float64 cannot tell apart.
LARGE = torch.tensor([2**24, 2**24 + 1, -(2**24) - 1, 2**53, 2**53 + 1, -(2**53) - 1, 3])

# Entries whose samples are not in the order of the function's own parameters.
REORDERED = {
    "where": lambda x, condition, other: (condition, x, other),
    "polygamma": lambda x, n: (n, x),
    "einsum": lambda tensors, equation: (equation, *tensors),
    "nn.functional.embedding": lambda weight, indices: (indices, weight),
    "linalg.pinv.singular": lambda a, b: (a @ b.mT,),
    "pca_lowrank": lambda a, b: (a @ b.mT,),
    "svd_lowrank": lambda a, b: (a @ b.mT,),
}
# Options that Oarlock refuses whatever they are, and that the samples give their usual values.
LEFT_OUT = {"memory_format": ANY, "layout": torch.strided, "pivot": True}


class Refused(Exception):
    """Oarlock raised an error where PyTorch has a result."""


@contextmanager
def refusing():
    try:
        yield
    except REFUSALS as error:
        raise Refused(str(error)) from error


@contextmanager
def importing_samples():
    """PyTorch's test modules seed its generator, and forbid setting `torch.backends`' flags."""
    with torch.random.fork_rng(devices=[]), mock.patch("torch.backends.disable_global_flags"):
        yield


def lookup(library, name):
    return reduce(lambda holder, part: getattr(holder, part, None), name.split("."), library)


def spellings(entry):
    """The functions, methods and in-place methods of an entry that both libraries have."""
    names = [entry.name, *(alias.name for alias in entry.aliases)]
    names += [f"Tensor.{name}{end}" for name in names for end in ("", "_")]
    found = {name: (lookup(ol, name), lookup(torch, name)) for name in names}
    return [name for name, both in found.items() if all(map(is_operator, both))]


def is_operator(member):
    return callable(member) or hasattr(member, "__get__")


def call(library, name, args, kwargs):
    member = lookup(library, name)
    if not callable(member):
        return operator.attrgetter(name.removeprefix("Tensor."))(*args)
    return member(*args, **kwargs)


def arguments(entry, name, sample):
    args = (sample.input, *sample.args)
    reordered = REORDERED.get(entry.full_name, REORDERED.get(entry.name))
    if reordered and not name.startswith("Tensor."):
        args = reordered(*args)
    given = sample.kwargs.items()
    return args, {key: x for key, x in given if not (key in LEFT_OUT and LEFT_OUT[key] == x)}


def samples(entry, dtype, count):
    """A seeded choice among an entry's samples."""
    state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
            seed(zlib.crc32(entry.full_name.encode()))
        # `sample_inputs` walks the call stack, which takes longer than all the rest.
        found = list(islice(entry.sample_inputs_func(entry, "cpu", dtype, False), 100 * count))
        chosen = random.sample(found, min(count, len(found)))
    random.setstate(state[0])
    np.random.set_state(state[1])
    return list(filter(is_portable, chosen))


def seeded(*key):
    return torch.Generator().manual_seed(zlib.crc32(repr(key).encode()))


def redrawn(inputs, pool, dtype, generator, *, only_first=False):
    """`inputs` with elements from `pool` in the tensors of one dtype."""
    first = tree_leaves(inputs)[0]

    def redraw(x):
        if not isinstance(x, torch.Tensor) or x.dtype != dtype or (only_first and x is not first):
            return x
        return pool[torch.randint(len(pool), x.shape, generator=generator)].to(dtype)

    return tree_map(redraw, inputs)


def to_oarlock(x):
    if isinstance(x, torch.dtype):
        return getattr(ol, str(x).removeprefix("torch."))
    if isinstance(x, torch.device):
        return str(x)
    if not isinstance(x, torch.Tensor):
        return tuple(x) if isinstance(x, torch.Size) else x
    return ol.from_dlpack(copied(x)).clone()


def to_torch(x):
    return torch.from_dlpack(x.detach().clone()) if isinstance(x, ol.Tensor) else x


def copied(x):
    if not isinstance(x, torch.Tensor):
        return x
    return x.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)


def is_portable(sample):
    return not any(
        (isinstance(x, torch.Tensor) and x.layout != torch.strided) or x is torch.complex32
        for x in tree_leaves((sample.input, sample.args, sample.kwargs))
    )


def is_several(result):
    return isinstance(result, tuple | list)


def is_differentiable(x):
    return hasattr(x, "requires_grad") and x.requires_grad


def assert_same(ours, theirs, what, tolerance, *, values=True, where=None):
    ours = to_torch(ours)
    if not isinstance(theirs, torch.Tensor):
        assert not isinstance(ours, torch.Tensor), f"{what} is a tensor, not {theirs!r}"
        np.testing.assert_equal(ours, theirs, err_msg=what)
        return
    assert isinstance(ours, torch.Tensor), f"{what} is {ours!r}, not a tensor"
    assert ours.dtype == theirs.dtype, f"{what} is {ours.dtype}, not {theirs.dtype}"
    assert ours.shape == theirs.shape, f"{what} has {ours.shape}, not {theirs.shape}"
    if not values:
        return
    ours, theirs = (x if where is None else x[where] for x in (ours, copied(theirs)))
    if theirs.dtype in TOLERANCES:
        tolerance = max(TOLERANCES[theirs.dtype], tolerance)
        finite = theirs.abs()[theirs.isfinite()]
        scale = max(finite.median().item(), 1) if finite.numel() else 1
        close = torch.isclose(ours, theirs, tolerance, tolerance * scale, equal_nan=True)
    else:
        close = ours == theirs
    assert close.all(), f"{what} has {ours[~close][:4].tolist()}, not {theirs[~close][:4].tolist()}"


def weights_for(outputs, *key):
    generator = seeded(*key)
    return [torch.randn(y.shape, dtype=y.dtype, generator=generator) for y in outputs]


def pulled_back(library, outputs, weights, leaves):
    """The gradients of a weighted sum of the outputs, themselves differentiable."""
    convert = to_oarlock if library is ol else copied
    pairs = [(y, convert(w)) for y, w in zip(outputs, weights) if is_differentiable(y)]
    found = [None] * len(leaves)
    if pairs:
        outputs, weights = zip(*pairs)
        found = library.autograd.grad(
            outputs, leaves, weights, create_graph=True, allow_unused=True
        )
    return [library.zeros_like(x) if g is None else g for x, g in zip(leaves, found)]


@dataclass(frozen=True)
class Case:
    """One call. Its floating tensors of `dtype` are differentiated `order` times."""

    name: str
    args: tuple
    kwargs: dict
    dtype: torch.dtype
    order: int = 0
    values: bool = True  # False compares only shapes and dtypes
    before: Callable = lambda *args: args  # of the arguments, in either library
    after: Callable = lambda *results: results

    def __str__(self):
        def brief(x):
            is_large = isinstance(x, torch.Tensor) and x.numel() > 8
            return f"{x.dtype}{list(x.shape)}" if is_large else x

        return f"{self.name}{tree_map(brief, (*self.args, self.kwargs))} in {self.dtype}"

    @property
    def tensors(self):
        return [x for x in tree_leaves((self.args, self.kwargs)) if isinstance(x, torch.Tensor)]

    def is_leaf(self, x):
        return self.order and isinstance(x, torch.Tensor) and x.dtype == self.dtype

    def run(self, library):
        """The result, and the leaves among the arguments."""
        leaves = []

        def prepared(x):
            is_leaf = self.is_leaf(x)
            x = to_oarlock(x) if library is ol else copied(x)
            if not is_leaf:
                return x
            leaves.append(x.requires_grad_())
            return x.clone()

        args, kwargs = tree_map(prepared, (self.args, self.kwargs))
        return call(library, self.name, self.before(*args), kwargs), leaves

    def compare(self):
        """Assert PyTorch's results and derivatives. False if it has none; may raise `Refused`."""
        try:
            theirs, their_leaves = self.run(torch)
        except (*REFUSALS, AssertionError, AttributeError):
            return bool(self.order) and replace(self, order=0).compare()
        with refusing():
            ours, our_leaves = self.run(ol)
        assert is_several(ours) == is_several(theirs), "only one result is a tuple"
        ours, theirs = (self.after(*(x if is_several(x) else [x])) for x in (ours, theirs))
        assert len(ours) == len(theirs), f"{len(ours)} results, not {len(theirs)}"
        kinds = {self.dtype, *(x.dtype for x in self.tensors)}
        tolerance = max(TOLERANCES.get(dtype, 0) for dtype in kinds)
        for i, (a, b) in enumerate(zip(ours, theirs)):
            assert_same(a, b, f"result {i}", tolerance, values=self.values)

        for order in range(1, self.order + 1 if self.values and their_leaves else 0):
            pairs = [(a, b) for a, b in zip(ours, theirs) if is_differentiable(b)]
            if not pairs:
                break
            ours, theirs = zip(*pairs)
            is_defined = [y.isfinite() for y in theirs]
            is_elementwise = all(x.shape == theirs[0].shape for x in (*their_leaves, *theirs))
            if not (is_elementwise or all(mask.all() for mask in is_defined)):
                break
            weights = weights_for(theirs, self.name, order)
            try:
                theirs = pulled_back(torch, theirs, weights, their_leaves)
            except RuntimeError:
                break
            with refusing():
                ours = pulled_back(ol, ours, weights, our_leaves)
            for i, (a, b) in enumerate(zip(ours, theirs)):
                # Where a value or PyTorch's slope is not finite, there is no slope to agree on.
                where = reduce(operator.and_, is_defined if is_elementwise else [], b.isfinite())
                assert_same(a, b, f"derivative {order} by leaf {i}", tolerance, where=where)
        return True

    def compare_with_differences(self, step=1e-6):
        """Assert that along a random direction, the slope is that of PyTorch's results."""
        try:
            theirs, leaves = self.run(torch)
        except (*REFUSALS, AssertionError):
            return
        if not is_differentiable(theirs):
            return
        (weight,), directions = weights_for([theirs], self.name), weights_for(leaves, self.name, 1)
        if not theirs.isfinite().all():
            return

        def moved(by):
            rest = iter(directions)
            args, kwargs = tree_map(
                lambda x: x + by * next(rest) if self.is_leaf(x) else x,
                (self.args, self.kwargs),
            )
            return replace(self, args=args, kwargs=kwargs).run(torch)[0].detach()

        with refusing():
            ours, our_leaves = self.run(ol)
            gradients = map(to_torch, pulled_back(ol, [ours], [weight], our_leaves))
        slope = sum((g.conj() * v).real.sum() for g, v in zip(gradients, directions))
        expected = (weight.conj() * (moved(step) - moved(-step))).real.sum() / (2 * step)
        assert_same(slope, expected, "the slope", 1e-5)
