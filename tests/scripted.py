"""Backends that are the reference until a script file tells them to misbehave.

Workers read the file at each step, so that one fork server serves many tests.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import ClassVar

import torch
from on_reference import templates

from spmd_conformance.backends.protocol import Unsupported
from spmd_conformance.backends.reference import ReferenceBackend
from spmd_conformance.engine.choice import BackendChoice

LAST_WORDS = "the backend's last words"


def write_script(path, fault=None, at="shard", when="always"):
    """`at` is a method of the backend. For "shard", `when` is one of `TRIGGERS`."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps([fault, at, when]))
    draft.replace(path)
    return path


def choice_of(script, kind="Scripted"):
    return BackendChoice("scripted", f"scripted:{kind}", options=(("script", str(script)),))


def options_for(folder, *script, **keywords):
    path = write_script(folder / "script", *script, **keywords)
    return "--spmd-backend=scripted:Scripted", f"--spmd-option=script={path}"


def marks(folder):
    """The ids of the processes that have misbehaved."""
    return [int(path.suffix[1:]) for path in folder.glob("misbehaved.*")]


def sleep_for_ever():
    time.sleep(3600)


def flood(megabytes):
    for _ in range(megabytes):
        sys.stderr.buffer.write(b"\xff" * (1 << 20))


def leave_a_child():
    """It keeps the worker's channel open."""
    if not os.fork():
        sleep_for_ever()


def fail(error):
    raise error


FAULTS = {
    "segfault": lambda: ctypes.string_at(0),
    "abort": os.abort,
    "exit": lambda: os._exit(0),
    "sys.exit": lambda: sys.exit("no accelerator"),
    "hang": sleep_for_ever,
    "freeze": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "hang with a child": lambda: subprocess.run(["sleep", "3600"], check=False),
    "abort with a child": lambda: (leave_a_child(), os.abort()),
    "flood": lambda: flood(20),
    "flood and abort": lambda: (flood(20), os.abort()),
    "flood for ever": lambda: flood(10**9),
    "raise": lambda: fail(RuntimeError("it broke")),
    "raise a fatal error": lambda: fail(RuntimeError("the device is wedged")),
    "raise a surrogate": lambda: fail(RuntimeError("in file \udcff")),
    "unsupported": lambda: fail(Unsupported("not here")),
    "kill the server": lambda: (os.kill(os.getppid(), signal.SIGKILL), os.abort()),
    "wrong values": lambda: None,
    "nothing": lambda: None,
}


class Unreadable:
    def __reduce__(self):
        return fail, (RuntimeError("not in this process"),)


GARBAGE = {
    "unpicklable": lambda reading: reading._replace(label=threading.Lock()),
    "unreadable": lambda reading: reading._replace(label=Unreadable()),
    "none": lambda reading: None,
    "text for data": lambda reading: reading._replace(
        shards=tuple(shard._replace(data="x") for shard in reading.shards)
    ),
}

TRIGGERS = {
    "always": lambda backend, tensor: True,
    "matrix": lambda backend, tensor: tensor.dim() >= 2,
    "no scalar": lambda backend, tensor: tensor.dim() >= 1,
    "vector": lambda backend, tensor: tensor.dim() == 1,
    "three rows": lambda backend, tensor: tensor.dim() >= 1 and len(tensor) >= 3,
    "after a bool": lambda backend, tensor: torch.bool in backend.dtypes - {tensor.dtype},
    "16 bits": lambda backend, tensor: tensor.dtype in (torch.float16, torch.int16),
    "16 bits, once": lambda *given: TRIGGERS["16 bits"](*given) and TRIGGERS["once"](*given),
    "once": lambda backend, tensor: not marks(backend.script.parent),
}


class Scripted(ReferenceBackend):
    family = "scripted"
    packages = ("torch",)
    fatal_errors = ("is wedged",)
    option_defaults: ClassVar = {"script": ""}

    def __init__(self, device_type, options):
        super().__init__(device_type, options)
        self.script, self.dtypes = Path(self.options["script"]), set()
        self.act("import")

    def act(self, place, tensor=None):
        """Returns the fault that is due, after carrying it out."""
        fault, at, when = json.loads(self.script.read_text())
        if not (fault and at == place and TRIGGERS[when](self, tensor)):
            return None
        if fault == "raise on bfloat16, else wrong values":
            late = tensor.dtype != torch.bfloat16 and torch.bfloat16 in self.dtypes
            fault = (
                "raise" if tensor.dtype == torch.bfloat16 else "wrong values" * late or "nothing"
            )
        if fault == "wrong values, then hang":
            fault = "hang" if set(marks(self.script.parent)) - {os.getpid()} else "wrong values"
        (self.script.parent / f"misbehaved.{os.getpid()}").touch()
        print(LAST_WORDS, file=sys.stderr)
        FAULTS.get(fault, FAULTS["nothing"])()
        return fault

    def start(self, setup):
        torch.set_num_threads(1)
        devices = super().start(setup)
        lies = {
            "another type": devices._replace(type="GPU"),
            "another count": devices._replace(names=("CPU:0",)),
            "none": None,
        }
        return lies.get(self.act("start"), devices)

    def script_source(self):
        return templates(self.profile)

    def reset(self):
        self.act("reset")

    def shard(self, tensor, mesh, spec):
        self.dtypes.add(tensor.dtype)
        if self.act("shard", tensor) == "wrong values":
            with torch.no_grad():
                tensor.copy_(tensor == 0)
        return super().shard(tensor, mesh, spec)

    def read(self, tensor):
        reading = super().read(tensor)
        return GARBAGE.get(self.act("read"), lambda same: same)(reading)


class ScriptedGroup(Scripted):
    """One process per device. Process 1 misbehaves; if it raises, the others wait for ever."""

    def processes(self, devices):
        return devices or 1

    def act(self, place, tensor=None):
        if place == "import" or self.setup.process == 1:
            return super().act(place, tensor)
        if json.loads(self.script.read_text())[:2] == ["raise", place]:
            sleep_for_ever()
        return None

    def read(self, tensor):
        reading = super().read(tensor)
        if not hasattr(reading, "shards"):
            return reading
        return reading._replace(shards=(reading.shards[self.setup.process],))
