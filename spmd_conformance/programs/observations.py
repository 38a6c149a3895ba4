"""Reads the outputs of a body, as plain data."""

from typing import Any, NamedTuple

import torch

from spmd_conformance.backends.protocol import Backend, Unsupported
from spmd_conformance.backends.readings import Reading, unsplit_reading
from spmd_conformance.backends.shards import whole
from spmd_conformance.programs.demands import Demand


class Observed(NamedTuple):
    reading: Reading
    demand: Demand
    gathered: Reading | None = None
    """If a reduction is pending: what the backend itself makes of it."""


class Label(NamedTuple):
    text: str
    shape: tuple[int, ...]


def observe(spmd: Backend, output: Any, demand: Demand) -> Any:
    if output is None:
        return None
    match demand.output:
        case "tensor":
            reading = spmd.read(output)
            # What is no reading at all is the adapter's mistake, for the comparison to find.
            pending = getattr(reading, "reductions", ())
            gathered = unsplit_reading(spmd.to_host(output)) if pending else None
            return Observed(reading, demand, gathered)
        case "host tensor":
            return _on_host(output, demand)
        case "label":
            return Label(spmd.label(output), tuple(output.shape))
        case "snapshot":
            if shards := spmd.read_snapshot(output):
                as_it_is = demand.layout or spmd.setup.hosts.count > 1  # It has only this host's.
                return Observed(shards, demand) if as_it_is else put_together(shards, demand)
            plain = type(output) in (torch.Tensor, torch.nn.Parameter)
            return _on_host(output, demand) if plain else f"a {type(output).__name__}"
        case "result":
            return output()
        case "attempt":
            return _raises(output)


def put_together(snapshot: Reading, demand: Demand) -> Observed | str:
    """For a leaf of a snapshot that the compiler was free to split or not."""
    values = whole(snapshot), whole(snapshot._replace(shards=snapshot.shards[::-1]))
    if values[0].tobytes() != values[1].tobytes():
        return "replicas that differ"
    return _on_host(torch.from_numpy(values[0]).to(getattr(torch, snapshot.dtype)), demand)


def _on_host(tensor: torch.Tensor, demand: Demand) -> Observed:
    if tensor.device.type != "cpu":
        raise TypeError(f"expected a host tensor, but it is on {tensor.device}")
    return Observed(unsplit_reading(tensor), demand)


def _raises(attempt: Any) -> bool:
    try:
        attempt()
    except (Unsupported, KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # torch's CheckpointException is no Exception.
        return True
    return False
