"""The C interface, from a C program and through `Library`."""

import ctypes
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.numpy

import oarlock as ol
from oarlock.exporting.library import Library
from tests.exporting import programs
from tests.exporting.networks import DYNAMIC, Network, assert_close, graph

SIZES = [
    (0, 0),
    (1, 0),
    (1, 1),
    (2, 1),
    (5, 0),
    (7, 23),
    (300, 9000),
    (20_000, 100),
    (9000, 90_000),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    programs.program("cc")
    made = tmp_path_factory.mktemp("export") / "made"
    ol.export(Network(), graph(10, 40), made, dynamic=DYNAMIC, threads=4)
    return made.rename(made.with_name("moved"))


@pytest.fixture(scope="module")
def driver(folder):
    return programs.build(folder)


@pytest.fixture(scope="module")
def expected():
    compiled = ol.compile(Network(), dynamic=DYNAMIC)
    return [list(compiled(*graph(*sizes)).values()) for sizes in SIZES]


@pytest.mark.parametrize("threads", [1, 2, 4, 7])
def test_a_c_program_gets_the_results_of_compile(driver, expected, threads):
    found = programs.run(driver, [graph(*sizes) for sizes in SIZES], threads)
    for pair in zip(found, expected):
        assert_close(*pair)


def test_ten_thousand_calls_leak_nothing(driver):
    positions, edges = graph(7, 23)
    found = programs.run(driver, [(positions, edges), (positions, edges + 7)], repeats=10_000)
    assert isinstance(found[0], list) and found[1][0] == 3


def test_the_library_needs_only_libc(folder):
    listing = subprocess.check_output([programs.program("readelf"), "-d", folder / "libmodel.so"])
    needed = set(re.findall(r"NEEDED.*\[(\w+)", listing.decode()))
    assert "libc" in needed and needed <= {"libc", "libm", "libpthread", "libdl", "ld"}
    assert sorted(x.name for x in folder.iterdir()) == [
        "libmodel.so",
        "model.json",
        "oarlock.h",
        "weights.safetensors",
    ]


def test_the_folder_describes_the_model(folder):
    described = json.loads((folder / "model.json").read_text())
    assert described["oarlock_format"] == Library(folder).functions.oarlock_format() == 1
    assert described["inputs"] == [
        {"name": "positions", "dtype": "float32", "shape": ["positions.shape[0]", 3]},
        {"name": "edges", "dtype": "int64", "shape": ["edges.shape[0]", 2]},
    ]
    assert described["outputs"] == [
        {"name": "energy", "dtype": "float32", "shape": []},
        {"name": "forces", "dtype": "float32", "shape": ["positions.shape[0]", 3]},
    ]
    weights = safetensors.numpy.load_file(folder / "weights.safetensors")
    assert weights.keys() == Network().state_dict().keys()
    assert_close([weights["mix.weight"]], [Network().mix.weight], 0)


def test_bad_inputs_are_errors_with_messages(driver):
    positions, edges = graph(7, 23)
    calls = {
        (1, "positions must be float32, not float64"): (positions.astype(float), edges),
        (1, "edges must have rank 2, not 1"): (positions, edges[0]),
        (1, r"positions.shape\[1\] must be 3, not 2"): (positions[:, :2], edges),
        (3, "index 7 is out of range for an axis of size 7, at .*networks.py"): (
            positions,
            edges * 0 + 7,
        ),
        (3, "an axis of size 0 has no index"): (positions[:0], edges),
    }
    *failed, last = programs.run(driver, [*calls.values(), (positions, edges)], threads=2)
    for (status, pattern), found in zip(calls, failed):
        assert found[0] == status and re.search(pattern, found[1]), found
    assert_close(last, Network()(ol.asarray(positions), ol.asarray(edges)).values())


def test_null_pointers_and_wrong_counts_are_errors(folder):
    library = Library(folder)
    functions, context = library.functions, library.context
    room = ctypes.create_string_buffer(1000)
    assert functions.oarlock_create(None, None) == 1
    assert functions.oarlock_call(None, room, 2, room, 2) == 1
    assert functions.oarlock_call(context, None, 2, room, 2) == 1
    assert functions.oarlock_call(context, room, 2, room, 1) == 1
    assert functions.oarlock_call(context, room, 2, room, 2) == 1
    assert functions.oarlock_set_threads(context, 0) == 1
    functions.oarlock_destroy(None)


@pytest.mark.parametrize("damage", ["flip", "cut", "grow", "remove"])
def test_other_weights_are_refused(folder, tmp_path, damage):
    weights = shutil.copytree(folder, tmp_path / "copy") / "weights.safetensors"
    data = weights.read_bytes()
    changed = {"flip": data[:-1] + bytes([data[-1] ^ 1]), "cut": data[:-8], "grow": data + b"\0"}
    weights.write_bytes(changed[damage]) if damage in changed else weights.unlink()
    with pytest.raises(OSError, match=r"weights\.safetensors"):
        Library(weights.parent)


def test_a_later_format_is_refused(folder, tmp_path):
    (shutil.copytree(folder, tmp_path / "copy") / "model.json").write_text('{"oarlock_format": 2}')
    with pytest.raises(ValueError, match="upgrade Oarlock"):
        Library(tmp_path / "copy")


def test_threads_stop_with_their_context_and_start_again_after_a_fork(folder):
    inputs, before = graph(300, 9000), set(os.listdir("/proc/self/task"))
    library = Library(folder, threads=3)
    forces = library(*inputs)["forces"]
    assert len(set(os.listdir("/proc/self/task")) - before) == 2
    if (child := os.fork()) == 0:
        is_same = np.array_equal(library(*inputs)["forces"], forces)
        del library
        os._exit(not is_same)
    assert os.waitpid(child, 0)[1] == 0
    started = set(os.listdir("/proc/self/task")) - before
    del library
    # A thread that has been joined may be listed for a moment longer.
    assert any(started.isdisjoint(os.listdir("/proc/self/task")) for _ in range(100_000))
