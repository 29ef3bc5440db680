"""Whole training steps of `dp train` on the water data, in each of DeePMD-kit's back ends.

The models have the sizes and the float64 of its examples. A step includes drawing the batch and
finding its neighbours. Each back end has its own initial weights, so it is the tests that compare
their numbers. Run as a module, this trains in one back end and prints its figures as JSON.
"""

import functools
import json
import os
import statistics
import sys
import time
from importlib import import_module
from types import SimpleNamespace

from benchmarks.models.water import FOLDER
from benchmarks.runner import TUNABLES, Failed, figures_of, started_python
from benchmarks.worker import resident_bytes

NET = {"rcut": 6.0, "rcut_smth": 0.5, "neuron": [25, 50, 100]}
NEAR = {"rcut": 4.0, "rcut_smth": 3.5, "nsel": 48}
DESCRIPTORS = {
    "se_e2_a": {
        "type": "se_e2_a",
        "sel": [46, 92],
        "axis_neuron": 16,
        "type_one_side": True,
        **NET,
    },
    "dpa1": {"type": "dpa1", "sel": 120, "axis_neuron": 16, "type_one_side": True, **NET}
    | {"attn": 128, "attn_layer": 2, "temperature": 1.0},
    "dpa2": {  # the medium one
        "type": "dpa2",
        "repinit": {"nsel": 120, "axis_neuron": 12, "use_three_body": True, **NET}
        | {"three_body_sel": 48, "three_body_rcut": 4.0, "three_body_rcut_smth": 3.5},
        "repformer": {"nlayers": 6, "g1_dim": 128, "g2_dim": 32, "axis_neuron": 4, **NEAR}
        | {"attn2_hidden": 32, "attn2_nhead": 4, "attn2_has_gate": True}
        | {"update_g1_has_attn": False, "update_g2_has_g1g1": False}
        | {"update_style": "res_residual", "update_residual": 0.01},
    },
}
BACK_ENDS = {"oarlock": ["oarlock"], "torch": ["pt", "pt-expt"], "jax": ["jax"]}

# For each back end, a method that its loop calls once a step.
_CLOCKS = {
    "oarlock": ("oarlock.integrations.deepmd.training", "Trainer", "train_step"),
    "pt": ("deepmd.pt.train.training", "Trainer", "get_data"),
    "pt-expt": ("deepmd.pt_expt.train.training", "Trainer", "train_step"),
    "jax": ("deepmd.jax.train.trainer", "DPTrainer", "train_step"),
}
_WARM_STEPS, _LEAST_STEPS, _SECONDS = 2, 3, 2.0


def step_time(runner, name, framework):
    """That of the framework's faster back end."""
    return _figures(runner, name, _fastest(runner, name, framework), True)["time"]


def memory(runner, name, framework):
    """The peak beyond the imports, with a full cache and without the tunables."""
    return _figures(runner, name, _fastest(runner, name, framework), False)["memory"]


def _fastest(runner, name, framework):
    outcomes = {x: _outcome(runner, name, x, True) for x in BACK_ENDS[framework]}
    times = {x: found["time"] for x, found in outcomes.items() if not isinstance(found, Failed)}
    return min(times, key=times.get, default=BACK_ENDS[framework][0])


def _figures(*job):
    return figures_of(_outcome(*job))


@functools.cache
def _outcome(runner, name, back_end, is_timed):
    if not FOLDER.is_dir():
        return Failed(f"there is no {FOLDER}")
    (folder := runner.folder / f"deepmd-{name}-{back_end}").mkdir(exist_ok=True)
    environment = {
        **dict.fromkeys(["OARLOCK_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"], str(folder / "cache")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PLATFORMS": "cpu",
        "DEVICE": "cpu",
        "NUM_WORKERS": "0",
        **({"GLIBC_TUNABLES": TUNABLES} if is_timed and back_end != "oarlock" else {}),
    }
    try:
        with started_python(
            ["-m", __spec__.name, name, back_end, folder, int(is_timed)], environment
        ) as ask:
            return ask()
    except Failed as error:
        return error


def _input(name):
    return {
        "model": {
            "type_map": ["O", "H"],
            "descriptor": DESCRIPTORS[name] | {"seed": 1},
            "fitting_net": {"neuron": [240, 240, 240], "seed": 1},
            "data_stat_nbatch": 1,
        },
        "learning_rate": {"type": "exp", "start_lr": 1e-3, "stop_lr": 3.51e-8},
        "loss": {"type": "ener"},
        "training": {
            "training_data": {"systems": [str(FOLDER.resolve())], "batch_size": 1},
            "numb_steps": 1_000_000,
            "disp_training": False,
            "seed": 10,
        },
    }


def _train(name, back_end, is_timed, answer):
    # PyTorch's compiled operators load only into the release that they were built for. They serve
    # compressed models and LAMMPS, and no step of training.
    sys.modules["deepmd.pt.cxx_op"] = SimpleNamespace(ENABLE_CUSTOMIZED_OP=False)
    module, trainer, method = _CLOCKS[back_end]
    trainer = getattr(import_module(module), trainer)
    original, starts, imported = getattr(trainer, method), [], resident_bytes("VmRSS")

    def clocked(*args, **kwargs):
        if back_end == "jax":  # its steps return before they are done
            sys.modules["jax"].block_until_ready(sys.modules["jax"].live_arrays())
        starts.append(time.perf_counter())
        times = [b - a for a, b in zip(starts[_WARM_STEPS:], starts[_WARM_STEPS + 1 :])]
        if times and (not is_timed or (len(times) >= _LEAST_STEPS and sum(times) > _SECONDS)):
            answer({"time": statistics.median(times), "memory": resident_bytes("VmHWM") - imported})
            os._exit(0)
        return original(*args, **kwargs)

    setattr(trainer, method, clocked)
    with open("input.json", "w") as file:
        json.dump(_input(name), file)
    import_module("deepmd.main").main(
        [f"--{back_end}", "train", "input.json", "--skip-neighbor-stat"]
    )


if __name__ == "__main__":
    name, back_end, folder, is_timed = sys.argv[1:]
    os.chdir(folder)
    with open(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # what a back end prints is not an answer
        _train(
            name, back_end, int(is_timed), lambda x: print(json.dumps(x), file=answers, flush=True)
        )
