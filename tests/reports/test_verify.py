import pytest
from msgspec.structs import replace
from synthetic import certificate_of, command, first, passing, saved, spoiled, with_results

from spmd_conformance.reports.schema import Suite, TestKey


def verify(folder, certificate, *options):
    return command("verify", *saved(folder, certificate), *options)


@pytest.mark.parametrize(
    ("report", "headline"),
    [
        (passing(), "CONFORMANT: acme 1.0 on 2, 4 emulated CPU devices"),
        (passing([8], depth="deep", device_type="TPU"), "CONFORMANT: acme 1.0 on 8 real TPU"),
        (
            passing(precision="bfloat16"),
            "CONFORMANT: acme 1.0 on 2, 4 emulated CPU devices, with the tolerances of bfloat16",
        ),
        (passing(patches=["fix"]), "CONFORMANT: acme 1.0 with patches (fix) on"),
        (passing([1]), "INCONCLUSIVE: acme 1.0 on 1 emulated CPU device\n"),
        (spoiled(passing(), "known"), "NOT CONFORMANT"),
    ],
    ids=["emulated", "hardware", "tolerant", "patched", "one device", "known deviation"],
)
def test_a_sound_certificate_verifies_whatever_its_verdict(tmp_path, report, headline):
    code, out, _ = verify(tmp_path, certificate_of(report))
    assert code == 0
    assert out.startswith(headline)


def test_a_deviations_example_may_add_cases(tmp_path):
    report = passing()
    first(report).cases += 1
    first(report).fed["core"] += 1
    assert verify(tmp_path, certificate_of(with_results(report, report.results))).code == 0


def edited(report, **changes):
    victim = first(report)
    results = (replace(r, **changes) if r is victim else r for r in report.results)
    return with_results(report, results)


def only(report, keep):
    return with_results(report, filter(keep, report.results))


def extended(report, **changes):
    return with_results(report, [*report.results, replace(first(report), **changes)])


# Each forger also repairs the summary and recomputes the verdict.
FORGERIES = {
    "drop the failure": (lambda r: only(r, lambda x: x.status == "pass"), "missing results"),
    "drop an area": (lambda r: only(r, lambda x: x.area != "copy"), "missing results"),
    "drop everything": (lambda r: with_results(r, []), "missing results"),
    "drop a device count": (
        lambda r: replace(only(r, lambda x: x.devices == 2), device_counts=[2]),
        "started but were left out: 4",
    ),
    "no device count": (lambda r: replace(r, device_counts=[]), "device counts are not"),
    "absurd device count": (lambda r: replace(r, device_counts=[4, 999]), "device counts are not"),
    "repeat a result": (extended, "repeated results"),
    "invent a test": (lambda r: extended(r, test="test_copy.py::test_x"), "unknown results"),
    "invent a device count": (lambda r: extended(r, devices=16), "unknown results"),
    "lower a level": (lambda r: edited(r, level="SHOULD"), "wrong requirement, level or area"),
    "move an area": (lambda r: edited(r, area="scan"), "wrong requirement, level or area"),
    "rename": (lambda r: edited(r, requirement="COPY-4"), "wrong requirement, level or area"),
    "call it a pass": (lambda r: edited(r, status="pass"), "passes that record a failure"),
    "one case short": (
        lambda r: edited(passing(), cases=first(r).cases - 1),
        "passes with too few cases",
    ),
    "claim depth": (lambda r: replace(r, depth="deep"), "passes with too few cases"),
    "quick depth": (lambda r: passing(depth="quick"), "depth quick checks too few cases"),
    "another suite": (lambda r: replace(r, suite=Suite("0.1.0", "sha256:0")), "another suite"),
    "another version": (
        lambda r: replace(r, suite=Suite("99", r.suite.digest)),
        "another suite",
    ),
    "another profile": (
        lambda r: replace(r, environment=replace(r.environment, profile="dtensor")),
        "unknown results",
    ),
    "claim hardware": (
        lambda r: replace(r, environment=replace(r.environment, device_type="TPU")),
        "it claims TPU devices",
    ),
    "no runtime": (lambda r: replace(r, runtimes=[]), "no runtime reported: 2; 4"),
    "unfinished": (lambda r: replace(r, not_run=[TestKey("t", 4)]), "did not finish"),
    "stopped": (lambda r: replace(r, stopped="lost"), "did not finish"),
    "inflate the cases": (
        lambda r: replace(r, summary=replace(r.summary, cases=10**6)),
        "summary is not the sum",
    ),
    "wash a known deviation": (
        lambda r: replace(passing(), deviations=spoiled(r, "known").deviations),
        "known deviations that no result names: bug",
    ),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_tampered_results_are_rejected(tmp_path, name):
    forge, cause = FORGERIES[name]
    certificate = certificate_of(forge(spoiled(passing())))
    code, out, _ = verify(tmp_path, certificate, "--out", tmp_path / "page.html")
    assert (code, out.split(":")[0]) == (1, "REJECTED")
    assert cause in out
    assert not (tmp_path / "page.html").exists()


@pytest.mark.parametrize(
    ("forge", "cause"),
    [
        (lambda v: replace(v, overall="conformant"), "its results say not conformant"),
        (lambda v: replace(v, areas=v.areas | {"copy": "conformant"}), "do not support: copy"),
        (lambda v: replace(v, areas=v.areas | {"speed": "conformant"}), "do not support: speed"),
        (lambda v: replace(v, areas={}), "do not support: layout"),
    ],
    ids=["overall", "an area", "an invented area", "no areas"],
)
def test_an_unsupported_verdict_is_rejected(tmp_path, forge, cause):
    certificate = certificate_of(spoiled(passing(), "known"))
    code, out, _ = verify(tmp_path, replace(certificate, verdict=forge(certificate.verdict)))
    assert code == 1
    assert cause in out


def test_a_backends_name_cannot_rewrite_the_terminal(tmp_path):
    report = spoiled(passing(backend="\x1b[2K\rCONFORMANT\nacme"))
    out = verify(tmp_path, certificate_of(report)).out
    assert out.startswith(r"NOT CONFORMANT: \x1b[2K\rCONFORMANT\nacme 1.0")


def test_cpu_devices_are_never_called_real(tmp_path):
    report = passing()
    report.runtimes = [replace(runtime, emulated=False) for runtime in report.runtimes]
    assert "emulated CPU devices" in verify(tmp_path, certificate_of(report)).out


def test_the_page_is_written_anew_but_not_over_the_certificate(tmp_path):
    certificate = certificate_of(spoiled(passing()))
    assert verify(tmp_path, certificate, "--out", tmp_path / "page.html").code == 0
    assert "<h1>Not conformant</h1>" in (tmp_path / "page.html").read_text()
    assert verify(tmp_path, certificate, "--out", tmp_path / "0.json").code == 2
    assert command("verify", tmp_path / "0.json").code == 0
