"""Faults in the reference's layouts, copies and operators."""

import math
from functools import partial

import torch

from faults.catalog import around, fault
from spmd_conformance.reference import ShardedTensor, Sharding, mesh, tensor
from spmd_conformance.reference.buffers import Buffers, replicated

aten = torch.ops.aten
gspmd, dtensor = partial(fault, "reference"), partial(fault, "reference-dtensor")


def on_operator(*operators):
    """The decorated function gets the right result and the operands, and returns the result."""

    def install(change):
        stock = ShardedTensor.__torch_dispatch__

        def dispatch(cls, op, types, args=(), kwargs=None):
            result = stock(op, types, args, kwargs)
            return change(result, *args) if op.overloadpacket in operators else result

        ShardedTensor.__torch_dispatch__ = classmethod(dispatch)

    return install


def rewritten(result, change):
    result.buffers.store(change(result.full_tensor()))
    return result


def padding(x, dim):
    return -x.shape[dim] % x.sharding.parts[dim]


@gspmd("LAYOUT-1")
def bfloat16_travels_as_half(backend):
    @around(backend, "to_device")
    def _(stock, host):
        return stock(host.half().bfloat16() if host.dtype == torch.bfloat16 else host)


@gspmd("LAYOUT-1")
def label_lists_devices_in_order(backend):
    @around(Sharding, "hlo")
    def _(stock, self):
        in_order = mesh.Mesh(range(self.mesh.size), self.mesh.shape)
        return stock(Sharding(in_order, self.axes))


@gspmd("LAYOUT-1")
def fifth_dimension_never_split(backend):
    @around(mesh.Mesh, "sharding")
    def _(stock, self, spec):
        return stock(self, [entry if dim < 4 else None for dim, entry in enumerate(spec)])


@gspmd("LAYOUT-3")
def last_replica_never_written(backend):
    @around(ShardedTensor, "annotate_")
    def _(stock, self, sharding, annotated=True):
        stock(self, sharding, annotated)
        for holders in sharding.holders.values():
            if sharding.split and len(holders) > 1:
                self.buffers.on_device[holders[-1]].zero_()
        return self


