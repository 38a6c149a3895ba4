"""What torch_xla needs on real devices, and never on emulated ones."""

import functools
import os
from typing import Any

from spmd_conformance import hardware
from spmd_conformance.backends.protocol import Setup
from spmd_conformance.errors import InputError

# torch_xla gives each process its own value of these, but only where they are unset.
# With the last, it takes the process for one of torchrun's and leaves its set-up to that.
_PER_PROCESS = (
    "CLOUD_TPU_TASK_ID",
    "PJRT_LOCAL_PROCESS_COUNT",
    "PJRT_LOCAL_PROCESS_RANK",
    "TPU_PROCESS_ADDRESSES",
    "TPU_PROCESS_PORT",
    "TORCHELASTIC_RUN_ID",
)


class Chips:
    """One run's hold on the devices. It is made before torch_xla is imported."""

    def __init__(self, device_type: str) -> None:
        self._device_type = device_type
        self._chip_count = 0
        hardware.claim(device_type)
        if device_type == "TPU" and os.environ.get("TPU_SKIP_MDS_QUERY"):
            # torch_xla falls back on it. Where the metadata server is asked, that knows better.
            os.environ.setdefault("TPU_WORKER_ID", os.environ.get("CLOUD_TPU_TASK_ID", "0"))
        for name in _PER_PROCESS:
            os.environ.pop(name, None)
        if device_type == "TPU":
            import requests  # type: ignore[import-untyped]

            # torch_xla asks the metadata server with no time limit, first as it is imported.
            requests.get = functools.partial(requests.get, timeout=hardware.METADATA_SECONDS)
        flags = os.environ.get("NEURON_CC_FLAGS", "")
        if device_type == "NEURON" and "--auto-cast" not in flags:
            # Some versions of its compiler multiply float32 in bfloat16 unless told not to.
            os.environ["NEURON_CC_FLAGS"] = f"{flags} --auto-cast=none".strip()

    def configure(self, xla: Any) -> None:
        """Starts nothing, so that workers can still be forked."""
        if self._device_type == "TPU":
            hardware.check_no_host_missing(_slice_settings(xla._internal.tpu))
        # By default a TPU multiplies float32 in bfloat16. `torch_xla.backends` is not in 2.7.
        xla._XLAC._xla_set_mat_mul_precision("highest")

    def processes(self, xla: Any, devices: int) -> int:
        """As many as `torch_xla.launch` would start. A chip can have several devices."""
        if self._device_type == "NEURON":
            return devices  # Asking would set variables that must not reach a worker in SPMD mode.
        if plugin := self._plugin(xla):
            self._chip_count = self._chip_count or plugin.physical_chip_count()
            return self._chip_count
        return xla._internal.tpu.num_local_processes() if self._device_type == "TPU" else 1

    def take(self, xla: Any, setup: Setup) -> None:
        """Called in each process of a worker, before its runtime starts."""
        if plugin := self._plugin(xla):
            try:
                plugin.library_path()  # The runtime would report this from C++, or by aborting.
            except (OSError, ImportError) as error:
                raise InputError(
                    f"the {self._device_type} plugin's library is missing: {error}. "
                    "See `spmd-conformance doctor`"
                ) from None
        if self._device_type == "NEURON" and setup.mode == "ranks":
            os.environ["NEURONCORE_NUM_DEVICES"] = str((setup.devices or 1) // setup.hosts.count)
            xla._internal.neuron.num_local_processes()  # It tells the runtime of the others.

    def check_hosts(self, xla: Any, hosts: int) -> None:
        """For a runtime in SPMD mode, of any vendor."""
        here = xla.runtime.addressable_runtime_device_count()
        if (total := xla.runtime.global_runtime_device_count()) != here * hosts:
            raise InputError(
                f"the runtime has {total} devices, of which {here} are on this host, but the run "
                f"has {hosts} host{'s' * (hosts != 1)}: start it on each of the runtime's hosts"
            )

    def _plugin(self, xla: Any) -> Any:
        plugins = xla.experimental.plugins
        try:
            return plugins.default() if plugins.using_dynamic_plugins() else None
        except KeyError:
            known = ", ".join(sorted(plugins._plugin_registry))
            raise InputError(
                f"torch_xla has no plugin for {self._device_type} (it has {known})"
            ) from None


def _slice_settings(tpu: Any) -> dict[str, str]:
    """On a TPU VM only the metadata server knows these. torch_xla's launch asks it the same."""
    described = {key: str(value or "") for key, value in tpu.get_tpu_env().items()}
    return {
        "TPU_WORKER_HOSTNAMES": ",".join(tpu.get_worker_ips()),
        "TPU_ACCELERATOR_TYPE": described.get("ACCELERATOR_TYPE", ""),
        "TPU_HOST_BOUNDS": described.get("HOST_BOUNDS", ""),
        "MEGASCALE_NUM_SLICES": described.get("MEGASCALE_NUM_SLICES", ""),
    }
