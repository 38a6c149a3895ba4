"""DTensor's calls, as a script spells them."""

from spmd_conformance.backends import dtensor_programs

_PREAMBLE = """\
import contextlib
import os
import tempfile
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard, \
distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard"""

_FRAME = """\
def main(rank, store):
    {set_device}
    dist.init_process_group({group!r}, f"file://{{store}}/store", rank=rank, world_size=$devices)
    $body
    dist.barrier()

{loopback}
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], $devices, start_method="fork")"""

_TAKE_DEVICE = """\
os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="$devices")
    os.environ.update(LOCAL_WORLD_SIZE="$devices", MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    with contextlib.suppress(ValueError):  # A process may be bound to its device already.
        torch.get_device_module({device!r}).set_device(rank)
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False"""


def source(device: str, process_group: str) -> dict[str, str]:
    on_cpu = device == "cpu"
    frame = _FRAME.format(
        group=process_group,
        set_device="" if on_cpu else _TAKE_DEVICE.format(device=device),
        loopback='os.environ["GLOO_SOCKET_IFNAME"] = "lo"' * on_cpu,
    ).replace("\n    \n", "\n")
    moved = "" if on_cpu else f".to({device!r})"
    return {
        **dtensor_programs.script_source(device),
        "preamble": _PREAMBLE,
        "spmd": frame,
        "ranks": frame,
        "mesh": f"DeviceMesh({device!r}, $grid)",
        "to_device": f"$host{moved}",
        "shard": "distribute_tensor($tensor, $mesh, $placements)",
        "from_local": f"DTensor.from_local($tiles[rank]{moved}, $mesh, $placements, shape=$shape, "
        "stride=torch.empty($shape).stride())",
        "sync": "",
        "to_host": "$tensor.full_tensor()" + ".cpu()" * (not on_cpu),
        "full_tensor": "$tensor.full_tensor()" + ".cpu()" * (not on_cpu),
        "held": "$tensor.to_local()" + ".cpu()" * (not on_cpu),
        "placements": "[getattr(placement, 'dim', None) for placement in $tensor.placements]",
        "redistribute": "$tensor.redistribute($mesh, $placements)",
        "to_local_by_rank": "$tensor.to_local(grad_placements=$grad_placements)",
        "group": "dist.new_subgroups_by_enumeration($groups)[0]",
        "functional": "funcol.$name($arguments)",
        "save": "dcp.save($state, checkpoint_id=$folder)",
        "load": "dcp.load($state, checkpoint_id=$folder)",
        "save_async": "dcp.async_save($state, storage_writer=dcp.FileSystemWriter($folder), "
        "process_group=dist.new_group(backend='gloo'))",
        "restore": "$saving.result()\ndcp.load($state, checkpoint_id=$folder)",
    }
