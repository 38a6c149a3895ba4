"""torch_xla's calls, as a script spells them."""

from spmd_conformance.backends import xla_programs

_IMPORTS = """\
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch.distributed.checkpoint as dcp
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.spmd as xs
import torch_xla.experimental.distributed_checkpoint as xc
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from threading import Barrier
from torch.distributed.tensor import Replicate, Shard
from torch.testing._internal.distributed.multi_threaded_pg import _install_threaded_pg
from torch.utils._pytree import tree_leaves
from torch_xla import _XLAC
from torch_xla.distributed import xla_backend
from torch_xla.experimental.scan import scan
from torch_xla.experimental.scan_layers import scan_layers"""

_RANKS_ON_HARDWARE = """\
def main(rank, store):
    xla_backend.dist.init_process_group("xla", f"file://{store}/s", rank=rank, world_size=$devices)
    $body

torch_xla.launch(main, (tempfile.mkdtemp(),), start_method="fork")"""

# As `xla_threads` does, step by step. No public call lets CPU devices run a collective.
# The earliest error is the one raised: the other ranks only find the barrier broken.
# Each rank has a pool of its own, or it could get the thread of one that has already failed.
_RANKS_ON_CPU = """\
def main(rank):
    _XLAC._xla_set_default_device(f"xla:{rank}")
    xla_backend.dist.init_process_group("xla", store=store, rank=rank, world_size=$devices)
    $body

# The rest is for CPU devices only: they join a collective only if they run one executable.
def together(collective, *args, **kwargs):
    xm.unlazy([t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)])
    outputs = tree_leaves(result := collective(*args, **kwargs))
    graph = _XLAC._get_graph_hash(outputs), _XLAC._get_tensors_xla_device_data_node(outputs)[1]
    hashes[dist.get_rank()] = graph[0]
    barrier.wait()
    if len(set(hashes.values())) > 1:
        return result
    if dist.get_rank() == 0:
        _XLAC._xla_warm_up_cache(outputs, [])
    barrier.wait()
    list(map(_XLAC._replace_xla_tensor, outputs, _XLAC._run_cached_graph(*graph)))
    _XLAC._set_all_reduce_token(str(torch_xla.device()), None)
    return result

for name in ("all_gather", "all_reduce", "all_to_all", "reduce_scatter"):
    setattr(xm, name, partial(together, getattr(xm, name)))
os.environ.update(XLA_THREAD_POOL_SIZE="1024", PJRT_CPU_ASYNC_CLIENT="0")
_XLAC._set_xla_handle_special_scalars(False)
xm.set_replication(torch_xla.device(), xm.get_xla_supported_devices())
_install_threaded_pg()
torch._C._distributed_c10d._set_thread_isolation_mode(True)
store, hashes, barrier = dist.HashStore(), {}, Barrier($devices, timeout=30)
for done in as_completed([ThreadPoolExecutor(1).submit(main, rank) for rank in range($devices)]):
    done.result()"""

_WHOLE_OF_SNAPSHOT = """\
whole = $tensor
if not torch.is_tensor(whole):
    whole = whole.shards[0].data.new_empty(whole.global_shape)
    for shard in $tensor.shards:
        whole[shard.indices] = shard.unpadded_data
whole"""

_SYNC = "torch_xla.sync(wait=True)"
_WRAPPER = "xs.xla_sharding.wrap_as_sharded_tensor($tensor)"

_CALLS = {
    **xla_programs.script_source(),
    "spmd": "torch_xla.runtime.use_spmd()\n$body",
    "mesh": "xs.Mesh($ids, $shape, $names)",
    "to_device": "$host.to('xla')",
    "shard": "xs.mark_sharding($tensor, $mesh, $spec)",
    "from_local": "rows = torch.cat($tiles)\n"
    "sharding = xs.ShardingSpec($mesh, (0, *[None] * (rows.dim() - 1)), minibatch=True)\n"
    "xm.send_cpu_data_to_device(rows, torch_xla.device(), sharding)[0]",
    "constrain": "xs.mark_sharding_with_gradients($tensor, $mesh, $spec)",
    "clear_sharding": "xs.clear_sharding($tensor)",
    "sync": _SYNC,
    "to_host": "getattr($tensor, 'global_tensor', $tensor).cpu()",
    "plain_to_host": "$tensor.cpu()",
    "full_tensor": "$tensor.full_tensor().cpu()",
    "held": f"{_WRAPPER}.local_shards[$device].unpadded_data",
    "label": f"{_WRAPPER}.sharding_spec",
    "placements": "[getattr(placement, 'dim', None) for placement in $tensor.placements]",
    "redistribute": "$tensor.redistribute($mesh, $placements)",
    "to_local": f"{_WRAPPER}.to_local()",
    "group": "options = {'xla_pg_options': {'mesh': $groups}}\n"
    "groups = [dist.new_group(ranks, pg_options=options) for ranks in $groups]\ngroups[$index]",
    "all_gather": "xm.all_gather($tensor, $dim, $groups, pin_layout=$pin_layout)",
    "scan": "scan($body, $init, $xs)",
    "scan_layers": "scan_layers($layers, $value)",
    "snapshot": f"{_SYNC}\nxc._helpers._sharded_cpu_state_dict($state)",
    "held_in_snapshot": "$tensor.shards[$device].unpadded_data",
    "snapshot_to_host": _WHOLE_OF_SNAPSHOT,
    "save": f"{_SYNC}\nwriter = dcp.FileSystemWriter($folder, per_thread_copy_ahead=0)\n"
    "dcp.save($state, storage_writer=writer, planner=xc.SPMDSavePlanner(), no_dist=True)",
    "load": f"{_SYNC}\n"
    "dcp.load($state, checkpoint_id=$folder, planner=xc.SPMDLoadPlanner(), no_dist=True)",
    "save_async": "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)\n"
    "manager = xc.CheckpointManager($folder, 1, chkpt_on_preemption=False)\n"
    "manager.save_async(0, $state)",
    "restore": f"manager.join()\n{_SYNC}\nmanager.restore(0, $state)",
}


def source(pjrt_device: str, patched: bool) -> dict[str, str]:
    on_cpu = pjrt_device == "CPU"
    variables = f"PJRT_DEVICE={pjrt_device!r}" + ', CPU_NUM_DEVICES="$devices"' * on_cpu
    preamble = f"import os\nos.environ.update({variables})\n{_IMPORTS}"
    if patched:
        preamble += "\nfrom spmd_conformance import patches\npatches.apply()"
    if not on_cpu:
        preamble += "\n_XLAC._xla_set_mat_mul_precision('highest')"
    ranks = _RANKS_ON_CPU if on_cpu else _RANKS_ON_HARDWARE
    functional = "funcol.$name($arguments)"
    if on_cpu:
        functional = f"together(lambda: {functional}.clone())"
    return {"preamble": preamble, "ranks": ranks, "functional": functional, **_CALLS}
