"""The compiled loops, on the memory of PyTorch's CPU tensors."""

import torch

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.torch.by_hand import ByHand
from keras_ordinal.ops.fast.by_loops import ByLoops, entries_for
from keras_ordinal.ops.regions import Regions


class InLoops(ByHand):
    def __init__(self, regions: Regions, form: str) -> None:
        super().__init__(regions)
        self.form = form

    @property
    def loops(self) -> ByLoops:
        """Made only when needed, since `torch.compile` can't ask for the number of threads."""
        return ByLoops(self.regions.window, self.form, torch.get_num_threads())

    def forward(self, x: Tensor, table: Tensor) -> list[Tensor]:
        return [torch.from_numpy(self.loops.value(*self._arrays(x, table)))]

    def backward(self, dy: Tensor, x: Tensor, table: Tensor, *kept: Tensor) -> list[Tensor]:
        return [*map(torch.from_numpy, self.loops.gradients(*self._arrays(dy, x, table)))]

    def _arrays(self, *tensors: Tensor) -> list:
        given = [*tensors, entries_for(self.regions, self.form), self.regions.mask]
        return [t.numpy(force=True) if torch.is_tensor(t) else t for t in given if t is not None]
