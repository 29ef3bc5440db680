"""Counter-based random bits: Threefry-2x32 with 20 rounds (Salmon et al., SC 2011).

The bits are a pure function of a key and a counter, so they don't depend on the device, on the
number of threads or on compiling.
"""

from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.primitives.elementwise import Elementwise

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA
GROUPS = 5  # of four rounds


def _threefry(key: Any, counter: Any) -> Any:
    k0, k1, a, b = (
        (word >> shift).astype(np.uint32) for word in (key, counter) for shift in (0, 32)
    )
    keys = (k0, k1, k0 ^ k1 ^ np.uint32(KEY_PARITY))
    a, b = a + k0, b + k1
    for group in range(1, GROUPS + 1):
        for distance in ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << distance) | (b >> (32 - distance))) ^ a
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + np.uint32(group)
    return a.astype(np.uint64) | (b.astype(np.uint64) << 32)


random_bits = Elementwise("random_bits", _threefry, None, None, accepts=frozenset({dtypes.uint64}))
