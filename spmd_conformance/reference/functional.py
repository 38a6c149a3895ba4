"""The functional collectives, which return a new tensor and pass gradients back."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from spmd_conformance.reference.collectives import Communicator

Step = Callable[[Tensor], Tensor]


class Functional:
    """The methods have the names and arguments of `torch.distributed._functional_collectives`."""

    def __init__(self, communicator: Communicator) -> None:
        self._end = communicator

    def all_reduce(self, tensor: Tensor, op: str, group: Sequence[int]) -> Tensor:
        result = tensor.clone()
        self._end.all_reduce(result, getattr(ReduceOp, op.upper()), group)
        return result

    def all_gather_tensor(self, tensor: Tensor, dim: int, group: Sequence[int]) -> Tensor:
        parts = [torch.empty_like(tensor) for _ in group]
        self._end.all_gather(parts, tensor, group)
        return torch.cat(parts, dim)

    def reduce_scatter_tensor(
        self, tensor: Tensor, op: str, dim: int, group: Sequence[int]
    ) -> Tensor:
        parts = tensor.chunk(len(group), dim)
        result = torch.empty_like(parts[0])
        self._end.reduce_scatter(result, parts, getattr(ReduceOp, op.upper()), group)
        return result

    def all_to_all_single(self, tensor: Tensor, _: None, __: None, group: Sequence[int]) -> Tensor:
        result = torch.empty_like(tensor)
        self._end.all_to_all_single(result, tensor, group=group)
        return result

    def all_gather_tensor_autograd(self, tensor: Tensor, dim: int, group: Sequence[int]) -> Tensor:
        return _Linear.apply(
            tensor,
            lambda value: self.all_gather_tensor(value, dim, group),
            lambda gradient: self.reduce_scatter_tensor(gradient, "sum", dim, group),
        )

    def reduce_scatter_tensor_autograd(
        self, tensor: Tensor, op: str, dim: int, group: Sequence[int]
    ) -> Tensor:
        return _Linear.apply(
            tensor,
            lambda value: self.reduce_scatter_tensor(value, op, dim, group),
            lambda gradient: self.all_gather_tensor(gradient, dim, group),
        )

    def all_to_all_single_autograd(self, tensor: Tensor, *arguments: Any) -> Tensor:
        def exchange(value: Tensor) -> Tensor:
            return self.all_to_all_single(value, *arguments)

        return _Linear.apply(tensor, exchange, exchange)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, function: Step, transposed: Step) -> Tensor:
        ctx.transposed = transposed
        return function(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.transposed(gradient), None, None
