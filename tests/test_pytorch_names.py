"""A name that PyTorch has too gives PyTorch's result or an error, on PyTorch's own samples.

Each entry of its `op_db` is tried in several dtypes, as a function and as methods, with first and
second derivatives. Some samples are drawn again, to hit ties and kinks, values that are not finite,
and integers that floats round. A seeded share runs, which `--opinfo-samples` sets.
"""

import inspect
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest
import torch

import oarlock as ol
from tests import opinfo
from tests.opinfo import Case, Refused

with opinfo.importing_samples():
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

ENTRIES = [entry for entry in op_db if entry.supported_dtypes("cpu") and opinfo.spellings(entry)]
USUAL = (torch.float64, torch.int64, torch.uint8, torch.bool, torch.complex128, torch.float32)


@dataclass(frozen=True)
class Departure:
    """Calls of the entries `names` to which the standard or our semantics give another meaning."""

    names: str
    reason: str
    applies: Callable = lambda case: True


def is_unsigned(case):
    return case.dtype == torch.uint8


def is_not_finite(case):
    return not all(x.isfinite().all() for x in case.tensors)


def has_a_pole(case):
    """In float32, PyTorch also loses digits beside one."""
    (x,), reach = (x.double() for x in case.tensors), 0.01 * (case.dtype == torch.float32)
    return ((x <= 0) & ((x - x.round()).abs() <= reach)).any()


def has_no_correction(case):
    return case.kwargs.get("correction") is None and not (
        "unbiased" in case.kwargs or any(isinstance(x, bool) for x in case.args)
    )


DEPARTURES = [
    # The Array API standard speaks.
    Departure("equal", "it compares element by element"),
    Departure("sort", "it returns the values alone"),
    Departure("nonzero", "it returns a tuple", lambda case: "as_tuple" not in case.kwargs),
    Departure("var std", "the divisor is n by default", has_no_correction),
    Departure("sum prod", "unsigned integers stay unsigned", is_unsigned),
    Departure("all any", "the result is bool", is_unsigned),
    Departure(
        "clamp",
        "`clip` keeps the dtype of its first argument",
        lambda case: "clip" in case.name and len({x.dtype for x in case.tensors}) > 1,
    ),
    Departure("meshgrid", "the default is 'xy'", lambda case: "indexing" not in case.kwargs),
    Departure("sign", "NaN stays NaN", is_not_finite),
    Departure("floor_divide", "infinities follow `floor(x / y)`", is_not_finite),
    Departure(
        "linalg.solve",
        "only a 1-D right side is a vector",
        lambda case: case.args[1].ndim > 1 and case.args[1].shape == case.args[0].shape[:-1],
    ),
    # Our semantics speak.
    Departure(
        "allclose corrcoef cov isclose",
        "integers are not rounded to floats",
        lambda case: (
            case.dtype == torch.int64 and any((x.abs() > 2**24).any() for x in case.tensors)
        ),
    ),
    Departure(
        "cumulative_trapezoid trapezoid",
        "long sums are carried in float64, where PyTorch's int64 may wrap around",
        lambda case: any((x.abs() >= 2**53).any() for x in case.tensors if x.dtype == torch.int64),
    ),
    Departure("i0 polygamma igamma igammac", "IEEE 754: limits, and NaN propagates", is_not_finite),
    Departure("polygamma digamma", "IEEE 754: a pole is infinite, not merely large", has_a_pole),
]

# Results that are random or uninitialized.
RANDOM = """bernoulli cauchy empty empty_like exponential log_normal multinomial new_empty normal
    pca_lowrank rand_like randint randint_like randn randn_like svd_lowrank uniform
    nn.functional.alpha_dropout nn.functional.dropout nn.functional.dropout2d
    nn.functional.dropout3d nn.functional.feature_alpha_dropout nn.functional.rrelu"""
# Their samples must be sorted, definite or otherwise special, so they are not drawn again.
SPECIAL = """bincount bucketize cholesky_solve combinations istft linspace logspace lu_unpack
    nn.functional.ctc_loss nn.functional.one_hot repeat_interleave searchsorted unravel_index"""
# PyTorch leaves open which of equal elements is chosen.
CHOOSING = "kthvalue median mode msort nanmedian topk"
# PyTorch's gradient is not that of its own result. The true one is checked by finite differences.
MISDERIVED = {
    "cholesky_solve": "it has one for the triangle that is not read",
    "logical_and": "in place, it passes the gradient through",
    "logical_not": "in place, it passes the gradient through",
    "logical_or": "in place, it passes the gradient through",
    "logical_xor": "in place, it passes the gradient through",
    "nn.functional.ctc_loss": "it is right only through a `log_softmax`",
    "nn.functional.max_unpool1d": "a write that a later one replaces gets one",
    "nn.functional.max_unpool2d": "a write that a later one replaces gets one",
    "nn.functional.max_unpool3d": "a write that a later one replaces gets one",
    "polar": "its sign is wrong at a negative magnitude",
}
# The same at ties alone, where it is no subgradient.
MISDERIVED_AT_TIES = "cdist index_reduce nextafter scatter_reduce"


