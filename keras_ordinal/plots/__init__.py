"""Pictures of kernels, of paired runs and of gradient routes. Each is a matplotlib `Figure`."""

from keras_ordinal.plots.explanation import gradient_routes, local_wins
from keras_ordinal.plots.kernels import kernel_figures, template_distribution, weight_against_rank
from keras_ordinal.plots.runs import learning_curves, paired_scatter

__all__ = [
    "gradient_routes",
    "kernel_figures",
    "learning_curves",
    "local_wins",
    "paired_scatter",
    "template_distribution",
    "weight_against_rank",
]
