"""DeePMD-kit's DPA3 as its water example sets it up: 17,000 edges, 133,000 angles, 6 layers.

Every framework runs DeePMD-kit's own layers and loss, on the same compact lists.
"""

import itertools

import numpy as np

MOLECULES_A_SIDE, CELL, BOND = 4, 12.44, 0.97
DYNAMIC = {"lists": 0, "labels": 0}
REPFLOW = {
    "n_dim": 128,
    "e_dim": 64,
    "a_dim": 32,
    "nlayers": 6,
    "e_rcut": 6.0,
    "e_rcut_smth": 5.3,
    "e_sel": 1200,
    "a_rcut": 4.0,
    "a_rcut_smth": 3.5,
    "a_sel": 300,
    "a_compress_rate": 1,
    "a_compress_e_rate": 2,
    "a_compress_use_split": True,
    "smooth_edge_update": True,
    "edge_init_use_dist": True,
    "use_dynamic_sel": True,
    "use_exp_switch": True,
}
RATE = 1e-3


def _model(precision):
    from deepmd.dpmodel.model.model import get_model

    shared = {"activation_function": "silut:10.0", "precision": precision, "seed": 1}
    return get_model(
        {
            "type_map": ["O", "H"],
            "descriptor": {"type": "dpa3", "repflow": REPFLOW, **shared},
            "fitting_net": {"neuron": [240, 240, 240], **shared},
        }
    )


def program(fw):
    from deepmd.dpmodel.loss.ener import EnergyLoss

    from oarlock.integrations.deepmd import overrides
    from oarlock.integrations.deepmd.descriptors import totals
    from oarlock.integrations.deepmd.graph import Graph
    from oarlock.integrations.deepmd.layers import Layers
    from oarlock.integrations.deepmd.potential import observables

    if fw.title == "JAX":  # DeePMD-kit's own route to this function imports Flax
        overrides.sigmoid.register(fw.jax.core.Tracer, fw.nn.sigmoid)
    xp, layers = fw.xp, Layers(_model(fw.dtype))
    layers.hold({name: None for name, place in layers.places.items() if place.is_weight})
    criterion = EnergyLoss(RATE, start_pref_e=0.2, start_pref_f=100, start_pref_v=0.02)
    found = dict.fromkeys(["find_energy", "find_force", "find_virial"], 1.0)

    def step(weights, lists, labels):
        graph = Graph(*lists)

        def loss(weights):
            def atom_energies(vectors):
                layers.hold(weights)
                energies = layers.fitted(graph._replace(vectors=vectors))
                layers.hold(
                    dict.fromkeys(weights)
                )  # so that a compiled call has no change to repeat
                return xp.astype(energies, vectors.dtype)

            energies, pull_back = fw.vjp(atom_energies, graph.vectors)
            outputs = observables(graph, pull_back(xp.ones_like(energies)), energies)
            outputs["energy"] = totals(energies, graph.frames, graph.sizes.shape[0])
            outputs["n_node"] = graph.sizes
            return criterion(RATE, 1, outputs, labels | found)[0]

        return fw.gradients(loss, weights)

    return step


def _water(rng):
    sites = np.array(list(itertools.product(range(MOLECULES_A_SIDE), repeat=3)))
    oxygens = sites * (CELL / MOLECULES_A_SIDE) + rng.uniform(-0.5, 0.5, sites.shape)
    axes = np.linalg.qr(rng.normal(size=(len(sites), 3, 3)))[0]
    hydrogens = [oxygens + BOND * (0.61 * axes[:, 0] + side * axes[:, 1]) for side in (-0.79, 0.79)]
    return np.repeat([0, 1, 1], len(sites)), np.concatenate([oxygens, *hydrogens])


def data(rng):
    from oarlock.integrations.deepmd.arrays import weights_of
    from oarlock.integrations.deepmd.graph import Frame
    from oarlock.integrations.deepmd.layers import Layers

    model = _model("float32")
    types, positions = _water(rng)
    graph = Layers(model).neighbourhood.graph([Frame(types, positions, CELL * np.eye(3), True)])
    shapes = {"energy": (1, 1), "force": positions.shape, "virial": (1, 9)}
    labels = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    return [(weights_of(model), graph, labels)]
