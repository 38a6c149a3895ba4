"""What torch_xla needs on real devices, and never on emulated ones."""

import fcntl
import functools
import os
import tempfile
from typing import Any

from spmd_conformance import hardware
from spmd_conformance.errors import InputError

_METADATA_SECONDS = 10

# torch_xla's launch gives each process its own value of these, but only where they are unset.
# With the last, it takes itself for a process of torchrun's and launches nothing.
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
        hardware.claim(device_type)
        self._turn = tempfile.NamedTemporaryFile()  # noqa: SIM115 (it lasts as long as the run)
        for name in _PER_PROCESS:
            os.environ.pop(name, None)
        if device_type == "TPU":
            import requests  # type: ignore[import-untyped]

            # torch_xla asks the metadata server with no time limit, first as it is imported.
            requests.get = functools.partial(requests.get, timeout=_METADATA_SECONDS)
            os.environ.setdefault("TPU_WORKER_ID", "0")  # What CLOUD_TPU_TASK_ID falls back on.
        flags = os.environ.get("NEURON_CC_FLAGS", "")
        if device_type == "NEURON" and "--auto-cast" not in flags:
            # Some versions of its compiler multiply float32 in bfloat16 unless told not to.
            os.environ["NEURON_CC_FLAGS"] = f"{flags} --auto-cast=none".strip()

    def configure(self, xla: Any) -> None:
        """Starts nothing, so that workers can still be forked."""
        if self._device_type == "TPU":
            hardware.check_single_host(_slice_settings(xla._internal.tpu))
        # By default a TPU multiplies float32 in bfloat16. `torch_xla.backends` is not in 2.7.
        xla._XLAC._xla_set_mat_mul_precision("highest")

    def take(self, xla: Any) -> None:
        """Called in a worker, before its runtime starts."""
        _check_plugin(xla.experimental.plugins, self._device_type)
        # The last worker's ranks inherited this lock, and may still be letting go of their chips.
        fcntl.flock(os.open(self._turn.name, os.O_RDONLY), fcntl.LOCK_EX)

    def check_all_local(self, xla: Any) -> None:
        """For a runtime in SPMD mode, of any vendor."""
        here = xla.runtime.addressable_runtime_device_count()
        if (total := xla.runtime.global_runtime_device_count()) > here:
            raise InputError(
                f"multi-host systems are not supported: the runtime has {total} devices, "
                f"of which {here} are on this host"
            )


def _slice_settings(tpu: Any) -> dict[str, str]:
    """On a TPU VM only the metadata server knows these. torch_xla's launch asks it the same."""
    described = {key: str(value or "") for key, value in tpu.get_tpu_env().items()}
    return {
        "TPU_WORKER_HOSTNAMES": ",".join(tpu.get_worker_ips()),
        "TPU_ACCELERATOR_TYPE": described.get("ACCELERATOR_TYPE", ""),
        "TPU_HOST_BOUNDS": described.get("HOST_BOUNDS", ""),
        "MEGASCALE_NUM_SLICES": described.get("MEGASCALE_NUM_SLICES", ""),
    }


def _check_plugin(plugins: Any, device_type: str) -> None:
    """The runtime would report these from C++, or by aborting."""
    if not plugins.using_dynamic_plugins():
        return
    try:
        plugin = plugins.default()
    except KeyError:
        known = ", ".join(sorted(plugins._plugin_registry))
        raise InputError(f"torch_xla has no plugin for {device_type} (it has {known})") from None
    try:
        plugin.library_path()
    except (OSError, ImportError) as error:
        raise InputError(
            f"the {device_type} plugin's library is missing: {error}. See `spmd-conformance doctor`"
        ) from None
