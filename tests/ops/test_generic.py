"""What every operator must do, tried on the calls in its record. `-k "cpu-add]"` selects one.

On a device without float64, each call is made in float32, and compared with float64's results.
"""

import copy
import inspect
import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import chain, islice

import array_api_compat.torch
import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dispatch import raw
from oarlock.ops.dispatch.operator import OPERATORS
from tests.numerics import (
    assert_close,
    assert_rounded,
    check_derivatives,
    check_vmap,
    compare_derivatives,
    fetched,
    has_float64,
    held,
    tensors,
)
from tests.samples.record import KINDS, TESTS, Array, all_records

RECORDS = all_records()
WIDEST = dict(zip(KINDS, (dtypes.bool_, dtypes.int64, dtypes.float64, dtypes.complex128)))
USUAL = WIDEST | {"floating": dtypes.float32, "complex": dtypes.complex64}
NARROW = WIDEST | USUAL | {"integer": dtypes.int16}
PRECISE = (dtypes.float64, dtypes.complex128)
ALWAYS_PRECISE = {"float_power"}  # by definition

pytestmark = pytest.mark.gpu_share(0.035)


def each_record(test=None, where=lambda record: True):
    chosen = [record for record in RECORDS if test not in record.exempt and where(record)]
    marks = {name: pytest.mark.only_on("cpu", "cuda") for name in ALWAYS_PRECISE}
    cases = [pytest.param(x, id=x.name, marks=marks.get(x.name, ())) for x in chosen]
    return pytest.mark.parametrize("record", cases)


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
    return np.asarray(x.detach().cpu()) if isinstance(x, ol.Tensor) else x


def in_dtypes_of(device, x):
    if isinstance(x, Array) and x.dtype is not None:
        return replace(x, dtype=held(np.dtype(x.dtype), device).name)
    return held(x, device) if isinstance(x, np.dtype) else x


class Sample:
    """One call of an operator in one dtype and on one device, as a function of the call's tensors.

    A dtype that the device lacks is replaced throughout.
    """

    def __init__(self, record, call, dtype, device="cpu"):
        self.record, self.device, self._given = record, device, (call, dtype)
        if not has_float64(device):
            call = copy.copy(call)
            call.args, call.kwargs = mapped(partial(in_dtypes_of, device), (call.args, call.kwargs))
        self.call, self.dtype = call, held(dtype, device)
        self.specs = [x for x in leaves((call.args, call.kwargs)) if isinstance(x, Array)]
        self.arrays = self.draw(0)

    @cached_property
    def on_cpu(self):
        """The same call, in the dtypes that were asked for, and with the same values."""
        twin = Sample(self.record, *self._given)
        twin.arrays = [x.astype(y.dtype) for x, y in zip(self.arrays, twin.arrays)]
        return twin

    @cached_property
    def coarse(self):
        """The same call on the CPU, in this one's dtypes."""
        twin = Sample(self.record, self.call, self.dtype)
        twin.on_cpu = self.on_cpu
        return twin

    def tensors(self, arrays=None):
        return tensors(self.arrays if arrays is None else arrays, self.device)

    def scattered(self):
        return [scattered(x, self.device) for x in self.arrays]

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

    @cached_property
    def function(self):
        """The operator, told the device if it has no tensor to learn it from."""
        function = OPERATORS[self.record.name].function
        if (
            self.specs
            or self.device == "cpu"
            or "device" not in inspect.signature(function).parameters
        ):
            return function
        return partial(function, device=self.device)

    def __call__(self, *values):
        results = tuple(leaves(self.apply(self.function, values)))
        assert all(y.device == self.device for y in results if isinstance(y, ol.Tensor))
        return results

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


def samples(record, test, dtype_of, kinds=KINDS, device="cpu"):
    for call in record.calls:
        if test not in call.skips:
            for kind in record.dtypes:
                if kind in kinds and kind not in call.skips:
                    sample = Sample(record, call, dtype_of[kind], device)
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
def test_values(record, device):
    for sample in samples(record, None, WIDEST, device=device):
        with sample.named():
            inputs = list(map(to_torch, sample.on_cpu.arrays))
            exact = map(to_numpy, (*sample.on_cpu.reference(inputs), *inputs))
            expected = [rounded_for(device, x) for x in exact]
            values = "values" not in (*record.exempt, *sample.call.skips)
            roundings = 4096 if has_float64(device) else 256
            assert_same(sample.run(sample.tensors()), expected, values=values, roundings=roundings)


