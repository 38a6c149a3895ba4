"""The lines that tell how long a run has left."""

import re

from support import SMALL, listed_tests, run_here

from spmd_conformance.plugin import progress
from spmd_conformance.reports.schema import TestKey


def test_each_area_is_estimated_at_its_own_rate():
    seconds_per_case = {"LAYOUT": 1, "COLL": 30}
    costs = {
        TestKey(entry.test, 4): entry.cases("standard", 4) * rate
        for entry, _ in listed_tests("gspmd", [4])
        if (rate := seconds_per_case.get(entry.requirement.partition("-")[0]))
    }
    now, done = 0, list(costs)[::2]
    estimate = progress.Estimate(costs, lambda: now)
    for key in done:
        now += costs[key]
        estimate.finish(key)
    hours, minutes = divmod(round((sum(costs.values()) - now) / 60), 60)
    assert str(estimate).startswith(f"{len(done)} of {len(costs)} tests in ")
    assert str(estimate).endswith(f"about {hours} h {minutes} min left")


def test_a_long_run_shows_its_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    run = run_here(tmp_path, "--spmd-backend=reference", *SMALL, paths=["test_hosts.py"])
    shown = re.findall(r"^spmd progress: (\d) of 4 tests in .* left$", run.output, re.MULTILINE)
    assert shown == ["1", "2", "3", "4"]
