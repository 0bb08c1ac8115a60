"""The tables of the models page."""

import json
import math

import keras

from keras_ordinal.experiments import recipes
from keras_ordinal.experiments.papers.studies import STUDIES
from keras_ordinal.experiments.papers.tables import markdown
from keras_ordinal.experiments.recipes import CATALOG
from scripts.docs import RESULTS

RECIPES = {
    name: value for name, value in vars(recipes).items() if isinstance(value, recipes.Recipe)
}


def count(build, ordinal):
    with keras.StatelessScope(initialize_variables=False):
        return sum(math.prod(weight.shape) for weight in build(ordinal=ordinal).trainable_weights)


def catalog():
    cells = [cell for study in STUDIES.values() for cell in study.cells]
    rows = []
    for name, (build, recipe) in CATALOG.items():
        errors = next((cell.paper for cell in cells if cell.model == name), ())
        classic, ordinal = count(build, False), count(build, True)
        recipe_name = next(key for key, value in RECIPES.items() if value is recipe)
        accuracy = " → ".join(f"{100 - error:.4g}" for error in errors)
        rows.append([f"`{name}`", f"{classic:,}", f"{ordinal - classic:,}", recipe_name, accuracy])
    header = [
        "name",
        "trainable parameters",
        "ordinal adds",
        "recipe",
        "**the paper's** accuracy, %",
    ]
    return markdown(header, rows)


def recipe_table():
    rows = [[f"`{name}`", r.epochs, r.scaling, r] for name, r in RECIPES.items()]
    return markdown(["recipe", "epochs", "scaling", "updates and augmentation"], rows)


def mnist_choice():
    by_recipe = {}
    for row in json.loads((RESULTS / "mnist_recipe.json").read_text()):
        scores = f"{row['val_loss']:.4f} / {row['val_error']:.2%}"
        by_recipe.setdefault(row["recipe"], {})[f"`{row['model']}`: loss / error"] = scores
    rows = [[recipe, *scores.values()] for recipe, scores in by_recipe.items()]
    return markdown(["recipe, for 10 epochs", *next(iter(by_recipe.values()))], rows)


MAKERS = [catalog, recipe_table, mnist_choice]
