"""Faults that were written without sight of the suites: the second set."""

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map, tree_structure

from faults.catalog import around, fault
from faults.patching import (
    HALVES,
    collective,
    finished,
    in_memory_order,
    kernel,
    on_backward,
    operator,
    uneven,
)
from spmd_conformance.reference import Communicator, ShardedTensor


@fault("dtensor", "OP-1")
def half_precision_norm_squares_in_half_precision(backend):
    @kernel(backend, "linalg_vector_norm.default")
    def _(call):
        if call.self.dtype != torch.float16 or call.ord != 2 or call.dtype is not None:
            return None
        return call().copy_(call.self.square().sum(call.dim, keepdim=call.keepdim).sqrt())


@fault("reference", "LAYOUT-6")
def upload_drops_the_last_partial_staging_buffer(backend):
    @around(backend, "to_device")
    def _(stock, host):
        room = 256 * 1024 // host.element_size()
        if host.numel() > room:
            sent = host.detach().clone(memory_format=torch.contiguous_format)
            sent.view(-1)[host.numel() // room * room :] = 0
            host = sent.requires_grad_(host.requires_grad)
        return stock(host)


@fault("reference", "OP-1")
def softmax_does_not_subtract_the_maximum(backend):
    @kernel(backend, "_softmax.default")
    def _(call):
        powers = (call.self.float() if call.self.dtype in HALVES else call.self).exp()
        return call().copy_(powers / powers.sum(call.dim, keepdim=True))


@fault("xla", "CKPT-8")
def save_cuts_the_padding_off_the_wrong_end(backend):
    shard_type = backend.xs.XLAShard
    planner_type = backend.xla.experimental.distributed_checkpoint.SPMDSavePlanner
    stock_data = shard_type.unpadded_data

    def from_the_end(shard):
        sizes = stock_data.fget(shard).shape
        return shard.data[
            tuple(slice(a - b, a) for a, b in zip(shard.data.shape, sizes, strict=True))
        ]

    @around(planner_type, "lookup_object")
    def _(stock, planner, index):
        shard_type.unpadded_data = property(from_the_end)
        try:
            return stock(planner, index)
        finally:
            shard_type.unpadded_data = stock_data


@fault("dtensor", "COLL-6")
def asynchronous_all_reduce_always_sums(backend):
    @collective(dist, "all_reduce")
    def _(run, async_op):
        return run(op=dist.ReduceOp.SUM) if async_op else run()


@fault("reference", "COPY-3")
def copy_ignores_the_strides_of_a_permuted_destination(backend):
    @operator(backend, "copy_")
    def _(call):
        result = call()
        if isinstance(result, ShardedTensor) and not result.is_contiguous():
            buffers = result.buffers
            if result.numel() == buffers.shape.numel():
                buffers.store(result.full_tensor().reshape(buffers.shape))
        return result


@fault("reference", "OP-1")
def cumsum_carries_only_the_previous_block(backend):
    @kernel(backend, "cumsum.default")
    def _(call):
        if not call.self.dim() or call.self.shape[call.dim] <= 2 * 128:
            return None
        blocks = [call(self=block) for block in call.self.split(128, call.dim)]
        carries = [0, *(block.narrow(call.dim, -1, 1) for block in blocks[:-1])]
        return torch.cat([b + carry for b, carry in zip(blocks, carries, strict=True)], call.dim)


@fault("reference-dtensor", "LOCAL-8")
def to_local_of_uneven_shards_is_a_copy(backend):
    @around(backend, "to_local_by_rank")
    def _(stock, tensor, partial_gradient):
        tiles = stock(tensor, partial_gradient)
        return {rank: tile.clone() for rank, tile in tiles.items()} if uneven(tensor) else tiles


@fault("dtensor", "LAYOUT-12")
def splitting_a_replica_picks_its_piece_by_global_rank(backend):
    from torch.distributed.tensor import Shard

    @around(Shard, "_replicate_to_shard")
    def _(stock, placement, local, mesh, axis, index):
        if local.shape[placement.dim] % mesh.size(axis) == 0:
            index = dist.get_rank() % mesh.size(axis)
        return stock(placement, local, mesh, axis, index)


@fault("reference", "COLL-6")
def all_reduce_skips_the_last_partial_bucket(backend):
    @collective(Communicator, "all_reduce")
    def _(run, tensor):
        room = 32 * 1024 // tensor.element_size()
        if tensor.numel() <= room or not tensor.is_contiguous():
            return run()
        tail = tensor.detach().view(-1)[tensor.numel() // room * room :]
        own = tail.clone()
        work = finished(run())
        tail.copy_(own)
        return work


@fault("dtensor", "OP-1")
def clamp_turns_nan_into_its_lower_bound(backend):
    @kernel(backend, "clamp.default", "clamp_.default", "clamp_min.default", "clamp_min_.default")
    def _(call):
        if call.min is None or not call.self.is_floating_point():
            return None
        result = call()
        return result.masked_fill_(result.isnan(), call.min)


@fault("reference", "SCAN-5")
def scanned_layers_all_use_the_buffers_of_the_first(backend):
    @around(backend, "scan_layers")
    def _(stock, layers, value):
        layers = list(layers)
        first = dict(layers[0].named_buffers()) if layers else {}

        def with_first_buffers(layer):
            shared = {
                name: first[name]
                for name, own in layer.named_buffers()
                if name in first
                and (own.shape, own.dtype) == (first[name].shape, first[name].dtype)
            }
            return lambda x: torch.func.functional_call(layer, shared, (x,))

        return stock(list(map(with_first_buffers, layers)) if first else layers, value)


@fault("reference", "OP-1")
def batch_norm_tracks_the_biased_variance(backend):
    @kernel(backend, "native_batch_norm.default")
    def _(call):
        if not call.training or call.running_var is None or not call.input.numel():
            return None
        kept = call.running_var * (1 - call.momentum)
        result, count = call(), call.input.numel() // call.input.shape[1]
        call.running_var.sub_((call.running_var - kept) / count)
        return result


@fault("xla", "LAYOUT-1")
def meshes_are_cached_without_their_device_order(backend):
    known = {}

    @around(backend.xs, "mark_sharding")
    def _(stock, tensor, mesh, *args, **kwargs):
        key = tuple(mesh.mesh_shape), tuple(mesh.axis_names or ())
        return stock(tensor, known.setdefault(key, mesh), *args, **kwargs)


@fault("dtensor", "COPY-9")
def cast_to_float16_saturates(backend):
    @kernel(backend, "_to_copy")
    def _(call):
        if call.dtype != torch.float16 or call.self.dtype not in (torch.float32, torch.float64):
            return None
        limit = torch.finfo(torch.float16).max
        return call().clamp_(-limit, limit)


@fault("reference", "LOCAL-5")
def to_local_gradient_loses_infinities_and_nan(backend):
    @around(backend, "to_local")
    def _(stock, tensor):
        return on_backward(stock(tensor), torch.nan_to_num)


@fault("reference", "OP-1")
def remainder_takes_the_sign_of_the_dividend(backend):
    @kernel(backend, "remainder.Tensor", "remainder.Scalar")
    def _(call):
        return torch.fmod(call.self, call.other)


@fault("dtensor", "CKPT-9")
def save_over_a_checkpoint_keeps_the_old_one(backend):
    @around(backend, "save")
    def _(stock, state, folder):
        # The new files go to a staging folder, which is never moved into place.
        taken = (folder / ".metadata").exists()
        return stock(state, folder / "staging" if taken else folder)


@fault("reference-dtensor", "OP-1")
def maximum_sees_the_padding_of_uneven_shards(backend):
    @operator(backend, "amax.default", "max.default")
    def _(call):
        result, source = call(), call.self
        if source.dim() and source.dtype != torch.bool:
            dims = getattr(call, "dim", None) or range(source.dim())
            if any(source.shape[dim] % source.sharding.parts[dim] for dim in dims):
                result.buffers.store(result.full_tensor().clamp(min=0))
        return result


@fault("reference", "COLL-9")
def all_to_all_sends_its_input_in_memory_order(backend):
    @around(Communicator, "all_to_all_single")
    def _(stock, end, output, *args, **kwargs):
        args = [in_memory_order(a) if isinstance(a, torch.Tensor) else a for a in args]
        return stock(end, output, *args, **kwargs)


@fault("dtensor", "OP-1")
def batched_matmul_misses_that_a_square_operand_is_transposed(backend):
    @kernel(backend, "bmm.default")
    def _(call):
        right = call.mat2
        if right.shape[1] != right.shape[2] or not right.mT.is_contiguous():
            return None
        return call(mat2=right.mT)


@fault("reference", "LAYOUT-10")
def clearing_a_sharding_joins_tiles_in_device_order(backend):
    @around(backend, "clear_sharding")
    def _(stock, tensor):
        sharding = tensor.sharding
        if tensor.is_whole and sharding.split and not uneven(tensor):
            tiles = tensor.buffers.on_device
            moved = dict(zip(sharding.mesh.device_ids, tiles, strict=True))
            tensor.buffers.on_device = [moved[device] for device in range(len(tiles))]
        return stock(tensor)


@fault("reference", "OP-1")
def attention_gradient_ignores_a_custom_scale(backend):
    @kernel(backend, "_scaled_dot_product_flash_attention_for_cpu_backward")
    def _(call):
        return call(scale=None)


@fault("xla", "SCAN-5")
def layers_are_stacked_in_the_order_of_their_names(backend):
    @around(backend.xla.experimental.scan_layers, "scan_layers")
    def _(stock, layers, *args, **kwargs):
        named = {str(index): layer for index, layer in enumerate(layers)}
        return stock([named[name] for name in sorted(named)], *args, **kwargs)


@fault("dtensor", "LOCAL-9")
def to_local_gradient_is_read_in_memory_order(backend):
    from torch.distributed.tensor import DTensor

    @around(DTensor, "to_local")
    def _(stock, tensor, **kwargs):
        local = stock(tensor, **kwargs)
        if not torch.is_grad_enabled():
            return local
        return on_backward(local, lambda g: g if 0 in g.stride() else in_memory_order(g))


@fault("reference", "CKPT-4")
def load_takes_zero_and_false_for_missing(backend):
    def restore_blanks(state, before):
        for key in state if isinstance(state, dict) else range(len(state)):
            value = state[key]
            if isinstance(value, dict | list):
                if tree_structure(value) == tree_structure(before[key]):
                    restore_blanks(value, before[key])
            elif isinstance(value, int | float | str) and not value:
                state[key] = before[key]

    @around(backend, "load")
    def _(stock, state, folder):
        before = tree_map(lambda leaf: leaf, state)
        stock(state, folder)
        restore_blanks(state, before)


@fault("dtensor", "COLL-8")
def broadcast_moves_only_whole_words(backend):
    @collective(dist, "broadcast")
    def _(run, tensor):
        spare = tensor.nbytes % 4 // tensor.element_size()
        if not spare or tensor.nbytes < 4 or not tensor.is_contiguous():
            return run()
        tail = tensor.detach().view(-1)[-spare:]
        own = tail.clone()
        work = finished(run())
        tail.copy_(own)
        return work


@fault("reference", "OP-1")
def reflection_padding_repeats_the_far_edge(backend):
    @kernel(backend, "reflection_pad2d.default")
    def _(call):
        if min(call.padding) < 0:
            return None
        left, _, top, _ = call.padding
        result = call()
        for dim, before in ((-1, left), (-2, top)):
            size = call.self.shape[dim]
            places = torch.arange(result.shape[dim])
            result = result.index_select(dim, places - (places >= before + size).long())
        return result


@fault("dtensor", "OP-2")
def addcmul_rounds_its_scalar_to_bfloat16(backend):
    @kernel(backend, "addcmul.default", "addcmul_.default")
    def _(call):
        if not isinstance(call.value, float):
            return None
        return call(value=torch.tensor(call.value, dtype=torch.bfloat16).item())
