"""All that hosts say to each other. It is MessagePack of names and plain data, never a pickle."""

from msgspec import Struct

from spmd_conformance.reports.schema import Environment


class _Message(Struct, tag=True):
    pass


class Hello(_Message):
    """An agent's first words. They must stay readable, so that another release can be refused."""

    index: int
    count: int
    name: str
    suite: str


class Exit(_Message):
    code: int
    reason: str


class Trouble(_Message):
    """The answer to a request that the agent cannot carry out. It stops the run."""

    reason: str


class Examine(_Message):
    device_type: str | None


class Examined(_Message):
    sections: dict[str, dict[str, str]]
    faults: list[tuple[str, str]]


class Load(_Message):
    """The values of secret options are hidden: each host takes them from its own command line."""

    backend: str
    device_type: str
    options: dict[str, str]
    without: tuple[str, ...]
    claims_lacking: bool


class Loaded(_Message):
    environment: Environment


class Start(_Message):
    worker: int
    devices: int | None
    mode: str
    first_address: str
    port: int
    shared_folder: str | None


class Run(_Message):
    worker: int
    job: bytes
    timeout: float


class Abandon(_Message):
    """The case has failed on another host, so this one's processes may wait for ever."""


class Answer(_Message):
    """What one host's processes made of `Start` or `Run`."""

    replies: bytes
    alive: bool


class Lost(_Message):
    """In place of an `Answer`: one of the processes died, or did not answer."""

    summary: str
    output: str
    timed_out: bool


class End(_Message):
    worker: int


class Ended(_Message):
    pass


Request = Examine | Load | Start | Run | End
Message = Request | Hello | Exit | Trouble | Examined | Loaded | Abandon | Answer | Lost | Ended
