"""A small SPMD implementation in plain torch, with one host buffer per device."""

from spmd_conformance.reference.checkpoint import HostShards, fill, load, save, snapshot
from spmd_conformance.reference.collectives import Communicator, run_ranks
from spmd_conformance.reference.local import to_local, to_local_by_rank
from spmd_conformance.reference.mesh import Mesh, Sharding
from spmd_conformance.reference.scan import scan, scan_layers
from spmd_conformance.reference.tensor import Shard, ShardedTensor, from_local, redistribute, shard

__all__ = [
    "Communicator",
    "HostShards",
    "Mesh",
    "Shard",
    "ShardedTensor",
    "Sharding",
    "fill",
    "from_local",
    "load",
    "redistribute",
    "run_ranks",
    "save",
    "scan",
    "scan_layers",
    "shard",
    "snapshot",
    "to_local",
    "to_local_by_rank",
]
