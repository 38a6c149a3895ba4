"""Prints the figures of docs/performance.md: python -m benchmarks [PART...]."""

import argparse
import json
import statistics
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import torch

from benchmarks.baselines import per_case
from benchmarks.measure import best_of, python, show, suites
from benchmarks.sweep import propagation, sweep
from spmd_conformance import reference
from spmd_conformance.backends.registry import BUILT_IN
from spmd_conformance.cases.types import MeshCase, TensorCase
from spmd_conformance.catalog import all_checks
from spmd_conformance.engine.check_runner import CheckRunner
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.executors import WorkerExecutor
from spmd_conformance.engine.loading import launch

PLACING = "test_layout.py::test_each_device_holds_its_tile"
COMMAND = ("-m", "spmd_conformance")


@cache
def import_seconds():
    seconds = statistics.median(python("-c", "import torch, torch_xla")[0] for _ in range(3))
    show("I, the time of `import torch, torch_xla`", f"{seconds:.2f} s")
    return seconds


def in_imports(run):
    return f"{run} = {run.seconds / import_seconds():.2f} I"


def default():
    whole = suites("-n", "auto")
    show("the default run", in_imports(whole), "50 I")
    show("  largest process", f"{whole.peak_bytes / 1e9:.2f} GB", "1.5 GB")
    with tempfile.TemporaryDirectory() as folder:
        report, page = Path(folder, "report.json"), Path(folder, "page.html")
        report.write_text(json.dumps(whole.report, separators=(",", ":")))
        python(*COMMAND, "report", report, "--out", page)
        for path in (report, page):
            show(f"  its {path.stem}", f"{path.stat().st_size / 1e6:.1f} MB", "5 MB")


def short():
    areas = "layout or to_local or copy or collectives or scan or checkpoint"
    run = suites("-n", "auto", "--spmd-devices=4", "-m", areas)
    show("layout and the five behaviours, 4 devices", in_imports(run), "5,000 cases within 13 I")
    quick = suites("-n", "auto", "--spmd-depth=quick", "--spmd-devices=4")
    show("quick depth, 4 devices", in_imports(quick), "5 I")
    one = suites("suites/test_copy.py::test_clone_keeps_sharding[cpu4]")
    show("one test", in_imports(one), "1.5 I")


@contextmanager
def xla_checks():
    choice = BackendChoice("xla", BUILT_IN["xla"])
    with (
        closing(launch(choice, 180)) as server,
        closing(WorkerExecutor(choice, server, 60)) as runner,
    ):
        yield CheckRunner(choice, runner)


def time_placing(checks, shape, devices):
    mesh = MeshCase((devices,), ("x",), tuple(range(devices)))
    started = time.perf_counter()
    result = checks.case_runner(all_checks()[PLACING], devices).run(
        {"x": TensorCase(shape, "float32", mesh, ("x", None))}
    )
    assert not result.unexplained, result.unexplained
    return time.perf_counter() - started


def workers():
    with xla_checks() as checks:
        for devices in (2, 4, 64, 256):
            seconds = time_placing(checks, (devices, 1), devices)
            show(f"a new worker and its first case, {devices} devices", f"{seconds:.2f} s", "0.3 s")
        for rows in (10_000, 100_000):
            show(f"a {rows:,} x 88 tensor", f"{time_placing(checks, (rows, 88), 4):.2f} s")


def commands():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = "--spmd-backend=reference", "--spmd-devices=4", "-n", "2"
        python(*COMMAND, "certify", "--out", folder, *options)
        certificate = folder / "certificate.json"
        for words in (["--help"], ["verify", certificate], ["diff", certificate, certificate]):
            show(words[0], f"{best_of(5, *COMMAND, *words):.2f} s", "0.5 s")
        report = json.loads(certificate.read_text())["report"]
        for times in (1, 10):
            results = [
                {**result, "devices": result["devices"] + 8 * copy}
                for copy in range(times)
                for result in report["results"]
            ]
            counts = sorted({result["devices"] for result in results})
            path = folder / "report.json"
            path.write_text(json.dumps({**report, "results": results, "device_counts": counts}))
            diff = best_of(3, *COMMAND, "diff", path, path)
            page = best_of(3, *COMMAND, "report", path, "--out", folder / "page.html")
            show(f"a report of {len(results):,} results", f"diff {diff:.2f} s, page {page:.2f} s")
        (folder / "test_other.py").write_text("def test_other():\n    assert True\n")
        other = "-m", "pytest", "test_other.py"
        # In pairs, since a machine's speed drifts by more than the difference.
        added = statistics.median(
            python(*other, cwd=folder)[0]
            - python(*other, "-p", "no:spmd_conformance", cwd=folder)[0]
            for _ in range(40)
        )
        show("an unrelated project's pytest", f"{1000 * added:+.0f} ms", "30 ms")


def backends():
    show("reference", suites("--spmd-backend=reference", "-n", "auto"))
    dtensor = suites("--spmd-backend=dtensor", "--spmd-devices=4", "-n", "auto")
    show("dtensor, 4 devices", dtensor, "70 I on 1, 2, 4 and 8")


def sizes():
    for devices in (64, 256):
        run = suites("--spmd-depth=quick", f"--spmd-devices={devices}", "-m", "layout or copy")
        show(
            f"quick layout and copy, {devices} devices", f"{run}, {run.peak_bytes / 2**30:.2f} GiB"
        )
    for side in (32, 64, 128):
        started = time.perf_counter()
        mesh = reference.Mesh(range(side * side), (side, side))
        tensor = reference.shard(torch.ones(2 * side, 2 * side), mesh, (0, 1))
        (tensor * 2).clone().shards()
        show(f"the reference on {mesh.size:,} devices", f"{time.perf_counter() - started:.2f} s")


def memory():
    for depth in ("standard", "deep"):
        run = suites(f"--spmd-depth={depth}", "--spmd-seed=0", "-n", "2", allowed=(0, 1))
        show(f"pytest -n 2 at {depth} depth", f"{run}, {run.peak_bytes / 2**30:.2f} GiB", "flat")
        show("  its results", dict(Counter(result["status"] for result in run.report["results"])))


OF_XLA = default, short, per_case, workers, sizes, memory
PARTS = {part.__name__: part for part in (*OF_XLA, sweep, propagation, backends, commands)}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument(
    "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)"
)
chosen = parser.parse_args().parts or list(PARTS)
if unknown := set(chosen) - set(PARTS):
    parser.error(f"no such part: {', '.join(sorted(unknown))}")
for part in chosen:
    PARTS[part]()
