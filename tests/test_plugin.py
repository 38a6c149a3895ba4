"""Selection, output and the report, in runs of pytest inside this process."""

import re
from collections import Counter
from xml.etree import ElementTree

import pytest
from scripted import options_for
from support import SMALL, listed_tests, run_here

from spmd_conformance.backends.reference import ReferenceBackend
from spmd_conformance.engine.case_runner import CaseRunner
from spmd_conformance.locations import SUITES
from spmd_conformance.plugin import items
from spmd_conformance.plugin.ids import item_name, key_of
from spmd_conformance.spec import manifest
from spmd_conformance.spec.requirements import AREAS, REQUIREMENTS

REFERENCE = "--spmd-backend=reference"
SCALARS = ["test_layout.py::test_scalar_is_replicated"]
KNOWN_VECTORS = """
format = "spmd-conformance-deviations"
version = 1
backend = "scripted"

[[deviation]]
id = "wrong-vectors"
requirements = ["LAYOUT-3"]
fails = "values"
reason = "Vectors come out wrong."
example.test = "test_layout.py::test_unused_axes_replicate"
example.devices = 4
example.inputs = "{'x': TensorCase((4,), 'int8', MeshCase((4,), None, (0, 1, 2, 3)), (0,))}"
"""


@pytest.fixture
def cases_run(monkeypatch):
    """The inputs that reach the backend, by test."""
    seen, run = {}, CaseRunner.run

    def recording(self, inputs):
        seen.setdefault((self.check.name, self.devices), []).append(repr(inputs))
        return run(self, inputs)

    monkeypatch.setattr(CaseRunner, "run", recording)
    return seen


@pytest.mark.parametrize(
    ("backend", "profile"), [("reference", "gspmd"), ("reference-dtensor", "dtensor")]
)
def test_a_whole_run_on_the_reference(tmp_path, cases_run, backend, profile):
    run = run_here(tmp_path, f"--spmd-backend={backend}", *SMALL, "-v")
    planned = {entry.test: entry.cases("quick", 2) for entry, _ in listed_tests(profile, [2])}
    assert run.code == 0, run.output
    assert {result.test: result.cases for result in run.report.results} == planned
    assert {test: len(set(cases)) for (test, _), cases in cases_run.items()} == planned
    by_area = Counter(dict.fromkeys(AREAS, 0))
    for test, cases in planned.items():
        by_area[REQUIREMENTS[manifest.entries()[test].requirement].area] += cases
    summary = run.report.summary
    assert (summary.cases, summary.cases_by_area) == (by_area.total(), by_area)
    assert summary.tests_by_status["pass"] == len(planned)
    assert re.search(rf"spmd backend: {backend}, profile {profile} \(.*torch 2\.", run.output)
    assert "spmd devices: 2 emulated on CPU; depth quick, seed 0" in run.output
    assert re.search(rf"^layout +{by_area['layout']}$", run.output, re.M)
    assert [path.name for path in tmp_path.iterdir() if path.name[0] != "."] == ["report.json"]


def collected(folder, *arguments):
    output = run_here(folder, REFERENCE, "--collect-only", "-q", *arguments).output
    return {key for key in map(key_of, output.splitlines()) if key}


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ([], lambda requirement, devices: True),
        (["-m", "not tpu"], lambda requirement, devices: True),
        (["-m", "cpu and devices(count=8)"], lambda requirement, devices: devices == 8),
        (["-k", "COPY-6"], lambda requirement, devices: requirement.id == "COPY-6"),
        *((["-m", area], lambda r, devices, area=area: r.area == area) for area in AREAS),
    ],
)
def test_selection(tmp_path, arguments, wanted):
    assert {(key.test, key.devices) for key in collected(tmp_path, *arguments)} == {
        (entry.test, devices)
        for entry, devices in listed_tests("gspmd", [1, 2, 4, 8])
        if wanted(REQUIREMENTS[entry.requirement], devices)
    }


@pytest.mark.parametrize("device_type", ["CPU", "TPU", "H100"])
@pytest.mark.parametrize("variant", [None, "int8", "length-1"])
def test_ids_name_their_test_and_device_count(variant, device_type):
    key = key_of(f"a b/suites/test_x.py::{item_name('test_y', variant, device_type, 16)}")
    assert (key.test, key.devices) == (f"test_x.py::test_y{f'[{variant}]' * bool(variant)}", 16)


@pytest.mark.parametrize("depth", ["quick", "standard"])
def test_a_tests_cases_do_not_depend_on_the_selection(tmp_path, cases_run, depth):
    run_here(tmp_path, REFERENCE, f"--spmd-depth={depth}", "--spmd-devices=4", paths=SCALARS)
    [(key, alone)] = cases_run.items()
    cases_run.clear()
    others = ["-k", "LAYOUT-13 or LAYOUT-5 or COPY-9"]
    run_here(tmp_path, REFERENCE, f"--spmd-depth={depth}", "--spmd-devices=2,4", *others)
    assert len(cases_run) == 6
    assert cases_run[key] == alone


