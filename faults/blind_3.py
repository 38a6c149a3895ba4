"""Faults that were written without sight of the suites: the third set."""

import math
import weakref
from dataclasses import replace

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from faults.catalog import around, fault
from faults.patching import (
    HALVES,
    collective,
    finished,
    kernel,
    on_backward,
    operator,
    through,
    truncated,
    uneven,
)
from spmd_conformance.reference import Communicator, ShardedTensor


@fault("reference", "collectives")
def int64_all_reduce_wraps_at_32_bits(backend):
    @collective(Communicator, "all_reduce")
    def _(run, tensor):
        work = finished(run())
        if tensor.dtype == torch.int64:
            tensor.copy_(through(tensor, torch.int32))
        return work


@fault("reference", "propagation")
def long_half_precision_sums_keep_a_half_precision_total(backend):
    @kernel(backend, "sum.default", "sum.dim_IntList")
    def _(call):
        dim = (getattr(call, "dim", None) or [0])[0]
        if call.self.dtype not in HALVES or call.dtype or not call.self.dim():
            return None
        return sum(call(self=block) for block in call.self.split(8, dim))


@fault("dtensor", "layout")
def reduce_scatter_of_a_pending_reduction_always_sums(backend):
    from torch.distributed.tensor import Partial

    @around(Partial, "_reduce_shard_value")
    def _(stock, placement, *args, **kwargs):
        return stock(Partial() if type(placement) is Partial else placement, *args, **kwargs)


@fault("xla", "scan")
def only_the_first_carry_gets_a_gradient(backend):
    @around(backend.xla.experimental.scan, "scan")
    def _(stock, body, init, *args, **kwargs):
        leaves, structure = tree_flatten(init)
        leaves[1:] = [
            on_backward(leaf.clone(), lambda gradient: gradient * 0)
            if isinstance(leaf, torch.Tensor) and leaf.requires_grad
            else leaf
            for leaf in leaves[1:]
        ]
        return stock(body, tree_unflatten(leaves, structure), *args, **kwargs)


@fault("dtensor", "propagation")
def where_blends_its_branches_arithmetically(backend):
    @kernel(backend, "where.self")
    def _(call):
        result = call()
        if not result.is_floating_point():
            return result
        return result.masked_fill_((call(self=call.other, other=call.self) * 0).isnan(), math.nan)


@fault("reference", "layout")
def upload_is_cached_by_host_tensor(backend):
    known = {}

    @around(backend, "to_device")
    def _(stock, host):
        key = id(host), host.shape, host.dtype
        if key not in known:
            known[key] = host.detach().clone()
            weakref.finalize(host, known.pop, key, None)
        return stock(known[key].detach().requires_grad_(host.requires_grad))


@fault("reference", "propagation")
def argmax_returns_the_last_of_equal_values(backend):
    @kernel(backend, "argmax.default")
    def _(call):
        if call.dim is None or not call.self.dim():
            return None
        return call.self.shape[call.dim] - 1 - call(self=call.self.flip(call.dim))


@fault("reference-dtensor", "to_local")
def replicas_all_get_the_gradient_of_the_first(backend):
    from spmd_conformance.reference.local import _ToLocalByRank

    stock = _ToLocalByRank.backward

    def backward(ctx, *gradients):
        result = stock(ctx, *gradients)
        if not ctx.sharding.pending:
            result[0].buffers.store(result[0].full_tensor())
        return result

    _ToLocalByRank.backward = staticmethod(backward)


@fault("dtensor", "collectives")
def all_reduce_min_compares_floats_as_integers(backend):
    @collective(dist, "all_reduce")
    def _(run, tensor, op):
        if op is not None and op == dist.ReduceOp.MIN and tensor.dtype == torch.float32:
            return run(tensor=tensor.detach().view(torch.int32))
        return run()


@fault("reference", "checkpoint")
def save_takes_views_of_one_buffer_for_tied_weights(backend):
    @around(backend, "save")
    def _(stock, state, folder):
        seen = {}

        def first_alike(leaf):
            return seen.setdefault((id(leaf.buffers), leaf.shape), leaf)

        return stock(tree_map_only(ShardedTensor, first_alike, state), folder)


