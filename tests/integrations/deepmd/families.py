"""A small `model` section of each kind that Oarlock runs, in float64."""

from pathlib import Path

import numpy as np

from oarlock.integrations.deepmd import arrays, models, options
from tests.integrations.deepmd import water

REACH = {"rcut": 4.0, "rcut_smth": 1.0}
NET = {"neuron": [4, 8], "seed": 1}
SE_A = {"type": "se_e2_a", "sel": [16, 30], "axis_neuron": 2, "type_one_side": True, **REACH, **NET}
SE_R = {"type": "se_e2_r", "sel": [4, 9], "type_one_side": True, **NET, "rcut": 3.0}
DPA1 = {"type": "dpa1", "sel": 44, "axis_neuron": 2, "attn": 6, "attn_layer": 1, **REACH, **NET}
STRIPPED = DPA1 | {"type": "se_atten_v2", "attn_layer": 0}
DPA2 = {
    "type": "dpa2",
    "seed": 1,
    "repinit": {"nsel": 44, "neuron": [4, 8], "axis_neuron": 2, **REACH}
    | {"use_three_body": True, "three_body_sel": 8, "three_body_rcut": 2.5},
    "repformer": {"rcut": 3.0, "rcut_smth": 2.0, "nsel": 20, "nlayers": 2, "axis_neuron": 2}
    | {
        "g1_dim": 8,
        "g2_dim": 4,
        "attn1_hidden": 4,
        "attn2_hidden": 4,
        "update_style": "res_residual",
    },
}
DPA3 = water.definition({"nlayers": 2}, precision="float64")["descriptor"]
DPA4 = {"type": "dpa4", "rcut": 3.0, "channels": 4, "n_radial": 4, "lmax": 1, "n_blocks": 1}
DPA4 |= {
    "mixing_layers": 1,
    "precision": "float64",
    "use_amp": False,
    "random_gamma": False,
    "seed": 1,
}
GLU = {"type": "dpa4_ener", "precision": "float64", "seed": 1}
TABLE = {"type": "pairtab", "tab_file": "table.txt", "rcut": 4.5, "sel": 70}


def standard(descriptor, **fitting):
    return {"descriptor": descriptor, "fitting_net": {"neuron": [6, 6], "seed": 1, **fitting}}


FAMILIES = {
    "se_e2_a": standard(SE_A),
    "se_e2_a, by both types": standard(SE_A | {"type_one_side": False, "resnet_dt": True}),
    "se_e2_a, too few slots": standard(SE_A | {"sel": [3, 8], "exclude_types": [[0, 0]]})
    | {"pair_exclude_types": [[1, 1]]},
    "se_e2_r": standard(SE_R),
    "se_e3": standard({"type": "se_e3", "sel": [6, 12], **NET, "rcut": 3.0}),
    "se_e3_tebd": standard({"type": "se_e3_tebd", "sel": 16, **NET, "rcut": 3.0}),
    "dpa1": standard(DPA1),
    "dpa1, stripped": standard(STRIPPED),
    "dpa2": standard(DPA2),
    "dpa3": standard(DPA3),
    "dpa4": {"type": "dpa4", **standard(DPA4, **GLU)},
    "dpa4, with ZBL": {"type": "dpa4", "bridging_method": "zbl", **standard(DPA4, **GLU)}
    | {"bridging_r_inner": 0.7, "bridging_r_outer": 1.1},
    "dpa4, with attention over depth": {"type": "dpa4"}
    | standard(DPA4 | {"full_attn_res": "dependent", "ffn_so3_grid": True}, **GLU),
    "dpa4, of a property": {"type": "dpa4"}
    | standard(DPA4, type="property", property_name="gap", intensive=True, neuron=[0]),
    "dpa4c": standard({"type": "dpa4c", "rcut": 3.0, "precision": "float64", "seed": 1}),
    "hybrid": standard({"type": "hybrid", "list": [SE_A, SE_R]}),
    "hybrid, of mixed types": standard({"type": "hybrid", "list": [SE_R, DPA1, DPA3]}),
    "linear": {"type": "linear_ener", "weights": [0.7, 0.4], "models": [standard(DPA1), TABLE]},
    "zbl": standard(STRIPPED) | {"use_srtab": "table.txt", "sw_rmin": 0.8, "sw_rmax": 1.2},
    "parameters": standard(SE_A, numb_fparam=2, numb_aparam=1),
    "dipole": standard(SE_A, type="dipole") | {"atom_exclude_types": [1]},
    "dipole, on dpa3": standard(DPA3, type="dipole"),
    "polar": standard(DPA1, type="polar"),
    "dos": standard(SE_A, type="dos", numb_dos=3),
    "property": standard(DPA1, type="property", property_name="gap", task_dim=2, intensive=True),
    "spin": standard(SE_A | {"env_protection": 0.01})
    | {"spin": {"use_spin": [True, False], "virtual_scale": [0.3]}},
    "native spin": {"type": "dpa4", **standard(DPA4, **GLU)}
    | {"spin": {"use_spin": [True, False], "scheme": "native"}},
}


def definition(name):
    return {"type_map": ["O", "H"], **FAMILIES[name]}


def write_table():
    distances = np.linspace(0, 5, 101)
    energies = [scale * np.exp(-distances) * (5 - distances) ** 2 for scale in (0.3, 0.2, 0.1)]
    np.savetxt("table.txt", np.column_stack([distances, *energies]))


def model(name):
    """In the working folder. Its weights and statistics are all moved off their first values."""
    write_table()
    built = models.new(options.read(water.write_input(Path(), model=definition(name)))["model"])
    rng = np.random.default_rng(0)
    for path, place in arrays.places(built.atomic_model).items():
        if place.is_weight or path in ("out_bias", "out_std") or path.endswith("param_avg"):
            place.array[...] += rng.normal(0, 0.1, place.array.shape)
        elif path.endswith(("dstd", "stddev")) and place.array.ndim == 3:
            place.array[...] *= rng.uniform(0.1, 0.3, (len(place.array), 1, 1))
        elif path.endswith("davg"):
            place.array[..., 0] += rng.uniform(0, 0.1, (len(place.array), 1))
    return built


def frames(model, *seeds, **sizes):
    """With the parameters that `model` takes."""
    for seed in seeds:
        frame, rng = water.frame(seed, **sizes), np.random.default_rng(seed)
        shapes = {x.key: (len(frame.types), x.ndof)[not x.atomic :] for x in models.inputs(model)}
        yield frame._replace(parameters={key: rng.normal(size=x) for key, x in shapes.items()})
