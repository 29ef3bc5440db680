"""The programs that are timed, each written once for all frameworks.

>>> step, batches = WORKLOADS["pinn"].build("oarlock")
>>> loss, gradients = step(*batches[0])
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.workloads import (
    convnet,
    critic,
    dpa3,
    equivariant,
    fno,
    lbfgs,
    lstm,
    message_passing,
    operators,
    pinn,
    rollout,
    transformer,
    wave_function,
)


@dataclass(frozen=True)
class Workload:
    program: Callable  # from a `Framework` to the step
    data: Callable  # from a random generator to a list of the step's arguments, in NumPy
    dynamic: dict | None = None  # the arguments' axes whose sizes change
    padded: Callable | None = None  # gives all batches one shape, without changing the results
    compiled: bool = True
    recorded: bool = False  # the arguments require grad
    frameworks: tuple = tuple(FRAMEWORKS)
    huge: bool = False  # so the reference runs in the dtype under test, and not in float64

    def build(self, framework, dtype="float32", device="cpu"):
        """The step in the framework of that name, and a list of arguments to call it with."""
        fw = FRAMEWORKS[framework](dtype, device)
        data = self.data(np.random.default_rng(0))
        batches = fw.arrays(self.padded(data) if self.padded and fw.one_shape else data)
        if self.recorded:
            batches = [[x.requires_grad_() for x in batch] for batch in batches]
        step = self.program(fw)
        if self.compiled:
            step = fw.compile(step, batches[0], self.dynamic)
        return fw.synchronous(step), batches


_add = partial(Workload, operators.add, operators.small_pair, compiled=False)


def _rollout(particles, width):
    """PyTorch's loop is Python's: eagerly it is no rival, and Inductor would unroll it."""
    data = partial(rollout.data, particles=particles, width=width)
    return Workload(rollout.program, data, frameworks=("oarlock", "jax"))


def _wave_function(**sizes):
    """JAX has folx. Inductor compiles for most of a minute, and is then the slower of the two."""
    data = partial(wave_function.data, **sizes)
    return Workload(wave_function.program, data, frameworks=("oarlock", "torch", "jax"))


WORKLOADS = {
    "message_passing": Workload(
        message_passing.program, message_passing.data, message_passing.DYNAMIC
    ),
    "message_passing_x10": Workload(
        message_passing.program, partial(message_passing.data, frames=10), message_passing.DYNAMIC
    ),
    "equivariant": Workload(
        equivariant.program, equivariant.data, equivariant.DYNAMIC, equivariant.padded
    ),
    "dpa3": Workload(
        dpa3.program, dpa3.data, dpa3.DYNAMIC, frameworks=("oarlock", "jax"), huge=True
    ),
    "pinn": Workload(pinn.program, pinn.data),
    "transformer": Workload(transformer.program, transformer.data),
    "convnet": Workload(convnet.program, convnet.data),
    "rollout_small": _rollout(particles=8, width=32),
    "rollout_large": _rollout(particles=1024, width=64),
    "lstm": Workload(lstm.program, lstm.data, frameworks=("oarlock", "torch")),
    "lbfgs": Workload(lbfgs.program, lbfgs.data, compiled=False, frameworks=("oarlock", "torch")),
    "critic": Workload(critic.program, critic.data),
    "fno": Workload(fno.program, fno.data),
    "wave_function": _wave_function(particles=16, walkers=128),
    "wave_function_large": _wave_function(particles=30, walkers=32),
    "cumprod": Workload(operators.cumprod, operators.factors),
    "gather_put": Workload(operators.gather_put, operators.rows),
    "fused_swiglu_probs_bwd": Workload(operators.swiglu_backward, operators.expert_rows),
    "add": _add(frameworks=("oarlock", "torch", "jax")),
    "add_recorded": _add(recorded=True, frameworks=("oarlock", "torch")),
    "tiny_call": Workload(operators.tiny, operators.small_pair),
}
