"""Our time beside two baselines, on the same cases."""

import json
import pickle
import statistics
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import msgspec

from benchmarks.measure import python, show, suites
from spmd_conformance.backends.registry import BUILT_IN
from spmd_conformance.catalog import all_checks
from spmd_conformance.deviations.selection import select
from spmd_conformance.engine.check_runner import CheckRunner
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.executors import WorkerExecutor
from spmd_conformance.engine.loading import launch
from spmd_conformance.reports.schema import Report

DEVICES = 4
ROUNDS = 3
# On stock torch_xla, `to_local` raises before anything is compiled.
COMPILE_LITTLE = {("xla", "layout"), ("xla", "to_local")}


class Recording(WorkerExecutor):
    def run(self, job, meanwhile=None):
        self.jobs.append(job)
        return super().run(job, meanwhile)


def jobs_by_test(backend, tests):
    """Which cases a test runs depends on the deviations that it meets, so it is run to see."""
    choice, jobs = BackendChoice(backend, BUILT_IN[backend]), {}
    with (
        closing(launch(choice, 180)) as server,
        closing(Recording(choice, server, 60)) as runner,
    ):
        checks = CheckRunner(choice, runner, select([], True, runner.description.environment))
        for name, check in all_checks().items():
            if name in tests:
                jobs[name] = runner.jobs = []
                checks.run(check, DEVICES)
    return jobs


def bare(backend, jobs):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(pickle.dumps(jobs))
        seconds, output = python("-m", "benchmarks.bare", backend, file.name)
    return seconds, json.loads(output.splitlines()[-1])  # Gloo prints too.


def by_area(tests, amounts):
    totals = Counter()
    for test, amount in zip(tests, amounts, strict=True):
        totals[all_checks()[test].requirement.area] += amount
    return totals


def against_bare_loop(backend, *selection):
    """Each side's best of several rounds, taken in turn, since a machine's speed drifts."""
    ours, theirs, jobs = [], [], None
    for _ in range(ROUNDS):
        run = suites(f"--spmd-backend={backend}", f"--spmd-devices={DEVICES}", *selection)
        report = msgspec.convert(run.report, Report)
        spent = by_area([r.test for r in report.results], [r.seconds for r in report.results])
        ours.append(spent | Counter(whole=run.seconds))
        jobs = jobs or jobs_by_test(backend, {result.test for result in report.results})
        tests = [test for test in jobs for _ in jobs[test]]
        seconds, each = bare(backend, [job for test in jobs for job in jobs[test]])
        theirs.append(by_area(tests, each) | Counter(whole=seconds))

    def best(part):
        return (min(spent[part] for spent in side) for side in (ours, theirs))

    show(f"{backend}, {len(tests):,} cases", "{:.1f} s, bare {:.1f} s".format(*best("whole")))
    for area, count in by_area(tests, [1] * len(tests)).items():
        with_us, without = (1000 * seconds / count for seconds in best(area))
        figure = f"{with_us:6.1f} ms a case, bare {without:6.1f} ms: "
        figure += f"{with_us / without:.2f} times, {with_us - without:+.1f} ms"
        show(f"  {area}", figure, "+3 ms" if (backend, area) in COMPILE_LITTLE else "1.25 times")
    return jobs


def per_case():
    jobs = list(against_bare_loop("xla").values())
    sample = jobs[:: len(jobs) // 5]
    alone = statistics.mean(bare("xla", test)[0] for test in sample)
    show("a fresh process per test", f"{alone * len(jobs):.0f} s, from {len(sample)} tests")
    against_bare_loop("xla-patched", "-m", "to_local")
