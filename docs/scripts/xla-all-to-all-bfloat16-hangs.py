# torch_xla 2.7.0, 8 CPU devices: `all_to_all_single` of bfloat16 between 8 CPU devices never
# finishes for some sizes.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='8')
import faulthandler
import torch
import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier
from torch.testing import assert_close
from torch.testing._internal.distributed.multi_threaded_pg import _install_threaded_pg
from torch.utils._pytree import tree_leaves
from torch_xla import _XLAC
from torch_xla.distributed import xla_backend

def main(rank):
    _XLAC._xla_set_default_device(f"xla:{rank}")
    xla_backend.dist.init_process_group("xla", store=store, rank=rank, world_size=8)
    faulthandler.dump_traceback_later(20, exit=True)
    t2 = torch.tensor([[1.0, -2.0, 3.0, -4.0, 46.0, -47.0, 48.0, -49.0, 91.0, -92.0, 93.0, -94.0,
        136.0, -137.0, 138.0, -139.0, 181.0, -182.0, 183.0, -184.0, 226.0, -227.0, 228.0, -229.0,
        20.0, -21.0, 22.0, -23.0, 65.0, -66.0, 67.0, -68.0], [-38.0, 39.0, -40.0, 41.0, -83.0,
        84.0, -85.0, 86.0, -128.0, 129.0, -130.0, 131.0, -173.0, 174.0, -175.0, 176.0, -218.0,
        219.0, -220.0, 221.0, -12.0, 13.0, -14.0, 15.0, -57.0, 58.0, -59.0, 60.0, -102.0, 103.0,
        -104.0, 105.0], [75.0, -76.0, 77.0, -78.0, 120.0, -121.0, 122.0, -123.0, 165.0, -166.0,
        167.0, -168.0, 210.0, -211.0, 212.0, -213.0, 4.0, -5.0, 6.0, -7.0, 49.0, -50.0, 51.0,
        -52.0, 94.0, -95.0, 96.0, -97.0, 139.0, -140.0, 141.0, -142.0], [-112.0, 113.0, -114.0,
        115.0, -157.0, 158.0, -159.0, 160.0, -202.0, 203.0, -204.0, 205.0, -247.0, 248.0, -249.0,
        250.0, -41.0, 42.0, -43.0, 44.0, -86.0, 87.0, -88.0, 89.0, -131.0, 132.0, -133.0, 134.0,
        -176.0, 177.0, -178.0, 179.0], [149.0, -150.0, 151.0, -152.0, 194.0, -195.0, 196.0, -197.0,
        239.0, -240.0, 241.0, -242.0, 33.0, -34.0, 35.0, -36.0, 78.0, -79.0, 80.0, -81.0, 123.0,
        -124.0, 125.0, -126.0, 168.0, -169.0, 170.0, -171.0, 213.0, -214.0, 215.0, -216.0],
        [-186.0, 187.0, -188.0, 189.0, -231.0, 232.0, -233.0, 234.0, -25.0, 26.0, -27.0, 28.0,
        -70.0, 71.0, -72.0, 73.0, -115.0, 116.0, -117.0, 118.0, -160.0, 161.0, -162.0, 163.0,
        -205.0, 206.0, -207.0, 208.0, -250.0, 251.0, -1.0, 2.0], [223.0, -224.0, 225.0, -226.0,
        17.0, -18.0, 19.0, -20.0, 62.0, -63.0, 64.0, -65.0, 107.0, -108.0, 109.0, -110.0, 152.0,
        -153.0, 154.0, -155.0, 197.0, -198.0, 199.0, -200.0, 242.0, -243.0, 244.0, -245.0, 36.0,
        -37.0, 38.0, -39.0], [-9.0, 10.0, -11.0, 12.0, -54.0, 55.0, -56.0, 57.0, -99.0, 100.0,
        -101.0, 102.0, -144.0, 145.0, -146.0, 147.0, -189.0, 190.0, -191.0, 192.0, -234.0, 235.0,
        -236.0, 237.0, -28.0, 29.0, -30.0, 31.0, -73.0, 74.0, -75.0, 76.0]][rank],
        dtype=torch.bfloat16)
    parts = t2.to('xla')
    t3 = torch.tensor([99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0,
        99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0, 99.0,
        99.0, 99.0, 99.0, 99.0, 99.0], dtype=torch.bfloat16)
    output = t3.to('xla')
    dist.all_to_all_single(output, parts)
    assert_close(output.cpu()[0], torch.tensor([1.0, 46.0, 91.0, 136.0, 181.0, 226.0, 20.0,
        65.0][rank], dtype=torch.bfloat16), rtol=0, atol=0)

# The rest is for CPU devices only: they join a collective only if they run one executable.
def together(collective, *args, **kwargs):
    xm.unlazy([t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)])
    outputs = tree_leaves(result := collective(*args, **kwargs))
    if barrier.wait() == 0:
        _XLAC._xla_warm_up_cache(outputs, [])
    barrier.wait()
    graph = _XLAC._get_graph_hash(outputs), _XLAC._get_tensors_xla_device_data_node(outputs)[1]
    list(map(_XLAC._replace_xla_tensor, outputs, _XLAC._run_cached_graph(*graph)))
    _XLAC._set_all_reduce_token(str(torch_xla.device()), None)
    return result

for name in ("all_gather", "all_reduce", "all_to_all", "reduce_scatter"):
    setattr(xm, name, partial(together, getattr(xm, name)))
os.environ["XLA_THREAD_POOL_SIZE"] = "1024"
_XLAC._set_xla_handle_special_scalars(False)
xm.set_replication(torch_xla.device(), xm.get_xla_supported_devices())
_install_threaded_pg()
torch._C._distributed_c10d._set_thread_isolation_mode(True)
store, barrier = dist.HashStore(), Barrier(8, timeout=30)
list(ThreadPoolExecutor(8).map(main, range(8)))
