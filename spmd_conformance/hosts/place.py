"""Where this host stands among the others, as torchrun or the TPU slice describes it."""

import os
import re
import urllib.request
from dataclasses import dataclass

from spmd_conformance import hardware
from spmd_conformance.errors import InputError

METADATA = "http://metadata.google.internal/computeMetadata/v1/instance/attributes"
SLICE_PORT = 29511

_TORCHRUN_VARIABLES = re.compile(
    r"(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|ROLE_NAME|MASTER_(ADDR|PORT)|TORCHELASTIC_\w+"
)


@dataclass(frozen=True)
class Place:
    index: int
    names: tuple[str, ...]
    """What is known of each host before it arrives, which may be nothing."""
    port: int
    """On the first host."""
    store_prefix: str | None = None
    """If given, torchrun's store has that port, and tells where the first host listens."""


def find_place(device_type: str) -> Place | None:
    """None if this host is the only one."""
    place = None
    if "TORCHELASTIC_RUN_ID" in os.environ:
        place = _under_torchrun()
    elif device_type == "TPU" and hardware.count_tpu_chips():
        place = _in_slice()
    return place if place and len(place.names) > 1 else None


def _under_torchrun() -> Place:
    # They describe this process. A worker that inherited them would take them for its own.
    given = {n: os.environ.pop(n) for n in list(os.environ) if _TORCHRUN_VARIABLES.fullmatch(n)}
    if given["LOCAL_WORLD_SIZE"] != "1":
        raise InputError("give torchrun --nproc-per-node 1: each host starts its own workers")
    names = (given["MASTER_ADDR"], *[""] * (int(given["WORLD_SIZE"]) - 1))
    prefix = f"spmd-conformance/{given['TORCHELASTIC_RESTART_COUNT']}"
    has_store = given["TORCHELASTIC_USE_AGENT_STORE"] == "True"
    return Place(
        int(given["RANK"]), names, int(given["MASTER_PORT"]), prefix if has_store else None
    )


def _in_slice() -> Place | None:
    """From where torch_xla learns it: variables, or else the TPU VM's metadata server."""
    if os.environ.keys() & {"TPU_SKIP_MDS_QUERY", "TPU_WORKER_HOSTNAMES"}:
        described = dict(os.environ)
        names = described.get("TPU_WORKER_HOSTNAMES", "").replace(",", " ").split()
        index = described.get("CLOUD_TPU_TASK_ID") or described.get("TPU_WORKER_ID", "")
    else:
        described = dict(re.findall(r"^(\w+): *'?([^'\n]*)", _metadata("tpu-env"), re.MULTILINE))
        endpoints = _metadata("worker-network-endpoints").split(",")
        names = [endpoint.rpartition(":")[2].strip() for endpoint in endpoints]
        index = described.get("WORKER_ID", "")
    # The names are those of one slice. Several slices are refused later, with the other faults.
    if len(names) < 2 or described.get("MEGASCALE_NUM_SLICES", "1").strip() not in ("", "1"):
        return None
    if index.strip() not in map(str, range(len(names))):
        raise InputError(
            f"the slice has {len(names)} hosts, so set TPU_WORKER_ID to this host's place among "
            f"them, from 0 to {len(names) - 1}; it is {index!r}"
        )
    return Place(int(index), tuple(names), SLICE_PORT)


def _metadata(key: str) -> str:
    request = urllib.request.Request(f"{METADATA}/{key}", headers={"Metadata-Flavor": "Google"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(request, timeout=hardware.METADATA_SECONDS) as response:
            return response.read().decode(errors="replace")
    except OSError as error:
        raise InputError(
            f"cannot ask {request.host} for the slice's hosts: {error}. Describe them in "
            "TPU_WORKER_HOSTNAMES and TPU_WORKER_ID, and set TPU_SKIP_MDS_QUERY=1"
        ) from None
