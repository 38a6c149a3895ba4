"""The command-line options, and the settings that they come to."""

import ast
import math
import os
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from spmd_conformance.backends import registry
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.errors import InputError
from spmd_conformance.spec import features
from spmd_conformance.spec.depth import DEFAULT_DEVICES, DEPTHS, MAX_DEVICES, Depth
from spmd_conformance.spec.requirements import AREAS

if TYPE_CHECKING:
    from spmd_conformance.deviations.model import DeviationFile


@dataclass(frozen=True)
class Settings:
    choice: BackendChoice
    device_counts: tuple[int, ...] | None
    """None until the hardware's runtime has been asked."""
    depth: Depth
    seed: int
    bundled_deviations: bool
    deviation_files: tuple["DeviationFile", ...]
    timeout: float
    start_timeout: float
    shrink_seconds: float
    repro_folder: Path
    report: Path | None
    notes: tuple[str, ...]


def add_options(group: pytest.OptionGroup) -> None:
    add = group.addoption
    add(
        "--spmd-backend",
        metavar="NAME",
        help=f"{', '.join(registry.BUILT_IN)}, a plugin, or module:Class (default: xla)",
    )
    add(
        "--spmd-devices",
        metavar="COUNTS",
        help=f"emulated device counts, each up to {MAX_DEVICES} (default: 1,2,4,8)",
    )
    add(
        "--spmd-device-type",
        metavar="TYPE",
        help="CPU (default), TPU, or another kind of hardware that the backend knows",
    )
    add(
        "--spmd-option",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="an option of the backend; repeatable",
    )
    add(
        "--spmd-without",
        metavar="FEATURES",
        action="append",
        default=[],
        help="features that the backend does not claim, such as float64,int16; repeatable. "
        "`none` claims even what the device is known to lack",
    )
    add(
        "--spmd-depth",
        metavar="DEPTH",
        default="standard",
        help="quick, standard (default) or deep",
    )
    add(
        "--spmd-seed",
        metavar="N",
        help="which cases are drawn (default: 0, or a new seed at deep depth)",
    )
    add(
        "--spmd-deviations",
        metavar="FILE",
        action="append",
        default=[],
        help="more known deviations; repeatable. `none` drops the bundled ones",
    )
    add("--spmd-timeout", metavar="SECONDS", default="60", help="time limit per case (default: 60)")
    add(
        "--spmd-start-timeout",
        metavar="SECONDS",
        default="180",
        help="time limit for importing the backend, and for starting its devices (default: 180)",
    )
    add(
        "--spmd-shrink",
        metavar="SECONDS",
        default="20",
        help="time spent on making each failure small; 0 for none (default: 20)",
    )
    add(
        "--spmd-repro-dir",
        metavar="FOLDER",
        default="repro",
        help="where failures' scripts are written (default: repro)",
    )
    add(
        "--spmd-shared-dir",
        metavar="FOLDER",
        type=_path,
        help="on several hosts: a folder that all of them see, for checkpoints",
    )
    add("--spmd-report", metavar="FILE", help="write the results as JSON")