def test_deep_prints_a_new_seed_that_replays_its_cases(tmp_path, cases_run):
    def deep(*arguments):
        options = [REFERENCE, "--spmd-depth=deep", "--spmd-devices=1", *arguments]
        output = run_here(tmp_path, *options, paths=SCALARS).output
        return re.search(r"depth deep, seed (\d+)", output)[1], cases_run.popitem()

    first, second = deep(), deep()
    assert first[0] != second[0]
    assert first[1] != second[1]
    assert deep(f"--spmd-seed={first[0]}") == first


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A run with a pass, a known deviation and a failure."""
    folder = tmp_path_factory.mktemp("mixed")
    (folder / "known.toml").write_text(KNOWN_VECTORS)
    options = [
        *options_for(folder, "wrong values", when="no scalar"),
        "--spmd-deviations=known.toml",
    ]
    options += ["--spmd-deviations=none", "--spmd-devices=4", "--spmd-depth=quick"]
    selection = "LAYOUT-3 or LAYOUT-5 or short-then-empty"
    return folder, run_here(folder, *options, "-k", selection, "--junitxml=junit.xml", "-v")


def test_results_reach_the_report_the_summary_and_junit(mixed):
    folder, run = mixed
    statuses = {result.requirement: result.status for result in run.report.results}
    assert (run.code, statuses) == (
        1,
        {"LAYOUT-3": "known", "LAYOUT-4": "fail", "LAYOUT-5": "pass"},
    )
    assert [deviation.id for deviation in run.report.deviations] == ["wrong-vectors"]
    assert re.search(r"^layout +\d+ \(1 FAILED, 1 known\)$", run.output, re.M)
    assert re.search(r"wrong-vectors \(.+\): Vectors come out wrong\. \[LAYOUT-3\]", run.output)
    message = r"^Wrong values.*4 CPU devices\)\.\nLAYOUT-4 .*\nx = float32.*\nvalues: x: "
    assert re.search(message, run.output, re.M)
    outcomes = {
        case.find(".//property[@name='requirement']").get("value"): [c.tag for c in case][1:]
        for case in ElementTree.parse(folder / "junit.xml").iter("testcase")
    }
    assert outcomes == {"LAYOUT-3": ["skipped"], "LAYOUT-4": ["failure"], "LAYOUT-5": []}


def test_only_failures_write_their_script(mixed):
    folder, run = mixed
    [script] = (folder / "repro").iterdir()
    scripts = {r.status: r.failure.repro for r in run.report.results if r.failure}
    assert scripts["known"]
    assert script.read_text() == scripts["fail"]
    assert f"reproduce: python {script}" in run.output


class Meddler:
    """Another plugin, which changes how pytest sees each test."""

    def __init__(self, how):
        self.how = how

    def pytest_collection_modifyitems(self, items):
        for item in items if self.how in ("skip", "xfail") else ():
            item.add_marker(self.how)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        yield
        assert self.how != "call"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self):
        yield
        assert self.how != "teardown"


@pytest.mark.parametrize(
    ("how", "statuses"), [("skip", []), ("call", ["error"]), ("teardown", ["error"])]
)
def test_what_pytest_does_not_pass_is_no_pass(tmp_path, how, statuses):
    run = run_here(tmp_path, REFERENCE, *SMALL, paths=SCALARS, plugins=[Meddler(how)])
    assert (run.code, [result.status for result in run.report.results]) == (1, statuses)
    assert len(run.report.not_run) == 1 - len(statuses)


def test_an_xfail_marker_cannot_hide_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(ReferenceBackend, "read", None)
    run = run_here(tmp_path, REFERENCE, *SMALL, paths=SCALARS, plugins=[Meddler("xfail")])
    assert (run.code, run.report.results[0].status) == (1, "error")


def test_a_backend_that_supports_nothing_does_not_pass(tmp_path):
    run = run_here(tmp_path, *options_for(tmp_path, "unsupported"), *SMALL, paths=SCALARS)
    assert (run.code, run.report.results[0].status) == (1, "unsupported")
    assert "1 test: not here" in run.output
    assert "supports none of the selected tests" in run.output


def test_a_suite_test_without_a_requirement_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(items, "SUITES", tmp_path)
    (tmp_path / "test_forgotten.py").write_text("def test_forgotten():\n    pass\n")
    run = run_here(tmp_path, REFERENCE, paths=[tmp_path, SUITES / "test_layout.py"])
    assert run.code == pytest.ExitCode.INTERRUPTED
    assert "test_forgotten names no requirement" in run.output


def test_a_report_that_becomes_unwritable_fails_the_run(tmp_path):
    class Squatter:
        def pytest_runtest_call(self):
            (tmp_path / "report.json").mkdir()

    run = run_here(tmp_path, REFERENCE, *SMALL, paths=SCALARS, plugins=[Squatter()])
    assert run.code == 1
    assert "Stopped: cannot write" in run.output