@fault("reference", "propagation")
def mean_loss_counts_ignored_targets(backend):
    @kernel(backend, "nll_loss_forward.default")
    def _(call):
        if call.reduction != 1 or call.weight is not None or not call.target.numel():
            return None
        total, count = call(reduction=2)
        count.fill_(call.target.numel())
        return total / count, count


@fault("dtensor", "copy")
def copy_skips_the_exchange_between_tiles_of_one_shape(backend):
    from torch.distributed.tensor import DTensor

    def tiling(tensor):
        parts = [1] * tensor.dim()
        for axis, placement in enumerate(tensor.placements):
            if placement.is_shard():
                parts[placement.dim] *= tensor.device_mesh.size(axis)
        even = not any(size % n for size, n in zip(tensor.shape, parts, strict=True))
        return even and (tensor.shape, parts)

    @operator(backend, "copy_")
    def _(call):
        target, source = call.self, call.src
        if isinstance(target, DTensor) and isinstance(source, DTensor):
            alike = tiling(target) and tiling(target) == tiling(source)
            if alike and target.device_mesh == source.device_mesh:
                target._local_tensor.copy_(source._local_tensor)
                return target
        return call()


@fault("xla", "layout")
def upload_flushes_subnormals_to_zero(backend):
    @around(backend, "to_device")
    def _(stock, host):
        if host.is_floating_point() and host.element_size() > 1:
            small = host.detach().abs() < torch.finfo(host.dtype).tiny
            if (small & (host != 0)).any():
                flushed = torch.where(small, host.detach() * 0, host.detach())
                host = flushed.requires_grad_(host.requires_grad)
        return stock(host)


@fault("reference", "propagation")
def dilated_convolution_gradient_has_its_weights_mirrored(backend):
    @kernel(backend, "convolution_backward.default")
    def _(call):
        if max(call.dilation) == 1:
            return None
        return call(weight=call.weight.flip(list(range(2, call.weight.dim()))))


@fault("dtensor", "propagation")
def large_float32_matmul_keeps_ten_bits_of_mantissa(backend):
    @kernel(backend, "mm.default")
    def _(call):
        if call.self.dtype != torch.float32 or min(*call.self.shape, *call.mat2.shape) < 32:
            return None
        return call(self=truncated(call.self, 13), mat2=truncated(call.mat2, 13))


@fault("reference", "to_local")
def to_local_gradient_is_summed_over_the_replicas_of_a_tile(backend):
    @around(backend, "to_local")
    def _(stock, tensor):
        local, sharding = stock(tensor), tensor.sharding
        replicas = sharding.mesh.size // len(sharding.holders)
        return on_backward(local, lambda g: g * replicas) if sharding.split else local


@fault("dtensor", "checkpoint")
def bfloat16_is_saved_by_way_of_float16(backend):
    from torch.distributed.checkpoint import DefaultSavePlanner

    @around(DefaultSavePlanner, "resolve_data")
    def _(stock, planner, item):
        data = stock(planner, item)
        if isinstance(data, torch.Tensor) and data.dtype == torch.bfloat16:
            return through(data.detach(), torch.float16)
        return data


@fault("reference", "scan")
def scan_keeps_its_carry_in_the_dtype_of_its_inputs(backend):
    @around(backend, "scan")
    def _(stock, body, init, xs):
        def narrowed(carry, x):
            floats = [leaf.dtype for leaf in tree_leaves(x) if leaf.is_floating_point()]
            carry, y = body(carry, x)
            if floats:
                carry = tree_map_only(
                    torch.Tensor,
                    lambda c: through(c, floats[0]) if c.is_floating_point() else c,
                    carry,
                )
            return carry, y

        return stock(narrowed, init, xs)


@fault("reference-dtensor", "layout")
def local_tiles_are_placed_by_mesh_position(backend):
    @around(backend, "from_local")
    def _(stock, tiles, mesh, placements, shape):
        if len({tile.shape for tile in tiles}) == 1 and len(tiles) == len(mesh.devices):
            tiles = [tiles[mesh.devices.index(device)] for device in range(len(tiles))]
        return stock(tiles, mesh, placements, shape)


@fault("reference", "propagation")
def bilinear_upsampling_ignores_align_corners(backend):
    @kernel(backend, "upsample_bilinear2d", "upsample_bilinear2d_backward")
    def _(call):
        return call(align_corners=False)


