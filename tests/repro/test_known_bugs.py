"""The scripts of known deviations, on real torch_xla and DTensor."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import statistics
import zlib

import pytest
from support import PATIENCE, python

from spmd_conformance.backends import xla_script
from spmd_conformance.deviations.selection import bundled
from spmd_conformance.repro.trial import Trial
from tools.bug_scripts import offers
from tools.generate import SCRIPTS

needs_xla = pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="no torch_xla")
BACKENDS = [pytest.param("xla", marks=needs_xla), "dtensor"]
on_2_9 = pytest.mark.skipif(
    not importlib.metadata.version("torch").startswith("2.9."), reason="for torch 2.9"
)


@functools.cache
def fresh(backend):
    """A sample, since each takes seconds. `tox -e slow` tries them all."""

    def is_sampled(entry):
        is_quick = "timeout" not in entry.kinds and entry.example.devices <= 8
        return is_quick and zlib.crc32(entry.id.encode()) % 8 == 0

    return list(offers(backend, is_sampled))


@on_2_9
@pytest.mark.parametrize("backend", BACKENDS)
def test_scripts_fail_in_their_own_way(backend):
    assert len(fresh(backend)) > 3
    assert {entry.id: offer.caveat for entry, offer in fresh(backend) if offer.caveat} == {}
    assert [entry.id for entry, offer in fresh(backend) if "spmd_conformance" in offer.script] == []


@on_2_9
@needs_xla
@pytest.mark.slow
def test_scripts_pass_once_their_bug_is_patched():
    fixed = {entry.id: offer.script for entry, offer in offers("xla", lambda entry: entry.fixed_by)}
    assert fixed
    # Scripts are forked from a process that has run this preamble, with its `patches.apply()`.
    preamble = xla_script.source("CPU", patched=True)["preamble"]
    with contextlib.closing(Trial(preamble, PATIENCE)) as trial:
        failures = {name: trial.failure(text, PATIENCE) for name, text in fixed.items()}
    assert {name: failure for name, failure in failures.items() if failure} == {}


@on_2_9
@pytest.mark.parametrize("backend", BACKENDS)
def test_python_runs_a_script_as_it_is(backend, scratch):
    text = next(offer.script for entry, offer in fresh(backend) if "values" in entry.kinds)
    (scratch / "bug.py").write_text(text)
    run = python("bug.py", cwd=scratch, PYTHONPATH="", TMPDIR=str(scratch))
    assert run.returncode == 1
    assert "AssertionError" in run.stderr, run.stderr


def test_each_bundled_deviation_has_one_published_script():
    ids = [entry.id for file in bundled() for entry in file.deviation]
    assert sorted(path.name for path in SCRIPTS.glob("*.py")) == sorted(f"{i}.py" for i in ids)


def test_published_scripts_are_short():
    lengths = [len(path.read_text().splitlines()) for path in SCRIPTS.glob("*.py")]
    assert statistics.median(lengths) <= 30
    assert sum(length <= 60 for length in lengths) >= 0.9 * len(lengths)