def settings_from(config: pytest.Config) -> Settings:
    from spmd_conformance.deviations.model import read

    option = config.option
    if getattr(option, "hypothesis_seed", None) is not None:
        # It would not change the cases, and it turns off the database that shrinking starts from.
        raise InputError("--hypothesis-seed does not choose the cases here: use --spmd-seed")
    notes = []
    name = option.spmd_backend
    if name is None:
        name = registry.default_backend()
        if name == registry.REFERENCE:
            notes.append("torch_xla has no build for this platform: only the reference was checked")
    device_type = device_type_of(option.spmd_device_type, option.markexpr)
    without = " ".join(option.spmd_without).lower().replace(",", " ").split()
    choice = BackendChoice(
        *registry.resolve(name),
        device_type,
        tuple(map(backend_option, option.spmd_option)),
        tuple(sorted(features.named(word for word in without if word != "none"))),
        claims_lacking="none" in without,
    )
    if choice.hardware and choice.inline:
        raise InputError(f"the reference runs on CPU only, not on {device_type}")
    if not (choice.inline or hasattr(os, "fork")):
        raise InputError(f"backend {choice.name} needs worker processes, and this OS cannot fork")
    depth = option.spmd_depth.strip().lower()
    if depth not in DEPTHS:
        raise InputError(f"--spmd-depth is quick, standard or deep, not {option.spmd_depth!r}")
    counts = None if choice.hardware else DEFAULT_DEVICES
    files = [text.strip() for text in option.spmd_deviations]
    paths = {os.path.realpath(_path(text)): _path(text) for text in files if text.lower() != "none"}
    report = None if option.spmd_report is None else _path(option.spmd_report).absolute()
    if report and os.path.realpath(report) in paths:
        raise InputError(f"--spmd-report would overwrite the deviations file {report}")
    return Settings(
        choice=choice,
        device_counts=counts if option.spmd_devices is None else device_counts(option.spmd_devices),
        depth=depth,
        seed=_seed(option.spmd_seed, depth),
        bundled_deviations="none" not in map(str.lower, files),
        deviation_files=tuple(map(read, paths.values())),
        timeout=_seconds("--spmd-timeout", option.spmd_timeout),
        start_timeout=_seconds("--spmd-start-timeout", option.spmd_start_timeout),
        shrink_seconds=_seconds("--spmd-shrink", option.spmd_shrink, allow_zero=True),
        repro_folder=_path(option.spmd_repro_dir),
        report=report,
        notes=tuple(notes),
    )


def device_counts(text: str) -> tuple[int, ...]:
    words = text.replace(",", " ").split()
    for word in words or [text]:
        if not (re.fullmatch(r"[0-9]{1,9}", word) and 1 <= int(word) <= MAX_DEVICES):
            raise InputError(
                f"--spmd-devices takes whole numbers from 1 to {MAX_DEVICES}, such as 1,2,4,8; "
                f"{word!r} is not one"
            )
    return tuple(sorted(set(map(int, words))))


def _path(text: str) -> Path:
    # A shell does not expand the ~ in --option=~/file.
    return Path(os.path.expanduser(text.strip()))  # noqa: PTH111 (pathlib's raises on ~nobody)


def _seed(text: str | None, depth: Depth) -> int:
    if text is None:
        return secrets.randbelow(10**9) if depth == "deep" else 0
    if not re.fullmatch(r"[0-9]{1,15}", text.strip()):
        raise InputError(f"--spmd-seed takes a whole number of up to 15 digits, not {text!r}")
    return int(text)


def _seconds(option: str, text: str, allow_zero: bool = False) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not (0 < seconds <= 86_400 or (allow_zero and seconds == 0)):
        raise InputError(f"{option} takes a positive number of seconds, up to 86400, not {text!r}")
    return seconds


def backend_option(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--spmd-option takes NAME=VALUE, not {text!r}")
    return name.strip().lower().replace("-", "_"), value.strip()


def device_type_of(given: str | None, marks: str) -> str:
    """`-m tpu` chooses the device type, since a run has only one."""
    asked = _marked_device_types(marks)
    if given is not None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", given.strip()):
            raise InputError(f"--spmd-device-type takes a name such as TPU, not {given!r}")
        asked.append(given.strip().upper())
    if len(set(asked)) > 1:
        raise InputError(f"a run uses one device type, not {' and '.join(sorted(set(asked)))}")
    return asked[0] if asked else "CPU"


def _marked_device_types(marks: str) -> list[str]:
    for word in re.findall(r"\w+", marks):
        if word != word.lower() and word.lower() in ("cpu", "tpu", "devices", *AREAS):
            raise InputError(f"markers are lower case: write {word.lower()}, not {word}")
    if not re.search(r"\b(cpu|tpu)\b", marks):
        return []
    # pytest's own parser is private. Over our markers, its language is a part of Python.
    try:
        expression = ast.parse(marks.strip(), mode="eval").body
    except SyntaxError as error:
        raise InputError(f"cannot read -m {marks!r}: {error.msg}") from None
    return [name.upper() for name in _wanted_markers(expression) if name in ("cpu", "tpu")]


def _wanted_markers(expression: ast.expr, negated: bool = False) -> list[str]:
    match expression:
        case ast.BoolOp(values=operands):
            return [name for operand in operands for name in _wanted_markers(operand, negated)]
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _wanted_markers(operand, not negated)
        case ast.Name(id=name) | ast.Call(func=ast.Name(id=name)) if not negated:
            return [name]
    return []
