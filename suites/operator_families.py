"""Cheap operators that are checked many to a case. Each function returns its results by name."""

import torch
import torch.nn.functional as F


def named(module, names, *operands):
    return {name: getattr(module, name)(*operands) for name in names.split()}


def smooth(x):
    return named(torch, "abs neg square sin cos atan erf expm1", x)


def of_positives(x):
    return named(torch, "sqrt log1p log2 log10 reciprocal", x)


def activations(x, slope):
    return {
        "softplus": F.softplus(x, beta=1 / slope),
        "leaky_relu": F.leaky_relu(x, slope),
        "elu": F.elu(x, slope),
        "hardtanh": F.hardtanh(x, -slope, 1.75),
    }


def rounding(x):
    return named(torch, "floor ceil round trunc sign isnan isinf nan_to_num", x.detach())


def of_two(x, y, scalar):
    return {
        **named(torch, "maximum minimum", x, y),
        "lerp": torch.lerp(x, y, scalar),
        "addcmul": torch.addcmul(x, x, y, value=scalar),
        "addcdiv": torch.addcdiv(x, x, y, value=scalar),
        "scaled": x * scalar,
        "from a scalar": scalar - x,
        "by a scalar": x / scalar,
    }


def comparisons(x, y):
    # Part of each operand is the other's, so that elements are equal too.
    y = torch.where(y > 0, y, x)
    return named(torch, "eq ne lt le gt ge logical_and logical_xor", x, y)


def of_integers(x, y, divisor):
    return {
        **named(torch, "bitwise_and bitwise_or bitwise_xor maximum", x, y),
        **named(torch, "abs bitwise_not", x),
        "floor division": torch.div(x, divisor, rounding_mode="floor"),
        "truncating division": torch.div(x, divisor, rounding_mode="trunc"),
        "remainder": x % divisor,
        "fmod": torch.fmod(x, divisor),
        "right shift": x >> 2,
    }


def totals(x, dim):
    """Terms of one sign, whose sum their own dtype cannot hold."""
    large = (x % 4) + (torch.iinfo(x.dtype).max - 4)
    large = large if x.element_size() < 8 else x.abs()
    return {"sum": large.sum(), "along": large.sum(dim)}


def promotions(x, y):
    return {"with float32": x + y.float(), "with a mask": x * (y > 0), "with a scalar": x + 0.5}


def in_place(x, y):
    return {
        "add_": x.clone().add_(y, alpha=2),
        "mul_": x.clone().mul_(y),
        "clamp_": x.clone().clamp_(max=0.25),
        "with itself": (twin := x.clone()).add_(twin),
    }


def statistics(x):
    """In float16, their squares and sums overflow although the results do not."""
    large = x.detach() * 5
    return {"norm": torch.linalg.vector_norm(large, dim=0), "mean": large.abs().mean(1)}


def running_statistics(x, mean, variance, momentum):
    mean, variance = mean.detach().clone(), variance.detach().clone()
    F.batch_norm(x.detach(), mean, variance, training=True, momentum=momentum)
    return {"running mean": mean, "running variance": variance}


def like(x):
    return {**named(torch, "zeros_like ones_like", x), "full_like": torch.full_like(x, 3)}
