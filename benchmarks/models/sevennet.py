"""SevenNet-0, with the trained weights in its wheel. With other sizes, it has random weights."""

import torch
from sevenn.atom_graph_data import AtomGraphData
from sevenn.model_build import build_E3_equivariant_model
from sevenn.train.dataload import unlabeled_atoms_to_graph
from sevenn.util import load_checkpoint
from torch_geometric.data import Batch

from benchmarks.models import water
from benchmarks.models.potential import Potential, labelled

SMALL = {
    "num_convolution_layer": 2,
    "channel": 8,
    "irreps_manual": ["8x0e", "8x0e+4x1e+4x2e", "8x0e"],
    "weight_nn_hidden_neurons": [16],
    "conv_denominator": 4.0,
}


def model(**sizes):
    checkpoint = load_checkpoint("7net-0")
    torch.manual_seed(0)
    return (
        build_E3_equivariant_model(checkpoint.config | sizes) if sizes else checkpoint.build_model()
    )


def _widen(embedding, inputs, data):
    """SevenNet's one-hot vectors are float32, whatever its weights are."""
    for key in embedding.key_output, embedding.key_additional_output:
        data[key] = data[key].double()


def build(dtype, small=False, frames=4, stress=False, copies=(1, 1, 1), **sizes):
    torch.set_default_dtype(torch.float32)  # the checkpoint loads in no other
    dtype = getattr(torch, dtype)
    module = model(**(SMALL if small else {}) | sizes).to(dtype)
    module.set_is_batch_data(True)
    if dtype == torch.float64:
        module.onehot_idx_to_onehot.register_forward_hook(_widen)

    def call(inputs):
        found = module(Batch(**inputs))
        stresses = found["inferred_stress"] if stress else None
        return found["inferred_total_energy"], found["inferred_force"], stresses

    def batch(atoms):
        graph = AtomGraphData.from_numpy_dict(unlabeled_atoms_to_graph(atoms, water.CUTOFF))
        tensors = labelled(Batch.from_data_list([graph]).to_dict(), atoms)
        return {name: x.to(dtype) if x.is_floating_point() else x for name, x in tensors.items()}

    return Potential(module, call, list(map(batch, water.frames(frames, small, copies))))
