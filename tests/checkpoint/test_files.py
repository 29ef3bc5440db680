import io
import random
import zlib
from collections import Counter, OrderedDict, namedtuple
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import oarlock as ol
from tests.checkpoint.states import DTYPES, assert_same, version_1
from tests.stories import assert_alike

FIXTURE = Path(__file__).with_name("version_1.safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def reloaded(state, path):
    ol.save(state, path)
    return ol.load(path)


def parts_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.get_tensors(), file.metadata()


def test_version_1_loads():
    assert_same(ol.load(FIXTURE), version_1())


def test_version_1_is_what_is_written(path):
    ol.save(version_1(), path)
    (arrays, metadata), (kept_arrays, kept_metadata) = parts_of(path), parts_of(FIXTURE)
    assert metadata == kept_metadata
    assert_same(sorted(arrays.items()), sorted(kept_arrays.items()))


@pytest.mark.parametrize("name", DTYPES)
def test_every_bit_and_layout(path, name):
    dtype = getattr(ol, name)
    bits = np.random.default_rng(0).integers(2 if name == "bool" else 256, size=24 * dtype.itemsize)
    x = ol.from_numpy(bits.astype(np.uint8).view(dtype).reshape(4, 6))
    state = [x, x, x.T, x[::-1, 1::2], x[0].expand(3, 6), x[1, 2], x[:0], x[:, :0], x[:1, ::6]]
    assert_same(reloaded(state, path), state)
    assert_same(reloaded(x, path), x)


def test_loaded_tensors_own_their_memory(path):
    x = ol.zeros(2)
    first, second = reloaded([x, x], path)
    first += 1
    assert [y.sum().item() for y in (first, second, x, ol.load(path)[0])] == [2, 0, 0, 0]


@pytest.mark.parametrize(
    "state",
    [
        None,
        {},
        pytest.param(-(10**5000), id="huge"),
        {"a.b": ol.zeros(1), "a": {"b": ol.ones(1)}, "a.b#2": ol.ones(2), "\ud800": ol.ones(3)},
        {"": ol.ones(1), 2**70: [np.True_, np.float64(0.1), np.complex128(1j)]},
        random.Random(0).getstate(),
        np.random.RandomState(0).get_state(),
        np.random.default_rng(0).bit_generator.state,
    ],
    ids=lambda state: type(state).__name__,
)
def test_round_trip(path, state):
    assert_same(reloaded(state, path), state)


def test_subclasses_come_back_as_their_bases(path):
    pair = namedtuple("Pair", "a b")
    state = OrderedDict(b=Counter("xx"), a=pair(ol.nn.Parameter(ol.ones(1)), np.ones(1, ">i2")))
    plain = {"b": {"x": 2}, "a": (ol.ones(1, requires_grad=True), np.ones(1, np.int16))}
    assert_same(reloaded(state, path), plain)


def test_the_limit_on_nesting(path):
    state = ol.ones(1)
    for _ in range(64):
        state = {"a": state}
    assert_same(reloaded(state, path), state)
    cycle = []
    cycle += [cycle, cycle]
    for too_deep in ([state], cycle):
        with pytest.raises(ValueError, match="more than 64 deep, or contains itself"):
            ol.save(too_deep, path)


def test_a_header_that_could_not_be_read_is_not_written(path):
    with pytest.raises(ValueError, match="header too large"):
        ol.save("x" * 10**8, path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"a": [0, {1}]}, r"the set at obj\['a'\]\[1\]"),
        ({"model": ol.nn.Linear(1, 1)}, r"Linear at obj\['model'\]; save its state_dict"),
        ({(1, 2): 0}, r"the key \(1, 2\)"),
        (np.array(["a"]), "array of <U1"),
        (np.ma.array([1], mask=[True]), "MaskedArray"),
    ],
)
def test_what_cannot_be_stored_is_named(path, state, message):
    with pytest.raises(TypeError, match=message):
        ol.save(state, path)
    assert not path.exists()


