"""What only a pytest process of its own can show: signals, xdist, and what is left afterwards."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import pytest
from scripted import LAST_WORDS, marks, options_for
from support import ROOT, SMALL, environment, finish, leftovers, python, spawned, wait_until

SCALARS = "test_layout.py::test_scalar_is_replicated"
MATRICES = "test_layout.py::test_tuple_axes_in_every_order"
TRAINING = "test_checkpoint.py::test_training_resumes"


def statuses(run):
    return [result.status for result in run.report.results]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "SIGKILL"])
@pytest.mark.slow
def test_nothing_outlives_an_ended_run(scratch, how, workers):
    options = [*options_for(scratch, "hang with a child", when="matrix"), *SMALL, "-n", workers]
    with spawned(scratch, *options, paths=[SCALARS, MATRICES]) as process:
        wait_until(lambda: marks(scratch) or process.poll() is not None)
        assert len(leftovers(scratch / "tmp")) >= 5
        if how == "SIGKILL":
            process.kill()
            wait_until(lambda: not leftovers(scratch / "tmp"))
            return
        if how == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        else:
            process.terminate()
        run = finish(process, scratch)
    assert leftovers(scratch / "tmp") == []
    assert (run.code, statuses(run)) == (pytest.ExitCode.INTERRUPTED, ["pass"])
    assert [key.test for key in run.report.not_run] == [MATRICES]
    assert run.report.stopped == "the run was interrupted"


@pytest.mark.parametrize(
    ("fault", "workers", "cause"),
    [("raise", 0, "RuntimeError: it broke"), ("abort", 1, "killed by SIGABRT")],
)
@pytest.mark.slow
def test_a_backend_that_fails_to_import_never_passes(scratch, fault, workers, cause):
    (scratch / "report.json").write_text("last night's")
    with spawned(scratch, *options_for(scratch, fault, "import"), "-n", workers) as process:
        run = finish(process, scratch)
    assert (run.code, run.report) == (pytest.ExitCode.USAGE_ERROR, None)
    assert cause in run.output
    assert (scratch / "report.json.superseded").read_text() == "last night's"
    wait_until(lambda: not leftovers(scratch / "tmp"))


@pytest.mark.slow
def test_a_backend_that_always_crashes_stops_an_xdist_run_early(scratch):
    options = [*options_for(scratch, "segfault"), "--spmd-shrink=0", "-n", 1]
    with spawned(scratch, *options, paths=["test_layout.py"]) as process:
        run = finish(process, scratch)
    assert (run.code, set(statuses(run))) == (1, {"crash"})
    assert len(run.report.not_run) > 100
    assert "died in 3 tests in a row" in run.report.stopped
    assert LAST_WORDS in run.output
    assert leftovers(scratch / "tmp") == []


def test_a_killed_xdist_worker_loses_no_result(scratch):
    (scratch / "fatal.py").write_text(
        "import os\n"
        "def pytest_runtest_call(item):\n"
        "    if item.name.endswith('cpu2]'):\n"
        "        os.kill(os.getpid(), 9)\n"
    )
    options = [*options_for(scratch), "--spmd-depth=quick", "-p", "fatal", "-n", 1]
    with spawned(scratch, *options, paths=[SCALARS]) as process:
        run = finish(process, scratch)
    assert (run.code, statuses(run)) == (1, ["pass", "error", "pass", "pass"])
    assert "crashed while running" in run.report.results[1].message
    assert leftovers(scratch / "tmp") == []


@pytest.mark.slow
def test_two_runs_in_one_folder(scratch):
    options = ["--spmd-backend=reference", *SMALL]
    with (
        spawned(scratch, *options, paths=[TRAINING]) as first,
        spawned(scratch, *options, paths=[TRAINING]) as second,
    ):
        runs = [finish(process, scratch) for process in (first, second)]
    assert [(run.code, statuses(run)) for run in runs] == [(0, ["pass", "pass"])] * 2
    assert leftovers(scratch / "tmp") == []
    assert not list(scratch.glob(".*.tmp"))


SOCKET_SERVER = """
import socket
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver
socketserver.execmodel, socketserver.debug = get_execmodel("main_thread_only"), 0
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
socketserver.startserver(listener)
"""
# Adds a last line to each script, which says where it was made.
REMOTE_PLUGIN = """
import os
def pytest_runtest_setup(item):
    checks = item.collection.checks
    run = type(checks).run
    def with_script(*arguments):
        result = run(checks, *arguments)
        if result.failure:
            result.failure.repro += f"# seed {checks.seed} in {os.getcwd()}"
        return result
    checks.run = with_script
