"""One rank of torch_xla's `xla` process group."""

from typing import Any

import torch
import torch.distributed as dist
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
            # Told of all groups, every rank compiles the same program. They must be of one size.
            alike = len(set(map(len, mesh))) == 1
            options = {"xla_pg_options": {"mesh": mesh}} if alike else None
            for members in mesh:
                group = dist.new_group(members, pg_options=options)
                if self.index in members:
                    self._groups[str(mesh)] = group
        return self._groups[str(mesh)]

    def all_gather(
        self, tensor: Tensor, dim: int, groups: Groups | None, pin_layout: bool
    ) -> Tensor:
        mesh = groups and [list(group) for group in groups]
        return xm.all_gather(tensor, dim=dim, groups=mesh, pin_layout=pin_layout)
