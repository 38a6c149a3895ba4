"""The suites, the requirements and the package's structure agree with each other."""

import ast
import importlib

import pytest
from support import ROOT, python

from spmd_conformance.catalog import all_checks
from spmd_conformance.locations import PACKAGE, SUITES
from spmd_conformance.programs.check import checks_of
from spmd_conformance.spec.requirements import REQUIREMENTS
from tools.generate import generated_files


def test_every_requirement_has_a_test_in_each_of_its_profiles():
    tested = {(c.requirement.id, p) for c in all_checks().values() for p in c.profiles}
    assert tested == {(r.id, p) for r in REQUIREMENTS.values() for p in r.profiles}


def test_every_requirement_has_a_sentence_and_a_public_source():
    for requirement in REQUIREMENTS.values():
        assert requirement.text.endswith("."), requirement.id
        assert all(b.source.startswith("https://") for b in requirement.bases.values()), (
            requirement.id
        )


def test_every_suite_function_is_in_the_catalog_under_a_name_of_its_own():
    names = []
    for path in SUITES.rglob("test_*.py"):
        module = importlib.import_module(f"suites.{path.stem}")
        # From the source, where a function that a later one shadows still shows.
        for node in ast.parse(path.read_text("utf-8")).body:
            if getattr(node, "name", "").lower().startswith("test"):
                checks = list(checks_of(getattr(module, node.name)))
                assert checks, f"{path.name}::{node.name} names no requirement"
                assert all(check.profiles for check in checks), f"{node.name} never runs"
                names += [check.name for check in checks]
    assert sorted(names) == sorted(all_checks())


def test_generated_files_are_current():
    stale = [path.name for path, text in generated_files() if path.read_text("utf-8") != text]
    assert not stale, "run python -m tools.generate"


def imports_by_room():
    """Each import in the package and the suites, as the importing room and the imported name."""
    for path in [*PACKAGE.rglob("*.py"), *SUITES.glob("*.py")]:
        parts = path.relative_to(ROOT).with_suffix("").parts
        room = "suites" if parts[0] == "suites" else parts[1]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((room, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((room, f"{node.module}.{alias.name}") for alias in node.names)


def test_only_adapters_and_patches_import_torch_xla():
    rooms = {room for room, name in imports_by_room() if name.split(".")[0] == "torch_xla"}
    assert rooms == {"backends", "patches"}


BASICS = {"errors", "files", "imports", "locations", "hardware", "sockets", "__version__"}
MAY_IMPORT = {
    "spec": set(),
    "workers": set(),
    "reference": {"spec", "cases"},
    "cases": {"spec"},
    "backends": {"spec", "cases", "reference", "patches"},
    "programs": {"spec", "cases", "reference", "backends"},
    "compare": {"spec", "cases", "backends", "programs"},
    "repro": {"spec", "workers", "cases", "backends", "programs", "compare"},
    "suites": {"spec", "cases", "programs"},
}


@pytest.mark.parametrize("room", MAY_IMPORT)
def test_lower_rooms_import_only_what_is_below_them(room):
    imported = {
        name.split(".")[1]
        for importer, name in imports_by_room()
        if importer == room and name.startswith("spmd_conformance.")
    }
    assert imported - BASICS - {room} <= MAY_IMPORT[room]


def test_the_engine_does_not_know_pytest():
    for room, name in imports_by_room():
        if room in ("engine", "deviations"):
            assert not name.startswith(
                ("pytest", "spmd_conformance.plugin", "spmd_conformance.cli")
            )


def test_reading_options_and_starting_the_server_needs_no_torch():
    code = "import sys, spmd_conformance.plugin.session; print('torch' in sys.modules)"
    assert python("-c", code).stdout == "False\n"