"""


def check_out(folder):
    shutil.copytree(ROOT / "suites", folder / "suites")
    shutil.copy(ROOT / "pyproject.toml", folder)
    (folder / "remote.py").write_text(REMOTE_PLUGIN)


@contextlib.contextmanager
def socket_worker(folder):
    """Another machine, as far as xdist can tell. Yields its `--tx` option."""
    check_out(folder)
    (folder / "tmp").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", SOCKET_SERVER],
        cwd=folder,
        env=environment(TMPDIR=str(folder / "tmp")),
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            yield f"--tx=socket=127.0.0.1:{int(server.stdout.readline())}//chdir={folder}"
        finally:
            server.kill()


@pytest.mark.slow
def test_socket_workers_share_a_seed_and_send_everything_to_the_controller(scratch):
    remotes = [scratch / "a", scratch / "b"]
    check_out(scratch)
    options = [*options_for(scratch, "wrong values", when="matrix"), "-p", "remote"]
    options += ["--spmd-depth=deep", "--spmd-devices=1", "--spmd-shrink=0", "--dist=each"]
    with (
        socket_worker(remotes[0]) as first,
        socket_worker(remotes[1]) as second,
        spawned(
            scratch, *options, first, second, "-k", "LAYOUT-2 or LAYOUT-5", paths=[]
        ) as process,
    ):
        run = finish(process, scratch)
    assert run.code == 1 and run.report, run.output
    assert statuses(run) == ["pass", "fail"]
    assert {script.read_text().splitlines()[-1] for script in (scratch / "repro").iterdir()} == {
        f"# seed {run.report.seed} in {remote}" for remote in remotes
    }
    wait_until(lambda: not any(leftovers(remote / "tmp") for remote in remotes))


def test_the_reference_runs_without_fork_or_unix_sockets(tmp_path):
    code = """
import os, signal, socket, sys, psutil, pytest, torch
del os.fork, os.killpg, os.getsid, socket.AF_UNIX, socket.send_fds, signal.SIGKILL, signal.SIGUSR1
sys.modules["resource"] = None
code = pytest.main(sys.argv[1:])
assert not {"torch_xla", "spmd_conformance.workers.server"} & set(sys.modules)
sys.exit(code)
"""
    options = ["--spmd-backend=reference", *SMALL, "-p", "no:cacheprovider"]
    done = python("-c", code, ROOT / "suites", *options, "-k", "LAYOUT-5 or COLL-2", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_plugin_is_inert_for_these_tests(request):
    assert request.config.pluginmanager.has_plugin("spmd_conformance.plugin")
    assert not request.config.pluginmanager.has_plugin("spmd-session")


def test_other_projects_never_load_the_plugin(tmp_path):
    (tmp_path / "test_theirs.py").write_text(
        "import sys\n"
        "def test_alone():\n"
        "    assert 'spmd_conformance.pytest_entry' in sys.modules\n"
        "    assert not {'spmd_conformance.plugin', 'torch'} & set(sys.modules)\n"
    )
    done = python("-m", "pytest", cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def test_an_option_may_name_an_existing_file_outside_the_checkout(tmp_path):
    report = tmp_path / "report.json"
    report.touch()
    options = ["--spmd-backend", "reference", *SMALL, "--spmd-report", report, "-k", "scalar_is"]
    done = python("-m", "pytest", *options, "-p", "no:cacheprovider")
    assert done.returncode == 0, done.stdout + done.stderr
    assert " 1 passed" in done.stdout
    assert b"test_scalar_is_replicated" in report.read_bytes()
    assert list(tmp_path.iterdir()) == [report]


@pytest.mark.parametrize("option", ["--spmd-backend=reference", "--spmd-depth=quick"])
def test_our_options_in_another_project_do_not_pass_for_a_check(tmp_path, option):
    (tmp_path / "test_theirs.py").write_text("def test_theirs(): assert __name__")
    done = python("-m", "pytest", option, cwd=tmp_path)
    assert done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED
    assert "use `spmd-conformance run`" in done.stdout
