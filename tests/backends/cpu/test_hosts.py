"""Code for processors other than this one, and how the count of threads is found."""

import ctypes
import os
import re
import subprocess
import sys
import threading
import time

import llvmlite.binding as llvm
import numpy as np
import pytest

import oarlock as ol
from oarlock.backends.cpu import blas, emission, host, jit, runtime
from oarlock.kernels.cpu.building import ThreadedBuilder
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.cpu.plan import make_plan
from oarlock.kernels.ir.loops import Matmul
from oarlock.kernels.lowering.rules import lower
from tests.graphs import graph_of, normal

X86 = "x86_64-unknown-linux-gnu"
MULTIPLY_ADDS = {
    host.Target(X86, "skylake-avx512", "+avx2,+fma,+avx512f"): r"vfmadd\d+ps\s.*%zmm",
    host.Target(X86, "haswell", "+avx2,+fma"): r"vfmadd\d+ps\s.*%ymm",
    host.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"): r"fmla\s+v\d+\.4s",
    host.Target("arm64-apple-darwin", "apple-m1", "+neon"): r"fmla\.4s\s+v\d+",
}


def assembly(text, target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return jit.target_machine(target).emit_assembly(jit.parsed(text, target))


@pytest.mark.parametrize("target", MULTIPLY_ADDS, ids=lambda target: target.cpu)
def test_products_and_functions_use_the_hosts_vectors(target):
    def function(x, w, index):
        y = ol.tanh(x[index] @ w)
        return ol.index_add(x, 0, index, ol.sin(y)), y.T @ y

    machine = Machine(2, target.vector_bytes, target.vector_registers, 1 << 20)
    graph = graph_of(function, *normal((900, 64), (64, 64), dtype="float32"), np.zeros(5000, int))
    calls = [
        call
        for stage in make_plan(lower(graph, ThreadedBuilder(graph, machine)), machine).regions
        for call in stage.calls
    ]
    heavy = 0
    for call in calls:
        code = assembly(emission.source(call.kernel, machine), target)
        if any(isinstance(op, Matmul) or getattr(op, "function", "") == "tanh" for op in call.ops):
            heavy += 1
            assert re.search(MULTIPLY_ADDS[target], code)
    assert heavy == 3
    assert "pthread_cond_wait" in assembly(runtime.source(target), target)
    assert "sched_yield" in assembly(blas.source(), target)


def test_the_instruction_set_can_be_held_to_avx2(monkeypatch):
    monkeypatch.setenv("OARLOCK_MAX_ISA", "AVX2")
    held = host._own_target.__wrapped__()
    assert held.vector_bytes == min(host.target().vector_bytes, 32)
    text = (
        "define <16 x float> @f(ptr %x) {\n%y = load <16 x float>, ptr %x\nret <16 x float> %y\n}"
    )
    assert "zmm" not in assembly(text, held)
    monkeypatch.setenv("OARLOCK_MAX_ISA", "sse")
    with pytest.raises(ValueError, match="OARLOCK_MAX_ISA"):
        host._own_target.__wrapped__()


NARROWER = """
from oarlock.backends.cpu import host
own = host.target()
kept = [f for f in own.features.split(",") if f[1:] in {features}]
host.target = lambda: host.Target(own.triple, "generic", ",".join(kept))
from tests.compiler import test_random_programs as tests
for seed in (1, 2, 5):
    tests.check_against_pytorch(seed)
"""


@pytest.mark.parametrize(
    ("features", "threads"), [(("avx2", "fma", "f16c", "neon"), "3"), (("sse2", "neon"), "1")]
)
def test_narrower_vectors_and_other_thread_counts_give_the_same_results(features, threads):
    command = [sys.executable, "-c", NARROWER.format(features=features)]
    subprocess.run(command, env=os.environ | {"OARLOCK_NUM_THREADS": threads}, check=True)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 2.5),
        ({"cpu.max": "max 100000\n"}, np.inf),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({}, np.inf),
    ],
)
def test_a_containers_quota_is_read(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert host._quota(tmp_path) == cores


def test_threads_follow_affinity_quota_and_local_ranks(monkeypatch):
    monkeypatch.delenv("OARLOCK_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    monkeypatch.setattr(host, "_quota", lambda: np.inf)
    assert host.threads() == 32
    monkeypatch.setattr(host, "_quota", lambda: 24)
    assert host.threads() == 24
    monkeypatch.setenv("MPI_LOCALNRANKS", "4")
    assert host.threads() == 6


def cores(first, count):
    return set(range(first, first + count))


@pytest.mark.parametrize(
    ("own", "others", "threads"),
    [
        (cores(0, 16), [cores(0, 16)] * 3, 4),  # a scheduler gave the job a part of the node
        (cores(0, 16), [cores(first, 16) for first in (16, 32, 48)], 16),  # each rank is bound
        (cores(0, 4), [cores(first, 4) for first in (4, 8, 12)], 4),  # bound, within a part
        (cores(0, 32), [cores(0, 32), cores(32, 32), cores(32, 32)], 16),  # bound to sockets
        (cores(0, 2), [cores(0, 2)] * 3, 1),
        (cores(0, 16), [], 4),  # the others are out of sight
    ],
)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_ranks_divide_the_cores_that_they_share(monkeypatch, own, others, threads, is_wrapped):
    launcher, script, first = range(os.getpid() + 1, os.getpid() + 4)
    affinities = dict(enumerate(others, first)) | {0: own}
    parents = {x: launcher for x in [*affinities, *[script] * is_wrapped] if x}
    parents[os.getpid()] = script if is_wrapped else launcher
    monkeypatch.delenv("OARLOCK_NUM_THREADS", raising=False)
    monkeypatch.setenv("MPI_LOCALNRANKS", "4")
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", affinities.get, raising=False)
    monkeypatch.setattr(host, "_parents", lambda: parents)
    monkeypatch.setattr(host, "_quota", lambda: np.inf)
    assert host.threads() == threads


def test_no_more_threads_are_in_openblas_than_it_serves():
    most, symbols = blas.most_callers(), blas._symbols()
    gemm = ctypes.CFUNCTYPE(None, *[ctypes.c_int] * 6, ctypes.c_float, *[ctypes.c_void_p] * 7)
    entered, may_leave = [], threading.Event()
    stand_in = gemm(lambda *_: (entered.append(1), may_leave.wait(60)))
    routine = ctypes.c_void_p.from_address(symbols["sgemm_itself"])
    real, routine.value = routine.value, ctypes.cast(stand_in, ctypes.c_void_p).value
    call = gemm(blas.address("sgemm"))
    callers = [threading.Thread(target=call, args=[0] * 14) for _ in range(most + 3)]
    try:
        for thread in callers:
            thread.start()
        for _ in range(3000):
            if len(entered) >= most:
                break
            time.sleep(0.01)
        time.sleep(0.1)
        assert len(entered) == most
    finally:
        may_leave.set()
        for thread in callers:
            thread.join()
        routine.value = real
    assert len(entered) == most + 3


MANY_THREADS = """
import numpy as np, oarlock as ol
a, b = (np.random.default_rng(0).normal(size=shape) for shape in [(3200, 500), (500, 600)])
product = ol.compile(lambda a, b: a @ b)
assert "BLAS" in product.explain(ol.tensor(a), ol.tensor(b))
np.testing.assert_allclose(product(ol.tensor(a), ol.tensor(b)).numpy(), a @ b, atol=1e-10)
"""


def test_a_large_product_is_right_on_more_threads_than_openblas_serves():
    settings = os.environ | {"OARLOCK_NUM_THREADS": str(3 * blas.most_callers())}
    done = subprocess.run([sys.executable, "-c", MANY_THREADS], env=settings, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
