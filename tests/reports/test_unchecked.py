from support import run_here
from synthetic import command


def test_a_device_count_with_nothing_checked_fails_the_run_but_merges(tmp_path):
    options = ["--spmd-backend=flawed_backend:OneDevice", "--spmd-depth=quick", "-k", "COPY-1"]
    run = run_here(tmp_path, *options, "--spmd-devices=1,2", paths=["test_copy.py"])
    statuses = {(result.devices, result.status) for result in run.report.results}
    assert (run.code, statuses) == (1, {(1, "pass"), (2, "unsupported")})
    assert "FAILED: nothing was checked on 2 devices" in run.output
    assert "CPU devices, with the tolerances of bfloat16: " in run.output

    assert run_here(tmp_path, *options[:2], "--spmd-devices=2").code == 1
    words = [tmp_path / "report.json", "--out", tmp_path / "whole.json", "--spmd-devices=2"]
    code, out, _ = command("merge", *words)
    assert (code, "Nothing was checked on 2 devices" in out) == (0, True)
