"""The DTensor adapter, on two gloo ranks: it shows what DTensor holds and leaks nothing."""

import contextlib
import os
import resource
from types import SimpleNamespace

import psutil
import pytest
import torch
from support import PATIENCE, reference_runner, run_here, serving
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from spmd_conformance.backends import dtensor
from spmd_conformance.backends.dtensor import DTensorBackend
from spmd_conformance.backends.protocol import Hosts, Setup
from spmd_conformance.backends.registry import BUILT_IN
from spmd_conformance.cases import types
from spmd_conformance.cases.types import MeshCase, TensorCase
from spmd_conformance.compare.mismatches import compare
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.executors import WorkerExecutor
from spmd_conformance.engine.outcomes import Returned
from spmd_conformance.errors import InputError
from spmd_conformance.programs.demands import same_layout, same_result, same_values
from spmd_conformance.programs.program import Job, Program

PAIR = MeshCase((2,), ("x",), (0, 1))


@pytest.fixture(scope="module")
def run():
    choice = BackendChoice("dtensor", BUILT_IN["dtensor"])
    with (
        serving(choice) as server,
        contextlib.closing(WorkerExecutor(choice, server, PATIENCE)) as runner,
    ):
        yield lambda test, devices=2, **case: runner.run(Job(test, case, "spmd", devices))


def results_of(function, **arguments):
    """`function` gives plain values by name."""

    def body(spmd):
        return {name: lambda v=value: v for name, value in function(spmd, **arguments).items()}

    return Program({}, body, same_result())


def whole(value):
    def body(spmd, x):
        return {"x": spmd.shard(x, PAIR, (None,))}

    return Program({"x": torch.tensor(value)}, body, same_values())


def assembled(spmd, size, placement, by_rank):
    """A DTensor whose ranks hold whatever they are given."""
    mesh = spmd.shard(torch.zeros(1), PAIR, (None,)).device_mesh
    local = torch.tensor(by_rank[mesh.get_rank()], dtype=torch.int64)
    return DTensor.from_local(local, mesh, [placement], shape=(size,), stride=(1,))


def read_assembled(**parts):
    return Program({}, lambda spmd: {"x": assembled(spmd, **parts)}, same_values())


def placements_of_assembled(spmd, **parts):
    return {"placements": spmd.placements(assembled(spmd, **parts))}


READINGS = {
    "right shards": ([1, 2, 3], Shard(0), ([1, 2], [3]), []),
    "right empty shard": ([1], Shard(0), ([1], []), []),
    "right pending sum": ([1, 2], Partial(), ([3, 1], [-2, 1]), []),
    "swapped shards": ([1, 2], Shard(0), ([2], [1]), ["values"]),
    "short shard": ([1, 2, 3], Shard(0), ([1], [3]), ["shards"]),
    "padded shard": ([1, 2, 3], Shard(0), ([1, 2], [3, 0]), ["shards"]),
    "shard that should be empty": ([1], Shard(0), ([1], [1]), ["shards"]),
    "stale replica": ([1, 2], Replicate(), ([1, 2], [1, 9]), ["values"]),
    "replicas that call themselves a sum": ([1, 2], Partial(), ([1, 2], [1, 2]), ["values"]),
}


@pytest.mark.parametrize(
    ("value", "placement", "by_rank", "kinds"), READINGS.values(), ids=READINGS
)
def test_reading_shows_a_shard_that_disagrees_with_its_claim(run, value, placement, by_rank, kinds):
    right = reference_runner("dtensor").run(Job(whole, {"value": value}, "spmd", 2))
    seen = run(read_assembled, size=len(value), placement=placement, by_rank=by_rank)
    mismatches = compare(right.observations, seen.observations, 2, False, None)
    assert [mismatch.kind for mismatch in mismatches] == kinds


def test_a_pending_sum_is_not_reported_as_replicated(run):
    parts = {"size": 1, "placement": Partial(), "by_rank": ([1], [2])}
    outcome = run(results_of, function=placements_of_assembled, **parts)
    assert outcome.observations == {"placements": (types.Partial("sum"),)}


def placed(x):
    def body(spmd, x):
        return {"x": x, "whole": spmd.redistribute(x, case.mesh, (None,) * len(case.mesh.shape))}

    case = x
    return Program({"x": x}, body, same_layout())


SQUARE = MeshCase((2, 2), ("x", "y"), (0, 1, 2, 3))
TERMS = TensorCase((4, 3), "float32", SQUARE, ("x", None), "small", reduction="sum")
STRIDES = TensorCase((8, 2), "float32", SQUARE, (("x", "y"), None), split_factor=2)


def differences(run, ours, theirs):
    right = reference_runner("dtensor").run(Job(placed, {"x": ours}, "spmd", 4))
    seen = run(placed, 4, x=theirs)
    assert isinstance(seen, Returned), seen
    found = compare(right.observations, seen.observations, 4, False, None)
    return {(mismatch.subject, mismatch.kind) for mismatch in found}


@pytest.mark.parametrize(
    "case",
    [
        *(TERMS._replace(reduction=op) for op in ("sum", "avg", "max", "min", "product")),
        TERMS._replace(spec=(None, None)),
        STRIDES,
    ],
    ids=lambda case: str(case.placements),
)
def test_partial_and_strided_layouts_agree_with_the_reference(run, case):
    assert differences(run, case, case) == set()


def test_another_reduction_is_a_wrong_layout_with_wrong_values(run):
    found = differences(run, TERMS, TERMS._replace(reduction="max"))
    assert found == {("x", "layout"), ("x", "values"), ("whole", "values")}


