import pytest
from browser import CHROMIUM, chromium
from msgspec.structs import replace
from support import SMALL, run_here, wait_until
from synthetic import ROWS_SPLIT, certificate_of, first, passing, released, spoiled, with_results

from spmd_conformance.reports.pages import certificate_page, report_page
from spmd_conformance.reports.schema import KnownDeviation, Tile
from spmd_conformance.reports.storage import read_certificate
from spmd_conformance.reports.tiles import bands

HOSTILE = "\"'></pre></title><img src=x onerror=window.hit=1><script>window.hit=1</script>{{7*7}}"


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with chromium(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def show(tab, tmp_path):
    def load(html, width=1280):
        tab.resize(width)
        page = tmp_path / "page.html"
        page.write_text(html, "utf-8")
        tab.open(page)
        return tab

    yield load
    # Nothing else was fetched, no script failed, and the page's policy refused nothing.
    fetched = [event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")]
    assert {url.partition("?")[0] for url in fetched} == {(tmp_path / "page.html").as_uri()}
    assert tab.seen("Runtime.exceptionThrown") == tab.seen("Log.entryAdded") == []


def two_versions():
    old = spoiled(passing(), "known", "LAYOUT-1", bug="old-padding")
    return report_page([old, spoiled(replace(old, environment=passing(version="2").environment))])


def requirements(tab):
    return tab.visible(".requirement b")


def test_the_filters_narrow_the_rows(show):
    tab = show(two_versions())
    everything = requirements(tab)
    assert set(everything) == {result.requirement for result in passing().results}
    for choice, expected in [
        ("unmet", ["LAYOUT-1", "COPY-1"]),
        ("failing", ["COPY-1"]),
        ("uneven", ["COPY-1"]),
        ("", everything),
    ]:
        tab.choose("[name=show]", choice)
        assert requirements(tab) == expected
    tab.choose("[name=area]", "scan")
    assert requirements(tab) == [name for name in everything if name.startswith("SCAN")]
    tab.choose("[name=area]", "")
    tab.type("[name=words]", " OLD-Padding ")
    assert requirements(tab) == ["LAYOUT-1"]
    assert tab.visible("output") == [f"1 of {len(everything)} requirements, 2 tests"]


def test_a_cell_opens_its_message_picture_and_script(show):
    tab = show(two_versions())
    assert tab.visible(".panel") == []
    tab.click("[data-id=COPY-1] .cell.fail")
    assert tab.visible(".panel h3") == ["COPY-1, acme 2"]
    assert tab.visible(".panel pre") == ["layout: x: device 0 holds it all"]
    assert tab.visible("figcaption") == ["Expected layout", "Observed layout"]
    assert tab.visible(".tile.differs b") == ["0, 1", "2, 3", "0, 1, 2, 3"]
    top, bottom, whole = tab.evaluate(
        "[...document.querySelectorAll(':target .tile')]"
        ".map(e => e.getBoundingClientRect().toJSON())"
    )
    assert top["bottom"] <= bottom["top"]
    assert (whole["top"], whole["bottom"]) == pytest.approx((top["top"], bottom["bottom"]), abs=1)
    tab.click(":target .repro summary")
    assert tab.visible(".repro pre") == ["print('device 0 holds it all')"]
    tab.click(":target .close")
    assert tab.visible(".panel") == []


def mixed():
    """COPY-1 has an exception on 2 devices and wrong values on 4, and SCAN-1 a crash."""
    report = spoiled(passing(), "known", text="element [0] on device 2 is 5", kind="values")
    early = next(r for r in report.results if r.requirement == "COPY-1")
    report = spoiled(report, text="no kernel", kind="raises", victim=early)
    return spoiled(report, "crash", "SCAN-1", "killed by SIGABRT", kind="crash")


def opened(tab):
    return tab.visible(".result[open] .message")


def test_cells_rows_and_filters_show_the_kind_and_a_cell_opens_on_its_worst(show):
    tab = show(report_page([mixed()]))
    assert tab.visible("[data-id=COPY-1] .cell.fail")[0].startswith("wrong values\n")
    assert tab.visible("[data-id=COPY-1] .kinds") == ["wrong values: 1, exception: 1"]
    kinds = tab.evaluate("[...document.querySelector('[name=kind]').options].map(o => o.value)")
    assert kinds == ["", "wrong values", "crash", "exception"]
    tab.click("[data-id=COPY-1] .cell")
    assert opened(tab) == ["values: x: element [0] on device 2 is 5"]
    tab.press("Escape")
    tab.choose("[name=kind]", "exception")
    assert requirements(tab) == ["COPY-1"]
    tab.click("[data-id=COPY-1] .cell")
    assert opened(tab) == ["raises: x: no kernel"]


def test_search_finds_the_crashes_of_a_real_run(show, tmp_path):
    certificate = read_certificate(released(tmp_path, "xla"))
    crashes = [r for r in certificate.report.results if r.failure and r.failure.kind == "crash"]
    tab = show(certificate_page(certificate))
    assert tab.visible(".caution b") == ["Older suite.", "Emulated devices."]
    tab.type("[name=words]", "crash sigabrt")
    assert tab.visible("output")[0].endswith(f", {len(crashes)} tests")
    tab.click("[data-id=OP-1] .cell")
    assert "killed by SIGABRT" in opened(tab)[0]


def test_a_failures_link_holds_when_the_page_around_it_changes(show):
    tab = show(report_page([mixed()]))
    tab.click("[data-id=COPY-1] .cell")
    tab.click(":target [data-kind=exception] .permalink")
    address = tab.evaluate("location.href")
    show(report_page([passing(backend="other"), spoiled(mixed(), requirement="LAYOUT-1")]))
    tab.visit(address)
    assert opened(tab) == ["raises: x: no kernel"]


def test_filters_are_in_the_address_and_survive_back(show):
    tab = show(report_page([mixed()]))
    tab.type("[name=words]", "no kernel")
    tab.choose("[name=area]", "copy")
    address = tab.evaluate("location.href")
    tab.click("[data-id=COPY-1] .cell")
    tab.choose("[name=area]", "scan")
    assert requirements(tab) == []
    tab.evaluate("history.back()")
    wait_until(lambda: requirements(tab) == ["COPY-1"])
    assert tab.visible(".panel") == []
    tab.visit(address)
    assert requirements(tab) == ["COPY-1"]
    assert tab.evaluate("document.querySelector('[name=words]').value") == "no kernel"


@pytest.mark.parametrize(
    "close",
    [lambda tab: tab.click(":target .close"), lambda tab: tab.press("Escape")],
    ids=["Close", "Escape"],
)
def test_closing_a_panel_returns_focus_to_its_cell(show, close):
    tab = show(report_page([mixed()]))
    tab.click("[data-id=SCAN-1] .cell")
    assert tab.evaluate("document.activeElement.matches('.panel')")
    close(tab)
    wait_until(lambda: tab.evaluate("document.activeElement.matches('[data-id=SCAN-1] .cell')"))


def test_a_script_can_be_copied_and_downloaded(show, tmp_path):
    report = spoiled(passing())
    script = first(report).failure.repro = f"if 1 < 2:\n    print({HOSTILE!r}, 'é')\n"
    tab = show(report_page([report]))
    tab.call(
        "Browser.grantPermissions", permissions=["clipboardReadWrite", "clipboardSanitizedWrite"]
    )
    tab.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    tab.click("[data-id=COPY-1] .cell")
    tab.click(":target .copy")
    wait_until(lambda: tab.visible(".copy") == ["Copied"])
    assert tab.evaluate("navigator.clipboard.readText()") == script
    tab.click(":target .download")
    wait_until((tmp_path / "COPY-1.py").exists)
    assert (tmp_path / "COPY-1.py").read_text("utf-8") == script


def test_shards_on_the_wrong_devices_are_marked(show, tmp_path):
    options = ["--spmd-backend=flawed_backend:Swapped", "--spmd-shrink=0", "-k", "LAYOUT-2"]
    run = run_here(tmp_path, *SMALL, "--spmd-devices=4", *options, paths=["test_layout.py"])
    tab = show(report_page([run.report]))
    tab.click("[data-id=LAYOUT-2] .cell")
    assert tab.visible("figcaption") == ["Layout that the backend reports"]
    [marked] = tab.visible(".tile.wrong em")
    assert marked.removeprefix("wrong") in opened(tab)[0]


def test_only_the_tile_of_the_wrong_device_is_marked(show):
    report = mixed()
    first(report).failure.picture.observed = ROWS_SPLIT
    tab = show(report_page([report]))
    tab.click("[data-id=COPY-1] .cell")
    assert tab.visible(".tile.wrong b") == ["2, 3"]


def various():
    whole = passing()
    return [
        whole,
        spoiled(passing(backend="acme-patched", patches=["fix"]), "known"),
        passing([4], device_type="TPU", version="2", precision="bfloat16"),
        replace(with_results(whole, whole.results[:5]), stopped="the run was interrupted"),
    ]


def test_conformant_patched_hardware_and_incomplete_runs_side_by_side(show):
    tab = show(report_page(various()))
    assert tab.visible("#grid thead th")[3] == "acme 2, with the tolerances of bfloat16"
    _, _, patched, hardware, incomplete = tab.visible(".notes td")
    assert "patches: fix" in patched
    assert "4 real TPU devices" in hardware
    assert "incomplete" in incomplete
    cells = [text.partition("\n")[0] for text in tab.visible("[data-id=COPY-1] .cell")]
    assert cells == ["pass", "wrong layout", "pass", "not run"]
    assert tab.box(".run")["top"] < tab.box("#grid")["top"]
    ids = tab.evaluate("[...document.querySelectorAll('[id]')].map(e => e.id)")
    assert len(ids) == len(set(ids))


def fits(tab):
    return tab.evaluate("{ const e = document.documentElement; e.scrollWidth <= e.clientWidth }")


@pytest.mark.parametrize("width", [960, 390])
def test_headers_stay_in_view(show, width):
    tab = show(report_page(various()), width)
    tab.evaluate("document.querySelector('[data-id=SCAN-1]').scrollIntoView()")
    assert tab.box("#grid thead th:last-child")["top"] == pytest.approx(0, abs=1)
    assert fits(tab)


@pytest.mark.parametrize("name", ["conformant", "patched", "hardware", "real", "four counts"])
def test_a_certificate_fits_a_phone_and_says_early_what_was_run(show, tmp_path, name):
    reports = dict(zip(["conformant", "patched", "hardware"], various(), strict=False))
    reports["real"] = read_certificate(released(tmp_path, "xla")).report
    reports["four counts"] = spoiled(passing([1, 2, 4, 8]), "unsupported")
    tab = show(certificate_page(certificate_of(reports[name])), 390)
    assert fits(tab)
    assert (tab.visible("h2")[0], tab.box("dl")["top"] < 900) == ("What was run", True)
    lowered = name == "hardware"
    assert ("Lowered precision." in tab.visible(".caution b")) == lowered
    assert ("bfloat16" in tab.visible(".verdict")[0]) == lowered


def test_the_certificate_leads_with_its_verdict_and_limits(show):
    tab = show(certificate_page(certificate_of(spoiled(passing(patches=["fix"]), "known"))))
    assert tab.visible("main")[0].startswith(
        "Not conformant\n\nacme 1.0 with patches (fix) on 2, 4"
    )
    assert tab.visible(".caution b") == ["Emulated devices.", "Patched."]
    assert "Not met in the core: COPY-1" in tab.visible(".overview p")
    assert tab.box(".overview")["top"] < 400
    assert tab.visible("#grid thead th") == ["Requirement", "2 devices", "4 devices"]
    assert [text.split()[0] for text in tab.visible("[data-id=COPY-1] .cell")] == ["pass", "wrong"]
    assert tab.visible("#COPY-1 .tile b") == ["0, 1", "2, 3", "0, 1, 2, 3"]
    link = tab.evaluate("document.querySelector('#COPY-1 .deviation a').href")
    assert link == "https://example.org/bug"
    for way_in in ("#COPY-1 .permalink", ".overview li a"):
        tab.click(way_in)
        assert opened(tab) == ["layout: x: device 0 holds it all"]
        tab.press("Escape")


def test_hardware_and_too_few_devices_are_told_apart():
    real, few = (certificate_page(certificate_of(passing([n], device_type="TPU"))) for n in (4, 2))
    assert "<h1>Conformant</h1>" in real
    assert "4 real TPU devices" in real
    assert 'class="caution"' not in real
    assert "<h1>Inconclusive</h1>" in few
    assert "Too few devices" in few


def hostile_report():
    texts = dict.fromkeys(["backend", "version", "precision", "python", "platform"], HOSTILE)
    tables = {name: {HOSTILE: HOSTILE} for name in ("packages", "options", "variables")}
    report = passing(device_type=HOSTILE, patches=[HOSTILE], **texts, **tables)
    report = spoiled(report, "known", text=HOSTILE, bug=HOSTILE)
    first(report).failure.subject = report.created = report.stopped = HOSTILE
    report.runtimes = [replace(r, names=(HOSTILE,), flags=HOSTILE) for r in report.runtimes]
    report.deviations = [KnownDeviation(HOSTILE, HOSTILE, " javascript:window.hit=1")]
    report = spoiled(report, "known", "COPY-2", bug="quoted")
    report.deviations[-1] = KnownDeviation("quoted", "", f"https://example.org/{HOSTILE}")
    return report


@pytest.mark.parametrize("kind", ["certificate", "report"])
def test_backend_text_stays_text(show, kind):
    report = hostile_report()
    if kind == "report":
        report.results.append(replace(first(report), test=HOSTILE, requirement=HOSTILE))
    tab = show(
        report_page([report]) if kind == "report" else certificate_page(certificate_of(report))
    )
    tab.click("[data-id=COPY-1] .cell.known")
    assert tab.visible(".panel pre") == [f"layout: x: {HOSTILE}"]
    assert tab.evaluate("[window.hit ?? 0, document.images.length, document.scripts.length]") == [
        *(0, 0, 1)
    ]
    assert set(tab.evaluate("[...document.links].map(a => a.protocol)")) == {"file:", "https:"}


def test_tiles_are_drawn_to_scale_and_only_wrong_ones_are_marked():
    uneven = [Tile([(0, 2), (3, 4)], [1]), Tile([(0, 2), (0, 3)], [0]), Tile([(2, 2), (0, 4)], [2])]
    drawn = bands(uneven, uneven[:1])
    assert [(band.height, [box.width for box in band.boxes]) for band in drawn] == [
        (2, [3, 1]),
        (0, [4]),
    ]
    boxes = [box for band in drawn for box in band.boxes]
    assert [(box.differs, box.empty) for box in boxes] == [(1, 0), (0, 0), (1, 1)]
    assert not any(box.differs for band in bands(ROWS_SPLIT, ROWS_SPLIT) for box in band.boxes)


def test_a_scalar_and_a_vector_are_one_band():
    assert [box.span for box in bands([Tile([], [0])], [])[0].boxes] == ["[]"]
    [band] = bands([Tile([(0, 1)], [0]), Tile([(1, 2)], [1])], [])
    assert [box.span for box in band.boxes] == ["[0:1]", "[1:2]"]
