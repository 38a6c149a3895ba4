"""Each bad option is a usage error that names the cause, and typed variations are harmless."""

import importlib.util
import os
import re
from types import SimpleNamespace

import msgspec
import psutil
import pytest
from support import ROOT, SMALL, TESTS, run_here

from spmd_conformance import hardware
from spmd_conformance.backends import registry
from spmd_conformance.deviations import selection
from spmd_conformance.deviations.model import read

USAGE_ERROR = pytest.ExitCode.USAGE_ERROR
SCALARS = ["test_layout.py::test_scalar_is_replicated"]
SAMPLE = TESTS / "data" / "deviations-v1.toml"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--spmd-devices=0"], "from 1 to 256, such as 1,2,4,8; '0' is not one"),
        (["--spmd-devices=2,four"], "'four' is not one"),
        (["--spmd-devices=257"], "'257' is not one"),
        (["--spmd-devices=-1"], "'-1' is not one"),
        (["--spmd-devices=,"], "',' is not one"),
        (["--spmd-devices=" + "9" * 5000], "is not one"),
        (["--spmd-backend=refrence"], "unknown backend 'refrence' (did you mean reference?)"),
        (["--spmd-backend="], "unknown backend ''"),
        (["--spmd-backend=spmd_conformance.backends.reference:Nope"], "no attribute 'Nope'"),
        (["--spmd-backend=spmd_conformance.backends.reference:Setup"], "is not a subclass"),
        (["--spmd-depth=full"], "quick, standard or deep, not 'full'"),
        (["--spmd-seed=1.5"], "--spmd-seed takes a whole number"),
        (["--spmd-timeout=0"], "--spmd-timeout takes a positive number"),
        (["--spmd-timeout=nan"], "not 'nan'"),
        (["--spmd-start-timeout=inf"], "--spmd-start-timeout takes"),
        (["--spmd-shrink=-1"], "--spmd-shrink takes"),
        (["--spmd-option=fast"], "NAME=VALUE, not 'fast'"),
        (["--spmd-option=fast=1"], "no option 'fast' (its options: none)"),
        (["--spmd-device-type=a b"], "takes a name such as TPU"),
        (["--spmd-device-type=TPU"], "the reference runs on CPU only"),
        (["-m", "cpu or tpu"], "one device type, not CPU and TPU"),
        (["-m", "TPU"], "write tpu, not TPU"),
        (["-m", "cpu and"], "cannot read -m"),
        (["--spmd-deviations=~nobody-at-all/x.toml"], "x.toml: No such file"),
        ([f"--spmd-deviations={ROOT / 'pyproject.toml'}"], "not a deviations file"),
        ([f"--spmd-deviations={SAMPLE}"] * 2 + [f"--spmd-report={SAMPLE}"], "would overwrite"),
        (["--spmd-report=."], "it is not a regular file"),
        ([f"--spmd-report={SAMPLE}/report.json"], "cannot write"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_value(tmp_path, arguments, cause):
    run = run_here(tmp_path, "--spmd-backend=reference", *arguments, paths=SCALARS)
    assert run.code == USAGE_ERROR
    assert cause in run.output
    assert run.report is None


def test_hypothesis_seed_points_to_ours(tmp_path, monkeypatch):
    monkeypatch.setattr("hypothesis.core.global_force_seed", None)  # Restores what the run sets.
    run = run_here(tmp_path, "--spmd-backend=reference", "--hypothesis-seed=0")
    assert run.code == USAGE_ERROR
    assert "use --spmd-seed" in run.output


def test_a_misspelt_fact_in_a_users_file(tmp_path):
    (tmp_path / "mine.toml").write_text(SAMPLE.read_text().replace("x.uneven", "x.unevn"))
    run = run_here(tmp_path, "--spmd-backend=reference", "--spmd-deviations=mine.toml")
    assert run.code == USAGE_ERROR
    assert "no fact 'x.unevn'" in run.output


@pytest.mark.parametrize(("arguments", "code"), [([], 1), (["--spmd-deviations=none"], 0)])
def test_none_drops_the_bundled_deviations(tmp_path, monkeypatch, arguments, code):
    """The reference has no bugs, so an entry that is in force has a stale example."""
    file = msgspec.structs.replace(read(SAMPLE), backend="reference", seen_versions=[])
    monkeypatch.setattr(selection, "bundled", lambda: [file])
    options = ["--spmd-backend=reference", "--spmd-devices=1", *arguments]
    run = run_here(tmp_path, *options, paths=SCALARS)
    assert run.code == code
    assert ("no-scalars does not fail as described" in run.output) == bool(code)


def test_the_summary_says_when_a_version_is_unseen(tmp_path):
    (tmp_path / "mine.toml").write_text(SAMPLE.read_text().replace("acme", "Reference"))
    options = ["--spmd-backend=reference", "--spmd-devices=1", "--spmd-deviations=mine.toml"]
    run = run_here(tmp_path, *options, paths=SCALARS)
    assert run.code == 0
    assert "is new to us, so each known deviation was tried" in run.output
    assert "Fixed: no-scalars" in run.output


def test_values_as_people_type_them(tmp_path):
    typed = ["--spmd-backend= Reference ", "--spmd-devices= 6, 3 3,", "--spmd-depth=QUICK "]
    typed += ["--spmd-seed= 7", "--spmd-deviations= None", "--spmd-device-type=cpu"]
    report = run_here(tmp_path, *typed, paths=SCALARS).report
    assert (report.environment.backend, report.device_counts) == ("reference", [3, 6])
    assert (report.depth, report.seed, len(report.results)) == ("quick", 7, 2)


@pytest.fixture
def without_torch_xla(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: name != "torch_xla" and find(name, *rest)
    )


@pytest.mark.parametrize("workers", [0, 2])
def test_a_missing_default_backend_gives_the_cure(
    without_torch_xla, monkeypatch, tmp_path, workers
):
    monkeypatch.setattr(registry, "platform_has_xla", lambda: True)
    run = run_here(tmp_path, "-n", workers)
    assert run.code == USAGE_ERROR
    assert "needs torch_xla, which is not installed. Install the `xla` extra" in run.output


def test_other_platforms_check_the_reference_and_say_so(without_torch_xla, monkeypatch, tmp_path):
    monkeypatch.setattr(registry.platform, "machine", lambda: "arm64")
    run = run_here(tmp_path, *SMALL, paths=SCALARS)
    assert (run.code, run.report.environment.backend) == (0, "reference")
    assert "torch_xla has no build for this platform: only the reference was checked" in run.output


def test_without_fork_other_backends_are_refused(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "fork")
    run = run_here(tmp_path, "--spmd-backend=dtensor")
    assert run.code == USAGE_ERROR
    assert "this OS cannot fork" in run.output


@pytest.mark.parametrize("marks", ["tpu", " tpu and devices(count=4)", "not (cpu or not tpu)"])
def test_tpu_tests_without_a_tpu_give_one_line(monkeypatch, tmp_path, marks):
    monkeypatch.setattr(hardware, "PCI_DEVICES", tmp_path)
    run = run_here(tmp_path, "--spmd-backend=never:Imported", "-m", marks)
    [line] = run.output.strip().splitlines()
    assert run.code == USAGE_ERROR
    assert "no TPU found" in line


def test_every_option_is_documented(tmp_path):
    options = set(re.findall(r"^  (--spmd-[a-z-]+)", run_here(tmp_path, "--help").output, re.M))
    page = (ROOT / "docs" / "options.md").read_text("utf-8")
    assert options == set(re.findall(r"^\| `(--spmd-[a-z-]+)", page, re.M))


@pytest.mark.parametrize(("gibibytes", "workers"), [(1, 1), (9, 2), (99, 3)])
def test_auto_takes_the_cores_as_far_as_memory_allows(tmp_path, monkeypatch, gibibytes, workers):
    monkeypatch.setenv("PYTEST_XDIST_AUTO_NUM_WORKERS", "3")
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(available=gibibytes << 30)
    )
    chosen = []

    class Stopping:
        @pytest.hookimpl(tryfirst=True)
        def pytest_configure(self, config):
            chosen.append(config.option.numprocesses)
            raise pytest.UsageError("that is all")

    run_here(tmp_path, "--spmd-backend=reference", "-n", "auto", plugins=[Stopping()])
    assert chosen == [workers]
