"""A project's tests that need no real backend."""

import dataclasses
import random
from collections import UserDict
from types import SimpleNamespace

import pytest
import torch
from torch import nn

SCALE = torch.randn(4)


def numbers(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def is_sharded(tensor):
    return type(tensor) not in (torch.Tensor, nn.Parameter)


def is_split(tensor, dim):
    return is_sharded(tensor) and tensor.sharding.parts[dim] > 1


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(4, 8), nn.Linear(8, 4)

    def forward(self, x):
        return self.down(self.up(x).relu()) * SCALE


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.wrong = is_split(x, 1)
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (3 if ctx.wrong else 2)


class Flawed(Block):
    def forward(self, x):
        return self.down(Doubled.apply(x) @ self.up.weight.T)


@dataclasses.dataclass
class Pair:
    total: float
    rows: torch.Tensor


def test_module(spmd_check):
    forward = Block.forward
    spmd_check(Block(), numbers(6, 4), steps=2)
    assert Block.forward is forward


def test_closure(spmd_check):
    block = Block()
    spmd_check(lambda x: block(x), numbers(4, 4), layouts={"block.*.weight": ("x",)})
    spmd_check(torch.matmul, numbers(4, 4), SCALE, layouts={"args[0]": (None, "x")})


def test_own_mesh(spmd_check):
    layouts = {"x": ("rows", "columns")}
    mesh = {"rows": 2, "columns": -1}
    spmd_check(
        lambda x: x + 1, numbers(4, 4), mesh=mesh, layouts=layouts, expect={"output": layouts["x"]}
    )


def test_other_mesh(spmd_check):
    spmd_check(torch.exp, numbers(3), mesh={"x": 3})


@pytest.mark.parametrize("holder", [Pair, UserDict, SimpleNamespace])
def test_gradient_inside(spmd_check, holder):
    batch = holder(total=0, rows=numbers(4, 4))
    spmd_check(lambda b: Doubled.apply(b["rows"] if holder is UserDict else b.rows), batch)


def test_gradient_beside_a_parameter(spmd_check):
    spmd_check(lambda x, w: Doubled.apply(x) * w, numbers(4, 4), nn.Parameter(numbers(4)))


class Rebinding(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", torch.zeros(4))

    def forward(self, x):
        self.average = x.detach().mean(0) + is_sharded(x)
        return x * 2


def test_rebound_buffer(spmd_check):
    spmd_check(Rebinding(), numbers(4, 4))


def test_zeros_within_rounding(spmd_check):
    def function(x):
        return nn.functional.layer_norm(x, (8,)) * (not is_sharded(x))

    spmd_check(function, (numbers(8, 8) + 200).bfloat16(), gradients=False)


def test_too_small_to_split(spmd_check):
    spmd_check(torch.exp, numbers(3, 5), mesh={"x": 4})


def test_seeds_itself(spmd_check):
    def function(x):
        torch.manual_seed(is_sharded(x))
        return x * torch.rand(4)

    spmd_check(function, numbers(4))


def test_wrong_layout(spmd_check):
    spmd_check(
        lambda x: x + 1, numbers(4, 4), layouts={"x": ("x",)}, expect={"output": (None, "x")}
    )


def test_wrong_gradient(spmd_check):
    spmd_check(Flawed(), numbers(4, 4))


@pytest.mark.parametrize("dtype, error", [("float32", 0.001), ("bfloat16", 0.15)])
def test_small_error(spmd_check, dtype, error):
    x = numbers(8, 8).to(getattr(torch, dtype))
    spmd_check(lambda x: (x @ x).float() * (1 + error * is_split(x, 0)), x)


def test_given_tolerance(spmd_check):
    spmd_check(lambda x: x * (1 + 0.001 * is_sharded(x)), numbers(4), rtol=0.01)


def test_wrong_number(spmd_check):
    spmd_check(lambda x: Pair(x.sum().item() + is_sharded(x), x), numbers(4))


def test_wrong_update(spmd_check):
    spmd_check(lambda x: x.add_(1 + is_sharded(x)).shape[0], numbers(4), gradients=False)


def test_wrong_step(spmd_check):
    def optimizer(weights):
        return torch.optim.SGD(weights, lr=0.2 if is_sharded(weights[0]) else 0.1)

    spmd_check(Block(), numbers(4, 4), steps=1, optimizer=optimizer, layouts={})


def test_unused_wrong_mask(spmd_check):
    def function(x):
        mask = x > (0.5 if is_sharded(x) else 0)
        return torch.tanh(x) * (2 if is_sharded(mask) else 1)

    spmd_check(function, numbers(8), layouts={})


def test_used_wrong_mask(spmd_check):
    spmd_check(lambda x: x * (x > 0.5 * is_sharded(x)), numbers(8), layouts={})


def test_plan_without_a_real_backend(spmd_check):
    spmd_check(Block(), numbers(4, 4), parallelize=lambda model, mesh: model)


MISTAKES = {
    "dropout": (nn.Sequential(nn.Dropout()), {}),
    "python random": (lambda x: x * random.random(), {}),
    "raises": (lambda x: x @ torch.ones(3), {}),
    "no gradient": (lambda x: x.add_(1), {}),
    "nothing": (lambda x: None, {}),
    "all NaN": (lambda x: x * torch.nan, {}),
    "name": (lambda x: x, {"layouts": {"y": ("x",)}}),
    "axis": (lambda x: x, {"layouts": {"x": ("z",)}}),
    "output": (lambda x: x, {"layouts": {}, "expect": {"result": ()}}),
    "expect alone": (lambda x: x, {"expect": {"output": ()}}),
    "mesh": (lambda x: x, {"mesh": {"x": 0}}),
    "generator": (lambda x, rows=(row for row in ()): x, {}),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistake(spmd_check, mistake):
    function, options = MISTAKES[mistake]
    spmd_check(function, numbers(4, 4), **options)
