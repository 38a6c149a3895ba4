"""Reading users' files within a limit, and writing ours so that none is ever half there."""

import os
import uuid
from pathlib import Path

from spmd_conformance.errors import InputError


def read_text(path: Path, limit_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > limit_bytes
            content = b"" if too_large else file.read(limit_bytes + 1)
        if too_large or len(content) > limit_bytes:
            raise InputError(f"{path}: larger than the limit of {limit_bytes >> 20} MiB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start})") from error


def write_atomically(path: Path, content: bytes) -> None:
    _write_beside(path, content, keep=True)


def check_writable(path: Path) -> None:
    """Finds out before a long run that its result could not be stored."""
    _write_beside(path, b"", keep=False)


def set_aside(path: Path) -> None:
    """An earlier result is then not taken for that of a run which writes none, nor is it lost."""
    try:
        Path(os.path.realpath(path)).replace(superseded(path))
    except FileNotFoundError:
        pass
    except OSError as error:
        raise InputError(f"cannot rename {path} to {superseded(path)}: {error.strerror}") from error


def superseded(path: Path) -> Path:
    return Path(f"{os.path.realpath(path)}.superseded")


def _write_beside(path: Path, content: bytes, keep: bool) -> None:
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content)
            if keep:
                draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
