"""The tables of the export page, from `results/speed`."""

from keras_ordinal.experiments.papers.tables import markdown
from scripts.docs.speed import ratio, rows

# measure: its unit, and the targets of the full and the mixed form against the classic model
MEASURES = {
    "LiteRT": ("µs", 2, 1.15),
    "LiteRT int8": ("µs", 2, 1.15),
    "ONNX": ("µs", 2, 1.15),
    "int8 file": ("kB", 1.5, 1.1),
    "arena": ("kB", 1.5, 1.2),
    "served": ("µs", 2, 2),
    "served, batch 32": ("µs", 2, 2),
}
RUNTIMES = ["LiteRT", "LiteRT int8", "ONNX"]


def amount(row, measure, arm):
    value = row[measure][arm]
    return f"{value * 1000:,.0f}" if MEASURES[measure][0] == "µs" else f"{value / 1000:.1f}"


def against_classic(row, measure, form, target):
    found = ratio(row, form, "classic", measure)
    return f"**{found:.2f}×**" if found > target else f"{found:.2f}×"


def models():
    found = [row for row in rows("exports") if row["is_model"]]
    table = []
    for measure, (unit, *targets) in MEASURES.items():
        table.append([measure, f"classic, {unit}", *(amount(r, measure, "classic") for r in found)])
        for form, target in zip(("full", "mixed"), targets, strict=True):
            ratios = [against_classic(row, measure, form, target) for row in found]
            table.append(["", f"{form}, target {target}×", *ratios])
    return markdown(["measure", "form", *(row["case"] for row in found)], table)


def layers():
    table = [
        [row["case"], *(" / ".join(amount(row, m, arm) for arm in row[m]) for m in RUNTIMES)]
        for row in rows("exports")
        if not row["is_model"]
    ]
    return markdown(["input, window", *RUNTIMES], table)


MAKERS = [models, layers]
