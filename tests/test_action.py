"""The shell steps of our GitHub action, as a vendor's repository would run them."""

import os
import subprocess
import sysconfig

import yaml
from support import PATIENCE, ROOT, environment, read_report

ACTION = ROOT / ".github" / "actions" / "deep-run"
ARGUMENTS = """--spmd-backend reference --spmd-devices 1
-k 'scalar_is_replicated and cpu1'
"""


def night(folder, seed):
    """Returns the job's summary."""
    summary = folder / "summary.md"
    summary.write_text("")
    variables = environment(
        PATH=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        GITHUB_ACTION_PATH=str(ACTION),
        GITHUB_STEP_SUMMARY=str(summary),
        ARGUMENTS=ARGUMENTS,
        NAME="acme",
        SEED=seed,
        WITH_TOX="false",
    )
    for step in yaml.safe_load((ACTION / "action.yml").read_text())["runs"]["steps"]:
        if step.get("id") in ("suites", "summary"):
            command = ["bash", "-eo", "pipefail", "-c", step["run"]]
            subprocess.run(command, cwd=folder, env=variables, timeout=PATIENCE, check=True)
    return summary.read_text()


def test_the_second_night_is_compared_with_the_first(tmp_path):
    assert "since its last run" not in night(tmp_path, seed="")
    assert "acme since its last run" in night(tmp_path, seed="7")
    report = read_report(tmp_path / "spmd-nightly/reports/acme.json")
    assert (report.depth, report.seed, len(report.results)) == ("deep", 7, 1)
    assert report.results[0].requirement in (tmp_path / "spmd-nightly/nightly.html").read_text()
