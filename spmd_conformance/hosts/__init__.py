"""Finds the hosts of a run and links them. Importing this does not import torch.

The same command runs on each host. The first host carries it out, and each of the others is an
agent that does what the first asks.
"""
