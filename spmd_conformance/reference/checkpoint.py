"""The sharded CPU state dict, and a plain way to store it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from spmd_conformance.reference.tensor import Shard, ShardedTensor, whole_value

State = dict[str, Any]


@dataclass
class HostShards:
    """A split tensor on the host, not gathered."""

    shards: list[Shard]
    global_shape: torch.Size

    def assemble(self) -> torch.Tensor:
        whole = self.shards[0].data.new_empty(self.global_shape)
        for shard in self.shards:
            unpadded = tuple(slice(span.stop - span.start) for span in shard.indices)
            whole[shard.indices] = shard.data[unpadded]
        return whole


def snapshot(state: State) -> State:
    """Split tensors become `HostShards`, other tensors plain copies; the rest passes through."""

    def to_host(tensor: torch.Tensor) -> HostShards | torch.Tensor:
        if isinstance(tensor, ShardedTensor) and tensor.sharding.split:
            return HostShards(tensor.shards(), tensor.shape)
        return whole_value(tensor).detach().clone()

    return tree_map_only(torch.Tensor, to_host, state)


def save(state: State, folder: Path) -> None:
    """Writes a live state dict or a snapshot as a `torch.distributed.checkpoint`."""
    dcp = _dcp()
    # Copying ahead would start any accelerator that this machine has.
    writer = dcp.FileSystemWriter(folder, sync_files=False, per_thread_copy_ahead=0)
    dcp.save(tree_map(_whole, state), storage_writer=writer, no_dist=True)


def load(state: State, folder: Path) -> None:
    """Fills `state` in place. Each tensor keeps its layout."""
    dcp, stored = _dcp(), tree_map(_whole, state)
    dcp.load(stored, storage_reader=dcp.FileSystemReader(folder), no_dist=True)
    fill(state, stored)


def _dcp() -> Any:
    import torch.distributed.checkpoint  # Slow to import, and rarely needed.

    return torch.distributed.checkpoint


def _whole(leaf: Any) -> Any:
    return leaf.assemble() if isinstance(leaf, HostShards) else whole_value(leaf)


@torch.no_grad()
def fill(target: Any, stored: Any) -> Any:
    """Copies a nest of values into another, in place where that can be."""
    if isinstance(target, torch.Tensor):
        return target.copy_(stored)
    if isinstance(target, dict | list) and len(target) == len(stored):
        for key in target if isinstance(target, dict) else range(len(target)):
            target[key] = fill(target[key], stored[key])
        return target
    return stored
