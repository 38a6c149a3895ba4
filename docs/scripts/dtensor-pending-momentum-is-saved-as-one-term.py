# torch 2.9.0, 4 CPU devices: Under sequence parallelism a layer norm's momentum is a pending sum.
# `dcp.save` stores one rank's term, and training resumes from that.
import copy
import os
import tempfile
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.nn as nn
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard
from torch.testing import assert_close

class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x):
        parts = (part(x) for part in (self.query, self.key, self.value))
        heads = [part.unflatten(-1, (-1, 2)).transpose(1, 2) for part in parts]
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))

class LanguageModel(nn.Module):
    def __init__(self, words, width, dtype, quirks, affine):
        super().__init__()
        self.quirks, self.embedding = quirks, nn.Embedding(words, width)
        self.norm, self.attention = nn.LayerNorm(width, 0.1, affine), Attention(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.head = nn.Linear(width, words, bias=False)
        if "unused" in quirks:
            self.spare = nn.Linear(width, width)
        for at, weight in enumerate(self.parameters()):
            n = torch.arange(weight.numel()).view_as(weight)
            weight.data = ((n * n * 7 + n * at + at) % 31 - 15).to(dtype) / 32
        self.attention.key.requires_grad_("frozen" not in quirks)
        self.tie_weights()

    def tie_weights(self):
        if "tied" in self.quirks:
            self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.embedding(tokens)
        x = x + self.attention(self.norm(x))
        return self.head(x + self.recomputed(self.mlp, x))

    def recomputed(self, layer, x):
        """A backend puts its activation checkpointing in the place of this."""
        return layer(x)

def sequence_parallel(model, mesh, split_logits):
    from torch.distributed.tensor import Replicate, Shard, parallel
    columns, rows, along = (parallel.ColwiseParallel, parallel.RowwiseParallel, Shard(1))
    split = ('attention.query', 'attention.key', 'attention.value')
    plan = {name: columns() for name in (*split, *['spare'] * hasattr(model, 'spare'))}
    plan['embedding'] = rows(input_layouts=Replicate(), output_layouts=along)
    plan['norm'], plan['mlp.0'] = (parallel.SequenceParallel(), columns(input_layouts=along))
    plan['attention'] = parallel.PrepareModuleInput(input_layouts=along,
        desired_input_layouts=Replicate())
    plan['attention.out'], plan['mlp.2'] = (rows(output_layouts=along), rows(output_layouts=along))
    logits = Shard(2) if split_logits else Replicate()
    plan['head'] = columns(input_layouts=along, output_layouts=logits,
        use_local_output=not split_logits)
    return parallel.parallelize_module(model, mesh['model'], plan)

def new_optimizer(model, quirks):
    options = {"weight_decay": 0.1, "foreach": "foreach" in quirks}
    if "adamw" in quirks:  # A large eps keeps rounding in near-zero gradients from becoming steps.
        return torch.optim.AdamW(model.parameters(), 0.1, eps=0.1, **options)
    return torch.optim.SGD(model.parameters(), 0.25, momentum=0.5, **options)

def batch(tokens, mesh, over_all):
    parts = (mesh.size(), mesh.get_rank()) if over_all else (mesh.size(0), mesh.get_local_rank(0))
    return tokens.chunk(parts[0])[parts[1]].to(mesh.device_type)

def backward_pass(model, tokens, targets):
    F.cross_entropy(model(tokens).flatten(0, 1), targets.flatten()).backward()

def update(model, optimizer, quirks):
    if "clipped" in quirks:
        foreach = None if "foreach" in quirks else False  # None asks for it where torch has it.
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.125, foreach=foreach)
    optimizer.step()
    optimizer.zero_grad()

def resumed(model, mesh, optimizer, full, folder):
    import copy
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint import state_dict as api
    options = api.StateDictOptions(full_state_dict=full)
    state = api.get_state_dict(model, optimizer, options=options)
    saved = copy.deepcopy(state)
    if not full:
        dcp.save({'model': state[0], 'optimizer': state[1]}, checkpoint_id=folder)
    moments = [tensor for held in optimizer.state.values() for tensor in held.values()]
    for tensor in (*model.parameters(), *moments):
        tensor.detach().zero_()
    if not full:
        saved = api.get_state_dict(model, optimizer)
        dcp.load({'model': saved[0], 'optimizer': saved[1]}, checkpoint_id=folder)
    api.set_state_dict(model, optimizer, model_state_dict=saved[0], optim_state_dict=saved[1],
        options=options)
    return model

def weights_of(model):
    return list(model.parameters())

def gathered(tensors, mesh):
    return [(t.full_tensor() if hasattr(t, 'placements') else t).detach().cpu() for t in tensors]

folder = tempfile.mkdtemp()
def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    unit = torch.tensor(1.0)
    languagemodel = LanguageModel(8, 8, torch.float32, ('sharded-state',), True)
    mesh = DeviceMesh('cpu', [[0, 1, 2, 3]], mesh_dim_names=('data', 'model'))
    model = sequence_parallel(languagemodel, mesh, split_logits=False)
    sgd = new_optimizer(model, ('sharded-state',))
    t = batch(torch.tensor([[7, 2, 5, 4], [3, 6, 1, 0]]), mesh, over_all=False)
    t2 = torch.tensor([[6, 1, 0, 7], [2, 5, 4, 3]])
    backward_pass(model, t, batch(t2, mesh, over_all=False))
    update(model, sgd, ('sharded-state',))
    model2 = resumed(model, mesh, optimizer=sgd, full=False, folder=folder + '/checkpoint')
    t3 = batch(torch.tensor([[3, 6, 1, 0], [7, 2, 5, 4]]), mesh, over_all=False)
    t4 = torch.tensor([[2, 5, 4, 3], [6, 1, 0, 7]])
    backward_pass(model2, t3, batch(t4, mesh, over_all=False))
    update(model2, sgd, ('sharded-state',))
    t5 = gathered(weights_of(model2), mesh)
    t6 = gathered([unit], mesh)
    weight_0 = t5[0].type_as(t6[0])
    weight_1 = t5[1].type_as(t6[0])
    weight_2 = t5[2].type_as(t6[0])
    weight_3 = t5[3].type_as(t6[0])
    weight_4 = t5[4].type_as(t6[0])
    weight_5 = t5[5].type_as(t6[0])
    weight_6 = t5[6].type_as(t6[0])
    weight_7 = t5[7].type_as(t6[0])
    weight_8 = t5[8].type_as(t6[0])
    weight_9 = t5[9].type_as(t6[0])
    weight_10 = t5[10].type_as(t6[0])
    weight_11 = t5[11].type_as(t6[0])
    weight_12 = t5[12].type_as(t6[0])
    weight_13 = t5[13].type_as(t6[0])
    weight_14 = t5[14].type_as(t6[0])
    weight_15 = t5[15].type_as(t6[0])
    assert_close(weight_1.cpu()[6].item(), -0.113554252, rtol=0, atol=7.6e-06)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
