"""All that `compile` does around a call is right in a library, or is refused by name."""

import dataclasses
import math
import re

import numpy as np
import pytest

import oarlock as ol
from oarlock.backends.cpu import runtime
from oarlock.exporting import folder as folders
from oarlock.exporting.library import Library
from oarlock.ir.origin import TraceError
from tests.exporting import programs
from tests.exporting.networks import assert_close

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.fixture
def exported(tmp_path):
    programs.program("cc")

    def export(function, *args, threads=1, **dynamic):
        ol.export(function, args, tmp_path / "out", dynamic=dynamic, threads=threads)
        return Library(tmp_path / "out", threads)

    return export


def test_arithmetic_on_sizes_is_pythons(exported):
    def scaled(x):
        n = x.shape[0]
        half = ol.astype(x, ol.bfloat16) * (n / 3)
        reals = n**-0.5, (n - 9.5) // 2, (n - 9.5) % 2, math.sqrt(n + 1) / math.log(n + 1)
        return x[1 : n // 2] / n, half, ol.arange(n, dtype=ol.uint8), n, (n - 7) // 2, *reals

    library = exported(scaled, floats(6), x=0)
    for n in (1, 2, 5, 12):
        assert_close(library(x := floats(n)).values(), scaled(ol.asarray(x)), 1e-7)
    with pytest.raises((OverflowError, ValueError)):  # no power of 0 is negative
        library(floats(0))
    with pytest.raises((OverflowError, ValueError)):
        library(floats(300))


def test_a_branch_on_a_size_is_a_guard_and_small_sizes_get_their_own_traces(exported):
    def branch(x, y):
        n = x.shape[0]
        return x + y if n > 4 else x * y if n > 1 else x - y

    library = exported(branch, floats(6), floats(6), x=0, y=0)
    for n in (0, 1, 5, 50):
        x, y = floats(2, n)
        assert_close(library(x, y).values(), [branch(x, y)])
    with pytest.raises(ValueError, match=r"needs x.shape\[0\] > 4, because of .*test_f.*is 3$"):
        library(floats(3), floats(3))
    with pytest.raises(ValueError, match=r"x.shape\[0\] is 5, and y.shape\[0\] is 6"):
        library(floats(5), floats(6))


def test_data_decides_sizes_and_numbers(exported):
    def pooled(x, batch, other):
        count = ol.max(batch).item() + 1
        return ol.index_add(ol.zeros(count), 0, batch, x) * x[0].item() + other

    library = exported(pooled, floats(4), np.array([0, 1, 1, 2]), floats(3), x=0, batch=0, other=0)
    inputs = floats(3), np.array([4, 0, 4]), floats(5)
    assert_close(library(*inputs).values(), [pooled(*map(ol.asarray, inputs))])
    with pytest.raises(ValueError, match="the export needs"):
        library(*inputs[:2], floats(4))


def test_each_context_has_its_own_random_stream_and_state(exported, tmp_path):
    total, generator = ol.zeros(3), ol.Generator().manual_seed(5)

    def draw(index):
        total.add_(ol.rand(3, generator=generator))
        return total[index]

    first, second = exported(draw, index := np.array([2, 0])), Library(tmp_path / "out")
    assert not total.any()
    expected = [draw(ol.asarray(index)) for _ in range(3)]
    for x in expected:
        assert_close(first(index).values(), [x], 0)
        with pytest.raises(IndexError):  # and changes nothing
            first(index + 1)
    assert_close(second(index).values(), expected[:1], 0)


def test_a_large_product_brings_its_blas(exported, tmp_path):
    weight = ol.asarray(floats(1100, 900))
    library = exported(lambda x: x @ weight, floats(5, 1100), x=0, threads=2)
    assert {x.suffix for x in (tmp_path / "out" / "blas").iterdir()} >= {".so", ".txt"}
    for n in (0, 1, 300):
        assert_close(library(x := floats(n, 1100)).values(), [x @ weight.numpy()])


def test_containers_constants_and_any_text(exported, tmp_path):
    @dataclasses.dataclass
    class Batch:
        x: ol.Tensor
        more: dict

    odd, shared = '"*/ %s \\ ??/ é\n#error', ol.ones(2)

    def function(batch, factor, unused):
        STATE["calls"] = 0  # as it was
        batch.more["kept"] = batch.x - batch.more[odd] * factor + shared
        return {odd: [batch.more["kept"], None], "same": batch.x, "flag": True}

    library = exported(function, Batch(shared, {odd: shared}), 3, np.zeros((), np.int8))
    names = [x["name"] for x in library.description["inputs"]]
    assert names == ["batch.x", f"batch.more.{odd}", "unused"]
    found = library(x := floats(2), y := floats(2), np.zeros((), np.int8))
    assert list(found) == [f"{odd}.0", "same", "flag"]
    assert_close(found.values(), [x - y * 3 + 1, x, True])
    with pytest.raises(ValueError, match=re.escape(f"batch.more.{odd} must be float32")):
        library(x, y.astype(float), np.zeros((), np.int8))
    programs.build(tmp_path / "out")

    exported(lambda x: x + 1, floats(2))
    assert_close(Library(tmp_path / "out")(x).values(), [x + 1])


def test_a_table_that_outgrows_the_example_is_not_copied_for_each_thread(exported, monkeypatch):
    planned, source = [], folders.Source
    monkeypatch.setattr(folders, "Source", lambda *x: planned.extend(x[0]) or source(*x))

    def add(table, index, rows):
        return ol.index_add(table, 0, index, rows)

    example = floats(200, 64), RANDOM.integers(0, 200, 5000), floats(5000, 64)
    library = exported(add, *example, table=0, index=0, rows=0, threads=16)
    symbols = planned[0].recording.symbols_given({0: 200_000})
    plans = planned[0].main.plans[-1]
    (segment,) = min(plans, key=lambda plan: plan.verdict(symbols)).steps
    _, values = runtime.evaluate(
        segment.image.table, [16, 0, *(symbols[i] for i in segment.image.symbols)]
    )
    assert plans[0].verdict(symbols) and values[segment.image.places.arena_bytes] < 10 << 20

    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) << 12

    table, before = floats(200_000, 64), resident()
    found = library(table, *example[1:])
    assert resident() - before < 3 * table.nbytes  # the output, and Python's copy of it
    np.add.at(table, *example[1:])
    assert_close(found.values(), [table])


