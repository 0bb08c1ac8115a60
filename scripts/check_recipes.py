"""Show that each family's loss falls on CIFAR-10 under its recipe: python scripts/check_recipes.py

The runs are short, so they say nothing about final accuracy. Give names to redo only those.
"""

import itertools
import json
import sys
from pathlib import Path

from keras_ordinal.experiments import arms, data, study
from keras_ordinal.experiments.paired import Experiment

# name, options, steps, batch size
RUNS = [
    ("a_lenet5_b", {}, 500, 100),
    ("cifar_cnn", {}, 300, 32),
    ("quantized_resnet14", {}, 600, 32),
    ("quantized_resnet20", {"precision": "ternary", "activation": 4}, 250, 16),
    ("a_vgg6", {}, 400, 16),
    ("a_vgg16", {}, 200, 16),
    ("densenet_bc", {}, 250, 16),
]
PARTS = 5
RESULTS = Path(__file__).parents[1] / "results" / "recipes.json"

cifar, chosen = data.load("cifar10").train, sys.argv[1:]
rows = (
    [row for row in json.loads(RESULTS.read_text()) if row["model"] not in chosen] if chosen else []
)
for name, options, steps, size in RUNS:
    if chosen and name not in chosen:
        continue
    subject = arms.resolve(name, options, None, from_scratch=True)
    # SGD's rate shrinks with the batch, so that each image weighs what the recipe gives it.
    update = subject.recipe.update
    rate = update.learning_rate * (size / subject.recipe.batch_size if update.momentum else 1)
    # One epoch on a part of the training set, so no image can be learned by heart.
    part = cifar.read(slice(steps * size))
    recipe = study.adjust(subject.recipe, rate, epochs=1, batch_size=size)
    experiment = Experiment(subject, (part, part), recipe)
    learner, batches = experiment.learner("ordinal", 0), experiment.setup.epoch(0, 0)
    fifths = (list(fifth) for fifth in itertools.batched(batches, steps // PARTS))
    losses = [round(learner.fit(fifth.copy, len(fifth)), 3) for fifth in fifths]
    rows.append({"model": name, "options": options, "steps": steps, "batch_size": size})
    rows[-1] |= {"rate": round(rate, 6), "losses": losses}
    print(rows[-1], flush=True)
RESULTS.write_text(json.dumps(rows, indent=1) + "\n")
