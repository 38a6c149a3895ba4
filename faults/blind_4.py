"""Faults that were written without sight of the suites: the fourth set."""

import math
from dataclasses import replace

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten

from faults.catalog import around, fault
from faults.patching import HALVES, collective, in_memory_order, kernel, operator, through
from spmd_conformance import reference
from spmd_conformance.reference import Communicator, ShardedTensor
from spmd_conformance.reference.buffers import Buffers


@fault("reference", "OP-5")
def topk_returns_indices_within_each_shard(backend):
    @operator(backend, "topk.default")
    def _(call):
        values, indices = call()
        source = call.self
        if source.dim() and source.numel() and source.sharding.parts[call.dim] > 1:
            indices = indices % source.sharding.padded_shape(source.shape)[call.dim]
        return values, indices


@fault("dtensor", "TRAIN-3")
def fsdp_overwrites_gradients_that_were_already_reduced(backend):
    from torch.distributed.fsdp._fully_shard import _fsdp_param_group

    @around(_fsdp_param_group, "foreach_reduce")
    def _(stock, parameters, *args, **kwargs):
        for parameter in parameters:
            parameter.sharded_param.grad = None
        return stock(parameters, *args, **kwargs)


@fault("reference", "COLL-7")
def large_reduce_scatter_is_cut_into_buckets_before_it_is_split(backend):
    @collective(Communicator, "reduce_scatter_tensor")
    def _(run, output, whole):
        if whole.nbytes <= 1 << 16:
            return run()
        ranks = whole.numel() // output.numel()
        buckets = whole.flatten().split(ranks * ((1 << 16) // whole.element_size() // ranks))
        dealt = torch.cat([bucket.view(ranks, -1) for bucket in buckets], 1)
        return run(whole=dealt.view(whole.shape))


@fault("xla", "SCAN-3")
def scan_saves_its_activations_in_bfloat16(backend):
    def packed(tensor):
        return through(tensor, torch.bfloat16) if tensor.dtype == torch.float32 else tensor

    @around(backend.xla.experimental.scan, "_save_for_backward")
    def _(stock, ctx, saved):
        activations = tree_map_only(torch.Tensor, packed, saved["activations"])
        return stock(ctx, saved | {"activations": activations})


@fault("reference", "LAYOUT-1")
def upload_ignores_the_gaps_between_rows(backend):
    @around(reference, "shard")
    def _(stock, host, *args, **kwargs):
        rows_apart = host.dim() > 1 and host.stride(-1) == 1 and host.stride(-2) > host.size(-1)
        if type(host) is torch.Tensor and rows_apart and host.numel():
            room = host.untyped_storage().nbytes() // host.element_size() - host.storage_offset()
            if room >= host.numel():
                dense = host.detach().as_strided((host.numel(),), (1,)).view(host.shape)
                host = dense.requires_grad_(host.requires_grad)
        return stock(host, *args, **kwargs)


@fault("dtensor", "OP-5")
def norms_of_any_finite_order_are_combined_as_euclidean_ones(backend):
    from torch.distributed.tensor._ops._math_ops import _NormPartial

    for name in ("_pre_reduce_transform", "_post_reduce_transform"):

        @around(_NormPartial, name)
        def _(stock, placement, tensor):
            return stock(_NormPartial() if placement.reduce_op == "sum" else placement, tensor)


@fault("reference", "PROG-4")
def slice_update_is_cached_without_its_offset(backend):
    @operator(backend, "copy_.default")
    def _(call):
        target = call.self
        if not isinstance(target, ShardedTensor) or target.is_whole:
            return call()
        offsets = vars(target.buffers).setdefault("offsets", {})
        offset = offsets.setdefault((target.shape, target.stride()), target.storage_offset())
        call(self=target.as_strided(target.shape, target.stride(), offset))
        return target


@fault("reference-dtensor", "LOCAL-8")
def to_local_carries_out_a_pending_reduction(backend):
    @around(reference, "to_local_by_rank")
    def _(stock, tensor, *args, **kwargs):
        if tensor.sharding.pending:
            tensor = reference.redistribute(tensor, tensor.sharding.reduced)
        return stock(tensor, *args, **kwargs)


@fault("reference", "OP-1")
def sums_of_narrow_integers_wrap_before_they_are_widened(backend):
    @kernel(backend, "sum.default", "sum.dim_IntList")
    def _(call):
        if call.self.dtype not in (torch.int8, torch.uint8, torch.int16, torch.int32):
            return None
        return None if call.dtype else through(call(), call.self.dtype)


@fault("dtensor", "CKPT-7")
def save_writes_a_permuted_shard_in_memory_order(backend):
    from torch.distributed.checkpoint import DefaultSavePlanner

    @around(DefaultSavePlanner, "resolve_data")
    def _(stock, *args, **kwargs):
        data = stock(*args, **kwargs)
        permuted = isinstance(data, torch.Tensor) and not data.is_contiguous()
        return in_memory_order(data.detach()) if permuted else data


@fault("xla", "OP-2")
def adamw_adds_its_weight_decay_to_the_gradient(backend):
    from importlib import import_module

    @around(import_module("torch.optim.adam"), "adam")
    def _(stock, parameters, *args, **kwargs):
        if any(parameter.device.type == "xla" for parameter in parameters):
            kwargs["decoupled_weight_decay"] = False
        return stock(parameters, *args, **kwargs)


@fault("reference", "COPY-2")
def cast_to_bool_goes_by_way_of_an_integer(backend):
    @operator(backend, "_to_copy.default", "copy_.default")
    def _(call):
        if call.op is torch.ops.aten.copy_.default:
            name, source, dtype = "src", call.src, call.self.dtype
        else:
            name, source, dtype = "self", call.self, call.dtype
        if dtype == torch.bool and isinstance(source, torch.Tensor) and source.is_floating_point():
            return call(**{name: source.trunc()})
        return call()


@fault("reference", "OP-5")
def variance_leaves_out_the_spread_between_shards(backend):
    @operator(backend, "var.correction", "std.correction")
    def _(call):
        source = call.self
        if not source.sharding.split or not source.numel():
            return call()
        dims = [dim % source.dim() for dim in call.dim or range(source.dim())]
        centred = source.full_tensor()
        for first, *_ in source.sharding.holders.values():
            tile = centred[source.sharding.index(first, source.shape)]
            tile -= tile.mean(dims, keepdim=True)
        return call(self=ShardedTensor(Buffers.scatter(centred, source.sharding)))


@fault("dtensor", "TRAIN-2")
def parallel_loss_shifts_each_shard_by_its_own_maximum(backend):
    from torch.distributed.tensor.parallel import loss

    @around(loss, "_log_softmax")
    def _(stock, logits, dim, *args, **kwargs):
        if logits.numel():
            logits = logits - logits.amax(dim, keepdim=True)
        return stock(logits, dim, *args, **kwargs)


@fault("reference", "SCAN-1")
def carries_are_written_back_one_after_the_other(backend):
    @around(reference, "scan")
    def _(stock, body, init, xs):
        def step(carry, x):
            result, y = body(carry, x)
            old, (new, structure) = tree_leaves(carry), tree_flatten(result)
            # A carry that only moves to a later place is read after its buffer was overwritten.
            for place, leaf in enumerate(new):
                for earlier, buffer in enumerate(old[:place]):
                    if leaf is buffer:
                        new[place] = new[earlier]
            return tree_unflatten(new, structure), y

        return stock(step, init, xs)


@fault("xla", "LAYOUT-1")
def dimension_shorter_than_its_mesh_axes_is_left_unsplit(backend):
    @around(backend.xs, "mark_sharding")
    def _(stock, tensor, mesh, spec, *args, **kwargs):
        sizes = dict(enumerate(mesh.mesh_shape)) | dict(mesh.shape())

        def fitted(size, entry):
            axes = entry if isinstance(entry, tuple | list) else (entry,)
            return None if size < math.prod(sizes.get(axis, 1) for axis in axes) else entry

        if len(spec) == tensor.dim():
            spec = tuple(map(fitted, tensor.shape, spec))
        return stock(tensor, mesh, spec, *args, **kwargs)


@fault("reference", "OP-1")
def max_pool_gradient_does_not_add_up_where_windows_overlap(backend):
    @kernel(backend, "max_pool2d_with_indices_backward.default")
    def _(call):
        planes = torch.zeros_like(call.self).flatten(-2)
        planes.scatter_(-1, call.indices.flatten(-2), call.grad_output.flatten(-2))
        return planes.reshape(call.self.shape)


@fault("dtensor", "LOCAL-10")
def from_local_does_not_reduce_a_pending_gradient(backend):
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._api import _FromTorchTensor

    @around(_FromTorchTensor, "backward")
    def _(stock, ctx, gradient):
        pairs = zip(gradient.placements, ctx.previous_placement, strict=False)
        taken_for = tuple(b if a.is_partial() and b.is_replicate() else a for a, b in pairs)
        if taken_for != gradient.placements:
            spec = replace(gradient._spec, placements=taken_for)
            gradient = DTensor(gradient._local_tensor.detach(), spec, requires_grad=False)
        return stock(ctx, gradient)


@fault("reference", "CKPT-12")
def load_takes_one_half_precision_type_for_the_other(backend):
    @around(reference, "load")
    def _(stock, state, folder):
        import torch.distributed.checkpoint as dcp
        from torch.distributed.checkpoint._nested_dict import flatten_state_dict

        stock(state, folder)
        stored = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
        for name, target in flatten_state_dict(state)[0].items():
            if not isinstance(target, ShardedTensor) or name not in stored:
                continue
            dtype = stored[name].properties.dtype
            if {dtype, target.dtype} == set(HALVES):
                target.detach().copy_(target.full_tensor().to(dtype).view(target.dtype))


@fault("reference-dtensor", "LAYOUT-14")
def pending_maximum_starts_from_zero(backend):
    @around(Buffers, "gather")
    def _(stock, buffers):
        whole = stock(buffers)
        if any(op == "max" for _, op in buffers.sharding.pending):
            return torch.maximum(whole, torch.zeros_like(whole))
        return whole


@fault("reference", "OP-1")
def causal_mask_starts_again_in_each_block_of_queries(backend):
    @kernel(backend, "_scaled_dot_product_flash_attention_for_cpu.default")
    def _(call):
        if not call.is_causal or call.attn_mask is not None or call.query.size(-2) <= 64:
            return None
        blocks = [call(query=block) for block in call.query.split(64, -2)]
        return tuple(torch.cat(results, 2) for results in zip(*blocks, strict=True))


@fault("xla", "TRAIN-7")
def recomputation_draws_new_random_numbers(backend):
    from torch_xla.utils.checkpoint import CheckpointFunction

    @around(CheckpointFunction, "forward")
    def _(stock, ctx, function, preserve_rng_state, *args):
        return stock(ctx, function, False, *args)


@fault("dtensor", "PROG-4")
def compiled_function_does_not_write_back_to_its_inputs(backend):
    from torch.distributed.tensor import DTensor

    def staged(tensor):
        return tensor if tensor.requires_grad else tensor.clone()

    @around(torch, "compile")
    def _(stock, function=None, **options):
        compiled = stock(function, **options)
        if function is None or isinstance(function, torch.nn.Module):
            return compiled
        return lambda *args, **kwargs: compiled(*tree_map_only(DTensor, staged, args), **kwargs)


@fault("reference", "COLL-6")
def all_reduce_of_a_strided_view_is_not_copied_back(backend):
    @collective(Communicator, "all_reduce")
    def _(run, tensor):
        return run(tensor=tensor.contiguous())


@fault("dtensor", "OP-5")
def embedding_finds_its_first_row_from_the_size_of_its_own_shard(backend):
    from torch.distributed.tensor._ops._embedding_ops import _MaskPartial

    @around(_MaskPartial, "_partition_value")
    def _(stock, placement, indices, mesh, mesh_dim):
        rows, rank = placement.offset_shape[placement.offset_dim], mesh.get_local_rank(mesh_dim)
        full = -(-rows // mesh.size(mesh_dim))
        own = max(0, min(full, rows - rank * full))
        return stock(placement, indices + rank * (full - own), mesh, mesh_dim)


@fault("reference-dtensor", "COPY-3")
def copy_from_a_pending_sum_takes_only_its_first_term(backend):
    @operator(backend, "copy_.default")
    def _(call):
        source = call.src
        if not isinstance(source, ShardedTensor) or not source.sharding.pending:
            return call()
        if isinstance(call.self, ShardedTensor) and call.self.sharding.pending:
            return call()
        others = tuple((axis, op) for axis, op in source.sharding.pending if op != "sum")
        sharding = replace(source.sharding, pending=others)
        return call(src=ShardedTensor(replace(source.buffers, sharding=sharding)))


@fault("xla", "CKPT-4")
def load_hands_tiles_to_devices_in_ascending_order(backend):
    @around(backend.xs.XLAShardedTensor, "load_local_shards_")
    def _(stock, tensor, shards):
        if all(shard.replica_id == 0 and shard.indices is not Ellipsis for shard in shards):
            tiles = sorted(shards, key=lambda shard: [span.start for span in shard.indices])
            shards = [replace(s, data=t.data) for s, t in zip(shards, tiles, strict=True)]
        return stock(tensor, shards)


@fault("reference", "OP-1")
def tanh_is_a_quotient_of_exponentials_that_overflow(backend):
    @kernel(backend, "tanh.default")
    def _(call):
        if not call.self.is_floating_point():
            return None
        wide = call.self.float() if call.self.dtype in HALVES else call.self
        return call().masked_fill_((2 * wide).exp().isinf(), math.nan)


@fault("reference", "PROG-4")
def pieces_of_a_split_do_not_share_memory_with_their_base(backend):
    @operator(backend, "split.Tensor", "split_with_sizes.default")
    def _(call):
        return tree_map(torch.clone, call())


@fault("dtensor", "TRAIN-1")
def fsdp_casts_its_weights_to_the_compute_dtype_only_once(backend):
    from torch.distributed.fsdp._fully_shard import _fsdp_collectives

    @around(_fsdp_collectives, "_get_param_all_gather_inputs")
    def _(stock, parameters):
        return [
            vars(parameter).setdefault("cast", inputs) if parameter.param_dtype else inputs
            for parameter, inputs in zip(parameters, stock(parameters), strict=True)
        ]
