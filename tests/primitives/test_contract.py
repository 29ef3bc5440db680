"""What every primitive must do, tried on its samples. `-k "[add]"` selects one."""

import importlib
import pkgutil
from contextlib import contextmanager
from itertools import chain, product

import ml_dtypes
import numpy as np
import pytest

import oarlock as ol
from oarlock import primitives
from oarlock.backends import eager, numpy
from oarlock.compiler.runtime.program import Program
from oarlock.ir import dtypes
from oarlock.ir.dispatch import changed
from oarlock.ir.graph import Builder, Graph
from oarlock.ir.primitive import Linear, Primitive, Several, Spec
from oarlock.primitives.movement import copy
from oarlock.tensor import wrap
from tests.numerics import assert_close, check_derivatives, check_vmap, tensors
from tests.primitives.samples import ELEMENTWISE, SAMPLES, listed

for family in pkgutil.iter_modules(primitives.__path__):
    importlib.import_module(f"{primitives.__name__}.{family.name}")
PRIMITIVES = {name: x for name, x in Primitive.registry.items() if not x.is_structural}
DTYPES = sorted(dtypes.ALL, key=str)
PRECISE = (dtypes.float64, dtypes.complex128)
EXACT = {"neg", "abs", "sign", "floor", "rint", "copysign", "nextafter", "select", "convert"}
EXACT |= {"add", "sub", "mul", "div", "sqrt", "maximum", "minimum"}


def each_primitive(names=SAMPLES):
    return pytest.mark.parametrize("name", [name for name in names if name in PRIMITIVES])


class Application:
    """One of a primitive's sample calls, in one dtype and at one size."""

    def __init__(self, name, position, dtype, n):
        self.name, self.position, self.dtype = name, position, dtype
        self.primitive, self.call = PRIMITIVES[name], SAMPLES[name].calls(n)[position]
        self.params = self.call.kwargs

    def at(self, n):
        return Application(self.name, self.position, self.dtype, n)

    def specs(self):
        return [Spec(x.shape, np.dtype(x.dtype or self.dtype)) for x in self.call.args]

    def results(self, operands):
        """The spec of each."""
        if isinstance(self.primitive, Several):
            return list(self.primitive.infer_each(*operands, **self.params))
        return [self.primitive.infer(*operands, **self.params)]

    def is_defined(self):
        try:
            result = self.primitive.infer(*self.specs(), **self.params)
        except TypeError:
            return False
        # A cast is never asked to drop an imaginary part.
        drops = self.dtype in dtypes.COMPLEX and result.dtype not in {*dtypes.COMPLEX, dtypes.bool_}
        return not (self.name == "convert" and drops)

    def draw(self, seed=0):
        rng = np.random.default_rng(seed)
        return [x.draw(rng, self.dtype) for x in self.call.args]

    def reference(self, arrays):
        return numpy.run(self.primitive, arrays, self.params)

    def __call__(self, *operands):
        out = self.primitive(*[x.value for x in operands], **self.params)
        return tuple(wrap(copy(y)) for y in out) if type(out) is tuple else wrap(copy(out))

    @contextmanager
    def named(self):
        try:
            yield
        except Exception as error:
            error.add_note(f"in {self.name}: {self.call} with {self.dtype}")
            raise


def applications(name, dtype, n):
    calls = SAMPLES[name].calls(n)
    found = [Application(name, position, dtype, n) for position in range(len(calls))]
    return [application for application in found if application.is_defined()]


def dtypes_of(name):
    """The dtypes that the primitive takes, or any one if its samples name all of theirs."""
    if all(x.dtype for call in SAMPLES[name].calls(3) for x in call.args):
        return [dtypes.float64]
    return [dtype for dtype in DTYPES if applications(name, dtype, 3)]


def preferred(name, *wanted):
    taken = dtypes_of(name)
    return next((dtype for dtype in wanted if dtype in taken), taken[0])


