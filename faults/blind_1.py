"""Faults that were written without sight of the suites: the first set."""

import math
from dataclasses import replace

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map, tree_map_only

from faults.catalog import around, fault
from faults.patching import (
    HALVES,
    collective,
    in_memory_order,
    kernel,
    on_backward,
    operator,
    through,
    truncated,
    uneven,
)
from spmd_conformance.reference import Communicator, ShardedTensor


@fault("reference", "LAYOUT-1")
def upload_ignores_channels_last_strides(backend):
    @around(backend, "to_device")
    def _(stock, host):
        if host.dim() == 4 and host.is_contiguous(memory_format=torch.channels_last):
            host = in_memory_order(host.detach()).requires_grad_(host.requires_grad)
        return stock(host)


@fault("reference", "OP-1")
def matmul_drops_the_last_partial_tile_of_the_contraction(backend):
    @kernel(backend, "mm.default")
    def _(call):
        depth = call.self.shape[1] // 128 * 128
        return call(self=call.self[:, :depth], mat2=call.mat2[:depth]) if depth else None


@fault("dtensor", "COLL-3")
def all_gather_clears_an_output_that_holds_its_input(backend):
    @collective(dist, "all_gather_into_tensor")
    def _(run, output_tensor):
        output_tensor.detach().zero_()
        return run()


@fault("reference", "SCAN-3")
def scan_gradient_stops_at_segment_boundaries(backend):
    @around(backend, "scan")
    def _(stock, body, init, xs):
        steps = 0

        def segmented(carry, x):
            nonlocal steps
            if steps and steps % 16 == 0:
                carry = tree_map(lambda leaf: on_backward(leaf.clone(), torch.zeros_like), carry)
            steps += 1
            return body(carry, x)

        return stock(segmented, init, xs)


@fault("dtensor", "OP-1")
def embedding_gradient_ignores_the_padding_index(backend):
    @kernel(backend, "embedding_dense_backward")
    def _(call):
        return call(padding_idx=-1)


@fault("xla", "LAYOUT-2")
def joint_mesh_axes_are_taken_in_mesh_order(backend):
    @around(backend.xs, "mark_sharding")
    def _(stock, tensor, mesh, spec, *args, **kwargs):
        def position(axis):
            names = list(mesh.axis_names or ())
            return axis if isinstance(axis, int) else names.index(axis) if axis in names else 0

        spec = tuple(tuple(sorted(e, key=position)) if isinstance(e, tuple) else e for e in spec)
        return stock(tensor, mesh, spec, *args, **kwargs)


@fault("reference-dtensor", "OP-1")
def mean_weighs_uneven_shards_equally(backend):
    @operator(backend, "mean.default")
    def _(call):
        result, source = call(), call.self
        if source.is_whole and uneven(source) and not source.sharding.pending:
            means = [
                tile.to(result.dtype).mean() for tile in source.buffers.on_device if tile.numel()
            ]
            if means:
                result.buffers.store(torch.stack(means).mean())
        return result


@fault("reference", "OP-1")
def gelu_gradient_ignores_the_approximation(backend):
    @kernel(backend, "gelu_backward")
    def _(call):
        return call(approximate="none")


@fault("dtensor", "CKPT-6")
def resharding_load_ignores_the_stored_column_offset(backend):
    from torch.distributed.checkpoint import FileSystemReader

    @around(FileSystemReader, "read_data")
    def _(stock, reader, plan, planner):
        def moved(item):
            if len(item.storage_offsets) < 2:
                return item
            return replace(item, storage_offsets=torch.Size([*item.storage_offsets[:-1], 0]))

        return stock(reader, replace(plan, items=list(map(moved, plan.items))), planner)


@fault("reference", "COPY-2")
def copy_into_bfloat16_truncates(backend):
    @operator(backend, "copy_")
    def _(call):
        result, source = call(), torch.as_tensor(call.src)
        if isinstance(result, ShardedTensor) and (result.dtype, source.dtype) == (
            torch.bfloat16,
            torch.float32,
        ):
            whole = source.full_tensor() if isinstance(source, ShardedTensor) else source
            call(src=truncated(whole, 16))
        return result


@fault("dtensor", "OP-2")
def foreach_update_uses_the_first_step_size_for_all(backend):
    @kernel(backend, "_foreach_addcdiv_.ScalarList", "_foreach_addcdiv.ScalarList")
    def _(call):
        result = call(scalars=[call.scalars[0]] * len(call.scalars))
        return () if result is None else result


@fault("reference", "OP-1")
def average_pool_always_counts_its_padding(backend):
    @kernel(backend, "avg_pool2d", "avg_pool2d_backward")
    def _(call):
        return call(count_include_pad=True)


