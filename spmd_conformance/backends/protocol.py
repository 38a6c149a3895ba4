"""What the suites ask of a backend.

An adapter calls the backend's real entry points, as a user's script would. It never repairs or
emulates what is under test. A method that it leaves out makes the tests that need it unsupported.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from spmd_conformance.backends.readings import Reading
from spmd_conformance.cases.types import MeshCase, Placements, Spec
from spmd_conformance.sockets import LOOPBACK
from spmd_conformance.spec.profiles import Profile

State = dict[str, Any]
Groups = Sequence[Sequence[int]]
RankFunction = Callable[["Rank"], dict[str, Tensor]]


class Unsupported(Exception):
    """The backend cannot run this here. That is never a pass."""


class RanksFailed(Exception):
    """For a process that drives several ranks: what each of them raised."""

    def __init__(self, errors: Mapping[int, BaseException]) -> None:
        super().__init__(errors)
        self.errors = errors


@dataclass(frozen=True)
class Hosts:
    """This host's place among those of a run."""

    count: int = 1
    index: int = 0
    address: str = LOOPBACK
    """This host's own, on the network that leads to the others."""
    first_address: str = LOOPBACK
    port: int = 0
    """A free one on the first host, for the worker's rendezvous."""
    shared_folder: Path | None = None


class Setup(NamedTuple):
    devices: int | None
    """How many devices to start on all hosts together; None asks hardware how many it has."""
    mode: str
    """Either "spmd", for sharded tensors, or "ranks", for collectives."""
    folder: Path
    """Shared by the worker's processes on this host, and deleted when they end."""
    process: int = 0
    """Its index on this host."""
    hosts: Hosts = Hosts()


class Devices(NamedTuple):
    """What the runtime says that it runs on."""

    type: str
    names: tuple[str, ...]
    emulated: bool
    flags: str = ""
    """The compiler flags in force."""


class Rank:
    """One rank's view of a collective."""

    index: int
    size: int
    dist: Any
    """`torch.distributed`, ready for use on this rank."""

    def to_device(self, host: Tensor) -> Tensor:
        raise Unsupported("Rank.to_device is not implemented")

    def group(self, groups: Groups) -> Any:
        """This rank's process group, when all ranks are divided into `groups`."""
        raise Unsupported("Rank.group is not implemented")

    def all_gather(
        self, tensor: Tensor, dim: int, groups: Groups | None, pin_layout: bool
    ) -> Tensor:
        """gspmd: the backend's own all-gather, which concatenates along `dim`."""
        raise Unsupported("Rank.all_gather is not implemented")

    def functional(self, name: str, tensor: Tensor, *arguments: Any) -> Tensor:
        """Calls the function `name` of `torch.distributed._functional_collectives`."""
        raise Unsupported("Rank.functional is not implemented")


