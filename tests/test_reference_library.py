"""The reference as a library: it behaves like a plain tensor, and its layouts are as documented."""

import copy
import io
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import ROOT

from spmd_conformance import reference
from spmd_conformance.cases.types import Partial, Strided
from spmd_conformance.reference import Mesh, ShardedTensor, from_local, shard

MESH = Mesh([2, 0, 3, 1], (2, 2), ("x", "y"))
SPECS = [("x", "y"), (("y", "x"), None), (None, "y"), (None, None)]


def host():
    return torch.arange(15.0).reshape(5, 3) - 4


def assert_holds(tensor, expected):
    assert isinstance(tensor, ShardedTensor)
    torch.testing.assert_close(tensor.full_tensor(), expected.detach())
    for tile in tensor.shards():
        right = expected.detach()[tile.indices]
        torch.testing.assert_close(tile.data[tuple(map(slice, right.shape))], right)


def assign_data(x, y):
    x.data = y
    y.mul_(2)
    return x


def assign_items(x, y):
    x[1:3, 0] = 9
    x[y > 6] = -1
    x[[0, 4]] = y[:2]
    return x


def update_two_views_at_once(x, y):
    torch._foreach_add_([x[:2], x[2:]], 1.0)
    return x


def update_running_statistics(x, y):
    mean, variance = y[0].clone(), y[4].clone()
    F.batch_norm(x, mean, variance, training=True)
    return mean + variance


PROGRAMS = {
    "view updated": lambda x, y: x[1:, ::2].add_(y[:4, :2]),
    "view of a view updated": lambda x, y: x.t()[1].unsqueeze(0).neg_(),
    "base updated": lambda x, y: (x.view(-1)[3:], x.mul_(y))[0],
    "diagonal filled": lambda x, y: x.diagonal().fill_(7),
    "chunk updated": lambda x, y: x.chunk(2)[1].zero_(),
    "expanded": lambda x, y: x[:1].expand(5, 3) + y,
    "reshaped transpose": lambda x, y: x.t().reshape(-1).add_(1),
    "transposed in place": lambda x, y: x.t_().add_(y.t()),
    "unsqueezed in place": lambda x, y: x.unsqueeze_(1) * 2,
    "data updated": lambda x, y: x.data.sub_(y),
    "data assigned": assign_data,
    "items assigned": assign_items,
    "two views updated at once": update_two_views_at_once,
    "running statistics": update_running_statistics,
    "out": lambda x, y: torch.add(x, x, out=y),
    "out of a reduction": lambda x, y: torch.sum(x, 0, out=y[0]),
    "deepcopy updated": lambda x, y: copy.deepcopy(x).add_(1),
    "deepcopy of a view": lambda x, y: copy.deepcopy(x[1:]).add_(1),
    "broadcast copy": lambda x, y: x.copy_(y[0]),
    "plain operand": lambda x, y: x * torch.arange(3),
    "shape depends on data": lambda x, y: x[x > 0],
    "converted": lambda x, y: x.to(torch.int8) // 2,
    "two results": lambda x, y: x.frexp()[0] + x.max(0).values,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_results_and_side_effects_equal_plain_torchs(name):
    for first, second in zip(SPECS, [SPECS[0], *SPECS[:-1]], strict=True):
        plain = host(), host().flip(0) * 2
        sharded = shard(plain[0], MESH, first), shard(plain[1], MESH, second)
        assert_holds(PROGRAMS[name](*sharded), PROGRAMS[name](*plain))
        for tensor, expected in zip(sharded, plain, strict=True):
            assert_holds(tensor, expected)


QUESTIONS = {
    "tolist": lambda x: x.tolist(),
    "item": lambda x: x.sum().item(),
    "float": lambda x: float(x[1, 2]),
    "bool": lambda x: bool((x > 0).any()),
    "format": lambda x: f"{x.mean():.3f}",
    "iteration": lambda x: [row.tolist() for row in x],
    "numpy": lambda x: x.t().numpy().tolist(),
    "asarray": lambda x: np.asarray(x).tolist(),
    "cpu": lambda x: (type(x.cpu()), x.cpu().tolist()),
    "equal": lambda x: (torch.equal(x, x.clone()), torch.equal(x, x + (x == 10))),
    "allclose": lambda x: torch.allclose(x, host()),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_answers_equal_plain_torchs(name):
    for spec in SPECS:
        assert QUESTIONS[name](shard(host(), MESH, spec)) == QUESTIONS[name](host())


def test_torch_save_keeps_values_and_layout():
    file, x = io.BytesIO(), shard(host(), MESH, ("x", "y"))
    torch.save(x, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_holds(loaded, host())
    assert loaded.sharding.hlo() == x.sharding.hlo()


def test_printing():
    x = shard(torch.eye(2, requires_grad=True), MESH, ("x", None))
    assert str(x) == (
        "ShardedTensor([[1., 0.],\n"
        "               [0., 1.]], sharding={devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}, "
        "requires_grad=True)"
    )
    assert repr(MESH) == "Mesh((2, 0, 3, 1), (2, 2), ('x', 'y'), 'gspmd')"


def test_gradient_comes_back_from_the_host_in_the_tensors_layout():
    x = shard(host().requires_grad_(), MESH, ("x", "y"))
    (x.cpu() * host()).sum().backward()
    assert_holds(x.grad, host())
    assert x.grad.sharding.hlo() == x.sharding.hlo()


def test_replicas_agree_after_a_random_operator():
    x = shard(host(), MESH, ("x", None))
    for result in (torch.rand_like(x), F.dropout(x), x.clone().normal_(), x.sigmoid().bernoulli()):
        assert_holds(result, result.full_tensor())


@pytest.mark.parametrize(
    ("profile", "rows"),
    [("gspmd", [[1, 2], [3, 4], [5, 0], [0, 0]]), ("dtensor", [[1, 2], [3], [4], [5]])],
)
def test_five_rows_on_four_devices(profile, rows):
    x = shard(torch.arange(1, 6), Mesh(range(4), (2, 2), profile=profile), [(0, 1)])
    assert [tile.data.tolist() for tile in x.shards()] == rows


@pytest.mark.parametrize(("profile", "winner"), [("gspmd", (None, 1)), ("dtensor", (0, None))])
def test_whose_layout_wins_a_copy(profile, winner):
    mesh = Mesh(range(4), (2, 2), profile=profile)
    destination = shard(host() * 0, mesh, (0, None))
    destination.copy_(shard(host(), mesh, (None, 1)))
    assert destination.sharding.placements() == winner
    assert_holds(destination, host())


def test_each_device_has_a_buffer_of_its_own():
    source = host()
    buffers = shard(source, MESH, (None, None)).buffers.on_device
    assert len({tensor.data_ptr() for tensor in (source, *buffers)}) == 5


def test_a_sharded_tensor_can_be_sharded_again():
    assert_holds(shard(shard(host(), MESH, SPECS[0]), MESH, SPECS[1]), host())


def test_mesh_of_4096_devices():
    mesh = Mesh(np.arange(4096)[::-1], (64, 64))
    whole = torch.arange(130 * 64).reshape(130, 64)
    doubled = shard(whole, mesh, (0, 1)) * 2
    assert torch.equal(doubled.cpu(), whole * 2)
    assert doubled.shards()[4095].indices == (slice(0, 3), slice(0, 1))


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: Mesh(range(4), (3,)), "4 devices do not fill a mesh of shape (3,)"),
        (lambda: Mesh([0, 0], (2,)), "each once"),
        (lambda: Mesh(range(4), (2, 2), ("x", "x")), "different names"),
        (lambda: Mesh(range(2), (2,), profile="xla"), "gspmd or dtensor, not 'xla'"),
        (lambda: Mesh(range(10**12), (10**12,)), "at most 65536 devices"),
        (lambda: shard(host(), MESH, ("x", "z")), "no axis 'z', only 'x', 'y', 0, 1"),
        (lambda: shard(host(), MESH, ("x", 0)), "twice"),
        (lambda: shard(host(), MESH, ("x",)), "1 entries for 2 dimensions"),
        (lambda: shard(host(), MESH, SPECS[0]).view(torch.int32), "reinterprets memory"),
        (lambda: reference.scan(max, host(), host()), "use shard()"),
    ],
)
def test_errors_name_the_cause(attempt, cause):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=re.escape(cause)):
        attempt()


