"""Each test of the suites can be written as a script that tells right from wrong.

A script fails here because it was told to expect something else than the reference gives.
"""

import re

import pytest
from recording import (
    assert_fails,
    assert_passes,
    difference,
    error_of,
    observations,
    recorded,
    spoilt,
)
from support import drawing

from spmd_conformance.catalog import all_checks
from spmd_conformance.programs.observations import Label, Observed
from spmd_conformance.spec.profiles import PROFILES

pytestmark = [pytest.mark.usefixtures("script_folders"), pytest.mark.filterwarnings("ignore")]

OUR_NAMES = re.compile(
    r"spmd_conformance|\bsuites\b|\bspmd\b|one_call|TensorCase|MeshCase|\b_\d+\b"
)


def can_be_wrong(value):
    return not isinstance(value, Observed) or 0 not in value.reading.shape


def assert_stands_alone_and_passes(text):
    assert not OUR_NAMES.search(text), text
    assert_passes(text)


@pytest.mark.parametrize(
    ("name", "profile"),
    [(name, p) for name, check in all_checks().items() for p in PROFILES if p in check.profiles],
)
def test_scripts_of_a_drawn_case(name, profile):
    check = all_checks()[name]
    devices = max(2, check.min_devices)
    job = check.job(check.draw(drawing(devices, profile, name)), devices)
    right, program = observations(job, profile), job.program(profile)
    assert_stands_alone_and_passes(recorded(job, profile, right))

    by_demand = {
        program.demand(
            re.sub(r" on rank \d+$", "", output) if job.mode == "ranks" else output
        ): output
        for output, value in right.items()
        if can_be_wrong(value) and value is not None
    }
    wrong = right | {output: spoilt(right[output]) for output in by_demand.values()}
    if any(demand.output not in ("attempt", "label") for demand in by_demand):
        assert_fails(recorded(job, profile, wrong))

    for demand, output in by_demand.items():
        sides = right[output], wrong[output]
        by_shard = isinstance(right[output], Observed | Label) and demand.layout
        mismatch = difference(job, profile, output, *sides)
        text = recorded(job, profile, right, wrong, mismatch, by_shard)
        assert_stands_alone_and_passes(text)
        if demand.output == "attempt":
            # With nothing caught, it shows whether the refusal is the backend's.
            assert not isinstance(error_of(text, BaseException=()), NameError | None), text
        else:
            mismatch = difference(job, profile, output, *sides[::-1])
            assert_fails(recorded(job, profile, wrong, right, mismatch, by_shard))
