"""`torch.compile`, such that a function which was not compiled cannot pass for one that was."""

from collections.abc import Callable
from typing import Any

import torch


def with_dynamo(function: Callable[..., Any], compiler: str) -> Callable[..., Any]:
    """`compiler` is a backend of `torch.compile`."""
    # Past its limit of recompilations, Dynamo would run the function eagerly without a word.
    torch.compiler.reset()
    graphs = []

    def counting(graph: Any, inputs: Any) -> Any:
        graphs.append(graph)
        return torch._dynamo.lookup_backend(compiler)(graph, inputs)

    compiled = torch.compile(function, backend=counting, fullgraph=True, dynamic=False)

    def call(*arguments: Any, **options: Any) -> Any:
        result = compiled(*arguments, **options)
        if not graphs:
            raise RuntimeError("torch.compile ran the function without compiling it")
        return result

    return call
