"""The state of random numbers. Each is a function of a seed and of how many came before it."""

import os
import threading
from operator import index
from typing import Any, Self

import numpy as np

from oarlock.autodiff.batching import example_number
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, changed, context
from oarlock.ir.shapes import Shape, numel, same_shape
from oarlock.ops.dispatch.devices import CPU, DEVICES, usable
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.interop.reading import data_of
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota, positions
from oarlock.primitives.movement import broadcasted, concat, copy, narrow, reshaped
from oarlock.primitives.random import random_bits
from oarlock.sharding.values import following, sharding_of
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.writes import assign

__all__ = [
    "Generator",
    "default_generator",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]

# Two threads must not draw the same numbers, and a forked child must not inherit a held lock.
advancing = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=advancing.acquire,
        after_in_parent=advancing.release,
        after_in_child=advancing.release,
    )


class Generator:
    """A stream of random numbers, which starts with seed 0.

    Its state is a tensor that is only ever written in place, so a compiled function reads and
    advances it like any other that it captures. Whatever its `device`, it serves every device with
    the same numbers.

    >>> first, second = (ol.Generator().manual_seed(7) for _ in range(2))
    >>> ol.allclose(ol.rand(3, generator=first), ol.rand(3, generator=second))
    True
    """

    device = CPU

    def __init__(self, device: str = "cpu") -> None:
        self.device = DEVICES[usable(device)]
        self._state = wrap(copy(np.zeros(2, np.uint64)))  # the seed, and the count of draws

    def manual_seed(self, seed: int) -> Self:
        """Start the stream that `seed` names."""
        if not -(2**63) <= index(seed) < 2**64:
            raise ValueError(f"manual_seed: {seed} does not fit in 64 bits")
        return self.set_state(wrap(copy(np.array([index(seed) % 2**64, 0], np.uint64))))

    def seed(self) -> int:
        """Start a stream that the operating system picks, and return its seed."""
        seed = int.from_bytes(os.urandom(8))
        self.manual_seed(seed)
        return seed

    def initial_seed(self) -> int:
        """The seed of the current stream."""
        return int(data_of(self._state, "initial_seed()")[0])

    def get_state(self) -> Tensor:
        """A copy of the state, for `set_state`."""
        return wrap(copy(self._state.value))

    def set_state(self, new_state: Tensor) -> Self:
        """Go back to a state that `get_state` gave."""
        state = value_of(new_state)
        if state.dtype != dtypes.uint64 or state.shape != (2,):
            raise TypeError("set_state: the state must be a tensor that get_state returned")
        with advancing:
            assign(self._state, state)
        return self


def _offsets(shape: Shape, like: Value) -> Value:
    """Each element's position in C order. With the shape of `like`, it has that one's shards."""
    sharding = sharding_of(like)
    if sharding is None or not any(sharding.lengths) or not same_shape(shape, like.shape):
        return reshaped(iota(size=numel(shape)), shape)
    along = (
        ew.mul(positions(size, axis, len(shape)), numel(shape[axis + 1 :]))
        for axis, size in enumerate(shape)
    )
    return ew.add_all(*[following(broadcasted(x, shape), sharding) for x in along])


def draw_bits(shape: Shape, generator: Generator | None, like: Value = None) -> Value:
    """The next uint64 values of a stream. Under vmap, its `randomness` says who shares them.

    If `like` is sharded, each rank computes only its own part of the same values.
    """
    generator = default_generator if generator is None else generator
    if not isinstance(generator, Generator):
        raise TypeError(f"generator must be an ol.Generator, not {type(generator).__name__}")
    count = numel(shape)
    offsets = _offsets(shape, like)
    level: Any
    for level in reversed(context.levels):
        randomness = getattr(level, "randomness", "same")
        if randomness == "different":
            offsets = ew.add(offsets, ew.mul(example_number(level), count))
            count = count * level.batch_size
        elif randomness != "same":
            raise RuntimeError(
                "under vmap, say whether the examples share random numbers: pass "
                "randomness='same' or randomness='different'"
            )
    with advancing, changed(device="cpu"):
        state = copy(generator._state.value)
        key, drawn = (narrow(state, 0, i, 1) for i in range(2))
        assign(generator._state, concat(key, ew.add(drawn, count), axis=0))
    counters = ew.add(converted(offsets, dtypes.uint64), reshaped(drawn, ()))
    return random_bits(reshaped(key, ()), counters)


default_generator = Generator()
default_generator.seed()

manual_seed = default_generator.manual_seed
seed = default_generator.seed
initial_seed = default_generator.initial_seed
get_rng_state = default_generator.get_state


def set_rng_state(new_state: Tensor) -> None:
    """Go back to a state that `get_rng_state` gave."""
    default_generator.set_state(new_state)
