"""What every operator must do, tried on the calls in its record. `-k "[add]"` selects one."""

import inspect
import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, islice

import array_api_compat.torch
import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ops.operator import OPERATORS
from tests.numerics import assert_close, check_derivatives, check_vmap, tensors
from tests.samples.record import KINDS, TESTS, Array, all_records

RECORDS = all_records()
WIDEST = dict(zip(KINDS, (dtypes.bool_, dtypes.int64, dtypes.float64, dtypes.complex128)))
USUAL = WIDEST | {"floating": dtypes.float32, "complex": dtypes.complex64}
NARROW = WIDEST | USUAL | {"integer": dtypes.int16}
PRECISE = (dtypes.float64, dtypes.complex128)


def each_record(test=None, where=lambda record: True):
    chosen = [record for record in RECORDS if test not in record.exempt and where(record)]
    return pytest.mark.parametrize("record", chosen, ids=[record.name for record in chosen])


def mapped(function, tree):
    """`tree` with `function` applied to what its lists, tuples and dicts hold."""
    if isinstance(tree, dict):
        return {key: mapped(function, item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(mapped(function, x) for x in tree)
    return function(tree)


def leaves(tree):
    found = []
    mapped(found.append, tree)
    return found


def to_torch(x):
    if isinstance(x, np.dtype):
        return getattr(torch, x.name)
    if isinstance(x, np.ndarray):
        return torch.tensor(x.astype(dtypes.working(x.dtype))).to(to_torch(x.dtype))
    return x


def to_numpy(x):
    if isinstance(x, torch.dtype):
        return np.dtype(str(x).removeprefix("torch."))
    if isinstance(x, torch.Tensor) and x.dtype == torch.bfloat16:
        return x.float().numpy(force=True).astype(dtypes.bfloat16)
    if isinstance(x, torch.Tensor):
        return x.numpy(force=True)
    return np.asarray(x.detach()) if isinstance(x, ol.Tensor) else x


class Sample:
    """One call of an operator in one dtype, as a function of the call's tensors."""

    def __init__(self, record, call, dtype):
        self.record, self.call, self.dtype = record, call, dtype
        self.specs = [x for x in leaves((call.args, call.kwargs)) if isinstance(x, Array)]
        self.arrays = self.draw(0)

    def draw(self, seed, resize=lambda size: size):
        rng = np.random.default_rng(seed)
        specs = [replace(spec, shape=tuple(map(resize, spec.shape))) for spec in self.specs]
        return [spec.draw(rng, self.dtype) for spec in specs]

    def apply(self, function, values, convert=lambda x: x):
        rest = iter(values)
        args, kwargs = mapped(
            lambda x: next(rest) if isinstance(x, Array) else convert(x),
            (self.call.args, self.call.kwargs),
        )
        return function(*args, **kwargs)

    def __call__(self, *values):
        return tuple(leaves(self.apply(OPERATORS[self.record.name].function, values)))

    def run(self, values):
        """The results as NumPy arrays, and then the inputs, which the call may have written."""
        ol.manual_seed(0)
        return [*map(to_numpy, self(*values)), *map(to_numpy, values)]

    def reference(self, values):
        path = self.record.name.split(".")
        function = self.record.reference or reduce(getattr, path, array_api_compat.torch)
        with warnings.catch_warnings(action="ignore"):
            return leaves(self.apply(function, values, to_torch))

    @contextmanager
    def named(self):
        try:
            yield
        except Exception as error:
            error.add_note(f"in {self.record.name}: {self.call} with {self.dtype}")
            raise


def samples(record, test, dtype_of, kinds=KINDS):
    for call in record.calls:
        if test not in call.skips:
            for kind in record.dtypes:
                if kind in kinds and kind not in call.skips:
                    sample = Sample(record, call, dtype_of[kind])
                    yield sample
                    if all(spec.dtype is not None for spec in sample.specs):
                        break


def assert_same(actual, expected, *, values=True, roundings=256):
    for ours, theirs in zip(actual, expected, strict=True):
        if not isinstance(ours, np.ndarray):
            assert ours == pytest.approx(theirs) if isinstance(ours, float) else ours == theirs
            continue
        assert (ours.shape, ours.dtype) == (np.shape(theirs), np.asarray(theirs).dtype)
        if values:
            assert_close(ours, theirs, roundings=roundings)


def test_every_operator_has_one_record():
    assert Counter(record.name for record in RECORDS) == Counter(OPERATORS.keys())


def test_every_public_function_that_computes_a_tensor_is_an_operator():
    operators = {entry.function for entry in OPERATORS.values()}
    others = {
        member.__name__
        for namespace in (ol, ol.linalg, ol.fft, ol.nn.functional)
        for member in (getattr(namespace, name) for name in namespace.__all__)
        if inspect.isfunction(member) and member not in operators
        if "Tensor" in str(member.__annotations__.get("return"))
    }
    assert others <= {"as_tensor", "detach", "from_dlpack", "from_numpy", "get_rng_state"}


@each_record()
def test_record_is_complete(record):
    assert OPERATORS[record.name].function.__doc__
    assert record.calls
    assert record.dtypes and set(record.dtypes) <= set(KINDS)
    assert set(record.exempt) <= set(TESTS) and all(record.exempt.values())
    assert "0-size" in record.exempt or any(
        isinstance(x, np.ndarray) and x.size == 0
        for sample in samples(record, None, WIDEST)
        for x in sample.run(tensors(sample.arrays))
    ), "no call has a 0-size tensor"


@each_record()
def test_values(record):
    for sample in samples(record, None, WIDEST):
        with sample.named():
            inputs = list(map(to_torch, sample.arrays))
            expected = list(map(to_numpy, (*sample.reference(inputs), *inputs)))
            values = "values" not in (*record.exempt, *sample.call.skips)
            assert_same(sample.run(tensors(sample.arrays)), expected, values=values, roundings=4096)


def narrow_samples(record):
    yield from samples(record, None, NARROW, kinds=KINDS[1:])
    if "half" not in record.exempt:
        for dtype in (dtypes.float16, dtypes.bfloat16):
            yield from samples(record, "half", {"floating": dtype}, kinds=["floating"])


def expected_dtypes(sample, wide_results):
    """PyTorch's result dtypes. Where it has none, the widest of a kind stands for the narrow."""
    try:
        results = sample.reference(list(map(to_torch, sample.arrays)))
    except (RuntimeError, TypeError):
        results = [None] * len(wide_results)
    narrowed = {
        dtypes.float64: dtypes.to_real(sample.dtype),
        dtypes.complex128: dtypes.to_complex(sample.dtype),
    }
    for result, wide in zip(results, wide_results):
        if isinstance(result, torch.Tensor):
            yield to_numpy(result.dtype)
        elif isinstance(wide, np.ndarray) and sample.dtype in dtypes.INEXACT:
            yield narrowed.get(wide.dtype, wide.dtype)
        else:
            yield None


@each_record()
def test_narrow_dtypes(record):
    """A narrow dtype gives the widest one's result for the same values, rounded."""
    for sample in narrow_samples(record):
        if all(spec.dtype is not None for spec in sample.specs):
            continue
        with sample.named():
            widest = WIDEST[KINDS[dtypes.kind_rank(sample.dtype)]]
            wide = [x if s.dtype else x.astype(widest) for x, s in zip(sample.arrays, sample.specs)]
            exact = list(map(to_numpy, sample.reference(list(map(to_torch, wide)))))
            results = sample.run(tensors(sample.arrays))
            for ours, theirs, dtype in zip(results, exact, expected_dtypes(sample, exact)):
                if not isinstance(ours, np.ndarray):
                    continue
                assert dtype is None or ours.dtype == dtype
                if "values" in (*record.exempt, *sample.call.skips):
                    continue
                if ours.dtype in dtypes.INEXACT:
                    lowest = sample.dtype if sample.dtype in dtypes.INEXACT else dtypes.float32
                    coarsest = min(ours.dtype, lowest, key=lambda d: dtypes.to_real(d).itemsize)
                    with np.errstate(over="ignore"):
                        rounded = np.asarray(theirs).astype(ours.dtype)
                    assert_close(ours, rounded, dtype=coarsest, roundings=256)
                else:
                    assert_close(ours, np.asarray(theirs).astype(ours.dtype))


def scattered(array):
    """A tensor with the same values, its axes in reverse order in memory and gaps between them."""
    memory = np.zeros([2 * size + 1 for size in reversed(array.shape)], array.dtype)
    view = memory.T[(*[slice(1, None, 2)] * array.ndim, ...)]
    view[...] = array
    return ol.asarray(view, copy=False)


@each_record()
def test_non_contiguous_inputs(record):
    for sample in samples(record, None, WIDEST):
        with sample.named():
            expected = sample.run(tensors(sample.arrays))
            assert_same(sample.run(list(map(scattered, sample.arrays))), expected)


@each_record("aliasing")
def test_results_are_fresh_unless_pytorch_gives_a_view(record):
    for sample in samples(record, "aliasing", WIDEST):
        with sample.named():
            inputs = list(map(to_torch, sample.arrays))
            storages = {x.untyped_storage().data_ptr() for x in inputs}
            views = [
                isinstance(y, torch.Tensor) and y.untyped_storage().data_ptr() in storages
                for y in sample.reference(inputs)
            ]
            for values in (tensors(sample.arrays), list(map(scattered, sample.arrays))):
                arrays = sample.run(values)
                for i, (ours, is_view) in enumerate(zip(arrays, views)):
                    if isinstance(ours, np.ndarray) and ours.size and not is_view:
                        assert ours.flags.c_contiguous and ours.flags.writeable
                        assert not any(np.may_share_memory(ours, x) for x in arrays[i + 1 :])
            arrays = sample.run(tensors(sample.arrays))
            for ours, is_view in zip(arrays, views):
                if is_view and ours.size:
                    assert any(np.shares_memory(ours, x) for x in arrays[len(views) :]), "a copy"


def representatives(record, test):
    """Every call in one dtype, and every other dtype in the first call that takes it."""
    main = USUAL["floating" if "floating" in record.dtypes else record.dtypes[-1]]
    by_call = {}
    for sample in samples(record, test, USUAL):
        if "compiled" not in sample.call.skips:
            by_call.setdefault(sample.call, []).append(sample)
    chosen = [next((s for s in row if s.dtype == main), row[0]) for row in by_call.values()]
    for sample in chain(*by_call.values()):
        if all(sample.dtype != other.dtype for other in chosen):
            chosen.append(sample)
    return chosen


class Together:
    """Several samples as one function, since each compile takes time."""

    def __init__(self, samples, apply=Sample.__call__):
        self.samples, self.apply = samples, apply
        self.arrays = [sample.arrays for sample in samples]

    def __call__(self, *values):
        rest = iter(values)
        return [self.apply(x, *islice(rest, len(x.arrays))) for x in self.samples]

    def compiled(self, *, symbolic):
        def function(*values):
            return self(*values)

        ranks = {f"x{i}": x.ndim for i, x in enumerate(chain(*self.arrays))}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        function.__signature__ = inspect.Signature([inspect.Parameter(x, kind) for x in ranks])
        axes = {name: tuple(range(rank)) for name, rank in ranks.items() if rank}
        return ol.compile(function, dynamic=axes if symbolic else None)

    def run(self, function, arrays):
        ol.manual_seed(0)
        inputs = list(map(tensors, arrays))
        results = function(*chain(*inputs))
        return [list(map(to_numpy, (*ys, *xs))) for ys, xs in zip(results, inputs, strict=True)]

    def check(self, function, arrays, roundings=256):
        actual, expected = self.run(function, arrays), self.run(self, arrays)
        for sample, ours, theirs in zip(self.samples, actual, expected):
            with sample.named():
                assert_same(ours, theirs, roundings=roundings)


@each_record("compiled")
def test_compiled(record):
    together = Together(representatives(record, "compiled"))
    together.check(together.compiled(symbolic=False), together.arrays)


def larger(sample):
    """Arrays with larger sizes if the eager call accepts them, or else other values."""
    try:
        arrays = sample.draw(1, lambda size: size if size < 2 else size + 2)
        sample(*tensors(arrays))
    except (ValueError, IndexError):
        return sample.draw(1)
    return arrays


@each_record("symbolic", lambda record: "compiled" not in record.exempt)
def test_compiled_with_symbolic_sizes(record):
    together = Together(representatives(record, "symbolic"))
    function = together.compiled(symbolic=True)
    together.check(function, together.arrays)
    together.check(function, list(map(larger, together.samples)))


def tensor_results(sample, values, dtypes_kept):
    results = sample(*[x.clone() for x in values])
    return tuple(y for y in results if isinstance(y, ol.Tensor) and y.dtype in dtypes_kept)


def only_tensors(sample, dtypes_kept):
    def function(*values):
        ol.manual_seed(0)
        return tensor_results(sample, values, dtypes_kept)

    return function


@each_record("vmap")
def test_vmap(record):
    for sample in samples(record, "vmap", WIDEST):
        with sample.named():
            function, count = only_tensors(sample, dtypes.ALL), len(sample.arrays)
            if not count or not function(*tensors(sample.arrays)):
                continue
            examples = [sample.draw(seed) for seed in range(3)]
            check_vmap(function, examples, [True] * count)
            for alone in range(count if count > 1 and not record.name.endswith("_") else 0):
                check_vmap(function, examples, [i == alone for i in range(count)])


def is_inexact(record):
    return not {"floating", "complex"}.isdisjoint(record.dtypes)


@each_record("derivatives", is_inexact)
def test_derivatives(record):
    for sample in samples(record, "derivatives", WIDEST, kinds=KINDS[2:]):
        varied = [i for i, x in enumerate(sample.arrays) if x.dtype in PRECISE]

        def function(*values, sample=sample, varied=varied):
            given = dict(enumerate(tensors(sample.arrays))) | dict(zip(varied, values))
            return only_tensors(sample, PRECISE)(*given.values())

        with sample.named():
            if varied and function():
                check_derivatives(function, [sample.arrays[i] for i in varied])


def second_order_gradients(sample, *values):
    """The gradient of a loss on a gradient, which is how a force field is trained."""
    varied = tuple(i for i, x in enumerate(values) if x.dtype in PRECISE)

    def gradient(function):
        def loss(*values):
            return sum(ol.sum(ol.sin(ol.real(y) + 1)) for y in function(*values))

        return ol.func.grad(loss, argnums=varied)

    return gradient(gradient(lambda *values: tensor_results(sample, values, PRECISE)))(*values)


def has_gradients(sample):
    inputs = tensors(sample.arrays)
    return any(x.dtype in PRECISE for x in inputs) and tensor_results(sample, inputs, PRECISE)


@each_record("compiled", lambda record: "derivatives" not in record.exempt and is_inexact(record))
def test_compiled_derivatives(record):
    candidates = samples(record, "derivatives", WIDEST, kinds=KINDS[2:])
    chosen = [x for x in candidates if "compiled" not in x.call.skips and has_gradients(x)][:1]
    if chosen:
        together = Together(chosen, second_order_gradients)
        symbolic = "symbolic" not in (*record.exempt, *chosen[0].call.skips)
        together.check(together.compiled(symbolic=symbolic), together.arrays, roundings=2**16)


@each_record(where=lambda record: record.name in OPERATORS and OPERATORS[record.name].in_place)
def test_in_place(record):
    method, tried = getattr(ol.Tensor, f"{record.name}_"), 0
    for sample in samples(record, None, WIDEST):
        if not (sample.call.args and isinstance(sample.call.args[0], Array)):
            continue
        with sample.named():
            expected = sample.run(tensors(sample.arrays))[0]
            values = list(map(scattered, sample.arrays))
            target = values[0]
            higher = dtypes.kind_rank(expected.dtype) > dtypes.kind_rank(target.dtype)
            if higher or expected.shape != target.shape:
                with pytest.raises((TypeError, ValueError), match=record.name):
                    sample.apply(method, values)
                assert_close(target, sample.arrays[0])
                continue
            ol.manual_seed(0)
            assert sample.apply(method, values) is target
            assert_close(target, expected.astype(target.dtype))
            tried += 1
    assert tried, "no call has a result that fits its first argument"


@each_record(where=lambda record: not record.name.endswith(("_", "setitem")))
def test_out(record):
    sample = next(samples(record, None, WIDEST))
    ol.manual_seed(0)
    function = OPERATORS[record.name].function
    expected = sample.apply(function, tensors(sample.arrays))
    if isinstance(expected, list) or not all(isinstance(y, ol.Tensor) for y in leaves(expected)):
        return
    out = mapped(lambda y: scattered(np.ones(y.shape, y.dtype)), expected)
    ol.manual_seed(0)
    assert sample.apply(partial(function, out=out), tensors(sample.arrays)) is out
    if "values" not in record.exempt:
        assert_same(*(list(map(to_numpy, leaves(tree))) for tree in (out, expected)))


@each_record()
def test_what_is_not_a_tensor_is_refused_by_name(record):
    sample = next(samples(record, None, WIDEST))
    only_a_method = record.name.startswith("Tensor.") or record.name.endswith(("_", "item"))
    for i in range(only_a_method, len(sample.arrays)):
        values = tensors(sample.arrays)
        values[i] = object()
        with sample.named(), pytest.raises((TypeError, IndexError), match=f"^{record.name}: "):
            sample(*values)


@each_record(where=lambda record: record.errors)
def test_errors_name_the_operator_and_the_shapes(record):
    kind = "floating" if "floating" in record.dtypes else record.dtypes[0]
    for call, expected in record.errors:
        sample = Sample(record, call, WIDEST[kind])
        with sample.named():
            with pytest.raises(expected) as caught:
                sample(*tensors(sample.arrays))
            message = str(caught.value)
            assert message.startswith(f"{record.name}: ")
            assert "test_generic.py" in message
            for x in sample.arrays:
                assert f"{x.dtype}{list(x.shape)}" in message
