"""One rank of torch_xla's `xla` process group."""

from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_backend
from torch import Tensor
from torch.testing._internal.distributed import multi_threaded_pg

from spmd_conformance.backends.protocol import Groups, Rank


def give_threads_their_own_groups() -> None:
    """For several ranks in one process. torch_xla's `pjrt_backend` does so on TPU v2 and v3."""
    multi_threaded_pg._install_threaded_pg()
    torch._C._distributed_c10d._set_thread_isolation_mode(True)  # type: ignore[attr-defined]


class XlaRank(Rank):
    """Made on the thread that drives the rank's device, once replication is set up."""

    def __init__(self, store: dist.Store) -> None:
        self.index = torch_xla.runtime.global_ordinal()
        self.size = torch_xla.runtime.world_size()
        self.dist = dist
        self._groups: dict[str, Any] = {}
        dist.init_process_group("xla", store=store, rank=self.index, world_size=self.size)

    def to_device(self, host: Tensor) -> Tensor:
        return host.to(torch_xla.device())

    def group(self, groups: Groups) -> Any:
        mesh = [list(group) for group in groups]
        if str(mesh) not in self._groups:
            for members in mesh:
                group = dist.new_group(members, pg_options=_options(mesh))
                if self.index in members:
                    self._groups[str(mesh)] = group
        return self._groups[str(mesh)]

    def all_gather(
        self, tensor: Tensor, dim: int, groups: Groups | None, pin_layout: bool
    ) -> Tensor:
        mesh = groups and [list(group) for group in groups]
        return xm.all_gather(tensor, dim=dim, groups=mesh, pin_layout=pin_layout)

    def functional(self, name: str, tensor: Tensor, *arguments: Any) -> Tensor:
        return getattr(funcol, name)(tensor, *arguments)


def _options(mesh: list[list[int]]) -> dict[str, Any] | None:
    """Told of all groups, every rank compiles the same program. They must be of one size."""
    if len(set(map(len, mesh))) > 1:
        return None
    ranks = torch.arange(len(mesh) * len(mesh[0]))
    # torch_xla works out the other rows, or the other columns, of a rectangle by itself.
    rectangular = mesh in (ranks.view(len(mesh), -1).tolist(), ranks.view(-1, len(mesh)).T.tolist())
    return {"xla_pg_options": {"spmd": True} if rectangular else {"mesh": mesh}}
