"""A small DPA3 input, and made-up water to train it on."""

import itertools
import json

import numpy as np
from deepmd.dpmodel.model.model import get_model

from oarlock.integrations.deepmd.graph import Frame

SKEWED = np.array([[5.2, 0, 0], [1.1, 4.6, 0], [-0.7, 0.9, 3.3]])  # thinner than the cutoff


def definition(repflow=(), **descriptor):
    shared = {"activation_function": "silut:1.0", "precision": "float32", "seed": 1}
    sizes = {"n_dim": 8, "e_dim": 6, "a_dim": 4, "nlayers": 3, "axis_neuron": 2}
    edges = {"e_rcut": 4.0, "e_rcut_smth": 3.0, "e_sel": 40}
    angles = {"a_rcut": 3.0, "a_rcut_smth": 2.0, "a_sel": 24}
    compression = {"a_compress_rate": 1, "a_compress_e_rate": 2, "a_compress_use_split": True}
    switches = ("smooth_edge_update", "edge_init_use_dist", "use_dynamic_sel", "use_exp_switch")
    flows = sizes | edges | angles | compression | dict.fromkeys(switches, True) | dict(repflow)
    return {
        "type_map": ["O", "H"],
        "descriptor": {"type": "dpa3", "repflow": flows, **shared, **descriptor},
        "fitting_net": {"neuron": [8, 8], **shared},
    }


def model(*args, **kwargs):
    built = get_model(definition(*args, **kwargs))
    built.set_out_bias(np.array([[[-93.5], [-187.25]]]))
    return built


def frame(seed, molecules=3, periodic=True):
    rng = np.random.default_rng(seed)
    sites = np.array(list(itertools.product([0, 0.5], [0, 0.5], [0])))[:molecules] @ SKEWED
    shape = np.array([[0, 0, 0], [0.76, 0.59, 0], [-0.76, 0.59, 0]])
    positions = (sites[:, None] + shape).reshape(-1, 3) + rng.normal(0, 0.1, (3 * molecules, 3))
    return Frame(np.tile([0, 1, 1], molecules), positions, SKEWED, periodic)


def write_system(folder, count, molecules, periodic=True, names="O H", virial=False):
    """The labels are those of springs that tie each atom to its mean place."""
    frames = [frame(seed, molecules) for seed in range(count)]
    positions = np.stack([x.positions for x in frames])
    offsets = positions - frame(99, molecules).positions
    arrays = {
        "coord": positions,
        "energy": np.sum(offsets**2, axis=(1, 2)) - 468.0 * molecules,
        "force": -2 * offsets,
        **({"box": np.stack([x.cell for x in frames])} if periodic else {}),
        **({"virial": offsets.mT @ offsets} if virial else {}),
    }
    (folder / "set.000").mkdir(parents=True)
    for name, array in arrays.items():
        np.save(folder / "set.000" / f"{name}.npy", array.reshape(count, -1))
    np.savetxt(folder / "type.raw", frames[0].types, fmt="%d")
    (folder / "type_map.raw").write_text("\n".join(names.split()))
    if not periodic:
        (folder / "nopbc").touch()


def options(**changes):
    """The input, with changes such as `training__seed=1`."""
    found = {
        "model": definition({"nlayers": 1}),
        "learning_rate": {"type": "exp", "start_lr": 0.01, "stop_lr": 0.001, "decay_steps": 2},
        "loss": {"start_pref_e": 1, "start_pref_f": 10, "start_pref_v": 0.5, "limit_pref_v": 1},
        "optimizer": {"type": "AdamW", "weight_decay": 0.1},
        "training": {
            "training_data": {"systems": ["one"], "batch_size": 1},
            "numb_steps": 40,
            "gradient_max_norm": 0.05,
            "seed": 3,
            "disp_freq": 4,
            "save_freq": 2,
        },
    }
    for name, value in changes.items():
        *sections, key = name.split("__")
        section = found
        for inner in sections:
            section = section.setdefault(inner, {})
        section[key] = value
    return found


def write_input(folder, **changes):
    path = folder / "input.json"
    path.write_text(json.dumps(options(**changes)))
    return path
