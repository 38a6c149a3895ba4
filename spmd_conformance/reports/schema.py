"""The report format. Stored reports must stay readable: add fields with defaults only."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

from spmd_conformance.spec.depth import Depth
from spmd_conformance.spec.profiles import Profile
from spmd_conformance.spec.requirements import AREAS, Level

REPORT_FORMAT = "spmd-conformance-report"
REPORT_VERSION = 2
CERTIFICATE_FORMAT = "spmd-conformance-certificate"
CERTIFICATE_VERSION = 2

Status = Literal["pass", "known", "unsupported", "fail", "crash", "timeout", "error"]
STATUSES: tuple[Status, ...] = get_args(Status)
FAILING: tuple[Status, ...] = ("fail", "crash", "timeout", "error")


class Tile(Struct):
    """A slice of a tensor, as start and stop per dimension, and the devices that hold it."""

    indices: list[tuple[int, int]]
    devices: list[int]


class Picture(Struct):
    """The expected and observed layouts of one tensor."""

    shape: list[int]
    expected: list[Tile]
    observed: list[Tile]


class Failure(Struct):
    """The first thing that was wrong in the smallest failing case."""

    inputs: str
    kind: str
    subject: str
    summary: str
    picture: Picture | None = None
    repro: str | None = None


class Finding(Struct, omit_defaults=True):
    """One way in which a test's cases went wrong, and the features that it needs, if any.

    `kind` is that of a failure, "unsupported", or "unfinished" if the test was interrupted.
    """

    features: list[str]
    kind: str
    summary: str
    deviation: str = ""
    steps: list[str] = []
    """Of the generated program that went wrong."""
    operator: str = ""
    """Which one, in a test of the operators outside the core."""
    inputs: str = ""
    """The least case, unless a deviation explains it or it does not fail alone."""
    needs: dict[str, str | bool | int | list[str]] = {}
    """The traits that shrinking could not take from that case."""


class TestKey(Struct, frozen=True, order=True):
    """One test at one device count."""

    __test__ = False

    test: str
    devices: int

    def __str__(self) -> str:
        return f"{self.test} on {self.devices} device{'s' * (self.devices != 1)}"


class Result(Struct):
    """`cases` counts the distinct inputs that ran on the backend and were compared."""

    test: str
    devices: int
    requirement: str
    level: Level
    area: str
    status: Status
    cases: int
    message: str = ""
    seconds: float = 0
    deviations: list[str] = []
    failure: Failure | None = None
    findings: list[Finding] = []
    fed: dict[str, int] = {}
    """How many of the cases had each feature. Under "core" are those that had none."""
    fixed: list[str] = []
    """The known deviations whose examples belong to this test, and no longer fail."""
    operators: dict[str, str] = {}
    """For each operator outside the core that the test drew, the worst that its cases showed."""

    @property
    def key(self) -> TestKey:
        return TestKey(self.test, self.devices)


class Runtime(Struct, frozen=True, order=True):
    """The devices that the backend's runtime reported when a worker started."""

    type: str
    names: tuple[str, ...]
    emulated: bool
    flags: str = ""


class Environment(Struct):
    """`family` and `version` are what deviation files go by."""

    backend: str
    family: str
    version: str
    profile: Profile
    device_type: str
    precision: str
    python: str
    platform: str
    packages: dict[str, str]
    patches: list[str]
    options: dict[str, str]
    variables: dict[str, str]
    without: list[str] = []
    """The features that are not claimed."""


class Suite(Struct, frozen=True):
    """`version` and `digest` name a must-pass list. `code` covers all that decides results.

    Format version 1 has no `code`, and its `digest` covers the code too.
    """

    version: str
    digest: str
    code: str = ""


class KnownDeviation(Struct, frozen=True, order=True):
    id: str
    reason: str
    link: str
    limit: bool = False
    """The backend refuses on purpose."""


class Summary(Struct):
    cases: int
    cases_by_area: dict[str, int]
    tests_by_status: dict[str, int]


class Report(Struct, kw_only=True):
    """`not_run` lists the selected tests that have no result, as after an interruption."""

    format: str
    version: int
    created: str
    suite: Suite
    environment: Environment
    runtimes: list[Runtime]
    depth: Depth
    seed: int
    device_counts: list[int]
    summary: Summary
    deviations: list[KnownDeviation]
    results: list[Result]
    not_run: list[TestKey]
    stopped: str | None = None
    by_evidence: bool = False
    """The version or the device is new to us, so known deviations applied only if they recurred."""
    hosts: list[str] = []
    """Their names, if the run had several."""


Conformance = Literal["conformant", "inconclusive", "not conformant"]


class Verdict(Struct):
    """Inconclusive means that every MUST that ran passed, but that too little was checked."""

    overall: Conformance
    areas: dict[str, Conformance]
    features: dict[str, dict[str, Conformance]] = {}
    """By area: of "core", of each feature that was checked, and of each failing "one+other"."""


class Certificate(Struct, kw_only=True):
    """A whole run and its verdict. `resumed` counts the times that it was taken up again."""

    format: str
    version: int
    verdict: Verdict
    resumed: int
    report: Report


def summarize(results: Iterable[Result]) -> Summary:
    cases: Counter[str] = Counter(dict.fromkeys(AREAS, 0))
    statuses: Counter[str] = Counter(dict.fromkeys(STATUSES, 0))
    for result in results:
        cases[result.area] += result.cases
        statuses[result.status] += 1
    return Summary(sum(cases.values()), dict(cases), dict(statuses))
