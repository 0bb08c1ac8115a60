"""The tables of the page on `compare`."""

import json

from keras_ordinal.experiments.papers.tables import markdown
from scripts.docs import RESULTS


def verdict():
    settings = json.loads((RESULTS / "verdict.json").read_text())["settings"]
    rows = [
        [name, *(f"{coverage:.1%} / {power:.0%}" for coverage, power in by_seeds.values())]
        for name, by_seeds in settings.items()
    ]
    counts = next(iter(settings.values()))
    return markdown(["classic against ordinal", *(f"{n} seeds" for n in counts)], rows)


def step():
    rows = []
    for path in sorted((RESULTS / "speed").glob("*-compare.json")):
        record = json.loads(path.read_text())
        cases = {row["case"]: (row["compare"], row["fit"]) for row in record["rows"]}
        ratios = [f"{ours:.1f} / {fit:.1f} = {ours / fit:.2f}" for ours, fit in cases.values()]
        rows.append([path.stem.partition("-")[0], *ratios])
    machine = f"{record['processor']}, {record['cores']} cores"
    return markdown([machine, *(f"`{case}`" for case in cases)], rows)


MAKERS = [verdict, step]
