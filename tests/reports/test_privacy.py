"""What a certificate must not tell, and what `--resume` needs to know of the backend."""

import os
import textwrap

import pytest
from support import ROOT, SMALL, TESTS, run_here
from synthetic import command, passing

from spmd_conformance.commands import certify
from spmd_conformance.reports import privacy

SECRET = "hunter2-it's-a-very-long-token"
ADAPTER = """
import getpass, pathlib
from spmd_conformance.backends.reference import ReferenceBackend
from on_reference import templates
import vendor_kernels

class Leaky(ReferenceBackend):
    option_defaults = {"api_token": "", "cache": ""}
    secret_options = ("api_token",)

    def read(self, tensor):
        token, home = self.options["api_token"], pathlib.Path.home()
        raise OSError(f"{getpass.getuser()} may not use {token} from {home}/key")

    def script_source(self):
        source = templates(self.profile)
        source["preamble"] += f"\\ntoken = {self.options['api_token']!r}"
        return source

class Misspelt(Leaky):
    secret_options = "api_token"
"""


@pytest.fixture
def alice(monkeypatch):
    monkeypatch.setenv("HOME", "/home/alice")
    monkeypatch.setenv("LOGNAME", "alice")


@pytest.fixture
def vendor(tmp_path, monkeypatch):
    folder = tmp_path / "vendor"
    folder.mkdir()
    (folder / "vendor_adapter.py").write_text(ADAPTER)
    (folder / "vendor_kernels.py").write_text("TILE = 8\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [ROOT, TESTS, folder])))
    return folder


def written(folder):
    return "".join(path.read_text() for path in folder.rglob("*.*") if path.is_file())


def test_a_secret_reaches_no_report_script_or_terminal(tmp_path, vendor):
    (out := tmp_path / "out").mkdir()
    options = ["--spmd-backend=vendor_adapter:Leaky", f"--spmd-option=api_token={SECRET}"]
    run = run_here(out, *options, *SMALL, "--spmd-shrink=0", "-kLAYOUT-5", paths=["test_layout.py"])
    assert run.report.environment.options == {"api_token": "***"}
    assert "may not use *** from" in run.report.results[0].message
    scripts = list((out / "repro").iterdir())
    assert scripts
    assert all(f"python {path}" in run.output for path in scripts)
    assert "hunter2" not in written(out) + run.output


def test_a_secret_option_that_does_not_exist_is_refused(tmp_path, vendor):
    run = run_here(tmp_path, "--spmd-backend=vendor_adapter:Misspelt", *SMALL)
    assert (run.code, "secret_options must be" in run.output) == (pytest.ExitCode.USAGE_ERROR, True)


@pytest.mark.slow
def test_certify_tells_nothing_private_and_resumes_only_the_same_code(
    tmp_path, vendor, alice, monkeypatch, capfd
):
    everything = certify.suite_arguments()

    def attempt(selection, *options):
        monkeypatch.setattr(certify, "suite_arguments", lambda: [*everything, "-k", selection])
        return command("certify", "--out", out, *options)

    out, secret = tmp_path / "out", f"--spmd-option=API-token={SECRET}"
    monkeypatch.setenv("XLA_FLAGS", "--dump=/home/alice/dump")
    start = ["--spmd-backend=vendor_adapter:Leaky", "--spmd-devices=2", "--spmd-shrink=0"]
    code, _, err = attempt("LAYOUT-5", *start, secret, "--spmd-option=cache=/home/alice/cache")
    assert (code, "--resume --spmd-option api_token=VALUE" in err) == (certify.UNFINISHED, True)
    assert "hunter2" not in written(out)

    code, _, err = attempt("LAYOUT-6", "--resume")
    assert (code, "add --spmd-option api_token=VALUE" in err) == (2, True)

    (vendor / "vendor_kernels.py").write_text("TILE = 16\n")
    assert attempt("LAYOUT-6", "--resume", secret).code == 2
    assert "differ in the code of vendor_kernels\n" in capfd.readouterr().err

    (vendor / "vendor_kernels.py").write_text("TILE = 8\n")
    assert attempt("LAYOUT-6", "--resume", secret).code == certify.UNFINISHED
    report = certify.journal.recover(out / certify.JOURNAL).report()
    assert {result.requirement for result in report.results} == {"LAYOUT-5", "LAYOUT-6"}
    assert report.environment.options == {"api_token": "***", "cache": "~/cache"}
    published = repr(report) + written(out / "repro")
    assert "<user> may not use *** from ~/key" in published
    assert "alice" not in published
    assert "hunter2" not in published


def hide(text, secret=SECRET):
    environment = passing(options={"token": "***", "mode": "fast"}).environment
    return privacy.secret_hider([("token", secret), ("mode", "fast")], environment)(text)


@pytest.mark.parametrize(
    ("secret", "text", "expected"),
    [
        (SECRET, f"fast {SECRET}!", "fast ***!"),
        (SECRET, f"it was cut at {SECRET[:12]}\nnext", "it was cut at ***\nnext"),
        (SECRET, "# " + "\n# ".join(textwrap.wrap(SECRET, 9)), "# ***"),
        ("a\\b'\"\né", repr("a\\b'\"\né"), "'***'"),
        ("two\n  lines", "two lines", "***"),
        ("", "fast", "fast"),
    ],
    ids=["plain", "cut short", "wrapped", "quoted", "squeezed", "empty"],
)
def test_a_secret_is_hidden_in_each_form(secret, text, expected):
    assert hide(text, secret) == expected


def test_the_user_is_hidden_but_a_scripts_code_stays_whole(alice):
    text = "# alice\nalice = '/home/alice/x', '/tmp/cache_alice/y', 'alice@host', '/home/malice'"
    hidden = "# <user>\nalice = '~/x', '/tmp/cache_<user>/y', '<user>@host', '/home/malice'"
    assert privacy.hide_user(text, script=True) == hidden
    assert privacy.hide_user(text) == hidden.replace("\nalice", "\n<user>")


@pytest.mark.parametrize(("home", "expected"), [("/root", "~/x"), ("/", "/<user>/x")])
def test_root_is_also_a_rank(alice, monkeypatch, home, expected):
    monkeypatch.setenv("HOME", home)
    monkeypatch.setenv("LOGNAME", "root")
    assert privacy.hide_user("the root has /root/x") == f"the root has {expected}"
