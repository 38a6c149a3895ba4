"""The device's process group. Messages travel over gloo.

Like TorchTPU's, it has no send and recv, and gathers only tensors of one shape.
"""

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _create_work_from_future
from torch.utils._pytree import tree_leaves, tree_map_only

from spmd_strict import runtime
from spmd_strict.tensor import memory_of

NAME = "strict_dist"


def _done(result: Any = None) -> dist.Work:
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(result)
    return _create_work_from_future(future)


def _over_gloo(name: str) -> Any:
    """The first argument of each of these has the tensors that it writes."""

    def collective(group: "StrictGroup", *arguments: Any, **options: Any) -> dist.Work:
        given = memory_of((*arguments, *options.values()))
        dense = tree_map_only(Tensor, Tensor.contiguous, given)
        getattr(group.gloo, name)(*dense).wait()
        for target, result in zip(tree_leaves(given[0]), tree_leaves(dense[0]), strict=True):
            if target is not result:
                target.copy_(result)
        return _done(arguments[0])

    return collective


class StrictGroup(dist.ProcessGroup):
    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        runtime.start()
        world = int(os.environ["WORLD_SIZE"])
        if world % size:
            raise RuntimeError(f"a group of {size} does not divide the world of {world}")
        super().__init__(rank, size)
        self.gloo = dist.ProcessGroupGloo(store, rank, size, timeout)

    def getBackendName(self) -> str:
        return NAME

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupName(self) -> str:
        return self._name

    allreduce = _over_gloo("allreduce")
    allgather = _over_gloo("allgather")
    broadcast = _over_gloo("broadcast")
    reduce = _over_gloo("reduce")
    gather = _over_gloo("gather")
    scatter = _over_gloo("scatter")
    all_to_all_single = _over_gloo("alltoall_base")

    def barrier(self, opts: Any = None) -> dist.Work:
        return self.gloo.barrier()

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> dist.Work:
        parts = [torch.empty_like(tensor) for _ in range(self.size())]
        self.allgather([parts], [tensor])
        output.copy_(torch.stack(parts).reshape(output.shape))
        return _done([output])

    def reduce_scatter(
        self, outputs: Sequence[Tensor], parts: Sequence[Sequence[Tensor]], opts: Any
    ) -> dist.Work:
        return self.reduce_scatter_single(outputs[0], torch.stack(list(parts[0])), opts)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any) -> dist.Work:
        total, how = tensor.clone(), dist.AllreduceOptions()
        how.reduceOp = opts.reduceOp
        self.allreduce([total], how)
        output.copy_(total.reshape(self.size(), *output.shape)[self.rank()])
        return _done([output])

    def alltoall(self, outputs: list[Tensor], parts: list[Tensor], opts: Any = None) -> dist.Work:
        for source in range(self.size()):
            how = dist.ScatterOptions()
            how.rootRank = source
            self.scatter([outputs[source]], [parts] if source == self.rank() else [], how)
        return _done(outputs)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], tensors: list[Tensor], opts: Any = None
    ) -> dist.Work:
        for output, tensor in zip(outputs, tensors, strict=True):
            self.all_gather_single(output, tensor)
        return _done(outputs)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], tensors: list[Tensor], opts: Any
    ) -> dist.Work:
        for output, tensor in zip(outputs, tensors, strict=True):
            self.reduce_scatter_single(output, tensor, opts)
        return _done(outputs)
