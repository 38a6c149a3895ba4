import re

import pytest
from msgspec.structs import replace
from support import SMALL, run_here
from synthetic import command, first, passing, saved, spoiled

from spmd_conformance.cases.notation import facts
from spmd_conformance.deviations import model
from spmd_conformance.reports.schema import TestKey


def draft(folder, report):
    out = folder / "known.toml"
    outcome = command("draft", *saved(folder, report), "--out", out)
    return outcome, model.read(out).deviation if out.exists() else None


def raising(text, requirement="COPY-1"):
    report = spoiled(passing(version="1.0+vendor"), requirement=requirement)
    result = first(report, requirement)
    result.failure.kind, result.failure.subject, result.failure.summary = "raises", "", text
    result.message = f"title\nraises: {text}"
    return report


def facts_of(result, **changes):
    function, _, variant = result.test.partition("::")[2].rstrip("]").partition("[")
    return facts({"test": function, "variant": variant, "devices": result.devices} | changes)


def test_a_run_with_the_draft_knows_its_failures(tmp_path, monkeypatch):
    monkeypatch.setenv("FLAWED_SWITCHES", str(tmp_path))
    (tmp_path / "broken").touch()
    options = [*SMALL, "--spmd-backend=flawed_backend:Flawed", "-k", "LAYOUT-10 or CKPT-4"]
    paths = ["test_layout.py", "test_checkpoint.py"]
    before = run_here(tmp_path, *options, "--spmd-shrink=0", paths=paths)
    failed = {r.key: r.failure.kind for r in before.report.results if r.status == "fail"}
    assert set(failed.values()) == {"raises", "values"}

    assert command("draft", tmp_path / "report.json", "--out", tmp_path / "known.toml").code == 0
    after = run_here(tmp_path, *options, "--spmd-deviations=known.toml", paths=paths)
    assert after.code == 0, after.output
    assert {r.key for r in after.report.results if r.status == "known"} == set(failed)
    assert "UNEXPLAINED" in after.output


@pytest.mark.slow
def test_one_entry_names_the_trait_that_many_tests_fail_of(tmp_path):
    options = ["--spmd-devices=4", "--spmd-backend=flawed_backend:NoInt16"]
    options += ["-k", "LAYOUT-3 or LAYOUT-6 or test_clone_keeps_sharding or test_deepcopy"]
    paths = ["test_layout.py", "test_copy.py"]
    before = run_here(tmp_path, *options, paths=paths)
    failed = [result for result in before.report.results if result.status == "fail"]
    assert len({result.requirement for result in failed}) > 2

    _, [entry] = draft(tmp_path, before.report)
    assert [set(condition) - {"variant"} for condition in entry.conditions] == [
        {"test", "any.dtype"}
    ] * len(entry.conditions)
    assert entry.id.startswith("int16-values-")
    after = run_here(tmp_path, *options, "--spmd-deviations=known.toml", paths=paths)
    assert after.code == 0, after.output


def test_an_entry_covers_only_what_failed(tmp_path):
    text = 'Error: "a.b" (size 12) \\ [x]* é'
    report = raising(text)
    _, [entry] = draft(tmp_path, report)
    failed = first(report)
    assert (entry.requirements, entry.device_types) == (["COPY-1"], ["CPU"])
    assert model.read(tmp_path / "known.toml").seen_versions == ["1.0+vendor"]
    assert entry.covers(facts_of(failed), "raises", text)
    assert entry.covers(facts_of(failed), "raises", text.replace("12", "7"))
    assert not entry.covers(facts_of(failed), "raises", text.replace(".", "-"))
    assert not entry.covers(facts_of(failed), "values", text)
    assert not entry.covers(facts_of(failed, devices=8), "raises", text)
    assert not entry.covers(facts_of(failed, test="test_other"), "raises", text)


def test_an_entry_reaches_failing_siblings_but_no_passing_one(tmp_path):
    report = raising("one")
    failed = first(report)
    [sibling] = [r for r in report.results if r.key == TestKey(failed.test, 2)]
    sibling.status, sibling.failure = "fail", replace(failed.failure, summary="two")
    _, entries = draft(tmp_path, report)
    for text in ("one", "two"):
        [entry] = [entry for entry in entries if entry.covers(facts_of(failed), "raises", text)]
        assert [condition["devices"] for condition in entry.conditions] == [[2, 4]]


def test_every_mismatch_of_the_case_is_covered(tmp_path):
    report = spoiled(passing())
    first(report).message += "\nvalues: y: element [0] is 1.0\ndetail:\n    dtype: z: not one"
    _, [entry] = draft(tmp_path, report)
    assert entry.kinds == ["layout", "values"]
    assert entry.covers(facts_of(first(report)), "values", "y: element [3] is nan")
    assert not entry.covers(facts_of(first(report)), "values", "z: element [0] is 1.0")


def test_drafting_again_keeps_the_users_words(tmp_path):
    draft(tmp_path, raising("one"))
    file = tmp_path / "known.toml"
    explained = file.read_text().replace("UNEXPLAINED: drafted", "Ours") + "# last line"
    file.write_text(explained)
    outcome, _ = draft(tmp_path, raising("one"))
    assert (outcome.out[:14], file.read_text()) == ("Nothing to add", explained)
    _, entries = draft(tmp_path, raising("two", "COPY-2"))
    assert [entry.reason[:4] for entry in entries] == ["Ours", "UNEX"]
    assert file.read_text().startswith(explained)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("my notes", "not a deviations file"),
        (f'format = "{model.FORMAT}"\nversion = 1\nbackend = "other"', "is for other"),
        (f'format = "{model.FORMAT}"\nversion = 1\nbackend = "acme"\ndeviation = []', "cannot"),
    ],
)
def test_another_file_is_left_alone(tmp_path, content, cause):
    out = tmp_path / "known.toml"
    out.write_text(content)
    code, _, err = command("draft", *saved(tmp_path, raising("one")), "--out", out)
    assert (code, out.read_text()) == (2, content)
    assert cause in err


def test_what_no_entry_can_cover_is_named(tmp_path):
    report = spoiled(spoiled(spoiled(passing(), "error"), "fail", "COPY-2"), "known", "COPY-3")
    first(report, "COPY-2").message += "\nIt did not recur in a new worker, alone or after."
    outcome, entries = draft(tmp_path, report)
    assert entries is None
    assert outcome.out.count("Left out") == 2


def test_inputs_are_data_and_never_run(tmp_path):
    report = raising("one")
    first(report).failure.inputs = f"open({str(tmp_path / 'ran')!r}, 'w')"
    outcome, entries = draft(tmp_path, report)
    assert (outcome.code, entries) == (2, None)
    assert not (tmp_path / "ran").exists()


def test_an_entry_holds_for_numbers_of_either_sign(tmp_path):
    _, [entry] = draft(tmp_path, raising("ValueError: 8.0 is not below 12"))
    assert re.search(entry.match, "ValueError: -2.5 is not below -7")
    assert not re.search(entry.match, "ValueError: None is not below -7")
