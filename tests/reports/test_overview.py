"""The questions that every output answers first."""

import pytest
from msgspec.structs import replace
from synthetic import certificate_of, command, first, passing, saved, spoiled, with_results

from spmd_conformance.deviations import model
from spmd_conformance.errors import InputError
from spmd_conformance.reports.overview import overview_lines, overview_of
from spmd_conformance.reports.pages import certificate_page
from spmd_conformance.spec.requirements import OF_STEP
from suites.program_steps import STEPS

QUESTIONS = [
    "Safe to use",
    "Wrong values, with no error",
    "Crashes, hangs or raises",
    "Not checked",
]


def causes(report):
    return {a.question: [c.name for c in a.causes] for a in overview_of(report).answers}


def safe_in(report, area):
    return next(each.safe for each in overview_of(report).areas if each.name == area)


def test_eighty_known_deviations_fit_a_screen():
    report, kinds = passing([4]), ["values", "layout", "raises", "crash"]
    for n, victim in enumerate(report.results[::3][:80]):
        about = {"bug": f"bug-{n}", "kind": kinds[n % 4], "features": ["uneven"] * (n % 3 > 0)}
        report = spoiled(report, "known", text="word " * 60, victim=victim, **about)
    lines = list(overview_lines(report))
    assert lines[0].startswith("NOT CONFORMANT")
    assert (len(lines) <= 35, max(map(len, lines)) <= 100) == (True, True)
    everything = "\n".join(overview_lines(report, verbose=True))
    assert all(f"bug-{n} " in everything for n in range(80))


def test_all_outputs_answer_the_same_questions_in_order(tmp_path):
    certificate = certificate_of(spoiled(passing(), "known", kind="values", bug="the-bug"))
    [path] = saved(tmp_path, certificate)
    outputs = [command("report", path, "--format", f).out for f in ("html", "scoreboard")]
    outputs.append(command("report", path).out.partition("###")[2])
    for out in (*outputs, command("verify", path).out, certificate_page(certificate)):
        places = [out.index(words) for words in (*QUESTIONS[:2], "the-bug", *QUESTIONS[2:])]
        assert places == sorted(places)


def test_tests_that_raise_alike_are_one_cause_and_come_before_known_ones():
    report = spoiled(passing(), "known", "LAYOUT-1", kind="raises")
    for n, requirement in enumerate(["COPY-1", "COPY-2", "OP-1"]):
        report = spoiled(report, "fail", requirement, f"no buffer {n}", kind="raises")
    assert causes(report)["Crashes, hangs or raises"] == ["NEW exception", "bug"]


def test_a_limit_is_shown_apart_and_is_no_pass():
    report = spoiled(passing(), "known", kind="raises")
    report.deviations = [replace(report.deviations[0], limit=True)]
    found = causes(report)
    assert (found["Limits: refused on purpose"], found["Crashes, hangs or raises"]) == (["bug"], [])
    assert overview_of(report).verdict == "not conformant"
    assert 'data-kind="limit"' in certificate_page(certificate_of(report))


def test_a_program_that_goes_wrong_puts_its_operations_in_doubt():
    report = spoiled(passing(), requirement="PROG-1", steps=["place", "copy", "sync"])
    assert (safe_in(report, "copy"), "core" in safe_in(report, "layout")) == ([], True)
    assert 'class="cell in-doubt" href="#4-devices/COPY-2"' in certificate_page(
        certificate_of(report)
    )
    narrow = spoiled(passing(), requirement="PROG-1", steps=["copy"], features=["wrapper"])
    assert {"core", "wrapper"} & set(safe_in(narrow, "copy")) == {"core"}


def test_the_shortest_program_speaks_for_a_known_deviation():
    report = passing()
    programs = [result for result in report.results if result.requirement == "PROG-1"]
    for victim, steps in zip(programs, [["copy", "save_and_load"], ["copy"]], strict=False):
        report = spoiled(report, "known", victim=victim, steps=steps)
    assert (safe_in(report, "copy"), "core" in safe_in(report, "checkpoint")) == ([], True)


def test_an_area_does_not_vouch_for_the_feature_that_it_is_named_after():
    for report in (spoiled(passing(), "unsupported", "LOCAL-1"), passing(without=["to_local"])):
        assert "to_local (but not to_local itself)" in "\n".join(overview_lines(report))
    assert "itself" not in "\n".join(overview_lines(passing(profile="dtensor")))


def test_every_step_with_an_operation_names_its_requirements():
    assert set(STEPS) - set(OF_STEP) == {"place", "sync"}


def test_a_quick_or_partial_run_earns_no_verdict():
    whole = passing()
    partial = with_results(whole, (r for r in whole.results if r is not first(whole)))
    quick = overview_of(passing(depth="quick"))
    assert (quick.verdict, overview_of(partial).verdict) == ("no verdict", "no verdict")
    assert quick.safe_heading == "No fault found in a quick run"
    assert safe_in(partial, "copy") == []


def entry(folder, extra, fails="result"):
    path = folder / "known.toml"
    path.write_text(
        'format = "spmd-conformance-deviations"\nversion = 1\nbackend = "acme"\n[[deviation]]\n'
        f'id = "a"\nrequirements = ["LAYOUT-7"]\nfails = "{fails}"\nreason = "r"\n{extra}\n'
        'example.test = "test_layout.py::test_invalid_input_is_refused[negative-id]"\n'
        'example.devices = 4\nexample.inputs = "{}"\n'
    )
    return model.read(path).deviation[0]


def test_a_stored_entry_follows_its_test_to_a_new_requirement(tmp_path):
    assert entry(tmp_path, "").requirements == ["LAYOUT-7", "LAYOUT-17"]


def test_only_a_refusal_can_be_a_limit(tmp_path):
    assert entry(tmp_path, "limit = true", "raises").limit
    with pytest.raises(InputError, match="a limit is a refusal"):
        entry(tmp_path, "limit = true")
