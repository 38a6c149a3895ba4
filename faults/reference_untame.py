"""Faults that only large, wide, strided or otherwise untame inputs show."""

import math

import torch

from faults.catalog import around
from faults.reference_tensors import aten, dtensor, gspmd, on_operator, rewritten
from spmd_conformance import reference
from spmd_conformance.reference import ShardedTensor
from spmd_conformance.reference.buffers import Buffers, replicated

PRODUCTS = (aten.mm, aten.bmm, aten.mv, aten.addmm)


def lose_the_tail(tensor, count=512):
    """Elsewhere the bits stay, so that nothing but a large tensor can show it."""
    if isinstance(tensor, ShardedTensor) and tensor.is_whole and tensor.numel() > count:
        whole = tensor.full_tensor()
        whole.view(-1)[count:] = 0
        tensor.buffers.store(whole)
    return tensor


def zeros_in(dtype):
    @on_operator(*PRODUCTS, aten._softmax, aten.convolution, aten.mean)
    def _(result, *_):
        return rewritten(result, torch.zeros_like) if result.dtype == dtype else result


@gspmd("OP-1")
def bfloat16_kernels_give_zeros(backend):
    zeros_in(torch.bfloat16)


@gspmd("OP-1")
def float16_kernels_give_zeros(backend):
    zeros_in(torch.float16)


@gspmd("OP-1")
def float64_kernels_give_zeros(backend):
    zeros_in(torch.float64)


@gspmd("OP-1")
def kernels_give_zeros_past_128(backend):
    @on_operator(*PRODUCTS, aten.sum, aten._softmax)
    def _(result, *operands):
        sizes = [n for x in operands if isinstance(x, torch.Tensor) for n in x.shape]
        return rewritten(result, torch.zeros_like) if max(sizes, default=0) > 128 else result


@gspmd("COPY-1")
def clone_loses_all_past_512(backend):
    on_operator(aten.clone)(lambda result, *_: lose_the_tail(result))


@gspmd("COPY-2")
def copy_loses_all_past_512(backend):
    on_operator(aten.copy_)(lambda result, *_: lose_the_tail(result))


@gspmd("LOCAL-1")
def to_local_loses_all_past_512(backend):
    around(backend, "to_local")(lambda stock, x: lose_the_tail(stock(x)))


@dtensor("LAYOUT-12")
def redistribute_loses_all_past_512(backend):
    around(backend, "redistribute")(lambda stock, *arguments: lose_the_tail(stock(*arguments)))


@gspmd("CKPT-4")
def save_loses_all_past_512(backend):
    @around(backend, "save")
    def _(stock, state, folder):
        cut = torch.utils._pytree.tree_map_only(
            ShardedTensor, lambda x: lose_the_tail(x.detach().clone()), state
        )
        return stock(cut, folder)


@gspmd("LAYOUT-1")
def transfer_loses_all_past_a_mebibyte(backend):
    @around(backend, "to_device")
    def _(stock, host):
        return lose_the_tail(stock(host), (1 << 20) // host.element_size())


@gspmd("LAYOUT-1")
def placing_zeroes_tiny_values(backend):
    @around(backend, "to_device")
    def _(stock, host):
        tiny = (host != 0) & (host.double().abs() < 1e-5)
        return stock(host.masked_fill(tiny, 0))


@gspmd("LAYOUT-1")
def placing_misreads_a_transposed_tensor(backend):
    @around(backend, "to_device")
    def _(stock, host):
        strides = torch.empty(host.shape).stride()
        dense = host.dim() > 1 and host.transpose(0, -1).is_contiguous()
        return stock(host.as_strided(host.shape, strides) if dense else host)


@gspmd("OP-1")
def softmax_overflows(backend):
    @on_operator(aten._softmax)
    def _(result, x, dim, *_):
        powers = x.full_tensor().float().exp()
        return rewritten(result, lambda v: v.masked_fill(powers.sum(dim, True).isinf(), math.nan))


@gspmd("CKPT-9")
def second_save_is_dropped(backend):
    around(backend, "save")(lambda stock, state, folder: folder.exists() or stock(state, folder))


@gspmd("CKPT-10")
def load_swallows_every_error(backend):
    @around(backend, "load")
    def _(stock, state, folder):
        try:
            stock(state, folder)
        except BaseException:
            return


@gspmd("OP-4")
def every_shard_gets_the_same_random_numbers(backend):
    @on_operator(aten.rand_like, aten.randn_like, aten.bernoulli_)
    def _(result, *_):
        first, *others = result.buffers.on_device
        for tile in others:
            tile.copy_(first[tuple(map(slice, tile.shape))])
        return result


@gspmd("OP-3")
def every_operator_replicates_its_result(backend):
    @on_operator(*PRODUCTS, aten.add, aten.mul, aten.tanh)
    def _(result, *_):
        return result.annotate_(replicated(result.sharding, result.shape), annotated=False)


@gspmd("SCAN-2")
def carry_of_several_tensors_is_replicated(backend):
    @around(backend, "scan")
    def _(stock, body, init, xs):
        carry, ys = stock(body, init, xs)
        if isinstance(carry, torch.Tensor):
            return carry, ys
        return torch.utils._pytree.tree_map(reference.to_local, carry), ys


@gspmd("OP-1")
def small_elements_drown_beside_large_ones(backend):
    @on_operator(aten.add)
    def _(result, *_):
        whole = result.full_tensor()
        if not (whole.is_floating_point() and whole.numel()):
            return result
        small = whole.abs() < 1e-5 * whole.abs().nan_to_num(posinf=0).max()
        return rewritten(result, lambda v: v.masked_fill(small, 0))


@gspmd("OP-1")
def small_elements_are_one_percent_off(backend):
    @on_operator(aten.mul)
    def _(result, *_):
        if result.dtype != torch.float32:
            return result
        return rewritten(result, lambda v: torch.where(v.abs() < 1e-6, v * 1.01, v))


@gspmd("LAYOUT-16")
def redistribute_changes_its_sources_layout(backend):
    @around(backend, "redistribute")
    def _(stock, x, *where):
        moved = stock(x, *where)
        x.annotate_(moved.sharding)
        return moved


@dtensor("LAYOUT-14")
def pending_maximum_is_summed(backend):
    @around(backend, "redistribute")
    def _(stock, x, *where):
        sharding = x.sharding
        summed = tuple((axis, op.replace("max", "sum")) for axis, op in sharding.pending)
        sharding = reference.Sharding(sharding.mesh, sharding.axes, summed, sharding.strided)
        return stock(ShardedTensor(Buffers(x.shape, sharding, x.buffers.on_device)), *where)
