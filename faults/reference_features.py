"""Faults in the reference's `to_local`, collectives, scan and checkpoints."""

import torch

from faults.catalog import around
from faults.reference_tensors import dtensor, gspmd
from spmd_conformance import reference
from spmd_conformance.reference import Communicator, HostShards, local, tensor
from spmd_conformance.reference.buffers import Buffers, replicated


@gspmd("LOCAL-1")
def to_local_is_the_first_shard(backend):
    backend.to_local = lambda x: backend.to_device(x.shards()[0].data)


@gspmd("LOCAL-3")
def to_local_ignores_no_grad(backend):
    backend.to_local = torch.enable_grad()(backend.to_local)


@gspmd("LOCAL-4")
def missing_gradient_becomes_zeros(backend):
    @around(backend, "to_local")
    def _(stock, x):
        result = stock(x)
        if x.grad is None:
            result.grad = torch.zeros_like(x)
        return result


@gspmd("LOCAL-5")
def second_backward_overwrites(backend):
    @around(backend, "to_local")
    def _(stock, x):
        if x.is_leaf:
            x.grad = None
        return stock(x)


@gspmd("LOCAL-6")
def gradient_comes_back_replicated(backend):
    def backward(ctx, gradient):
        everywhere = replicated(ctx.sharding, gradient.shape)
        return reference.ShardedTensor(Buffers.scatter(gradient.full_tensor(), everywhere)), None

    tensor._Redistribute.backward = staticmethod(backward)


@gspmd("LOCAL-7")
def sharding_cuts_the_graph(backend):
    @around(backend, "shard")
    def _(stock, x, *where):
        return stock(x, *where).detach()


@dtensor("LOCAL-8")
def local_shard_is_a_copy(backend):
    @around(reference, "to_local_by_rank")
    def _(stock, *arguments):
        return [part.clone() for part in stock(*arguments)]


@dtensor("LOCAL-9")
def local_gradients_always_summed(backend):
    reference.to_local_by_rank = lambda x, partial: local._ToLocalByRank.apply(x, True)


@gspmd("COLL-1")
def scalar_gather_skips_own_slot(backend):
    @around(Communicator, "all_gather")
    def _(stock, self, outputs, value, group=None):
        outputs = list(outputs)
        if value.dim() == 0:
            outputs[self._members(group).index(self.rank)] = torch.empty_like(value)
        stock(self, outputs, value, group)


@gspmd("COLL-2")
def subgroups_taken_for_blocks(backend):
    @around(Communicator, "all_gather")
    def _(stock, self, outputs, value, group=None):
        first = self.rank // len(outputs) * len(outputs)
        stock(self, outputs, value, range(first, first + len(outputs)))


@gspmd("COLL-4")
def gathered_scalars_added_to_the_buffer(backend):
    @around(Communicator, "all_gather_into_tensor")
    def _(stock, self, output, value, group=None):
        before = output.clone()
        stock(self, output, value, group)
        if value.dim() == 0:
            output += before


@gspmd("COLL-6")
def all_reduce_ignores_the_group(backend):
    @around(Communicator, "all_reduce")
    def _(stock, self, value, op, group=None):
        stock(self, value, op)


@gspmd("COLL-11")
def smaller_group_joins_the_first(backend):
    @around(Communicator, "all_reduce")
    def _(stock, self, value, group=None):
        stock(self, value, group=range(len(group)))


@gspmd("SCAN-1")
def scan_of_length_1_skips_the_carry(backend):
    @around(backend, "scan")
    def _(stock, body, init, xs):
        carry, ys = stock(body, init, xs)
        return init if isinstance(xs, torch.Tensor) and len(xs) == 1 else carry, ys


@gspmd("SCAN-1")
def integer_carry_becomes_float(backend):
    @around(backend, "scan")
    def _(stock, body, init, xs):
        integer = isinstance(init, torch.Tensor) and init.dtype == torch.int64
        return stock(body, init.float() if integer else init, xs)


@gspmd("SCAN-4")
def scan_gradients_replicated(backend):
    gradient_comes_back_replicated(backend)


@gspmd("CKPT-2")
def snapshot_turns_tuples_into_lists(backend):
    def listed(value):
        if isinstance(value, dict):
            return {key: listed(member) for key, member in value.items()}
        return list(map(listed, value)) if isinstance(value, list | tuple) else value

    @around(backend, "snapshot")
    def _(stock, state):
        return listed(stock(state))


@gspmd("CKPT-3")
def snapshot_shares_unpadded_shards(backend):
    tensor._pad = lambda tile, shape: tile


@gspmd("CKPT-5")
def saved_snapshot_drops_its_last_shard(backend):
    @around(HostShards, "assemble")
    def _(stock, self):
        whole = stock(self)
        whole[self.shards[-1].indices] = 0
        return whole


@gspmd("CKPT-7")
def optimizer_state_not_restored(backend):
    @around(backend, "load")
    def _(stock, state, folder):
        stock({key: value for key, value in state.items() if key != "optimizer"}, folder)
