from msgspec.structs import replace
from synthetic import certificate_of, command, first, passing, saved, spoiled, with_results

from spmd_conformance.reports.schema import Suite

MUSTS = len({r.requirement for r in passing().results if r.level == "MUST"})
ALL_MET, ONE_SHORT = f"{MUSTS} of {MUSTS}", f"{MUSTS - 1} of {MUSTS}"


def scoreboard(folder, *reports):
    out = command("report", *saved(folder, *reports), "--format", "scoreboard").out
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in out.splitlines()]
    return {row[0]: row[1:] for row in rows}


def test_only_passes_meet_a_requirement(tmp_path):
    known, skipped = spoiled(passing(version="2"), "known"), spoiled(passing(), "unsupported")
    table = scoreboard(tmp_path, certificate_of(passing()), known, skipped)
    assert table["Backend"] == ["acme 1.0", "acme 2", "acme 1.0"]
    assert table["MUSTs met"] == [ALL_MET, ONE_SHORT, ONE_SHORT]
    assert table["Not met in the core"] == ["-", "COPY-1", "COPY-1"]
    assert ["copy" in cell for cell in table["Safe to use"]] == [True, False, False]


def test_the_scoreboard_shows_the_claim_that_each_run_earns(tmp_path):
    table = scoreboard(tmp_path, passing(), spoiled(passing(), features=["int16"]))
    assert table["Claim"] == [
        "All that is claimed conforms.",
        "The widest claim that would have held is<br>--spmd-without int16",
    ]
    assert len(table) <= 15


def test_a_partial_run_does_not_look_whole(tmp_path):
    whole = passing()
    partial = with_results(whole, (r for r in whole.results if r is not first(whole)))
    older = replace(partial, suite=Suite("0", "sha256:0"), not_run=[first(whole).key])
    table = scoreboard(tmp_path, partial, older, passing([1]))
    assert table["MUSTs met"][:2] == [f"{ONE_SHORT} (1 not run)"] * 2
    assert "not run" in table["MUSTs met"][2]
    assert "incomplete" in table["Run"][0]
    assert "another version of the suite" in table["Run"][1]


def test_the_requirement_is_not_taken_from_the_file(tmp_path):
    report = spoiled(passing())
    failed = first(report)
    failed.requirement, failed.level, failed.area = "COPY-4", "SHOULD", "scan"
    assert scoreboard(tmp_path, report)["MUSTs met"] == [ONE_SHORT]


def test_a_lowered_precision_heads_its_scores(tmp_path):
    table = scoreboard(tmp_path, passing(precision="bfloat16"), passing())
    assert table["Backend"] == [
        "acme 1.0, with the tolerances of bfloat16",
        "acme 1.0",
    ]


def test_backend_text_stays_in_its_cell(tmp_path):
    table = scoreboard(tmp_path, passing(backend="a|b\n<i>[x](y)", patches=["*z*"]))
    assert table["Backend"] == ["a&#124;b&#92;n&#60;i&#62;&#91;x&#93;(y) 1.0"]
    assert "&#42;z&#42;" in table["Run"][0]


def test_a_job_summary_lists_only_unexplained_failures(tmp_path):
    report = spoiled(spoiled(passing(), "crash"), "known", "COPY-2")
    assert command("report", *saved(tmp_path, report), "--out", tmp_path / "job.MD").code == 0
    listed = (tmp_path / "job.MD").read_text().partition("### Failures of `acme 1.0 on")[2]
    assert f"`{first(report).test}` on 4 devices: crash: `x: device 0 holds it all`" in listed
    assert "COPY-2" not in listed


def test_a_job_summary_of_total_failure_fits_githubs_limit(tmp_path):
    report = passing([1, 2, 4, 8])
    broken = [replace(r, status="error", message="x" * 5000) for r in report.results]
    out = command("report", *saved(tmp_path, *[with_results(report, broken)] * 8)).out
    assert " more\n" in out
    assert len(out.encode()) < 1 << 20


def test_a_page_never_replaces_a_report(tmp_path):
    one, two = saved(tmp_path, passing(), passing())
    assert command("report", "--out", one, two).code == 2
    assert command("report", one, "--out", one, "--format", "html").code == 2
    assert one.read_bytes() == two.read_bytes()
