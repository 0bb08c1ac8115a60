"""Try the dense layer's rate on A-VGG6, on a GPU: python scripts/choose_a_vgg_recipe.py DATA OUT

DATA is "cifar10" or its .npz file. The runs train on the first 40,000 training images and are
scored on the next 5,000, with the schedule shrunk to 10 epochs.
"""

import json
import multiprocessing
import sys
from dataclasses import replace
from pathlib import Path

from keras_ordinal.experiments import arms, data, recipes, training
from keras_ordinal.experiments.paired import Experiment

FALLING = recipes.A_VGG.update.drops
# The first is the authors' for A-VGG16.
DENSE_RATES = [(0.007, ()), (0.007, FALLING), (0.0007, ()), (0.0007, FALLING)]


def train(dense_rate):
    rate, drops = dense_rate
    x, y = next(iter(data.load(sys.argv[1]).train.batches(45_000)))
    dense = replace(recipes.A_VGG.dense_update, learning_rate=rate, drops=drops)
    recipe = replace(recipes.A_VGG, epochs=10, dense_update=dense)
    splits = (x[:40_000], y[:40_000]), (x[40_000:], y[40_000:])
    subject = arms.resolve("a_vgg6", {}, None, from_scratch=True)
    experiment = Experiment(subject, splits, recipe, precision="mixed_bfloat16")
    with training.repeatable_kernels():
        learner = experiment.run(["classic"], 0)["classic"]
    row = {"dense": str(dense), "step_seconds": learner.step_seconds(), **learner.history}
    print(row, flush=True)
    return row


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(len(DENSE_RATES)) as pool:
        Path(sys.argv[2]).write_text(json.dumps(pool.map(train, DENSE_RATES), indent=1) + "\n")
