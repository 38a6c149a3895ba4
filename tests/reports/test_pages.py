import pytest
from browser import CHROMIUM, chromium
from msgspec.structs import replace
from synthetic import ROWS_SPLIT, certificate_of, first, passing, spoiled

from spmd_conformance.reports.pages import certificate_page, report_page
from spmd_conformance.reports.schema import KnownDeviation, Tile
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
    def load(html):
        page = tmp_path / "page.html"
        page.write_text(html, "utf-8")
        tab.open(page)
        return tab

    yield load
    # Nothing else was fetched, no script failed, and the page's policy refused nothing.
    assert len(tab.seen("Network.requestWillBeSent")) == 1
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
    assert tab.visible("output") == [f"1 of {len(everything)} requirements"]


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


def test_the_certificate_leads_with_its_verdict_and_limits(show):
    tab = show(certificate_page(certificate_of(spoiled(passing(patches=["fix"]), "known"))))
    assert tab.visible("main")[0].startswith("Not conformant\n\nacme 1.0 on 2, 4 emulated CPU")
    assert tab.visible(".caution b") == ["Emulated devices.", "Patched."]
    assert tab.visible("#areas a") == ["COPY-1"]
    assert tab.visible("#grid thead th") == ["Requirement", "2 devices", "4 devices"]
    assert [text.split()[0] for text in tab.visible("[data-id=COPY-1] .cell")] == ["pass", "known"]
    assert tab.visible("#COPY-1 .tile b") == ["0, 1", "2, 3", "0, 1, 2, 3"]
    assert tab.evaluate("document.querySelector('#COPY-1 a').href") == "https://example.org/bug"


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
