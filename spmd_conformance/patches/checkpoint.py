"""Fixes for torch_xla's distributed checkpoints."""

import dataclasses
from typing import Any

import torch
from torch.distributed.checkpoint.planner import SavePlan
from torch.utils._pytree import tree_map_only
from torch_xla.experimental.distributed_checkpoint import _helpers, manager, planners


def install_deduplication() -> None:
    """Stock code drops every write of a tile that two devices of one process hold."""
    across_processes = planners.dedup_tensors

    def dedup_tensors(plans: list[SavePlan]) -> list[SavePlan]:
        return across_processes([_each_tile_once(plan) for plan in plans])

    planners.dedup_tensors = dedup_tensors


def _each_tile_once(plan: SavePlan) -> SavePlan:
    return dataclasses.replace(plan, items=list({item.index: item for item in plan.items}.values()))


def install_host_copies() -> None:
    """Stock code passes host tensors through, so training changes them while they are saved."""
    stock_snapshot = _helpers._sharded_cpu_state_dict

    def own_copy(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().clone() if tensor.device.type == "cpu" else tensor

    def snapshot(state: dict[str, Any]) -> dict[str, Any]:
        return stock_snapshot(tree_map_only(torch.Tensor, own_copy, state))

    _helpers._sharded_cpu_state_dict = manager._sharded_cpu_state_dict = snapshot
