"""The torchax adapter, on one host and on two."""

import pytest
from support import read_report, run_here
from two_hosts import COMMAND, as_by_torchrun, run_on_both

from spmd_conformance.backends.registry import has_torchax

pytestmark = pytest.mark.skipif(not has_torchax(), reason="needs jax and torchax")

OPTIONS = (
    *("--spmd-backend=torchax", "--spmd-devices=4", "--spmd-depth=quick"),
    *("-k", "test_hosts or LAYOUT-3 or LAYOUT-6 or COPY-8 or reversed-devices"),
)


def test_one_host_and_two_reach_the_same_results(scratch):
    alone = run_here(scratch, *OPTIONS)
    assert alone.code == 0, alone.output
    hosts = run_on_both(scratch, as_by_torchrun(), *COMMAND, "run", *OPTIONS, "--spmd-report=r")
    assert [host.code for host in hosts] == [0, 0], hosts
    on_one, on_two = (
        {result.test: (result.status, result.cases) for result in report.results}
        for report in (alone.report, read_report(scratch / "host0" / "r"))
    )
    assert on_one == on_two
    assert {status for status, _ in on_two.values()} == {"pass", "known", "unsupported"}
    assert alone.report.environment.version == "0.0.6"
