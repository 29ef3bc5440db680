"""Tensors that are sharded over the ranks of an MPI job, named as in PyTorch's DTensor."""

from oarlock.distributed.ranks import get_rank, get_world_size, init_device_mesh, record_collectives
from oarlock.distributed.tensors import distribute_module, distribute_tensor, from_local
from oarlock.ir.mesh import DeviceMesh
from oarlock.ir.placements import Partial, Replicate, Shard

__all__ = [
    "DeviceMesh",
    "Partial",
    "Replicate",
    "Shard",
    "distribute_module",
    "distribute_tensor",
    "from_local",
    "get_rank",
    "get_world_size",
    "init_device_mesh",
    "record_collectives",
]
