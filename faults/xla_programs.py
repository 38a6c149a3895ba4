"""Faults in what torch_xla builds on single tensors: local code and parallel modules."""

import torch

from faults.catalog import around, fault
from faults.patching import on_backward


@fault("xla", "LOCAL-11")
def manual_sharding_takes_the_tiles_in_reverse(backend):
    @around(backend.xs, "enable_manual_sharding")
    def _(stock, tensor, spec, *, mesh):
        return stock(tensor.flip(0) if spec[0] is not None else tensor, spec, mesh=mesh)


@fault("xla", "LOCAL-12")
def annotated_gradient_is_summed_over_replicas(backend):
    @around(backend.xs, "mark_sharding_with_gradients")
    def _(stock, tensor, mesh, spec):
        return stock(on_backward(tensor.clone(), lambda g: g * mesh.size()), mesh, spec)


@fault("xla", "TRAIN-1")
def input_loader_repeats_the_first_rows(backend):
    from torch_xla.core import xla_model

    @around(xla_model, "send_cpu_data_to_device")
    def _(stock, batches, *args, **kwargs):
        return stock([rows[:1].expand_as(rows).clone() for rows in batches], *args, **kwargs)


@fault("xla", "TRAIN-6")
def hosts_rows_reach_its_devices_in_reverse(backend):
    from torch_xla.core import xla_model

    @around(xla_model, "send_cpu_data_to_device")
    def _(stock, rows, device, sharding):
        return stock(torch.cat(rows.chunk(backend.setup.devices)[::-1]), device, sharding)
