"""`to_local` for torch_xla. One program drives all devices, so the local value is the whole."""

from typing import Any

import torch
from torch import Tensor
from torch_xla import _XLAC
from torch_xla.distributed.spmd import XLAShardedTensor

from spmd_conformance.patches.wrapper import unwrap


class _ToLocal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.sharding = _XLAC._get_xla_op_sharding(tensor)
        return tensor.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        if ctx.sharding is None:
            return gradient
        # A new value, since the one that arrives may have an annotation and other users.
        sharded = gradient * 1
        _XLAC._xla_mark_sharding(sharded, ctx.sharding)
        return sharded


def _to_local(wrapper: Any, *, grad_placements: None = None) -> Tensor:
    if grad_placements is not None:
        raise ValueError("grad_placements has no meaning here: the gradient is the global one")
    local = _ToLocal.apply(unwrap(wrapper))
    if (wrapper.is_leaf or wrapper.retains_grad) and wrapper.grad is not None:
        local.grad = unwrap(wrapper.grad).detach().clone()
    return local


def install() -> None:
    XLAShardedTensor.to_local = XLAShardedTensor.full_tensor = _to_local
