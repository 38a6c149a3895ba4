"""What DTensor offers above single tensors: compilation, local code and parallel modules."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, _redistribute, debug
from torch.distributed.tensor.experimental import implicit_replication
from torch.distributed.tensor.placement_types import _StridedShard

from spmd_conformance.backends import dtensor_styles
from spmd_conformance.backends.compiling import with_dynamo
from spmd_conformance.backends.protocol import Backend
from spmd_conformance.backends.styles import Styles
from spmd_conformance.cases import types
from spmd_conformance.cases.types import MeshCase, Placements

_STYLES = Styles(dtensor_styles)
_COMPILERS = {"default": "aot_eager", "inductor": "inductor"}


class DTensorPrograms(Backend):
    def mesh(self, case: MeshCase) -> DeviceMesh:
        return _named_mesh(self.device_type.lower(), case)

    def mixing(self) -> AbstractContextManager[Any]:
        return implicit_replication()

    def clear_caches(self) -> None:
        propagator: Any = DTensor._op_dispatcher.sharding_propagator
        if hasattr(debug, "_clear_sharding_prop_cache"):
            debug._clear_sharding_prop_cache()
        else:  # In torch 2.9 and before.
            propagator.propagate_op_sharding.cache.cache_clear()
        # The plans of redistributions hold the masks of lookups that the first cache made.
        for function in (*vars(type(propagator)).values(), *vars(_redistribute).values()):
            if hasattr(function, "cache_clear"):
                function.cache_clear()

    def compile(
        self, function: Callable[..., Any], compiler: str, whole: bool = True
    ) -> Callable[..., Any]:
        return with_dynamo(function, _COMPILERS.get(compiler, compiler), whole)

    def distribute(
        self, style: str, subject: Any, mesh: MeshCase, options: Mapping[str, Any]
    ) -> Any:
        options = {
            name: their_placements(value) if name.endswith("placements") else value
            for name, value in options.items()
        }
        return _STYLES.apply(style, subject, self.mesh(mesh), options)


@cache
def _named_mesh(device: str, case: MeshCase) -> DeviceMesh:
    """A mesh that borrows its groups, as those of other tests do, cannot be sliced."""
    ranks = torch.tensor(case.devices).reshape(case.shape)
    return DeviceMesh(device, ranks, mesh_dim_names=case.names)


def script_source(device: str) -> dict[str, str]:
    compilers = {
        f"compile {ours}": f"torch.compile($function, backend={theirs!r}, fullgraph=True)"
        for ours, theirs in _COMPILERS.items()
    }
    named = f"DeviceMesh({device!r}, $grid, mesh_dim_names=$names)"
    return {**compilers, **_STYLES.script_source(), "mesh of a style": named}


def their_placements(placements: Placements) -> list[Any]:
    def theirs(placement: Any) -> Any:
        if isinstance(placement, types.Partial):
            return Partial(placement.op)
        if isinstance(placement, types.Strided):
            return _StridedShard(placement.dim, split_factor=placement.split_factor)
        return Replicate() if placement is None else Shard(placement)

    return list(map(theirs, placements))
