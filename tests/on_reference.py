"""Scripts for the bundled reference, which are quick to run, and backends that offer them."""

import inspect
import logging

import torch

from spmd_conformance import reference
from spmd_conformance.api import Partial, Strided
from spmd_conformance.backends import dtensor_styles, xla_styles
from spmd_conformance.backends.reference import (
    DTensorReferenceBackend,
    ReferenceBackend,
    ReferenceRank,
)
from spmd_conformance.reference.collectives import Distributed  # noqa: F401 (scripts use it)
from spmd_conformance.reference.functional import Functional  # noqa: F401

STYLES = [
    name.replace("_", "-")
    for module in (dtensor_styles, xla_styles)
    for name, _ in inspect.getmembers(module, inspect.isfunction)
]

_PREAMBLE = """\
import torch
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard
import on_reference as api
from on_reference import reference as ref"""

# Each rank is a thread with a whole reference of its own, so it needs its own files too.
_RANKS = """\
def main(communicator):
    rank, dist = communicator.rank, api.Distributed(communicator)
    dist.rank, dist.ReduceOp = rank, torch.distributed.ReduceOp
    folder = f"{globals().get('folder')}/{rank}"
    $body

ref.run_ranks($devices, main)"""


def templates(profile):
    return {
        "preamble": _PREAMBLE,
        "spmd": "$body" if profile == "gspmd" else _RANKS,
        "ranks": _RANKS,
        "mesh": f"api.mesh_of($devices, $ids, $shape, $names, {profile!r})",
        "to_device": f"api.to_device($host, $devices, {profile!r})",
        "shard": "$tensor.annotate_($mesh.sharding($spec))",
        "from_local": "ref.from_local($tiles, api.placed($mesh, $placements, $shape), $shape)",
        "constrain": "ref.redistribute($tensor, $mesh.sharding($spec))",
        "clear_sharding": "api.clear_sharding($tensor)",
        "sync": "",
        "to_host": "$tensor.full_tensor()" if profile == "gspmd" else "api.gathered(dist, $tensor)",
        "full_tensor": "$tensor.full_tensor()",
        "held": "api.unpadded($tensor.shards()[$device])",
        "held_in_snapshot": "api.unpadded($tensor.shards[$device])",
        "label": "$tensor.sharding.hlo()",
        "placements": "$tensor.sharding.placements()",
        "redistribute": "ref.redistribute($tensor, api.placed($mesh, $placements, $tensor.shape))",
        "to_local": "ref.to_local($tensor)",
        "to_local_by_rank": "api.own_local(dist, $tensor, $grad_placements)",
        "group": "$groups[$index]",
        "all_gather": "api.all_gather(communicator, $tensor, $dim, $groups)",
        "functional": "api.Functional(communicator).$name($arguments)",
        **dict.fromkeys(("compile default", "compile eager-mode"), "$function"),
        **{
            f"style {s}": f"def {s.replace('-', '_')}(it, mesh, **options): return it"
            for s in STYLES
        },
        "style gathered": "def gathered(tensors, mesh): return [t.detach().cpu() for t in tensors]",
        "scan": "ref.scan($body, $init, $xs)",
        "scan_layers": "ref.scan_layers($layers, $value)",
        "snapshot": "ref.snapshot($state)",
        "snapshot_to_host": "api.assembled($tensor)",
        "save": "ref.save($state, $folder)",
        "load": "ref.load($state, $folder)",
        "save_async": "ref.snapshot($state)",
        "restore": "ref.save($saving, $folder)\nref.load($state, $folder)",
    }


def templates_for(mode, profile):
    """A rank of a collective has plain tensors."""
    plain = {"to_device": "$host.clone()"} if mode == "ranks" else {}
    return templates(profile) | plain


def to_device(host, devices, profile):
    line = reference.Mesh(range(devices), (devices,), profile=profile)
    tensor = reference.shard(host, line, [None] * host.dim())
    return tensor.annotate_(tensor.sharding, annotated=False)


def clear_sharding(tensor):
    return tensor.annotate_(tensor.sharding.mesh.sharding([None] * tensor.dim()), annotated=False)


def all_gather(communicator, tensor, dim, groups):
    return ReferenceRank(communicator).all_gather(tensor, dim, groups, pin_layout=False)


def mesh_of(devices, ids, *rest):
    if len(ids) != devices:
        raise ValueError(f"there are {devices} devices")
    return reference.Mesh(ids, *rest)


def gathered(dist, tensor):
    """Each rank has changed only its own tile, in its own reference."""
    tiles = [shard.data for shard in tensor.shards()]
    dist.all_gather(tiles, tiles[dist.rank])
    return reference.from_local(tiles, tensor.sharding, tensor.shape).full_tensor()


def assembled(leaf):
    whole = leaf.shards[0].data.new_empty(leaf.global_shape)
    for shard in leaf.shards:
        whole[shard.indices] = unpadded(shard)
    return whole


def placed(mesh, placements, shape):
    def ours(placement):
        if placement.is_partial():
            return Partial(placement.reduce_op)
        if hasattr(placement, "split_factor"):
            return Strided(placement.dim, placement.split_factor)
        return getattr(placement, "dim", None)

    return mesh.placed(tuple(map(ours, placements)), shape)


def unpadded(shard):
    sizes = [i.stop - i.start if isinstance(i, slice) else len(i) for i in shard.indices]
    return shard.data[tuple(map(slice, sizes))]


def own_local(dist, tensor, grad_placements):
    return _Own.apply(dist, *reference.to_local_by_rank(tensor, bool(grad_placements)))


class _Own(torch.autograd.Function):
    """One rank's tensor. On the way back, its reference gets the gradients of all ranks."""

    @staticmethod
    def forward(ctx, dist, *tensors):
        ctx.dist, ctx.gradients = dist, [torch.empty_like(tensor) for tensor in tensors]
        return tensors[dist.rank].detach()

    @staticmethod
    def backward(ctx, gradient):
        ctx.dist.all_gather(ctx.gradients, gradient)
        return None, *ctx.gradients


class _Faulty:
    """Sharding doubles the values: in the library, or with the option only in the adapter."""

    packages = ("torch",)
    option_defaults = {"fault_in": "library"}  # noqa: RUF012

    def shard(self, tensor, mesh, spec):
        return super().shard(tensor.mul_(2), mesh, spec)

    def script_source(self):
        source = templates(self.profile)
        if self.options["fault_in"] == "library":
            source["shard"] = source["shard"].replace("$tensor", "$tensor.mul_(2)")
        return source


class Faulty(_Faulty, ReferenceBackend):
    pass


class FaultyDTensor(_Faulty, DTensorReferenceBackend):
    pass


class ChattyAndForgetful(ReferenceBackend):
    def load(self, state, folder):
        logging.getLogger("vendor").warning("chatter")
