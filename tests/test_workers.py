"""Whatever a backend does to its worker is the result of one case, and the run goes on."""

import contextlib
import functools
import math
import random
import subprocess
import sys
import threading

import psutil
import pytest
from scripted import LAST_WORDS, marks, write_script
from support import drawing, reference_choice, reference_runner, wait_until

from spmd_conformance.catalog import all_checks
from spmd_conformance.engine import executors
from spmd_conformance.engine.check_runner import CheckRunner
from spmd_conformance.workers.endings import has_ended

CHECK = all_checks()["test_layout.py::test_unused_axes_replicate"]


@functools.cache
def all_cases(devices=4):
    """How many cases of `CHECK` a faultless backend gets."""
    return (
        CheckRunner(reference_choice(), reference_runner(), depth="quick").run(CHECK, devices).cases
    )


def assert_recovers(checks, devices=4):
    write_script(checks.script)
    result = checks.run(CHECK, devices)
    assert (result.status, result.cases) == ("pass", all_cases(devices)), result.message


def workers_of(checks):
    [server] = psutil.Process(checks.server._supervisor.pid).children()
    return server.children()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("segfault", ["was killed by SIGSEGV", LAST_WORDS, "scripted.py"]),
        ("abort", ["was killed by SIGABRT", LAST_WORDS]),
        ("exit", ["exited with status 0", LAST_WORDS]),
        ("sys.exit", ["exited with status 1", "no accelerator"]),
        ("abort with a child", ["was killed by SIGABRT"]),
        ("flood and abort", ["was killed by SIGABRT", "Aborted"]),
    ],
)
def test_a_death_is_a_crash_with_its_cause(scripted, fault, words):
    checks = scripted(fault)
    result = checks.run(CHECK, 4)
    assert (result.status, result.cases) == ("crash", 0)
    assert [word for word in words if word not in result.message] == []
    assert len(result.message) < 10_000
    assert_recovers(checks)


@pytest.mark.parametrize(
    ("fault", "word"),
    [("hang", "in sleep_for_ever"), ("freeze", LAST_WORDS), ("flood for ever", "")],
)
@pytest.mark.slow
def test_a_hang_is_a_timeout_that_says_where(scripted, fault, word):
    checks = scripted(fault, timeout=1.5)
    result = checks.run(CHECK, 4)
    assert (result.status, result.cases) == ("timeout", 0)
    assert "no answer within 1.5 s" in result.message
    assert word in result.message
    assert len(result.message) < 10_000
    assert all(map(has_ended, marks(checks.script.parent)))


@pytest.mark.slow
def test_a_hung_workers_children_die_with_it(scripted):
    checks = scripted("hang with a child", timeout=2)
    thread = threading.Thread(target=checks.run, args=(CHECK, 4))
    thread.start()
    children = []

    def found():
        children.extend(child for worker in workers_of(checks) for child in worker.children())
        return children

    wait_until(found)
    thread.join()
    wait_until(lambda: has_ended(children[0].pid))


def test_a_flood_of_output_is_harmless(scripted):
    assert scripted("flood").run(CHECK, 2).status == "pass"


@pytest.mark.parametrize("kind", ["Scripted", "ScriptedGroup"])
@pytest.mark.parametrize("garbage", ["unpicklable", "unreadable", "none", "text for data"])
def test_garbage_never_passes_and_never_spoils_the_next_test(scripted, garbage, kind):
    checks = scripted(garbage, "read", kind=kind)
    assert checks.run(CHECK, 3).status in ("crash", "error")
    assert_recovers(checks, 3)


def test_an_exception_fails_the_case_and_keeps_the_worker(scripted):
    checks = scripted("raise")
    result = checks.run(CHECK, 4)
    assert (result.status, result.failure.summary) == ("fail", "RuntimeError: it broke")
    assert_recovers(checks)
    assert [worker.pid for worker in workers_of(checks)] == marks(checks.script.parent)


def test_an_interrupted_case_leaves_no_reply_for_the_next(scripted):
    def interrupt():
        raise KeyboardInterrupt

    checks = scripted()
    job = CHECK.job(CHECK.draw(drawing(4)), 4)
    with pytest.raises(KeyboardInterrupt):
        checks.backend.run(job, meanwhile=interrupt)
    assert_recovers(checks)


@pytest.mark.parametrize(("fault", "left"), [("raise", 1), ("raise a fatal error", 0)])
def test_a_worker_ends_after_an_error_that_its_adapter_calls_fatal(scripted, fault, left):
    checks = scripted(fault)
    assert checks.run(CHECK, 4).status == "fail"
    assert len(workers_of(checks)) == left


def test_a_worker_that_cannot_reset_is_replaced(scripted):
    checks = scripted("raise", "reset")
    assert checks.run(CHECK, 4).status == "pass"
    assert len(marks(checks.script.parent)) == all_cases()


@pytest.mark.parametrize(
    ("at", "when"), [("shard", "always"), ("shard", "matrix"), ("start", "always")]
)
def test_unsupported_in_any_case_is_not_a_pass(scripted, at, when):
    checks = scripted("unsupported", at, when=when)
    result = checks.run(CHECK, 4)
    assert (result.status, result.message) == ("unsupported", "not here")
    assert result.cases < all_cases()
    assert len(marks(checks.script.parent)) == 1


