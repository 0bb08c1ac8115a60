"""Plain operations with the framework's own gradients, as PyTorch runs them."""

from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.ops.history import ShapeHistory
from keras_ordinal.ops.plan import Plan
from keras_ordinal.ops.regions import Window


def pool(
    x: Tensor, weights: Tensor, window: Window | None, mask: Tensor, history: ShapeHistory | None
) -> Tensor:
    plan = Plan.choose(x, window, mask, compiled=False)
    return plan.value(x, mask, weights, plan.rank(ops.stop_gradient(x), mask))
