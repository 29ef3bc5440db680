"""Loads `runtime.ll`, and keeps the one pool of threads that run it."""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from string import Template
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.cpu import host, image, jit
from oarlock.kernels.cpu.machine import GRAIN, SHORT_CHUNK

_POOL_WORDS, _SIZE_WORD, _MUTEX_WORD, _SIGNAL_WORD = 56, 18, 24, 40  # see %Pool
_QUEUE_WORDS, _LINE_BYTES = 16, 64


def source(target: host.Target) -> str:
    pause = "void @llvm.x86.sse2.pause()" if target.is_x86 else "void @llvm.aarch64.hint(i32 1)"
    return Template(resources.files(__package__).joinpath("runtime.ll").read_text()).substitute(
        PAUSE=pause,
        PAUSE_DECLARATION=pause.replace("i32 1", "i32"),
        TUPLE_ITEMS=tuple.__basicsize__,
        OBJECT_BYTES=object.__basicsize__,
        MONOTONIC_CLOCK=time.CLOCK_MONOTONIC,
        GRAIN=GRAIN,
        SHORT_CHUNK=SHORT_CHUNK,
        BAD_INDEX=image.BAD_INDEX,
        OVERFLOW=image.OVERFLOW,
        ZERO_DIVISION=image.ZERO_DIVISION,
    )


class _Entries(NamedTuple):
    run: Callable[..., int]
    run_tuple: Callable[[Any, Any, int], int]
    serve: int


@cache
def _entries() -> _Entries:
    library = jit.load(source(host.target()), "oarlock_run", "run_tuple", "serve")
    library.pin()  # the pool's threads never leave it
    run, run_tuple, serve = library.addresses
    status, pointer, piece = ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64
    return _Entries(
        ctypes.CFUNCTYPE(status, *[pointer] * 6, piece)(run),
        ctypes.CFUNCTYPE(status, ctypes.py_object, pointer, piece)(run_tuple),
        serve,
    )


def evaluate(table: Any, sizes: Sequence[int]) -> tuple[int, Any]:
    """The status and the values of a table's size program."""
    given, values = np.array(sizes, np.int64), np.empty(table[0], np.int64)
    addresses = table.ctypes.data, None, given.ctypes.data, values.ctypes.data
    return _entries().run(*addresses, None, None, 0), values


def run_alone(job: tuple[Any, ...], piece: int) -> int:
    """Run a piece of a job on this thread. Nonzero if an index was out of range."""
    return _entries().run_tuple(job, None, piece)


def run_shared(job: tuple[Any, ...], piece: int) -> int:
    """The same on all threads. Callers take turns, so that each gets the same bits as alone."""
    with _turn:
        return _entries().run_tuple(job, _pool(), piece)


def nanoseconds() -> int:
    """By the clock of the log of times."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


def _empty_pool(size: int) -> int:
    """Its memory is never freed."""
    libc, room = ctypes.CDLL(None), 8 * (_POOL_WORDS + size * _QUEUE_WORDS) + _LINE_BYTES
    libc.calloc.restype = ctypes.c_void_p
    pool: int = libc.calloc(ctypes.c_size_t(room), ctypes.c_size_t(1))
    pool += -pool % _LINE_BYTES
    ctypes.c_int64.from_address(pool + 8 * _SIZE_WORD).value = size
    libc.pthread_mutex_init(ctypes.c_void_p(pool + 8 * _MUTEX_WORD), None)
    libc.pthread_cond_init(ctypes.c_void_p(pool + 8 * _SIGNAL_WORD), None)
    return pool


@cache
def _pool() -> int:
    """Starts the threads, which never enter Python."""
    libc, size = ctypes.CDLL(None), host.machine().threads
    pool = _empty_pool(size)
    start = ctypes.c_void_p(_entries().serve), ctypes.c_void_p(pool)
    for _ in range(size - 1):
        if error := libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, *start):
            raise OSError(error, f"cannot start {size} threads; lower OARLOCK_NUM_THREADS")
    return pool


def _forget_threads() -> None:
    global _turn
    _turn = threading.Lock()
    _pool.cache_clear()


_turn = threading.Lock()
os.register_at_fork(after_in_child=_forget_threads)
