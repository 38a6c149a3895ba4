"""Faults in the reference's collectives: in their values, sizes, memory and arguments."""

import torch
from torch.distributed import ReduceOp

from faults.catalog import around
from faults.reference_tensors import gspmd
from spmd_conformance.reference import Communicator, collectives
from spmd_conformance.reference.collectives import Distributed, Handle
from spmd_conformance.reference.functional import Functional, _Linear


def in_transit(change):
    """Every tensor that a rank posts is changed so."""

    @around(Communicator, "_exchange")
    def _(stock, self, tensors, group):
        return stock(self, [change(tensor) for tensor in tensors], group)


def before_reducing(change):
    """Every float that is reduced is changed so."""

    @around(collectives, "_reduce")
    def _(stock, terms, op):
        return stock([change(t).to(t.dtype) if t.is_floating_point() else t for t in terms], op)


def zeroed_from(start, tensor):
    flat = tensor.flatten().clone()
    flat[start:] = 0
    return flat.view(tensor.shape)


def replacing(wanted, used):
    @around(collectives, "_reduce")
    def _(stock, terms, op):
        return stock(terms, used if op == wanted else op)


def in_each(*numbers):
    """The same fault once for each of these requirements, since each must catch it alone."""

    def register(install):
        name = install.__name__
        for number in numbers:
            install.__name__ = f"{name}_in_coll_{number}"
            gspmd(f"COLL-{number}")(install)

    return register


REDUCING = (6, 7, 14)
MOVING = (2, 3, 5, 8, 9, 12, 13)


@in_each(*REDUCING)
def floats_truncated(backend):
    before_reducing(torch.trunc)


@in_each(*REDUCING)
def nan_and_infinities_zeroed(backend):
    before_reducing(lambda term: term.nan_to_num(0, 0, 0))


@in_each(*REDUCING)
def float64_reduced_in_float32(backend):
    before_reducing(lambda term: term.float())


@in_each(*REDUCING)
def integers_reduced_as_floats(backend):
    in_transit(lambda x: x.float().int() if x.dtype == torch.int32 else x)


@in_each(6)
def zeros_past_element_9(backend):
    in_transit(lambda x: zeroed_from(9, x))


@in_each(7, 14, *MOVING)
def zeros_past_element_64(backend):
    in_transit(lambda x: zeroed_from(64, x))


@in_each(*REDUCING, *MOVING)
def zeros_past_1_mib(backend):
    in_transit(lambda x: zeroed_from(2**20 // x.itemsize, x))


@in_each(*REDUCING, *MOVING)
def tiny_values_zeroed(backend):
    in_transit(
        lambda x: x.masked_fill((x.abs() < 1e-5) & (x != 0), 0) if x.is_floating_point() else x
    )


@in_each(*REDUCING, *MOVING)
def transposed_tensor_misread(backend):
    in_transit(lambda x: x.T.view(x.shape) if x.dim() == 2 and x.T.is_contiguous() else x)


@in_each(2, 6, 18)
def async_op_does_nothing(backend):
    @around(Distributed, "call")
    def _(stock, self, *arguments, async_op=False, **options):
        return Handle() if async_op else stock(self, *arguments, **options)


@in_each(8)
def group_src_ignored(backend):
    @around(Distributed, "call")
    def _(stock, *arguments, **options):
        if "group_src" in options:
            options["group_src"] = 0
        return stock(*arguments, **options)


@gspmd("COLL-12")
def gather_starts_at_the_root(backend):
    @around(Communicator, "gather")
    def _(stock, self, tensor, outputs, dst, group=None):
        place = self._members(group).index(dst)
        stock(self, tensor, outputs and outputs[-place:] + outputs[:-place], dst, group)


@gspmd("COLL-13")
def scatter_gives_all_the_first_part(backend):
    @around(Communicator, "scatter")
    def _(stock, self, output, parts, **options):
        stock(self, output, parts and parts[:1] * len(parts), **options)


@gspmd("COLL-14")
def reduce_always_ends_on_the_first_member(backend):
    @around(Communicator, "reduce")
    def _(stock, self, tensor, dst, op, group=None):
        stock(self, tensor, self._members(group)[0], op, group)


@gspmd("COLL-15")
def irecv_receives_nothing(backend):
    Communicator.irecv = lambda self, tensor, **options: Handle()


@gspmd("COLL-15")
def send_stops_at_1_mib(backend):
    @around(Communicator, "send")
    def _(stock, self, tensor, **options):
        stock(self, zeroed_from(2**20 // tensor.itemsize, tensor), **options)


@gspmd("COLL-16")
def split_sizes_ignored(backend):
    def all_to_all_single(self, output, whole, *sizes, group=None):
        parts = whole.tensor_split(len(self._members(group)))
        received = torch.cat(self._own_part_from_each(parts, group))[: len(output)]
        output[: len(received)] = received

    Communicator.all_to_all_single = all_to_all_single


@gspmd("COLL-17")
def all_gather_stops_at_the_shortest(backend):
    @around(Communicator, "all_gather")
    def _(stock, self, outputs, tensor, group=None):
        rows = min(map(len, outputs))
        stock(self, [output[:rows] for output in outputs], tensor[:rows], group)


@gspmd("COLL-18")
def reductions_in_flight_share_a_buffer(backend):
    @around(Distributed, "call")
    def _(stock, self, method, tensor, *arguments, **options):
        handle = stock(self, method, tensor, *arguments, **options)
        if method != self._end.all_reduce or not handle:
            return handle
        self.staged = tensor.clone()
        return Handle(lambda: tensor.copy_(self.staged))


@gspmd("COLL-19")
def avg_is_sum(backend):
    replacing(ReduceOp.AVG, ReduceOp.SUM)


@gspmd("COLL-20")
def bxor_is_bor(backend):
    replacing(ReduceOp.BXOR, ReduceOp.BOR)


@gspmd("COLL-21")
def functional_all_reduce_changes_its_input(backend):
    @around(Functional, "all_reduce")
    def _(stock, self, tensor, *arguments):
        result = stock(self, tensor, *arguments)
        return tensor.copy_(result) if tensor.is_contiguous() else result


@gspmd("COLL-22")
def gathered_gradient_stays_local(backend):
    def gather(self, tensor, dim, group):
        return _Linear.apply(
            tensor,
            lambda value: self.all_gather_tensor(value, dim, group),
            lambda gradient: gradient.chunk(len(group), dim)[group.index(self._end.rank)],
        )

    Functional.all_gather_tensor_autograd = gather
