"""Data, recipes, the paired experiment and the papers' analyses."""

from keras_ordinal.experiments import recipes
from keras_ordinal.experiments.data.arrays import mnist_sample
from keras_ordinal.experiments.papers.pooling_order import local_wins_in_vgg8, local_wins_on_noise
from keras_ordinal.experiments.papers.routes import gradient_routes
from keras_ordinal.experiments.results.comparison import Comparison

__all__ = [
    "Comparison",
    "gradient_routes",
    "local_wins_in_vgg8",
    "local_wins_on_noise",
    "mnist_sample",
    "recipes",
]
