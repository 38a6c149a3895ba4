"""The features that a device or a process group is known to lack, each with the reason.

A run leaves them out of its claim by default. All of this was read in the vendors' sources.
"""

OF_DEVICE = {
    "TPU": {"float64": "a TPU stores it as two float32s, with 49 bits and float32's range"},
    "NEURON": {"float64": "Neuron narrows it to float32"},
}

OF_PROCESS_GROUP = {
    "nccl": {
        "int16": "NCCL has no such type",
        "reduce-bitwise": "NCCL has no such reductions",
    },
    "tpu_dist": {
        "point-to-point": "TorchTPU's process group has no send and recv",
        "unequal-groups": "the size of a TorchTPU group must divide the world's",
        "uneven-messages": "TorchTPU gathers only tensors of one shape",
    },
}
