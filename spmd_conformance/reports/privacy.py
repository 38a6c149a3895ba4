"""Keeps secret options, and the user's home folder and name, out of what gets stored."""

import contextlib
import getpass
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from spmd_conformance.reports.schema import Environment, Result

HIDDEN = "***"
USER = "<user>"

Redact = Callable[[str], str]
Options = Iterable[tuple[str, str]]

_SHORTEST_PIECE = 8


def public_options(options: Options, secret: Collection[str]) -> dict[str, str]:
    return {name: HIDDEN if name in secret else value for name, value in options}


def secret_names(environment: Environment) -> set[str]:
    return {name for name, value in environment.options.items() if value == HIDDEN}


def secret_hider(options: Options, environment: Environment) -> Redact:
    values = {value.strip() for name, value in options if name in secret_names(environment)}
    forms = {form for v in values - {""} for form in (v, repr(v)[1:-1], ascii(v)[1:-1])}
    longest_first = sorted(forms, key=len, reverse=True)

    def hide(text: str) -> str:
        for form in longest_first:
            text = _hide_cut_off(re.sub(_however_wrapped(form), HIDDEN, text), form)
        return text

    return hide


def _hide_cut_off(text: str, secret: str) -> str:
    """A long message is cut short, perhaps in the middle of the secret."""
    if len(secret) <= _SHORTEST_PIECE:
        return text
    start = re.escape(secret[:_SHORTEST_PIECE])
    return re.sub(f"{start}.*", lambda m: HIDDEN if secret.startswith(m[0]) else m[0], text)


def _however_wrapped(text: str) -> str:
    """A script's opening comment may break a line anywhere, and messages squeeze spaces."""
    words = (r"(?:\n# )?".join(map(re.escape, word)) for word in text.split())
    return r"\s+(?:# )?".join(words)


def hide_user(text: str, script: bool = False) -> str:
    """In a script's code, only paths and addresses change, so that it still runs."""
    with contextlib.suppress(RuntimeError):  # A container's user may have no home, and no name.
        home = Path.home()
        for folder in sorted({home, home.resolve()} - {Path(home.anchor)}, reverse=True):
            text = re.sub(rf"(?<![\w~]){_however_wrapped(str(folder))}(?![\w-])", "~", text)
    with contextlib.suppress(KeyError, OSError):
        name = getpass.getuser()
        word = re.compile(rf"(?<![^\W_])(?<!<){re.escape(name)}(?![^\W_])")
        places = r"""(?<![^\s'"])[^\s'"]*(?:/|\w@)[^\s'"]*"""
        # These are also words of the messages, and name nobody.
        if len(name) > 2 and name not in ("root", "user", "worker", "test"):
            places = rf"(?m:^ *#.*)|{places}" if script else ".+"
        text = re.sub(places, lambda place: word.sub(USER, place[0]), text)
    return text


def redacted(result: Result, words: Redact, script: Redact | None = None) -> Result:
    """The inputs are left alone, since the suite drew them."""
    failure = result.failure and replace(
        result.failure,
        summary=words(result.failure.summary),
        repro=result.failure.repro and (script or words)(result.failure.repro),
    )
    findings = [replace(finding, summary=words(finding.summary)) for finding in result.findings]
    return replace(result, message=words(result.message), failure=failure, findings=findings)