def missing_rules(primitive, calls):
    rules = {"infer", "reference", "jvp", "batch", "shard", *["restore"] * primitive.is_view}
    if isinstance(primitive, Several):
        rules ^= {"infer", "infer_each"}
    if any(primitive.transposes(i, call.kwargs) for call in calls for i in range(len(call.args))):
        rules.add("transpose")
    base = Several if isinstance(primitive, Several) else Primitive
    own = {rule: getattr(primitive, rule, None) for rule in rules}
    own = {rule: getattr(method, "__func__", method) for rule, method in own.items()}
    return {rule for rule in rules if own[rule] is getattr(base, rule, None)}


def test_every_primitive_has_samples():
    assert set(SAMPLES) == set(PRIMITIVES)


@each_primitive()
def test_has_every_rule(name):
    assert not missing_rules(PRIMITIVES[name], SAMPLES[name].calls(3))


def test_a_missing_rule_is_noticed():
    unregistered = object.__new__(Linear)
    expected = {"infer", "reference", "transpose", "batch", "shard"}
    assert missing_rules(unregistered, SAMPLES["copy"].calls(3)) == expected


@each_primitive()
def test_every_sample_is_defined_for_some_dtype(name):
    used = {x.position for dtype in dtypes_of(name) for x in applications(name, dtype, 3)}
    assert used == set(range(len(SAMPLES[name].calls(3))))


@each_primitive()
def test_reference_has_the_inferred_spec_and_leaves_its_operands_alone(name):
    for dtype, n in product(dtypes_of(name), SAMPLES[name].sizes[:3]):
        for application in applications(name, dtype, n):
            with application.named():
                arrays = application.draw()
                outputs = listed(application.reference(arrays))
                assert [(out.shape, out.dtype) for out in outputs] == application.results(arrays)
                for after, before in zip(arrays, application.draw()):
                    assert after.tobytes() == before.tobytes()
                for i, out in enumerate(outputs):
                    shares = any(np.shares_memory(out, x) for x in (*arrays, *outputs[:i]))
                    assert not out.size or shares == application.primitive.is_view


WRITABLE = SAMPLES.keys() - {"broadcast", "windows"}  # the elements of those two share memory


@each_primitive([name for name, x in PRIMITIVES.items() if x.is_view and name in WRITABLE])
def test_restore_equals_a_write_through_the_view(name):
    for n in SAMPLES[name].sizes[:4]:
        for application in applications(name, preferred(name, *PRECISE), n):
            with application.named():
                (x,), (written,) = application.draw(), application.draw()
                new = application.reference(application.draw(1))
                application.reference([written])[...] = new
                restored = application.primitive.restore(x, new, **application.params)
                np.testing.assert_array_equal(restored, written, strict=True)


def one_node(application, operands):
    return listed(application.primitive(*operands, **application.params))


def compiled(group, function=one_node, *, symbolic):
    """Generated code for `function` of each application and its operands.

    They share one graph because every compile takes time.
    """
    builder = Builder()
    if symbolic:
        n = builder.scope.size("n", 19, declared=True)
        group = [application.at(n) for application in group]
    inputs = [[builder.input(*spec) for spec in x.specs()] for x in group]
    with changed(record=builder.record):
        outputs = [list(map(builder.node, function(*pair))) for pair in zip(group, inputs)]
    program = Program(Graph(builder.scope, list(chain(*inputs)), list(chain(*outputs))))
    assert not builder.scope.guards

    def run(operands, *sizes):
        results = iter(program(list(chain(*operands)), sizes))
        return [[next(results) for _ in nodes] for nodes in outputs]

    return run


