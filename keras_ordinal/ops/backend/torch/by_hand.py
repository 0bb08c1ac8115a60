"""Poolings that work in place and bring their own gradient, which autograd can't see into."""

import abc
from collections.abc import Callable
from typing import Any

import torch

from keras_ordinal._types import Tensor
from keras_ordinal.ops.regions import Regions

type Plain = Callable[[Tensor, Tensor], Tensor]


class ByHand(abc.ABC):
    def __init__(self, regions: Regions) -> None:
        self.regions = regions

    @abc.abstractmethod
    def forward(self, x: Tensor, weights: Tensor) -> list[Tensor]:
        """Return the output, and then what `backward` needs."""

    @abc.abstractmethod
    def backward(self, dy: Tensor, x: Tensor, weights: Tensor, *kept: Tensor) -> list[Tensor]:
        """Return the gradients of `x` and `weights`."""

    def pool(self, x: Tensor, weights: Tensor, plain: Plain) -> Tensor:
        """`plain` gives the same by differentiable operations, for compilers and other modes."""
        if not all(_can_read(t) for t in (x, weights, self.regions.mask) if t is not None):
            return plain(x, weights)
        if torch.is_grad_enabled() and (x.requires_grad or weights.requires_grad):
            try:
                return _WithGradient.apply(x, weights, self, plain)
            except RuntimeError as error:
                if "functorch" not in str(error):  # Only this tells that a transform is at work.
                    raise
                return plain(x, weights)
        return self.forward(x, weights)[0]


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, method: ByHand, plain: Plain) -> Tensor:
        y, *kept = method.forward(x, weights)
        ctx.method, ctx.plain = method, plain
        ctx.save_for_backward(x, weights, *kept)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
        x, weights, *kept = ctx.saved_tensors
        if torch.is_grad_enabled() or not _can_read(dy):
            # A higher derivative, or a batch of gradients at once.
            vjp = torch.autograd.functional.vjp
            return *vjp(ctx.plain, (x, weights), dy, torch.is_grad_enabled())[1], None, None
        return *ctx.method.backward(dy, x, weights, *kept), None, None


def _can_read(tensor: Tensor) -> bool:
    """Whether it has values, as a compiler's or `torch.func`'s stand-ins don't, and no tangent."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or not tensor.numel():
        return False
    try:
        has_values = bool(tensor.data_ptr())
    except RuntimeError:
        return False
    return has_values and torch.autograd.forward_ad.unpack_dual(tensor).tangent is None
