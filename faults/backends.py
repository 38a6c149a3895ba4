"""Each backend with one fault: `--spmd-backend faults.backends:Xla --spmd-option fault=NAME`."""

from pathlib import Path
from typing import ClassVar

from faults.catalog import all_faults
from spmd_conformance.backends.dtensor import DTensorBackend
from spmd_conformance.backends.reference import DTensorReferenceBackend, ReferenceBackend
from spmd_conformance.backends.xla import PatchedXlaBackend, XlaBackend


class Faulty:
    # Reading the name from a file lets one import of torch_xla serve all faults.
    option_defaults: ClassVar = {"fault": "", "fault_file": ""}

    def start(self, setup):
        name = self.options["fault"] or Path(self.options["fault_file"]).read_text()
        all_faults()[name].install(self)
        return super().start(setup)


class Reference(Faulty, ReferenceBackend):
    pass


class ReferenceDtensor(Faulty, DTensorReferenceBackend):
    pass


class Dtensor(Faulty, DTensorBackend):
    option_defaults: ClassVar = {**DTensorBackend.option_defaults, **Faulty.option_defaults}


class Xla(Faulty, XlaBackend):
    pass


class XlaPatched(Faulty, PatchedXlaBackend):
    pass
