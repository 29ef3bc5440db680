"""Small writes to large inputs: the eager results, no copy of the input, and all or nothing."""

import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol
from oarlock.backends.cpu import buffers
from oarlock.compiler.passes import patches

ROWS, WIDTH = 20_000, 16


def peak_bytes(function, *arguments):
    """What a call allocates, on a thread with no arena yet and with no freed blocks to reuse."""
    buffers._free.clear()
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(function, *arguments).result()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


WRITES = {
    "a row": "b[i] = row",
    "a row by a tensor": "b[at[0]] = row",
    "a slice": "b[i : i + 3] = row",
    "a column": "b[:, 3] = row[0]",
    "a block": "b[i : i + 2, 4:9] = row[:5]",
    "strides": "b[i : i + 40 : 7, ::2] = row[:8]",
    "backward": "b[i + 4 : i : -1] = row * ol.arange(4)[:, None]",
    "through a transpose": "b.T[:, i] += row",
    "through a flat view": "b.view(-1)[i : i + 16] *= row",
    "adding": "b[i] += row",
    "adding by a tensor": "b[at[0]] += row",
    "adding to strides": "b[i : i + 40 : 7] += row",
    "indices": "b[at] = row * at[:, None]",
    "indices in a view": "b[:, 2:6][at] = row[:4]",
    "two indices": "b[at, at % 16] = row[:4]",
    "index_add_": "b.index_add_(0, at, row.expand(4, 16))",
    "masked rows": "b[mask] = row",
    "masked_fill_": "b.masked_fill_(mask[:, None], 3.0)",
    "adding to masked rows": "b[mask] += row",
    "several": "b[i] = row; b[at] += 1; b[i + 1] = b[i] * 2; b[at[1]] = b[at[2]]",
    "a swap": "old = b[i].clone(); b[i] = b[i + 1]; b[i + 1] = old",
    "reading back": "b[i : i + 2] = row; out = b[ol.concat([at, at * 0 + i + 1])]",
    "reading back a put": "b[at] = row * ol.arange(4)[:, None]; out = b[at.flip(0)] + b[3:7]",
    "reading before": "out = b[i] + 0; b[i] = row",
}


def function_of(statements):
    names = {"ol": ol}
    exec(f"def write(b, i, at, mask, row):\n    out = row\n    {statements}\n    return out", names)
    return names["write"]


def arguments(rows, i):
    rng = np.random.default_rng(i)
    mask = np.isin(np.arange(rows), [0, i, rows - 1])
    b, row = (rng.integers(1, 99, shape).astype("float32") for shape in ((rows, WIDTH), WIDTH))
    return ol.asarray(b), i, ol.tensor([i, 5, -1, 5]), ol.asarray(mask), ol.asarray(row)


@pytest.mark.parametrize("name", WRITES)
def test_a_small_write_gives_the_eager_result_without_a_copy(name):
    write = function_of(WRITES[name])
    compiled = ol.compile(write)
    for rows, i in (ROWS, 7), (ROWS + 9, 300), (60, 2), (2 * ROWS, 4):
        ours, theirs = arguments(rows, i), arguments(rows, i)
        assert compiled(*ours).tolist() == write(*theirs).tolist()
        np.testing.assert_array_equal(ours[0].numpy(), theirs[0].numpy())
        if rows >= ROWS:
            assert peak_bytes(compiled, *ours) < rows * WIDTH * 4 / 2


def test_a_read_skips_the_writes_to_other_rows():
    def write(b, row):
        for i in [*range(20, 320), 4, 7, 7, 21]:
            b[i] += row * i
        return b[4:12:3] + 0

    ours, theirs = (ol.ones((ROWS, WIDTH)) for _ in range(2))
    assert (
        ol.compile(write)(ours, ol.ones(WIDTH)).tolist() == write(theirs, ol.ones(WIDTH)).tolist()
    )
    np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


PLACES = ["[i]", "[-1]", "[i:i+2]", "[i:i]", "[1::3]", "[::-2]", "[at]", "[at[1]]", "[at[:0]]"]
PLACES += ["[mask]", "[:,2]", "[i,1:3]", "[at,1]", "[:,at%4]", "[2:][at]", "[:,None][i]", ".T[1]"]
PLACES += [".T[:,at]", ".view(-1)[at]", ".view(-1,2)[i]", "[:6,:2].T[0]"]


