"""What the commands' arguments have in common."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from spmd_conformance.errors import InputError
from spmd_conformance.files import write_atomically


def user_path(text: str) -> Path:
    # A shell does not expand the ~ in --out=~/file.
    return Path(os.path.expanduser(text.strip()))  # noqa: PTH111 (pathlib's raises on ~nobody)


def word(text: str) -> str:
    return text.strip().lower()


def protect(inputs: Iterable[Path], out: Path | None) -> None:
    if out and os.path.realpath(out) in map(os.path.realpath, inputs):
        raise InputError(f"{out} is both read and written: choose another --out")


def emit(text: str, out: Path | None) -> None:
    if out:
        write_atomically(out, text.encode())
    else:
        say(text.removesuffix("\n"))


def say(*lines: str) -> None:
    """Flushes, so that a failure is known before the exit code is chosen."""
    try:
        print("\n".join(lines), flush=True)
    except UnicodeEncodeError as error:
        raise InputError(
            f"standard output is {error.encoding}, which lacks {error.object[error.start]!a}: "
            "set PYTHONIOENCODING=utf-8"
        ) from error
    except OSError as error:
        # Python would try to flush once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"cannot write to standard output: {error.strerror}") from error
