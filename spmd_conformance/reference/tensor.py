"""A tensor whose value lives in one buffer per device.

Autograd works above `__torch_dispatch__`, so it sees an ordinary tensor. Below it there are four
rules: views share their base's buffers; elementwise operations on operands of one layout run on
each device; `copy_` may move a layout; anything else is gathered, computed whole and split again.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing

from spmd_conformance.reference.buffers import Buffers, replicated
from spmd_conformance.reference.mesh import Index, Mesh, PartitionSpec, Sharding
from spmd_conformance.spec.profiles import GSPMD

aten = torch.ops.aten


class Shard(NamedTuple):
    device: int
    indices: Index
    replica_id: int
    data: torch.Tensor
    """A copy of the device's tile, padded with zeros in the gspmd profile."""


class ShardedTensor(torch.Tensor):
    buffers: Buffers

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, buffers: Buffers, view: torch.Tensor | None = None) -> "ShardedTensor":
        """`view` gives the geometry of a view into the gathered buffers."""
        tensor: Any = torch.Tensor._make_wrapper_subclass(
            cls,
            buffers.shape if view is None else view.shape,
            strides=None if view is None else view.stride(),
            storage_offset=None if view is None else view.storage_offset(),
            dtype=buffers.on_device[0].dtype,
        )
        tensor.buffers = buffers
        return tensor

    @property
    def is_whole(self) -> bool:
        """False for a view that slices or rearranges its base."""
        return self.shape == self.buffers.shape and self.is_contiguous()

    @property
    def sharding(self) -> Sharding:
        own = self.buffers.sharding
        return own if self.is_whole else replicated(own, self.shape)

    def full_tensor(self) -> torch.Tensor:
        """The whole value as a new plain tensor, outside autograd."""
        return self._view_of(self.buffers.gather())

    def cpu(self) -> torch.Tensor:  # type: ignore[override]
        """The whole value as a new plain tensor. Its gradient goes back in this layout."""
        return _Redistribute.apply(self, None)

    def tolist(self) -> Any:
        return self.full_tensor().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self.cpu().numpy(force=force)

    def shards(self) -> list[Shard]:
        """What each device holds, by device id."""
        sharding = self.sharding
        buffers = self.buffers if self.is_whole else Buffers.scatter(self.full_tensor(), sharding)
        padded = sharding.padded_shape(self.shape) if sharding.mesh.profile == GSPMD else None
        shards = [
            Shard(d, sharding.index(d, self.shape), replica, _pad(buffers.on_device[d], padded))
            for holders in sharding.holders.values()
            for replica, d in enumerate(holders)
        ]
        return sorted(shards, key=lambda shard: shard.device)

    def annotate_(self, sharding: Sharding, annotated: bool = True) -> "ShardedTensor":
        """Changes the layout in place. A view that is not whole stops sharing its base's memory."""
        if self.is_whole:
            self.buffers.lay_out(sharding, annotated)
        else:
            self.data = ShardedTensor(Buffers.scatter(self.full_tensor(), sharding, annotated))
        return self

    def _view_of(self, base: torch.Tensor) -> torch.Tensor:
        return base.as_strided(self.shape, self.stride(), self.storage_offset())

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, source: Any) -> None:
        torch._C.TensorBase.data.__set__(self, source)  # type: ignore[attr-defined]
        self.buffers = source.buffers

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        if isinstance(self, torch.nn.Parameter):
            twin._is_param = True  # type: ignore[attr-defined]
        return twin

    def __repr__(self) -> str:  # type: ignore[override]
        value = repr(self.full_tensor()).replace("\n", "\n" + " " * len("Sharded"))
        flag = ", requires_grad=True" * self.requires_grad
        return f"ShardedT{value[1:-1]}, sharding={self.sharding.hlo()}{flag})"

    def __format__(self, spec: str) -> str:
        return format(self.full_tensor(), spec) if self.dim() == 0 else super().__format__(spec)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op is aten.detach.default:
            return ShardedTensor(args[0].buffers, args[0])
        if kwargs.get("device") == torch.device("meta"):  # Autograd asks so for a result's shape.
            return op(args[0].full_tensor(), *args[1:], **kwargs)
        if op.is_view:
            base = args[0]
            geometry = base._view_of(torch.empty(base.buffers.shape, dtype=base.dtype))
            views = op(geometry, *args[1:], **kwargs)
            if any(v.dtype != base.dtype or v.is_conj() or v.is_neg() for v in _tensors(views)):
                raise NotImplementedError(f"{op} reinterprets memory: call it on .cpu() instead")
            return _mapped(lambda view: ShardedTensor(base.buffers, view), views)
        if torch.Tag.inplace_view in op.tags:
            return return_and_correct_aliasing(op, tuple(args), kwargs, args[0])
        operands = _tensors([*args, *kwargs.values()])
        if _runs_on_each_device(op, operands):
            return _on_each_device(op, args, kwargs)
        result = _gathered(op, args, kwargs, operands)
        if op is aten.copy_.default:
            _take_layout(*args[:2])
        return result


