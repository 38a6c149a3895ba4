"""Faults patched into torch_xla's collectives, scan and checkpoints."""

import dataclasses
import importlib

import torch
from torch.distributed import ReduceOp

from faults.catalog import around
from faults.xla_tensors import xla


def process_group():
    return importlib.import_module("torch_xla.distributed.xla_backend").ProcessGroupXla


@xla("COLL-1")
def scalars_gathered_in_reverse(backend):
    @around(process_group(), "allgather")
    def _(stock, self, outputs, inputs, options=None):
        return stock(self, [outputs[0][::-1]] if inputs[0].dim() == 0 else outputs, inputs, options)


@xla("COLL-2")
def gathered_through_bfloat16(backend):
    @around(process_group(), "allgather")
    def _(stock, self, outputs, inputs, options=None):
        return stock(self, outputs, [x.bfloat16().to(x.dtype) for x in inputs], options)


@xla("COLL-3")
def stacked_output_interleaved(backend):
    @around(process_group(), "_allgather_base")
    def _(stock, self, output, value, options):
        work = stock(self, output, value, options)
        if output.dim() > max(value.dim(), 1):
            output.copy_(output.transpose(0, 1).reshape(output.shape))
        return work


@xla("COLL-5")
def negative_dim_means_zero(backend):
    @around(backend.xla.core.xla_model, "all_gather")
    def _(stock, value, dim=0, **options):
        return stock(value, max(dim, 0), **options)


@xla("COLL-6")
def minimum_is_maximum(backend):
    @around(process_group(), "_get_reduce_type")
    def _(stock, self, op):
        return stock(self, ReduceOp.MAX if op == ReduceOp.MIN else op)


@xla("COLL-7")
def reduce_scatter_always_sums(backend):
    @around(backend.xla.core.xla_model, "reduce_scatter")
    def _(stock, kind, *arguments, **options):
        return stock("sum", *arguments, **options)


@xla("COLL-8")
def broadcast_takes_the_group_rank_for_global(backend):
    torch.distributed.get_global_rank = lambda group, rank: rank


@xla("COLL-9")
def all_to_all_outputs_rotated(backend):
    @around(backend.xla.core.xla_model, "all_to_all")
    def _(stock, *arguments, **options):
        return stock(*arguments, **options).roll(1, 0)


@xla("COLL-10")
def gather_skips_the_roots_own_tensor(backend):
    @around(process_group(), "gather")
    def _(stock, self, outputs, inputs, options):
        return stock(self, [[torch.empty_like(o[0]), *o[1:]] for o in outputs], inputs, options)


@xla("SCAN-1")
def scan_runs_backwards(backend):
    @around(backend.xla.experimental.scan, "_scan_impl_flat")
    def _(stock, body, init, xs, reverse=False):
        return stock(body, init, xs, not reverse)


@xla("SCAN-2")
def stacked_outputs_replicated(backend):
    @around(backend.xla.experimental.scan, "scan")
    def _(stock, *arguments):
        carry, ys = stock(*arguments)
        backend.xs.mark_sharding(ys, backend.xs.get_1d_mesh(), (None,) * ys.dim())
        return carry, ys


@xla("SCAN-3")
def backward_scan_runs_forwards(backend):
    @around(backend.xla.experimental.scan, "_scan_impl_flat")
    def _(stock, body, init, xs, reverse=False):
        return stock(body, init, xs)


@xla("SCAN-5")
def layers_stacked_in_reverse(backend):
    @around(backend.xla.experimental.scan_layers, "scan_layers")
    def _(stock, layers, value):
        return stock(layers[::-1], value)


@xla("CKPT-1")
def snapshot_swaps_tensors(backend):
    @around(backend.checkpoint._helpers, "_cpu_shards_from_tensors")
    def _(stock, tensors):
        return stock(tensors[::-1])


@xla("CKPT-2")
def snapshot_splits_replicated_tensors(backend):
    backend.checkpoint._helpers._is_sharded_tensor = lambda x: hasattr(x, "local_shards")


@xla("CKPT-4")
def load_fills_first_replicas_only(backend):
    @around(backend.xs.XLAShardedTensor, "load_local_shards_")
    def _(stock, self, shards):
        pairs = zip(shards, self.local_shards, strict=True)
        stock(self, [old if new.replica_id else new for new, old in pairs])


@xla("CKPT-4")
def load_skips_values_that_are_not_tensors(backend):
    backend.checkpoint.SPMDLoadPlanner.load_bytes = lambda self, item, value: None


@xla("CKPT-5")
def snapshot_shards_saved_in_reverse(backend):
    @around(backend.checkpoint._helpers, "_cpu_shards_from_tensors")
    def _(stock, tensors):
        snapshots = stock(tensors)
        for each in snapshots:
            pairs = zip(each.shards, each.shards[::-1], strict=True)
            each.shards = [dataclasses.replace(a, data=b.data) for a, b in pairs]
        return snapshots


@xla("CKPT-6")
def load_ignores_offsets_within_a_shard(backend):
    @around(backend.checkpoint.planners, "narrow_tensor_by_index")
    def _(stock, tensor, offsets, sizes):
        return stock(tensor, [0] * len(offsets), sizes)


@xla("CKPT-8")
def async_save_reads_the_live_state(backend):
    def save_async(self, step, state):
        self.join = lambda: self._save(step, state)

    backend.checkpoint.CheckpointManager.save_async = save_async
