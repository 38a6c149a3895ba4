"""The requirements. An id, once released, keeps its meaning."""

from typing import Literal, NamedTuple

from spmd_conformance.spec.profiles import DTENSOR, GSPMD, PROFILES, Profile

Level = Literal["MUST", "SHOULD"]
Standing = Literal["documented", "proposal", "private", "experimental"]

_AREA_OF_PREFIX = {
    "LAYOUT": "layout",
    "LOCAL": "to_local",
    "COPY": "copy",
    "COLL": "collectives",
    "SCAN": "scan",
    "CKPT": "checkpoint",
    "PROG": "programs",
    "OP": "propagation",
    "TRAIN": "training",
}
AREAS = tuple(_AREA_OF_PREFIX.values())

_ABOUT_FEATURE = {
    "to_local": [f"LOCAL-{number}" for number in range(1, 7)],
    "scan": [f"SCAN-{number}" for number in range(1, 6)],
    "snapshot": ["CKPT-1", "CKPT-2", "CKPT-3", "CKPT-5", "CKPT-11"],
    "strided": ["LAYOUT-15"],
    "unequal-groups": ["COLL-11"],
    "point-to-point": ["COLL-15"],
    "uneven-messages": ["COLL-16", "COLL-17"],
    "reduce-avg": ["COLL-19"],
    "reduce-bitwise": ["COLL-20"],
    "functional-collectives": ["COLL-21", "COLL-22"],
    "local-code": ["LOCAL-10", "LOCAL-11", "LOCAL-12"],
    "more-operators": ["OP-5"],
    "sub-meshes": ["LOCAL-13"],
    "fsdp": ["TRAIN-1", "TRAIN-3", "TRAIN-4", "TRAIN-5", "TRAIN-6", "TRAIN-7"],
    "tensor-parallel": ["TRAIN-2", "TRAIN-3", "TRAIN-4"],
}

SPLIT_OFF = {"LAYOUT-7": "LAYOUT-17", "CKPT-3": "CKPT-11"}
"""A stored deviation that lists the first was written when it included the second."""

OF_STEP = {
    "annotate": ("LAYOUT-9",),
    "clear": ("LAYOUT-10",),
    "reshard": ("LAYOUT-10", "LAYOUT-12"),
    "clone": ("COPY-1", "COPY-7"),
    "copy": ("COPY-2", "COPY-3", "COPY-7"),
    "to_local": ("LOCAL-1",),
    "backward": ("LOCAL-7",),
    "scan": ("SCAN-1",),
    "save_and_load": ("CKPT-4",),
    **dict.fromkeys(("transpose", "slice", "unsqueeze"), ("OP-1",)),
    **dict.fromkeys(("add_", "negate_", "subtract", "double"), ("OP-1",)),
}
"""The requirements about the operation in each step of a generated program."""


class Basis(NamedTuple):
    """How much a profile is held to a requirement, and on whose word."""

    level: Level
    source: str
    standing: Standing = "documented"


class Requirement(NamedTuple):
    id: str
    text: str
    bases: dict[Profile, Basis]

    @property
    def profiles(self) -> tuple[Profile, ...]:
        return tuple(self.bases)

    @property
    def needs(self) -> frozenset[str]:
        """The features that it is about, beyond those that show in its cases."""
        return frozenset(name for name, ids in _ABOUT_FEATURE.items() if self.id in ids)

    @property
    def area(self) -> str:
        return _AREA_OF_PREFIX[self.id.partition("-")[0]]


def _requirement(
    name: str,
    level: Level,
    text: str,
    source: str,
    profiles: tuple[Profile, ...] = PROFILES,
    *,
    standing: Standing = "documented",
    dtensor: Basis | None = None,
) -> Requirement:
    """`dtensor` is for a requirement that has another basis in that profile."""
    bases = dict.fromkeys(profiles, Basis(level, source, standing))
    return Requirement(name, text, bases | ({DTENSOR: dtensor} if dtensor else {}))


