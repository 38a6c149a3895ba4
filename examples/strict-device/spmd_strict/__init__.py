"""The torch device "strict". It computes on the CPU, but keeps to the rules of real chips."""


def register() -> None:
    import torch.distributed as dist
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    from spmd_strict import runtime

    _setup_privateuseone_for_python_backend(runtime.DEVICE, backend_module=runtime)

    from spmd_strict import group, tensor

    tensor.register_kernels()
    dist.Backend.register_backend(group.NAME, group.StrictGroup, devices=runtime.DEVICE)
