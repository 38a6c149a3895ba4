"""Reading deviation files, and choosing the entries that apply to a run."""

import re

import msgspec
import pytest
from support import ROOT, TESTS, reference_runner

from spmd_conformance.cases.notation import facts
from spmd_conformance.cases.types import TensorCase
from spmd_conformance.catalog import all_checks
from spmd_conformance.deviations.conditions import check_conditions
from spmd_conformance.deviations.model import MAX_BYTES, read
from spmd_conformance.deviations.selection import bundled, select
from spmd_conformance.errors import InputError
from spmd_conformance.spec.failures import KINDS

SAMPLE = TESTS / "data" / "deviations-v1.toml"
TEXT = SAMPLE.read_text("utf-8")
WHEN = re.search(r"when = .*", TEXT)[0]


@pytest.fixture
def edited(tmp_path):
    def read_with(old, new):
        assert old in TEXT
        (tmp_path / "mine.toml").write_bytes(TEXT.replace(old, new).encode())
        return read(tmp_path / "mine.toml")

    return read_with


def test_the_stored_sample_opens():
    file = read(SAMPLE)
    first, second = file.deviation
    assert (file.backend, first.id, second.kinds) == ("acme", "uneven-tiles", ["raises"])
    assert first.conditions == [{"x.uneven": True, "x.dtype": ["float32", "int8"]}, {"devices": 3}]
    assert (first.silent, second.silent) == (True, False)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", "  \n\n"),
        ("# Format", "\ufeff# Format"),
        ('"LAYOUT-1"', '" layout-1 "'),
        ('"raises"', '"Raises "'),
        ('"CPU"', '"cpu"'),
        ('"acme"', '" acme "'),
        ('"1.2.0"', '" 1.2.0"'),
        ('"x.uneven"', "x.uneven"),
        ('"x.uneven"', '" X.Uneven"'),
        ('inputs = "', 'inputs = "  '),
    ],
)
def test_files_as_people_type_them(edited, old, new):
    def comparable(file):
        for entry in file.deviation:
            entry.example.inputs = entry.example.inputs.strip()
        return file

    assert comparable(edited(old, new)) == read(SAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (TEXT, "", "lacks the line format"),
        (TEXT, TEXT[:-30], "which is TOML"),
        (TEXT, '{"format": "spmd-conformance-report"}', "which is TOML"),
        (TEXT, "a = " + "[" * 5000, "which is TOML"),
        ("version = 1\n", "version = 2\n", "newer than this release"),
        ("version = 1\n", "version = 0\n", "no format version 0"),
        ("reason =", "raeson =", "unknown field `raeson`"),
        ('"Scalars cannot be annotated."', '" "', "gives no reason"),
        ('"no-scalars"', '""', "id is empty"),
        ("LAYOUT-4", "LAYOUT-99", "unknown requirement 'LAYOUT-99'"),
        ('"raises"', '"error"', "'error' is not one of values"),
        ('"raises"', "[]", "empty list"),
        (WHEN, "when = []", "empty list"),
        ('["float32", "int8"]', "[]", "empty list"),
        (WHEN, "when = { devices = 2.5 }", "got `float`"),
        (">=1.2,<1.3", "1.2", "is no range"),
        ("^x: ", "(", "no regular expression"),
        ("test_scalar_is_replicated", "test_gone", "unknown test"),
        ('["LAYOUT-5"]', '["LAYOUT-6"]', "checks LAYOUT-5, which it does not list"),
        ("devices = 1\n", "devices = 0\n", "does not run on 0 devices"),
        ("TensorCase((), ", "print((), ", "cannot read its example's inputs"),
        ("TensorCase((), ", "TensorCase(" + "-" * 100_000 + "1, ", "cannot read its example's"),
    ],
    ids=lambda text: text[:25],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(edited, old, new, cause):
    with pytest.raises(InputError, match=rf"mine\.toml: .*{re.escape(cause)}"):
        edited(old, new)


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "utf16").write_text(TEXT, "utf-16")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    causes = {"missing": "No such file", "": "directory", "utf16": "not UTF-8", "huge": "8 MiB"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read(tmp_path / name)


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("x.unevn = true", "no fact 'x.unevn' (they have x.annotated, x.dtype"),
        (
            "src.uneven = true",
            "no fact 'src.uneven' (they have any.*, devices, test, variant, x.*)",
        ),
        ('x.uneven = "true"', "x.uneven is never 'true' (it is false, true)"),
        ("x.rank = true", "x.rank is never True"),
        ('any.dtype = ["int8", "float"]', "any.dtype is never 'float'"),
        ('variant = "shrot"', "variant is never 'shrot'"),
        ('test = "test_scalar_is_replicated"', "test is never"),
        ("devices = 257", "devices is never 257"),
    ],
)
def test_a_condition_that_can_never_hold_is_refused(edited, when, cause):
    entry = edited(WHEN, f"when = {{ {when} }}").deviation[0]
    with pytest.raises(InputError, match=f"'uneven-tiles': .*{re.escape(cause)}"):
        check_conditions(entry, all_checks().values())


