# torch_xla 2.7.0, 4 CPU devices: `scatter` is not implemented.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.distributed as dist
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
    t2 = torch.tensor([[[49.0, -50.0], [51.0, -52.0]], [[-86.0, 87.0], [-88.0, 89.0]], [[123.0,
        -124.0], [125.0, -126.0]], [[-160.0, 161.0], [-162.0, 163.0]]][rank], dtype=torch.bfloat16)
    t3 = torch.tensor([[[197.0, -198.0], [199.0, -200.0]], [[-234.0, 235.0], [-236.0, 237.0]],
        [[20.0, -21.0], [22.0, -23.0]], [[-57.0, 58.0], [-59.0, 60.0]]][rank], dtype=torch.bfloat16)
    t4 = torch.tensor([[[94.0, -95.0], [96.0, -97.0]], [[-131.0, 132.0], [-133.0, 134.0]], [[168.0,
        -169.0], [170.0, -171.0]], [[-205.0, 206.0], [-207.0, 208.0]]][rank], dtype=torch.bfloat16)
    t5 = torch.tensor([[[242.0, -243.0], [244.0, -245.0]], [[-28.0, 29.0], [-30.0, 31.0]], [[65.0,
        -66.0], [67.0, -68.0]], [[-102.0, 103.0], [-104.0, 105.0]]][rank], dtype=torch.bfloat16)
    parts_0 = t2.to('xla')
    parts_1 = t3.to('xla')
    parts_2 = t4.to('xla')
    parts_3 = t5.to('xla')
    output = torch.tensor([[99.0, 99.0], [99.0, 99.0]], dtype=torch.bfloat16).to('xla')
    if rank == 0:
        dist.scatter(output, [parts_0, parts_1, parts_2, parts_3], src=0)
        assert_close(output.cpu(), torch.tensor([[49.0, -50.0], [51.0, -52.0]],
            dtype=torch.bfloat16), rtol=0, atol=0)
    if rank in (1, 2, 3):
        dist.scatter(output, None, src=0)
        assert_close(output.cpu(), torch.tensor({1: [[197.0, -198.0], [199.0, -200.0]], 2: [[94.0,
            -95.0], [96.0, -97.0]], 3: [[242.0, -243.0], [244.0, -245.0]]}[rank],
            dtype=torch.bfloat16), rtol=0, atol=0)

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
