"""The example device, as its vendor would run it. It needs torch 2.16: `tox -e latest`."""

import importlib.metadata

import pytest
from support import python, read_report
from two_hosts import COMMAND, by_torchrun, run_on_both

pytestmark = pytest.mark.skipif(
    "strict" not in importlib.metadata.entry_points(group="torch.backends").names,
    reason="needs examples/strict-device installed",
)

LACKING = "float64,int16,point-to-point,unequal-groups,uneven-messages"
RUN = (*COMMAND, "run", "--spmd-backend=dtensor", "--spmd-device-type=STRICT")
QUICK = ("--spmd-option=simulated=yes", "--spmd-depth=quick", "--spmd-report=report.json")
AS_RANK_1 = {
    **{"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "4"},
    **{"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"},
}


@pytest.mark.parametrize(
    ("code", "variables", "refusal"),
    [
        ("torch.ones(1).to('strict')", {}, "needs RANK, LOCAL_RANK"),
        ("torch.strict.set_device(1)", AS_RANK_1, "sees only device 0"),
        ("torch.ones(1).double().to('strict')", AS_RANK_1, "has no torch.float64"),
        ("torch.ones(1).to('strict').short()", AS_RANK_1, "has no torch.int16"),
        ("spmd_strict.group.StrictGroup(None, 0, 3, None)", AS_RANK_1, "does not divide"),
    ],
)
def test_it_is_strict(code, variables, refusal):
    assert refusal in python("-c", f"import torch, spmd_strict; {code}", **variables).stderr


def test_it_runs_with_no_adapter_on_two_hosts(scratch, monkeypatch):
    monkeypatch.setenv("STRICT_CHIPS", "2")
    (shared := scratch / "shared").mkdir()
    selection = ["-k", "test_hosts or test_layout or LOCAL-8 or COLL-6 or COLL-7 or COLL-9"]
    options = [f"--spmd-without={LACKING}", f"--spmd-shared-dir={shared}", *QUICK, *selection]
    hosts = run_on_both(scratch, by_torchrun(), *RUN, *options)
    assert [host.code for host in hosts] == [0, 0], hosts
    report = read_report(scratch / "host0" / "report.json")
    assert {result.status for result in report.results} == {"pass"}
    assert [(r.type, len(r.names), r.emulated) for r in report.runtimes] == [("STRICT", 4, True)]
    assert "spmd-strict" in report.environment.packages


def test_the_reference_starts_no_device(tmp_path):
    tests = ["test_checkpoint.py", "-k", "CKPT-9", "--spmd-depth=quick", "--spmd-devices=2"]
    run = python(*COMMAND, "run", "--spmd-backend=reference", *tests, cwd=tmp_path)
    assert run.returncode == 0, run.stdout


def test_what_it_lacks_is_found_and_gets_a_script(tmp_path):
    tests = ["test_layout.py", "-k", "holds_its_tile and (int16 or int32)", "--spmd-shrink=0"]
    run = python(*RUN, *QUICK, *tests, cwd=tmp_path, STRICT_CHIPS="2")
    assert run.returncode == 1, run.stdout
    [failed] = [r for r in read_report(tmp_path / "report.json").results if r.status != "pass"]
    assert "has no torch.int16" in failed.failure.summary
    assert failed.failure.repro and "script" not in failed.message
