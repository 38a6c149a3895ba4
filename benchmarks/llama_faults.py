"""Backends with a fault that the Llama meets. Its option `fault` names one."""

from typing import ClassVar

import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard
from torch.utils._python_dispatch import TorchDispatchMode

from faults.catalog import around
from faults.dtensor_faults import pending_sums_are_reduced_in_bfloat16, rewrapped
from faults.patching import operator
from spmd_conformance.backends.dtensor import DTensorBackend
from spmd_conformance.backends.xla import XlaBackend

rounded_sum = pending_sums_are_reduced_in_bfloat16


def short_product(backend):
    """Where the summed dimension is split, the last rank drops its last term."""

    @operator(backend, "mm")
    def _(call):
        left = call.self
        if left.placements != (Shard(1),) or dist.get_rank() < dist.get_world_size() - 1:
            return call()
        local = left.to_local().clone()
        local[:, -1] = 0
        return call(self=rewrapped(left, local))


def unsummed_gradient(backend):
    """Reduce-scatter gives each rank a part of its own input."""

    @around(dist, "reduce_scatter_tensor")
    def _(stock, output, input, **options):
        output.copy_(input.chunk(dist.get_world_size())[dist.get_rank()])


def on_xla(replaced, kernel):
    class Faulty(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            faulty = op is replaced and args[0].device.type == "xla"
            return (kernel if faulty else op)(*args, **(kwargs or {}))

    Faulty().__enter__()


def silu_gradient(backend):
    """It lacks the second term of the product rule."""
    on_xla(torch.ops.aten.silu_backward.default, lambda gradient, x: gradient * x.sigmoid())


def rough_rsqrt(backend):
    """It is off by a thousandth."""
    on_xla(torch.ops.aten.rsqrt.default, lambda x: x.rsqrt() * 1.001)


class Planted:
    def start(self, setup):
        devices = super().start(setup)
        globals()[self.options["fault"]](self)
        return devices


class Dtensor(Planted, DTensorBackend):
    option_defaults: ClassVar = {**DTensorBackend.option_defaults, "fault": ""}


class Xla(Planted, XlaBackend):
    option_defaults: ClassVar = {"fault": ""}
