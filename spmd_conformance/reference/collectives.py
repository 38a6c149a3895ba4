"""Collectives between ranks, each a thread with tensors of its own.

The methods have the names and arguments of `torch.distributed`. A group is the list of its ranks.
"""

import functools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import torch
from torch.distributed import ReduceOp

T = TypeVar("T")
Group = Sequence[int] | None
Tensors = Sequence[torch.Tensor]
Mailboxes = list[Tensors | None]
"""What each rank has posted, or None once it has returned."""
Letters = dict[tuple[int, int, int], queue.SimpleQueue[torch.Tensor]]
"""What is under way, by sender, receiver and tag."""

_COMBINE: list[tuple[Any, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]]] = [
    (ReduceOp.SUM, torch.add),
    (ReduceOp.PRODUCT, torch.mul),
    (ReduceOp.MIN, torch.minimum),
    (ReduceOp.MAX, torch.maximum),
    (ReduceOp.BAND, torch.bitwise_and),
    (ReduceOp.BOR, torch.bitwise_or),
    (ReduceOp.BXOR, torch.bitwise_xor),
]


class Handle(NamedTuple):
    wait: Callable[[], None] = lambda: None


class Communicator:
    """One rank's end. Every rank makes the same sequence of calls, each with its own group."""

    def __init__(
        self, rank: int, mailboxes: Mailboxes, barrier: threading.Barrier, letters: Letters
    ) -> None:
        self.rank = rank
        self.size = len(mailboxes)
        self._mailboxes = mailboxes
        self._barrier = barrier
        self._letters = letters

    def all_gather(self, outputs: Tensors, tensor: torch.Tensor, group: Group = None) -> None:
        _fill(outputs, self._from_each(tensor, group))

    def all_gather_into_tensor(
        self, output: torch.Tensor, tensor: torch.Tensor, group: Group = None
    ) -> None:
        output.copy_(torch.stack(self._from_each(tensor, group)).reshape(output.shape))

    def gather(
        self, tensor: torch.Tensor, outputs: Tensors | None, dst: int = 0, group: Group = None
    ) -> None:
        received = self._from_each(tensor, group)
        if self.rank == dst:
            _fill(outputs or [], received)

    def scatter(
        self, output: torch.Tensor, parts: Tensors | None, src: int = 0, group: Group = None
    ) -> None:
        members = self._members(group)
        posted = self._exchange(parts or (), group)[members.index(src)]
        output.copy_(posted[members.index(self.rank)])

    def broadcast(self, tensor: torch.Tensor, src: int, group: Group = None) -> None:
        tensor.copy_(self._from_each(tensor, group)[self._members(group).index(src)])

    def all_reduce(self, tensor: torch.Tensor, op: Any = ReduceOp.SUM, group: Group = None) -> None:
        tensor.copy_(_reduce(self._from_each(tensor, group), op))

    def reduce(
        self, tensor: torch.Tensor, dst: int, op: Any = ReduceOp.SUM, group: Group = None
    ) -> None:
        received = self._from_each(tensor, group)
        if self.rank == dst:
            tensor.copy_(_reduce(received, op))

    def reduce_scatter(
        self, output: torch.Tensor, parts: Tensors, op: Any = ReduceOp.SUM, group: Group = None
    ) -> None:
        output.copy_(_reduce(self._own_part_from_each(parts, group), op))

    def reduce_scatter_tensor(
        self, output: torch.Tensor, whole: torch.Tensor, op: Any = ReduceOp.SUM, group: Group = None
    ) -> None:
        self.reduce_scatter(output, whole.chunk(len(self._members(group))), op, group)

    def all_to_all(self, outputs: Tensors, parts: Tensors, group: Group = None) -> None:
        _fill(outputs, self._own_part_from_each(parts, group))

    def all_to_all_single(
        self,
        output: torch.Tensor,
        whole: torch.Tensor,
        output_split_sizes: list[int] | None = None,
        input_split_sizes: list[int] | None = None,
        group: Group = None,
    ) -> None:
        size = len(self._members(group))
        outputs = output.split(output_split_sizes or len(output) // size)
        self.all_to_all(outputs, whole.split(input_split_sizes or len(whole) // size), group)

    def send(self, tensor: torch.Tensor, dst: int, group: Group = None, tag: int = 0) -> None:
        self._letters.setdefault((self.rank, dst, tag), queue.SimpleQueue()).put(tensor.clone())

    def recv(self, tensor: torch.Tensor, src: int, group: Group = None, tag: int = 0) -> None:
        letters = self._letters.setdefault((src, self.rank, tag), queue.SimpleQueue())
        while not self._barrier.broken:
            gone = self._mailboxes[src] is None
            try:
                tensor.copy_(letters.get(timeout=0.01))
                return
            except queue.Empty:
                if gone:
                    raise RuntimeError(f"rank {self.rank} waits, but rank {src} returned") from None
        raise threading.BrokenBarrierError

    def isend(self, *arguments: Any, **options: Any) -> Handle:
        self.send(*arguments, **options)
        return Handle()

    def irecv(self, *arguments: Any, **options: Any) -> Handle:
        """Messages are matched in the order of the waits."""
        return Handle(functools.partial(self.recv, *arguments, **options))

    def _members(self, group: Group) -> list[int]:
        return list(range(self.size) if group is None else group)

    def _from_each(self, tensor: torch.Tensor, group: Group) -> list[torch.Tensor]:
        return [posted[0] for posted in self._exchange([tensor], group)]

    def _own_part_from_each(self, parts: Tensors, group: Group) -> list[torch.Tensor]:
        place = self._members(group).index(self.rank)
        return [posted[place] for posted in self._exchange(parts, group)]

    def _exchange(self, tensors: Tensors, group: Group) -> list[Tensors]:
        self._mailboxes[self.rank] = [tensor.clone() for tensor in tensors]
        self._barrier.wait()
        if None in self._mailboxes:
            gone = self._mailboxes.index(None)
            raise RuntimeError(f"rank {self.rank} waits in a collective, but rank {gone} returned")
        received = [self._mailboxes[member] or () for member in self._members(group)]
        self._barrier.wait()  # Nobody posts again until everyone has read.
        return received


class Distributed:
    """A communicator, with the arguments that many of its calls have in common."""

    def __init__(self, communicator: Communicator) -> None:
        self._end = communicator

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self.call, getattr(self._end, name))

    def call(
        self, method: Callable[..., Any], *arguments: Any, async_op: bool = False, **options: Any
    ) -> Any:
        for role in ("src", "dst"):
            if (place := options.pop(f"group_{role}", None)) is not None:
                options[role] = (options.get("group") or range(self._end.size))[place]
        result = method(*arguments, **options)
        return Handle() if async_op else result


def run_ranks(size: int, function: Callable[[Communicator], T]) -> list[T]:
    """Calls `function` once per rank, and returns the results by rank."""
    mailboxes: Mailboxes = [()] * size
    barrier = threading.Barrier(size)
    letters: Letters = {}

    def run(rank: int) -> T:
        try:
            result = function(Communicator(rank, mailboxes, barrier, letters))
            mailboxes[rank] = None
            barrier.wait()  # Or a rank that makes one call more would wait for ever.
            return result
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, rank) for rank in range(size)]
    # The rank that failed first has the cause; the others only found the barrier broken.
    for future in futures:
        if not isinstance(future.exception(), threading.BrokenBarrierError):
            future.result()
    return [future.result() for future in futures]


def _reduce(tensors: Tensors, op: Any) -> torch.Tensor:
    if op == ReduceOp.AVG:
        return _reduce(tensors, ReduceOp.SUM) / len(tensors)
    for known, combine in _COMBINE:
        if op == known:
            return functools.reduce(combine, tensors)
    raise ValueError(f"the reference has no reduction {op}")


def _fill(outputs: Tensors, received: Tensors) -> None:
    for output, tensor in zip(outputs, received, strict=True):
        output.copy_(tensor)