@gspmd("LAYOUT-4")
def remainder_spread_over_tiles(backend):
    mesh._tile = lambda span, parts, n: slice(span.stop * n // parts, span.stop * (n + 1) // parts)


@dtensor("LAYOUT-4")
def nested_split_done_in_one_step(backend):
    @around(Sharding, "index")
    def _(stock, self, device, shape):
        flat = mesh.Mesh(self.mesh.device_ids, self.mesh.shape)
        return stock(Sharding(flat, self.axes), device, shape)


@gspmd("LAYOUT-5")
def scalar_on_the_first_device_only(backend):
    @around(backend, "shard")
    def _(stock, *arguments):
        result = stock(*arguments)
        for buffer in result.buffers.on_device[1:] if result.dim() == 0 else ():
            buffer.zero_()
        return result


@gspmd("LAYOUT-6")
def host_copy_through_float32(backend):
    backend.to_host = lambda x: x.full_tensor().float().to(x.dtype)


@dtensor("LAYOUT-11")
def placements_forget_inner_axes(backend):
    @around(Sharding, "placements")
    def _(stock, self):
        return stock(Sharding(self.mesh, tuple(group[:1] for group in self.axes)))


@dtensor("LAYOUT-12")
def redistribute_between_dimensions_does_nothing(backend):
    @around(backend, "redistribute")
    def _(stock, x, case, placements):
        moved = stock(x, case, placements)
        return x if x.sharding.split and moved.sharding.split else moved


@dtensor("LAYOUT-13")
def full_tensor_keeps_padding(backend):
    def full_tensor(x):
        pads = [amount for dim in reversed(range(x.dim())) for amount in (0, padding(x, dim))]
        return torch.nn.functional.pad(x.full_tensor(), pads)

    backend.full_tensor = full_tensor


@gspmd("COPY-1")
def clone_forgets_device_order(backend):
    @on_operator(aten.clone)
    def _(result, source):
        own = source.sharding
        in_order = mesh.Mesh(range(own.mesh.size), own.mesh.shape)
        return result.annotate_(Sharding(in_order, own.axes))


@dtensor("COPY-2")
def copy_takes_the_sources_layout(backend):
    tensor._take_layout = lambda destination, source: destination.annotate_(source.sharding)


@gspmd("COPY-3")
def copy_from_host_through_float32(backend):
    @on_operator(aten.copy_)
    def _(result, destination, source, *_):
        from_host = not isinstance(source, ShardedTensor)
        return rewritten(result, lambda v: v.float().to(v.dtype)) if from_host else result


@gspmd("COPY-4")
def copy_from_host_replicates(backend):
    @on_operator(aten.copy_)
    def _(result, destination, source, *_):
        if isinstance(source, ShardedTensor):
            return result
        return result.annotate_(replicated(result.sharding, result.shape))


@gspmd("COPY-6")
def deepcopy_of_a_parameter_is_a_plain_tensor(backend):
    ShardedTensor.__deepcopy__ = lambda self, memo: self.detach().clone()


@gspmd("COPY-7")
def copy_shares_buffers_when_layouts_match(backend):
    @on_operator(aten.copy_)
    def _(result, destination, source, *_):
        if isinstance(source, ShardedTensor) and source.sharding.axes == result.sharding.axes:
            result.buffers = source.buffers
        return result


@gspmd("COPY-8")
def detach_copies(backend):
    @on_operator(aten.detach)
    def _(result, source):
        return ShardedTensor(Buffers.scatter(source.full_tensor(), source.sharding))


@gspmd("COPY-9")
def casts_lose_nan_and_infinity(backend):
    @on_operator(aten._to_copy)
    def _(result, source):
        return rewritten(result, torch.nan_to_num)


@gspmd("COPY-10")
def load_state_dict_skips_split_buffers(backend):
    @around(torch.nn.Module, "load_state_dict")
    def _(stock, self, state):
        kept = {name for name, buffer in self.named_buffers() if buffer.sharding.split}
        return stock(self, {name: state[name] for name in state if name not in kept}, strict=False)


@gspmd("PROG-1")
def update_of_a_slice_is_lost(backend):
    @on_operator(aten.slice)
    def _(result, *_):
        return ShardedTensor(Buffers.scatter(result.full_tensor(), result.sharding))


@gspmd("PROG-1")
def second_reshard_is_ignored(backend):
    @around(backend, "clear_sharding")
    def _(stock, x):
        x.clears = getattr(x, "clears", 0) + 1
        return stock(x)

    @around(backend, "shard")
    def _(stock, x, *where):
        return x if getattr(x, "clears", 0) > 1 else stock(x, *where)


@gspmd("OP-1")
def padding_wins_a_maximum(backend):
    @on_operator(aten.amax, aten.max)
    def _(result, x, *_):
        padded = isinstance(result, ShardedTensor) and any(padding(x, d) for d in range(x.dim()))
        return rewritten(result, torch.relu) if padded else result


@gspmd("OP-1")
def softmax_of_each_shard_alone(backend):
    @on_operator(aten._softmax, aten._log_softmax)
    def _(result, x, dim, *_):
        chunks = x.full_tensor().chunk(x.sharding.parts[dim], dim)
        if len(chunks) == 1:
            return result
        return rewritten(result, lambda _: torch.cat([part.softmax(dim) for part in chunks], dim))


@gspmd("OP-1")
def product_summed_over_replicas_too(backend):
    @on_operator(aten.mm, aten.bmm, aten.mv)
    def _(result, x, y):
        replicas = x.sharding.mesh.size // math.prod(x.sharding.parts)
        return rewritten(result, lambda v: v * replicas) if x.sharding.split else result


@gspmd("OP-2")
def gradients_of_replicated_weights_not_summed(backend):
    @around(torch.optim.SGD, "step")
    def _(stock, self):
        for weight in self.param_groups[0]["params"]:
            if not weight.sharding.split:
                weight.grad /= weight.sharding.mesh.size
        return stock(self)
