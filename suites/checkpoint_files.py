"""Checkpoint files as another job would write and read them, with stock torch alone."""

import itertools
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType


class TiledPlanner(dcp.DefaultSavePlanner):
    """Stores each host tensor in the tiles that `parts` devices would hold."""

    def __init__(self, parts):
        super().__init__()
        self.parts = parts

    def create_local_plan(self):
        items = []
        for name, tensor in self.state_dict.items():
            steps = [
                -(-size // parts) for size, parts in zip(tensor.shape, self.parts, strict=True)
            ]
            starts = [range(0, size, step) for size, step in zip(tensor.shape, steps, strict=True)]
            for corner in map(torch.Size, itertools.product(*starts)):
                sizes = torch.Size(map(min, steps, map(int.__sub__, tensor.shape, corner)))
                about = TensorProperties.create_from_tensor(tensor)
                data = TensorWriteData(ChunkStorageMetadata(corner, sizes), about, tensor.shape)
                items.append(
                    WriteItem(MetadataIndex(name, corner), WriteItemType.SHARD, tensor_data=data)
                )
        return SavePlan(items, planner_data=self.mappings)

    def resolve_data(self, item):
        chunk = item.tensor_data.chunk
        tile = tuple(
            slice(at, at + size) for at, size in zip(chunk.offsets, chunk.sizes, strict=True)
        )
        return self.state_dict[item.index.fqn][tile].clone()


def write_in_tiles(state, parts, folder):
    """Each process writes equal files of its own, and so waits for no other. Returns where."""
    os.makedirs(folder, exist_ok=True)  # noqa: PTH103 (a script passes a string)
    own = tempfile.mkdtemp(dir=folder)
    writer = dcp.FileSystemWriter(own, sync_files=False, per_thread_copy_ahead=0)
    dcp.save(state, storage_writer=writer, planner=TiledPlanner(parts), no_dist=True)
    return Path(own)


def read_whole(state, folder):
    dcp.load(state, storage_reader=dcp.FileSystemReader(folder), no_dist=True)
