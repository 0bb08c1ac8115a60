"""Show that each family's loss falls on CIFAR-10 under its recipe: python scripts/check_recipes.py

The runs are a few hundred small steps, so they say nothing about final accuracy.
"""

import json
from pathlib import Path

import numpy as np

from keras_ordinal.experiments import data, pairing, subjects, training

EPOCHS, STEPS_AN_EPOCH, BATCH_SIZE = 6, 40, 16
MODELS = [
    ("a_lenet5_b", {}),
    ("cifar_cnn", {}),
    ("quantized_resnet14", {}),
    ("quantized_resnet20", {"precision": "ternary", "activation": 4}),
    ("a_vgg6", {}),
    ("vgg16", {}),
    ("densenet_bc", {}),
]
RESULTS = Path(__file__).parents[1] / "results" / "recipes.json"

cifar, rows = data.load("cifar10").train, []
size = STEPS_AN_EPOCH * BATCH_SIZE
# Only training images are used, and each epoch gets new ones, so none can be learned by heart.
batches = list(zip(range(EPOCHS * STEPS_AN_EPOCH), cifar.batches(BATCH_SIZE, (0, 0)), strict=False))
few = (cifar.x[:size], cifar.labels[:size])
for name, options in MODELS:
    subject = subjects.resolve(name, options, None, from_scratch=True)
    # SGD's rate shrinks with the batch, so that each image weighs what the recipe gives it.
    update = subject.recipe.update
    rate = update.learning_rate * (BATCH_SIZE / subject.recipe.batch_size if update.momentum else 1)
    changes = {"learning_rate": rate, "epochs": EPOCHS, "batch_size": BATCH_SIZE}
    experiment = pairing.prepare(subject, (few, few), **changes)
    learner, losses = training.Learner(experiment.build("ordinal", 0), experiment.setup), []
    for step, (x, labels) in batches:
        loss = learner.step(x, labels, np.array([0, step]))
        if (step + 1) % STEPS_AN_EPOCH == 0:
            losses.append(round(loss, 3))
            learner.model.reset_metrics()
    rows.append({"model": name, "options": options, "rate": rate, "losses": losses})
    print(rows[-1], flush=True)
RESULTS.write_text(json.dumps(rows, indent=1) + "\n")
