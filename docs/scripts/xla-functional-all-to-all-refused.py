# torch_xla 2.7.0, 4 CPU devices: The functional `all_to_all_single` takes equal parts for arbitrary
# split sizes, and raises.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch_xla
import torch_xla.core.xla_model as xm
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from threading import Barrier
from torch.testing import assert_close
from torch.testing._internal.distributed.multi_threaded_pg import _install_threaded_pg
from torch.utils._pytree import tree_leaves
from torch_xla import _XLAC
from torch_xla.distributed import xla_backend

def main(rank):
    _XLAC._xla_set_default_device(f"xla:{rank}")
    xla_backend.dist.init_process_group("xla", store=store, rank=rank, world_size=4)
    t2 = torch.tensor([[[591, -499], [593, -501], [595, -503], [597, -505], [599, -507], [601,
        -509], [603, -511], [605, -513], [607, -515], [609, -517], [611, -519], [613, -521]],
        [[-535, 629], [-537, 631], [-539, 633], [-541, 635], [-543, 637], [-545, 639], [-547, 641],
        [-549, 643], [-551, 645], [-553, 647], [-555, 649], [-557, 651]], [[665, -573], [667,
        -575], [669, -577], [671, -579], [673, -581], [675, -583], [677, -585], [679, -587], [681,
        -589], [683, -591], [685, -593], [687, -595]], [[-609, 703], [-611, 705], [-613, 707],
        [-615, 709], [-617, 711], [-619, 713], [-621, 715], [-623, 717], [-625, 719], [-627, 721],
        [-629, 723], [-631, 725]]][rank])
    tensor = t2.to('xla')
    options = {'xla_pg_options': {'mesh': [[0, 1, 2, 3]]}}
    groups = [dist.new_group(ranks, pg_options=options) for ranks in [[0, 1, 2, 3]]]
    group = groups[0]
    output = together(lambda: funcol.all_to_all_single(tensor, None, None, group).clone()).clone()
    assert_close(output.cpu()[0, 0], torch.tensor([591, 597, 603, 609][rank]))
    assert_close(tensor.cpu()[0, 0], torch.tensor([591, -535, 665, -609][rank]))

# The rest is for CPU devices only: they join a collective only if they run one executable.
def together(collective, *args, **kwargs):
    xm.unlazy([t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)])
    outputs = tree_leaves(result := collective(*args, **kwargs))
    barrier.wait()
    if dist.get_rank() == 0:
        _XLAC._xla_warm_up_cache(outputs, [])
    barrier.wait()
    graph = _XLAC._get_graph_hash(outputs), _XLAC._get_tensors_xla_device_data_node(outputs)[1]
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
store, barrier = dist.HashStore(), Barrier(4, timeout=30)
for done in as_completed([ThreadPoolExecutor(1).submit(main, rank) for rank in range(4)]):
    done.result()