def test_documented_examples_print_what_the_page_says(capsys):
    page = (ROOT / "docs" / "reference.md").read_text("utf-8")
    examples = re.findall(r"```python\n(.*?)```\s*```text\n(.*?)```", page, re.DOTALL)
    assert len(examples) == page.count("```python") > 0
    names = {}
    for code, printed in examples:
        exec(code, names)
        assert capsys.readouterr().out == printed


@pytest.mark.parametrize(
    ("op", "total"),
    [("sum", [4, 2]), ("avg", [2, 1]), ("max", [3, 4]), ("min", [1, -2]), ("product", [3, -8])],
)
def test_a_pending_reduction_runs_only_when_the_value_is_needed(op, total):
    terms = [torch.tensor([1.0, 4.0]), torch.tensor([3.0, -2.0])]
    sharding = Mesh(range(2), (2,), profile="dtensor").placed([Partial(op)], (2,))
    tensor = from_local(terms, sharding, (2,))
    assert tensor.full_tensor().tolist() == total
    assert (tensor + 1).tolist() == [value + 1 for value in total]
    for kept in (tensor, tensor.clone()):
        assert kept.sharding.placements() == (Partial(op),)
        assert [shard.data.tolist() for shard in kept.shards()] == [[1, 4], [3, -2]]


@pytest.mark.parametrize(
    ("second", "held"),
    [(None, [[0, 1, 4, 5]] * 2 + [[2, 3, 6, 7]] * 2), (0, [[0, 1], [4, 5], [2, 3], [6, 7]])],
)
def test_a_strided_shard_has_a_part_of_each_piece(second, held):
    sharding = Mesh(range(4), (2, 2), profile="dtensor").placed([Strided(0, 2), second], (8,))
    tensor = from_local(list(map(torch.tensor, held)), sharding, (8,))
    assert [shard.indices for shard in tensor.shards()] == [(indices,) for indices in held]
    assert tensor.tolist() == list(range(8))
    assert (tensor * 2).sharding.placements() == (Strided(0, 2), second)