def test_masks_sorting_and_short_transforms_need_no_library(exported):
    def function(x):
        return ol.sort(x[x > 0]), abs(ol.fft.rfft(x, axis=1))

    library = exported(function, floats(3, 12), x=0)
    for n in (1, 40):
        assert_close(library(x := floats(n, 12)).values(), function(ol.asarray(x)), 1e-5)


def test_loops_branches_and_their_derivatives(exported):
    weight, table = ol.asarray(floats(24, 24) / 5), ol.asarray(floats(7, 24))

    def function(start, steps):
        def step(state, index):
            state = ol.tanh(state @ weight + table[index] / start.shape[0])
            return state, state.sum()

        def total(x):
            return ol.scan(step, x, steps)[1].sum()

        halved, count = ol.while_loop(
            lambda x, n: (x * x).sum() > 1, lambda x, n: (x / 2, n + 1), (start, ol.tensor(0))
        )
        chosen = ol.cond(start.sum() > 0, ol.sin, ol.cos, (halved,))
        return ol.func.grad(total)(start), chosen[chosen > 0], ol.zeros(count.item())

    library = exported(function, floats(5, 24), np.arange(4), start=0, steps=0, threads=3)
    for rows, length in (1, 1), (2, 0), (3, 9), (2000, 3):
        inputs = floats(rows, 24), np.arange(length) % 7
        assert_close(library(*inputs).values(), function(*map(ol.asarray, inputs)))
    with pytest.raises(IndexError, match="index 7 is out of range for an axis of size 7"):
        library(floats(3, 24), np.arange(9))


def test_solves_bring_lapack_and_report_bad_matrices(exported):
    def function(small, large):
        factors = [ol.linalg.cholesky(x @ x.mT) for x in (small, large)]
        solved = [ol.linalg.solve(x, x * x) for x in (small, large)]
        below = ol.linalg.solve_triangular(factors[1], large, upper=False)
        return *factors, *solved, below, ol.linalg.det(small)

    def matrices(count):
        return [floats(count, n, n).astype(float) + n * np.eye(n) for n in (3, 70)]

    library = exported(function, *matrices(2), small=0, large=0, threads=2)
    for inputs in map(matrices, (0, 1, 20)):
        assert_close(library(*inputs).values(), function(*map(ol.asarray, inputs)), 1e-12)
    with pytest.raises(np.linalg.LinAlgError, match=r"(solve|cholesky): .*, at .*test_functions"):
        library(inputs[0] * 0, inputs[1])


LOG, STATE, WEIGHT = [], {"calls": 0}, ol.ones(3, requires_grad=True)


@pytest.mark.parametrize(
    ("function", "error", "pattern"),
    [
        (lambda x: ol.digamma(x), TraceError, r"test_functions.py:\d+: cannot export polygamma"),
        (lambda x: abs(ol.fft.fft(x)), TraceError, r"test_functions.py:\d+: cannot export r?fft"),
        (
            lambda x: ol.scan(lambda c, y: (ol.digamma(c + y), y), x[0], x),
            TraceError,
            "cannot export polygamma",
        ),
        (lambda x: x.add_(1), TraceError, "writes to its argument x"),
        (lambda x: LOG.append(x), TraceError, "changes the Python state of LOG"),
        (lambda x: (x.sum() * WEIGHT).sum().backward(), TraceError, "changes the .grad of WEIGHT"),
        (lambda x: STATE.update(calls=1), TraceError, "changes the Python state of STATE"),
        (lambda x: x * 1j, TraceError, "complex64"),
        (lambda x: "text", TraceError, "returns a str"),
        (
            lambda x: x @ WEIGHT,
            TraceError,
            "axis 0 of x is declared dynamic, but this holds it to 3",
        ),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(exported, tmp_path, function, error, pattern):
    with pytest.raises(error, match=pattern):
        exported(function, floats(3), x=0)
    assert not (LOG or WEIGHT.grad or (tmp_path / "out").exists())


def test_mistakes_in_the_call_and_other_peoples_files(tmp_path, monkeypatch):
    programs.program("cc")
    (tmp_path / "model.json").write_text("{}")
    x, new = ol.ones(2), tmp_path / "new"
    with pytest.raises(FileExistsError, match=r"model\.json would be replaced"):
        ol.export(ol.exp, (x,), tmp_path)
    with pytest.raises(TypeError, match="args is a tuple"):
        ol.export(ol.exp, x, new)
    with pytest.raises(TypeError, match="batch is a Holder"):
        ol.export(lambda batch: batch.x, (type("Holder", (), {"x": x})(),), new)
    with pytest.raises(ValueError, match="one of host, avx512"):
        ol.export(ol.exp, (x,), new, target="arm")
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(FileNotFoundError, match="there is no no-such-compiler"):
        ol.export(ol.exp, (x,), new)
    assert [x.name for x in tmp_path.iterdir()] == ["model.json"]
