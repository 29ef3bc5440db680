"""PyTorch's OpInfo entries through `oarlock.torch.compile`: values, and two orders of gradients.

`python -m tests.torch.opinfo` runs them all and prints the counts; see `--help`.
"""

import argparse
import collections
import itertools
import random
import warnings
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import oarlock.torch

ENTRIES = {info.full_name: info for info in database.op_db}
DTYPES = torch.float64, torch.float32, torch.int64, torch.complex128, torch.float16
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
TOLERANCES |= {torch.complex128: 1e-9, torch.complex64: 1e-4, torch.complex32: 1e-2}
LARGEST_SAMPLE = 20_000  # elements

AGREES, RAISES, WRONG = "agrees", "raises", "is wrong"
EXCLUDED = "is sparse or random, or has no samples on the CPU"


@dataclass
class Outcome:
    verdict: str = EXCLUDED
    detail: str = ""
    in_pytorch: set = field(default_factory=set)


def _is_tensor(x):
    return isinstance(x, torch.Tensor)


def _tensors(nest):
    return list(filter(_is_tensor, tree_leaves(nest)))


def _copy(x):
    """A leaf with the same strides, offset and memory around it."""
    twin = torch.empty(0, dtype=x.dtype)
    twin.set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())
    return (twin.conj() if x.is_conj() else twin).requires_grad_(x.requires_grad)


def _orders(function, tensors):
    """The results with the arguments after the call, the gradients, and the gradients of those."""
    tensors = list(map(_copy, tensors))
    results = function(tensors)
    yield results, tensors
    leaves = [x for x in tensors if x.requires_grad]
    for order in (1, 2):
        # A result with no derivative may be absent on one side and zeros on the other.
        pairs = [
            (y, torch.randn(y.shape, dtype=y.dtype, generator=torch.Generator().manual_seed(i)))
            for i, y in enumerate(_tensors(results), 100 * order)
            if y.requires_grad
        ]
        if not leaves:
            return
        results = [None] * len(leaves)
        if pairs:
            roots, seeds = zip(*pairs)
            results = torch.autograd.grad(roots, leaves, seeds, True, order == 1, allow_unused=True)
        results = [torch.zeros_like(x) if g is None else g for g, x in zip(results, leaves)]
        yield results


def _eager_orders(function, tensors):
    """As many as PyTorch has, and none for a call that is sparse or draws random numbers."""
    found, state = [], torch.get_rng_state()
    if any(x.layout != torch.strided for x in tensors):
        return []
    try:
        for order in _orders(function, tensors):
            if any(x.layout != torch.strided for x in _tensors(order)):
                break
            found.append(order)
    except Exception:  # PyTorch has no such order, or no such call on the CPU
        pass
    return found if torch.equal(state, torch.get_rng_state()) else []


def _assert_agree(got, expected):
    got, expected = tree_leaves(got), tree_leaves(expected)
    assert len(got) == len(expected), f"{len(got)} results, not {len(expected)}"
    for a, b in zip(got, expected):
        tolerance = TOLERANCES.get(b.dtype, 0) if _is_tensor(b) else 0
        # A sum's rounding follows its largest terms.
        scale = b.abs().nan_to_num(0, 0).max().item() if tolerance and b.numel() else 0
        if _is_tensor(b) or isinstance(b, float | complex):
            atol = tolerance * max(scale, 1)
            torch.testing.assert_close(a, b, rtol=tolerance, atol=atol, equal_nan=True)
        else:
            assert a == b, f"{a} is not {b}"


def _as_function(info, sample):
    """The call as a function of a list of its tensors, and that list."""
    leaves, nesting = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, x in enumerate(leaves) if _is_tensor(x)]
    constants, op = [None if _is_tensor(x) else x for x in leaves], info.op

    def call(tensors):
        given = dict(zip(places, tensors))
        first, args, kwargs = tree_unflatten(
            [given.get(i, x) for i, x in enumerate(constants)], nesting
        )
        return op(first, *args, **kwargs)

    return call, [leaves[i] for i in places]


def _samples(info, dtype, seed):
    supported = info.supported_dtypes("cpu")
    dtype = next((x for x in ([dtype] if dtype else DTYPES) if x in supported), None)
    if dtype is None or info.has_nondeterministic_output:
        return []
    torch.manual_seed(seed)
    has_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples = info.sample_inputs("cpu", dtype, requires_grad=has_gradient, set_seed=False)
    found = list(itertools.islice(samples, 300))
    random.Random(seed).shuffle(found)
    return found


def _check_sample(outcome, function, tensors, expected, dynamic):
    rank = min((x.ndim for x in tensors), default=0)
    axes = {"tensors": tuple(range(rank))} if dynamic and rank else None
    compiled = oarlock.torch.compile(function, dynamic=axes)
    orders = _orders(compiled, tensors)
    for order, reference in enumerate(expected):
        try:
            got = next(orders)
        except Exception as error:
            outcome.verdict, outcome.detail = RAISES, f"order {order}: {error!r}"
            return
        try:
            _assert_agree(got, reference)
        except (AssertionError, TypeError) as error:
            outcome.verdict, outcome.detail = WRONG, f"order {order}: {error}"
            return
    stats = oarlock.torch.stats(compiled)
    assert stats.traces, "the call ran eagerly"
    outcome.in_pytorch.update(stats.in_pytorch)


def _unseeded(op, *args, **kwargs):
    return op(*args, **kwargs)


def check(name, count, *, seed=0, dtype=None, dynamic=False):
    """The worst outcome among `count` of an entry's samples."""
    info, outcome = ENTRIES[name], Outcome()
    # Entries that may draw numbers reseed inside the call, which would hide that they do.
    with mock.patch.object(database, "wrapper_set_seed", _unseeded), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for sample in _samples(info, dtype, seed):
            function, tensors = _as_function(info, sample)
            if sum(x.numel() for x in tensors) > LARGEST_SAMPLE:
                continue
            if not (expected := _eager_orders(function, tensors)):
                continue
            if outcome.verdict == EXCLUDED:
                if all(_is_tensor(x) and not x.numel() for x in tree_leaves(expected[0][0])):
                    continue  # a random operator draws nothing for these
                outcome.verdict = AGREES
            _check_sample(outcome, function, tensors, expected, dynamic)
            if outcome.verdict == WRONG or not (count := count - 1):
                break
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="entries, such as nn.functional.gelu; all by default"
    )
    parser.add_argument("--samples", type=int, default=3, help="for each entry")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name))
    parser.add_argument("--dynamic", action="store_true", help="declare the leading axes dynamic")
    options = parser.parse_args()
    counts = collections.Counter()
    for name in options.names or ENTRIES:
        found = check(
            name, options.samples, seed=options.seed, dtype=options.dtype, dynamic=options.dynamic
        )
        counts[found.verdict] += 1
        counts["agrees, with an operator in PyTorch"] += found.verdict == AGREES and bool(
            found.in_pytorch
        )
        detail = " ".join((found.detail or ", ".join(sorted(found.in_pytorch))).split())
        print(f"{name} {found.verdict}{detail and ': '}{detail[:300]}", flush=True)
    print(*(f"{count:4} {verdict}" for verdict, count in counts.items()), sep="\n")
    raise SystemExit(bool(counts[WRONG]))


if __name__ == "__main__":
    main()