def check_program(run, group, *sizes):
    operands = [application.draw() for application in group]
    for application, arrays, results in zip(group, operands, run(operands, *sizes), strict=True):
        with application.named():
            references = listed(application.reference(application.draw()))
            for out, expected in zip(results, references, strict=True):
                assert out.dtype == expected.dtype
                assert out.flags.c_contiguous and not any(np.shares_memory(out, x) for x in arrays)
                assert_close(out, expected, roundings=8 if application.name in ELEMENTWISE else 256)


def edge_values(dtype):
    if dtype in dtypes.INTEGER:
        info = np.iinfo(dtype)
        near = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, info.bits, info.max]
        return np.array([value for value in near if value >= info.min], dtype)
    if dtype == dtypes.bool_:
        return np.array([False, True])
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-20, 1e-5, 0.3, 0.5, 1 - float(info.epsneg)]
    sizes += [1, 1.5, np.pi / 2, 2, 2.5, 3, 20, 88.5, 100, 709.5, 740, 1e4, 1e10, info.max, np.inf]
    with np.errstate(over="ignore", under="ignore"):
        return np.array([sign * float(x) for x in sizes for sign in (1, -1)] + [np.nan]).astype(
            dtype
        )


def check_edges(run, group):
    """Try every combination of zeros, extremes, infinities and NaN, on the 1-D applications."""
    grid = np.meshgrid(*[edge_values(spec.dtype) for spec in group[0].specs()])
    arrays, n = [axis.flatten() for axis in grid], grid[0].size
    group = [application.at(n) for application in group]
    flat = [all(spec.shape == (n,) for spec in x.specs()) for x in group]
    operands = [arrays if is_flat else x.draw() for x, is_flat in zip(group, flat)]
    for application, is_flat, (out,) in zip(group, flat, run(operands, n)):
        if is_flat:
            with application.named():
                assert_same_at_edges(application.name, arrays, out, application.reference(arrays))


@np.errstate(all="ignore")
def assert_same_at_edges(name, arrays, actual, expected):
    wrong = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    if expected.dtype in dtypes.FLOATING:
        info = ml_dtypes.finfo(expected.dtype)
        ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
        scale = np.abs(theirs)
        if name in ("lgamma", "logaddexp"):  # near their zeros, terms of the operands' size cancel
            scale = np.maximum(scale, np.abs(np.array(arrays, np.float64)).max(0).clip(max=1))
        step = np.maximum(float(info.eps) * scale, float(info.smallest_subnormal))
        steps = 1 if expected.dtype in dtypes.HALF else 8
        if name not in EXACT:
            wrong &= ~(np.isfinite(theirs) & (np.abs(ours - theirs) <= steps * step))
        if name not in ("maximum", "minimum"):  # either of two zeros may win
            wrong |= (theirs == 0) & (np.signbit(ours) != np.signbit(theirs))
    elif expected.dtype in dtypes.INTEGER and arrays[0].dtype in dtypes.FLOATING:
        info, x = np.iinfo(expected.dtype), arrays[0].astype(np.float64)
        wrong &= (info.min <= x) & (x < info.max)  # a float that does not fit has no defined cast
    cases = [(*(x[i] for x in arrays), actual[i], expected[i]) for i in np.flatnonzero(wrong)[:8]]
    assert not cases, "operands, then the generated code's result, then the reference's"


@each_primitive()
def test_generated_code_equals_the_reference_for_every_size(name):
    for dtype in dtypes_of(name):
        group = applications(name, dtype, 3)
        run = compiled(group, symbolic=True)
        for n in SAMPLES[name].sizes:
            check_program(run, [application.at(n) for application in group], n)
        if name in ELEMENTWISE and dtype not in dtypes.COMPLEX:
            check_edges(run, group)


@each_primitive()
def test_generated_code_equals_the_reference_for_fixed_sizes(name):
    dtype, sizes = preferred(name, dtypes.float32, dtypes.int64), SAMPLES[name].sizes
    group = [x for n in (*sizes[:2], sizes[3]) for x in applications(name, dtype, n)]
    check_program(compiled(group, symbolic=False), group)


