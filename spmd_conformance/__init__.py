"""Tells whether a PyTorch SPMD backend shards tensors correctly."""

__version__ = "0.2.0"
