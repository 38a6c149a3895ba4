"""A small language model of stock modules, and a training step as people write it."""

import torch
import torch.nn.functional as F
from torch import nn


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


class Dropping(nn.Module):
    def forward(self, x):
        return self.recomputed(nn.Dropout(), x)

    def recomputed(self, layer, x):
        return layer(x)


def new_optimizer(model, quirks):
    options = {"weight_decay": 0.1, "foreach": "foreach" in quirks}
    if "adamw" in quirks:  # A large eps keeps rounding in near-zero gradients from becoming steps.
        return torch.optim.AdamW(model.parameters(), 0.1, eps=0.1, **options)
    return torch.optim.SGD(model.parameters(), 0.25, momentum=0.5, **options)


def backward_pass(model, tokens, targets):
    F.cross_entropy(model(tokens).flatten(0, 1), targets.flatten()).backward()


def update(model, optimizer, quirks):
    if "clipped" in quirks:
        foreach = None if "foreach" in quirks else False  # None asks for it where torch has it.
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.125, foreach=foreach)
    optimizer.step()
    optimizer.zero_grad()


def weights_of(model):
    return list(model.parameters())
