"""What torch_xla offers above single tensors: compilation, local code and parallel modules."""

from collections.abc import Callable, Mapping
from typing import Any

from spmd_conformance.backends import xla_styles
from spmd_conformance.backends.compiling import with_dynamo
from spmd_conformance.backends.protocol import Backend
from spmd_conformance.backends.styles import Styles
from spmd_conformance.cases.types import MeshCase

_STYLES = Styles(xla_styles)


class XlaPrograms(Backend):
    def fell_back(self) -> bool:
        from torch_xla.debug import metrics

        operators = metrics.executed_fallback_ops()
        metrics.clear_counters()
        return bool(operators)

    def compile(
        self, function: Callable[..., Any], compiler: str, whole: bool = True
    ) -> Callable[..., Any]:
        if compiler != "eager-mode":
            return with_dynamo(function, "openxla" if compiler == "default" else compiler, whole)
        from torch_xla.experimental import eager_mode_context

        return eager_mode_context(True)(function)

    def distribute(
        self, style: str, subject: Any, mesh: MeshCase, options: Mapping[str, Any]
    ) -> Any:
        return _STYLES.apply(style, subject, self.mesh(mesh), options)


def script_source() -> dict[str, str]:
    return {
        "compile default": "torch.compile($function, backend='openxla', fullgraph=True)",
        "compile eager-mode": "torch_xla.experimental.eager_mode_context(True)($function)",
        **_STYLES.script_source(),
    }