def test_misuse(path):
    with pytest.raises(TypeError, match="must be a path"):
        ol.save(1, io.BytesIO())
    with pytest.raises(FileNotFoundError):
        ol.load(path)
    for call in (lambda: ol.save(1, path), lambda: ol.load(FIXTURE)):
        with pytest.raises(RuntimeError, match="call it outside"):
            ol.compile(call)()


def test_no_damage_gives_other_values(path):
    state = {"x": ol.tensor([1.0, 2.0]), "n": [5, ol.tensor(3, dtype=ol.int32)]}
    ol.save(state, path)
    whole = path.read_bytes()
    harmless = range(start := whole.index(b'"format":"pt"'), start + 13)
    cut = [whole[:i] for i in range(len(whole))]
    flipped = [
        whole[:i] + bytes([byte ^ 1 << i % 7]) + whole[i + 1 :]
        for i, byte in enumerate(whole)
        if i not in harmless
    ]
    for content in [*cut, *flipped, whole + b"\0"]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"state.safetensors (is damaged|has format version)"):
            ol.load(path)


def with_state(text):
    return {"oarlock:state": text, "oarlock:crc32": str(zlib.crc32(text.encode()))}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"oarlock:version": "2"}, "format version 2, but this Oarlock reads up to version 1"),
        ({"oarlock:version": "one"}, "no valid format version"),
        (with_state('{"pickle":"cos"}'), "unknown value"),
        (with_state('{"dict":[[[],1]]}'), "is damaged"),
        (with_state("[" * 100_000), "nested too deeply"),
        (with_state("null"), "no place for the tensor"),
        (with_state('{"array":{"name":"y"}}'), "'y' is missing"),
    ],
)
def test_a_newer_or_malformed_file(path, changes, message):
    arrays, metadata = parts_of(FIXTURE)
    safetensors.numpy.save_file(arrays, path, metadata | changes)
    with pytest.raises(ValueError, match=message):
        ol.load(path)


def test_files_of_pytorch_that_cannot_be_read(path):
    for is_zip in (True, False):
        torch.save({"x": torch.ones(1)}, path, _use_new_zipfile_serialization=is_zip)
        with pytest.raises(ValueError, match=r"a pickle from torch\.save"):
            ol.load(path)
    safetensors.torch.save_file({"x": torch.ones(1).to(torch.float8_e5m2)}, path)
    with pytest.raises(ValueError, match=r"'x' in .* has the unsupported dtype F8_E5M2"):
        ol.load(path)


def tied_model(xp):
    model = xp.nn.Sequential(xp.nn.Linear(3, 3), xp.nn.Tanh(), xp.nn.Linear(3, 3))
    model[2].weight = model[0].weight
    return model


def test_weights_move_by_name(path):
    ours, theirs = tied_model(ol), tied_model(torch)
    safetensors.torch.save_model(theirs, path)  # it keeps one name of a tied weight
    keys = ours.load_state_dict(ol.load(path, "cpu", weights_only=True), strict=False)
    assert keys == (["2.weight"], [])
    assert_alike(ours(ol.eye(3)), theirs(torch.eye(3)))

    ours = tied_model(ol)
    ol.save(ours.state_dict(), path)
    theirs.load_state_dict(safetensors.torch.load_file(path))
    assert_alike(ours(ol.eye(3)), theirs(torch.eye(3)))


def test_dtypes_move(path):
    names = [name for name in DTYPES if name != "complex128"]
    theirs = {name: torch.arange(3).to(getattr(torch, name)) for name in names}
    safetensors.torch.save_file(theirs, path)
    ours = ol.load(path)
    assert_same(ours, {name: version_1()["dtypes"][name] for name in sorted(names)})
    ol.save(ours, path)
    torch.testing.assert_close(safetensors.torch.load_file(path), theirs, rtol=0, atol=0)
