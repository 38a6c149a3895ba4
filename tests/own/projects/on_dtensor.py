"""A project's tests of plans and kernels, for DTensor on 2 devices."""

import os
import signal
from collections import UserDict

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def numbers(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.up, self.down = nn.Linear(64, 256), nn.Linear(256, 64, bias=False)

    def forward(self, x):
        assert x.dim() == 2
        return x + self.down(self.up(x).relu())


@torch.library.custom_op("vendor::centered", mutates_args=())
def centered(x: torch.Tensor) -> torch.Tensor:
    assert x.dtype == torch.float32
    return x - x.mean(0)


centered.register_fake(torch.empty_like)


@register_sharding(torch.ops.vendor.centered.default)
def wrong_rule(x):
    return [([each], [each]) for each in (Replicate(), Shard(0), Shard(1))]


def test_fsdp(spmd_check):
    def plan(model, mesh):
        fully_shard(model, mesh=mesh)

    expect = {"*.weight.grad": [Shard(0)]}
    spmd_check(
        Block(), numbers(4, 64), parallelize=plan, data_parallel="dp", steps=2, expect=expect
    )


def test_gradients_are_not_averaged(spmd_check):
    def plan(model, mesh):
        fully_shard(model.down, mesh=mesh)

    spmd_check(Block(), numbers(4, 64), parallelize=plan, data_parallel="dp")


class Keyed(Block):
    def forward(self, batch):
        return super().forward(batch["x"])


def test_batch_in_a_mapping(spmd_check):
    batch = UserDict(x=numbers(4, 64))
    spmd_check(Keyed(), batch, parallelize=lambda model, mesh: model, data_parallel="dp")


def tensor_parallel(**options):
    styles = {"up": ColwiseParallel(), "down": RowwiseParallel(**options)}
    return lambda model, mesh: parallelize_module(model, mesh, styles)


def test_tensor_parallel(spmd_check):
    spmd_check(Block(), numbers(4, 64), parallelize=tensor_parallel())


def test_wrong_plan(spmd_check):
    spmd_check(Block(), numbers(4, 64), parallelize=tensor_parallel(output_layouts=Partial()))


def test_rounding_tips_relu(spmd_check):
    layouts = {"x": [Shard(1)], "up.weight": [Shard(1)]}
    spmd_check(Block().bfloat16(), numbers(64, 64).bfloat16(), layouts=layouts)


def test_compiled_only(spmd_check):
    def function(x):
        torch._dynamo.graph_break()
        return x * (3 if torch.compiler.is_compiling() else 2)

    spmd_check(function, numbers(4), compile="eager", layouts={})


def test_known_bug(spmd_check):
    layouts = {"x": [Shard(0)], "y": [Shard(0)]}
    spmd_check(
        lambda x, y: y * x.amax(0),
        torch.tensor([[1, 2], [torch.nan, 3]]),
        numbers(2),
        layouts=layouts,
        gradients=False,
    )


def test_own_kernel(spmd_check):
    spmd_check(lambda x: centered(x + 1), numbers(4, 2), layouts={"x": [Shard(0)]}, gradients=False)


def test_refused_layouts_are_passed_over(spmd_check):
    spmd_check(lambda x: x.view(24) + torch.arange(24), numbers(4, 6))


def test_plan_shards_nothing(spmd_check):
    spmd_check(Block(), numbers(4, 64), parallelize=lambda model, mesh: None)


class Deadly(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        if isinstance(x, DTensor):
            os.kill(os.getpid(), signal.SIGKILL)
        return x.clone()


def test_crash(spmd_check):
    spmd_check(lambda x: Deadly.apply(x.exp()), numbers(2), layouts={}, gradients=False)


def test_crash_unsharded(spmd_check):
    spmd_check(lambda x: os.kill(os.getpid(), signal.SIGKILL), numbers(2))


def test_patch_stays_behind(spmd_check, monkeypatch):
    monkeypatch.setattr(F, "gelu", F.relu)
    spmd_check(lambda x: F.gelu(x), numbers(2))
