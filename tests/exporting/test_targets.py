"""Libraries for other processors, run under qemu-user."""

import platform

import numpy as np
import pytest

import oarlock as ol
from oarlock.ir.origin import TraceError
from tests.exporting import programs
from tests.exporting.networks import DYNAMIC, Network, assert_close, graph

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates from x86-64")

CROSS = "aarch64-linux-gnu-gcc"
SIZES = [(0, 0), (1, 1), (7, 23), (300, 3000)]


def on_aarch64(function, calls, dynamic, folder, threads):
    emulator = programs.program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"
    programs.program(CROSS)
    ol.export(function, calls[-1], folder, dynamic=dynamic, target="aarch64", threads=threads)
    return programs.run(programs.build(folder, CROSS), calls, threads, emulator=emulator)


def eagerly(inputs):
    return Network()(*map(ol.asarray, inputs)).values()


def test_a_force_field_on_neon(tmp_path):
    calls = [graph(*sizes) for sizes in SIZES]
    for inputs, found in zip(calls, on_aarch64(Network(), calls, DYNAMIC, tmp_path / "arm", 3)):
        assert_close(found, eagerly(inputs))


def test_functions_dtypes_and_large_products_on_neon(tmp_path):
    random = np.random.default_rng(0)
    weight = ol.asarray(random.standard_normal((700, 413)))
    names = ("exp", "expm1", "log1p", "sin", "cos", "tanh", "sigmoid", "erf", "sqrt", "atan")

    def function(x):
        made = []
        for y in (x, ol.astype(x, ol.float32)):
            w = ol.astype(weight, y.dtype)
            made += [ol.stack([getattr(ol, name)(y) for name in names]), y @ w, y[:, :413] @ w.T]
            made += [y.T @ y, ol.softmax(y, axis=1), ol.cumsum(y, 1), ol.argmax(y, axis=1)]
        made += [ol.sort(x)[x > 0.9], ol.scan(lambda c, y: (c * y + 1, c), x[0], x)[1]]
        whole = ol.astype(x * 100, ol.int32)
        return *made, whole // 7, ol.astype(x, ol.float16), ol.astype(x, ol.bfloat16), x > 0.5

    calls = [(random.random((n, 700), np.float32).astype(float),) for n in (1, 9)]
    for (x,), found in zip(calls, on_aarch64(function, calls, {"x": 0}, tmp_path / "arm", 1)):
        for pair in zip(found, function(ol.asarray(x)), strict=True):
            assert_close(*zip(pair), {"float32": 2e-6, "float64": 1e-14}.get(str(pair[0].dtype), 0))


def test_lapack_is_refused_for_another_architecture(tmp_path):
    programs.program(CROSS)
    with pytest.raises(TraceError, match=r"cannot export det .*it needs LAPACK"):
        ol.export(ol.linalg.det, (ol.eye(40),), tmp_path, target="aarch64")


@pytest.mark.parametrize(
    ("target", "able", "unable"),
    [("avx512", None, "Haswell"), ("avx2", "Haswell", "Nehalem"), ("sse4", "Nehalem", "core2duo")],
)
def test_a_processor_that_lacks_the_instructions_is_an_error(tmp_path, target, able, unable):
    emulator, inputs = programs.program("qemu-x86_64"), graph(7, 23)
    driver = programs.build(ol.export(Network(), inputs, tmp_path / "x", target=target, threads=1))
    with pytest.raises(RuntimeError, match=f"(?s)status 1.*for the target {target}, whose instr"):
        programs.run(driver, [inputs], emulator=(emulator, "-cpu", unable))
    if able:
        (found,) = programs.run(driver, [inputs], emulator=(emulator, "-cpu", able))
        assert_close(found, eagerly(inputs))
