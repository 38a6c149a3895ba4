from support import SMALL, run_here
from synthetic import command


def test_a_device_count_with_nothing_checked_fails_the_run_but_merges(tmp_path):
    options = ["--spmd-backend=flawed_backend:OneDevice", "--spmd-depth=quick", "-k", "COPY-1"]
    run = run_here(tmp_path, *options, "--spmd-devices=1,2", paths=["test_copy.py"])
    statuses = {(result.devices, result.status) for result in run.report.results}
    assert (run.code, statuses) == (1, {(1, "pass"), (2, "unsupported")})
    assert "FAILED: no sharding was checked on 2 devices" in run.output
    assert "CPU devices, with the tolerances of bfloat16\n" in run.output

    assert run_here(tmp_path, *options[:2], "--spmd-devices=2").code == 1
    words = [tmp_path / "report.json", "--out", tmp_path / "whole.json", "--spmd-devices=2"]
    code, out, _ = command("merge", *words)
    assert (code, "No sharding was checked on 2 devices" in out) == (0, True)


def test_passing_collectives_do_not_make_up_for_a_backend_that_never_splits(tmp_path):
    paths = ["test_layout.py", "test_collectives.py"]
    run = run_here(tmp_path, "--spmd-backend=flawed_backend:NeverSplits", *SMALL, paths=paths)
    assert {result.status for result in run.report.results} == {"pass", "unsupported"}
    assert (run.code, "FAILED: no sharding was checked" in run.output) == (1, True)