def test_random_writes_and_reads_on_small_inputs(monkeypatch):
    monkeypatch.setattr(patches, "_LARGE", 0)
    monkeypatch.setattr(patches, "_SMALL_SHARE", 0)
    rng = random.Random(0)
    for _ in range(25):
        statements = [
            rng.choice([f"b{a} = b{c}.sum() + 1", f"b{a} += 2", f"b{a} = 7", f"b{a} = b{a} * 2"])
            for a, c in zip(rng.choices(PLACES, k=3), rng.choices(PLACES, k=3))
        ]
        write = function_of("; ".join([*statements, f"out = b{rng.choice(PLACES)} * 1"]))
        compiled = ol.compile(write)
        for rows, i in (9, 2), (12, 6), (10, 0):
            ours, theirs = arguments(rows, i), arguments(rows, i)
            assert compiled(*ours).tolist() == write(*theirs).tolist(), statements
            assert ours[0].tolist() == theirs[0].tolist(), statements
        assert "write in place" in compiled.explain(*ours), statements


def test_a_buffer_that_was_small_when_traced():
    compiled = ol.compile(function_of(WRITES["indices"]), dynamic={"b": 0, "mask": 0})
    compiled(*arguments(8, 1))
    large = arguments(5 * ROWS, 1)
    compiled(*large)
    assert peak_bytes(compiled, *large) < ROWS * WIDTH
    assert large[0][5].tolist() == (5 * large[-1]).tolist() and compiled.stats().compiles == 1


@pytest.mark.parametrize("name", ["masked rows", "adding to masked rows"])
def test_a_mask_that_turns_out_to_be_dense(name):
    write = function_of(WRITES[name])
    ours, theirs = arguments(ROWS, 1), arguments(ROWS, 1)
    for function, (b, i, at, mask, row) in (ol.compile(write), ours), (write, theirs):
        function(b, i, at, ~mask, row)
    np.testing.assert_array_equal(ours[0].numpy(), theirs[0].numpy())


def test_a_reshape_that_copies_is_not_written_through():
    write = function_of("t = b[:64, :8].reshape(-1); t[i] = 0; b[:64, :8] = t.reshape(64, 8)")
    ours, theirs = arguments(ROWS, 9), arguments(ROWS, 9)
    ol.compile(write)(*ours), write(*theirs)
    assert ours[0][1, 1].item() == 0
    np.testing.assert_array_equal(ours[0].numpy(), theirs[0].numpy())


@pytest.mark.parametrize("last", ["b[at] = row", "b[:9][at] = 1", "out = b[at]", "b[at, at] += 1"])
def test_a_failing_call_writes_nothing(last):
    write = ol.compile(function_of(f"b[i] = 0; row += 1; {last}"))
    b, i, _, mask, row = arguments(ROWS, 3)
    before = b.clone(), row.clone()
    with pytest.raises(IndexError, match=f"index {-ROWS - 1} is out of range"):
        write(b, i, ol.tensor([1, -ROWS - 1]), mask, row)
    assert ol.all(b == before[0]) and ol.all(row == before[1])


def test_a_written_buffer_that_is_also_read_whole_and_differentiated():
    def step(b, w):
        b[3] = 2.0
        return (b * w).sum()

    b, w = ol.ones((ROWS, WIDTH)), ol.ones(WIDTH, requires_grad=True)
    ol.compile(step)(b, w).backward()
    assert b[3].tolist() == [2] * WIDTH and w.grad.tolist() == [ROWS + 1] * WIDTH


def test_slices_are_written_in_place_on_every_device(device, monkeypatch):
    monkeypatch.setattr(patches, "_LARGE_ON_A_GPU", 1 << 16)
    write = function_of("b[i] += row; b.T[1:5:2, 9] = 3; out = b[at]")
    compiled = ol.compile(write)
    for position in 1, 9, 4:
        ours, theirs = (
            [x.to(device) if isinstance(x, ol.Tensor) else x for x in arguments(ROWS, position)]
            for _ in range(2)
        )
        assert compiled(*ours).tolist() == write(*theirs).tolist()
        assert ol.all(ours[0] == theirs[0])
    assert "write in place" in compiled.explain(*ours)
    ours[2][0] = ROWS
    with pytest.raises(IndexError, match=f"index {ROWS} is out of range"):
        compiled(*ours)
    assert ol.all(ours[0] == theirs[0])
