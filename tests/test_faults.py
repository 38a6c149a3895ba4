import importlib.util

import pytest

from faults.catalog import all_faults
from faults.detection import hunt
from spmd_conformance.spec.requirements import REQUIREMENTS

# One from each area, half of them in real torch_xla. `python -m faults` runs them all.
SAMPLE = [
    "reference:last-replica-never-written",
    "reference:second-backward-overwrites",
    "reference:subgroups-taken-for-blocks",
    "reference:update-of-a-slice-is-lost",
    "reference:padding-wins-a-maximum",
    "xla:sharding-cache-ignores-device-order",
    "xla:clone-drops-partial-sharding",
    "xla:scalars-gathered-in-reverse",
    "xla:stacked-outputs-replicated",
    "xla:load-fills-first-replicas-only",
]


def test_every_must_has_a_fault():
    musts = {r.id for r in REQUIREMENTS.values() for b in r.bases.values() if b.level == "MUST"}
    assert musts - {fault.requirement for fault in all_faults().values()} == set()


@pytest.mark.parametrize("backend", ["xla", "dtensor"])
def test_each_real_backend_has_faults_of_its_own(backend):
    assert sum(fault.base.startswith(backend) for fault in all_faults().values()) >= 30


@pytest.mark.parametrize("base", ["reference", "xla"])
def test_the_sample_is_caught(base):
    if base == "xla" and not importlib.util.find_spec("torch_xla"):
        pytest.skip("torch_xla is not installed")
    faults = [all_faults()[name] for name in SAMPLE if name.startswith(base)]
    caught = {fault.name: list(found) for fault, _, found in hunt(faults, [4])}
    assert caught == {fault.name: [fault.requirement] for fault in faults}
