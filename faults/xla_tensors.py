"""Faults patched into torch_xla's layouts, copies and operators."""

from functools import partial

import numpy as np
import torch

from faults.catalog import around, fault

xla, patched = partial(fault, "xla"), partial(fault, "xla-patched")


def sharding_of(backend, tensor):
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.device.type == "xla"
    return backend.xla._XLAC._get_xla_sharding_spec(tensor) if plain else ""


def through_host(tensor):
    return tensor.detach().cpu().to(tensor.device)


@xla("LAYOUT-1")
def mesh_ignores_device_order(backend):
    backend.xs.Mesh.get_logical_mesh = lambda self: np.arange(self.size()).reshape(self.mesh_shape)


@xla("LAYOUT-1")
def mesh_is_column_major(backend):
    backend.xs.Mesh.get_logical_mesh = lambda m: m.device_ids.reshape(m.mesh_shape, order="F")


@xla("LAYOUT-1")
def axis_names_sorted(backend):
    backend.xs.Mesh.get_axis_name_idx = lambda self, name: sorted(self.axis_names).index(name)


@xla("LAYOUT-1")
def sharding_cache_ignores_device_order(backend):
    cache = {}

    @around(backend.xs.Mesh, "get_op_sharding")
    def _(stock, self, spec):
        return cache.setdefault((self.mesh_shape, self.axis_names, spec), stock(self, spec))


@xla("LAYOUT-1")
def shards_narrow_int64(backend):
    @around(backend.xla._XLAC, "_get_local_shards")
    def _(stock, tensors):
        return [
            [(data.int().long() if data.dtype == torch.int64 else data, at) for data, at in shards]
            for shards in stock(tensors)
        ]


@xla("LAYOUT-2")
def tuple_axes_sorted(backend):
    @around(backend.xs.xla_sharding, "_get_tile_assignment")
    def _(stock, mesh, spec):
        return stock(mesh, tuple(tuple(sorted(e)) if isinstance(e, tuple) else e for e in spec))


@xla("LAYOUT-3")
def replication_groups_interleaved(backend):
    @around(backend.xs.xla_sharding, "_get_group_assignment")
    def _(stock, *arguments):
        assignment, groups = stock(*arguments)
        return assignment, groups and np.reshape(groups, (-1, len(groups))).T.tolist()


@xla("LAYOUT-3")
def partial_replica_ids_all_zero(backend):
    @around(backend.xla._XLAC, "_get_local_shard_replica_and_indices")
    def _(stock, tensors):
        return [[(r if i is Ellipsis else 0, i) for r, i in shards] for shards in stock(tensors)]


@xla("LAYOUT-4")
def indices_include_padding(backend):
    @around(backend.xs.XLAShard, "__init__")
    def _(stock, self, data, indices, *rest):
        if indices is not Ellipsis:
            indices = [
                slice(i.start, i.start + n) for i, n in zip(indices, data.shape, strict=True)
            ]
        stock(self, data, indices, *rest)


@xla("LAYOUT-7")
def mesh_accepts_repeated_names(backend):
    @around(backend.xs.Mesh, "__init__")
    def _(stock, self, ids, shape, names=None):
        repeated = names and len(set(names)) < len(names)
        stock(self, ids, shape, None if repeated else names)


@xla("LAYOUT-8")
def short_spec_padded(backend):
    @around(backend.xs, "mark_sharding")
    def _(stock, tensor, mesh, spec):
        return stock(tensor, mesh, (*spec, *[None] * (tensor.dim() - len(spec))))


@xla("LAYOUT-9")
def pending_tensor_not_annotated(backend):
    @around(backend.xla._XLAC, "_xla_mark_sharding")
    def _(stock, tensor, sharding):
        if "aten::" not in backend.xla._XLAC._get_xla_tensors_text([tensor]):
            stock(tensor, sharding)


@xla("LAYOUT-10")
def partial_sharding_not_cleared(backend):
    @around(backend.xla._XLAC, "_xla_clear_sharding")
    def _(stock, tensor):
        if "last_tile" not in sharding_of(backend, tensor):
            stock(tensor)


@xla("LAYOUT-11")
def placements_count_dimensions_from_the_end(backend):
    from torch.distributed.tensor import Shard

    def placements(self):
        own = self._spec.placements
        return [Shard(self.dim() - 1 - p.dim) if p.is_shard() else p for p in own]

    backend.xs.XLAShardedTensor.placements = property(placements)


@xla("COPY-1")
def clone_drops_partial_sharding(backend):
    @around(torch.Tensor, "clone")
    def _(stock, self, **options):
        partly = "last_tile" in sharding_of(backend, self)
        return through_host(self) if partly else stock(self, **options)


@xla("COPY-2")
def copy_keeps_the_destinations_sharding(backend):
    @around(torch.Tensor, "copy_")
    def _(stock, self, source, *rest):
        return stock(self, source.cpu() if sharding_of(backend, self) else source, *rest)


@xla("COPY-5")
def data_assignment_drops_sharding(backend):
    stock = torch._C.TensorBase.data
    torch.Tensor.data = property(
        stock.__get__, lambda self, x: stock.__set__(self, through_host(x))
    )


@xla("COPY-6")
def deepcopy_of_a_parameter_drops_sharding(backend):
    torch.nn.Parameter.__deepcopy__ = lambda self, memo: torch.nn.Parameter(through_host(self))


@xla("COPY-7")
def clone_of_a_split_tensor_is_an_alias(backend):
    @around(torch.Tensor, "clone")
    def _(stock, self, **options):
        return self.detach() if "devices" in sharding_of(backend, self) else stock(self, **options)


@xla("COPY-11")
def optimizer_step_replicates(backend):
    @around(torch.optim.Optimizer, "zero_grad")
    def _(stock, self):
        for weight in self.param_groups[0]["params"]:
            if weight.grad is not None:
                weight.data = through_host(weight)
        stock(self)


@xla("OP-1")
def mean_counts_padding(backend):
    @around(torch.Tensor, "mean")
    def _(stock, self, *dims, **options):
        if "devices" not in sharding_of(backend, self):
            return stock(self, *dims, **options)
        shards = backend.xs.xla_sharding.wrap_as_sharded_tensor(self).local_shards
        held = sum(shard.data.numel() for shard in shards if shard.replica_id == 0)
        return stock(self, *dims, **options) * (self.numel() / held)


@xla("PROG-1")
def clone_cached_until_a_sync(backend):
    clones = {}

    @around(torch.Tensor, "clone")
    def _(stock, self, **options):
        if not sharding_of(backend, self):
            return stock(self, **options)
        return clones.setdefault(id(self), (self, stock(self, **options)))[1]

    @around(backend.xla, "sync")
    def _(stock):
        clones.clear()
        stock()


@patched("LOCAL-2")
def to_local_shares_storage(backend):
    backend.xs.XLAShardedTensor.to_local = lambda self: self.global_tensor


@patched("LOCAL-3")
def to_local_detaches(backend):
    @around(backend.xs.XLAShardedTensor, "to_local")
    def _(stock, self):
        return stock(self).detach()


@patched("LOCAL-4")
def to_local_shares_the_gradient(backend):
    @around(backend.xs.XLAShardedTensor, "to_local")
    def _(stock, self):
        local = stock(self)
        local.grad = self.grad
        return local


@patched("LOCAL-5")
def backward_assumes_a_sum(backend):
    from spmd_conformance.patches.local import _ToLocal

    _ToLocal.backward = staticmethod(lambda ctx, gradient: torch.ones_like(gradient))
