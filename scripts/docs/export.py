"""The tables of the export page, from `results/speed`."""

from keras_ordinal.experiments.papers.tables import markdown
from scripts.docs.speed import against_max, rows


def exports():
    table = [
        [
            row["case"],
            row["format"],
            against_max(row, "bytes", ","),
            against_max(row, "forward", ".3f"),
        ]
        for row in rows("exports")
    ]
    return markdown(["model or layer", "format", "bytes: ours / max", "ms: ours / max"], table)


MAKERS = [exports]