def rounded_for(device, x):
    if has_float64(device) or not isinstance(x, np.ndarray | np.generic):
        return x
    with np.errstate(over="ignore"):
        return x.astype(held(x.dtype, device))


def needs_float64(record, call):
    named = [x.dtype if isinstance(x, Array) else x for x in leaves((call.args, call.kwargs))]
    names = [str(x) for x in named if isinstance(x, str | np.dtype)]
    return record.name in ALWAYS_PRECISE or not {"float64", "complex128"}.isdisjoint(names)


@pytest.mark.only_on("webgpu")
@pytest.mark.parametrize(
    "record",
    [x for x in RECORDS if any(needs_float64(x, call) for call in x.calls)],
    ids=lambda record: record.name,
)
def test_a_dtype_that_the_device_lacks_is_refused(record, device):
    for sample in samples(record, None, USUAL, device=device):
        if needs_float64(record, sample.on_cpu.call):
            with sample.named(), pytest.raises(TypeError, match=f"{device} has no .*; use "):
                sample.on_cpu.apply(sample.function, tensors(sample.on_cpu.arrays, device))


def draws(record):
    """Whether some call of the operator advances the random state."""
    ol.manual_seed(0)
    start = ol.get_rng_state().tolist()
    return any(
        sample.run(sample.tensors()) and ol.get_rng_state().tolist() != start
        for sample in samples(record, None, USUAL)
    )


def has_unchecked_values(record):
    return "values" in record.exempt or any("values" in call.skips for call in record.calls)


@pytest.mark.only_on("webgpu", "cuda")
@each_record(where=lambda record: has_unchecked_values(record) and draws(record))
def test_random_values_are_those_of_the_cpu(record, device):
    for sample in chain(
        samples(record, None, WIDEST, device=device), narrow_samples(record, device)
    ):
        with sample.named():
            expected = sample.coarse.run(tensors(sample.arrays))
            assert_same(sample.run(sample.tensors()), expected, roundings=4)


def narrow_samples(record, device):
    yield from samples(record, None, NARROW, KINDS[1:], device)
    if "half" not in record.exempt:
        for dtype in (dtypes.float16, dtypes.bfloat16):
            yield from samples(record, "half", {"floating": dtype}, ["floating"], device)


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
def test_narrow_dtypes(record, device):
    """A narrow dtype gives the widest one's result for the same values, rounded."""
    for sample in narrow_samples(record, device):
        if all(spec.dtype is not None for spec in sample.specs):
            continue
        with sample.named():
            widest = WIDEST[KINDS[dtypes.kind_rank(sample.dtype)]]
            twin = sample.on_cpu
            wide = [x if s.dtype else x.astype(widest) for x, s in zip(twin.arrays, twin.specs)]
            exact = list(map(to_numpy, twin.reference(list(map(to_torch, wide)))))
            results = sample.run(sample.tensors())
            for ours, theirs, dtype in zip(results, exact, expected_dtypes(sample, exact)):
                if not isinstance(ours, np.ndarray):
                    continue
                assert dtype is None or ours.dtype == held(dtype, device)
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


def scattered(array, device):
    """A tensor with the same values, its axes in reverse order in memory and gaps between them."""
    memory = np.zeros([2 * size + 1 for size in reversed(array.shape)], array.dtype)
    key = (*[slice(1, None, 2)] * array.ndim, ...)
    memory.T[key] = array
    if device == "cpu":
        return ol.asarray(memory.T[key], copy=False)
    return ol.permute_dims(ol.asarray(memory, device=device), tuple(range(array.ndim))[::-1])[key]


def memories(sample, values):
    """The arrays that hold the results, or None for what is no tensor, and then the inputs'."""
    things = *sample(*values), *values
    return [raw(x.value) if isinstance(x, ol.Tensor) else None for x in things]


@each_record()
def test_non_contiguous_inputs(record, device):
    for sample in samples(record, None, WIDEST, device=device):
        with sample.named():
            expected = sample.run(sample.tensors())
            assert_same(sample.run(sample.scattered()), expected)


