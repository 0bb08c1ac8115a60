"""The API reference, from the docstrings."""

import inspect
import operator

import keras_ordinal as ko

SECTIONS = {
    "Layers": [f"{scope}OrdinalPooling{n}D" for scope in ("", "Global") for n in (2, 1, 3)],
    "Initializers and the constraint": [
        *(f"initializers.{name}" for name in ("TopK", "Quantile", "GeometricDecay", "RankProfile")),
        "constraints.NonNegUnitSum",
    ],
    "Functions": [f"ops.{name}" for name in ko.ops.__all__] + ["convert", "ordinal_layers"],
    "Looking at kernels": [
        *(f"templates.{name}" for name in ("kernels", "closest", "distribution")),
        "callbacks.TemplateLogger",
    ],
    "Plots": [f"plots.{name}" for name in ko.plots.__all__],
    "Models": [f"models.{name}" for name in ko.models.__all__ if name.islower()],
    "Experiments": [
        "compare",
        *(f"experiments.{name}" for name in ko.experiments.__all__ if name != "recipes"),
        "experiments.recipes.Recipe",
        "experiments.recipes.Update",
        "optimizers.KernelRate",
        "optimizers.GroupedOptimizer",
    ],
}


def parameters(value):
    """Return the parameters, with a base class's in place of the `*args` that stands for them."""
    own = [
        *inspect.signature(value.__init__ if inspect.isclass(value) else value).parameters.values()
    ]
    own = [p.replace(annotation=p.empty) for p in own if p.name != "self"]
    if not own or own[0].kind != own[0].VAR_POSITIONAL:
        return own
    if value.__init__ is object.__init__:
        return []
    return [p for p in parameters(value.__base__) if p.kind != p.VAR_KEYWORD] + own[1:]


def entry(path):
    value = operator.attrgetter(path)(ko)
    summary, _, details = inspect.getdoc(value).partition("\n\n")
    body = f"\n\n```text\n{details}\n```" if details else ""
    call = f"{path.rpartition('.')[2]}{inspect.Signature(parameters(value))}"
    return f"### `ko.{path}`\n\n`{call}`\n\n{summary}{body}"


def reference():
    return "\n\n".join(
        "\n\n".join([f"## {title}", *map(entry, paths)]) for title, paths in SECTIONS.items()
    )


MAKERS = [reference]