def test_bundled_and_documented_entries_can_hold(tmp_path):
    page = (ROOT / "docs" / "deviations.md").read_text("utf-8")
    (tmp_path / "page.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    for file in (*bundled(), read(SAMPLE), read(tmp_path / "page.toml")):
        for entry in file.deviation:
            check_conditions(entry, all_checks().values())
    tensor_facts = facts({"x": TensorCase((1,), "float32")})
    traits = {name.partition(".")[2] for name in tensor_facts}
    assert [name for name in (*KINDS, *traits) if f"| `{name}` |" not in page] == []


def chosen(files=None, **environment):
    acme = {"backend": "acme", "family": "acme", "version": "1.2.0", **environment}
    described = msgspec.structs.replace(reference_runner().description.environment, **acme)
    selection = select(files or [read(SAMPLE)], False, described)
    ids = [entry.id for entry in selection.assumed] + [f"{e.id}?" for e in selection.on_trial]
    return ids, " ".join(selection.notes)


@pytest.mark.parametrize(
    ("environment", "ids"),
    [
        ({}, ["uneven-tiles", "no-scalars"]),
        ({"version": "1.2.0+cpu"}, ["uneven-tiles", "no-scalars"]),
        ({"backend": "acme-fast"}, ["uneven-tiles", "no-scalars"]),
        ({"version": "1.3.0"}, ["no-scalars"]),
        ({"device_type": "TPU"}, ["no-scalars?"]),
        ({"patches": ["padding"]}, ["no-scalars"]),
        ({"patches": ["Padding"]}, ["no-scalars"]),
    ],
)
def test_entries_apply_by_version_device_and_patch(environment, ids):
    assert chosen(**environment) == (ids, "")


@pytest.mark.parametrize(
    ("version", "ids"),
    [
        ("1.2.1", ["uneven-tiles?", "no-scalars?"]),
        ("1.2.0+git1234", ["uneven-tiles?", "no-scalars?"]),
        ("our-build", ["uneven-tiles?", "no-scalars?"]),
        # What an earlier version had already fixed would be a new bug.
        ("1.3.0+git1234", ["no-scalars?"]),
        ("1.4.0.dev20270101", ["no-scalars?"]),
    ],
)
def test_an_unseen_version_tries_the_entries_of_its_neighbours(version, ids):
    assert chosen(version=version) == (ids, "")


def test_an_entry_that_only_the_next_version_has_is_tried_but_cannot_be_fixed():
    file = read(SAMPLE)
    file.deviation[0].versions = ">=1.3"
    assert chosen([file], version="1.2.0+git1234")[0] == ["no-scalars?"]
    described = msgspec.structs.replace(
        reference_runner().description.environment, backend="acme", version="1.2.5"
    )
    selection = select([file], False, described)
    assert (len(selection.on_trial), selection.later) == (2, {"uneven-tiles"})


def test_the_bundled_examples_stay_when_their_entries_are_dropped():
    xla = msgspec.structs.replace(
        reference_runner().description.environment, family="xla", version="2.9.0"
    )
    known, unknown = select([], True, xla), select([], False, xla)
    assert (unknown.entries, unknown.examples) == ([], known.examples)
    assert len(known.examples) > len(known.entries) > 20


def test_a_seen_version_may_be_copied_with_its_suffix():
    file = msgspec.structs.replace(read(SAMPLE), seen_versions=["1.2.0+cpu"])
    assert chosen([file], version="1.2.0+cpu") == (["uneven-tiles", "no-scalars"], "")


def test_another_backends_file_is_not_used():
    assert chosen(backend="b", family="b") == ([], "the deviations for acme do not apply to b")


def test_an_id_is_used_once():
    with pytest.raises(InputError, match="2 deviations have the id 'uneven-tiles'"):
        chosen([read(SAMPLE)] * 2)


def test_an_example_that_would_never_run_is_refused():
    file = read(SAMPLE)
    file.deviation[0].example.test = "test_scan.py::test_scan_over_pytrees"
    with pytest.raises(InputError, match="never runs in the dtensor profile"):
        chosen([file], profile="dtensor")