@each_record("aliasing")
def test_results_are_fresh_unless_pytorch_gives_a_view(record, device):
    for sample in samples(record, "aliasing", WIDEST, device=device):
        with sample.named():
            inputs = list(map(to_torch, sample.arrays))
            storages = {x.untyped_storage().data_ptr() for x in inputs}
            views = [
                isinstance(y, torch.Tensor) and y.untyped_storage().data_ptr() in storages
                for y in sample.reference(inputs)
            ]
            for values in (sample.tensors(), sample.scattered()):
                arrays = memories(sample, values)
                for i, (ours, is_view) in enumerate(zip(arrays, views)):
                    if ours is not None and ours.size and not is_view:
                        assert ours.flags.c_contiguous and ours.flags.writeable
                        others = [x for x in arrays[i + 1 :] if x is not None]
                        assert not any(np.may_share_memory(ours, x) for x in others)
            arrays = memories(sample, sample.tensors())
            for ours, is_view in zip(arrays, views):
                if is_view and ours.size:
                    shares = any(np.shares_memory(ours, x) for x in arrays[len(views) :])
                    assert shares or not ours.flags.writeable, "a copy that takes writes"


def representatives(record, test, device):
    """Every call in one dtype, and every other dtype in the first call that takes it."""
    main = USUAL["floating" if "floating" in record.dtypes else record.dtypes[-1]]
    by_call = {}
    for sample in samples(record, test, USUAL, device=device):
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
        inputs = [sample.tensors(given) for sample, given in zip(self.samples, arrays)]
        results = function(*chain(*inputs))
        for sample, ys in zip(self.samples, results):
            assert all(y.device == sample.device for y in ys if isinstance(y, ol.Tensor))
        return [list(map(to_numpy, (*ys, *xs))) for ys, xs in zip(results, inputs, strict=True)]

    def check(self, function, arrays, roundings=256):
        actual, expected = self.run(function, arrays), self.run(self, arrays)
        for sample, ours, theirs in zip(self.samples, actual, expected):
            with sample.named():
                assert_same(ours, theirs, roundings=roundings)


@each_record("compiled")
def test_compiled(record, device):
    together = Together(representatives(record, "compiled", device))
    together.check(together.compiled(symbolic=False), together.arrays)


def larger(sample):
    """Arrays with larger sizes if the eager call accepts them, or else other values."""
    try:
        arrays = sample.draw(1, lambda size: size if size < 2 else size + 2)
        sample(*sample.tensors(arrays))
    except (ValueError, IndexError):
        return sample.draw(1)
    return arrays


@each_record("symbolic", lambda record: "compiled" not in record.exempt)
def test_compiled_with_symbolic_sizes(record, device):
    together = Together(representatives(record, "symbolic", device))
    function = together.compiled(symbolic=True)
    together.check(function, together.arrays)
    together.check(function, list(map(larger, together.samples)))


def tensor_results(sample, *values):
    ol.manual_seed(0)
    return tuple(y for y in sample(*[x.clone() for x in values]) if isinstance(y, ol.Tensor))


@each_record("vmap")
def test_vmap(record, device):
    for sample in samples(record, "vmap", WIDEST, device=device):
        with sample.named():
            function, count = partial(tensor_results, sample), len(sample.arrays)
            if not count or not function(*sample.tensors()):
                continue
            examples = [sample.draw(seed) for seed in range(3)]
            check_vmap(function, examples, [True] * count, device)
            for alone in range(count if count > 1 and not record.name.endswith("_") else 0):
                check_vmap(function, examples, [i == alone for i in range(count)], device)


def is_inexact(record):
    return not {"floating", "complex"}.isdisjoint(record.dtypes)


class Differentiable:
    """A sample as a function from its `PRECISE` inputs to its `PRECISE` results.

    On a device without those dtypes, they are the ones that are precise on the CPU.
    """

    def __init__(self, sample):
        exact = sample.on_cpu
        results = exact(*exact.tensors())
        self.sample = sample
        self.varied = tuple(i for i, x in enumerate(exact.arrays) if x.dtype in PRECISE)
        self.kept = [
            i for i, y in enumerate(results) if isinstance(y, ol.Tensor) and y.dtype in PRECISE
        ]

    def __bool__(self):
        return bool(self.varied and self.kept)

    def results(self, *values):
        results = self.sample(*[x.clone() for x in values])
        return tuple(results[i] for i in self.kept)

    def __call__(self, *values):
        given = dict(enumerate(self.sample.tensors())) | dict(zip(self.varied, values))
        ol.manual_seed(0)
        return self.results(*given.values())

    def second_order_gradients(self, bend, *values):
        """The gradient of a loss on a gradient, which is how a force field is trained."""

        def gradient(function):
            def loss(*values):
                return sum(ol.sum(bend(ol.real(y) + 1)) for y in function(*values))

            return ol.func.grad(loss, argnums=self.varied)

        return gradient(gradient(self.results))(*values)


