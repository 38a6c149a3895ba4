"""A fix for torch_xla's broadcast, which multiplies the receivers' buffers by 0 and then sums."""

from typing import Any

import torch
import torch_xla
import torch_xla.core.xla_model as xm


def install() -> None:
    stock_broadcast = xm.collective_broadcast

    def collective_broadcast(
        tensors: list[torch.Tensor], root_ordinal: int = 0, *args: Any, **kwargs: Any
    ) -> None:
        receives = torch.tensor([torch_xla.runtime.global_ordinal() != root_ordinal])
        with torch.no_grad():
            for tensor in tensors:
                # As data, the flag leaves every rank with the same graph.
                tensor.masked_fill_(receives.to(tensor.device)[0], 0)
        stock_broadcast(tensors, root_ordinal, *args, **kwargs)

    xm.collective_broadcast = collective_broadcast
