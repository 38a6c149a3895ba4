# torch 2.16.0, 4 CPU devices: With a split tolerance, `pinv` returns placements that do not
# describe its shards.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[-0.185206], [-0.211001], [-0.197787], [-0.187273], [-0.081329], [-0.068489],
        [-0.192158], [-0.164652], [-0.0420205], [-0.200385], [-0.156504], [-0.163044],
        [-0.0393828], [-0.135794], [-0.068529], [-0.18797], [-0.0865331], [-0.146601], [-0.124263],
        [-0.150416], [-0.0696618], [-0.156969], [-0.0318175], [-0.129353], [-0.0341262],
        [-0.00142056], [-0.0207817], [-0.188826], [-0.162611], [-0.204522], [-0.190055],
        [-0.0112859], [-0.0335101], [-0.0884703], [-0.0369921], [-0.178794], [-0.0257462],
        [-0.0540369], [-0.00357806], [-0.0456117], [-0.192309], [-0.191917], [-0.181056],
        [-0.186996], [-0.199348], [-0.0785007], [-0.15195], [-0.199532], [-0.140429], [-0.211007]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]], preserve_rank_order=True)
    x_0 = distribute_tensor(t, mesh, [Shard(0), Replicate()])
    t2 = torch.tensor([[-0.184131], [-0.196618], [-0.0788105], [-0.179422], [-0.135177],
        [-0.09229], [-0.0528982], [-0.0532127], [-0.0279494], [-0.202641], [-0.207443],
        [-0.107446], [-0.0510824], [-0.214957], [-0.198781], [-0.130258], [-0.0640012],
        [-0.232676], [-0.170828], [-0.0292025], [-0.237288], [-0.213316], [-0.0770526],
        [-0.189404], [-0.0523551], [-0.102245], [-0.224195], [-0.126255], [-0.0354985],
        [-0.0807213], [-0.088334], [-0.0978538], [-0.132849], [-0.233377], [-0.127737],
        [-0.0463837], [-0.12746], [-0.179381], [-0.181388], [-0.0104346], [-0.0995495],
        [-0.0311426], [-0.0695118], [-0.164929], [-0.0351454], [-0.166316], [-0.224156],
        [-0.129198], [-0.0404369], [-0.0778051]])
    x_1 = distribute_tensor(t2, mesh, [Replicate(), Shard(0)])
    result_0 = torch.linalg.pinv(x_0, x_1)
    assert result_0.full_tensor().shape == (50, 1, 1, 50)
    assert_close(result_0.full_tensor()[0, 0, 0, 0], torch.tensor(-0.18520594), rtol=0.0001,
        atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