def shard(tensor: torch.Tensor, mesh: Mesh, spec: PartitionSpec) -> ShardedTensor:
    """Splits a host tensor over a mesh. The result is a new leaf."""
    result = ShardedTensor(Buffers.scatter(whole_value(tensor), mesh.sharding(spec)))
    result.requires_grad_(tensor.requires_grad)
    return result


def from_local(
    tiles: Sequence[torch.Tensor], sharding: Sharding, shape: Sequence[int]
) -> ShardedTensor:
    """The tensor of which device i holds a copy of `tiles[i]`."""
    return ShardedTensor(Buffers(torch.Size(shape), sharding, [tile.clone() for tile in tiles]))


def redistribute(tensor: ShardedTensor, sharding: Sharding) -> ShardedTensor:
    """A copy in another layout. Its gradient goes back in the layout of `tensor`."""
    return _Redistribute.apply(tensor, sharding)


class _Redistribute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, sharding: Sharding | None) -> torch.Tensor:
        ctx.sharding = tensor.sharding.reduced if isinstance(tensor, ShardedTensor) else None
        whole = whole_value(tensor)
        return ShardedTensor(Buffers.scatter(whole, sharding)) if sharding else whole.clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _Redistribute.apply(gradient, ctx.sharding), None


def whole_value(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.full_tensor() if isinstance(tensor, ShardedTensor) else tensor


def _pad(tile: torch.Tensor, shape: tuple[int, ...] | None) -> torch.Tensor:
    if shape is None or tile.shape == shape:
        return tile.clone()
    padded = tile.new_zeros(shape)
    padded[tuple(map(slice, tile.shape))] = tile
    return padded


def _runs_on_each_device(op: Any, operands: list[torch.Tensor]) -> bool:
    if torch.Tag.pointwise not in op.tags and op is not aten._to_copy.default:
        return False
    layouts = {
        (t.shape, t.sharding.mesh, t.sharding.axes, t.sharding.strided)
        if isinstance(t, ShardedTensor)
        and t.is_whole
        and (op is aten.clone.default or not t.sharding.pending)
        else None
        for t in operands
    }
    gives_one_tensor = [str(result.type) for result in op._schema.returns] == ["Tensor"]
    return len(layouts) == 1 and None not in layouts and gives_one_tensor


def _on_each_device(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> ShardedTensor:
    def on(device: int, value: Any) -> Any:
        return value.buffers.on_device[device] if isinstance(value, ShardedTensor) else value

    like = next(a for a in args if isinstance(a, ShardedTensor)).buffers
    tiles = [
        op(*[on(device, a) for a in args], **{name: on(device, a) for name, a in kwargs.items()})
        for device in range(len(like.on_device))
    ]
    if op._schema.is_mutable:
        return kwargs.get("out", args[0])
    return ShardedTensor(Buffers(like.shape, like.sharding, tiles, like.annotated))


def _gathered(
    op: Any, args: Sequence[Any], kwargs: dict[str, Any], operands: list[torch.Tensor]
) -> Any:
    sharded = [operand for operand in operands if isinstance(operand, ShardedTensor)]
    bases = {id(t.buffers): t.buffers.gather() for t in sharded}
    views = {id(t): t._view_of(bases[id(t.buffers)]) for t in sharded}
    plain_args, plain_values = _mapped(lambda t: views.get(id(t), t), (args, [*kwargs.values()]))
    result = op(*plain_args, **dict(zip(kwargs, plain_values, strict=True)))

    written = {}
    for position, argument in enumerate(op._schema.arguments):
        # Batch norm updates its running statistics without declaring it.
        if argument.name.startswith("running_") or getattr(argument.alias_info, "is_write", False):
            given = args[position] if position < len(args) else kwargs.get(argument.name)
            for target in _tensors(given):
                if isinstance(target, ShardedTensor):
                    target.buffers.store(bases[id(target.buffers)])
                written[id(views.get(id(target), target))] = target

    def split_again(whole: torch.Tensor) -> torch.Tensor:
        if id(whole) in written:
            return written[id(whole)]
        # A result is laid out like its first split operand of the same shape.
        for operand in sharded:
            if operand.shape == whole.shape and operand.sharding.split:
                return ShardedTensor(Buffers.scatter(whole, operand.sharding.reduced))
        everywhere = replicated(sharded[0].sharding, whole.shape)
        return ShardedTensor(Buffers.scatter(whole, everywhere, annotated=False))

    return _mapped(split_again, result)


# Operators nest tensors in lists and tuples only, for which these are far faster than pytrees.
def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for member in value for tensor in _tensors(member)]
    return [value] if isinstance(value, torch.Tensor) else []


def _mapped(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)([_mapped(change, member) for member in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def _take_layout(destination: torch.Tensor, source: torch.Tensor) -> None:
    """In the gspmd profile, the destination of `copy_` takes an annotated source's layout."""
    if (
        isinstance(destination, ShardedTensor)
        and isinstance(source, ShardedTensor)
        and destination.sharding.mesh.profile == GSPMD
        and destination.is_whole
        and source.is_whole
        and source.buffers.annotated
        and source.shape == destination.shape
    ):
        destination.annotate_(source.sharding)
