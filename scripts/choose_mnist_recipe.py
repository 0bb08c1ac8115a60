"""Try MNIST recipes on the last 10,000 training images, with max pooling alone.

The test set takes no part, and neither does ordinal pooling, so the choice can't favour it.
"""

import json
from pathlib import Path

from keras_ordinal.experiments import arms, data
from keras_ordinal.experiments.paired import Experiment
from keras_ordinal.experiments.recipes import Recipe, Update

CANDIDATES = [  # batch size, rate, shift
    (128, 1e-2, 0),
    (128, 1e-2, 2),
    (64, 7e-3, 0),
    (64, 7e-3, 2),
    (32, 5e-3, 0),
]
HELD_OUT = 10_000
RESULTS = Path(__file__).parents[1] / "results" / "mnist_recipe.json"

train = data.load("mnist").train
x, y = next(iter(train.batches(train.count)))
split = (x[:-HELD_OUT], y[:-HELD_OUT]), (x[-HELD_OUT:], y[-HELD_OUT:])
rows = []
for model in ("baseline2", "lenet5"):
    subject = arms.resolve(model, {}, "max", from_scratch=True)
    for batch_size, rate, shift in CANDIDATES:
        recipe = Recipe(Update(rate), epochs=10, batch_size=batch_size, shift=shift)
        run = Experiment(subject, split, recipe).run(["classic"], 0)["classic"]
        scores = {key: run.history[key][-1] for key in ("val_loss", "val_error")}
        rows.append({"model": model, "recipe": str(recipe), **scores})
        print(rows[-1], flush=True)
RESULTS.write_text(json.dumps(rows, indent=1) + "\n")