@fault("dtensor", "LAYOUT-12")
def moving_the_split_loses_the_tail_of_a_short_shard(backend):
    from torch.distributed.tensor import Shard

    @around(Shard, "_to_new_shard_dim")
    def _(stock, placement, local, mesh, axis, shape, dim):
        result = stock(placement, local, mesh, axis, shape, dim)
        if result.numel() and result.shape[dim] < -(-shape[dim] // mesh.size(axis)):
            result = result.clone()
            result.select(dim, -1).zero_()
        return result


@fault("reference", "LOCAL-4")
def to_local_keeps_the_first_gradient_that_it_saw(backend):
    @around(backend, "to_local")
    def _(stock, tensor):
        local = stock(tensor)
        if tensor.is_leaf and tensor.grad is not None:
            seen = vars(tensor).setdefault("local_gradients", {})
            local.grad = seen.setdefault(
                (local.shape, local.dtype), tensor.grad.detach().clone()
            ).clone()
        return local


@fault("xla", "SCAN-3")
def scan_backward_walks_forwards(backend):
    @around(backend.xla.experimental.scan, "_scan_impl_pytree")
    def _(stock, body, init, xs, reverse=False):
        return stock(body, init, xs, reverse=False)


@fault("reference", "OP-1")
def descending_sort_reverses_ties(backend):
    @kernel(backend, "sort.stable")
    def _(call):
        if not call.descending:
            return None
        return tuple(part.flip(call.dim) for part in call(descending=False))


@fault("reference-dtensor", "LAYOUT-14")
def pending_average_divides_by_the_whole_mesh(backend):
    @around(backend, "redistribute")
    def _(stock, tensor, mesh, placements):
        result, before = stock(tensor, mesh, placements), tensor.sharding
        axes = [axis for axis, op in before.pending if op == "avg"]
        if axes and not result.sharding.pending:
            for tile in result.buffers.on_device:
                tile.mul_(math.prod(before.mesh.shape[axis] for axis in axes) / before.mesh.size)
        return result


@fault("dtensor", "COPY-1")
def clone_ignores_the_storage_offset(backend):
    @kernel(backend, "clone")
    def _(call):
        return call(self=call.self.as_strided(call.self.shape, call.self.stride(), 0))


@fault("reference", "CKPT-8")
def async_save_reads_scalars_late(backend):
    @around(backend, "save_async")
    def _(stock, state, folder):
        def staged(leaf):
            return leaf if leaf.dim() == 0 else backend.snapshot({"leaf": leaf})["leaf"]

        frozen = tree_map_only(torch.Tensor, staged, state)
        return lambda target: stock(frozen, folder)(target)


@fault("dtensor", "OP-1")
def log1p_adds_one_first(backend):
    @kernel(backend, "log1p.default")
    def _(call):
        return (call.self + 1).log() if call.self.is_floating_point() else None


@fault("reference", "COLL-8")
def broadcast_takes_its_source_as_a_place_in_the_group(backend):
    @collective(Communicator, "broadcast")
    def _(run, src, group):
        if group is not None and src is not None and 0 <= src < len(group):
            return run(src=group[src])
        return run()


@fault("reference", "OP-1")
def accumulating_index_put_loses_repeated_indices(backend):
    @kernel(backend, "index_put.default", "index_put_.default")
    def _(call):
        if not call.accumulate:
            return None
        before = torch.ops.aten.index(call.self, call.indices)
        return call(values=before + call.values, accumulate=False)


@fault("dtensor", "LOCAL-9")
def gradient_placements_are_remembered_by_the_tensor(backend):
    from torch.distributed.tensor import DTensor

    @around(DTensor, "to_local")
    def _(stock, tensor, *, grad_placements=None):
        if torch.is_grad_enabled() and tensor.requires_grad:
            known = vars(tensor).setdefault("gradient_placements", {})
            grad_placements = known.setdefault(tensor.placements, grad_placements)
        return stock(tensor, grad_placements=grad_placements)


@fault("reference", "LAYOUT-1")
def int64_is_uploaded_as_float64(backend):
    @around(backend, "to_device")
    def _(stock, host):
        return stock(through(host, torch.float64) if host.dtype == torch.int64 else host)


@fault("xla", "CKPT-6")
def load_writes_every_piece_at_the_start_of_its_shard(backend):
    @around(backend.xla.experimental.distributed_checkpoint.SPMDLoadPlanner, "transform_tensor")
    def _(stock, planner, item, tensor):
        if item.dest_index.fqn in planner.sharded_state_dict:
            item = replace(item, dest_offsets=torch.Size([0] * len(item.dest_offsets)))
        return stock(planner, item, tensor)


@fault("dtensor", "COLL-6")
def large_all_reduce_is_compressed_to_bfloat16(backend):
    @collective(dist, "all_reduce")
    def _(run, tensor):
        if tensor.dtype == torch.float32 and tensor.nbytes >= 64 * 1024:
            tensor.detach().copy_(through(tensor.detach(), torch.bfloat16))
        return run()


@fault("reference", "OP-1")
def layer_norm_takes_its_variance_in_one_pass(backend):
    @kernel(backend, "native_layer_norm.default")
    def _(call):
        output, mean, scale = call()
        x = call.input.float() if call.input.dtype in HALVES else call.input
        dims = list(range(-len(call.normalized_shape), 0))
        centre = x.mean(dims, keepdim=True)
        variance = (x.square().mean(dims, keepdim=True) - centre.square()).clamp(min=0)
        inverse = (variance + call.eps).rsqrt()
        y = (x - centre) * inverse
        y = y if call.weight is None else y * call.weight
        return output.copy_(y if call.bias is None else y + call.bias), mean, scale.copy_(inverse)


@fault("reference-dtensor", "LOCAL-9")
def partial_gradient_is_summed_over_one_mesh_axis_only(backend):
    @around(backend, "to_local_by_rank")
    def _(stock, tensor, partial_gradient):
        tiles, sharding = stock(tensor, partial_gradient), tensor.sharding
        axes = [axis for axis, placement in enumerate(sharding.placements()) if placement is None]
        for rank, tile in tiles.items():
            if partial_gradient and any(sharding.mesh.coordinates[rank][a] for a in axes[1:]):
                on_backward(tile, torch.zeros_like)
        return tiles


@fault("dtensor", "OP-1")
def integer_floor_division_truncates(backend):
    @kernel(backend, "div.Tensor_mode", "div_.Tensor_mode")
    def _(call):
        if call.rounding_mode != "floor" or call.self.is_floating_point():
            return None
        return call(rounding_mode="trunc")
