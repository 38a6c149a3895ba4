"""The reference's collectives and its dtensor profile, against gloo and DTensor."""

import contextlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import drawing, reference_runner, serving

from spmd_conformance.backends.registry import BUILT_IN
from spmd_conformance.cases.notation import facts
from spmd_conformance.catalog import all_checks
from spmd_conformance.engine.case_runner import CaseRunner
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.executors import WorkerExecutor
from spmd_conformance.reference import Mesh, run_ranks, shard


@pytest.fixture(scope="module")
def gloo():
    choice = BackendChoice("dtensor", BUILT_IN["dtensor"])
    with (
        serving(choice) as server,
        contextlib.closing(WorkerExecutor(choice, server, 60)) as runner,
    ):
        yield runner


def torch_is_wrong(requirement, inputs):
    # DTensor misplaces tiles on a mesh whose ranks are out of order.
    if True in facts(inputs).get("any.permuted", ()):
        return True
    # Gloo takes some views for contiguous memory.
    if requirement.startswith("COLL") and inputs["x"].memory not in ("contiguous", "offset"):
        return True
    # It can make the gradient replicated if a tile is only one element wide.
    if requirement == "LOCAL-9":
        x = inputs["x"]
        return x.uneven or any(n == parts for n, parts in zip(x.shape, x.parts, strict=True))
    # Before torch 2.9, gloo's reduce-scatter sums whatever the operation.
    return requirement == "COLL-7" and inputs["op"] != "SUM" and torch.__version__ < "2.9"


def agreements(gloo, requirement, cases):
    """How many cases agreed. What torch refuses to run says nothing of the reference."""
    reference, agreed = reference_runner("dtensor"), 0
    for check in all_checks().values():
        if check.requirement.id == requirement and check.applies("dtensor", 4):
            runner = CaseRunner(check, 4, reference, gloo, ())
            draw = drawing(4, "dtensor", check.name)
            for _ in range(1 if "large" in check.name else cases):
                inputs = check.draw(draw)
                while torch_is_wrong(requirement, inputs):
                    inputs = check.draw(draw)
                result = runner.run(inputs)
                assert result.kind in (None, "raises"), (result.job, result.unexplained)
                agreed += result.kind is None and result.unsupported is None
    return agreed


def test_collectives_agree_with_gloo(gloo):
    requirements = {
        check.requirement.id
        for check in all_checks().values()
        if check.mode == "ranks" and "dtensor" in check.profiles
    }
    assert len(requirements) >= 20
    for requirement in sorted(requirements - {"COLL-17"}):  # Gloo gathers equal sizes only.
        assert agreements(gloo, requirement, cases=3), requirement


def test_tiles_and_local_gradients_agree_with_dtensor(gloo):
    for requirement in ("LAYOUT-2", "LAYOUT-3", "LAYOUT-4", "LOCAL-8", "LOCAL-9"):
        assert agreements(gloo, requirement, cases=6) >= 3, requirement


@given(size=st.integers(0, 30), shape=st.lists(st.integers(1, 4), min_size=1, max_size=3))
def test_dtensor_tiles_are_nested_chunks(size, shape):
    tiles = [torch.arange(size)]
    for parts in shape:
        # `chunk` leaves out the empty tiles at the end.
        tiles = [c for t in tiles for c in [*t.chunk(parts), *[t[:0]] * parts][:parts]]
    mesh = Mesh(range(len(tiles)), shape, profile="dtensor")
    held = shard(torch.arange(size), mesh, [tuple(range(len(shape)))]).shards()
    assert [tile.data.tolist() for tile in held] == [tile.tolist() for tile in tiles]


def test_all_to_all_of_lists_transposes():
    """Not every version of gloo has this form."""

    def exchange(end):
        outputs = [torch.zeros(()) for _ in range(3)]
        end.all_to_all(outputs, [torch.tensor(10.0 * end.rank + to) for to in range(3)])
        return [output.item() for output in outputs]

    assert run_ranks(3, exchange) == [[0, 10, 20], [1, 11, 21], [2, 12, 22]]


def test_all_gather_of_uneven_sizes():
    def gather(end):
        outputs = [torch.zeros(1), torch.zeros(2)]
        end.all_gather(outputs, torch.full([end.rank + 1], end.rank + 5.0))
        return [output.tolist() for output in outputs]

    assert run_ranks(2, gather) == [[[5], [6, 6]]] * 2


def test_a_message_that_is_never_sent_is_an_error_not_a_hang():
    with pytest.raises(RuntimeError, match="rank 1 returned"):
        run_ranks(2, lambda end: end.rank == 1 or end.recv(torch.ones(1), 1))


def test_an_error_on_one_rank_is_raised_and_frees_the_others():
    def fail_on_rank_2(end):
        if end.rank == 2:
            raise KeyError("the cause")
        end.all_reduce(torch.ones(1))

    with pytest.raises(KeyError, match="the cause"):
        run_ranks(4, fail_on_rank_2)


def test_a_rank_that_skips_a_collective_is_an_error_not_a_hang():
    with pytest.raises(RuntimeError, match="rank 1 returned"):
        run_ranks(3, lambda end: end.rank == 1 or end.all_reduce(torch.ones(1)))
