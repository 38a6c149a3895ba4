"""Ranks in several processes: what becomes of a case when one of them fails."""

import contextlib
import sys

import fake_launch
import pytest
from support import serving

from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.description import BackendUnavailable
from spmd_conformance.engine.executors import WorkerExecutor
from spmd_conformance.engine.outcomes import Refused
from spmd_conformance.programs.program import Job
from spmd_conformance.workers.endings import has_ended

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="hardware runs need Linux")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    flaw = tmp_path_factory.mktemp("launch") / "flaw"
    choice = BackendChoice("fake", "fake_launch:Launched", "FAKE", (("flaw", str(flaw)),))
    with serving(choice) as server:
        yield choice, server, flaw


@pytest.fixture
def start(served):
    choice, server, flaw_file = served
    with contextlib.ExitStack() as runners:

        def runner(flaw="", timeout=60):
            flaw_file.write_text(flaw)
            return runners.enter_context(
                contextlib.closing(WorkerExecutor(choice, server, timeout))
            )

        yield runner


def job_of(function, **arguments):
    return Job(fake_launch.on_each_rank, {"function": function, **arguments}, "ranks", 4)


def by_rank(runner, name):
    seen = runner.run(job_of(fake_launch.identify)).observations
    return [seen[f"{name} on rank {rank}"].reading.shards[0].data.item() for rank in range(4)]


def fail(runner, how):
    """The outcome, once it is sure that the group was ended and replaced."""
    before = by_rank(runner, "pid")
    outcome = runner.run(job_of(fake_launch.fail_on_rank_2, how=how))
    assert all(map(has_ended, before))  # Or they would still hold their chips.
    assert by_rank(runner, "rank") == [0, 1, 2, 3]
    return outcome


def test_ranks_answer_for_themselves_and_outlive_a_case(start):
    runner = start()
    pids = by_rank(runner, "pid")
    assert pids[0] == pids[1] != pids[2] == pids[3]
    assert by_rank(runner, "rank") == [0, 1, 2, 3]
    assert by_rank(runner, "pid") == pids


def test_an_exception_keeps_its_name_and_says_where_it_was_raised(start):
    outcome = fail(start(), "raises")
    assert outcome[:2] == ("raises", "Unpicklable: bad shape")
    assert "on rank 2" in outcome.detail
    assert "in fail_on_rank_2" in outcome.detail


def test_unsupported_stays_unsupported(start):
    assert fail(start(), "refuses") == Refused("not on this chip")


@pytest.mark.parametrize(
    ("how", "ending"),
    [("SIGABRT", "by SIGABRT"), ("SIGKILL", "by SIGKILL"), ("exits", "with status 3")],
)
def test_a_dead_rank_is_a_crash_with_its_cause(start, how, ending):
    outcome = fail(start(), how)
    assert outcome.kind == "crash"
    assert outcome.summary.endswith(ending)
    assert "(rank 2 and rank 3)" in outcome.summary


def test_a_stuck_rank_is_a_timeout_that_names_it(start):
    outcome = fail(start(timeout=4), "hangs")
    assert outcome.kind == "timeout"
    assert "rank 2 is still in wait" in outcome.detail
    assert "rank 3 is still" not in outcome.detail


def test_a_timeout_shows_the_ranks_of_every_late_process(start):
    outcome = start(timeout=1).run(job_of(fake_launch.hang))
    assert all(f"rank {rank} is still in wait" in outcome.detail for rank in range(4))


def test_processes_that_fail_alike_are_replaced_too(start):
    runner = start()
    before = by_rank(runner, "pid")
    outcome = runner.run(job_of(fake_launch.fail_on_even_ranks))
    assert outcome.summary == "ValueError: bad shape"
    assert all(map(has_ended, before))


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("raises", "OSError: chip 1 is broken"),
        ("dies", "process 1 .*exited with status 7\nchip 1 is on fire"),
        ("twins", "one group of 4 ranks, but two came up as rank [01]"),
        ("missing", "one group of 4 ranks, but one of 2 came up with rank [02]"),
        ("small", "its runtime reports 2 devices"),
    ],
)
def test_a_failed_start_gives_its_cause_without_waiting_for_the_others(start, flaw, cause):
    with pytest.raises(BackendUnavailable, match=cause):
        by_rank(start(flaw), "rank")
