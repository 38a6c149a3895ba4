"""`to_local` in the two profiles."""

from typing import Any

import torch

from spmd_conformance.reference.buffers import Buffers, replicated
from spmd_conformance.reference.tensor import ShardedTensor, redistribute


def to_local(tensor: ShardedTensor) -> ShardedTensor:
    """gspmd: one program drives all devices, so the local value is a copy of the whole."""
    everywhere = replicated(tensor.sharding, tensor.shape)
    local = redistribute(tensor, everywhere)
    local.buffers.annotated = False
    if (tensor.is_leaf or tensor.retains_grad) and tensor.grad is not None:
        local.grad = tensor.grad.detach().clone()
    return local


def to_local_by_rank(tensor: ShardedTensor, partial_gradient: bool = False) -> list[torch.Tensor]:
    """dtensor: each rank's own buffer, not a copy.

    Each rank's gradient stays on that rank, unless `partial_gradient` sums it over replicas.
    """
    return list(_ToLocalByRank.apply(tensor, partial_gradient))


class _ToLocalByRank(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: ShardedTensor, partial: bool) -> tuple[torch.Tensor, ...]:
        if not tensor.is_whole:
            raise ValueError("a view has no buffers of its own: clone it first")
        ctx.shape, ctx.sharding, ctx.partial = tensor.shape, tensor.sharding, partial
        return tuple(buffer.detach() for buffer in tensor.buffers.on_device)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[ShardedTensor, None]:
        on_device = [gradient.clone() for gradient in gradients]
        if ctx.partial:
            for holders in ctx.sharding.holders.values():
                total = torch.stack([gradients[device] for device in holders]).sum(0)
                for device in holders:
                    on_device[device].copy_(total)
        return ShardedTensor(Buffers(ctx.shape, ctx.sharding, on_device)), None