class Backend:
    """The constructor runs once, in a process that later forks: import there, start nothing."""

    profile: ClassVar[Profile]
    packages: ClassVar[tuple[str, ...]] = ("torch",)
    """Distributions whose versions reports record. Deviations go by the version of the first."""
    family: ClassVar[str | None] = None
    """The name that deviation files use for this backend, if not the one it was selected by."""
    option_defaults: ClassVar[Mapping[str, str]] = {}
    """The options that `--spmd-option NAME=VALUE` may set."""
    secret_options: ClassVar[tuple[str, ...]] = ()
    """Those of them whose values reach no report, certificate, page or script."""
    modes_share_workers: ClassVar[bool] = False
    """Whether one worker serves both modes."""
    fatal_errors: ClassVar[tuple[str, ...]] = ()
    """A worker is replaced after an exception that has one of these texts."""
    patches: tuple[str, ...] = ()
    """The names of any fixes that are applied on top of the stock backend."""
    precision: str = "float64"
    """The widest float type that the device computes in. Tolerances follow it."""
    without: tuple[str, ...] = ()
    """The features that the backend does not claim."""
    lacks: Mapping[str, str] = {}
    """Features that the device is known to lack, with reasons. A user may still claim them."""
    spans_hosts: bool = False
    """Whether `start` joins the devices of all `setup.hosts`."""
    setup: Setup
    _isolated: bool | str = False
    """That of the last program that it ran."""

    def __init__(self, device_type: str, options: Mapping[str, str]) -> None:
        self.device_type = device_type
        self.options = {**self.option_defaults, **options}

    def preload(self) -> None:
        """Imports what each worker would otherwise import for itself."""

    def processes(self, devices: int | None) -> int:
        """How many processes make one worker. Each of them runs every program."""
        return 1

    def script_source(self) -> Mapping[str, str]:
        """How a script spells this backend's calls. Without them, failures get no script."""
        return {}

    def rank_processes(self, devices: int) -> int:
        """The same for a worker that is started for collectives."""
        return self.processes(devices)

    def start(self, setup: Setup) -> Devices:
        """Starts the runtime in a new process."""
        raise NotImplementedError(f"{type(self).__name__} has no start method")

    def reset(self) -> None:
        """Drops work that a case left unfinished. If this raises, the worker is replaced."""

    def folder(self, name: str = "checkpoint") -> Path:
        """A path that all processes share, and that is deleted after the case."""
        hosts = self.setup.hosts
        if hosts.count == 1:
            return self.setup.folder / "case" / name
        if hosts.shared_folder is None:
            raise Unsupported("checkpoints need a folder that all hosts see: --spmd-shared-dir")
        return hosts.shared_folder / name

    def mesh(self, case: MeshCase) -> Any:
        """The backend's own mesh, for a user's function that parallelizes a model."""
        raise Unsupported("`parallelize` cannot run: mesh is not implemented")

    def mixing(self) -> AbstractContextManager[Any]:
        """Within it, plain tensors that meet sharded ones count as replicated."""
        return nullcontext()

    def to_device(self, host: Tensor) -> Tensor:
        """A copy on the device, not annotated."""
        raise Unsupported("to_device is not implemented")

    def shard(self, tensor: Tensor, mesh: MeshCase, spec: Spec) -> Tensor:
        """Shards a device tensor. In gspmd this also annotates `tensor` itself."""
        raise Unsupported("shard is not implemented")

    def from_local(
        self, tiles: Sequence[Tensor], mesh: MeshCase, placements: Placements, shape: Sequence[int]
    ) -> Tensor:
        """The tensor of which device i holds the host tensor `tiles[i]`."""
        raise Unsupported("from_local is not implemented")

    def constrain(self, tensor: Tensor, mesh: MeshCase, spec: Spec) -> Tensor:
        """gspmd: annotates an intermediate value inside traced code, such as a scan's body."""
        raise Unsupported("constrain is not implemented")

    def clear_sharding(self, tensor: Tensor) -> Tensor:
        """gspmd: removes the annotation in place, and returns the plain tensor."""
        raise Unsupported("clear_sharding is not implemented")

    def sync(self) -> None:
        """Runs all pending work to its end."""

    def read(self, tensor: Tensor) -> Reading:
        """Syncs, then reads each device's shard without gathering."""
        raise Unsupported("read is not implemented")

    def label(self, tensor: Tensor) -> str:
        """gspmd: the HLO sharding string as it stands, without a sync."""
        raise Unsupported("label is not implemented")

    def to_host(self, tensor: Tensor) -> Tensor:
        """The whole value in host memory."""
        raise Unsupported("to_host is not implemented")

    def placements(self, tensor: Tensor) -> Placements:
        raise Unsupported("placements is not implemented")

    def redistribute(self, tensor: Tensor, mesh: MeshCase, placements: Placements) -> Tensor:
        raise Unsupported("redistribute is not implemented")

    def full_tensor(self, tensor: Tensor) -> Tensor:
        raise Unsupported("full_tensor is not implemented")

    def to_local(self, tensor: Tensor) -> Tensor:
        """gspmd: the whole value as an ordinary device tensor."""
        raise Unsupported("to_local is not implemented")

    def to_local_by_rank(self, tensor: Tensor, partial_gradient: bool) -> dict[int, Tensor]:
        """dtensor: the local tensor of each rank in this process.

        With `partial_gradient`, `grad_placements` has `Partial` for each `Replicate`.
        """
        raise Unsupported("to_local_by_rank is not implemented")

    def clear_caches(self) -> None:
        """Forgets how earlier operators were sharded. Only some tests ask for this."""

    def fell_back(self) -> bool:
        """Whether the host ran an operator in place of the devices, since this was last asked."""
        return False

    def compile(
        self, function: Callable[..., Any], compiler: str, whole: bool = True
    ) -> Callable[..., Any]:
        """`compiler` is "default" for the backend's usual one, or a backend of `torch.compile`.

        Unless it is to be compiled `whole`, parts of the function may run eagerly.
        """
        raise Unsupported("compile is not implemented")

    def distribute(
        self, style: str, subject: Any, mesh: MeshCase, options: Mapping[str, Any]
    ) -> Any:
        """Hands a model, function, batch or tensor to one of the backend's parallel interfaces.

        What comes back computes the same as `subject`. docs/backends.md lists the styles.
        """
        raise Unsupported("distribute is not implemented")

    def on_every_rank(self, function: RankFunction) -> dict[int, dict[str, Tensor]]:
        """Calls `function` on this process's ranks, and returns their results on the host."""
        raise Unsupported("on_every_rank is not implemented")

    def scan(self, body: Callable[[Any, Any], Any], init: Any, xs: Any) -> tuple[Any, Any]:
        raise Unsupported("scan is not implemented")

    def scan_layers(self, layers: Sequence[torch.nn.Module], value: Tensor) -> Tensor:
        raise Unsupported("scan_layers is not implemented")

    def snapshot(self, state: State) -> State:
        """gspmd: the sharded CPU state dict."""
        raise Unsupported("snapshot is not implemented")

    def read_snapshot(self, leaf: object) -> Reading | None:
        """The shards in one leaf of a snapshot, or None if that leaf is not a split tensor."""
        raise Unsupported("read_snapshot is not implemented")

    def save(self, state: State, folder: Path) -> None:
        """Writes a live state dict or a snapshot with `torch.distributed.checkpoint`."""
        raise Unsupported("save is not implemented")

    def load(self, state: State, folder: Path) -> None:
        raise Unsupported("load is not implemented")

    def save_async(self, state: State, folder: Path) -> Callable[[State], None]:
        """Starts a save. Returns a function that waits for it, then loads it into a state dict."""
        raise Unsupported("save_async is not implemented")
