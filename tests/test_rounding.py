"""Tolerances catch a small error in a small element, and allow any honest order of operations."""

import functools

import pytest
import torch
from support import reference_runner

from spmd_conformance.backends.readings import unsplit_reading
from spmd_conformance.cases.types import TensorCase
from spmd_conformance.cases.values import values
from spmd_conformance.compare.mismatches import compare
from spmd_conformance.compare.rounding import Rounding
from spmd_conformance.programs.demands import same_values
from spmd_conformance.programs.program import Job, Program

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
SEEDS = range(10)


def applied(function, operands):
    return Program({"xs": operands}, lambda spmd, xs: {"y": function(*xs)}, same_values("close"))


def errors(function, operands, result, devices=1):
    """What the comparer says of a backend that gives `result`."""
    job = Job(applied, {"function": function, "operands": operands}, "spmd", 1)
    right = reference_runner().run(job).observations
    [shard], [ours] = unsplit_reading(result).shards, right["y"].reading.shards
    reading = right["y"].reading._replace(shards=(ours._replace(data=shard.data),))
    seen = {"y": right["y"]._replace(reading=reading)}
    rounding = Rounding(job._replace(devices=devices), "gspmd", "float64")
    return [m.summary for m in compare(right, seen, 1, True, rounding)]


def spread(shape, dtype, seed):
    """Both signs, and magnitudes from 0.01 to 10."""
    dice = torch.Generator().manual_seed(seed)
    sizes = 10 ** (torch.rand(shape, generator=dice) * 3 - 2)
    return (torch.randn(shape, generator=dice).sign() * sizes).to(dtype)


def shuffled(count, seed):
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))


def test_small_elements_do_not_hide_beside_a_huge_one():
    x = torch.tensor([1e6, 1, 2])
    assert errors(torch.clone, [x], x) == []
    [error] = errors(torch.clone, [x], torch.tensor([1e6, 0, -15]))
    assert "(2 of 3 differ)" in error


def test_a_gradient_through_an_extremum_has_the_margin_of_its_terms():
    def slope(x):
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(leaf.amin() * x.sum(), leaf)[0]

    x = torch.tensor([0.7, -0.9, 0.2001])
    assert errors(slope, [x], slope(x) + torch.tensor([0, 1e-7, 0])) == []
    assert errors(slope, [x], slope(x) + torch.tensor([0, 1e-3, 0]))


OPERATORS = {
    "scale": lambda x: x * 3,
    "sum": lambda x: x.sum(1, keepdim=True),
    "matmul": lambda x: x @ x.new_ones(8, 2),
    "sqrt": torch.sqrt,
}


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(
    ("dtype", "error"),
    # In the 16-bit types, 1% is within a few roundings.
    [(torch.float64, 1e-6), (torch.float32, 1e-3), (torch.float16, 0.02), (torch.bfloat16, 0.05)],
)
def test_an_error_in_a_small_element_is_caught(name, dtype, error):
    x = (torch.tensor([[1e3], [1e-2]]) * torch.linspace(1, 2, 8)).to(dtype)
    result = OPERATORS[name](x)
    result[1, 0] *= 1 + error
    [found] = errors(OPERATORS[name], [x], result)
    assert found.startswith("element [1, 0]")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("devices", [2, 8])
def test_sums_may_be_split_over_devices_in_any_order(dtype, devices):
    for seed in SEEDS:
        x = spread((16, 256), dtype, seed)
        parts = [part.sum(1) for part in x[:, shuffled(256, seed)].chunk(devices, 1)]
        assert errors(lambda x: x.sum(1), [x], functools.reduce(torch.add, parts)) == [], seed


@pytest.mark.parametrize("dtype", DTYPES)
def test_terms_that_cancel_leave_their_rounding_behind(dtype):
    for seed in SEEDS:
        half = spread((16, 8), dtype, seed)
        x = torch.cat([half, -half * 1.01], 1)
        parts = [part.sum(1) for part in x[:, shuffled(16, seed)].chunk(4, 1)]
        assert errors(lambda x: x.sum(1), [x], functools.reduce(torch.add, parts)) == [], seed


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_matrix_product_may_split_its_inner_dimension(dtype):
    for seed in SEEDS:
        a, b = spread((8, 128), dtype, seed), spread((128, 8), dtype, seed + 100)
        parts = [a[:, inner] @ b[inner] for inner in shuffled(128, seed).chunk(8)]
        assert errors(torch.matmul, [a, b], functools.reduce(torch.add, parts)) == [], seed


@pytest.mark.parametrize("dtype", DTYPES)
def test_factors_may_come_in_any_order(dtype):
    for seed in SEEDS:
        x = (1 + spread((16, 8), torch.float32, seed) / 20).to(dtype)
        product = functools.reduce(torch.mul, x.T[shuffled(8, seed)])
        assert errors(lambda x: x.prod(1), [x], product) == [], seed


def test_a_step_that_noise_tips_does_not_widen_the_margin():
    def stepping():
        x = TensorCase((8,), "float32", fill="positive")
        return Program({"x": x}, lambda spmd, x: {"y": x.floor()}, same_values("close"))

    right = values(TensorCase((8,), "float32", fill="positive")).numpy()
    *_, (_, margin) = Rounding(Job(stepping, {}, "spmd", 4), "gspmd", "float64").ranges(
        "y", right, "float32"
    )
    assert margin.max() < 1e-3


def test_eight_ranks_may_add_their_bfloat16_parts_one_by_one():
    x = (torch.rand(8, 1 << 17, generator=torch.Generator().manual_seed(0)) * 2 - 1).bfloat16()
    one_by_one = functools.reduce(torch.add, x)
    assert errors(lambda x: x.sum(0), [x], one_by_one, devices=8) == []


def test_a_running_mean_may_be_rounded_before_its_terms_cancel():
    def running_mean(x, mean):
        mean = mean.clone()
        torch.nn.functional.batch_norm(x, mean, torch.ones_like(mean), training=True, momentum=0.5)
        return mean

    x, mean = torch.tensor([[0.3], [0.4], [0.7]]).half(), torch.tensor([-0.465]).half()
    rounded_first = mean / 2 + x.mean(0) / 2
    assert errors(running_mean, [x, mean], rounded_first) == []
    assert errors(running_mean, [x, mean], rounded_first + 0.02) != []
