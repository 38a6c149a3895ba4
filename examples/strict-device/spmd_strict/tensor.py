"""Tensors on the device. Each wraps the CPU tensor that stands for the chip's memory."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from spmd_strict import runtime

MISSING_DTYPES = (torch.int16, torch.float64)

aten = torch.ops.aten
# These take tensors of the host beside the device's own.
_CROSSING = (aten.copy_, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_kernels = torch.library.Library("aten", "IMPL")


class StrictTensor(torch.Tensor):
    memory: torch.Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, memory: torch.Tensor) -> "StrictTensor":
        runtime.start()
        if memory.dtype in MISSING_DTYPES:
            raise TypeError(f"the strict device has no {memory.dtype}")
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            memory.shape,
            memory.stride(),
            memory.storage_offset(),
            dtype=memory.dtype,
            device=torch.device(runtime.DEVICE, 0),
        )
        tensor.memory = memory
        return tensor

    def __repr__(self) -> str:
        return f"StrictTensor({self.memory})"

    def tolist(self) -> Any:
        return self.memory.tolist()

    def __deepcopy__(self, memo: dict[int, Any]) -> "StrictTensor":
        return self.detach().clone().requires_grad_(self.requires_grad)

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, types: Any, arguments: Sequence[Any] = (), options: Any = None
    ) -> Any:
        options = options or {}
        tensors = [t for t in tree_leaves((arguments, options)) if isinstance(t, torch.Tensor)]
        if any(type(t) not in (cls, torch.Tensor, torch.nn.Parameter) for t in tensors):
            return NotImplemented  # A DTensor, say, has to take itself apart first.
        if operator.namespace != "aten":  # Collectives find the process group by the device.
            keys = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1)
            return operator.redispatch(keys, *arguments, **options)
        from_host = any(t.dim() and not isinstance(t, cls) for t in tensors)
        if from_host and operator.overloadpacket not in _CROSSING:
            raise RuntimeError(f"{operator} got tensors of both the host and the strict device")
        inner_arguments, inner_options = memory_of((arguments, options))
        target = options.get("device")
        if target is not None:
            inner_options["device"] = torch.device("cpu")
        result = operator(*inner_arguments, **inner_options)
        if (target is not None and target.type == "cpu") or (
            operator is aten.copy_.default and not isinstance(arguments[0], cls)
        ):
            return result
        result = tree_map_only(torch.Tensor, cls, result)
        return return_and_correct_aliasing(operator, arguments, options, result)


def memory_of(nested: Any) -> Any:
    return tree_map_only(StrictTensor, lambda tensor: tensor.memory, nested)


def register_kernels() -> None:
    """Every new tensor begins with one of these."""

    def empty(size: Sequence[int], dtype: Any = None, memory_format: Any = None, **_: Any) -> Any:
        order = memory_format or torch.contiguous_format
        return StrictTensor(torch.empty(size, dtype=dtype, memory_format=order))

    def empty_strided(
        size: Sequence[int], stride: Sequence[int], dtype: Any = None, **_: Any
    ) -> Any:
        return StrictTensor(torch.empty_strided(size, stride, dtype=dtype))

    _kernels.impl("empty.memory_format", empty, "PrivateUse1")
    _kernels.impl("empty_strided", empty_strided, "PrivateUse1")