def test_slices_in_place_of_strides_are_a_wrong_layout(run):
    assert differences(run, STRIDES, STRIDES._replace(split_factor=1)) == {("x", "layout")}


def place_on(spmd, mesh):
    """Gives each process's id and how many files it has open."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    spmd.shard(torch.zeros(2), mesh, (mesh.shape.index(2),))
    return {spmd.setup.process: (os.getpid(), psutil.Process().num_fds())}


def test_meshes_with_the_same_rows_share_their_groups(run):
    shapes = [(1, 2), (2, 1), (1, 2, 1), (2, 1, 1, 1)]
    meshes = [MeshCase(shape, tuple("xyzw"[: len(shape)]), (0, 1)) for shape in shapes]
    assert (
        len({run(results_of, function=place_on, mesh=mesh).observations[0] for mesh in meshes}) == 1
    )


def test_many_meshes_stay_within_the_usual_limit_of_open_files(run):
    # Meshes without names share nothing, and these need 284 groups.
    shapes = [(*[1] * at, 2, *[1] * (axes - at - 1)) for axes in range(2, 10) for at in range(axes)]
    outcomes = [
        run(results_of, function=place_on, mesh=MeshCase(shape, None, (0, 1))) for shape in shapes
    ]
    assert [outcome for outcome in outcomes if not isinstance(outcome, Returned)] == []
    assert 2 <= len({outcome.observations[0][0] for outcome in outcomes}) <= 6


def addresses(spmd):
    spmd.shard(torch.zeros(2), MeshCase((1, 2), ("x", "y"), (0, 1)), ("y",))
    return {"addresses": sorted({c.laddr.ip for c in psutil.Process().net_connections()})}


def test_ranks_use_loopback_only(run):
    assert run(results_of, function=addresses).observations["addresses"] in (["127.0.0.1"], ["::1"])


def hardware(monkeypatch, count):
    """The meta device stands in for an accelerator."""
    chosen = []
    module = SimpleNamespace(device_count=lambda: count, set_device=chosen.append)
    monkeypatch.setattr(torch, "get_device_module", {"meta": module}.get)
    monkeypatch.setattr(torch.backends, "cudnn", SimpleNamespace(allow_tf32=True))
    monkeypatch.setattr(os, "environ", {})
    return chosen


def on_meta(**options):
    return DTensorBackend("META", {"process_group": "acme", **options})


def test_hardware_says_how_many_devices_it_has(monkeypatch, tmp_path):
    hardware(monkeypatch, 3)
    devices = on_meta().start(Setup(None, "spmd", tmp_path))
    assert devices[:3] == ("META", ("META:0", "META:1", "META:2"), False)


def test_missing_hardware_is_named(monkeypatch, tmp_path):
    hardware(monkeypatch, 0)
    with pytest.raises(RuntimeError, match="torch finds no meta device"):
        on_meta().start(Setup(None, "spmd", tmp_path))


@pytest.fixture
def joined(monkeypatch):
    """What `init_process_group` was given."""
    given = {}
    monkeypatch.setattr(dtensor, "store_of", lambda setup: None)
    monkeypatch.setattr(
        torch.distributed, "init_process_group", lambda name, **how: given.update(how, name=name)
    )
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: given["rank"])
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: given["world_size"])
    return given


def test_each_rank_takes_its_device_and_joins_the_chosen_group(monkeypatch, tmp_path, joined):
    chosen, precisions = hardware(monkeypatch, 4), []
    monkeypatch.setattr(torch, "set_float32_matmul_precision", precisions.append)
    backend = on_meta(process_group="TPU_dist", precision="Float32")
    backend.start(Setup(8, "spmd", tmp_path, 2, Hosts(2, 1, "127.0.0.2", "127.0.0.1", 1234)))
    assert (chosen, backend.precision, precisions) == ([2], "float32", ["highest"])
    assert (joined["name"], joined["rank"], joined["world_size"]) == ("tpu_dist", 6, 8)
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
    assert [os.environ[name] for name in names] == ["6", "2", "8", "127.0.0.1", "1234"]
    assert not torch.backends.cudnn.allow_tf32


def test_a_process_that_is_bound_to_its_chip_starts(monkeypatch, tmp_path, joined):
    def set_device(index):
        raise ValueError(f"cannot set the device to {index}")

    hardware(monkeypatch, 4)
    torch.get_device_module("meta").set_device = set_device
    assert len(on_meta().start(Setup(4, "spmd", tmp_path, process=2)).names) == 4


@pytest.mark.parametrize(
    ("device", "group", "lacking", "precision"),
    [
        ("CPU", "", set(), "float64"),
        ("CUDA", "", {"int16", "reduce-bitwise"}, "float64"),
        ("CUDA", "cuda:nccl,cpu:gloo", {"int16", "reduce-bitwise"}, "float64"),
        ("TPU", "tpu_dist", {"point-to-point", "unequal-groups", "uneven-messages"}, "float32"),
    ],
)
def test_the_defaults_follow_the_device(monkeypatch, device, group, lacking, precision):
    monkeypatch.setattr(os, "environ", {})
    backend = DTensorBackend(device, {"process_group": group})
    assert (set(backend.lacks), backend.precision) == (lacking, precision)


def test_a_device_that_torch_does_not_know_is_named():
    with pytest.raises(InputError, match="no process group for acme devices"):
        DTensorBackend("ACME", {})


def test_a_run_passes_with_the_known_deviations(tmp_path):
    options = ["--spmd-backend=dtensor", "--spmd-depth=quick", "--spmd-devices=2"]
    result = run_here(tmp_path, *options, paths=["test_collectives.py", "test_to_local.py"])
    assert result.code == 0, result.output
    assert {row.status for row in result.report.results} == {"pass", "known"}
