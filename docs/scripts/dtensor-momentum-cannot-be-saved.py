# torch 2.16.0, 4 CPU devices: SGD's momentum of a replicated weight can stay a pending sum, and
# then the optimizer's state cannot be saved.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

class Network(torch.nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, batch):
        return torch.tanh(batch @ self.first) @ self.second

def training_step(model, optimizer, batch):
    optimizer.zero_grad()
    output = model(batch)
    loss = (output * output).sum() / output.numel()
    loss.backward()
    optimizer.step()
    return loss.detach()

folder = tempfile.mkdtemp()
def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[-0.95, 0.05, -0.45, 0.55]])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    before_0 = torch.nn.Parameter(distribute_tensor(t, mesh, [Shard(1)]))
    t2 = torch.tensor([[0.02525, -0.22475], [-0.72475, 0.27525], [-0.47475, -0.97475], [0.52525,
        0.77525]])
    before_1 = torch.nn.Parameter(distribute_tensor(t2, mesh, [Replicate()]))
    t3 = torch.tensor([[0.051, 0.551, -0.449, -0.949]])
    after_0 = torch.nn.Parameter(distribute_tensor(t3, mesh, [Shard(1)]))
    t4 = torch.tensor([[0.27575, -0.47425], [-0.97425, 0.52575], [0.02575, 0.77575], [-0.22425,
        -0.72425]])
    after_1 = torch.nn.Parameter(distribute_tensor(t4, mesh, [Replicate()]))
    t5 = torch.tensor([[-0.93333334], [0.4], [-0.26666668]])
    batch = distribute_tensor(t5, mesh, [Replicate()])
    network = Network(before_0, before_1)
    sgd = torch.optim.SGD([before_0, before_1], lr=0.1, momentum=0.5, foreach=False)
    training_step(network, sgd, batch)
    state = network.state_dict()
    state2 = sgd.state_dict()
    dcp.save({'model': state, 'optimizer': state2}, checkpoint_id=folder + '/checkpoint')
    network2 = Network(after_0, after_1)
    sgd2 = torch.optim.SGD([after_0, after_1], lr=0.1, momentum=0.5, foreach=False)
    training_step(network2, sgd2, batch)
    state3 = network2.state_dict()
    state4 = sgd2.state_dict()
    dcp.load({'model': state3, 'optimizer': state4}, checkpoint_id=folder + '/checkpoint')
    network2.load_state_dict(state3)
    sgd2.load_state_dict(state4)
    training_step(network2, sgd2, batch)
    assert_close(after_0.full_tensor()[0, 0], torch.tensor(-0.9394735), rtol=0.0001, atol=0.0001)
    assert_close(after_1.full_tensor()[0, 0], torch.tensor(0.054347686), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