_XLA = "https://github.com/pytorch/xla"
_XLA_SOURCE = f"{_XLA}/blob/v2.9.0"
_TORCH = "https://github.com/pytorch/pytorch/blob/v2.9.0"
_TORCH_SOURCE = f"{_TORCH}/torch"
_SPMD_GUIDE = f"{_XLA_SOURCE}/docs/source/perf/spmd_basic.md"
_SPMD_ADVANCED = f"{_XLA_SOURCE}/docs/source/perf/spmd_advanced.md"
_CKPT_GUIDE = f"{_XLA_SOURCE}/docs/source/perf/spmd_distributed_checkpoint.md"
_SHARDING = f"{_XLA_SOURCE}/torch_xla/distributed/spmd/xla_sharding.py"
_SHARDING_TESTS = f"{_XLA_SOURCE}/test/spmd/test_xla_sharding.py"
_SHARDED_TENSOR = f"{_XLA_SOURCE}/torch_xla/distributed/spmd/xla_sharded_tensor.py"
_XLA_MODEL = f"{_XLA_SOURCE}/torch_xla/core/xla_model.py"
_SCAN = f"{_XLA_SOURCE}/torch_xla/experimental/scan.py"
_SCAN_LAYERS = f"{_XLA_SOURCE}/torch_xla/experimental/scan_layers.py"
_PLANNERS = f"{_XLA_SOURCE}/torch_xla/experimental/distributed_checkpoint/planners.py"
_MANAGER = f"{_XLA_SOURCE}/torch_xla/experimental/distributed_checkpoint/manager.py"
_TO_LOCAL = f"{_XLA}/pull/9505"
_REDISTRIBUTE = f"{_XLA}/pull/9529"
_COPY_COMMIT = f"{_XLA}/pull/4390"
_DEEPCOPY = f"{_XLA}/pull/4144"
_SCALAR_GATHER = f"{_XLA}/pull/5797"
_SCAN_SHARDING = f"{_XLA}/pull/8456"
_SCAN_GRADIENTS = f"{_XLA}/pull/8879"
_SNAPSHOT = f"{_XLA}/pull/5288"
_DTENSOR_GUIDE = f"{_TORCH}/docs/source/distributed.tensor.md"
_C10D_GUIDE = f"{_TORCH}/docs/source/distributed.md"
_DCP_GUIDE = f"{_TORCH}/docs/source/distributed.checkpoint.md"
_DTENSOR = f"{_TORCH_SOURCE}/distributed/tensor/_api.py"
_PLACEMENTS = f"{_TORCH_SOURCE}/distributed/tensor/placement_types.py"
_C10D = f"{_TORCH_SOURCE}/distributed/distributed_c10d.py"
_TENSOR = f"{_TORCH_SOURCE}/_tensor.py"
_REDUCE_OP = f"{_TORCH_SOURCE}/csrc/distributed/c10d/init.cpp"
_FUNCTIONAL = f"{_TORCH_SOURCE}/distributed/_functional_collectives.py"
_TENSOR_DOCS = f"{_TORCH_SOURCE}/_tensor_docs.py"
_MODULE = f"{_TORCH_SOURCE}/nn/modules/module.py"
_DCP_SAVER = f"{_TORCH_SOURCE}/distributed/checkpoint/state_dict_saver.py"
_DCP_FILES = f"{_TORCH_SOURCE}/distributed/checkpoint/filesystem.py"
_DCP_PLANNER = f"{_TORCH_SOURCE}/distributed/checkpoint/default_planner.py"

_LOCAL_MAP = f"{_TORCH_SOURCE}/distributed/tensor/experimental/_func_map.py"
_DEVICE_MESH = f"{_TORCH_SOURCE}/distributed/device_mesh.py"
_FSDP = f"{_TORCH}/docs/source/distributed.fsdp.fully_shard.md"
_TENSOR_PARALLEL = f"{_TORCH}/docs/source/distributed.tensor.parallel.md"
_STATE_DICT = f"{_TORCH_SOURCE}/distributed/checkpoint/state_dict.py"
_XLA_FSDP = f"{_XLA_SOURCE}/torch_xla/experimental/spmd_fully_sharded_data_parallel.py"

_G: tuple[Profile, ...] = (GSPMD,)
_D: tuple[Profile, ...] = (DTENSOR,)
_R = _requirement

