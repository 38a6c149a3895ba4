"""Faults patched into real DTensor and its collectives."""

from functools import partial

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from faults.catalog import around, fault

real = partial(fault, "dtensor")


def rewrapped(like, local, placements=None):
    where = like.device_mesh, placements or like.placements
    return DTensor.from_local(local, *where, shape=like.shape, stride=like.stride())


def is_split(tensor):
    return any(placement.is_shard() for placement in tensor.placements)


@real("COPY-1")
def clone_returns_a_pending_sum(backend):
    def clone(self):
        placements = [Partial() if p.is_replicate() else p for p in self.placements]
        place = self.device_mesh.get_coordinate()
        later = any(p.is_replicate() and at for p, at in zip(self.placements, place, strict=True))
        local = self.to_local()
        return rewrapped(self, torch.zeros_like(local) if later else local.clone(), placements)

    DTensor.clone = clone


@real("LAYOUT-4")
def short_shards_keep_their_padding(backend):
    @around(backend, "shard")
    def _(stock, tensor, mesh, spec):
        sharded = stock(tensor, mesh, spec)
        local = sharded.to_local()
        if local.dim() != 1 or len(mesh.shape) > 1 or not is_split(sharded):
            return sharded
        missing = -(-len(tensor) // mesh.shape[0]) - len(local)
        return rewrapped(sharded, torch.cat([local, local.new_zeros(missing)]))


@real("LAYOUT-1")
def shards_of_later_dimensions_are_reversed(backend):
    @around(Shard, "_split_tensor")
    def _(stock, self, tensor, *arguments, **options):
        even = self.dim and tensor.shape[self.dim] % arguments[0] == 0
        parts, padding = stock(self, tensor, *arguments, **options)
        return parts[::-1] if even else parts, padding


@real("LAYOUT-3")
def replicas_get_no_broadcast(backend):
    @around(Replicate, "_replicate_tensor")
    def _(stock, self, tensor, mesh, axis, *rest):
        shared = stock(self, tensor, mesh, axis, *rest)
        return torch.zeros_like(shared) if mesh.get_local_rank(axis) else shared


@real("LAYOUT-12")
def redistribute_to_another_dimension_gathers(backend):
    @around(DTensor, "redistribute")
    def _(stock, self, device_mesh=None, placements=None, **options):
        pairs = zip(self.placements, placements, strict=True)
        wanted = [Replicate() if a.is_shard() and b.is_shard() and a != b else b for a, b in pairs]
        return stock(self, device_mesh, wanted, **options)


@real("LAYOUT-13")
def gathering_rounds_to_bfloat16(backend):
    @around(DTensor, "full_tensor")
    def _(stock, self):
        whole = stock(self)
        return whole.bfloat16().float() if whole.dtype == torch.float32 else whole


@real("LAYOUT-14")
def pending_average_is_summed(backend):
    @around(Partial, "_reduce_value")
    def _(stock, self, *arguments):
        return stock(Partial() if self.reduce_op == "avg" else self, *arguments)


@real("LAYOUT-15")
def strided_shards_are_gathered_as_plain_ones(backend):
    _StridedShard._to_replicate_tensor = Shard._to_replicate_tensor


@real("LAYOUT-16")
def redistribute_works_in_place(backend):
    @around(backend, "redistribute")
    def _(stock, x, *where):
        moved = stock(x, *where)
        x._local_tensor, x._spec = moved.to_local(), moved._spec
        return moved


@real("LOCAL-8")
def to_local_copies(backend):
    @around(backend, "to_local_by_rank")
    def _(stock, *arguments):
        return {rank: local.clone() for rank, local in stock(*arguments).items()}


@real("LOCAL-9")
def grad_placements_are_ignored(backend):
    around(DTensor, "to_local")(lambda stock, self, **options: stock(self))


@real("COPY-7")
def clone_shares_memory(backend):
    DTensor.clone = DTensor.detach


@real("COPY-9")
def casts_go_through_float16(backend):
    @around(DTensor, "to")
    def _(stock, self, *arguments, **options):
        cast = isinstance(arguments[0], torch.dtype) and self.is_floating_point()
        return stock(stock(self, torch.float16) if cast else self, *arguments, **options)


@real("COLL-6")
def all_reduce_ignores_its_operation(backend):
    around(dist, "all_reduce")(lambda stock, x, op=None, **options: stock(x, **options))


@real("COLL-2")
def all_gather_starts_with_its_own_part(backend):
    @around(dist, "all_gather")
    def _(stock, outputs, tensor, group=None, **options):
        own = dist.get_rank(group)
        return stock([*outputs[-own:], *outputs[:-own]], tensor, group=group, **options)


@real("CKPT-4")
def load_fills_first_replicas_only(backend):
    @around(dcp.DefaultLoadPlanner, "commit_tensor")
    def _(stock, self, item, tensor):
        whole = self.state_dict[item.dest_index.fqn]
        pairs = zip(whole.placements, whole.device_mesh.get_coordinate(), strict=True)
        if any(placement.is_replicate() and at for placement, at in pairs):
            tensor.zero_()


@real("CKPT-8")
def asynchronous_save_reads_the_live_state(backend):
    def save_async(state, folder):
        return lambda target: (backend.save(state, folder), backend.load(target, folder))

    backend.save_async = save_async


@real("OP-1")
def pending_sums_are_reduced_in_bfloat16(backend):
    @around(Partial, "_reduce_value")
    def _(stock, self, tensor, *where):
        narrow = tensor.dtype == torch.float32
        return stock(self, tensor.bfloat16().float() if narrow else tensor, *where)


@real("OP-2")
def gradients_of_replicas_are_averaged(backend):
    @around(torch.optim.SGD, "step")
    def _(stock, self):
        for weight in self.param_groups[0]["params"]:
            if any(placement.is_partial() for placement in weight.grad.placements):
                weight.grad = weight.grad / weight.device_mesh.size()
        return stock(self)


@real("OP-3")
def products_gather_their_operands(backend):
    @around(DTensor, "__matmul__")
    def _(stock, self, other):
        return stock(self.redistribute(placements=[Replicate()] * self.device_mesh.ndim), other)