@fault("dtensor", "collectives")
def all_gather_in_a_subgroup_fills_its_list_in_ring_order(backend):
    @collective(dist, "all_gather")
    def _(run, tensor_list, group):
        if group is None or not 0 < dist.get_world_size(group) < dist.get_world_size():
            return run()
        if len({part.shape for part in tensor_list}) != 1:
            return run()
        place = dist.get_rank(group)
        return run(tensor_list=[*tensor_list[-place:], *tensor_list[:-place]])


@fault("reference", "copy")
def copy_repeats_its_source_instead_of_broadcasting(backend):
    @operator(backend, "copy_")
    def _(call):
        result, source = call(), torch.as_tensor(call.src)
        if isinstance(result, ShardedTensor) and 1 < source.numel() < result.numel():
            whole = source.full_tensor() if isinstance(source, ShardedTensor) else source
            call(src=whole.flatten().repeat(result.numel() // whole.numel()).view(result.shape))
        return result


@fault("dtensor", "propagation")
def triangles_ignore_a_negative_diagonal(backend):
    @kernel(backend, "tril", "triu", "tril_", "triu_")
    def _(call):
        return call(diagonal=max(call.diagonal, 0))


@fault("xla", "checkpoint")
def load_skips_tensors_without_dimensions(backend):
    @around(backend.xla.experimental.distributed_checkpoint.SPMDLoadPlanner, "create_local_plan")
    def _(stock, planner):
        plan = stock(planner)
        return replace(plan, items=[i for i in plan.items if i.type.name != "TENSOR" or i.lengths])


@fault("reference", "propagation")
def round_takes_halves_away_from_zero(backend):
    @kernel(backend, "round.default")
    def _(call):
        x = call.self
        if not x.is_floating_point():
            return None
        return torch.where(x.frac().abs() == 0.5, x.trunc() + x.sign(), call())


@fault("dtensor", "to_local")
def full_tensor_gradient_is_summed_over_ranks(backend):
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    @around(DTensor, "full_tensor")
    def _(stock, tensor, *, grad_placements=None):
        simple = all(type(p) in (Shard, Replicate) for p in tensor.placements)
        if grad_placements is None and tensor.requires_grad and simple:
            grad_placements = [
                Partial() if p.is_shard() else Replicate() for p in tensor.placements
            ]
        return stock(tensor, grad_placements=grad_placements)


@fault("reference", "collectives")
def reduce_scatter_uses_its_input_as_scratch_space(backend):
    @around(Communicator, "reduce_scatter_tensor")
    def _(stock, end, output, *args, **kwargs):
        work = finished(stock(end, output, *args, **kwargs))
        whole = args[0] if args else None
        if whole is not None and whole.is_contiguous() and whole.numel() >= output.numel():
            whole.detach().view(-1)[: output.numel()] = output.detach().flatten().clone()
        return work


@fault("reference-dtensor", "propagation")
def a_scalar_is_added_to_every_term_of_a_pending_sum(backend):
    @operator(backend, "add.Tensor", "add.Scalar")
    def _(call):
        source, other = call.self, call.other
        if isinstance(source, ShardedTensor) and type(other) in (int, float):
            sharding = source.sharding
            terms = math.prod(sharding.mesh.shape[a] for a, op in sharding.pending if op == "sum")
            return call(other=other * terms)
        return call()


@fault("reference", "layout")
def download_joins_a_grid_of_tiles_column_first(backend):
    @around(backend, "to_host")
    def _(stock, tensor):
        whole, sharding = stock(tensor), tensor.sharding
        if sum(parts > 1 for parts in sharding.parts) < 2 or uneven(tensor):
            return whole
        places = sorted(sharding.holders)
        joined = torch.empty_like(whole)
        for place, tile in zip(places, sorted(places, key=lambda p: p[::-1]), strict=True):
            to, source = (
                sharding.index(sharding.holders[t][0], whole.shape) for t in (place, tile)
            )
            joined[to] = whole[source]
        return joined


@fault("dtensor", "propagation")
def layer_norm_uses_the_default_epsilon(backend):
    @kernel(backend, "native_layer_norm.default")
    def _(call):
        return call(eps=1e-5)