@each_primitive([name for name, samples in SAMPLES.items() if max(samples.sizes) > 1000])
def test_large_eager_calls_equal_the_reference(name):
    for application in applications(name, preferred(name, dtypes.float32), eager.LARGE + 3):
        with application.named():
            arrays = application.draw()
            expected = application.reference(arrays)
            backwards = [np.flip(np.flip(x).copy(order="F")) if x.ndim else x for x in arrays]
            for operands in (arrays, backwards):
                out = eager.run(application.primitive, operands, application.params)
                assert out.dtype == expected.dtype
                assert_close(out, expected, roundings=8 if name in ELEMENTWISE else 4096)


def differentiable(name, sizes=(0, 1, 3)):
    for dtype in set(dtypes_of(name)).intersection(PRECISE):
        for application in chain(*(applications(name, dtype, n) for n in sizes)):
            specs = application.specs()
            result = application.results(specs)[0]
            if result.dtype in PRECISE and any(spec.dtype in PRECISE for spec in specs):
                yield application


DIFFERENTIABLE = [name for name in SAMPLES if name in PRIMITIVES and any(differentiable(name))]


@each_primitive(DIFFERENTIABLE)
def test_first_and_second_derivatives_equal_finite_differences(name):
    samples = SAMPLES[name]
    for application in differentiable(name):
        arrays = application.draw()
        inexact = [i for i, x in enumerate(arrays) if x.dtype in PRECISE]
        # With one operand alone, the rules meet tangents of None.
        for varied in [inexact, *([i] for i in inexact if len(inexact) > 1 and arrays[i].size > 1)]:

            def function(*values, application=application, arrays=arrays, varied=varied):
                first, *rest = (
                    dict(enumerate(tensors(arrays))) | dict(zip(varied, values))
                ).values()
                return tuple(listed(samples.invariant(application(samples.domain(first), *rest))))

            with application.named():
                check_derivatives(function, [arrays[i] for i in varied])


def derivatives(application, values):
    """A tangent and the cotangents, with the operands and the result serving as directions."""
    operands = [wrap(value) for value in values]
    varied = [i for i, x in enumerate(operands) if x.dtype in PRECISE]
    primals = tuple(operands[i] for i in varied)

    def function(*values):
        return application(*(dict(enumerate(operands)) | dict(zip(varied, values))).values())

    out, pull_back = ol.func.vjp(function, *primals)
    tangent = ol.func.jvp(function, primals, tuple(map(ol.cos, primals)))[1]
    g = tuple(map(ol.tanh, out)) if type(out) is tuple else ol.tanh(out)
    return [x.value for x in (*listed(tangent), *pull_back(g))]


@each_primitive(DIFFERENTIABLE)
def test_derivatives_traced_once_serve_every_size(name):
    dtype = preferred(name, *PRECISE)
    group = [x for x in differentiable(name, sizes=[3]) if x.dtype == dtype]
    run = compiled(group, derivatives, symbolic=True)
    for n in SAMPLES[name].sizes[:4]:
        sized = [application.at(n) for application in group]
        operands = [application.draw() for application in sized]
        for application, arrays, results in zip(sized, operands, run(operands, n)):
            with application.named():
                for ours, theirs in zip(results, derivatives(application, arrays), strict=True):
                    assert_close(ours, theirs, roundings=4096)


@each_primitive([name for name, samples in SAMPLES.items() if samples.calls(3)[0].args])
def test_batching_equals_a_loop(name):
    dtype = preferred(name, *PRECISE, dtypes.int64)
    for application in chain(*(applications(name, dtype, n) for n in (0, 1, 3))):
        examples = [application.draw(seed) for seed in range(4)]
        for mapped in product((False, True), repeat=len(examples[0])):
            if any(mapped):
                with application.named():
                    check_vmap(lambda *xs, f=application: tuple(listed(f(*xs))), examples, mapped)
