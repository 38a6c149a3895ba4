"""The example package, installed and run as a vendor would."""

import inspect
import os
import re
import shutil

import pytest
from support import ROOT, TESTS, python, read_report, run_here

from spmd_conformance import api
from spmd_conformance.backends import protocol
from spmd_conformance.cases.types import MeshCase
from spmd_conformance.compare.hlo import places
from spmd_conformance.reports.verdict import verdict_of

EXAMPLE = ROOT / "examples" / "tiles-backend"
QUICK = ("--spmd-depth=quick", "--spmd-devices=4")
FIRST_RELEASE = "tiles_adapter_0_1:TilesBackend"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    source = shutil.copytree(EXAMPLE, folder / "source")
    options = ["--no-deps", "--no-build-isolation", "--offline", "--no-cache"]
    installed = python("-m", "uv", "pip", "install", *options, "--target", folder / "site", source)
    assert installed.returncode == 0, installed.stderr
    return folder / "site"


@pytest.fixture(autouse=True)
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)


def test_by_name_it_conforms_in_its_one_area_and_in_no_other(tmp_path):
    run = run_here(tmp_path, "--spmd-backend= Tiles", *QUICK)
    assert run.code == 0, run.output
    assert (run.report.environment.backend, run.report.environment.version) == ("tiles", "1.0.0")
    statuses = {}
    for result in run.report.results:
        statuses.setdefault(result.area, set()).add(result.status)
    assert statuses.pop("layout") == {"pass"}
    assert statuses.pop("copy") == statuses.pop("propagation") == {"pass", "unsupported"}
    assert all(found == {"unsupported"} for found in statuses.values()), statuses
    assert "on_every_rank is not implemented" in run.output
    verdict = verdict_of(run.report)
    assert verdict.overall == "not conformant"
    assert [area for area, found in verdict.areas.items() if found == "conformant"] == ["layout"]


def test_by_module_and_class(tmp_path):
    target = "spmd_tiles.adapter:TilesBackend"
    run = run_here(tmp_path, f"--spmd-backend={target}", *QUICK, "-k", "LAYOUT-3 or SCAN-5")
    assert run.report.environment.backend == target
    found = {result.requirement: result.status for result in run.report.results}
    assert found == {"LAYOUT-3": "pass", "SCAN-5": "unsupported"}


def test_it_prints_the_iota_form():
    import spmd_tiles

    spmd_tiles.use_devices(4)
    label = str(spmd_tiles.Grid((0, 1, 2, 3), (2, 2)).layout([1, None]))
    assert label == "{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}"
    assert places(label, (2, 1), 4) == places(
        "{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}", (2, 1), 4
    )


def test_it_imports_nothing_of_ours_but_the_api():
    sources = "".join(path.read_text() for path in EXAMPLE.rglob("*.py"))
    assert set(re.findall(r"spmd_conformance[.\w]*", sources)) == {"spmd_conformance.api"}


def test_the_guide_covers_the_whole_protocol():
    guide = (ROOT / "docs" / "backends.md").read_text()
    members = [name for kind in (api.Backend, api.Rank) for name in vars(kind) if name[0] != "_"]
    assert [n for n in (*members, *api.__all__) if not re.search(rf"`(\w+\.)?{n}\b", guide)] == []
    classes = {kind for _, kind in inspect.getmembers(protocol, inspect.isclass)}
    ours = {kind for kind in classes if kind.__module__.startswith("spmd_conformance")}
    assert MeshCase in ours
    assert ours <= set(filter(inspect.isclass, vars(api).values()))


@pytest.fixture
def doubling(site, tmp_path, monkeypatch):
    """The library, with a bug. Beside it is the adapter of the first release."""
    folder = shutil.copytree(site, tmp_path / "doubling")
    source = folder / "spmd_tiles" / "tensor.py"
    source.write_text(source.read_text().replace("(self.assemble(), ", "(self.assemble() * 2, "))
    shutil.copy(TESTS / "fixtures" / "tiles_adapter_0_1.py", folder)
    return folder


def run_on(library, folder, adapter, *arguments):
    options = [f"--spmd-backend={adapter}", *QUICK, "--spmd-shrink=0", "--spmd-report=report.json"]
    tests = ROOT / "suites" / "test_layout.py"
    path = os.pathsep.join(map(str, [library, ROOT]))
    run = python(
        "-m", "pytest", tests, "-kLAYOUT-3", *options, *arguments, cwd=folder, PYTHONPATH=path
    )
    return run, read_report(folder / "report.json").results[0]


@pytest.mark.slow
def test_its_script_fails_until_the_bug_is_fixed(site, doubling, tmp_path):
    run, result = run_on(doubling, tmp_path, "tiles", "--spmd-repro-dir=repro")
    assert (result.status, "script" in result.message) == ("fail", False), run.stdout
    [script] = (tmp_path / "repro").iterdir()
    for library, code in ((doubling, 1), (site, 0)):
        tried = python(script, PYTHONPATH=os.pathsep.join(map(str, [library, ROOT])))
        assert tried.returncode == code, tried.stderr


def test_the_first_releases_adapter_passes_as_it_did(tmp_path, monkeypatch):
    shutil.copy(TESTS / "fixtures" / "tiles_adapter_0_1.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    run = run_here(tmp_path, f"--spmd-backend={FIRST_RELEASE}", *QUICK, "-m", "layout")
    assert {result.status for result in run.report.results} == {"pass"}, run.output


def test_the_first_releases_adapter_is_told_how_to_get_scripts(doubling, tmp_path):
    run, result = run_on(doubling, tmp_path, FIRST_RELEASE)
    assert (run.returncode, result.status, result.failure.repro) == (1, "fail", None)
    assert re.search(r"There is no repro script: .*`script_source`", run.stdout)
