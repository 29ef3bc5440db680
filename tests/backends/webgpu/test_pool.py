"""The pool, with buffers that only record what is done to them."""

import gc
from concurrent.futures import ThreadPoolExecutor

from oarlock.backends.webgpu.pool import Pool, size_class


class Buffer:
    def __init__(self, size):
        self.size, self.is_destroyed = size, False

    def destroy(self):
        self.is_destroyed = True

    __del__ = destroy


def test_a_size_class_holds_the_size_with_little_to_spare():
    for size in [*range(0, 5000, 4), *(2**n + k for n in range(12, 33) for k in (-4, 0, 4))]:
        assert size <= size_class(size) <= max(size + 256, size * 1.25)
        assert size_class(size) % 256 == 0
    assert len({size_class(size) for size in range(2**20 + 4, 2**21, 1024)}) == 4


def test_a_buffer_is_reused_only_once_its_block_is_collected():
    pool = Pool(Buffer, 1 << 20)
    block = pool.take(5000)
    first = block.buffer
    assert pool.take(5000).buffer is not first
    del block
    assert pool.take(9000).buffer is not first
    assert pool.take(4900).buffer is first


def test_a_buffer_outlives_a_block_that_is_collected_in_a_cycle():
    pool = Pool(Buffer, 1 << 20)
    cycle = [pool.take(256)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert pool.idle() == 256 and not pool.take(256).buffer.is_destroyed


def test_no_class_exceeds_the_limit():
    assert Pool(Buffer, 5008).take(5000).buffer.size == 5008


def test_trimming_frees_what_has_been_idle_longest():
    pool = Pool(Buffer, 1 << 20)
    blocks = [pool.take(size) for size in (1024, 2048, 1024, 1024)]
    buffers = [block.buffer for block in blocks]
    for _ in range(3):
        del blocks[0]
    assert pool.idle() == 4096
    pool.trim(2000)
    assert [buffer.is_destroyed for buffer in buffers] == [True, True, False, False]
    assert pool.take(1024).buffer is buffers[2]


def test_blocks_may_be_collected_on_other_threads():
    made = []
    pool = Pool(lambda size: made.append(Buffer(size)) or made[-1], 1 << 20)
    with ThreadPoolExecutor(2) as threads:
        for _ in range(200):
            blocks = [pool.take(256) for _ in range(20)]
            assert len({block.buffer for block in blocks}) == 20
            threads.submit(blocks.clear)
    assert pool.idle() == 256 * len(made)