def hermitian(a, *rest):
    return (a + a.mH, *rest)


def without_phases(u, s, vh):
    """Only the span is fixed of the vectors that complete a basis."""
    rank = s.shape[-1]
    return u.shape, vh.shape, u[..., :rank].abs(), s, vh[..., :rank, :].abs()


WHAT_IS_DEFINED = {
    "cholesky": {"before": hermitian},
    "linalg.cholesky": {"before": hermitian},
    "linalg.eig": {"after": lambda values, vectors: (values, vectors.abs())},
    "linalg.eigh": {"after": lambda values, vectors: (values, vectors.abs())},
    "linalg.svd": {"after": without_phases},
}


def has_ties(x):
    return x.unique().numel() < x.numel()


def refined(entry, case):
    """`case`, asking only what PyTorch defines."""
    name = entry.name
    if name in RANDOM.split() or case.kwargs.get("dropout_p"):
        return replace(case, values=False)
    if name in CHOOSING.split() and has_ties(case.args[0]):
        return replace(case, order=0, after=lambda values, *indices: (values,))
    if name in MISDERIVED:
        return replace(case, order=0)
    if case.kwargs.get("hermitian") and case.order:
        return replace(case, before=hermitian)
    return replace(case, **WHAT_IS_DEFINED.get(name, {}))


def variations(entry, case, key):
    """`case` with other values in its tensors."""

    def redrawn(pool, order=0, **options):
        inputs = (case.args, case.kwargs)
        args, kwargs = opinfo.redrawn(inputs, pool, case.dtype, opinfo.seeded(key), **options)
        return replace(case, args=args, kwargs=kwargs, order=order)

    if entry.name in SPECIAL.split() or entry.name.startswith(("linalg.", "cholesky")):
        return
    is_elementwise = isinstance(entry, UnaryUfuncInfo | BinaryUfuncInfo)
    if case.dtype == torch.float64:
        # At a kink, mixed partial derivatives depend on their order.
        order = 2 if is_elementwise and len(case.tensors) == 1 and entry.name != "acosh" else 1
        yield redrawn(opinfo.KINKS, 0 if entry.name in MISDERIVED_AT_TIES.split() else order)
        if is_elementwise:
            yield redrawn(opinfo.NOT_FINITE)
    if case.dtype == torch.int64:
        yield redrawn(opinfo.LARGE, only_first=not is_elementwise)


def cases(entry, count):
    names, choice = opinfo.spellings(entry), random.Random(entry.full_name)
    for dtype in filter(entry.supported_dtypes("cpu").__contains__, USUAL):
        share = count if dtype == torch.float64 else -(-count // 4)
        for i, sample in enumerate(opinfo.samples(entry, dtype, share)):
            order = 2 if dtype in (torch.float64, torch.complex128) else 0
            for name in dict.fromkeys([names[0], choice.choice(names)]):
                case = Case(name, *opinfo.arguments(entry, name, sample), dtype, order)
                yield case
            yield from variations(entry, case, (entry.full_name, i))


def departs(entry, case):
    return any(entry.name in x.names.split() and x.applies(case) for x in DEPARTURES)


# Every sample of these is a spelling that is an error here.
ALWAYS_REFUSED = {
    "max.binary",
    "max.reduction_with_dim",
    "min.binary",
    "min.reduction_with_dim",
    "nn.functional.silu.complex",
    "repeat",
    "to",
}


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.full_name)
def test_pytorch_s_result_or_an_error(entry, request):
    answered = 0
    for case in cases(entry, request.config.getoption("opinfo_samples")):
        if departs(entry, case):
            answered += 1
            continue
        try:
            answered += refined(entry, case).compare()
            if entry.name in MISDERIVED and case.order:
                case.compare_with_differences()
        except Refused:
            continue
        except AssertionError as error:
            error.add_note(f"in {case}")
            raise
    assert answered or entry.full_name in ALWAYS_REFUSED


def test_every_listed_name_is_an_entry():
    lists = [RANDOM, SPECIAL, CHOOSING, MISDERIVED_AT_TIES, *(x.names for x in DEPARTURES)]
    listed = {*" ".join(lists).split(), *MISDERIVED, *WHAT_IS_DEFINED}
    assert listed - {entry.name for entry in ENTRIES} == set()


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [x for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]


@pytest.mark.parametrize("namespace", ["nn", "nn.functional", "nn.init", "nn.utils"])
def test_options_have_pytorch_s_places_and_defaults(namespace):
    """Only what PyTorch writes in Python has a signature. The samples cover the rest."""
    ours, theirs = (opinfo.lookup(library, namespace) for library in (ol, torch))
    compared = 0
    for name in ours.__all__:
        original = getattr(theirs, name, None)
        if not (inspect.isfunction(original) or inspect.isclass(original)):
            continue
        for a, b in zip(positional(getattr(ours, name)), positional(original)):
            # Oarlock's `dtype` stands where PyTorch has a private integer, which is no dtype.
            if b.default is b.empty or b.name == "_stacklevel" or callable(b.default):
                continue
            assert a.name == b.name, name
            assert a.default is a.empty or a.default == b.default, (name, a.name)
            compared += 1
    assert compared