# fmt: off
_ALL = (
    _R("LAYOUT-1", "MUST", "Each device holds, bit for bit, the tile that the mesh and the "
       "partition spec assign to it, and reports that tile's indices.",
       _SPMD_GUIDE, dtensor=Basis("MUST", _PLACEMENTS)),
    _R("LAYOUT-2", "MUST", "A tuple of axes splits one dimension over all of them, the first "
       "axis outermost.", _SHARDING_TESTS, dtensor=Basis("MUST", _PLACEMENTS, "private")),
    _R("LAYOUT-3", "MUST", "Unused mesh axes replicate, and the holders of a tile have replica "
       "ids 0 to r-1.", _SHARDED_TENSOR, dtensor=Basis("MUST", _DTENSOR)),
    _R("LAYOUT-4", "MUST", "A dimension that does not divide evenly gives the profile's short "
       "or empty tiles at the end.",
       _SPMD_GUIDE, dtensor=Basis("MUST", _PLACEMENTS, "experimental")),
    _R("LAYOUT-5", "MUST", "A 0-dimensional tensor is replicated.",
       _SHARDING, dtensor=Basis("MUST", _DTENSOR)),
    _R("LAYOUT-6", "MUST", "Moving a sharded tensor to the host gives the whole value, bit for "
       "bit, and leaves the tensor as it was.", _SPMD_ADVANCED, dtensor=Basis("MUST", _DTENSOR)),
    _R("LAYOUT-7", "MUST", "An invalid mesh is refused with an exception.", _SHARDING, _G),
    _R("LAYOUT-8", "MUST", "An invalid partition spec is refused with an exception.",
       _SHARDING, _G),
    _R("LAYOUT-9", "MUST", "The result of a pending computation takes the sharding that it is "
       "annotated with.", _SPMD_ADVANCED, _G),
    _R("LAYOUT-10", "MUST", "Clearing a sharding keeps the values, and the tensor can then be "
       "sharded in another way.", _SHARDING, _G),
    _R("LAYOUT-11", "MUST", "`placements` names, for each mesh axis, the dimension that it "
       "splits.", _SHARDED_TENSOR, standing="experimental", dtensor=Basis("MUST", _DTENSOR)),
    _R("LAYOUT-12", "MUST", "`redistribute` gives the same values in the placements asked for, "
       "and its source keeps its values.",
       _REDISTRIBUTE, standing="experimental", dtensor=Basis("MUST", _DTENSOR)),
    _R("LAYOUT-13", "SHOULD", "`full_tensor` gives the whole value.",
       _SPMD_ADVANCED, standing="experimental", dtensor=Basis("MUST", _DTENSOR)),
    _R("LAYOUT-14", "MUST", "A `Partial` tensor has the value of the reduction of its ranks' "
       "tensors, also when it is cloned, redistributed or gathered.", _PLACEMENTS, _D),
    _R("LAYOUT-15", "MUST", "A tensor that is split evenly in strides keeps its order when it "
       "is cloned, redistributed or gathered.", _PLACEMENTS, _D, standing="private"),
    _R("LAYOUT-16", "SHOULD", "`redistribute` leaves the layout of its source as it was.",
       _REDISTRIBUTE, standing="experimental", dtensor=Basis("MUST", _DTENSOR)),
    _R("LAYOUT-17", "SHOULD", "A mesh with a negative device id is refused with an exception.",
       _SHARDING, _G),

    _R("LOCAL-1", "MUST", "`to_local` returns an ordinary tensor on the same device, with the "
       "whole value.", _TO_LOCAL, _G, standing="proposal"),
    _R("LOCAL-2", "MUST", "The result of `to_local` has its own storage.",
       _TO_LOCAL, _G, standing="proposal"),
    _R("LOCAL-3", "MUST", "`to_local` keeps `requires_grad`, and records nothing under "
       "`no_grad`.", _TO_LOCAL, _G, standing="proposal"),
    _R("LOCAL-4", "MUST", "An existing gradient appears on the result of `to_local` as an "
       "independent copy, and no gradient stays None.", _TO_LOCAL, _G, standing="proposal"),
    _R("LOCAL-5", "MUST", "A backward pass through `to_local` reaches the sharded tensor with "
       "the right values.", _TO_LOCAL, _G, standing="proposal"),
    _R("LOCAL-6", "SHOULD", "A gradient that arrives through `to_local` has the layout of its "
       "tensor, if that is split evenly.", _TO_LOCAL, _G, standing="proposal"),
    _R("LOCAL-7", "MUST", "A backward pass through a sharded tensor gives the gradients of the "
       "unsharded computation.", _SPMD_GUIDE, dtensor=Basis("MUST", _DTENSOR_GUIDE)),
    _R("LOCAL-8", "MUST", "`to_local` returns this rank's shard, and shares its storage.",
       _DTENSOR, _D),
    _R("LOCAL-9", "MUST", "A gradient through `to_local` keeps the tensor's placements, or "
       "is the sum over replicas if `grad_placements` says `Partial`.", _DTENSOR, _D),
    _R("LOCAL-10", "MUST", "`from_local` of what `to_local` gave is the same tensor, and passes "
       "its gradient on.", _DTENSOR, _D),
    _R("LOCAL-11", "MUST", "A function that `local_map` or manual sharding applies to each "
       "device's parts gives the result of the unsharded function.",
       _SHARDING, dtensor=Basis("MUST", _LOCAL_MAP, "experimental")),
    _R("LOCAL-12", "MUST", "An annotation inside a function changes neither its values nor its "
       "gradients.", _SHARDING, _G),
    _R("LOCAL-13", "MUST", "A tensor on one axis of a mesh, on a flattened mesh, or on the mesh "
       "that was flattened keeps its values and gradients when it is redistributed.",
       _DEVICE_MESH, _D, standing="private"),

    _R("COPY-1", "MUST", "`clone` has its source's values and sharding.",
       _COPY_COMMIT, dtensor=Basis("MUST", _DTENSOR)),
    _R("COPY-2", "MUST", "After `dst.copy_(src)` with a split `src`, `dst` has its values and "
       "the profile's layout: the source's in gspmd, its own in dtensor.",
       _COPY_COMMIT, dtensor=Basis("MUST", _DTENSOR)),
    _R("COPY-3", "MUST", "`copy_` gives the values of an unsharded copy from any source, with "
       "casts and broadcasts, and leaves the source as it was.", _TENSOR_DOCS),
    _R("COPY-4", "SHOULD", "`copy_` from an unannotated or host tensor keeps the destination's "
       "sharding.", _COPY_COMMIT, _G),
    _R("COPY-5", "MUST", "After `dst.data = src`, `dst` has the values and sharding of `src`.",
       _COPY_COMMIT, _G),
    _R("COPY-6", "MUST", "`copy.deepcopy` of a tensor, parameter or module keeps values and "
       "sharding.", _DEEPCOPY, dtensor=Basis("MUST", _DTENSOR)),
    _R("COPY-7", "MUST", "A copy and its source are independent: updating one leaves the other "
       "as it was.", _TENSOR_DOCS),
    _R("COPY-8", "MUST", "`detach` keeps the sharding and shares its source's values.", _TENSOR),
    _R("COPY-9", "MUST", "`to` gives the values of an unsharded cast or copy.", _TENSOR_DOCS),
    _R("COPY-10", "MUST", "`load_state_dict` copies values as `copy_` does.", _MODULE),
    _R("COPY-11", "MUST", "A parameter's sharding survives syncs and optimizer steps.",
       _SHARDING_TESTS, dtensor=Basis("MUST", _DTENSOR)),

    _R("COLL-1", "MUST", "`all_gather` of scalars gives 0-dimensional outputs, and output i "
       "holds the value of process i.", _SCALAR_GATHER, dtensor=Basis("MUST", _C10D)),
    _R("COLL-2", "MUST", "`all_gather` gives every rank each rank's tensor, bit for bit and in "
       "rank order.", _C10D),
    _R("COLL-3", "MUST", "`all_gather_into_tensor` fills a concatenated or stacked output in "
       "rank order.", _C10D),
    _R("COLL-4", "SHOULD", "`all_gather_into_tensor` and `xm.all_gather` of scalars give one "
       "value per rank.", _SCALAR_GATHER, _G),
    _R("COLL-5", "MUST", "`xm.all_gather` concatenates along the given dimension in rank "
       "order, with either `pin_layout`.", _XLA_MODEL, _G),
    _R("COLL-6", "MUST", "`all_reduce` gives every rank the reduction over the group.", _C10D),
    _R("COLL-7", "MUST", "`reduce_scatter` gives rank i the reduction of every rank's part i.",
       _C10D),
    _R("COLL-8", "MUST", "`broadcast` gives every rank the source's tensor, bit for bit.", _C10D),
    _R("COLL-9", "MUST", "`all_to_all` gives rank i part i of every rank, in rank order.",
       _C10D, standing="experimental"),
    _R("COLL-10", "MUST", "`gather` gives the group's process 0 each rank's tensor, in rank "
       "order.", _C10D),
    _R("COLL-11", "SHOULD", "Collectives work in subgroups of unequal size.", _C10D_GUIDE),
    _R("COLL-12", "MUST", "`gather` gives any destination each rank's tensor, in rank order.",
       _C10D),
    _R("COLL-13", "MUST", "`scatter` gives rank i the source's part i, bit for bit.", _C10D),
    _R("COLL-14", "MUST", "`reduce` gives the destination the reduction over the group.", _C10D),
    _R("COLL-15", "MUST", "`recv` and `irecv` give what the peer sent, bit for bit and in the "
       "order of sending.", _C10D),
    _R("COLL-16", "MUST", "`all_to_all_single` follows its split sizes.",
       _C10D, standing="experimental"),
    _R("COLL-17", "MUST", "`all_gather` takes tensors whose sizes differ from rank to rank.",
       _C10D),
    _R("COLL-18", "MUST", "Of several collectives with `async_op=True`, each has its result once "
       "its handle was waited for.", _C10D),
    _R("COLL-19", "MUST", "`ReduceOp.AVG` gives the mean over the group. Its source promises it "
       "for NCCL only.", _REDUCE_OP),
    _R("COLL-20", "MUST", "`ReduceOp.BAND`, `BOR` and `BXOR` combine the bits of integers and "
       "bools. Its source exempts NCCL.", _REDUCE_OP),
    _R("COLL-21", "MUST", "A functional collective returns its result over the group, and leaves "
       "its input unchanged.", _FUNCTIONAL, standing="private"),
    _R("COLL-22", "MUST", "The `_autograd` functional collectives pass gradients back across "
       "ranks.", _FUNCTIONAL, standing="private"),

    _R("SCAN-1", "MUST", "`scan` gives the values of a Python loop.",
       _SCAN, _G, standing="experimental"),
    _R("SCAN-2", "MUST", "The carry and outputs of an elementwise `scan` take their sharding "
       "from its evenly split inputs.", _SCAN_SHARDING, _G, standing="experimental"),
    _R("SCAN-3", "MUST", "`scan` gives the gradients of a Python loop for `init` and `xs`.",
       _SCAN, _G, standing="experimental"),
    _R("SCAN-4", "SHOULD", "The gradients of an elementwise `scan` have the layouts of its "
       "evenly split inputs.", _SCAN_GRADIENTS, _G, standing="experimental"),
    _R("SCAN-5", "MUST", "`scan_layers` gives the values and gradients of applying the layers "
       "in turn.", _SCAN_LAYERS, _G, standing="experimental"),

    _R("CKPT-1", "MUST", "In a snapshot, a split tensor becomes its CPU shards and its global "
       "shape.", _SNAPSHOT, _G, standing="private"),
    _R("CKPT-2", "MUST", "In a snapshot, a replicated or unsharded tensor becomes a plain CPU "
       "tensor, anything else passes through, and nesting is kept.",
       _SNAPSHOT, _G, standing="private"),
    _R("CKPT-3", "MUST", "Later updates of device tensors do not change a snapshot.",
       _SNAPSHOT, _G, standing="private"),
    _R("CKPT-4", "MUST", "A saved state dict loads back bit for bit, into any mesh and spec, "
       "on every replica.",
       _CKPT_GUIDE, standing="experimental", dtensor=Basis("MUST", _DCP_GUIDE)),
    _R("CKPT-5", "MUST", "A snapshot can be saved in place of the live state dict.",
       _PLANNERS, _G, standing="private"),
    _R("CKPT-6", "MUST", "Checkpoints are standard `torch.distributed.checkpoint` files, which "
       "move between device counts.",
       _CKPT_GUIDE, standing="experimental", dtensor=Basis("MUST", _DCP_GUIDE)),
    _R("CKPT-7", "MUST", "A model and its optimizer resume from a checkpoint as if training "
       "had not stopped.", _CKPT_GUIDE, standing="experimental", dtensor=Basis("MUST", _DCP_GUIDE)),
    _R("CKPT-8", "MUST", "An asynchronous save stores the state as it was at the call.",
       _MANAGER, standing="experimental", dtensor=Basis("MUST", _DCP_SAVER, "experimental")),
    _R("CKPT-9", "MUST", "A second save to a folder replaces the first.",
       _DCP_FILES, standing="experimental", dtensor=Basis("MUST", _DCP_FILES)),
    _R("CKPT-10", "SHOULD", "Loading a checkpoint that is missing, lacks a tensor or holds one of "
       "another shape raises.",
       _PLANNERS, standing="experimental", dtensor=Basis("MUST", _DCP_PLANNER)),
    _R("CKPT-11", "SHOULD", "Later updates of a host tensor do not change a snapshot.",
       _SNAPSHOT, _G, standing="private"),
    _R("CKPT-12", "SHOULD", "A float tensor that is loaded into one of another float dtype is "
       "converted as `copy_` would.", _CKPT_GUIDE, dtensor=Basis("SHOULD", _DCP_GUIDE)),

    _R("PROG-1", "MUST", "After any sequence of supported steps, every live tensor has the "
       "values of the unsharded program, and any layout that a requirement fixes.",
       _SPMD_GUIDE, dtensor=Basis("MUST", _DTENSOR_GUIDE)),
    _R("PROG-2", "MUST", "A chain of operators gives the values and gradients of the unsharded "
       "chain, whatever one of them leaves pending for the next.",
       _SPMD_GUIDE, dtensor=Basis("MUST", _DTENSOR_GUIDE)),
    _R("PROG-3", "MUST", "The gradient of a gradient is that of the unsharded computation.",
       _SPMD_GUIDE, dtensor=Basis("MUST", _DTENSOR_GUIDE)),
    _R("PROG-4", "MUST", "An update in place reaches the base and every view of a tensor, also "
       "from inside a compiled function.", _SPMD_GUIDE, dtensor=Basis("MUST", _DTENSOR_GUIDE)),
    _R("PROG-5", "SHOULD", "`item` and `float` give the value of the unsharded scalar.",
       _SPMD_GUIDE, dtensor=Basis("SHOULD", _DTENSOR_GUIDE)),

    _R("OP-1", "MUST", "An operator on sharded tensors gives the values and gradients of the "
       "unsharded operator.", _SPMD_GUIDE, dtensor=Basis("MUST", _DTENSOR_GUIDE)),
    _R("OP-2", "MUST", "Training under data, FSDP-style and tensor parallel layouts gives the "
       "losses and weights of unsharded training.",
       _SPMD_GUIDE, dtensor=Basis("MUST", _DTENSOR_GUIDE)),
    _R("OP-3", "MUST", "An elementwise operator or a data-parallel product of operands that are "
       "split evenly and alike gives a result that is split so, and leaves them as they were.",
       _SPMD_GUIDE, dtensor=Basis("MUST", _DTENSOR)),
    _R("OP-4", "MUST", "A random operator gives each shard numbers of its own, and all replicas "
       "of a shard the same.", _SPMD_GUIDE, _G),
    _R("OP-5", "MUST", "Every operator of torch's OpInfo database gives, on sharded tensors, the "
       "results and gradients of the unsharded operator.",
       _SPMD_GUIDE, dtensor=Basis("MUST", _DTENSOR_GUIDE)),

    _R("TRAIN-1", "MUST", "A fully sharded model, also in replicated groups, trains to the "
       "weights of the unsharded model.",
       _XLA_FSDP, standing="experimental", dtensor=Basis("MUST", _FSDP)),
    _R("TRAIN-2", "MUST", "A model with tensor, sequence or loss parallelism trains to the weights "
       "of the unsharded model.",
       _SPMD_GUIDE, dtensor=Basis("MUST", _TENSOR_PARALLEL, "experimental")),
    _R("TRAIN-3", "MUST", "A model that is both tensor parallel and fully sharded trains to the "
       "weights of the unsharded model.",
       _XLA_FSDP, standing="experimental", dtensor=Basis("MUST", _TENSOR_PARALLEL, "experimental")),
    _R("TRAIN-4", "MUST", "`set_state_dict` of what `get_state_dict` gave, whole or through a "
       "checkpoint, lets training go on as if it had not stopped.", _STATE_DICT, _D),
    _R("TRAIN-5", "SHOULD", "A weight that two fully sharded groups share trains as in the "
       "unsharded model.", _XLA_FSDP, standing="experimental", dtensor=Basis("SHOULD", _FSDP)),
    _R("TRAIN-6", "MUST", "A batch of which each host supplies only its own rows is the whole "
       "batch, split over the devices in order.", _SPMD_ADVANCED, dtensor=Basis("MUST", _DTENSOR)),
    _R("TRAIN-7", "MUST", "A layer that activation checkpointing runs again draws the random "
       "numbers of its first run.", f"{_XLA_SOURCE}/torch_xla/utils/checkpoint.py", _G),
)
# fmt: on

REQUIREMENTS = {requirement.id: requirement for requirement in _ALL}