@each_record("derivatives", is_inexact)
def test_derivatives(record, device):
    for sample in samples(record, "derivatives", WIDEST, KINDS[2:], device):
        with sample.named():
            function = Differentiable(sample)
            arrays = [sample.arrays[i] for i in function.varied]
            if function and has_float64(device):
                check_derivatives(function, arrays, device=device)
            elif function:
                twins = map(Differentiable, (sample.on_cpu, sample.coarse))
                compare_derivatives(function, *twins, arrays, device)


@each_record("compiled", lambda record: "derivatives" not in record.exempt and is_inexact(record))
def test_compiled_derivatives(record, device):
    candidates = samples(record, "derivatives", WIDEST, KINDS[2:], device)
    sample = next(
        (x for x in candidates if "compiled" not in x.call.skips and Differentiable(x)), None
    )
    if sample is None:
        return

    # The sine of a large number magnifies its rounding, beyond what float32 can bear.
    bend = ol.sin if has_float64(device) else ol.asinh

    def gradients_of(sample):
        function = Differentiable(sample)
        return Together([sample], lambda _, *values: function.second_order_gradients(bend, *values))

    together = gradients_of(sample)
    function = together.compiled(symbolic="symbolic" not in (*record.exempt, *sample.call.skips))
    if has_float64(device):
        together.check(function, together.arrays, roundings=2**16)
    else:
        count = len(Differentiable(sample).varied)

        def eagerly(twin):
            gradients = gradients_of(twin)
            return gradients.run(gradients, gradients.arrays)[0][:count]

        with sample.named():
            ours = together.run(function, together.arrays)[0][:count]
            assert_rounded(ours, eagerly(sample.on_cpu), partial(eagerly, sample.coarse))


@each_record(where=lambda record: record.name in OPERATORS and OPERATORS[record.name].in_place)
def test_in_place(record, device):
    method, tried = getattr(ol.Tensor, f"{record.name}_"), 0
    for sample in samples(record, None, WIDEST, device=device):
        if not (sample.call.args and isinstance(sample.call.args[0], Array)):
            continue
        with sample.named():
            expected = sample.run(sample.tensors())[0]
            values = sample.scattered()
            target = values[0]
            higher = dtypes.kind_rank(expected.dtype) > dtypes.kind_rank(target.dtype)
            if higher or expected.shape != target.shape:
                with pytest.raises((TypeError, ValueError), match=record.name):
                    sample.apply(method, values)
                assert_close(fetched(target, device), sample.arrays[0])
                continue
            ol.manual_seed(0)
            assert sample.apply(method, values) is target
            assert_close(fetched(target, device), expected.astype(target.dtype))
            tried += 1
    assert tried, "no call has a result that fits its first argument"


@each_record(where=lambda record: not record.name.endswith(("_", "setitem")))
def test_out(record, device):
    sample = next(samples(record, None, WIDEST, device=device))
    ol.manual_seed(0)
    expected = sample.apply(sample.function, sample.tensors())
    if isinstance(expected, list) or not all(isinstance(y, ol.Tensor) for y in leaves(expected)):
        return
    out = mapped(lambda y: scattered(np.ones(y.shape, y.dtype), device), expected)
    ol.manual_seed(0)
    assert sample.apply(partial(sample.function, out=out), sample.tensors()) is out
    if "values" not in record.exempt:
        assert_same(*(list(map(to_numpy, leaves(tree))) for tree in (out, expected)))


@each_record()
def test_what_is_not_a_tensor_is_refused_by_name(record, device):
    sample = next(samples(record, None, WIDEST, device=device))
    only_a_method = record.name.startswith("Tensor.") or record.name.endswith(("_", "item"))
    for i in range(only_a_method, len(sample.arrays)):
        values = sample.tensors()
        values[i] = object()
        with sample.named(), pytest.raises((TypeError, IndexError), match=f"^{record.name}: "):
            sample(*values)


@each_record(where=lambda record: record.errors)
def test_errors_name_the_operator_and_the_shapes(record, device):
    kind = "floating" if "floating" in record.dtypes else record.dtypes[0]
    for call, expected in record.errors:
        sample = Sample(record, call, WIDEST[kind], device)
        with sample.named():
            with pytest.raises(expected) as caught:
                sample(*sample.tensors())
            message = str(caught.value)
            assert message.startswith(f"{record.name}: ")
            assert "test_generic.py" in message
            for x in sample.arrays:
                assert f"{x.dtype}{list(x.shape)}" in message