@pytest.mark.parametrize(
    ("fault", "status", "cause"),
    [
        ("segfault", "crash", "process 1 of the worker was killed by SIGSEGV"),
        ("hang", "timeout", "in sleep_for_ever"),
        ("raise", "fail", "RuntimeError: it broke"),
        ("wrong values", "fail", "on device 1 is"),
    ],
)
def test_one_process_fails_its_whole_group(scripted, fault, status, cause):
    checks = scripted(fault, kind="ScriptedGroup", timeout=2 if fault == "hang" else 60)
    result = checks.run(CHECK, 3)
    assert result.status == status
    assert cause in result.message
    assert len(workers_of(checks)) == (3 if fault == "wrong values" else 0)
    if fault != "hang":
        assert_recovers(checks, 3)


@pytest.mark.parametrize(
    ("fault", "cause", "attempts"),
    [
        ("abort", "was killed by SIGABRT", 3),
        ("hang", "no answer within 2 s", 1),
        ("raise", "RuntimeError: it broke", 1),
        ("another type", "came up on GPU, not on CPU", 1),
        ("another count", "reports 1 devices", 1),
        ("none", "returned None", 1),
    ],
)
def test_a_runtime_that_does_not_start_stops_the_run(scripted, fault, cause, attempts):
    checks = scripted(fault, "start", patience=2 if fault == "hang" else 60)
    assert [checks.run(CHECK, devices).status for devices in (4, 2, 8)] == ["error"] * 3
    assert "cannot start 4 CPU devices" in checks.stopped
    assert cause in checks.stopped
    assert len(marks(checks.script.parent)) == attempts
    assert not workers_of(checks)


def test_one_death_at_the_start_is_tried_again(scripted):
    assert scripted("abort", "start", when="once").run(CHECK, 4).status == "pass"


@pytest.mark.parametrize(("fault", "status"), [("abort", "crash"), ("hang", "timeout")])
@pytest.mark.slow
def test_a_backend_that_survives_nothing_stops_the_run(scripted, fault, status):
    checks = scripted(fault, timeout=0.3 if fault == "hang" else 60, shrink_seconds=0.01)
    statuses = [checks.run(CHECK, 4).status for _ in range(50)]
    assert statuses == [status] * 3 + ["error"] * 47
    assert "died in 3 tests in a row" in checks.stopped


def test_a_backend_that_survives_something_goes_on(scripted):
    checks = scripted("abort", when="matrix")
    assert [checks.run(CHECK, 4).status for _ in range(5)] == ["crash"] * 5
    assert checks.stopped is None


@pytest.mark.parametrize("kind", ["Scripted", "ScriptedGroup"])
@pytest.mark.slow
def test_workers_killed_at_random_lose_no_result(scripted, kind):
    checks, dice = scripted(kind=kind), random.Random(0)
    run, killers = checks.backend.run, []

    def kill(worker):
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()

    def run_under_fire(job, **options):
        if (workers := workers_of(checks)) and dice.random() < 0.06:
            # The kill lands before, during or after this case.
            killers.append(threading.Timer(dice.random() / 200, kill, [dice.choice(workers)]))
            killers[-1].start()
        outcome = run(job, **options)
        for killer in killers:
            killer.join()
        return outcome

    checks.backend.run = run_under_fire
    results = [checks.run(CHECK, 3) for _ in range(12) if not checks.stopped]
    assert {result.status for result in results} == {"pass", "crash"}
    for result in results:
        if result.status == "pass":
            assert result.cases == all_cases(3)
        else:
            assert "SIGKILL" in result.message


@pytest.mark.parametrize(
    ("limits", "jobs_each"),
    [({}, 1000), ({"MAX_JOBS_PER_WORKER": 10}, 10), ({"MAX_WORKER_BYTES": 1 << 20}, 25)],
)
def test_worn_out_workers_are_replaced_unnoticed(scripted, monkeypatch, limits, jobs_each):
    for name, value in limits.items():
        monkeypatch.setattr(executors, name, value)
    checks = scripted("nothing")
    rounds = math.ceil(55 / all_cases())
    assert [checks.run(CHECK, 4).cases for _ in range(rounds)] == [all_cases()] * rounds
    jobs = rounds * all_cases()
    assert len(marks(checks.script.parent)) == math.ceil(jobs / jobs_each)
    assert len(workers_of(checks)) == bool(jobs % jobs_each)


def test_dead_workers_leak_no_descriptor_folder_or_zombie(scripted):
    checks = scripted("abort", when="matrix")
    before = psutil.Process().num_fds(), set(checks.server.folder.iterdir())
    for _ in range(5):
        assert checks.run(CHECK, 4).status == "crash"
    checks.backend.close()
    checks.scripts.close()
    assert psutil.Process().num_fds() <= before[0]
    assert set(checks.server.folder.iterdir()) == before[1]
    assert not workers_of(checks)


def test_busy_cores_cause_no_false_timeout(scripted):
    checks = scripted(kind="ScriptedGroup")
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    spinners = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(4)]
    try:
        assert [checks.run(CHECK, devices).status for devices in (3, 8)] == ["pass"] * 2
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
