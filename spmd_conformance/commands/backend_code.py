"""Digests of a backend's files, which tell a change that its version number does not."""

import hashlib
import importlib.metadata
import importlib.util
import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.loading import load
from spmd_conformance.errors import InputError

# Not every file, since a run may write its logs and its results into a package's folder.
_CODE = {".py", ".so", ".dylib", ".cu", ".cl", ".ptx", ".cubin", ".mlir", ".c", ".cc", ".cpp"}
_BOOTSTRAP = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"import {__name__} as m; m.child(*pickle.load(sys.stdin.buffer))"
)


def digests(choice: BackendChoice, distributions: Iterable[str]) -> dict[str, str]:
    """By top-level package. A new process loads the backend, since pytest's never does."""
    if choice.inline:  # The suite's own digest covers the reference.
        return {}
    request = pickle.dumps(sys.path) + pickle.dumps((choice, set(distributions)))
    done = subprocess.run([sys.executable, "-c", _BOOTSTRAP], input=request, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"cannot read the code of backend {choice.name}: {cause}")
    return pickle.loads(done.stdout)


def child(choice: BackendChoice, distributions: set[str]) -> None:
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # A backend may print as it loads.
        load(choice)
        names = {name.partition(".")[0] for name in list(sys.modules)}
        # These may be imported only when the runtime starts.
        for name, owners in importlib.metadata.packages_distributions().items():
            if set(map(_import_name, owners)) & set(map(_import_name, distributions)):
                names.add(name)
        names |= set(map(_import_name, distributions))
        names -= {*sys.stdlib_module_names, "__main__"}
        pickle.dump({name: _digest(name) for name in sorted(names) if name.isidentifier()}, answer)


def _import_name(distribution: str) -> str:
    return distribution.lower().replace("-", "_").replace(".", "_")


def _digest(name: str) -> str:
    """Of contents and not of dates, which change when a preempted machine is set up again."""
    total = hashlib.sha256()
    for path in _files(name):
        total.update(os.fsencode(path.name) + b"\0")
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                total.update(block)
    return total.hexdigest()


def _files(name: str) -> Iterator[Path]:
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(name)
    if spec is None:
        return
    paths = [Path(spec.origin)] if spec.origin else []
    for folder in spec.submodule_search_locations or ():
        paths += sorted(Path(folder).rglob("*"))
    yield from (path for path in paths if _CODE.intersection(path.suffixes) and path.is_file())
