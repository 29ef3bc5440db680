import gc
import mmap
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import oarlock as ol
from oarlock.backends.cpu import jit

UNRESOLVED = """
declare void @absent_from_this_process()
define void @kernel() {
  call void @absent_from_this_process()
  ret void
}
"""


def test_a_link_that_failed_can_be_tried_again():
    for _ in range(2):
        with pytest.raises(RuntimeError, match="Failed to materialize"):
            jit.load(UNRESOLVED, "kernel")


def executable_pages():
    gc.collect()
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = (x[0].split("-") for x in map(str.split, lines) if x[1] == "r-xp" and len(x) == 5)
    return sum(int(end, 16) - int(start, 16) for start, end in spans) // mmap.PAGESIZE


def scaled_by(factor):
    """A program with a kernel of its own, which has been called."""
    function = ol.compile(lambda x: ol.tanh(x) * factor + factor)
    assert function(ol.zeros(3)).tolist() == [factor] * 3
    return function


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_dropped_program_unmaps_its_code():
    scaled_by(1.5)
    before = executable_pages()
    functions = [scaled_by(i + 2.5) for i in range(20)]
    assert executable_pages() >= before + 20
    del functions
    assert executable_pages() <= before


def test_a_shared_kernel_outlives_one_of_its_programs_and_its_linker(monkeypatch):
    monkeypatch.setattr(jit, "_LINKS_PER_LINKER", 1)
    first, second = scaled_by(7.25), scaled_by(7.25)
    del first
    scaled_by(8.25)
    gc.collect()
    assert second(ol.zeros(3)).tolist() == [7.25] * 3


def test_dropping_never_waits_for_a_thread_that_compiles():
    function = scaled_by(9.25)
    holds, may_end = threading.Event(), threading.Event()

    def compile_slowly():
        with jit._lock:
            holds.set()
            return may_end.wait(20)

    with ThreadPoolExecutor(1) as pool:
        ended_when_told = pool.submit(compile_slowly)
        holds.wait()
        del function
        gc.collect()
        may_end.set()
    assert ended_when_told.result() and jit._dropped
    kept = scaled_by(10.25)
    assert not jit._dropped and kept(ol.zeros(3)).tolist() == [10.25] * 3


def test_threads_and_children_build_and_drop_programs():
    def churn(first):
        for i in range(12):
            scaled_by(first + i % 3)
            gc.collect(1)

    inherited = [scaled_by(11.25)]

    def in_child():
        assert inherited.pop()(ol.zeros(3)).tolist() == [11.25] * 3
        gc.collect()
        churn(20.5)

    child = multiprocessing.get_context("fork").Process(target=in_child)
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(churn, [20.5, 21.5, 22.5])
        child.start()
        list(results)
    child.join(60)
    assert child.exitcode == 0
    assert inherited[0](ol.zeros(3)).tolist() == [11.25] * 3
