"""The tables and the plot of the speed page, from `results/speed`."""

import json
from statistics import geometric_mean

from matplotlib.figure import Figure

from keras_ordinal.experiments.papers.tables import markdown
from scripts.docs import RESULTS

TUNED, OTHERS = ("windows", "global"), ("scaling", "wide", "borders", "large", "modes", "random")
MISSED = ", **missed**"


def record(suite, backend="tensorflow", folder=""):
    return json.loads((RESULTS / "speed" / folder / f"{backend}-{suite}.json").read_text())


def rows(*suites, backend="tensorflow", folder=""):
    return [row for suite in suites for row in record(suite, backend, folder)["rows"]]


def ratio(row, a, b, key="training"):
    return row[key][a] / row[key][b]


def gain(found, key="training"):
    return geometric_mean(ratio(row, "published", "ours", key) for row in found)


def machine():
    first = record("mixed")
    versions = {}
    for backend in ("tensorflow", "jax", "torch"):
        versions |= record("mixed", backend)["versions"]
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"{first['processor']}, {first['cores']} cores. Python {first['python']}, {listed}."


def at_least(measure, value, goal):
    return [measure, f"at least {goal}×", f"{value:.3g}×" + MISSED * (value < goal)]


def at_most(measure, values, goal, unit="×"):
    span = " to ".join(dict.fromkeys(f"{f(values):.2f}" for f in (min, max)))
    return [measure, f"at most {goal}{unit}", span + unit + MISSED * (max(values) > goal)]


def main_targets(folder=""):
    """Those that are measured with oneDNN too."""
    windows, global_, steps = (rows(s, folder=folder) for s in ("windows", "global", "models"))

    return [
        at_least(
            "windows, forward plus backward: faster than the published method", gain(windows), 15
        ),
        at_least("global pooling, the same", gain(global_), 5),
        *(
            at_most(
                f"a step of `{method}` against max pooling",
                [ratio(row, "ours", "max", method) for row in steps],
                goal,
            )
            for method, goal in [("fit", 1.15), ("predict", 1.25)]
        ),
        at_most(
            "a 2×2 layer, forward plus backward, against `MaxPooling2D`",
            [ratio(windows[0], "ours", "max")],
            2,
        ),
    ]


def other_targets():
    small, large = (row["training"]["ours"] for row in rows("scaling"))
    first_calls = [row["first_call_s"] for row in rows(*TUNED, *OTHERS, "mixed")]
    uncached = [row["first_call_s"] for row in rows("windows", "mixed", backend="torch")]
    memory = [row["extra_inputs"]["ours"] for row in rows("memory") if "global" not in row["case"]]
    worst = min(
        ratio(row, rival, "ours")
        for row in rows(*OTHERS)
        for rival in row["training"].keys() & {"published", "patches"}
    )
    return [
        at_most("global pooling on 10× the cells", [large / small], 16),
        at_most("peak extra memory of windows, against the input", memory, 3),
        at_most("first call, any shape", first_calls, 2, " s"),
        at_most("the same on PyTorch, with Numba's cache empty", uncached, 2, " s"),
        at_least("above 400 cells: faster than the published method", gain(rows("scaling")), 3),
        at_least("the same, forward alone", gain(rows("scaling"), "forward"), 2),
        at_least(
            "windows on PyTorch: faster than the published method",
            gain(rows("windows", backend="torch")),
            10,
        ),
        at_least('worst other shape: faster than published and `"patches"`', worst, 1),
    ]


def targets(most=None):
    both = zip(main_targets(), main_targets("onednn"), strict=True)
    table = [[*row, with_onednn[-1]] for row, with_onednn in both]
    table += [[*row, ""] for row in other_targets()]
    return markdown(["measure", "target", "measured", "with oneDNN"], table[: most and int(most)])


def against_max(row, key, form=".2f"):
    ours, theirs = row[key]["ours"], row[key]["max"]
    return f"{ours:{form}} / {theirs:{form}} = {ours / theirs:.2f}"


def models():
    table = [
        [pair[0]["case"], *(against_max(row, m) for row in pair for m in ("fit", "predict"))]
        for pair in zip(rows("models"), rows("models", folder="onednn"), strict=True)
    ]
    return markdown(["model", "`fit`", "`predict`", "`fit`, oneDNN", "`predict`, oneDNN"], table)


def mixed():
    by_backend = [rows("mixed", backend=backend) for backend in ("tensorflow", "jax", "torch")]
    table = [
        [same[0]["case"], *(at_most("", [ratio(row, "ours", "max")], 2.5)[-1] for row in same)]
        for same in zip(*by_backend, strict=True)
    ]
    return markdown(["input, window", "TensorFlow", "JAX", "PyTorch"], table)


def memory():
    table = [[row["case"], *row["extra_inputs"].values()] for row in rows("memory")]
    return markdown(["input, window", "ours", "max pooling"], table)


def dropped():
    kept = rows("dropped")[0]["megabytes"]
    return (
        "On TensorFlow, each Baseline-2 that is built, trained and dropped leaves "
        f"{kept['ours']} MB behind, and {kept['max']} MB with max pooling."
    )


def draw():
    found = rows(*TUNED, *OTHERS)
    figure = Figure(figsize=(9, 1 + 0.21 * len(found)), layout="constrained")
    axes = figure.subplots()
    for name, marker in [("ours", "o"), ("published", "s"), ("patches", "x")]:
        points = [(ratio(r, name, "max"), i) for i, r in enumerate(found) if name in r["training"]]
        axes.scatter(*zip(*points, strict=True), marker=marker, label=name, s=20)
    axes.axvline(1, color="k", linestyle=":", label="max pooling")
    axes.set_yticks(range(len(found)), [row["case"] for row in found], size=8)
    axes.set(xscale="log", xlabel="time of forward plus backward, in times max pooling's")
    axes.set_ylim(len(found), -1)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=4)
    return figure


MAKERS = [machine, targets, mixed, models, memory, dropped]
